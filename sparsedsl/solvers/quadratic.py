"""The quadratic model of the loss on a working set, in the forms that the descent kernel takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, inner, offsets
from ..compiler.form import Form
from ..kernels.blocks import Grouped
from ..kernels.descent import Gram, Local, sweep
from .certificate import Evaluation
from .working_set import WorkingSet

PANEL = 64


class Quadratic:
    """`state` follows the point as passes move it."""

    kernel: Any
    state: Array
    work_per_row: float
    local: Local
    precision = 1e-7  # the share of a gradient that can be removed before a restart

    def __init__(self, working: WorkingSet) -> None:
        self.working, ridge = working, working.form.penalty.ridge
        self.ridge = np.broadcast_to(0.0 if ridge is None else ridge, self.form.shape).copy()

    @property
    def form(self) -> Form:
        return self.working.form

    def restart(self, start: Evaluation) -> None:
        raise NotImplementedError

    def along(self, direction: Array) -> tuple[float, Array]:
        """How the quadratic and the state would change with a move."""
        raise NotImplementedError

    def sweep(self, x: Array, order: Array) -> float:
        """One pass over the blocks in `order`, in place. Return how far they moved."""
        return self._sweep(self.kernel, x, order)

    def _sweep(self, kernel: Any, x: Array, order: Array) -> float:
        penalty = self.form.penalty
        return sweep(kernel, penalty.kernel, penalty.blocks, self.local, self.ridge, x, order, penalty.scratch)


class OnGram(Quadratic):
    def __init__(self, working: WorkingSet, gram: Array) -> None:
        super().__init__(working)
        count, k = working.form.shape
        self.gram, self.state = gram, np.zeros((k, count))
        self.kernel = Gram(gram if gram.flags.c_contiguous else working.padded_gram, self.state, 0)
        self.work_per_row = k * (20 + count / 5)
        blocks, heights = self.form.penalty.blocks, self.form.penalty.heights
        matrices = np.zeros(0)
        if heights.max() > 1:
            assert isinstance(blocks, Grouped)
            block, place = np.repeat(np.arange(len(heights)), heights**2), np.arange(np.sum(heights**2))
            down, across = divmod(place - offsets(heights**2)[block], heights[block])
            matrices = gram[blocks.rows[blocks.starts[block] + down], blocks.rows[blocks.starts[block] + across]]
        self.local = local_steps(working, gram.diagonal(), matrices, count / 4)

    def restart(self, start: Evaluation) -> None:
        self.state[:] = (start.gradient if start.refitted is None else self.form.design.transposed_times(start.theta)).T

    def along(self, direction: Array) -> tuple[float, Array]:
        change = direction.T @ self.gram
        return inner(direction.T, self.state + change / 2), change


def panels(order: Array) -> Iterator[tuple[slice, Array]]:
    """Each panel's rows, with its share of `order`."""
    panel = order // PANEL
    ranked = np.argsort(panel, kind="stable")
    for own in np.split(order[ranked], np.flatnonzero(np.diff(panel[ranked])) + 1) if len(order) else ():
        top = int(own[0]) // PANEL * PANEL
        yield slice(top, top + PANEL), own


class GramPanels(OnGram):
    """With many outputs, a panel of rows gets its gradient from one matrix product, which BLAS does far faster."""

    def __init__(self, working: WorkingSet, gram: Array) -> None:
        super().__init__(working, gram)
        self.work_per_row = working.form.shape[1] * (30 + len(gram) / 25)

    def sweep(self, x: Array, order: Array) -> float:
        change, moved = np.zeros(x.shape), 0.0
        for rows, own in panels(order):
            gradient = change[: rows.start].T @ self.gram[: rows.start, rows] + self.state[:, rows]
            before = x[rows].copy()
            moved += self._sweep(Gram(self.gram[rows, rows].copy(), gradient, rows.start), x, own)
            change[rows] = x[rows] - before
        self.state += change.T @ self.gram
        return moved


def local_steps(working: WorkingSet, diagonal: Array, matrices: Array, row_cost: float) -> Local:
    """Step sizes. `matrices` holds the blocks' own Gram matrices, if any block has several rows."""
    penalty = working.form.penalty
    blocks, heights = penalty.blocks, penalty.heights
    ridge = np.zeros(len(diagonal)) if penalty.ridge is None else penalty.ridge.max(axis=1)
    largest, starts = diagonal + ridge, offsets(heights**2)
    if isinstance(blocks, Grouped):
        largest = largest[blocks.rows[blocks.starts[:-1]]]
        for height in np.unique(heights[heights > 1]):
            same = np.flatnonzero(heights == height)
            places, rows = starts[same, None] + np.arange(height**2), blocks.starts[same, None] + np.arange(height)
            matrices[places[:, :: height + 1]] += ridge[blocks.rows[rows]]
            largest[same] = np.linalg.eigvalsh(matrices[places].reshape(-1, height, height))[:, -1]
    largest = np.where(largest > 0, largest, 1e-12 * largest.max() or 1e-12)
    return Local(largest, starts, matrices, int(np.clip(row_cost / heights.max(), 2, 4)))
