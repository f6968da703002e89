"""A few dense rows beside a factor of the sparse ones, by their Schur complement."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from .banded import BandedQR
from .normal import factor_in_place, solve_factored
from .rows import LeastSquares, Rows, gram_of_columns
from .sparse import SparseCholesky

_MOST_REFINEMENTS = 5
_PANEL = 32  # columns, which stay in the cache


def border_cost(rows: Rows) -> float:
    count, width = len(rows.at_dense), rows.sparse.shape[1]
    return count * (rows.dense.nnz / 3 if sp.issparse(rows.dense) else count * width / 50 + 3 * width) + count**3 / 100


class Bordered(LeastSquares):
    is_bordered = True

    def __init__(self, core: BandedQR | SparseCholesky, rows: Rows) -> None:
        self.core, self.is_orthogonal, count, width = core, core.is_orthogonal, len(rows.at_dense), rows.sparse.shape[1]
        self.cost = (
            2 * core.cost + count * (core.solve_cost * (1 + sp.issparse(rows.dense)) + 3 * width) + border_cost(rows)
        )
        self.source: Any = None

    def _products(self, rows: Rows) -> Array:
        """The lower half of the dense rows' Gram matrix in the metric of the core's inverse."""
        (count, used), width = rows.dense.shape, rows.sparse.shape[1]
        if sp.issparse(rows.dense):
            scaled = sp.csr_array(rows.dense.multiply(np.reshape(rows.roots, (-1, 1))))
            scaled, products = (
                sp.csr_array((scaled.data, scaled.indices, scaled.indptr), (count, width)),
                np.zeros((count, count)),
            )
            for top in range(0, count, _PANEL):
                solved = self.core.divided(scaled[top : top + _PANEL].T.toarray(order="C"), True)
                products[top:, top : top + _PANEL] = scaled[top:] @ solved
            return products
        if rows.dense is not self.source:
            self.source = rows.dense
            self.columns, self.transposed = np.empty((width, count)), np.ascontiguousarray(rows.dense.T)
        self.columns[used:] = 0.0
        np.multiply(self.transposed, rows.roots, out=self.columns[:used])
        return gram_of_columns(self.core.divided(self.columns, False))

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.rows, self.ridge = rows, ridge
        self.core.factor(rows.without_dense(), ridge)
        self._factor_complement(rows)

    def _factor_complement(self, rows: Rows) -> None:
        products = self._products(rows)
        for damping in 1e-15 * 100.0 ** np.arange(8):
            self.lower = products.copy()
            if factor_in_place(self.lower, 1 + damping * np.abs(products.diagonal())):
                return
        raise np.linalg.LinAlgError

    def _solve_complement(self, miss: Array) -> Array:
        return solve_factored(self.lower, miss)

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        """The dense rows' residual is the unknown, since Woodbury's identity would lose it where they are stiff.

        Whatever it is, the core makes the gradient zero.
        """
        rows, own, last = self.rows, np.zeros(len(self.rows.at_dense)), np.inf
        direction, residual = self.core.solve(gradient, shift, error)
        for _ in range(_MOST_REFINEMENTS if error < np.inf else 1):
            miss = shift[rows.at_dense] + rows.dense_times(direction) - own
            if not error < (size := inner(miss, miss)) < last and last < np.inf:
                break
            step, last = self._solve_complement(miss), size
            more = self.core.solve(rows.add_dense_adjoint(np.zeros(len(gradient)), step), np.zeros(len(shift)), error)
            direction, residual, own = direction + more[0], residual + more[1], own + step
        residual[rows.at_dense], self.is_lost = own, not min(size, last) <= 1e4 * error
        return direction, residual


class DualNormal(Bordered):
    """Beside a diagonal core the complement is the Gram matrix of the border's columns, as in a linear program.

    `method` takes those `columns` as its rows, so the border may be of any size.
    """

    def __init__(self, core: BandedQR, rows: Rows, columns: Rows, method: LeastSquares) -> None:
        self.core, self.border, self.method = core, columns, method
        self.cost = 2 * core.cost + method.cost + 20 * rows.dense.nnz

    def _factor_complement(self, rows: Rows) -> None:
        self.softness = 1 / np.maximum(np.broadcast_to(rows.roots, len(rows.at_dense)), 1e-150)
        roots = self.core.divided(np.ones((rows.sparse.shape[1], 1)), False)[:, 0]
        self.method.factor(self.border.scaled(np.abs(roots)), self.softness**2)

    def _solve_complement(self, miss: Array) -> Array:
        nothing = np.zeros(self.border.sparse.shape[0])
        return self.softness * self.method.solve(-self.softness * miss, nothing, np.inf)[0]
