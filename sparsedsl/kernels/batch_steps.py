"""Accelerated proximal gradient steps for many problems at once. Each is one row, with its own step and momentum."""

import inspect
from typing import Any, NamedTuple

from ..arrays import Array
from .blocks import gauge_blocks, prox_blocks, value_blocks
from .jit import helper, kernel

_prox, _value, _gauge = (helper(inspect.unwrap(loop)) for loop in (prox_blocks, value_blocks, gauge_blocks))


class Iterates(NamedTuple):
    """The points and the points ahead of them, with their predictions, and the steps taken since a restart."""

    X: Array
    Z: Array
    ahead: Array
    z_ahead: Array
    steps: Array
    ages: Array


@kernel
def step_each(penalty: Any, blocks: Any, ridge: Array, now: Iterates, G: Array, v: Array) -> None:
    """Replace the loss's gradient at each point ahead by the proximal step from there."""
    count = G.shape[1]
    for b in range(len(G)):
        step = now.steps[b]
        for j in range(count):
            G[b, j] = now.ahead[b, j] - step * (G[b, j] + ridge[j] * now.ahead[b, j])
        _prox(penalty, blocks, G[b].reshape(count, 1), now.steps[b : b + 1], v)


@kernel
def advance_each(now: Iterates, ridge: Array, X: Array, Z: Array, curvatures: Array, lengths: Array) -> None:
    """Accept each new point whose step was short enough for the `curvatures` along it, or else shorten the step.

    `lengths` gets the size of an accepted step, in the objective's units.
    """
    for b in range(len(X)):
        moved, curvature, turn, size = 0.0, curvatures[b], 0.0, 0.0
        for j in range(X.shape[1]):
            change = X[b, j] - now.ahead[b, j]
            moved += change * change
            curvature += ridge[j] * change * change
            turn += change * (X[b, j] - now.X[b, j])
            size += X[b, j] * X[b, j]
        step = now.steps[b]
        if not curvature * step <= moved and moved > 1e-28 * size:
            now.steps[b] = min(0.8 * step, max(0.1 * step, moved / curvature)) if curvature < 1e300 else 0.1 * step
            if not curvature < 1e300:  # the point ahead may be outside the loss's range
                _extrapolate(now.X[b], now.ahead[b], now.X[b], 0.0)
                _extrapolate(now.Z[b], now.z_ahead[b], now.Z[b], 0.0)
            continue
        now.ages[b] = 0.0 if turn < 0 else now.ages[b] + 1
        momentum = max(now.ages[b] - 1, 0.0) / (now.ages[b] + 2)
        _extrapolate(now.X[b], now.ahead[b], X[b], momentum)
        _extrapolate(now.Z[b], now.z_ahead[b], Z[b], momentum)
        lengths[b] = (moved * max(size, moved)) ** 0.5 / step
        now.steps[b] = step * (1.0 if not moved else 1.25 if 2 * curvature * step < moved else 1.03)


@helper
def _extrapolate(point: Array, ahead: Array, new: Array, momentum: float) -> None:
    for j in range(len(point)):
        ahead[j] = new[j] + momentum * (new[j] - point[j])
        point[j] = new[j]


@kernel
def value_each(penalty: Any, blocks: Any, X: Array, out: Array, v: Array) -> None:
    for b in range(len(X)):
        out[b] = _value(penalty, blocks, X[b].reshape(-1, 1), v)


@kernel
def gauge_each(norm: Any, blocks: Any, V: Array, out: Array, v: Array, u: Array) -> None:
    """Each row's dual norm, or 1 if that is more."""
    for b in range(len(V)):
        out[b] = _gauge(norm, blocks, V[b].reshape(-1, 1), 1.0, v, u)
