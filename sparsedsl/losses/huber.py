"""Huber's robust regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..kernels.row_gradients import CLIPPED_RESIDUAL, RowGradient
from ..language import formula
from ..language.loss import Loss
from ..options import as_number
from .kinks import lowest_kink, within


class HuberLoss(Loss):
    """r^2 / 2 where abs(r) <= delta, and delta (abs(r) - delta / 2) beyond, for r = y - z."""

    is_nonnegative = is_piecewise = True

    def __init__(self, X: Any, y: Any, *, delta: float = 1.0, **options: Any) -> None:
        width = as_number(delta)
        if width is None or not 0 < width < np.inf:
            raise ModelError(
                f"delta is one positive, finite number in the units of y, not {delta!r}. "
                "Its limits are QuantileLoss and SquaredLoss."
            )
        self._delta, shown = width, formula.number(width)
        self.notation = (
            f"huber(y - <z>, delta={shown.text})",
            rf"\mathrm{{huber}}_{{{shown.latex}}}\left(y - <z>\right)",
        )
        super().__init__(X, y, **options)

    def value(self, z: Array, y: Array) -> Array:
        distance = np.abs(z - y)
        slope = np.minimum(distance, self._delta)
        return slope * (distance - slope / 2)

    def gradient(self, z: Array, y: Array) -> Array:
        return np.clip(z - y, -self._delta, self._delta)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(CLIPPED_RESIDUAL, self._delta)

    def curvature(self, z: Array, y: Array) -> Array:
        return 1.0 * (np.abs(z - y) <= self._delta)

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        return v - step * np.clip((v - y) / (1 + step), -self._delta, self._delta)

    def slopes(self, y: Array) -> tuple[float, float]:
        return -self._delta, self._delta

    def conjugate(self, u: Array, y: Array) -> Array:
        return within(u * (u / 2 + y), u, *self.slopes(y), unit=self._delta)

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return lowest_kink(y - z, weights, *self.slopes(y))

    def to_program(self, program: Program, z: Rows, y: Array, weights: Array) -> None:
        program.add_kinks(z - program.constants(y), -self._delta * weights, self._delta * weights, 1 / weights)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.huber(z - y, self._delta) / 2
