"""The prox of any smooth loss."""

from typing import Any

import numpy as np

from ..arrays import Array

_MOST_STEPS = 1000  # an exponential is descended one unit a step
_ACCURACY = 1e-10


def newton_prox(term: Any, v: Array, steps: Array, axis: tuple[int, ...]) -> Array:
    """Solve z - v + steps * gradient(z) = 0. The entries along `axis` depend on each other, and share a line search.

    The search is on the size of the left side, which keeps its digits near the root, as the value does not.
    """

    def total(values: Array) -> Array:
        return np.abs(values).sum(axis=axis, keepdims=True) if axis else np.abs(values)

    z, residual = v, steps * term.gradient(v)
    size = total(residual)
    moving = size > 0
    for _ in range(_MOST_STEPS):
        move = term.curvature(z).solve_shifted(steps, residual)
        distance, least = total(move), _ACCURACY * (total(z) + total(v))
        moving &= distance > least
        if not moving.any():
            return z - move * (distance <= least)
        length, before = 1.0 * moving, size
        while True:
            trial = z - length * move
            residual = trial - v + steps * term.gradient(trial)
            size = total(residual)
            failed = moving & ~(size <= (1 - length / 10) * before)
            if not failed.any():
                break
            length = np.where(failed, length / 3, length)
            moving &= length * distance > least + 1e-16 * distance  # else rounding hides any gain
        z = trial
    return z
