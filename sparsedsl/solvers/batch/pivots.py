"""Exact answers for a quadratic loss and an entrywise penalty, on one Gram matrix."""

import time
from collections.abc import Iterator

import numpy as np

from ...arrays import EPS, Array, for_kernel
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...kernels.batch_pivots import Problems, Shared, pivot_each
from ...language.data_term import RowSum
from .. import tuning
from ..monitor import Monitor
from .outputs import OutputAnswers, Outputs

MOST_ROUNDS = 500


def why_not_pivots(form: Form) -> str | None:
    penalty = form.penalty
    if not form.loss.is_quadratic:
        return f"{form.loss.name} is not quadratic"
    if not penalty.is_entrywise:
        return "the penalty is not a sum of magnitudes, squares and bounds"
    if any(a is not None and a.shape[1] > 1 for a in (penalty.l1, penalty.ridge, *(penalty.bounds or ()))):
        return "the outputs have different penalties"
    return f"there are over {tuning.WIDEST_BATCH_GRAM:,} features" if form.shape[0] > tuning.WIDEST_BATCH_GRAM else None


def pivot_all(
    outputs: Outputs, penalty: Regulariser, x: Array, limits: Monitor, most: int = MOST_ROUNDS
) -> OutputAnswers:
    """With at most so many rounds for each output."""
    gram, most = outputs.gram, min(most, limits.steps_left)
    return outputs.solve(x, lambda: Pivots(outputs, penalty, gram, limits, most))


class Pivots:
    """Without a Gram matrix, each output has weights of its own and builds the rows that it needs."""

    def __init__(self, outputs: Outputs, penalty: Regulariser, gram: Array | None, limits: Monitor, most: int) -> None:
        n, p = outputs.rows.shape
        self.outputs, self.own, self.gram = outputs, penalty.entries, gram
        self.limits, self.most = limits, most
        factor = np.empty((p, p | 8))  # rows that are a power of two apart would evict each other from the cache
        scratch = np.zeros((p, p)) if gram is None else gram
        self.shared = Shared(outputs.rows, outputs.columns, scratch, factor, np.empty(n), gram is None)

    def solve(self, span: slice, answers: OutputAnswers) -> Iterator[None]:
        limits, rows, offset = self.limits, self.outputs.rows, self.outputs.offset_of(span)
        weights, centres, floors = as_squares(self.outputs.loss, span)
        targets, intercept = for_kernel(centres - offset), self.outputs.intercept
        if intercept is not None:  # the Gram matrix's rounding error grows with the square of the targets' means
            totals = weights.sum(axis=1)
            means = (weights * targets).sum(axis=1) / np.where(totals > 0, totals, 1.0)
            targets -= means[:, None]
            answers.x[span, intercept] = 0.0
        squares = weights @ np.square(rows) if self.gram is None else self.gram.diagonal()[None].copy()
        problems = Problems(targets, (weights * targets) @ rows, weights, squares)
        x, z, report, at = answers.x[span], answers.z[span], np.empty((len(targets), 4)), 0
        while at < len(x):
            most = self.most if time.perf_counter() < limits.deadline else 0
            at = pivot_each(self.shared, problems, self.own, x, z, report, limits.tol, most, at)
            yield
        if intercept is not None:
            error = 4 * EPS * (weights * np.abs(z - targets)).sum(axis=1)  # for each unit that centring took from z
            report[:, 1] += error * (np.abs(means) + np.abs(x) @ np.abs(self.outputs.means))
            report[:, 2] += error * np.abs(means)
            x[:, intercept] += means
            z += means[:, None]
        z += offset
        answers.objectives[span], answers.gaps[span] = report[:, 0] + floors, report[:, 1]
        answers.roundings[span], answers.iterations[span] = report[:, 2], report[:, 3]


def as_squares(whole: RowSum, span: slice) -> tuple[Array, Array, Array | float]:
    """The loss as the sum of weights * (z - centres)^2 / 2, plus floors. One row an output."""
    if whole.distance is not None:
        level, targets = whole.distance
        return np.full((1, len(targets)), level), targets[:, span].T, 0.0
    loss = whole.on_outputs(span)
    zero = np.zeros(loss.shape)
    curvatures = loss.curvature(zero).diagonal
    centres = -loss.gradient(zero) / np.where(curvatures > 0, curvatures, 1.0)
    return for_kernel(curvatures.T), centres.T, loss.value_by_output(centres)
