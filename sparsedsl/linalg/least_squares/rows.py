"""A matrix whose rows are each sparse or dense, and what a method of solving with it must do."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...storage.columns import dense as as_dense


@dataclass(frozen=True, eq=False)
class Rows:
    """`sparse` has all the rows, sorted, and is empty in those `at_dense`.

    These are `dense`, in C order and on the leading columns, times their `roots`. Rows that would fill a factor in may
    lie there as a sparse matrix.
    """

    sparse: Any
    dense: Any
    at_dense: Array
    roots: Array | float = 1.0

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        if sp.issparse(matrix):
            return cls(sp.csr_array(matrix).sorted_indices(), np.zeros((0, 0)), np.zeros(0, np.int64))
        return cls(sp.csr_array(matrix.shape), np.ascontiguousarray(matrix), np.arange(len(matrix)))

    @cached_property
    def transposed(self) -> Any:
        return self.sparse.T

    @cached_property
    def dense_transposed(self) -> Any:
        return self.dense.T

    @cached_property
    def pattern(self) -> tuple[Array, Array]:
        """In the one type that kernels take."""
        return self.sparse.indptr.astype(np.int64, copy=False), self.sparse.indices.astype(np.int64, copy=False)

    def with_values(self, values: Array, dense: Any, roots: Array) -> "Rows":
        """For the sparse entries and the dense ones, and other roots."""
        sparse = copy.copy(self.sparse)
        sparse.data = values
        return self._twin(sparse, dense, self.at_dense, roots)

    def scaled(self, roots: Array, values: Array | None = None, dense: Any = None) -> "Rows":
        """Each row times its root, perhaps with other values or dense rows."""
        values = np.repeat(roots, np.diff(self.sparse.indptr)) * (self.sparse.data if values is None else values)
        return self.with_values(values, self.dense if dense is None else dense, roots[self.at_dense])

    def without_dense(self) -> "Rows":
        return self._twin(self.sparse, self.dense[:0], self.at_dense[:0])

    def _twin(self, *fields: Any) -> "Rows":
        twin = Rows(*fields)
        vars(twin)["pattern"] = self.pattern
        return twin

    def times(self, direction: Array) -> Array:
        out = self.sparse @ direction
        out[self.at_dense] = self.dense_times(direction)
        return out

    def transposed_times(self, residual: Array) -> Array:
        return self.add_dense_adjoint(self.transposed @ residual, residual[self.at_dense])

    def dense_times(self, direction: Array) -> Array:
        return _product(self.dense, direction[: self.dense.shape[1]]) * self.roots

    def add_dense_adjoint(self, out: Array, residual: Array) -> Array:
        out[: self.dense.shape[1]] += _product(self.dense_transposed, residual * self.roots)
        return out

    def column_squares(self) -> Array:
        out, weights = self.sparse.power(2).sum(axis=0), np.broadcast_to(np.square(self.roots), len(self.at_dense))
        dense = self.dense
        own = weights @ dense.power(2) if sp.issparse(dense) else np.einsum("i,ij,ij->j", weights, dense, dense)
        out[: len(own)] += own
        return out

    def toarray(self) -> Array:
        out = self.sparse.toarray()
        out[self.at_dense, : self.dense.shape[1]] = as_dense(self.dense) * np.reshape(self.roots, (-1, 1))
        return out

    def made_sparse(self) -> "Rows":
        """With no dense rows."""
        own, moved = self.sparse.tocoo(), sp.coo_array(self.dense)
        parts = np.r_[own.data, moved.data], (np.r_[own.row, self.at_dense[moved.row]], np.r_[own.col, moved.col])
        return Rows(sp.csr_array(parts, own.shape).sorted_indices(), np.zeros((0, 0)), self.at_dense[:0])

    def made_dense(self, flags: Array, is_thin: bool) -> "Rows":
        """With these rows among the dense ones."""
        if not len(new := np.setdiff1d(np.flatnonzero(flags), self.at_dense)):
            return self
        moved, kept = self.sparse[new], np.repeat(~flags, np.diff(self.sparse.indptr))
        width = max(self.dense.shape[1], moved.indices.max(initial=0) + 1)
        dense = np.pad(self.dense, [(0, 0), (0, width - self.dense.shape[1])])
        dense = (
            sp.vstack([sp.csr_array(dense), moved[:, :width]], "csr")
            if is_thin
            else np.vstack([dense, moved[:, :width].toarray()])
        )
        starts = np.r_[0, kept.cumsum()][self.sparse.indptr]
        sparse = sp.csr_array((self.sparse.data[kept], self.sparse.indices[kept], starts), self.sparse.shape)
        return replace(self, sparse=sparse, dense=dense, at_dense=np.r_[self.at_dense, new])


class Selection:
    """The flagged rows, out of any with one pattern. Unless they `may_be_thin`, the dense ones are in an array."""

    def __init__(self, rows: Rows, flags: Array, may_be_thin: bool) -> None:
        self.numbers, self.of_dense, self.may_be_thin = np.flatnonzero(flags), flags[rows.at_dense], may_be_thin
        self.entries, self.source = np.repeat(flags, np.diff(rows.sparse.indptr)), rows.dense
        at_dense = np.searchsorted(self.numbers, rows.at_dense[self.of_dense])
        self.rows = Rows(rows.sparse[self.numbers], self._picked(rows.dense), at_dense)

    def _picked(self, dense: Any) -> Any:
        picked = dense if self.of_dense.all() else dense[self.of_dense]
        return picked if self.may_be_thin else as_dense(picked)

    def of(self, rows: Rows) -> Rows:
        dense = self.rows.dense if rows.dense is self.source else self._picked(rows.dense)
        roots = np.broadcast_to(rows.roots, self.of_dense.shape)[self.of_dense]
        return self.rows.with_values(rows.sparse.data[self.entries], dense, roots)


def _product(matrix: Any, vector: Array) -> Array:
    """By SciPy's BLAS, as the factors are. NumPy's has threads of its own, which would spin beside them."""
    from scipy.linalg.blas import dgemv

    if sp.issparse(matrix) or not matrix.size:
        return matrix @ vector
    return dgemv(1.0, matrix, vector) if matrix.flags.f_contiguous else dgemv(1.0, matrix.T, vector, trans=1)


def gram_of_columns(matrix: Array, onto: Array | None = None) -> Array:
    """The lower half, for a matrix in C order. It may be added to another in place."""
    from scipy.linalg.blas import dsyrk

    out = np.zeros((matrix.shape[1],) * 2) if onto is None else onto
    return dsyrk(1.0, matrix.T, 1.0, out.T, overwrite_c=True).T if matrix.size else out


class LeastSquares(ABC):
    """It minimises `gradient @ d + |B d + shift|^2 / 2 + ridge @ d^2 / 2`, for rows B of one pattern."""

    cost: float  # of a factor and a few solves, in about nanoseconds
    fallback_cost = 0.0  # the same, of a method that it may give way to
    is_orthogonal = False  # whether it keeps its digits at any weights
    is_bordered = False  # whether the sparse rows and the ridge must have full rank by themselves
    is_lost = False  # whether the last solve fell short

    @abstractmethod
    def factor(self, rows: Rows, ridge: Array) -> None: ...

    @abstractmethod
    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        """d, and B d + shift. The minimum may be missed by about `error`."""
