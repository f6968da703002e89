"""The quadratic model of the loss on a working set, in the forms that the descent kernel takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, inner, offsets
from ..compiler.form import Form
from ..kernels.blocks import Grouped
from ..kernels.descent import (
    CoupledResiduals,
    DenseColumns,
    Gram,
    Local,
    Residuals,
    SparseColumns,
    block_grams,
    column_squares,
    sweep,
)
from ..language.data_term import Curvature
from ..storage.design import dense, weighted_gram
from ..storage.in_memory import SparseDesign
from .certificate import Evaluation
from .working_set import WorkingSet

# Up to this many columns, a new Gram matrix for each Newton step costs less than the passes that it saves.
_MOST_REWEIGHTED = 300
_MOST_IMPLICIT = 1000  # the same, where a pass could use only a bound on the Hessian
_PANEL = 64
_LEAST_PANEL_OUTPUTS = 4


class Quadratic:
    """`state` follows the point as passes move it."""

    kernel: Any
    state: Array
    work_per_row: float
    local: Local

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

    def _gradient(self, start: Evaluation) -> Array:
        return self.form.design.transposed_times(start.theta) if start.is_refitted else start.gradient

    def _sweep(self, kernel: Any, x: Array, order: Array) -> float:
        penalty = self.form.penalty
        return sweep(kernel, penalty.kernel, penalty.blocks, self.local, self.ridge, x, order, penalty.scratch)


def quadratic_at(working: WorkingSet, start: Evaluation, damping: float) -> Quadratic:
    """The form in which a pass is cheapest. `damping`, up to 1, is how stiff the loss's linear pieces are made."""
    count, k = working.form.shape
    by_panels = k >= _LEAST_PANEL_OUTPUTS and working.form.penalty.heights.max() == 1
    if working.prefers_gram:
        return (GramPanels if by_panels and count > 4 * _PANEL else OnGram)(working, working.gram())
    loss, design = working.form.loss, working.form.design
    exact = loss.curvature(start.z)
    floor = 0.0 if loss.is_quadratic else _least_curvature(working, start, exact, damping)
    if not exact.is_diagonal and exact.shares is None:
        if k > 1 or design.is_sparse or count > _MOST_IMPLICIT:
            return Majorised(working, exact, floor)
        gram = exact.on_entries(working.columns, np.arange(count), np.zeros(count, int))
        bounds = exact.diagonal[:, 0] @ np.square(dense(working.columns))
        return OnGram(working, gram + np.diag(1e-6 * np.abs(gram.diagonal()) + 1e-12 * bounds))
    curvature = Curvature(np.maximum(exact.diagonal, floor), exact.shares)
    if curvature.is_shared and not design.is_sparse:
        if count <= _MOST_REWEIGHTED:
            return OnGram(working, weighted_gram(working.columns, curvature.diagonal[:, 0]))
        if by_panels:
            return ColumnPanels(working, curvature)
    return OnColumns(working, curvature)


def _least_curvature(working: WorkingSet, start: Evaluation, exact: Curvature, damping: float) -> Array:
    """A little curvature everywhere keeps steps finite where the loss is flat, and more where it is linear."""
    loss, weights = working.form.loss, working.weights[:, None]
    floor = 1e-6 * exact.diagonal.mean() * (weights > 0) + 1e-300
    if exact.diagonal.all() or not (linear := (exact.diagonal == 0) & (weights > 0)).any():
        return floor
    # At this level, a parabola with the loss's slopes would fall by the loss's value.
    level = inner(start.theta, start.theta / np.where(weights > 0, weights, np.inf)) / (2 * loss.value(start.z) or 1.0)
    return floor + damping * (level if level > 0 else 1.0) * weights * linear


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
        self.local = _local(working, gram.diagonal(), matrices, count / 4)

    def restart(self, start: Evaluation) -> None:
        self.state[:] = self._gradient(start).T

    def along(self, direction: Array) -> tuple[float, Array]:
        change = direction.T @ self.gram
        return inner(direction.T, self.state + change / 2), change


class OnColumns(Quadratic):
    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        super().__init__(working)
        self.design, self.curvature = working.form.design, curvature
        (n, count), k, penalty = self.design.shape, working.form.shape[1], working.form.penalty
        sparse = isinstance(self.design, SparseDesign)
        columns = SparseColumns(*self.design.compressed) if sparse else DenseColumns(working.columns.T)  # type: ignore[attr-defined]
        diagonal = np.ascontiguousarray(curvature.diagonal.T)
        self.state = state = np.zeros((k, n))
        bound, height = diagonal, self.design.entries / count
        self.work_per_row = k * (20 + height * (2.0 if sparse else 0.5))
        if curvature.shares is None:
            self.kernel = Residuals(columns, diagonal, state)
        else:
            shares = np.ascontiguousarray(curvature.shares.T)
            self.kernel = CoupledResiduals(columns, diagonal, shares, np.zeros(n), state)
            bound = 2 * diagonal * np.maximum(1 - shares, 1e-6)  # Gershgorin's discs
        squares, heights = np.zeros(count), penalty.heights
        column_squares(columns, bound, squares)
        matrices = np.zeros(np.sum(heights**2) if heights.max() > 1 else 0)
        if penalty.layers:
            block_grams(columns, penalty.blocks, bound.max(axis=0), offsets(heights**2), matrices, np.zeros((1, n)))
        self.local = _local(working, squares, matrices, height)

    def restart(self, start: Evaluation) -> None:
        self.state[:] = start.theta.T

    def _pushed(self, moved: Array) -> Array:
        return self.curvature.times(moved)

    def along(self, direction: Array) -> tuple[float, Array]:
        moved = self.design.times(direction)
        change = self._pushed(moved).T
        return inner(moved.T, self.state + change / 2), change


