"""Small problems on the client that stand for the whole one near a point. The usual solvers solve them."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...certificate.gap import Evaluation
from ...form.form import Form
from ...language.curvature import Curvature, ImplicitCurvature
from ...language.data_term import DataTerm
from ...linalg.factors import scaled_cholesky
from ...losses.squared import SquaredLoss
from ...storage.columns import Columns, dense
from ...storage.in_memory import DenseDesign, SparseDesign
from .remote import RemoteDesign
from .smooth import ScaledLoss


class Window:
    """Some rows of x, in order, with the others at zero. The intercept, if it is free, takes up the columns' means."""

    def __init__(self, whole: Form, rows: Array) -> None:
        assert isinstance(whole.design, RemoteDesign)
        self.whole, self.design, self.rows = whole, whole.design, rows
        means, deviations = (own[rows] for own in whole.design.centres)
        self.means, self.is_intercept = means * (whole.intercept is not None), (rows == whole.intercept)[:, None]
        lengths = np.hypot(deviations, means - self.means)
        self.lengths = np.where(lengths > 0, lengths, 1.0)[:, None]

    def restrict(self, x: Array) -> Array:
        return x[self.rows] + self.is_intercept * (self.means @ x[self.rows])

    def expand(self, part: Array) -> Array:
        x = np.zeros(self.whole.shape)
        x[self.rows] = part - self.is_intercept * (self.means @ part)
        return x

    def gradient(self, theta: Any) -> Array:
        """A pass, unless theta's whole product is known."""
        own = self.design.transposed_times_on(self.rows, theta)
        return own - np.outer(self.means, (own * self.is_intercept).sum(axis=0))

    def hessian(self, z: Any, width: int, stride: int) -> Array:
        """One pass. With a `width` of 1 it is that of any one output, and else it is in all the entries."""
        count = len(self.rows)
        # Centring a sparse column would fill it. Where its mean is small, doing so afterwards loses no digits.
        late = self.means * (self.design.is_sparse & (np.abs(self.means) < self.lengths[:, 0]))
        entries = None if width == 1 else divmod(np.arange(count * width), width)
        hessian = self.design.hessian(z, self.rows, entries, self.means - late, stride=stride)
        for _ in range(2 if late.any() else 0):
            by_row = hessian.reshape(count, -1)
            hessian = (by_row - np.outer(late, by_row[self.is_intercept[:, 0]])).reshape(hessian.shape).T
        return hessian

    def quadratic(self, at: Evaluation, hessian: Array, damping: float) -> Form:
        """The loss to second order. `hessian` is in one output, or in all the entries."""
        from scipy.linalg import solve_triangular

        x, gradient = self.restrict(at.x), self.gradient(at.theta)
        units = np.repeat(self.lengths, len(hessian) // len(x))
        scaled, slopes = hessian / np.outer(units, units), gradient / self.lengths
        # Where the loss is flat, the level is that at which a parabola with these slopes would fall by its value.
        level = max(scaled.diagonal().mean(), inner(slopes, slopes) / (2 * abs(self.whole.loss.value(at.z)) or np.inf))
        np.fill_diagonal(scaled, np.maximum(scaled.diagonal(), 0) + damping * (level or 1.0))
        scales, lower = scaled_cholesky(scaled)
        lower /= scales[:, None]
        if len(hessian) > len(x):
            return self.in_lengths(_Quadratic(lower, self.lengths * x, slopes))
        root = lower.T * units
        targets = root @ x - solve_triangular(lower, slopes, lower=True)
        return self._form(DenseDesign(root), SquaredLoss(None, targets).data_term())

    def in_lengths(self, loss: DataTerm) -> Form:
        """With a `loss` that is a function of the window's rows, each times its column's length."""
        return self._form(SparseDesign(sp.csc_array(sp.diags_array(self.lengths[:, 0]))), loss)

    def _form(self, design: Any, loss: DataTerm) -> Form:
        whole = self.whole
        penalty = whole.penalty if len(self.rows) == whole.shape[0] else whole.penalty.on_rows(self.rows)
        return replace(whole, design=design, offset=None, loss=loss, penalty=penalty, ones=None)


class _Quadratic(ScaledLoss):
    """|lower.T @ (z - centre)|^2 / 2 on the flat z, with the centre at which it has these `slopes` at `point`."""

    name, is_quadratic, floor = "the local quadratic", True, 0.0

    def __init__(self, lower: Array, point: Array, slopes: Array) -> None:
        self.lower, self.point, self.slopes, self.shape = lower, point, slopes, (point.shape[0], point.shape[1])
        self.hessian = _DenseCurvature(lower @ lower.T, self.shape)
        self.height = self._inverse_square(slopes) / 2

    def _inverse_square(self, v: Array) -> float:
        from scipy.linalg import solve_triangular

        half = solve_triangular(self.lower, v.ravel(), lower=True, check_finite=False)
        return inner(half, half)

    def has(self, method: str) -> bool:
        return method in ("gradient", "curvature", "conjugate", "prox")

    def value(self, z: Array) -> float:
        move = z - self.point
        return self.height + inner(move, self.slopes + self.hessian.times(move) / 2)

    def gradient(self, z: Array) -> Array:
        return self.slopes + self.hessian.times(z - self.point)

    def curvature(self, z: Array) -> Curvature:
        return self.hessian

    def conjugate(self, theta: Array) -> float:
        return inner(theta, self.point) + self._inverse_square(theta - self.slopes) / 2 - self.height


class _DenseCurvature(ImplicitCurvature):
    """It is met through a diagonal design, whose columns have one entry each."""

    def __init__(self, matrix: Array, shape: tuple[int, int]) -> None:
        super().__init__(np.abs(matrix).sum(axis=1).reshape(shape))
        self.matrix = matrix

    def times(self, change: Array) -> Array:
        return (self.matrix @ change.ravel()).reshape(change.shape)

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        k = self.diagonal.shape[1]
        spread = sp.kron(sp.csc_array(columns), sp.eye_array(k), format="csc")[:, rows * k + outputs]
        return dense(spread.T @ (spread.T @ self.matrix).T)
