"""Regression for ordered classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..language.loss import Loss, sample_weights
from ..storage.labels import ordered_levels
from .cumulative_likelihood import CumulativeLikelihood, ordinal_losses
from .labels import read_labels, sigmoid


class OrdinalLoss(Loss):
    """The negative log likelihood under proportional odds: P(y <= k) = expit(c_k - z). It predicts a label.

    y is an ordered Categorical, or numbers. There is no intercept, and the best c are `fit.cutpoints`.
    `predict` and `predict_proba` take c - z, with one column a cutpoint.
    """

    is_nonnegative = has_asymptotes = has_cutpoints = True
    notation = (
        "-log(expit(c[y] - <z>) - expit(c[y - 1] - <z>))",
        r"-\log\left(\sigma(c_y - <z>) - \sigma(c_{y-1} - <z>)\right)",
    )

    def __init__(self, X: Any, y: Any, *, intercept: bool = False, **options: Any) -> None:
        if intercept is not False and intercept is not np.False_:
            raise ModelError("OrdinalLoss has no intercept, since its cutpoints absorb it. Leave intercept out.")
        super().__init__(X, y, intercept=False, **options)
        if np.count_nonzero(self.data_term().sizes) < 2:
            raise ModelError("OrdinalLoss needs two classes with weight, and y has one. Check sample_weight.")

    def encode(self, y: Any) -> Array:
        self.classes, codes = read_labels(y)
        if codes.ndim == 0 or codes.shape[1:] not in ((), (1,)):
            raise ModelError(f"y must hold one label a row, not shape {codes.shape}. Fit each outcome by itself.")
        if len(self.classes) > 2 and isinstance(self.classes[0], str) and ordered_levels(y, "y") is None:
            raise ModelError(
                f"y is text with no order of its own: {some(self.classes)}. Pass "
                "pandas.Categorical(y, levels, ordered=True), a Polars Enum, or numbers."
            )
        return codes

    def data_term(self) -> CumulativeLikelihood:
        assert self.classes is not None
        codes, weights = self.encoded_y[:, 0].astype(np.int64), sample_weights(self)
        return CumulativeLikelihood(codes, len(self.classes), weights, 1 / weights.sum() if self.takes_mean else 1.0)

    def value(self, z: Array, y: Array) -> Array:
        """z must hold every row, since the cutpoints depend on all of them."""
        cuts, codes = np.r_[-np.inf, self.data_term().nuisance(z)["cutpoints"], np.inf], y.astype(np.int64)
        return ordinal_losses(z, cuts[codes], cuts[codes + 1])

    def given_labels(self, y: Array) -> Array:
        return np.asarray(self.classes)[y.astype(np.int64)]

    @staticmethod
    def for_predicting(z: Array, cutpoints: Callable[[], Array]) -> Array:
        return cutpoints() - z.reshape(-1, 1)

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return classes[OrdinalLoss.predict_proba(z).argmax(axis=-1)]

    @staticmethod
    def predict_proba(z: Array) -> Array:
        ends = np.full((*z.shape[:-1], 1), np.inf)
        lower, upper = np.concatenate([-ends, z], axis=-1), np.concatenate([z, ends], axis=-1)
        with np.errstate(invalid="ignore"):
            return np.where(lower < upper, sigmoid(upper) * sigmoid(-lower) * -np.expm1(lower - upper), 0.0)
