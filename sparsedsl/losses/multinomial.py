"""Multinomial logistic regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..kernels.row_gradients import SOFTMAX, RowGradient
from ..language.by_blocks import blockwise
from ..language.loss import Loss
from ..storage.client_budget import client_memory, holds_predictions, is_dask_array
from ..storage.deferred import OneHot
from .labels import labels_in, negative_entropy, one_hot, read_labels


def row_totals(values: Array) -> Array:
    return np.einsum("ik->i", values)  # several times faster than .sum along short rows


def _below_top(z: Array) -> Array:
    return z - np.ascontiguousarray(z.T).max(axis=0)[:, None]


def log_sum_exp(z: Array) -> Array:
    """Of each row."""
    top = np.ascontiguousarray(z.T).max(axis=0)
    return top + np.log(row_totals(np.exp(z - top[:, None])))


class MultinomialLoss(Loss):
    """logsumexp(z) - z[y], with one column a class, in sorted order. The intercepts add up to 0."""

    is_nonnegative = has_asymptotes = couples_outputs = True
    notation = "logsumexp(<z>) - <z>[y]", r"\log \sum_r e^{<z>_r} - <z>_y"

    @blockwise(labels_in)
    def encode(self, y: Any) -> Array:
        self.classes, codes = read_labels(y)
        return one_hot(self.classes, codes)

    def read_targets(self, X: Any, y: Any) -> Any:
        if not is_dask_array(X) or type(self).encode is not MultinomialLoss.encode:
            return super().read_targets(X, y)
        self.classes, codes = read_labels(y)
        if codes.shape[1:] in ((), (1,)) and not holds_predictions(codes.size, len(self.classes), client_memory()):
            return OneHot(codes.ravel(), len(self.classes))
        return one_hot(self.classes, codes)

    def value(self, z: Array, y: Array) -> Array:
        z = _below_top(z)
        others = np.exp(z)  # without one of the largest, beside which a confident row's loss would lose its digits
        np.put_along_axis(others, z.argmax(axis=1)[:, None], 0.0, axis=1)
        return np.log1p(row_totals(others)) - np.einsum("ik,ik->i", z, y)

    def gradient(self, z: Array, y: Array) -> Array:
        wrong = self.predict_proba(z) * (1 - y)
        return wrong - y * row_totals(wrong)[:, None]  # each row adds up to 0, however confident

    def compiled_formula(self) -> RowGradient:
        return RowGradient(SOFTMAX)

    def curvature(self, z: Array, y: Array) -> tuple[Array, Array]:
        probabilities = self.predict_proba(z)
        return probabilities, probabilities

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, 1 - y

    def conjugate(self, u: Array, y: Array) -> Array:
        return np.where(np.abs(row_totals(u)) > 1e-12, np.inf, row_totals(negative_entropy(u + y)))

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(y, z), axis=1)

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return classes[z.argmax(axis=1)]

    @staticmethod
    def predict_proba(z: Array) -> Array:
        odds = np.exp(_below_top(z))
        return odds / row_totals(odds)[:, None]
