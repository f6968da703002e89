"""The QR factorisation of all the rows, as one dense matrix. It keeps columns that are close to the others."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...kernels.triangular import cholesky_solve
from .rows import LeastSquares, Rows

_DEPENDENT = 1e-14  # the sine of a column's angle to the span of the others


class DenseQR(LeastSquares):
    """It leaves alone the columns that depend on others, along which rounding would carry the point away."""

    is_orthogonal = True

    def __init__(self, height: int, width: int) -> None:
        self.cost, self.moving = height * width * (30 + width / 5), None

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.matrix, self.ridge = (matrix := rows.toarray()), ridge
        if not np.isfinite(matrix.sum()):
            raise np.linalg.LinAlgError
        moving = self.moving = _independent_columns(matrix) if self.moving is None else self.moving
        upper = np.linalg.qr(np.vstack([matrix[:, moving], np.diag(np.sqrt(ridge[moving]))]), "r")
        self.lower = np.array(upper, order="F").T

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        direction, step, residual = np.zeros(len(gradient)), np.zeros(len(gradient)), shift.copy()
        for _ in range(3):
            right = -(gradient + residual @ self.matrix + self.ridge * direction)[None, self.moving].copy()
            cholesky_solve(self.lower, right)
            step[self.moving] = right[0]
            direction += step
            residual += self.matrix @ step
        return direction, residual


def _independent_columns(matrix: Array) -> Any:
    from scipy.linalg import qr

    for _ in range(4):  # rows and columns of any size count alike
        for axis in (0, 1):
            matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=axis, keepdims=True), 1e-150)
    upper, order = qr(matrix, mode="r", pivoting=True)
    pivots = np.abs(upper.diagonal())
    return np.sort(order[: np.count_nonzero(pivots > _DEPENDENT * pivots[0])])
