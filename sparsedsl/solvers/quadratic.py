"""The quadratic model of the loss on a working set, in the forms that the descent kernel takes."""

from typing import Any

import numpy as np

from ..arrays import Array, inner, offsets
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
)
from ..language.data_term import Curvature
from ..storage.design import weighted_gram
from ..storage.in_memory import SparseDesign
from .certificate import Evaluation
from .working_set import WorkingSet

# Up to this many columns, a new Gram matrix for each Newton step costs less than the passes that it saves.
_MOST_REWEIGHTED = 300


class Quadratic:
    """`kernel.state` follows the point as the kernel moves it."""

    kernel: Any
    work_per_row: float
    local: Local

    def restart(self, start: Evaluation) -> None:
        raise NotImplementedError

    def along(self, direction: Array) -> tuple[float, Array]:
        """How the quadratic and the state would change with a move."""
        raise NotImplementedError


def quadratic_at(working: WorkingSet, z: Array, allow_gram: bool = True) -> Quadratic:
    if allow_gram and working.prefers_gram:
        return _OnGram(working, working.gram())
    loss, design = working.form.loss, working.form.design
    exact = loss.curvature(z)
    # A little curvature everywhere keeps steps finite where the loss is flat.
    floor = 0.0 if loss.is_quadratic else 1e-6 * exact.diagonal.mean() * (working.weights[:, None] > 0) + 1e-300
    curvature = Curvature(np.maximum(exact.diagonal, floor), exact.shares)
    if allow_gram and curvature.is_shared and not design.is_sparse and len(working.rows) <= _MOST_REWEIGHTED:
        return _OnGram(working, weighted_gram(working.columns, curvature.diagonal[:, 0]))
    return _OnColumns(working, curvature)


class _OnGram(Quadratic):
    def __init__(self, working: WorkingSet, gram: Array) -> None:
        self.form, (count, k) = working.form, working.form.shape
        self.kernel = Gram(gram, np.zeros((k, count)))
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
        gradient = self.form.design.transposed_times(start.theta) if start.is_refitted else start.gradient
        self.kernel.state[:] = gradient.T

    def along(self, direction: Array) -> tuple[float, Array]:
        change = direction.T @ self.kernel.matrix
        return inner(direction.T, self.kernel.state + change / 2), change


class _OnColumns(Quadratic):
    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        self.design, self.curvature = working.form.design, curvature
        (n, count), k, penalty = self.design.shape, working.form.shape[1], working.form.penalty
        sparse = isinstance(self.design, SparseDesign)
        columns = SparseColumns(*self.design.compressed) if sparse else DenseColumns(working.columns.T)  # type: ignore[attr-defined, union-attr]
        diagonal, state = np.ascontiguousarray(curvature.diagonal.T), np.zeros((k, n))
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
        self.kernel.state[:] = start.theta.T

    def along(self, direction: Array) -> tuple[float, Array]:
        moved = self.design.times(direction)
        change = self.curvature.times(moved).T
        return inner(moved.T, self.kernel.state + change / 2), change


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
