"""Gamma regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels.row_gradients import TWEEDIE, RowGradient
from ..language.by_blocks import blockwise
from ..language.loss import Loss
from .amounts import capped_exp, exponential_prox, log_or_zero, log_weighted, read_amounts
from .kinks import within


class GammaLoss(Loss):
    """y e^-z + z - log y - 1, which is half the deviance, for amounts y > 0. It predicts e^z."""

    is_nonnegative = has_dispersion = True
    notation = "y * exp(-<z>) + <z> - log(y) - 1", r"y e^{-<z>} + <z> - \log y - 1"
    _stand_ins = (1.0, 2.0)

    @blockwise()
    def encode(self, y: Any) -> Array:
        amounts = read_amounts(y, "GammaLoss", "amounts")
        for place in np.argwhere(np.atleast_1d(amounts) == 0)[:1]:
            raise ModelError(
                f"GammaLoss needs positive amounts, but y is 0 in row {place[0]}. Drop such rows, or use TweedieLoss."
            )
        return amounts

    def value(self, z: Array, y: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.expm1(ratio := np.log(y) - z) - ratio

    def gradient(self, z: Array, y: Array) -> Array:
        return 1 - self.curvature(z, y)

    def curvature(self, z: Array, y: Array) -> Array:
        return capped_exp(np.log(y) - z)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(TWEEDIE, 2.0)

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        return np.log(y) - exponential_prox(np.log(y) - v + step, step)

    def slopes(self, y: Array) -> tuple[float, float]:
        return -np.inf, 1.0

    def conjugate(self, u: Array, y: Array) -> Array:
        near = np.abs(u) < 0.5
        logarithm = np.where(near, np.log1p(-u * near), log_or_zero(1 - u))
        return within(u * np.log(y) + ((1 - u) * logarithm + u), u, -np.inf, 1.0)

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return log_weighted(weights * y, -z) - log_or_zero(weights.sum(axis=0))

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.exp(np.log(y) - z) + z - np.log(y) - 1

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return np.exp(z)