class Majorised(OnColumns):
    """A pass descends on the Hessian's diagonal bound, and one product with the Hessian then corrects the state."""

    def __init__(self, working: WorkingSet, exact: Curvature, floor: Array | float) -> None:
        super().__init__(working, Curvature(exact.diagonal + floor))
        self.exact, self.floor = exact, floor
        self.work_per_row += 30 * self.state.size / working.form.shape[0]

    def _pushed(self, moved: Array) -> Array:
        return self.exact.times(moved) + self.floor * moved

    def sweep(self, x: Array, order: Array) -> float:
        before, state = x.copy(), self.state.copy()
        moved = super().sweep(x, order)
        self.state[:] = state + self._pushed(self.design.times(x - before)).T
        return moved


def _panels(order: Array) -> Iterator[tuple[slice, Array]]:
    """Each panel's rows, with its share of `order`."""
    panel = order // _PANEL
    ranked = np.argsort(panel, kind="stable")
    for own in np.split(order[ranked], np.flatnonzero(np.diff(panel[ranked])) + 1) if len(order) else ():
        top = int(own[0]) // _PANEL * _PANEL
        yield slice(top, top + _PANEL), own


class GramPanels(OnGram):
    """With many outputs, a panel of rows gets its gradient from one matrix product, which BLAS does far faster."""

    def __init__(self, working: WorkingSet, gram: Array) -> None:
        super().__init__(working, gram)
        self.work_per_row = working.form.shape[1] * (30 + len(gram) / 25)

    def sweep(self, x: Array, order: Array) -> float:
        change, moved = np.zeros(x.shape), 0.0
        for rows, own in _panels(order):
            gradient = change[: rows.start].T @ self.gram[: rows.start, rows] + self.state[:, rows]
            before = x[rows].copy()
            moved += self._sweep(Gram(self.gram[rows, rows].copy(), gradient, rows.start), x, own)
            change[rows] = x[rows] - before
        self.state += change.T @ self.gram
        return moved


class ColumnPanels(Quadratic):
    """As `GramPanels`, on columns in single precision, which BLAS multiplies twice as fast.

    The state is only the change since the last restart, so its rounding errors shrink with the moves.
    """

    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        super().__init__(working)
        assert working.columns is not None
        (n, count), k = working.columns.shape, working.form.shape[1]
        self.columns, self.grams = np.empty((count, n), np.float32), []
        self.lengths, root = np.ones((count, 1)), np.sqrt(curvature.diagonal[:, 0])
        for top in range(0, count, _PANEL):
            rows = slice(top, top + _PANEL)
            panel = working.columns.T[rows] * root
            self.grams.append(panel @ panel.T)
            self.lengths[rows, 0] = np.sqrt(self.grams[-1].diagonal()) + 1e-300
            np.divide(panel, self.lengths[rows], out=self.columns[rows], casting="same_kind")
        self.state = np.zeros((k, n), np.float32)
        self.work_per_row = k * (30 + n / 24)
        self.local = _local(working, np.concatenate([gram.diagonal() for gram in self.grams]), np.zeros(0), n)

    def restart(self, start: Evaluation) -> None:
        self.gradient, self.state[:] = self._gradient(start), 0.0
        self.unit = np.abs(self.gradient / self.lengths).max() or 1.0  # keeps the state in single precision's range

    def _image(self, rows: slice, move: Array) -> Array:
        return (move * (self.lengths[rows] / self.unit)).astype(np.float32).T @ self.columns[rows]

    def along(self, direction: Array) -> tuple[float, Array]:
        change = self._image(slice(None), direction)
        return inner(direction, self.gradient) + self.unit**2 * inner(change, self.state + change / 2), change

    def sweep(self, x: Array, order: Array) -> float:
        moved = 0.0
        for rows, own in _panels(order):
            gradient = (self.state @ self.columns[rows].T) * (self.unit * self.lengths[rows].T)
            gradient += self.gradient[rows].T
            before = x[rows].copy()
            if distance := self._sweep(Gram(self.grams[rows.start // _PANEL], gradient, rows.start), x, own):
                self.state += self._image(rows, x[rows] - before)
                moved += distance
        return moved


def _local(working: WorkingSet, diagonal: Array, matrices: Array, row_cost: float) -> Local:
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
    return Local(largest, starts, matrices, int(np.clip(row_cost / heights.max(), 2, 10)))
