"""The smooth losses, and the three ways in which their Hessians couple the predictions.

`evaluate` writes the gradient theta and the curvature at the predictions. In the state it leaves the `loss`, and what
the gap needs in place of a conjugate. With F(u) = loss(z) + loss*(u) - <u, z>, which is 0 at theta:

- F((1 - t) theta) <= t^2 `squares` + t `linear`, for t from 0 to 1. A row adds either its chi-squared bound on a
  divergence to the first, or its own loss to the second, which convexity allows.
- F(theta + 2 H v) <= 4 <v, H v>, if no entry of v exceeds `room`.
- The loss's rounding error is a few epsilons of `size`.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blocks import index
from ..elementary import exp, log1p
from ..jit import dispatched, kernel
from ..row_gradients import EXPONENTIAL, LOGISTIC, SHORTFALL
from .space import CURVATURE, PREDICTION, THETA

# The rows of a loss's `data`.
WEIGHT, TARGET, OFFSET, LOG_TARGET = range(4)
# Beyond these odds against a row's outcome, its loss is the tighter bound.
_OUTLYING = 1e4


@dispatched
def evaluate(self: Any, samples: Array, state: Any) -> None:
    """Add the offset to the predictions, and evaluate there."""


@dispatched
def centre(self: Any, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
    """For u, the first k rows of the image, write the next row m such that H u = diagonal * (u - m).

    The curvature's rows start at `at`.
    """


@dispatched
def is_coupled(self: Any) -> Any:
    """Whether m is ever other than 0."""


@dispatched
def follows_moves(self: Any) -> Any:
    """Whether m is the shares' mean in each sample, which a coordinate step can keep up to date."""


