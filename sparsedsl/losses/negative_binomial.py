"""Regression for overdispersed counts."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels.row_gradients import NEGATIVE_BINOMIAL, RowGradient
from ..language import formula
from ..language.by_blocks import blockwise
from ..language.loss import Loss
from ..options import as_number
from .amounts import log_or_zero, log_weighted, read_amounts
from .kinks import ROUNDING
from .labels import sigmoid


def _divergence(amount: Array | float, change: Array) -> Array:
    """(amount + change) log(1 + change / amount) - change, for a positive amount."""
    ratio = np.maximum(change / amount, -1.0)
    return amount * ((1 + ratio) * np.log1p(np.where(ratio > -1, ratio, 0.0)) - ratio)


class NegativeBinomialLoss(Loss):
    """Half the deviance at the mean mu = e^z, for counts y >= 0 with the variance mu + mu^2 / theta. It predicts mu.

    That is y log(y / mu) - (y + theta) log((y + theta) / (mu + theta)).
    """

    is_nonnegative = has_asymptotes = True

    def __init__(self, X: Any, y: Any, *, theta: float = 1.0, **options: Any) -> None:
        number = as_number(theta)
        if number is None or not 0 < number < np.inf:
            raise ModelError(f"theta is one positive, finite number, not {theta!r}. Its limit at inf is PoissonLoss.")
        self._theta, shown = number, formula.number(number)
        self.notation = (
            f"negative_binomial(y, exp(<z>), theta={shown.text})",
            rf"\mathrm{{nb}}_{{{shown.latex}}}\left(y, e^{{<z>}}\right)",
        )
        super().__init__(X, y, **options)

    @blockwise()
    def encode(self, y: Any) -> Array:
        return read_amounts(y, "NegativeBinomialLoss")

    def value(self, z: Array, y: Array) -> Array:
        theta, odds, own = self._theta, z - np.log(self._theta), log_or_zero(y) - np.log(self._theta)
        successes = y * (np.logaddexp(0, -odds) - np.logaddexp(0, -own))
        return successes + theta * (np.logaddexp(0, odds) - np.log1p(y / theta))

    def gradient(self, z: Array, y: Array) -> Array:
        odds = z - np.log(self._theta)
        return self._theta * sigmoid(odds) - y * sigmoid(-odds)

    def curvature(self, z: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(z - np.log(self._theta)))
        return (y + self._theta) * odds / np.square(1 + odds)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(NEGATIVE_BINOMIAL, self._theta)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, np.full(y.shape, self._theta)

    def conjugate(self, u: Array, y: Array) -> Array:
        theta, own = self._theta, np.where(y > 0, y, 1.0)
        successes = np.where(y > 0, u * np.log(own) + _divergence(own, u), u * (log_or_zero(u) - 1))
        is_outside = (u < -y * (1 + ROUNDING)) | (u > theta * (1 + ROUNDING))
        return np.where(is_outside, np.inf, successes + _divergence(theta, -u))

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return log_weighted(weights * y, 0.0 * z) - log_weighted(weights, z)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        theta, odds = self._theta, z - np.log(self._theta)
        level = theta * np.log1p(y / theta) + y * np.log1p(theta / np.where(y > 0, y, 1.0))
        return theta * cp.logistic(odds) + cp.multiply(y, cp.logistic(cp.multiply(-1.0 * (y > 0), odds))) - level

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return np.exp(z)
