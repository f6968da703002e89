"""What a worker computes from one block of X's rows. The block is only read, and every result is in float64."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError
from ..kernels.threads import limit_threads
from .columns import Columns
from .compact import dense_design
from .in_memory import SparseDesign

_TILE = 1 << 19  # entries: a tile is read from memory once, however often it is used
_LEAST_HEIGHT = 256


def readable(block: Any) -> Any:
    """A NumPy array or a csr_array, which shares the block's memory where it can."""
    if np.ma.is_masked(block):
        raise ModelError("X has masked entries. Fill them or drop their rows.")
    matrix = sp.csr_array(block.tocsr()) if hasattr(block, "tocsr") else np.asarray(block)
    if matrix.dtype.kind not in "biuf":
        raise ModelError(
            f"X must hold real numbers, but a block holds {matrix.dtype}. Convert it with X.astype(float)."
        )
    return matrix.astype(float) if matrix.dtype.itemsize > 8 else matrix


def tiles(
    block: Any, outputs: int = 1, entries: int = _TILE, height: int = _LEAST_HEIGHT
) -> Iterator[tuple[slice, Any]]:
    """Runs of rows, each so short that its entries and its predictions take little room. They keep their type."""
    matrix = readable(block)
    rows = matrix.shape[0]
    height = max(height, entries // max(8 * outputs, matrix.size // rows))
    for top in range(0, rows, height):
        span = slice(top, top + height)
        yield span, matrix if height >= rows else matrix[span]


def times(block: Any, W: Array) -> Array:
    if not _is_narrow(matrix := readable(block)):
        return matrix @ W
    with limit_threads(1):  # Dask gives each core a task of its own
        return dense_design(matrix).times(W)


def transposed_times(block: Any, R: Array) -> Array:
    if not _is_narrow(matrix := readable(block)):
        return matrix.T @ R
    with limit_threads(1):
        return dense_design(matrix).transposed_times(R)


def _is_narrow(matrix: Any) -> bool:
    """Whether NumPy would make a float64 copy to multiply it, which costs ten times the product."""
    return isinstance(matrix, np.ndarray) and matrix.dtype != np.float64


def columns(block: Any, indices: Array) -> Columns:
    """In the block's own type, which may be the shorter to send."""
    return readable(block)[:, indices]


@dataclass(frozen=True)
class Survey:
    """Of some rows, under several weightings: one a row of `weight`, `means` and `scatter`, the squares about them.

    `fault` is the row, column and value of the first entry that is not finite.
    """

    weight: Array
    means: Array
    scatter: Array
    entries: int = 0
    size: int = 0  # in bytes
    is_sparse: bool = False
    fault: tuple[int, int, float] | None = None

    def __sizeof__(self) -> int:
        return self.means.nbytes + self.scatter.nbytes

    @np.errstate(all="ignore")
    def __add__(self, later: "Survey") -> "Survey":
        weight = self.weight + later.weight
        share = later.weight / np.where(weight > 0, weight, 1.0)
        means = np.where(self.weight > 0, self.means, later.means)
        step = np.where(share > 0, later.means - means, 0.0)  # exactly 0 for a constant column
        return Survey(
            weight,
            means + share * step,
            self.scatter + later.scatter + self.weight * share * step**2,
            self.entries + later.entries,
            self.size + later.size,
            self.is_sparse or later.is_sparse,
            self.fault or later.fault,
        )


@np.errstate(all="ignore")
def survey(block: Any, place: tuple[slice, list[Array | None]], width: int) -> Survey:
    """`place` has the block's rows in X, and their weightings. None is a weight of 1 for each."""
    (rows, weightings), matrix = place, readable(block)
    if matrix.shape != (shape := (rows.stop - rows.start, width)):
        raise ModelError(
            f"The block of X at row {rows.start} has shape {matrix.shape}, but X.chunks says {shape}. "
            "Give map_blocks or from_delayed the true shape, or call X.compute_chunk_sizes()."
        )
    weights = np.array([np.ones(shape[0]) if own is None else own for own in weightings])
    if is_sparse := sp.issparse(matrix):
        found, size = _of_sparse(matrix, weights), matrix.data.nbytes + matrix.indices.nbytes
    else:
        small = tiles(matrix, entries=_TILE // 8)  # each is copied, and the copy should stay in the cache
        found, size = reduce(add, (_of_dense(tile, weights[:, span]) for span, tile in small)), matrix.nbytes
    fault = None if np.isfinite(found.scatter).all() else _fault(matrix, rows.start)
    return replace(found, entries=matrix.size, size=size, is_sparse=is_sparse, fault=fault)


def _of_dense(tile: Array, weights: Array) -> Survey:
    """About a row that counts, so that large means cost no digits."""
    reference, weight = tile[np.argmax(weights[-1])].astype(float), weights.sum(axis=1, keepdims=True)
    shifted = np.subtract(tile, reference, dtype=float)
    first, second = weights @ shifted, weights @ np.square(shifted, out=shifted)
    shift = first / np.where(weight > 0, weight, 1.0)
    return Survey(weight, reference + shift, np.maximum(second - shift * first, 0))


def _of_sparse(matrix: Any, weights: Array) -> Survey:
    own, weight = sp.csc_array(matrix.astype(float, copy=False)), weights.sum(axis=1, keepdims=True)
    own.sum_duplicates()  # the change of format has made a copy
    shares = weights / np.where(weight > 0, weight, 1.0)
    variances = np.array([SparseDesign(own).deviations(row) for row in shares]) ** 2
    means = np.where(variances > 0, shares @ own, matrix[weights.argmax(axis=1)].toarray())
    return Survey(weight, means, weight * variances)


def _fault(matrix: Any, top: int) -> tuple[int, int, float] | None:
    """None if it is only the squares that overflow."""
    for span, tile in tiles(matrix):
        entries = sp.coo_array(tile.astype(float, copy=False))
        for place in np.flatnonzero(~np.isfinite(entries.data))[:1]:
            return top + span.start + int(entries.row[place]), int(entries.col[place]), float(entries.data[place])
    return None
