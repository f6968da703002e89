"""Proportional odds in the loop, with the cutpoints fitted anew at each evaluation.

Class k lies between `cuts[k]` and `cuts[k + 1]`, of which the outer two are infinite. A row's loss is
softplus(z - upper) + softplus(lower - z) - log(1 - e^(lower - upper)). The last term is a *barrier* between two cuts.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blocks import index
from ..elementary import exp, log1p
from ..jit import helper, routine
from .losses import OFFSET, OUTLYING
from .space import CURVATURE, PREDICTION, THETA

# The rows of the factor of the cuts' Hessian: each cut's pivot, and the barrier's curvature above it.
PIVOT, BARRIER = range(2)
_MOST_STEPS = 200


@helper
def _logistic(x: float) -> tuple[float, float, float]:
    """The sigmoid, its derivative, and e^-abs(x)."""
    odds = exp(-abs(x))
    likelier = 1 / (1 + odds)
    return likelier if x > 0 else odds * likelier, odds * likelier * likelier, odds


@helper
def _solve(factor: Array, right: Array) -> None:
    """In place, for the inner cuts."""
    last = len(right) - 1
    right[0] = right[last] = 0.0
    for j in range(2, last):
        right[j] += right[j - 1] * (factor[BARRIER, j - 1] / factor[PIVOT, j - 1])
    for j in range(last - 1, 0, -1):
        right[j] = (right[j] + factor[BARRIER, j] * right[j + 1]) / factor[PIVOT, j]


@routine
def fit_cuts(starts: Array, weights: Array, z: Array, cuts: Array, factor: Array, step: Array) -> bool:
    """Damped Newton steps from `cuts`, for rows in the order of their classes. Return whether they reached rounding."""
    classes, longest = len(starts) - 1, np.inf
    for _ in range(_MOST_STEPS):
        step[0] = factor[PIVOT, 0] = carried = 0.0
        for k in range(classes):
            lower, upper, total, up, down, up_curvature, down_curvature = cuts[k], cuts[k + 1], 0.0, 0.0, 0.0, 0.0, 0.0
            for number in range(starts[k], starts[k + 1]):
                weight, own = weights[index(number)], z[index(number)]
                above, below = _logistic(own - upper), _logistic(lower - own)
                total, up, down = total + weight, up + weight * above[0], down + weight * below[0]
                up_curvature, down_curvature = up_curvature + weight * above[1], down_curvature + weight * below[1]
            push = 1 / np.expm1(upper - lower)
            barrier, grounded = total * push * (1 + push), carried + down_curvature + 1e-300
            step[k], step[k + 1] = step[k] - down - total * push, up + total * push
            factor[PIVOT, k], factor[BARRIER, k] = grounded + barrier, barrier
            carried = up_curvature + grounded * (barrier / (grounded + barrier))
        if longest < 1e-8:
            return abs(cuts[1]) < np.inf  # max passes over a NaN
        _solve(factor, step)
        longest = closing = 0.0
        for j in range(1, classes):
            change = (step[j] - step[j + 1]) / (cuts[j + 1] - cuts[j])
            longest, closing = max(longest, abs(step[j]), abs(change)), max(closing, change)
        length = min(np.log1p(longest) / longest if longest > 0.1 else 1.0, 0.7 / (closing + 1e-300))
        for j in range(1, classes):
            cuts[j] += length * step[j]
    return False


class Cutpoints(NamedTuple):
    """`order` lists the rows that count, class by class. A curvature's share is that of the row's upper cut.

    `factors` has the model's, and then the last evaluation's.
    """

    order: Array
    starts: Array
    weights: Array
    z: Array
    cuts: Array
    factors: Array
    moves: Array

    def centre(self, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
        order, starts, moves = self.order, self.starts, self.moves
        moves[0] = 0.0
        for own in range(len(starts) - 1):
            total = upper = 0.0
            for number in range(starts[own], starts[own + 1]):
                i = order[index(number)]
                total += curvature[at, i] * image[i]
                upper += curvature[at, i] * image[i] * curvature[at + 1, i]
            moves[own], moves[own + 1] = moves[own] + total - upper, upper
        _solve(self.factors[index(at > 0)], moves)
        for i in range(n):
            image[index(n + i)] = 0.0
        for own in range(len(starts) - 1):
            for number in range(starts[own], starts[own + 1]):
                i = order[index(number)]
                image[index(n) + i] = moves[own] + curvature[at + 1, i] * (moves[own + 1] - moves[own])

    def hold(self) -> None:
        factors = self.factors
        for row in range(2):
            for j in range(factors.shape[2]):
                factors[0, row, j] = factors[1, row, j]

    def is_coupled(self) -> bool:
        return True

    def follows_moves(self) -> bool:
        return False


class Ordinal(NamedTuple):
    coupling: Cutpoints
    data: Array

    def evaluate(self, samples: Array, state: Any) -> None:
        (order, starts, weights, z, cuts, factors, moves), data = self
        mean = total = 0.0
        for number in range(len(order)):
            z[number] = samples[PREDICTION, order[number]] + data[OFFSET, order[number]]
            mean, total = mean + weights[number] * z[number], total + weights[number]
        for number in range(len(order)):
            z[number] -= mean / total
        if not fit_cuts(starts, weights, z, cuts, factors[1], moves):
            for j in range(1, len(cuts) - 1):  # the next evaluation is not to start from wherever these went
                cuts[j] = j - len(cuts) / 2
            state.loss = state.size = np.inf
            return
        total = size = squares = linear = strongest = 0.0
        for k in range(len(starts) - 1):
            push = 1 / np.expm1(cuts[k + 1] - cuts[k])
            strongest, barrier = max(strongest, push), np.log1p(push)
            for number in range(starts[k], starts[k + 1]):
                i, weight, slope = order[index(number)], weights[index(number)], 0.0
                upper = curvature = 0.0
                for sign in (-1.0, 1.0):
                    margin = sign * (z[index(number)] - cuts[k + (sign > 0)])
                    wrong, upper, odds = _logistic(margin)
                    loss = weight * (max(margin, 0.0) + log1p(odds))
                    slope, curvature, total = slope + sign * wrong, curvature + upper, total + loss
                    is_usual = margin < np.log(OUTLYING)
                    squares += weight * (1 / odds if margin > 0 else odds) if is_usual else 0.0
                    linear += 0.0 if is_usual else loss
                samples[THETA, i], samples[CURVATURE, i], samples[CURVATURE + 1, i] = (
                    weight * slope,
                    weight * curvature,
                    upper / curvature,
                )
                total, squares = total + weight * barrier, squares + weight * push
                size += weight * (1 + push) * (1 + abs(z[index(number)]))
        state.loss, state.squares, state.linear, state.size = total, squares, linear, total + size
        state.room = 1 / (8 + 16 * strongest)
