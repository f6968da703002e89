"""Logistic regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..kernels.row_gradients import LOGISTIC, RowGradient
from ..language.by_blocks import blockwise
from ..language.loss import Loss, checked_weights
from ..storage.reading import as_array, as_finite
from .labels import labels_in, negative_entropy, proportions, read_labels, sigmoid


def _whole_numbers(data: Any, what: str) -> Array:
    values = as_finite(data, what)
    if len(wrong := values[(values < 0) | (np.abs(values - values.round()) > 1e-6)]):
        raise ModelError(
            f"With trials, {what} holds counts, but it has {some(wrong, 1)}. For proportions, leave trials out and "
            "pass them as sample_weight."
        )
    return values.round()


def _labels_or_shares(y: Array) -> Array:
    """Of proportions, the least two are enough to show that they are no labels."""
    labels = labels_in(y)
    return labels if proportions(labels) is None else labels[:2]


class LogisticLoss(Loss):
    """log(1 + e^z) - y z, for two labels, of which the greater is y = 1. A 2-D y is one task a column.

    With `trials`, y counts the successes, each row counts as its trials written out, and a fit predicts a probability.
    Without, y may hold proportions from 0 to 1, and the classes are then 0 and 1.
    """

    is_nonnegative = has_asymptotes = True
    notation = "log(1 + exp(<z>)) - y * <z>", r"\log\left(1 + e^{<z>}\right) - y <z>"
    has_proportions = False

    def __init__(self, X: Any, y: Any, *, trials: Any = None, **options: Any) -> None:
        if trials is not None:
            self.row_trials = trials
        super().__init__(X, y, **options)

    def _aligned(self, X: Any, inputs: dict[str, Any]) -> Sequence[Any]:
        y, weights, offset, trials = super()._aligned(X, inputs | {"trials": self.row_trials})
        if trials is None:
            return y, weights, offset
        trials, rows = _whole_numbers(trials, "trials"), len(np.atleast_1d(as_array(y, "y")))
        if trials.shape not in ((), (rows,), (rows, 1)) or not trials.any():
            raise ModelError(f"trials must give one count to each of the {rows:,} rows, and some must be positive.")
        self.row_trials, weights = np.broadcast_to(trials.ravel(), rows).copy(), checked_weights(weights, rows)
        return y, self.row_trials * (1.0 if weights is None else weights), offset

    @blockwise(_labels_or_shares)
    def encode(self, y: Any) -> Array:
        if self.row_trials is not None:
            successes, self.has_proportions = _whole_numbers(y, "y").T, True
            if (is_over := successes > self.row_trials).any():
                raise ModelError(
                    f"y has more successes than there are trials in row {np.argwhere(is_over)[0, -1]}. "
                    "The trials are the successes and the failures together."
                )
            return (successes / np.maximum(self.row_trials, 1)).T
        if (shares := proportions(y)) is not None:
            self.classes, self.has_proportions = np.arange(2), True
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
        linear = ((z > 0) - y) * z if self.has_proportions else np.maximum((1 - 2 * y) * z, 0)
        return linear + np.log1p(np.exp(-np.abs(z)))

    def gradient(self, z: Array, y: Array) -> Array:
        if self.has_proportions:
            return (1 - y) * sigmoid(z) - y * sigmoid(-z)
        sign = 1 - 2 * y
        return sign * sigmoid(sign * z)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(LOGISTIC)

    def curvature(self, z: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(z))
        return odds / np.square(1 + odds)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, 1 - y

    def conjugate(self, u: Array, y: Array) -> Array:
        return negative_entropy(y + u) + negative_entropy((1 - y) - u)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        if self.has_proportions:
            return cp.logistic(z) - cp.multiply(y, z)
        return cp.logistic(cp.multiply(1 - 2 * y, z))

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return sigmoid(z) if classes is None else classes[(z > 0).astype(int)]

    @staticmethod
    def predict_proba(z: Array) -> Array:
        return np.stack([sigmoid(-z), sigmoid(z)], axis=-1)
