"""Poisson regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels.row_gradients import EXPONENTIAL, RowGradient
from ..language.loss import Loss
from ..storage.reading import as_finite
from .kinks import ROUNDING

# Derivatives stop growing here, so that their sums stay finite. The value does not.
_LARGEST_LOG = 600.0


def _log(y: Array) -> Array:
    """0 for a count of 0."""
    return np.log(np.where(y > 0, y, 1.0))


class PoissonLoss(Loss):
    """e^z - y z - (y - y log y), which is half the deviance, for counts or rates y >= 0. It predicts e^z."""

    is_nonnegative = has_asymptotes = True
    notation = "exp(<z>) - y * <z> - (y - y * log(y))", r"e^{<z>} - y <z> - \left(y - y \log y\right)"

    def encode(self, y: Any) -> Array:
        counts = as_finite(y, "y")
        for place in np.argwhere(np.atleast_1d(counts) < 0)[:1]:
            raise ModelError(
                f"PoissonLoss needs counts, but y holds {np.atleast_1d(counts)[tuple(place)]:g} in row {place[0]}. "
                "Pass the counts themselves, not centred or logged ones."
            )
        return counts

    # The value and the conjugate go through the ratio of the mean to the count, so that huge counts lose no digits.
    def value(self, z: Array, y: Array) -> Array:
        ratio = z - _log(y)
        near = np.minimum(ratio, 1.0)
        with np.errstate(over="ignore"):
            return np.where((y > 0) & (ratio < 1), y * (np.expm1(near) - near), np.exp(z) - y * (1 + ratio))

    def gradient(self, z: Array, y: Array) -> Array:
        return self.curvature(z, y) - y

    def _row_gradient(self) -> RowGradient:
        return RowGradient(EXPONENTIAL, _LARGEST_LOG)

    def curvature(self, z: Array, y: Array) -> Array:
        return np.exp(np.minimum(z, _LARGEST_LOG))

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        from scipy.special import wrightomega

        ahead = v + step * y
        pull = wrightomega(ahead + np.log(step))  # step * e^z
        return np.where(pull > 1, np.log(np.maximum(pull, 1) / step), ahead - pull)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, np.full(y.shape, np.inf)

    def conjugate(self, u: Array, y: Array) -> Array:
        mean, near = u + y, np.abs(u) < y / 2
        ratio = np.where(near, np.log1p(u * near / np.where(near, y, 1.0)), _log(mean) - _log(y))
        return np.where(mean < -ROUNDING * y, np.inf, u * _log(y) + (mean * ratio - u))

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        z = np.where(weights > 0, z, -np.inf)
        top = z.max(axis=0)
        return _log((weights * y).sum(axis=0) / (weights * np.exp(z - top)).sum(axis=0)) - top

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        ratio = z - _log(y)  # near 0 in a good fit, where the cone is well scaled
        return cp.multiply(np.where(y > 0, y, 1.0), cp.exp(ratio)) - cp.multiply(y, ratio + 1)

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return np.exp(z)
