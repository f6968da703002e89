"""Solves with a Cholesky factor. SciPy's would wake a second pool of BLAS threads beside NumPy's."""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel


@helper
def _solve(factor: Array, b: Array) -> None:
    size = len(b)
    for i in range(size):
        total = 0.0
        for j in range(i):
            total += factor[i, j] * b[j]
        b[i] = (b[i] - total) / factor[i, i]
    for i in range(size - 1, -1, -1):
        known = b[i] = b[i] / factor[i, i]
        for j in range(i):
            b[j] -= factor[i, j] * known


@kernel
def cholesky_solve(factor: Array, B: Array) -> None:
    """Replace each row of B by its solution, given the lower factor."""
    for row in range(len(B)):
        _solve(factor, B[row])


@kernel
def walk_in_box(factor: Array, target: Array, lower: Array, upper: Array, step: Array, normals: Array) -> None:
    """Walk `step` from zero towards `target`, the minimiser of the quadratic with this factor, inside a box.

    An entry that meets its bound stays there, and the target moves to the minimiser over the other entries, so the
    quadratic only falls. `normals` has a row for each bound that may be met, and receives the columns of the
    inverse Hessian with the earlier ones eliminated.
    """
    size = len(step)
    stopped = np.empty(len(normals), np.int64)
    for met in range(len(normals) + 1):
        fraction, blocker, bound = 1.0, -1, 0.0
        for i in range(size):
            wall = min(max(target[i], lower[i]), upper[i])
            if wall != target[i] and (wall - step[i]) / (target[i] - step[i]) < fraction:
                fraction, blocker, bound = (wall - step[i]) / (target[i] - step[i]), i, wall
        for i in range(size):
            step[i] = min(max(step[i] + fraction * (target[i] - step[i]), lower[i]), upper[i])
        if blocker < 0:
            return
        step[blocker] = bound
        if met == len(normals):
            return
        normal = normals[met]
        for i in range(size):
            normal[i] = i == blocker
        _solve(factor, normal)
        for earlier in range(met):
            share = normal[stopped[earlier]] / normals[earlier, stopped[earlier]]
            for i in range(size):
                normal[i] -= share * normals[earlier, i]
        if not normal[blocker] > 0.0:
            return
        pull = (bound - target[blocker]) / normal[blocker]
        for i in range(size):
            target[i] += pull * normal[i]
        stopped[met] = blocker
        for earlier in range(met + 1):
            target[stopped[earlier]] = step[stopped[earlier]]
