"""Designs held as NumPy arrays, scipy.sparse arrays or linear operators."""

from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, for_kernel, read_only
from ..kernels.sparse_products import Compressed, add_product, transposed_product
from ..kernels.thin_products import THIN, dot_in_threes
from ..kernels.threads import in_parallel, in_turns, is_blas_serial, thread_count
from ..size_limits import check_size
from .columns import Columns, weighted_gram
from .design import Design, Residence, RowBlocks

# Other types and layouts are widened in tiles of this many entries, which stay in the cache.
_TILE = 1 << 17
_UNEVEN_COLUMNS = 1.7  # the deviation of the logarithms of two squares' means is 1.28 by chance
_WIDE = 40  # columns


class DenseDesign(Design):
    """A NumPy array of any real type and layout. It is never copied whole."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = (array.shape[0], array.shape[1])
        flags = array.flags
        self.blas_ready = array.dtype == np.float64 and flags.aligned and (flags.c_contiguous or flags.f_contiguous)

    def times(self, W: Array) -> Array:
        if self.entries * W.shape[1] > 64 * _TILE:
            used = np.flatnonzero(W.any(axis=1))
            if 16 * len(used) < len(W):
                return self.columns(used) @ W[used]
        if self.blas_ready:
            return _thin_product(self.array, W)
        out = np.zeros((self.shape[0], W.shape[1]))
        for rows, columns, tile in self.tiles():
            out[rows] += tile @ W[columns]
        return out

    def transposed_times(self, R: Array) -> Array:
        if self.blas_ready:
            return _thin_product(self.array.T, R)
        out = np.zeros((self.shape[1], R.shape[1]))
        for rows, columns, tile in self.tiles():
            out[columns] += tile.T @ R[rows]
        return out

    def columns(self, indices: Array) -> Columns:
        return np.ascontiguousarray(self.array.T[indices], dtype=float).T

    def magnitudes(self, rows: Array) -> Array:
        return np.abs(self.array[rows].astype(float)).min(axis=0)

    def row_blocks(self, indices: Array) -> RowBlocks:
        height = max(512, 4 * _TILE // max(1, len(indices)))
        for top in range(0, self.shape[0], height):
            part = self.array[top : top + height]
            block = part.take(indices, axis=1) if part.flags.c_contiguous else part.T[indices].T
            yield slice(top, top + len(part)), block.astype(float, copy=False)

    def gram(self, weights: Array) -> Array:
        return weighted_gram(self.array, weights) if self.blas_ready else super().gram(weights)

    def squares(self, weights: Array) -> Array:
        out = np.zeros(self.shape[1])
        for rows, columns, tile in self.tiles():
            out[columns] += weights[rows] @ np.square(tile, out=tile)
        return out

    def tiles(self) -> Iterator[tuple[slice, slice, Array]]:
        """Copies in float64, in the order of the array's memory."""
        n, p = self.shape
        by_columns = abs(self.array.strides[0]) < abs(self.array.strides[1])
        along = max(1, min(n if by_columns else p, 4096))
        height, width = (along, _TILE // along) if by_columns else (_TILE // along, along)
        for top in range(0, n, height):
            for left in range(0, p, width):
                rows, columns = slice(top, top + height), slice(left, left + width)
                yield rows, columns, self.array[rows, columns].astype(float)


def _thin_product(matrix: Array, thin: Array) -> Array:
    """BLAS is up to twice as fast on a large matrix when the thin operand is on the left."""
    (count, n), number, is_serial = matrix.shape, thin.shape[1], is_blas_serial.get()
    is_threes = 1 < number <= THIN and matrix.flags.c_contiguous and (is_serial or matrix.size >= 16 * _TILE)
    if not is_threes and matrix.size < 4 * _TILE:
        return matrix @ thin
    if not (is_threes or is_serial):
        return np.ascontiguousarray((thin.T @ matrix.T).T) if number <= _WIDE else matrix @ thin
    out, height = np.empty((count, number)), 4 * (1 + max(_TILE // n, count // 256))
    strips = [(matrix[top : top + height], out[top : top + height]) for top in range(0, count, height)]
    if is_threes:
        vectors = for_kernel(thin.T).ravel()
        calls = [(read_only(own).ravel(), len(own), n, vectors, 0, number, found.T, 0) for own, found in strips]
        in_turns(dot_in_threes, calls)
    else:
        in_turns(np.matmul, [(own, thin, found) for own, found in strips])
    return out


class SparseDesign(Design):
    """A float64 csc_array with no repeated entries."""

    is_sparse = True

    def __init__(self, array: Columns) -> None:
        self.array, self.shape = array, array.shape
        rows = np.ascontiguousarray(array.indices, np.int32 if array.shape[0] < 2**31 else np.int64)
        parts = array.indptr.astype(np.uint64), rows.view(f"u{rows.itemsize}"), np.ascontiguousarray(array.data)
        self.compressed = Compressed(*map(read_only, parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseDesign, (self.array,), {"labels": self.labels}  # pickle would copy the kernels' views of it

    @property
    def entries(self) -> int:
        return int(self.array.indptr[-1])

    def times(self, W: Array) -> Array:
        W = for_kernel(W)
        spans = self._spans(W.shape[1] * np.count_nonzero(W) / max(1, W.size))
        outs = np.zeros((len(spans), W.shape[1], self.shape[0]))
        in_parallel(add_product, [(self.compressed, *span, W, out) for span, out in zip(spans, outs, strict=True)])
        return np.ascontiguousarray(outs.sum(axis=0).T)

    def transposed_times(self, R: Array) -> Array:
        by_output, out = for_kernel(R.T), np.empty((self.shape[1], R.shape[1]))
        in_parallel(transposed_product, [(self.compressed, *span, by_output, out) for span in self._spans(R.shape[1])])
        return out

    def columns(self, indices: Array) -> Columns:
        return self.array[:, indices]

    def magnitudes(self, rows: Array) -> Array:
        """Only a column with no zeros can have a mean far above its spread."""
        out, filled = np.zeros(self.shape[1]), np.flatnonzero(np.diff(self.array.indptr) == self.shape[0])
        out[filled] = np.abs(self.array.data[self.array.indptr[filled] + rows[:, None]]).min(axis=0)
        return out

    def _spans(self, passes: float) -> list[tuple[int, int]]:
        """Ranges of columns that take about equally long, one a thread."""
        threads, p = thread_count(passes * self.entries), self.shape[1]
        if threads == 1:
            return [(0, p)]

        def cost(stop: int) -> int:
            return int(self.array.indptr[stop]) + 12 * stop  # a column's loop costs about twelve entries

        return list(pairwise([0, *(bisect(range(p), cost(p) * i / threads, key=cost) for i in range(1, threads)), p]))


class OperatorDesign(Design):
    """A scipy LinearOperator. Its columns' sizes are estimates, from products with random vectors."""

    def __init__(self, operator: Any) -> None:
        self.operator, self.shape = operator, operator.shape

    @property
    def residence(self) -> Residence:  # type: ignore[override]
        """With room for an intercept's column."""
        return Residence("a LinearOperator", self.shape[0], "Pass a matrix in its place", 1.0, is_operator=True)

    @property
    def entries(self) -> int:
        """A guess, for a transform or a short filter."""
        return min(super().entries, 30 * sum(self.shape))

    def times(self, W: Array) -> Array:
        return _applied(self.operator.matvec, self.operator.matmat, W)

    def transposed_times(self, R: Array) -> Array:
        return _applied(self.operator.rmatvec, self.operator.rmatmat, R)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self.transposed_times(weights[:, None])[:, 0], self._deviations

    @cached_property
    def _deviations(self) -> Array:
        """One value for all, unless they differ by more than the estimates' own noise."""
        rng, n = np.random.default_rng(0), self.shape[0]

        def variances(count: int) -> Array:
            draws = (rng.uniform(-(3**0.5), 3**0.5, (n, 1)) for _ in range(count))
            return sum(self.transposed_times(own - own.mean())[:, 0] ** 2 for own in draws) / (count * n)  # type: ignore[return-value]

        rough = variances(2)
        if rough.any() and np.log(rough[rough > 0]).std() > _UNEVEN_COLUMNS:
            return np.sqrt(variances(30))
        return np.full(len(rough), np.sqrt(rough.mean()))

    def check_writing(self, count: int) -> None:
        what = f"Writing out {count:,} columns of a LinearOperator"
        check_size("memory", 8 * self.shape[0] * count, what, "Pass a sparse matrix in its place")

    def columns(self, indices: Array) -> Columns:
        self.check_writing(len(indices))
        out = np.empty((self.shape[0], len(indices)), order="F")
        for place, index in enumerate(indices):
            out[:, place] = self.operator.matvec(np.eye(1, self.shape[1], index)[0])
        return out


def _applied(to_vector: Any, to_matrix: Any, operand: Array) -> Array:
    result = to_vector(operand[:, 0])[:, None] if operand.shape[1] == 1 else to_matrix(operand)
    return np.array(result, float, order="C")  # a copy, since an operator may reuse its output


def held(columns: Columns) -> DenseDesign | SparseDesign:
    """The design of columns that are already in memory."""
    return SparseDesign(columns) if sp.issparse(columns) else DenseDesign(columns)
