"""Cholesky factors of the normal equations, dense or sparse, whose answers are refined."""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...kernels.normal_equations import add_to_dense, add_to_sparse, divide_sparse
from ..fill import factor_size
from .rows import LeastSquares, Rows, gram_of_columns

_MOST_REFINEMENTS = 12
_DAMPING = 2e-15  # of the diagonal: about what rounding may take from a pivot


class Refined(LeastSquares):
    rows: Rows
    ridge: Array

    @abstractmethod
    def inverse(self, right: Array) -> Array: ...

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        """Conjugate gradients, with the factor for their preconditioner."""
        (direction, step), residual, last, gain = np.zeros((2, len(gradient))), shift.copy(), np.inf, np.inf
        for _ in range(_MOST_REFINEMENTS):
            right = -(gradient + self.rows.transposed_times(residual) + self.ridge * direction)
            solved = self.inverse(right)
            if not (gain := inner(right, solved)) > 0:
                break
            step, last = solved + gain / last * step, gain
            image = self.rows.times(step)
            length = inner(right, step) / (inner(image, image) + inner(self.ridge * step, step))
            direction += length * step
            residual += length * image
            if gain <= error:
                break
        self.is_lost = not abs(gain) <= 1e3 * error
        return direction, residual


class DenseCholesky(Refined):
    """The dense rows that are `fixed` keep their weights, so their Gram matrix is found once."""

    def __init__(self, rows: Rows, fixed: Array) -> None:
        width, self.fixed = rows.sparse.shape[1], fixed[rows.at_dense]
        self.gram: Array | float | None = None
        products = np.square(np.diff(rows.sparse.indptr), dtype=float).sum()
        height = np.count_nonzero(~self.fixed) + np.count_nonzero(self.fixed) / 20
        self.cost = (
            width**3 / 120 + 5 * width**2 + products + height * rows.dense.shape[1] ** 2 / 60 + 2 * rows.dense.size
        )
        self.matrix = np.empty((0, 0))

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.rows, self.ridge, (fixed, count) = rows, ridge, (self.fixed, rows.dense.shape[1])
        roots = np.broadcast_to(rows.roots, fixed.shape)[:, None]
        if self.gram is None:
            self.gram = gram_of_columns(rows.dense[fixed] * roots[fixed]) if fixed.any() else 0.0
            self.matrix, self.changing = np.empty((len(ridge),) * 2), rows.dense[~fixed]
        for damping in _DAMPING * 100.0 ** np.arange(8):
            matrix = self.matrix
            matrix[count:], matrix[:count, :count] = 0.0, self.gram
            if len(self.changing):
                matrix[:count, :count] = gram_of_columns(
                    self.changing * roots[~fixed], np.ascontiguousarray(matrix[:count, :count])
                )
            add_to_dense(*rows.pattern, rows.sparse.data, matrix)
            if factor_in_place(matrix, ridge + damping * matrix.diagonal()):
                return
        raise np.linalg.LinAlgError

    def inverse(self, right: Array) -> Array:
        return solve_factored(self.matrix, right)


def factor_in_place(lower: Array, diagonal: Array | float) -> bool:
    """The lower half of a matrix in C order, plus a diagonal. Return whether it is positive definite."""
    from scipy.linalg.lapack import dpotrf

    lower.flat[:: len(lower) + 1] += diagonal
    return not dpotrf(lower.T, clean=False, overwrite_a=True)[1]


def solve_factored(lower: Array, right: Array) -> Array:
    from scipy.linalg.blas import dtrsv

    return dtrsv(lower.T, dtrsv(lower.T, right, trans=1), overwrite_x=True)


class SparseCholesky(Refined):
    """Of the sparse rows alone. `pattern` is that of their B' B, and its `hubs` have very many entries."""

    def __init__(self, rows: Rows, pattern: Any, hubs: Array) -> None:
        self.pattern, self.solver = pattern, None
        entries, flops = factor_size(pattern, hubs)
        products = np.square(np.diff(rows.sparse.indptr), dtype=float).sum()
        self.solve_cost = entries / 3 + 2 * pattern.shape[0]
        self.cost = 3e5 + flops / 2 + 10 * entries + 3 * products + 20 * pattern.nnz + 40 * self.solve_cost

    def factor(self, rows: Rows, ridge: Array) -> None:
        import qdldl

        if self.solver is None:
            lower = sp.tril(self.pattern + sp.eye_array(len(ridge)), format="csr").sorted_indices()
            self.lower = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
        self.factors: Any = None
        self.rows, self.ridge, (starts, places) = rows, ridge, self.lower
        add_to_sparse(*rows.pattern, rows.sparse.data, starts, places, values := np.zeros(len(places)))
        values[starts[1:] - 1] = values[starts[1:] - 1] * (1 + _DAMPING) + ridge
        upper: Any = sp.csc_matrix((values, places, starts), (len(ridge),) * 2)
        try:
            if self.solver is None:
                self.solver = qdldl.Solver(upper, upper=True)
            else:
                self.solver.update(upper, upper=True)
        except RuntimeError as error:
            raise np.linalg.LinAlgError from error

    def inverse(self, right: Array) -> Array:
        assert self.solver is not None
        return self.solver.solve(right)

    def divided(self, columns: Array, is_whole: bool) -> Array:
        """As `BandedQR.divided`."""
        assert self.solver is not None
        lower, pivots, order = self.factors = self.factors or self.solver.factors()
        factors = 1 / pivots if is_whole else 1 / np.sqrt(np.abs(pivots))
        divide_sparse(lower.indptr, lower.indices, lower.data, factors, ordered := columns[order], is_whole)
        if is_whole:
            columns[order] = ordered
        return columns if is_whole else ordered
