"""A Dask array as a design. A product is one task for each block of rows, on the scheduler that is current."""

import math
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..arrays import Array
from ..errors import ModelError, needing
from . import row_blocks
from .columns import Columns, dense, pick_columns
from .design import Recipe, Residence, matrix_shape
from .moments import RemembersMoments

_DEFAULT_MEMORY = 512_000_000
_COLUMN_BYTES = 24  # an entry of a working set: as it was fetched, and in double and in single precision
_PREDICTION_BYTES = 64  # an entry of z, beside the gradients and trial points that a solver makes of it
_LARGEST_JOINED_BLOCK = 1 << 30  # bytes
_PASS_COST = 10.0
BY_ROW = ("y", "sample_weight", "offset", "mask")
RAISE_BUDGET = "raise the client's budget with dask.config.set({'sparsedsl.memory': '4GB'})"


def is_dask_array(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "numblocks")


def client_memory() -> int:
    """The bytes that a fit may spend on the client: on columns of X, and again on predictions."""
    import dask
    from dask.utils import parse_bytes

    given = dask.config.get("sparsedsl.memory", _DEFAULT_MEMORY)
    try:
        memory = parse_bytes(given)
    except (ValueError, AttributeError, OverflowError):
        memory = 0
    if memory <= 0:
        raise ModelError(f"Dask's setting sparsedsl.memory is a positive size, such as '4GB', not {given!r}.")
    return memory


def holds_predictions(rows: int, outputs: int, memory: int) -> bool:
    """One number a row is always held, as y is."""
    return outputs == 1 or _PREDICTION_BYTES * rows * outputs <= memory


def gathered(data: Any, what: str) -> Array:
    """A Dask array that is a vector, or that goes with the rows of X and is within the budget."""
    if data.ndim > 1 and what not in BY_ROW:
        raise ModelError(f"{what} is a Dask array, and is needed in memory. Load it with .compute() first.")
    if math.prod(data.shape[1:]) != 1:
        _check_chunks(data, what)
        if 8 * data.size > client_memory():
            raise ModelError(
                f"{what} is held on the client, and its shape {data.shape} is too large for that. Fit a few outputs "
                f"at a time, or {RAISE_BUDGET}."
            )
    return dense(data.compute())


def _check_chunks(array: Any, what: str) -> None:
    if any(math.isnan(size) for size in array.shape):
        raise ModelError(
            f"{what} is a Dask array with unknown chunk sizes. Call .compute_chunk_sizes() on it, or make it from a "
            "Dask frame with .to_dask_array(lengths=True)."
        )


def _in_whole_rows(array: Any, what: str) -> Any:
    _check_chunks(array, what)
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
        weightings: list[Any] = [None, weights / weights.sum()] if weights is not None and is_weighted else [None]
        found = self._survey(weightings)
        if found.fault is not None:
            row, column, value = found.fault
            raise ModelError(f"{what} holds {value} in row {row}, column {column}. Drop or impute such entries.")
        self._plain, *weighted = ((own.means, own.deviations) for own in found.moments)
        self._known_moments = [(weightings[1], *own) for own in weighted]
        self.is_sparse, self._entries, self._size, self._is_settled = found.is_sparse, found.entries, found.size, False
        room, remedy = self.memory // _COLUMN_BYTES, "Load it with X.compute() if it fits"
        remedy += ": the client never takes more than half of it" if room >= n * p // 2 else f", or {RAISE_BUDGET}"
        self.residence = Residence("a Dask array", min(room, n * (p // 2)), remedy, _PASS_COST)
        self._fetched: tuple[Array, Columns] = np.zeros(0, np.int64), None
        self.latest_view: Any = None  # with a loss's data beside the blocks, which the next solve may share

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
        (found,) = self._survey([weights]).moments
        return found.means, found.deviations

    def _survey(self, weightings: list[Any]) -> row_blocks.Survey:
        places = [(span, [own if own is None else own[span] for own in weightings]) for span in self.map_reduce.spans]
        return self.map_reduce.sum(row_blocks.survey, places, 3 * self.shape[1], width=self.shape[1])


class OneHot(NDArrayOperatorsMixin):
    """A classifier's n x k targets, where they are too large for the client. Only a few rows are ever spelt out."""

    ndim = 2

    def __init__(self, codes: Array, classes: int) -> None:
        self.codes, self.shape, self.size = codes, (len(codes), classes), len(codes) * classes

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, span: slice) -> "OneHot":
        return OneHot(self.codes[span], self.shape[1])

    def __getitem__(self, span: slice) -> Array:
        if not isinstance(span, slice):
            self._refuse()
        return (self.codes[span, None] == np.arange(self.shape[1])).astype(float)

    def reshape(self, *shape: Any) -> "OneHot":
        """It already has a row a sample, which is the only shape that is asked of targets."""
        return self

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"This needs all {self.shape[0]:,} x {self.shape[1]:,} predictions at once, and they are too large for "
            f"the client. Use solve or path with solver='auto', or {RAISE_BUDGET}."
        )

    __array__ = __array_ufunc__ = _refuse
