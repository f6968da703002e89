"""A few dense rows beside a factor of the sparse ones, by Woodbury's identity."""

import numpy as np

from ...arrays import Array, inner
from .banded import BandedQR
from .normal import Refined, SparseCholesky, factor_in_place, solve_factored
from .rows import LeastSquares, Rows

_MOST_REFINEMENTS = 5


class Bordered(LeastSquares):
    """The sparse rows and the ridge must have full rank by themselves."""

    def __init__(self, core: BandedQR | SparseCholesky, count: int, width: int) -> None:
        self.core, self.is_orthogonal = core, core.is_orthogonal
        self.cost = 2 * core.cost + count * (core.solve_cost + 6 * width) + count**2 * width / 50 + count**3 / 100
        self.columns = np.empty((0, count))

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.rows, self.ridge, count = rows, ridge, rows.dense.shape[1]
        self.core.factor(rows.without_dense(), ridge)
        if not len(self.columns):
            self.columns, self.transposed = np.empty((len(ridge), len(rows.dense))), np.ascontiguousarray(rows.dense.T)
        self.columns[count:] = 0.0
        np.multiply(self.transposed, rows.roots, out=self.columns[:count])
        products = self.core.inverse_products(self.columns)
        for damping in 1e-15 * 100.0 ** np.arange(8):
            self.lower = products.copy()
            if factor_in_place(self.lower, 1 + damping * np.abs(products.diagonal())):
                return
        raise np.linalg.LinAlgError


class BorderedCholesky(Bordered, Refined):
    core: SparseCholesky

    def inverse(self, right: Array) -> Array:
        pull = solve_factored(self.lower, self.rows.dense_times(self.core.inverse(right)))
        return self.core.inverse(self.rows.add_dense_pull(right.copy(), -pull))


class BorderedQR(Bordered):
    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        """The dense rows' residual is the unknown. Whatever it is, the core makes the gradient zero."""
        rows, own, last = self.rows, np.zeros(len(self.rows.dense)), np.inf
        direction, residual = self.core.solve(gradient, shift, error)
        for _ in range(_MOST_REFINEMENTS):
            miss = shift[rows.at_dense] + rows.dense_times(direction) - own
            if not error < (size := inner(miss, miss)) < last and last < np.inf:
                break
            step, last = solve_factored(self.lower, miss), size
            more = self.core.solve(rows.add_dense_pull(np.zeros(len(gradient)), step), np.zeros(len(shift)), error)
            direction, residual, own = direction + more[0], residual + more[1], own + step
        residual[rows.at_dense], self.is_lost = own, not min(size, last) <= 1e4 * error
        return direction, residual
