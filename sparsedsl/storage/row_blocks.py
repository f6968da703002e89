"""What a worker computes from one block of X's rows. The block is only read, and every result is in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..errors import ModelError
from ..kernels.threads import limit_threads
from .columns import Columns
from .compact import dense_design
from .in_memory import SparseDesign
from .moments import Moments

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
    """Of some rows. `fault` is the row, column and value of the first entry that is not finite."""

    moments: list[Moments]  # plain, weighted or both
    entries: int
    size: int  # in bytes
    is_sparse: bool
    fault: tuple[int, int, float] | None

    def __sizeof__(self) -> int:
        return sum(3 * own.means.nbytes for own in self.moments)

    @np.errstate(all="ignore")
    def __add__(self, later: "Survey") -> "Survey":
        return Survey(
            list(map(add, self.moments, later.moments)),
            self.entries + later.entries,
            self.size + later.size,
            self.is_sparse or later.is_sparse,
            self.fault or later.fault,
        )


@np.errstate(all="ignore")
def survey(block: Any, place: tuple[slice, Array | None], width: int, with_plain: bool) -> Survey:
    """`place` has the block's rows in X, and any weights for them. The plain moments come first."""
    (rows, weights), matrix = place, readable(block)
    check_shape(matrix, rows, (width,), "X")
    moments_of = _of_sparse if (is_sparse := sp.issparse(matrix)) else _of_dense
    weightings = np.ones(matrix.shape[0]) if with_plain else None, weights
    found = [moments_of(matrix, own) for own in weightings if own is not None]
    size = matrix.data.nbytes + matrix.indices.nbytes if is_sparse else matrix.nbytes
    fault = None if np.isfinite(found[0].squares).all() else _fault(matrix, rows.start)
    return Survey(found, matrix.size, size, is_sparse, fault)


def check_shape(block: Any, rows: slice, others: Shape, what: str) -> None:
    if block.shape != (shape := (rows.stop - rows.start, *others)):
        raise ModelError(
            f"The block of {what} at row {rows.start} has shape {block.shape}, but {what}.chunks says {shape}. "
            f"Give map_blocks or from_delayed the true shape, or call {what}.compute_chunk_sizes()."
        )


def _of_dense(matrix: Array, weights: Array) -> Moments:
    found = Moments(matrix.shape[1])
    for span, tile in tiles(matrix, entries=_TILE // 8):  # each is copied, and the copy should stay in the cache
        found.add(slice(None), tile.astype(float), weights[span])
    return found


def _of_sparse(matrix: Any, weights: Array) -> Moments:
    found, own = Moments(matrix.shape[1]), sp.csc_array(matrix.astype(float, copy=False))
    own.sum_duplicates()  # the change of format has made a copy
    if (total := weights.sum()) > 0:
        variances = SparseDesign(own).deviations(weights / total) ** 2
        means = np.where(variances > 0, weights / total @ own, matrix[[weights.argmax()]].toarray()[0])
        found.pool(slice(None), total, means, total * variances)
    return found


def _fault(matrix: Any, top: int) -> tuple[int, int, float] | None:
    """None if it is only the squares that overflow."""
    for span, tile in tiles(matrix):
        entries = sp.coo_array(tile.astype(float, copy=False))
        for place in np.flatnonzero(~np.isfinite(entries.data))[:1]:
            return top + span.start + int(entries.row[place]), int(entries.col[place]), float(entries.data[place])
    return None
