"""Measuring a design's columns as they are once its free variables have been fitted."""

import numpy as np

from ...arrays import EPS, Array, Shape
from ...form.form import Form
from ...language.curvature import Curvature, row_sums
from ...storage.columns import dense, weighted_gram

_MOST_FREE = 500
_MOST_LOADS = 1 << 24
# Below this share of its square, subtraction leaves a length too few digits; below the second it is rounding error.
_DOUBTFUL, _LOST = 1e-3, 1e-24


def free_rows(form: Form) -> Array:
    """The rows of x that only the loss depends on; of very many, only the intercept."""
    free = form.penalty.free & ~form.counted
    for coupling in form.couplings:
        free.ravel()[coupling.matrix.indices] = False
    rows = np.flatnonzero(free.all(axis=1))
    return rows[rows == form.ones] if len(rows) > min(_MOST_FREE, _MOST_LOADS // max(form.design.shape)) else rows


class Metric:
    """`basis` is orthonormal under the rows' `weights`, and is the `free` rows' columns times `mix`.

    `loads` are all columns' coordinates in it, and `lengths` their squared lengths outside it.
    """

    def __init__(self, form: Form) -> None:
        design, loss = form.design, form.loss
        self.design, self.free = design, free_rows(form)
        columns = dense(design.columns(self.free))
        if loss.has("curvature"):
            curvature = loss.curvature(np.zeros(loss.shape))
            weights = curvature.diagonal
            if not curvature.is_diagonal and _ignores_shift(curvature, loss.shape):
                columns = np.column_stack([columns, np.ones(len(columns))])  # it acts as an intercept would
        else:
            weights = getattr(loss, "weights", np.ones((loss.shape[0], 1)))
        self.weights = row_sums(weights) / weights.shape[1]
        mix = _orthonormalising(columns * np.sqrt(self.weights))
        self.basis, self.mix = columns @ mix, mix[: len(self.free)]
        self.weighted_basis = self.weights * self.basis
        self.loads = design.transposed_times(self.weighted_basis) if mix.size else np.zeros((design.shape[1], 0))
        squares = design.squares(self.weights[:, 0])
        squares[self.free] = 0.0
        self.lengths = np.maximum(squares - np.einsum("jr,jr->j", self.loads, self.loads), 0.0)
        self._loses_digits = bool((self.lengths < 0.1 * squares).any())
        self._squares, self.is_measured = squares, np.full(len(squares), not design.is_operator)
        self.measure(np.flatnonzero(self.lengths < _DOUBTFUL * squares))

    def measure(self, indices: Array) -> None:
        """Find these lengths from the columns themselves. Until then, a LinearOperator's are estimates."""
        for span, block in self.design.panels(indices):
            lengths = self.weights[:, 0] @ np.square(self.projected(dense(block)))
            self.lengths[indices[span]] = np.where(lengths > _LOST * self._squares[indices[span]], lengths, 0.0)
        self.is_measured[indices] = True

    def gram(self) -> Array:
        """Of all the columns, outside the basis. Subtracting spares a copy of them, where it leaves enough digits."""
        weights = self.weights[:, 0]
        if self._loses_digits:
            return weighted_gram(self.columns(np.arange(len(self.lengths))), weights)
        return self.design.gram(weights) - self.loads @ self.loads.T

    def projected(self, block: Array) -> Array:
        """The same array, less its part in the span of the basis."""
        for _ in range(2 if self.basis.size else 0):  # the second pass removes the first one's rounding error
            block -= ((block.T @ self.weighted_basis) @ self.basis.T).T
        return block

    def columns(self, indices: Array) -> Array:
        return self.projected(dense(self.design.columns(indices)))


def _ignores_shift(curvature: Curvature, shape: Shape) -> bool:
    shift = np.zeros(shape) + np.eye(1, shape[1])
    return bool(np.abs(curvature.times(shift)).max() <= 1e-9 * curvature.diagonal.max())


def _orthonormalising(columns: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    scales = 1 / np.where(norms > 0, norms, np.inf)
    if len(norms) < 2:
        return np.diag(scales)
    _, values, right = np.linalg.svd(columns * scales, full_matrices=False)
    kept = values > 1e3 * EPS * values[0]
    return scales[:, None] * right[kept].T / values[kept]
