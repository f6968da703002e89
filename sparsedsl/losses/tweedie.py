"""Regression for amounts that are often exactly zero."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels.row_gradients import TWEEDIE, RowGradient
from ..language import formula
from ..language.by_blocks import blockwise
from ..language.loss import Loss
from ..options import as_number
from .amounts import capped_exp, log_or_zero, log_weighted, read_amounts


class TweedieLoss(Loss):
    """Half the deviance at the mean e^z, for amounts y >= 0 whose variance goes as the mean to a `power` in (1, 2).

    With a = power - 1 and b = 2 - power, it is y e^(-a z) / a + e^(b z) / b - y^b / (a b). It predicts e^z.
    """

    is_nonnegative = has_asymptotes = has_dispersion = True

    def __init__(self, X: Any, y: Any, *, power: float = 1.5, **options: Any) -> None:
        number = as_number(power)
        if number is None or not 1 < number < 2:
            raise ModelError(
                f"power must be above 1 and below 2, not {power!r}. For 1 use PoissonLoss, and for 2 GammaLoss."
            )
        self._power, shown = number, formula.number(number)
        self.notation = (
            f"tweedie(y, exp(<z>), power={shown.text})",
            rf"\mathrm{{tweedie}}_{{{shown.latex}}}\left(y, e^{{<z>}}\right)",
        )
        super().__init__(X, y, **options)

    @property
    def _rates(self) -> tuple[float, float]:
        return self._power - 1, 2 - self._power

    @blockwise()
    def encode(self, y: Any) -> Array:
        return read_amounts(y, "TweedieLoss", "amounts")

    def value(self, z: Array, y: Array) -> Array:
        (a, b), ratio = self._rates, z - log_or_zero(y)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(y > 0, y**b * (np.expm1(b * ratio) / b + np.expm1(-a * ratio) / a), np.exp(b * z) / b)

    def gradient(self, z: Array, y: Array) -> Array:
        a, b = self._rates
        return capped_exp(b * z) - y * capped_exp(-a * z)

    def curvature(self, z: Array, y: Array) -> Array:
        a, b = self._rates
        return b * capped_exp(b * z) + a * y * capped_exp(-a * z)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(TWEEDIE, self._power)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.where(y > 0, -np.inf, 0.0), np.full(y.shape, np.inf)

    def conjugate(self, u: Array, y: Array) -> Array:
        """For y > 0, the best z is log y + t, where e^(b t) - e^(-a t) = u / y^b."""
        (a, b), log_y = self._rates, log_or_zero(y)
        is_rising, log_size = u > 0, np.log(np.maximum(np.abs(u), 1e-300)) - b * log_y
        own, other = np.where(is_rising, b, a), np.where(is_rising, a, b)
        t = np.maximum(log_size, 0) / own
        for _ in range(100):  # in this form the equation for abs(t) is concave, so Newton's steps rise to its root
            total = np.logaddexp(log_size, -other * t)
            t += (step := (total - own * t) / (own + other * np.exp(-other * t - total)))
            if not (np.abs(step) > 1e-9 * (1 + t)).any():
                break
        z = log_y + np.where(is_rising, t, -t)
        with np.errstate(invalid="ignore"):
            return np.where(y > 0, u * z - self.value(z, y), np.where(u < 0, np.inf, u * (log_or_zero(u) - 1) / b))

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        a, b = self._rates
        return log_weighted(weights * y, -a * z) - log_weighted(weights, b * z)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        (a, b), ratio = self._rates, z - log_or_zero(y)  # near 0 in a good fit, where the cones are well scaled
        rising = cp.multiply(np.where(y > 0, y**b, 1.0) / b, cp.exp(b * ratio))
        return rising + cp.multiply(y**b / a, cp.exp(cp.multiply(-a * (y > 0), ratio))) - y**b / (a * b)

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return np.exp(z)
