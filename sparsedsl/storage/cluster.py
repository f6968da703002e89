"""A Dask array as a design. A product is one task for each block of rows, on the scheduler that is current."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, needing
from . import row_blocks
from .client_budget import RAISE_BUDGET, check_chunks, client_memory, holds_predictions
from .columns import Columns, pick_columns
from .deferred import Weights
from .design import Recipe, Residence, matrix_shape
from .moments import RemembersMoments

_COLUMN_BYTES = 24  # an entry of a working set: as it was fetched, and in double and in single precision
_LARGEST_JOINED_BLOCK = 1 << 30  # bytes
_PASS_COST = 10.0
_NO_COLUMNS = np.zeros(0, np.int64), None


def _in_whole_rows(array: Any, what: str) -> Any:
    check_chunks(array, what)
    matrix_shape(array.shape, what)
    if array.numblocks[1] == 1:
        return array
    if (size := max(array.chunks[0]) * array.shape[1] * array.itemsize) > _LARGEST_JOINED_BLOCK:
        raise ModelError(
            f"{what} is split by columns, and joining a row of its blocks would make one of {size:,} bytes. "
            "Split it by rows alone, with .rechunk({0: 'auto', 1: -1})."
        )
    return array.rechunk({1: -1})


class DaskDesign(RemembersMoments):
    """One pass checks it, and finds its columns' moments: plain, and under `weights` if they are given."""

    residence: Residence
    _plain: tuple[Array, Array] | None = None  # the moments under even weights

    def __init__(self, array: Any, what: str, weights: Array | None = None) -> None:
        with needing("dask"):
            from .map_reduce import MapReduce

        array, self.memory = _in_whole_rows(array, what), client_memory()
        self.shape = n, p = int(array.shape[0]), int(array.shape[1])
        self.map_reduce = MapReduce(array)
        is_weighted = weights is not None and len(weights) == n and weights.min() < weights.max()
        shares = weights / weights.sum() if weights is not None and is_weighted else None
        found = self._survey(shares, with_plain=True)
        if found.fault is not None:
            row, column, value = found.fault
            raise ModelError(f"{what} holds {value} in row {row}, column {column}. Drop or impute such entries.")
        self._plain, *weighted = ((own.means, own.deviations) for own in found.moments)
        self._known_moments = [(shares, *own) for own in weighted if shares is not None]
        self.is_sparse, self._entries, self._size, self._is_settled = found.is_sparse, found.entries, found.size, False
        room, remedy = self.memory // _COLUMN_BYTES, "Load it with X.compute() if it fits"
        remedy += ": the client never takes more than half of it" if room >= n * p // 2 else f", or {RAISE_BUDGET}"
        self.residence = Residence("a Dask array", min(room, n * (p // 2)), remedy, _PASS_COST)
        self._fetched: tuple[Array, Columns] = _NO_COLUMNS
        self.latest_view: Any = None  # with a loss's data beside the blocks, which the next solve may share

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"latest_view": None, "_fetched": _NO_COLUMNS}

    @property
    def entries(self) -> int:
        return self._entries

    def holds_predictions(self, outputs: int) -> bool:
        return holds_predictions(self.shape[0], outputs, self.memory)

    def settle(self) -> None:
        """Says that many passes will follow."""
        if not self._is_settled:
            self.map_reduce.persist_if_small(self._size)
            self._is_settled = True

    def times(self, W: Array) -> Array:
        n, k = self.shape[0], W.shape[1]
        if k > 1 and 8 * n * k > self.memory:
            raise ModelError(
                f"The {n:,} x {k:,} predictions are too large for the client. To predict on the workers, use "
                f"X.map_blocks(fit.predict, drop_axis=1); else {RAISE_BUDGET}."
            )
        return np.concatenate(self.map_reduce.map(row_blocks.times, W=W)) if W.any() else np.zeros((n, k))

    def transposed_times(self, R: Array) -> Array:
        self.settle()
        parts = [R[span] for span in self.map_reduce.spans]
        return self.map_reduce.sum(row_blocks.transposed_times, parts, self.shape[1] * R.shape[1])

    def prefetch(self, indices: Array) -> None:
        if not np.isin(indices, self._fetched[0]).all():
            wanted = np.unique(indices)
            self._fetched = wanted, self._fetch(wanted)

    def columns(self, indices: Array) -> Columns:
        held, block = self._fetched
        if len(held) and np.isin(indices, held).all():
            return pick_columns(block, np.searchsorted(held, indices))
        return self._fetch(indices)

    def _fetch(self, indices: Array) -> Columns:
        if len(indices) > 1:
            self.check_copy("This", len(indices) * self.shape[0])
        parts = self.map_reduce.map(row_blocks.columns, indices=indices)
        if self.is_sparse:
            joined = sp.csc_array(sp.vstack([sp.csr_array(part) for part in parts], dtype=float))
            joined.sum_duplicates()
            return joined
        return np.concatenate(parts, out=np.empty((self.shape[0], len(indices)), order="F"))

    def recipe(self, indices: Array) -> Recipe:
        return Recipe(self, indices, np.ones(len(indices)), np.zeros(len(indices)))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        if self._plain is None or weights.min() < weights.max():
            return super().moments(weights)
        return self._plain[0].copy(), self._plain[1].copy()

    def _find_moments(self, weights: Array) -> tuple[Array, Array]:
        (found,) = self._survey(weights, with_plain=False).moments
        return found.means, found.deviations

    def _survey(self, weights: Any, with_plain: bool) -> row_blocks.Survey:
        spans, width = self.map_reduce.spans, self.shape[1]
        if isinstance(weights, Weights):
            places: Any = self.map_reduce.keep(partial(_place, weights.convert), spans, weights.source)
        else:
            places = [(span, weights if weights is None else weights[span]) for span in spans]
        return self.map_reduce.sum(row_blocks.survey, places, 3 * width, width=width, with_plain=with_plain)


def _place(convert: Any, span: slice, weights: Array) -> tuple[slice, Array]:
    return span, convert(weights).ravel()
