"""A dense Cholesky factor of the normal equations, and the refining of any such factor's answers."""

from abc import abstractmethod

import numpy as np

from ...arrays import Array, inner
from ...kernels.normal_equations import add_to_dense
from .rows import LeastSquares, Rows, gram_of_columns

_MOST_REFINEMENTS = 12
DAMPINGS = 2e-15 * 100.0 ** np.arange(8)  # of the diagonal. The first is about what rounding may take from a pivot


class Refined(LeastSquares):
    rows: Rows
    ridge: Array
    _is_trusted = False  # after a check that found next to nothing, one solve goes without

    @abstractmethod
    def inverse(self, right: Array) -> Array: ...

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        """Conjugate gradients, with the factor for their preconditioner."""
        (direction, step), residual, last, gain = np.zeros((2, len(gradient))), shift.copy(), np.inf, np.inf
        if self._is_trusted and error < np.inf:
            error, self._is_trusted = np.inf, False
        for number in range(_MOST_REFINEMENTS):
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
                self._is_trusted |= number == 1 and gain <= 1e-7 * error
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
            self.matrix = np.empty((len(ridge),) * 2)
        changing = (rows.dense[~fixed] * roots[~fixed]) if fixed.any() else rows.dense * roots
        for damping in DAMPINGS:
            matrix = self.matrix
            matrix[count:], matrix[:count, :count] = 0.0, self.gram
            if len(changing) and count == len(matrix):
                gram_of_columns(changing, matrix)
            elif len(changing):
                matrix[:count, :count] = gram_of_columns(changing, np.ascontiguousarray(matrix[:count, :count]))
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
