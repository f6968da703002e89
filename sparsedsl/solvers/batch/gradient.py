"""Accelerated proximal gradient for any smooth loss and compiled prox. One matrix product serves many outputs."""

from collections.abc import Iterator

import numpy as np

from ...arrays import EPS, Array, for_kernel
from ...form.regulariser import Regulariser
from ...kernels.batch_steps import Iterates, advance_each, gauge_each, step_each, value_each
from ...language.data_term import RowSum
from .. import tuning
from ..monitor import Monitor
from .outputs import OutputAnswers, Outputs

_STEPS_BETWEEN_CHECKS = 12


class Gradient:
    """The penalty holds scratch space, so each worker has its own."""

    def __init__(self, outputs: Outputs, penalty: Regulariser, limits: Monitor) -> None:
        self.outputs, self.penalty, self.limits, self.ridge = outputs, penalty, limits, penalty.entries.ridge
        self.can_bound = outputs.loss.has("conjugate") and penalty.covered.all() and penalty.norm is not None

    def solve(self, span: slice, answers: OutputAnswers) -> Iterator[None]:
        outputs, places, x = self.outputs, np.arange(span.start, span.stop), answers.x[span].copy()
        loss, offset = _by_rows(outputs.loss.on_outputs(span)), outputs.offset_of(span)
        answers.least_atols[span] = 1e-12 * np.abs(loss.value_by_output(offset.T)) * (outputs.intercept is None)
        z, lengths = x @ outputs.columns + offset, np.full(len(x), np.inf)
        first_step = 1 / (np.square(outputs.columns) @ loss.weights.max(axis=1) + self.ridge + 1e-100).max()
        now = Iterates(x, z, x.copy(), z.copy(), np.full(len(x), first_step), np.zeros(len(x)))
        taken, most = 0, min(self.limits.max_iter, tuning.MOST_BATCH_STEPS)
        while len(places):
            for _ in range(count := min(_STEPS_BETWEEN_CHECKS + taken // 16, most - taken)):
                self._step(loss, offset, now, lengths)
            taken += count
            yield
            objectives, roundings = self._objectives(loss, now)
            targets = self.limits.tol * np.abs(objectives) + np.maximum(answers.least_atols[places], 4 * roundings)
            gaps, near = np.full(len(places), np.inf), np.flatnonzero((lengths <= 30 * targets) | (taken == most))
            if self.can_bound and len(near):
                bounds = self._bounds(loss.on_outputs(near), offset[near], now.X[near], now.Z[near])
                gaps[near] = np.maximum(objectives[near] - bounds, 0) + roundings[near]
            ended = (gaps <= targets) | (lengths <= 0.01 * targets) | (taken == most)
            if ended.any():
                at, kept = places[ended], np.flatnonzero(~ended)
                answers.x[at], answers.z[at], answers.iterations[at] = now.X[ended], now.Z[ended], taken
                answers.objectives[at], answers.gaps[at] = objectives[ended], gaps[ended]
                answers.roundings[at] = roundings[ended]
                places, offset, lengths = places[kept], offset[kept], lengths[kept]
                now, loss = Iterates(*(array[kept] for array in now)), _by_rows(loss.on_outputs(kept))

    def _step(self, loss: RowSum, offset: Array, now: Iterates, lengths: Array) -> None:
        penalty, outputs = self.penalty, self.outputs
        theta = loss.gradient(now.z_ahead.T).T
        x = theta @ outputs.rows
        step_each(penalty.kernel, penalty.blocks, self.ridge, now, x, penalty.scratch[0])
        z = x @ outputs.columns
        z += offset
        curvatures = np.einsum("bi,bi->b", loss.gradient(z.T).T - theta, z - now.z_ahead)
        advance_each(now, self.ridge, x, z, curvatures, lengths)

    def _objectives(self, loss: RowSum, now: Iterates) -> tuple[Array, Array]:
        """And their rounding errors."""
        penalty, objectives = self.penalty, np.empty(len(now.X))
        value_each(penalty.kernel, penalty.blocks, now.X, objectives, penalty.scratch[0])
        objectives += loss.value_by_output(now.Z.T) + np.square(now.X) @ self.ridge / 2
        used = now.Z if loss.all_count else np.where(loss.weights.T > 0, now.Z, 0.0)
        reach = np.abs(used).max(axis=1) * np.abs(loss.gradient(now.Z.T)).sum(axis=0)
        return objectives, 4 * EPS * (np.abs(objectives) + reach)

    def _bounds(self, loss: RowSum, offset: Array, x: Array, z: Array) -> Array:
        """Weak duality at the gradient of the loss and the ridge, shrunk into the norm's dual ball."""
        penalty, theta, gauges = self.penalty, loss.gradient(z.T), np.empty(len(x))
        V = for_kernel(-(theta.T @ self.outputs.rows) - self.ridge * x)
        gauge_each(penalty.norm, penalty.blocks, V, gauges, *penalty.scratch[:2])
        theta, squares = theta / gauges, np.square(x / gauges[:, None]) @ self.ridge / 2
        return np.einsum("ib,bi->b", theta, offset) - loss.conjugate_by_output(theta) - squares


def _by_rows(loss: RowSum) -> RowSum:
    """With each output's data contiguous, as its predictions are."""
    return RowSum(loss.loss, np.asfortranarray(loss.targets), np.asfortranarray(loss.weights))