class Diagonal(NamedTuple):
    unused: int = 0

    def centre(self, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
        pass

    def is_coupled(self) -> bool:
        return False

    def follows_moves(self) -> bool:
        return False


class AcrossOutputs(NamedTuple):
    unused: int = 0

    def centre(self, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
        for i in range(n):
            image[index(k * n + i)] = 0.0
        for c in range(k):
            for i in range(n):
                image[index(k * n + i)] += curvature[at + 1, index(c * n + i)] * image[index(c * n + i)]

    def is_coupled(self) -> bool:
        return True

    def follows_moves(self) -> bool:
        return True


class RiskSets(NamedTuple):
    """`order` lists the rows that are ever at risk, latest first. `deaths` is the weight of the events whose risk set
    ends at each. The shares are the rows' risks."""

    order: Array
    deaths: Array

    def centre(self, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
        order, deaths = self
        total = risks = 0.0
        for i in range(n):
            image[index(n + i)] = 0.0
        for number in range(len(order)):
            i = order[number]
            risks += curvature[at + 1, i]
            total += curvature[at + 1, i] * image[i]
            image[index(n) + i] = total * (deaths[number] / (risks * risks))
        total = 0.0
        for back in range(len(order)):
            i = order[index(len(order) - 1 - back)]
            total += image[index(n) + i]
            image[index(n) + i] = total * (curvature[at + 1, i] / (curvature[at, i] + 1e-300))

    def is_coupled(self) -> bool:
        return True

    def follows_moves(self) -> bool:
        return False


class EntryLoss(NamedTuple):
    """A sum over single predictions. `formula` and `limit` are as in `RowGradient`."""

    coupling: Diagonal
    data: Array
    formula: int
    limit: float

    @kernel
    def evaluate(self, samples: Array, state: Any) -> None:
        _, data, formula, limit = self
        total = squares = linear = size = 0.0
        count, state.room = data.shape[1], 0.25
        if formula == LOGISTIC:
            for i in range(count):
                weight, sign = data[WEIGHT, i], 1 - 2 * data[TARGET, i]
                margin = sign * (samples[PREDICTION, i] + data[OFFSET, i])  # against the true label
                odds = exp(-abs(margin))
                likelier = 1 / (1 + odds)
                wrong, right = (likelier, odds * likelier) if margin > 0 else (odds * likelier, likelier)
                loss = weight * (max(margin, 0.0) + log1p(odds))
                samples[THETA, i], samples[CURVATURE, i] = weight * sign * wrong, weight * wrong * right
                total += loss
                is_usual = wrong < _OUTLYING * right  # a factor, since a branch would stop vectorising
                squares += is_usual * weight * wrong / right
                linear += (1 - is_usual) * loss
        elif formula == EXPONENTIAL:
            for i in range(count):
                weight, y, z = data[WEIGHT, i], data[TARGET, i], samples[PREDICTION, i] + data[OFFSET, i]
                mean = exp(z)
                loss = weight * (mean - y * (1 + z - data[LOG_TARGET, i]))
                samples[THETA, i], samples[CURVATURE, i] = weight * (mean - y), weight * mean
                total += loss
                size += weight * (mean + y) * (1 + abs(z))
                is_usual = y < _OUTLYING * mean
                squares += weight * (mean - y) * (is_usual * (mean - y) / mean)
                linear += (1 - is_usual) * loss
        else:  # a parabola in the residual between two ends, and straight beyond them
            near, has_ends = 0.0, formula == SHORTFALL or limit < np.inf
            for i in range(count):
                y, low, high, weight = data[TARGET, i], -limit, limit, data[WEIGHT, i]
                if formula == SHORTFALL:
                    low, high, weight = (-np.inf, 0.0, 2 * weight) if y > 0 else (0.0, np.inf, 2 * weight)
                residual = samples[PREDICTION, i] + data[OFFSET, i] - y
                slope = min(max(residual, low), high)
                loss, is_curved = weight * slope * (residual - slope / 2), (low < residual) & (residual < high)
                samples[THETA, i], samples[CURVATURE, i] = weight * slope, weight if is_curved else 0.0
                total += loss
                linear += 0.0 if is_curved else loss
                if has_ends:  # the sum bounds the reciprocal of the least distance from an end
                    near += 1 / min(residual - low, high - residual) if is_curved & (weight > 0) else 0.0
            squares, state.room = total - linear, 0.5 / near if near else np.inf
        state.loss, state.squares, state.linear, state.size = total, squares, linear, total + size


class Softmax(NamedTuple):
    coupling: AcrossOutputs
    data: Array

    @kernel
    def evaluate(self, samples: Array, state: Any) -> None:
        data = self.data
        n, k, shares = state.samples, state.outputs, CURVATURE + 1
        tops, sums = THETA, CURVATURE  # their first outputs serve until the last loop reaches them
        for i in range(n):
            samples[tops, i], samples[sums, i] = -np.inf, 0.0
        for c in range(k):
            for i in range(n):
                at = index(c * n + i)
                samples[tops, i] = max(samples[tops, i], samples[PREDICTION, at] + data[OFFSET, at])
        total, squares, linear, size, spread = 0.0, 0.0, 0.0, 0.0, np.log(k)
        for c in range(k):
            for i in range(n):
                at = index(c * n + i)
                below = samples[PREDICTION, at] + data[OFFSET, at] - samples[tops, i]
                samples[shares, at] = odds = exp(below)
                samples[sums, i] += odds
                total -= data[WEIGHT, i] * data[TARGET, at] * below
                linear += data[WEIGHT, i] * data[TARGET, at] * (spread - below) * (odds * _OUTLYING < 1)
        for i in range(n):
            total += data[WEIGHT, i] * np.log(samples[sums, i])
            size += data[WEIGHT, i]
        for back in range(k):
            for i in range(n):
                at, weight = index((k - 1 - back) * n + i), data[WEIGHT, i]
                odds = samples[shares, at]
                samples[shares, at] = share = odds / samples[sums, i]
                samples[THETA, at], samples[CURVATURE, at] = weight * (share - data[TARGET, at]), weight * share
                squares += weight * data[TARGET, at] * (odds * _OUTLYING >= 1) * (1 / share - 1)
        state.loss, state.squares, state.linear, state.size, state.room = total, squares, linear, total + k * size, 0.25


class Cox(NamedTuple):
    """The targets are the events' weights in the loss, and the weights those in the risk sets."""

    coupling: RiskSets
    data: Array

    @kernel
    def evaluate(self, samples: Array, state: Any) -> None:
        sets, data = self
        (order, deaths), shares, top = sets, CURVATURE + 1, -np.inf
        for i in order:
            top = max(top, samples[PREDICTION, i] + data[OFFSET, i])
        total = size = risks = 0.0
        for i in range(state.samples):
            below = min(samples[PREDICTION, i] + data[OFFSET, i] - top, 0.0)
            samples[shares, i] = data[WEIGHT, i] * exp(below)
            total -= data[TARGET, i] * below
            size += data[TARGET, i] * (1 - below + (np.inf if below < -300 and data[TARGET, i] > 0 else 0.0))
        for number in range(len(order)):
            risks += samples[shares, order[number]]
            samples[THETA, order[number]] = risks
            if deaths[number] > 0:
                total += deaths[number] * np.log(risks)
        hazard = squares = linear = 0.0
        for back in range(len(order)):
            number = len(order) - 1 - back
            i = order[number]
            if deaths[number] > 0:
                risks = samples[THETA, i]
                hazard += deaths[number] / risks
            samples[CURVATURE, i] = expected = samples[shares, i] * hazard
            samples[THETA, i] = expected - data[TARGET, i]
            if data[TARGET, i] > 0 and risks < _OUTLYING * samples[shares, i]:
                squares += data[TARGET, i] * (risks / samples[shares, i] - 1)
            elif data[TARGET, i] > 0:
                linear += data[TARGET, i] * np.log(risks / samples[shares, i])
        state.loss, state.squares, state.linear, state.room = total, squares, linear, 0.25
        state.size = abs(total) + size * np.sqrt(len(order))
