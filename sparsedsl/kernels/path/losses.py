"""What the loop asks of a smooth loss, and the losses that are sums over rows.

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
from ..jit import dispatched
from ..row_gradients import EXPONENTIAL, LARGEST_LOG, LOGISTIC, NEGATIVE_BINOMIAL, SHORTFALL, TWEEDIE, RowGradient
from .space import CURVATURE, PREDICTION, THETA

# The rows of a loss's `data`.
WEIGHT, TARGET, OFFSET, EXTRA = range(4)
# Beyond these odds against a row's outcome, its loss is the tighter bound.
OUTLYING = 1e4


@dispatched
def evaluate(self: Any, samples: Array, state: Any) -> None:
    """Add the offset to the predictions, and evaluate there."""


@dispatched
def centre(self: Any, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
    """For u, the first k rows of the image, write the next row m such that H u = diagonal * (u - m).

    The curvature's rows start at `at`.
    """


@dispatched
def hold(self: Any) -> None:
    """Copy for the model what it has of the curvature beside the samples' rows."""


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

    def hold(self) -> None:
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

    def hold(self) -> None:
        pass

    def is_coupled(self) -> bool:
        return True

    def follows_moves(self) -> bool:
        return True


class EntryLoss(NamedTuple):
    """A sum over single predictions, less `level`. `formula` and `limit` are as in `RowGradient`."""

    coupling: Diagonal
    data: Array
    formula: int
    limit: float
    level: float

    def evaluate(self, samples: Array, state: Any) -> None:
        _, data, formula, limit, level = self
        total = squares = linear = size = 0.0
        count, state.room = data.shape[1], 0.25
        if formula == LOGISTIC:
            for i in range(count):
                weight, y, z = data[WEIGHT, i], data[TARGET, i], samples[PREDICTION, i] + data[OFFSET, i]
                odds = exp(-abs(z))
                likelier = 1 / (1 + odds)
                against, along = (data[EXTRA, i], y) if z > 0 else (y, data[EXTRA, i])
                excess = against - along * odds
                loss, slope = weight * (against * abs(z) + log1p(odds)), weight * excess * likelier
                samples[THETA, i], samples[CURVATURE, i] = slope if z > 0 else -slope, weight * odds * likelier**2
                total += loss
                is_usual = abs(excess) < OUTLYING * odds  # a factor, since a branch would stop vectorising
                squares += weight * excess * (is_usual * excess / odds)
                linear += (1 - is_usual) * loss
        elif formula == EXPONENTIAL:
            for i in range(count):
                weight, y, z = data[WEIGHT, i], data[TARGET, i], samples[PREDICTION, i] + data[OFFSET, i]
                mean = exp(z)
                loss = weight * (mean - y * (1 + z - data[EXTRA, i]))
                samples[THETA, i], samples[CURVATURE, i] = weight * (mean - y), weight * mean
                total += loss
                size += weight * (mean + y) * (1 + abs(z))
                is_usual = y < OUTLYING * mean
                squares += weight * (mean - y) * (is_usual * (mean - y) / mean)
                linear += (1 - is_usual) * loss
        elif formula == TWEEDIE:
            a, b = limit - 1, 2 - limit
            over_a, over_b, is_gamma = 1 / a, 1 / b if b else 0.0, 0.0 if b else 1.0
            for i in range(count):
                weight, z = data[WEIGHT, i], samples[PREDICTION, i] + data[OFFSET, i]
                up, down = exp(min(b * z, LARGEST_LOG)), data[TARGET, i] * exp(min(-a * z, LARGEST_LOG))
                rising, slope, curvature = up * over_b + down * over_a, up - down, b * up + a * down
                loss = weight * (rising + is_gamma * z - data[EXTRA, i])
                samples[THETA, i], samples[CURVATURE, i] = weight * slope, weight * curvature
                total += loss
                size += weight * (rising + abs(data[EXTRA, i]) + (up + down) * abs(z))
                is_usual = abs(slope) < OUTLYING * curvature
                squares += weight * slope * (is_usual * slope / (curvature + 1e-300))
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
        state.loss, state.squares, state.linear, state.size = total - level, squares, linear, total + size


def entry_loss(row: RowGradient, weights: Array, y: Array) -> EntryLoss:
    """For flat weights and targets. EXTRA has what depends on y alone."""
    (formula, limit), level = row, 0.0
    data = np.zeros((3 + (formula in (LOGISTIC, EXPONENTIAL, TWEEDIE, NEGATIVE_BINOMIAL)), len(y)))
    data[WEIGHT], data[TARGET] = weights, y
    if formula == LOGISTIC:
        data[EXTRA] = 1 - y
    elif formula == EXPONENTIAL:
        np.log(y, out=data[EXTRA], where=y > 0)
    elif formula == TWEEDIE:
        data[EXTRA] = 1 + np.log(y) if limit == 2 else y ** (2 - limit) / ((limit - 1) * (2 - limit))
    elif formula == NEGATIVE_BINOMIAL:  # y successes beside theta failures, at the log odds z - log(theta)
        trials, formula = y + limit, LOGISTIC
        data[WEIGHT], data[TARGET], data[OFFSET], data[EXTRA] = (
            weights * trials,
            y / trials,
            -np.log(limit),
            limit / trials,
        )
        level = float(weights @ (limit * np.log1p(y / limit) + y * np.log1p(limit / np.where(y > 0, y, 1.0))))
    return EntryLoss(Diagonal(), data, formula, float(limit), level)


class Softmax(NamedTuple):
    coupling: AcrossOutputs
    data: Array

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
                linear += data[WEIGHT, i] * data[TARGET, at] * (spread - below) * (odds * OUTLYING < 1)
        for i in range(n):
            total += data[WEIGHT, i] * np.log(samples[sums, i])
            size += data[WEIGHT, i]
        for back in range(k):
            for i in range(n):
                at, weight = index((k - 1 - back) * n + i), data[WEIGHT, i]
                odds = samples[shares, at]
                samples[shares, at] = share = odds / samples[sums, i]
                samples[THETA, at], samples[CURVATURE, at] = weight * (share - data[TARGET, at]), weight * share
                squares += weight * data[TARGET, at] * (odds * OUTLYING >= 1) * (1 / share - 1)
        state.loss, state.squares, state.linear, state.size, state.room = total, squares, linear, total + k * size, 0.25
