"""The gradient and Hessian of a separable atom near a point, from differences of its prox."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..atoms.separable import Separable

_NUDGE = 1e-7
_STIFFEST = 1e-7  # the least rate of a prox; slower directions lie across a kink


@dataclass(frozen=True)
class Bends:
    """Of some groups of one size, with one row a group. `positions` are flat in x."""

    positions: Array
    gradient: Array
    hessian: Array
    is_stuck: Array  # on a kink


def bends_of(atom: Separable, positions: Array, weight: float, x: Array, pull: Array) -> list[Bends]:
    """For the groups that are not zero. `pull` is minus the other terms' gradient, so nearly a subgradient.

    The prox of x + step * pull lies near x, with a known subgradient and the Jacobian inv(I + step * Hessian).
    """
    positions, found = positions.ravel(), []
    live, least_pull = np.logical_or.reduceat(np.take(x, positions) != 0, atom.starts[:-1]), 1e-3 * np.abs(pull).max()
    for size in np.unique(atom.sizes[live]):
        groups = np.flatnonzero(live & (atom.sizes == size))
        own = positions[atom.starts[groups, None] + np.arange(size)]
        values, slopes = np.take(x, own), np.take(pull, own)
        scale = np.abs(values).max(axis=1, keepdims=True)
        steps = 0.3 * scale / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), least_pull or 1.0)
        ahead = values + steps * slopes
        tried = ahead + _NUDGE * scale * np.eye(size + 1, size, -1)[:, None]
        weights = np.tile(weight * atom.weights[groups] * steps[:, 0], size + 1)
        near = replace(atom, sizes=np.full(len(weights), size), weights=weights).prox(tried, 1.0)
        jacobian = ((near[1:] - near[0]) / (_NUDGE * scale)).transpose(1, 0, 2)
        rates, directions = np.linalg.eigh(jacobian + jacobian.transpose(0, 2, 1))
        stiffness = (1 / np.clip(rates / 2, _STIFFEST, 1.0) - 1) / steps
        hessian = (directions * stiffness[:, None]) @ directions.transpose(0, 2, 1)
        is_stuck = ~jacobian.any(axis=1) & (near[0] == values)
        gradient = (ahead - near[0]) / steps + np.einsum("gij,gj->gi", hessian, values - near[0])
        found.append(Bends(own, gradient, hessian, is_stuck))
    return found
