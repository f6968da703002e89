"""Quantile regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..language import formula
from ..language.loss import Loss
from ..options import as_number
from .kinks import lowest_kink, within


class QuantileLoss(Loss):
    """max(q r, (q - 1) r), where r = y - z and q is `quantile`."""

    is_nonnegative = is_piecewise = True

    def __init__(self, X: Any, y: Any, *, quantile: float = 0.5, **options: Any) -> None:
        level = as_number(quantile)
        if level is None or not 0 < level < 1:
            raise ModelError(f"quantile is one number above 0 and below 1, such as 0.9, not {quantile!r}.")
        self.quantile_level, above, below = level, formula.number(level), formula.number(1 - level)
        self.notation = (
            f"max({above.text} * (y - <z>), {below.text} * (<z> - y))",
            rf"\max\left({above.latex} \left(y - <z>\right), {below.latex} \left(<z> - y\right)\right)",
        )
        super().__init__(X, y, **options)

    def value(self, z: Array, y: Array) -> Array:
        residual = y - z
        return np.maximum(self.quantile_level * residual, (self.quantile_level - 1) * residual)

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        return np.clip(y, v - step * (1 - self.quantile_level), v + step * self.quantile_level)

    def slopes(self, y: Array) -> tuple[float, float]:
        return -self.quantile_level, 1 - self.quantile_level

    def conjugate(self, u: Array, y: Array) -> Array:
        return within(u * y, u, *self.slopes(y))

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return lowest_kink(y - z, weights, *self.slopes(y))

    def kink_positions(self, y: Array) -> Array:
        return y

    def to_program(self, program: Program, z: Rows, y: Array, weights: Array) -> None:
        program.add_kinks(z - program.constants(y), *np.outer(self.slopes(y), weights))

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.pos(z - y) + self.quantile_level * (y - z)  # z enters one constraint, where a maximum makes two
