"""A design on disk. A product is one pass over the file, and what a pass has found is kept."""

import threading
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from .columns import Columns, precision_of
from .compact import dense_design
from .design import Residence, RowBlocks
from .files import READING_SHARE, OnDisk
from .in_memory import DenseDesign
from .moments import Moments, RemembersMoments

_PASS_COST = 20.0  # a disk gives about 1 GB/s, and memory 20
_SOLVER_BYTES = 20  # an entry of a working set: in double and in single precision, and in one scratch copy
_ROW_BLOCK = 1 << 21  # entries


class DiskDesign(RemembersMoments):
    """It checks a file of floats in one pass, which also finds the moments under `weights` if they are given."""

    residence: Residence

    def __init__(self, file: OnDisk, what: str, weights: Array | None = None) -> None:
        self.file, self.what, self.shape = file, what, (file.shape[0], file.shape[1])
        room = int(file.memory * (1 - READING_SHARE)) // (_SOLVER_BYTES + file.dtype.itemsize)
        remedy = f"Raise the budget of {file.memory:,} bytes with OnDisk(X, memory=...), or load X into memory"
        self.residence = Residence("on disk", room, remedy, _PASS_COST)
        self.precision = precision_of(file.dtype)
        self._held = HeldColumns(file, max(1, self.most_held))
        self._last_product: tuple[Array, Array] | None = None
        self._is_checked = file.dtype.kind != "f"
        if weights is not None and len(weights) == self.shape[0]:
            self.moments(weights / weights.sum())
        if not self._is_checked:
            for rows, columns, block in file.blocks():
                self._check_finite(rows, columns, block)
        self._is_checked = True

    def _check_finite(self, rows: slice, columns: slice, block: Array) -> None:
        if not (is_finite := np.isfinite(block)).all():
            row, column = np.unravel_index(np.argmin(is_finite), block.shape)
            raise ModelError(
                f"{self.what} holds {block[row, column]} in row {rows.start + row}, column {columns.start + column}. "
                "Drop or impute such entries."
            )

    def times(self, W: Array) -> Array:
        used, out = np.flatnonzero(W.any(axis=1)), np.zeros((self.shape[0], W.shape[1]))
        if self._held.has(used):
            for span, block in self.panels(used):
                out += block @ W[used[span]]
            return out
        for rows, columns, block in self.file.blocks(used):
            own = used[slice(*np.searchsorted(used, (columns.start, columns.stop)))]
            if 8 * len(own) < block.shape[1]:
                out[rows] += block[:, own - columns.start].astype(float, copy=False) @ W[own]
            else:
                out[rows] += dense_design(block).times(W[columns])
        return out

    def transposed_times(self, R: Array) -> Array:
        """The last is kept, since lambda_max and a path's first point all ask for the gradient at zero."""
        if (last := self._last_product) is not None and np.array_equal(last[0], R):
            return last[1].copy()
        out = np.zeros((self.shape[1], R.shape[1]))
        for rows, columns, block in self.file.blocks() if R.any() else ():
            out[columns] += dense_design(block).transposed_times(R[rows])
        self._last_product = R.copy(), out.copy()
        return out

    def prefetch(self, indices: Array) -> None:
        self._held.fetch(indices)

    def columns(self, indices: Array) -> Columns:
        if len(indices) > 1:
            self.check_copy("This", len(indices) * self.shape[0])
        return self._held.copy(indices)

    def row_blocks(self, indices: Array) -> RowBlocks:
        used, places = np.unique(indices, return_inverse=True)
        most, unit = max(1, self.residence.room // 4 // max(1, len(indices))), self.file.chunk_height
        height = min(most, max(_ROW_BLOCK // max(1, len(indices)), unit))
        height -= height % unit if height > unit else 0
        for top in range(0, self.shape[0], height):
            stretch = slice(top, min(top + height, self.shape[0]))
            out = np.empty((stretch.stop - top, len(used)))
            for rows, columns, block in self.file.blocks(used, stretch):
                span = slice(*np.searchsorted(used, (columns.start, columns.stop)))
                out[rows.start - top : rows.stop - top, span] = block[:, used[span] - columns.start]
            yield stretch, out.take(places, axis=1)

    def _find_moments(self, weights: Array) -> tuple[Array, Array]:
        found = Moments(self.shape[1])
        for rows, columns, block in self.file.blocks():
            if not self._is_checked:
                self._check_finite(rows, columns, block)
            for down, across, tile in DenseDesign(block).tiles():
                left = columns.start + across.start
                found.add(slice(left, left + tile.shape[1]), tile, weights[rows][down])
        self._is_checked = True
        return found.means, found.deviations


class HeldColumns:
    """The `most` columns that were last asked for, in the file's type. Several threads may ask."""

    def __init__(self, file: OnDisk, most: int) -> None:
        self.file, self.most, self.lock = file, most, threading.RLock()
        self.values = np.empty((0, file.shape[0]), file.dtype)  # one column a slot
        self.slots = np.full(file.shape[1], -1)
        self.asked_at, self.clock = np.zeros(file.shape[1], np.int64), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldColumns, (self.file, self.most)

    def has(self, indices: Array) -> bool:
        return bool((self.slots[indices] >= 0).all())

    def copy(self, indices: Array) -> Columns:
        with self.lock:
            self.fetch(indices)
            return self.values[self.slots[indices]].astype(float, copy=False).T

    def fetch(self, indices: Array) -> None:
        """All that are missing come from one reading of the blocks that have them."""
        with self.lock:
            self.clock += 1
            self.asked_at[indices] = self.clock
            if not len(new := np.unique(indices[self.slots[indices] < 0])):
                return
            slots = self._free_slots(len(new))
            for rows, columns, block in self.file.blocks(new):
                span = slice(*np.searchsorted(new, (columns.start, columns.stop)))
                self.values[slots[span], rows] = block[:, new[span] - columns.start].T
            self.slots[new] = slots

    def _free_slots(self, count: int) -> Array:
        held = np.flatnonzero(self.slots >= 0)
        oldest_first = held[np.argsort(self.asked_at[held], kind="stable")]
        self.slots[oldest_first[: max(len(held) + count - self.most, 0)]] = -1
        if (size := min(len(held) + count, self.most)) > len(self.values):
            self.values.resize((size, self.file.shape[0]), refcheck=False)  # in place, and no view of it is kept
        return np.setdiff1d(np.arange(len(self.values)), self.slots[held])[:count]
