"""Logistic regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..kernels.row_gradients import LOGISTIC, RowGradient
from ..language.loss import Loss
from .labels import negative_entropy, proportions, read_labels


def _sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-z, 700)))


class LogisticLoss(Loss):
    """log(1 + e^z) - y z, for two labels, of which the greater is y = 1. A 2-D y is one task a column.

    y may also hold proportions, from 0 to 1, with the counts of trials as `sample_weight`. The classes are 0 and 1.
    """

    is_nonnegative = has_asymptotes = True
    notation = "log(1 + exp(<z>)) - y * <z>", r"\log\left(1 + e^{<z>}\right) - y <z>"
    _has_proportions = False

    def encode(self, y: Any) -> Array:
        if (shares := proportions(y)) is not None:
            self.classes, self._has_proportions = np.arange(2), True
            return shares
        self.classes, codes = read_labels(y)
        if len(self.classes) > 2:
            raise ModelError(
                f"LogisticLoss needs two labels, but y has {len(self.classes)}: {some(self.classes)}. "
                "For more classes, use MultinomialLoss; give proportions from 0 to 1."
            )
        return codes

    # With labels, each formula goes through the margin against the true one. None loses digits in a confident fit.
    def value(self, z: Array, y: Array) -> Array:
        linear = ((z > 0) - y) * z if self._has_proportions else np.maximum((1 - 2 * y) * z, 0)
        return linear + np.log1p(np.exp(-np.abs(z)))

    def gradient(self, z: Array, y: Array) -> Array:
        if self._has_proportions:
            return (1 - y) * _sigmoid(z) - y * _sigmoid(-z)
        sign = 1 - 2 * y
        return sign * _sigmoid(sign * z)

    def _row_gradient(self) -> RowGradient | None:
        return None if self._has_proportions else RowGradient(LOGISTIC)

    def curvature(self, z: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(z))
        return odds / np.square(1 + odds)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, 1 - y

    def conjugate(self, u: Array, y: Array) -> Array:
        return negative_entropy(y + u) + negative_entropy((1 - y) - u)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        if self._has_proportions:
            return cp.logistic(z) - cp.multiply(y, z)
        return cp.logistic(cp.multiply(1 - 2 * y, z))

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return classes[(z > 0).astype(int)]

    @staticmethod
    def predict_proba(z: Array) -> Array:
        return np.stack([_sigmoid(-z), _sigmoid(z)], axis=-1)
