"""The state of a stochastic method, and its steps."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...arrays import Array
from ...kernels.lazy import aligned_cells, average_lazily, descend_lazily
from ...kernels.pivoting import Entries
from ...kernels.stochastic import RDA, SAGA, Rule, State, step_in_batches
from .samples import Samples, row_curvatures

_LEAST_NUMPY_BATCH = 32
_LEAST_BATCHES = 8  # in a pass
_MOST_TIED_BATCHES = 64  # in a pass, where each prox is a search


class Learner(ABC):
    """It keeps no rows: `learn` can go on with any samples that have the first ones' coordinates.

    `lipschitz` is the Lipschitz constant from which the steps follow, and `given` the method's own constant, where
    the user has set that instead. `period` is the number of rows in a pass.
    """

    method: ClassVar[int]

    def __init__(self, samples: Samples, x: Array, given: float | None = None, batch: int | None = None) -> None:
        self.penalty, self.coordinates, self.given = samples.form.penalty, samples.coordinates, given
        self.prox = self.coordinates.prox(self.penalty.prox, samples.terms[0].loss.couples_outputs)
        self.period, self.seen, self.lipschitz = len(samples.gains), 0, 1.0
        penalty, ridge = self.penalty, self.penalty.full_ridge()
        self.ridge = self.coordinates.padded(penalty.block_maxima(ridge.max(axis=1)))
        self.rest = self.coordinates.padded(ridge) - self.ridge[:, None]
        self.is_compiled = samples.loss_kernel is not None and not (penalty.uncompiled or self.coordinates.is_tied)
        self.can_be_lazy = self.is_compiled and penalty.is_entrywise and not (self.method == RDA and self.rest.any())
        self.batch = min(batch or self._natural_batch(samples), self.period)
        if given is None:
            self.lipschitz = samples.lipschitz(
                row_curvatures(samples.form.loss, samples.form.predictions(x)), self.batch
            )
        self.restart(samples, x)

    def _natural_batch(self, samples: Samples) -> int:
        """Enough rows to pay for a prox of the whole of x, and for NumPy's calls."""
        if self.can_be_lazy:
            return 1
        rows = round(self.penalty.shape[0] / samples.row_size)
        if self.coordinates.is_tied:
            rows = max(rows, self.period // _MOST_TIED_BATCHES)
        return max(min(rows if self.is_compiled else max(rows, _LEAST_NUMPY_BATCH), self.period // _LEAST_BATCHES), 1)

    def restart(self, samples: Samples, x: Array) -> None:
        self.centre = self.coordinates.centred(x)
        self.state = State(self.centre.copy(), np.zeros(self.centre.shape), np.zeros((0, x.shape[1])))

    @property
    def point(self) -> Array:
        return self.coordinates.original(self.state.x)

    @abstractmethod
    def schedule(self) -> tuple[float, int]:
        """The rule's Lipschitz constant and delay, for the rest of this period."""

    def is_lazy(self, samples: Samples) -> bool:
        return self.can_be_lazy and self.batch == 1 and samples.is_sparse

    def learn(self, samples: Samples, order: Array) -> None:
        """Take the steps for these rows."""
        while len(order):
            rows, order = np.split(order, [self.period - self.seen % self.period])
            (lipschitz, delay), penalty = self.schedule(), self.penalty
            arrays = self.coordinates.metric, self.ridge, self.rest, self.centre
            rule = Rule(self.method, float(lipschitz), self.seen, delay, *arrays)
            if not self.is_compiled:
                self._step_in_numpy(samples, rows, rule)
            elif self.is_lazy(samples):
                run = average_lazily if self.method == RDA else descend_lazily
                run(
                    samples.kernel,
                    samples.loss_kernel,
                    rows,
                    rule,
                    self._entries,
                    penalty.blocks,
                    self.state,
                    self._cells,
                )
            else:
                prox = penalty.kernel, penalty.blocks
                step_in_batches(
                    samples.kernel, samples.loss_kernel, rows, self.batch, rule, *prox, self.state, penalty.scratch[0]
                )
            self.seen += len(rows)

    @cached_property
    def _entries(self) -> Entries:
        penalty = self.penalty
        arrays = penalty.l1, penalty.ridge, *(penalty.bounds or (-np.inf, np.inf))
        return Entries(*(np.full(penalty.shape, 0.0 if own is None else own).ravel() for own in arrays))

    @cached_property
    def _cells(self) -> Array:
        return aligned_cells(self.centre.size)

    def _step_in_numpy(self, samples: Samples, order: Array, rule: Rule) -> None:
        """The steps of `step_in_batches`, through the loss's and the penalty's own methods."""
        (x, total, table), proximal, ridge = self.state, rule.lipschitz * rule.metric[:, None], rule.ridge[:, None]
        for start in range(0, len(order), self.batch):
            rows = order[start : start + self.batch]
            count, seen = len(rows), rule.seen + start + len(rows)
            rows = np.unique(rows) if self.method == SAGA else rows  # a row's second change would be zero
            matrix, gains = samples.matrix[rows], samples.gains[rows, None]
            change = samples.gradient(rows, matrix @ x)
            if self.method == RDA:
                total += matrix.T @ (gains * change) + count * rule.rest * x
                weight = proximal * np.sqrt(seen + rule.delay)
                steps = seen / (weight + seen * ridge)
                ahead = (weight * rule.centre - total) * (steps / seen)
            else:
                if self.method == SAGA:
                    change, table[rows] = change - table[rows], change
                steps = 1 / (proximal + ridge)
                ahead = x - steps * (total + matrix.T @ (gains / count * change) + (ridge + rule.rest) * x)
                if self.method == SAGA:
                    total += matrix.T @ change
            if not np.abs(ahead).max() < 1e100:  # the user's methods are not to blame for what follows
                x[:] = np.inf
                return
            x[:] = self.prox(ahead, steps)
