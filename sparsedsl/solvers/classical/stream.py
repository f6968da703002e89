"""Stochastic steps on batches of rows that are seen once and then forgotten.

Nothing is known of the rows to come, so the coordinates and the step follow running averages. Each stretch of rows
starts a learner afresh from the point, and for RDA from the mean gradient so far, so a change of either moves nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...atoms.calls import call_checked
from ...errors import SolveError
from ...form.form import Form
from ...kernels.stochastic import RDA, SGD
from .. import tuning
from .coordinates import Coordinates, Prox
from .learner import Learner
from .samples import Samples, row_curvatures

METHODS = {"rda": RDA, "sgd": SGD}

_DECAY = {RDA: 0.6, SGD: 0.65}  # of the step, as a power of the rows seen
_LEAST_PERIOD = 32  # rows, for which the step stays near its first length
_FOREVER = 1 << 40  # rows: a delay that keeps RDA's proximal weight constant, and a period that never ends
_COSTLY_STEPS = 4  # in a stretch, where each prox is a solve
_ATTEMPTS = 30
_RECENCY = 4  # in RDA's answer, the point after t rows counts as t to the power of one less than this


@dataclass
class Memory:
    """What a stream keeps, in plain numbers. Its arrays are in the coordinates of the batch at hand."""

    x: Array
    slope: Array  # the penalty's subgradient at x, which is minus RDA's mean gradient
    mean_x: Array  # of RDA's points, and of their subgradients
    mean_slope: Array
    averaged: float = 0.0  # the weight of the rows in these means
    rows: int = 0
    weight: float = 0.0
    bend: float = 0.0  # recent rows' mean curvature of the loss
    length: float = 0.0  # their mean squared length in the metric
    level: float = 0.0  # their mean loss


class _Rows(Samples):
    def gradient(self, rows: Array, z: Array) -> Array:
        """A loss with kinks has a subgradient in its prox."""
        if self.form.loss.has("gradient"):
            return super().gradient(rows, z)
        z, term = z if self.form.offset is None else z + self.form.offset[rows], self.terms[0]
        targets = term.targets[rows]
        steps = 1e-7 * (np.abs(z) + np.abs(targets)).max(axis=1, keepdims=True) + 1e-100
        return self.weights[rows] * (z - call_checked(term.loss, "prox", z.shape, z, steps, targets)) / steps


class _Steady(Learner):
    """Its step has the length 1 / (proximal * metric) for each row."""

    proximal = 1.0

    def __init__(self, samples: Samples, x: Array, method: int, prox: Prox | None) -> None:
        self.method = method  # type: ignore[misc]
        super().__init__(samples, x, given=1.0, batch=1)
        self.period = _FOREVER
        if prox is not None:
            self.prox = self.coordinates.prox(prox, samples.terms[0].loss.couples_outputs)
            self.is_compiled = self.can_be_lazy = False

    def schedule(self) -> tuple[float, int]:
        return (self.proximal / _FOREVER**0.5, _FOREVER) if self.method == RDA else (self.proximal / self.batch, 0)


class MiniBatch:
    """The rows of a form whose loss is their weighted mean. Where it has couplings, `prox` serves them too."""

    def __init__(self, form: Form, weights: Array, coordinates: Coordinates, method: int, prox: Prox | None) -> None:
        self.form, self.weights, self.method, self.prox = form, weights, method, prox
        self.samples = samples = _Rows(form, coordinates)
        self.count = np.count_nonzero(weights)
        samples.gains[:] = self.count
        self.unit = weights.sum() / self.count  # the weight of the row that a learner counts as one
        matrix: Any = samples.matrix
        filled = matrix.count_nonzero() if sp.issparse(matrix) else np.count_nonzero(matrix)
        self.row_size = max(filled / len(weights), 1.0)

    def learn(self, memory: Memory) -> Array:
        """Take each row that has weight once, in an order that depends only on the rows so far. Return the answer."""
        order = np.random.default_rng(memory.rows).permutation(np.flatnonzero(self.weights))
        learner = _Steady(self.samples, memory.x, self.method, self.prox)
        period = _LEAST_PERIOD + len(memory.x)
        while len(order):
            size = max(period, memory.rows // 2)
            rows, order = np.split(order, [size if 2 * len(order) > 3 * size else len(order)])
            self._take(learner, memory, rows, (1 + (memory.rows + len(rows) / 2) / period) ** _DECAY[self.method])
        return self._settled(learner, memory) if self.method == RDA else memory.x

    def _settled(self, learner: _Steady, memory: Memory) -> Array:
        """The mean point has far less noise than the last. A prox against the mean subgradient restores its zeros."""
        x = learner.coordinates.centred(memory.mean_x)
        steps = learner.seen / learner.proximal / learner.coordinates.metric
        steps = (steps / (1 + steps * learner.ridge))[:, None]
        ahead = x + steps * (learner.coordinates.padded(memory.mean_slope) - learner.ridge[:, None] * x)
        return learner.coordinates.original(learner.prox(ahead, steps))

    def _take(self, learner: _Steady, memory: Memory, rows: Array, decay: float) -> None:
        z = self.form.predictions(memory.x)
        before, batch = self._loss_on(rows, z), self._rows_a_step(learner, len(rows))
        curvatures = self._survey(memory, rows, z, before)
        usual = 2 * memory.bend * memory.length * decay * memory.weight / memory.rows / self.unit
        if learner.coordinates.is_tied and curvatures.any():  # each prox is a search: take all the rows that are safe
            greatest = self.samples.greatest_curvature(curvatures) * self.count / len(rows)
            batch = max(batch, int(min(usual / (2 * greatest), len(rows))))
        proximal = max(usual, batch * self.samples.lipschitz(curvatures, batch) if curvatures.any() else 0.0) or 1.0
        ceiling = 100 * (max(abs(before), memory.level) + self.form.penalty.value(memory.x))
        for _ in range(_ATTEMPTS):
            self._run(learner, memory, rows, batch, proximal)
            x = learner.point
            if np.abs(x).max() < 1e100 and self._loss_on(rows, self.form.predictions(x)) <= (ceiling or np.inf):
                break
            proximal *= 4
        else:
            raise SolveError("The steps on this batch diverge however short they are. Rescale X and y.")
        memory.x = x
        if self.method == RDA:
            scale = learner.schedule()[0] * np.sqrt(learner.seen + _FOREVER) * learner.coordinates.metric[:, None]
            slopes = scale * (learner.centre - learner.state.x) - learner.state.total
            memory.slope = learner.coordinates.untied(slopes) / learner.seen
            memory.averaged += (weight := self.weights[rows].sum())
            kept = max(1 - weight / memory.averaged, 0.0) ** _RECENCY
            memory.mean_x = x + kept * (memory.mean_x - x)
            memory.mean_slope = memory.slope + kept * (memory.mean_slope - memory.slope)

    def _rows_a_step(self, learner: _Steady, count: int) -> int:
        """Enough to pay for a prox of the whole of x, and for NumPy's calls."""
        if learner.can_be_lazy and self.samples.is_sparse:
            return 1
        wanted = max(round(self.form.shape[0] / self.row_size), 1 if learner.is_compiled else 8)
        return min(max(wanted, 0 if self.prox is None else -(-count // _COSTLY_STEPS)), count)

    def _survey(self, memory: Memory, rows: Array, z: Array, value: float) -> Array:
        """Add the rows to the running averages, and return the curvatures that a step must be safe for."""
        samples, loss, curvatures = self.samples, self.form.loss, np.zeros(len(z))
        shares = self.weights[rows] / self.weights.sum()
        slopes = samples.gradient(rows, z[rows] - (0 if self.form.offset is None else self.form.offset[rows]))
        if loss.has("curvature"):
            curvatures[rows] = row_curvatures(loss, z)[rows]
        bend = curvatures.sum() / shares.sum()
        if value > 0 and not loss.is_quadratic:  # a parabola with these slopes would fall by the loss's value
            secant = (np.square(slopes).sum(axis=1) / shares).sum() / shares.sum() / (2 * value)
            bend = max(bend, secant)
            curvatures[rows] = np.maximum(curvatures[rows], secant * shares)
        if loss.has_asymptotes:  # the curvature holds only for a move of about 1 in z
            curvatures[rows] = np.maximum(curvatures[rows], np.abs(slopes).max(axis=1))
        share = len(rows) / (len(rows) + memory.rows / 4) if memory.length else 1.0
        memory.bend += share * (bend - memory.bend)
        memory.length += share * (shares @ samples.lengths[rows] / shares.sum() - memory.length)
        memory.level += share * (abs(value) - memory.level)
        memory.rows, memory.weight = memory.rows + len(rows), memory.weight + self.weights[rows].sum()
        return curvatures

    def _loss_on(self, rows: Array, z: Array) -> float:
        term = self.samples.terms[0]
        shape = (len(rows),) if term.loss.couples_outputs else z[rows].shape
        values = call_checked(term.loss, "value", shape, z[rows], term.targets[rows]).reshape(len(rows), -1)
        return float(np.average(values.sum(axis=1), weights=self.weights[rows]))

    def _run(self, learner: _Steady, memory: Memory, rows: Array, batch: int, proximal: float) -> None:
        learner.restart(self.samples, memory.x)
        learner.proximal, learner.seen = proximal, round(memory.averaged / self.unit) if self.method == RDA else 0
        learner.state.total[:] = -learner.seen * learner.coordinates.padded(memory.slope)
        whole = len(rows) - len(rows) % batch
        chunk = batch * max(1, int(tuning.STOCHASTIC_WORK / self.row_size / self.form.shape[1] / batch))
        for part in np.split(rows, [*range(chunk, whole, chunk), whole]):
            learner.batch = min(batch, len(part)) or 1  # the last few rows take a step as much shorter as they are few
            learner.learn(self.samples, part)
