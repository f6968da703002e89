"""A working set's columns in single precision."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from ..kernels.descent import DenseColumns, SparseColumns, narrow
from ..storage.columns import Columns
from ..storage.design import Design
from .certificate import Evaluation


class Singles:
    """Each column is divided by its `size`, which keeps it in range. Only those not yet known are converted."""

    def __init__(self, most: int) -> None:
        self.most, self.known = most, 0
        self.values: Array = np.zeros((0, 0), np.float32)
        self.sizes = np.zeros(0)

    def of(self, design: Any) -> tuple[Any, Array]:
        """The columns of a design in memory, as the kernels take them, and their sizes."""
        known, (n, count) = self.known, design.shape
        self.known = count
        if design.is_sparse:
            starts, rows, values = design.compressed
            if known < count:
                self.values, self.sizes = np.empty(len(values), np.float32), np.empty(count)
                narrow(SparseColumns(starts, rows, values), self.values, self.sizes)
            return SparseColumns(starts, rows, self.values), self.sizes
        if len(self.values) < count:
            old, self.values = self.values, np.empty((min(4 * count, self.most), n), np.float32)
            self.values[:known], self.sizes = old[:known].reshape(known, n), np.resize(self.sizes, len(self.values))
        narrow(DenseColumns(design.array.T[known:]), self.values[known:count].ravel(), self.sizes[known:count])
        return DenseColumns(self.values[:count]), self.sizes[:count]

    def keep(self, kept: Array) -> None:
        """Column j becomes the one that was at `kept[j]`."""
        known = kept[: np.argmax(np.r_[kept >= self.known, True]) if self.values.ndim == 2 else 0]
        moved, self.known = np.flatnonzero(known != np.arange(len(known))), len(known)
        self.values[moved], self.sizes[moved] = self.values[known[moved]], self.sizes[known[moved]]


def single_product(matrix: Array, thin: Array) -> Array:
    size = np.abs(thin).max() or 1.0
    return (matrix @ (thin / size).astype(np.float32)).astype(float) * size


class Anchored(Design):
    """Products near those of an evaluation, for half the reading: only the changes since then are in single precision.

    They steer a solver, and prove nothing.
    """

    def __init__(self, form: Form, singles: Singles, anchor: Evaluation) -> None:
        self.exact, self.shape, (columns, sizes) = form.design, form.design.shape, singles.of(form.design)
        self.values, self.sizes, self.anchor = columns.values, sizes[:, None], anchor
        self.image = anchor.z if form.offset is None else anchor.z - form.offset
        self.theta = anchor.theta if anchor.refitted is None else anchor.refitted

    def times(self, W: Array) -> Array:
        return self.image + single_product(self.values.T, (W - self.anchor.x) * self.sizes)

    def transposed_times(self, R: Array) -> Array:
        return self.anchor.gradient + single_product(self.values, R - self.theta) * self.sizes

    def columns(self, indices: Array) -> Columns:
        return self.exact.columns(indices)

    @property
    def most_held(self) -> int:
        return self.shape[1]
