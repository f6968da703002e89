"""The multinomial loss, with credit for classes that are related to the true one."""

from typing import Any

import numpy as np

from ..arrays import Array, inner, read_only
from ..atoms.base import Conic
from ..errors import ModelError, some
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from ..language.nonconvex import NonConvex
from ..storage.labels import column_labels, is_count, row_index
from ..storage.reading import as_finite
from .labels import negative_entropy, one_hot, read_labels
from .multinomial import MultinomialLoss, log_sum_exp, row_totals

_softmax = MultinomialLoss.predict_proba


class AugmentedMultinomialLoss(Loss):
    """-log(sum_r S[y, r] e^z[r] / sum_r c[r] e^z[r]), for S = `relatedness` and its columns' sums c.

    S has one row and one column a class, in sorted order; a data frame is matched by its labels. The loss is not
    convex. A solve descends from the multinomial solution, or from `warm_start`, and ends "stationary".
    """

    is_nonnegative = couples_outputs = True
    notation = (
        "log(sum(S) @ exp(<z>)) - log(S[y] @ exp(<z>))",
        r"\log \sum_{k,r} S_{kr} e^{<z>_r} - \log \sum_r S_{yr} e^{<z>_r}",
    )
    predict = staticmethod(MultinomialLoss.predict)
    predict_proba = staticmethod(_softmax)

    def __init__(self, X: Any, y: Any, relatedness: Any, **options: Any) -> None:
        super().__init__(X, y, **options)
        assert self.classes is not None
        matrix = _checked_relatedness(relatedness, self.classes)
        with np.errstate(divide="ignore"):
            self._log_related, self._log_totals = read_only(np.log(matrix)), read_only(np.log(matrix.sum(axis=0)))

    def encode(self, y: Any) -> Array:
        self.classes, codes = read_labels(y)
        return one_hot(self.classes, codes)

    def value(self, z: Array, y: Array) -> Array:
        z = z - z.max(axis=1, keepdims=True)
        return log_sum_exp(z + self._log_totals) - log_sum_exp(z + self._log_related[y.argmax(axis=1)])

    def gradient(self, z: Array, y: Array) -> Array:
        return _softmax(z + self._log_totals) - _softmax(z + self._log_related[y.argmax(axis=1)])

    def data_term(self) -> DataTerm:
        return _Augmented(self, self.encoded_y, self._row_weights())


class _Augmented(RowSum, NonConvex):
    """The second log-sum-exp lies above its tangents, so putting one in its place gives a convex upper bound."""

    def scaled(self, factor: float) -> RowSum:
        return _Augmented(self.loss, self.targets, factor * self.weights)

    @property
    def is_own_majoriser(self) -> bool:
        return np.isfinite(self.loss._log_related).sum() == self.shape[1]

    def first_guess(self) -> DataTerm:
        term = RowSum(MultinomialLoss(None, self.loss.classes), self.targets, self.weights)
        term.name = self.name
        return term

    def majoriser(self, z: Array) -> DataTerm:
        related, totals = self.loss._log_related[self.targets.argmax(axis=1)], self.loss._log_totals
        credit = _softmax(z + related)
        rest = negative_entropy(credit) + credit * np.where(credit > 0, totals - related, 0.0)
        return _Tangent(_SoftLabels(totals), credit, self.weights, inner(self.weights, rest.sum(axis=1)))


class _SoftLabels(Loss):
    """The cross-entropy from y, whose rows add up to 1, to softmax(z + shift). It is bound to no data."""

    is_nonnegative = couples_outputs = True

    def __init__(self, shift: Array) -> None:
        self._shift = shift

    def value(self, z: Array, y: Array) -> Array:
        z = z + self._shift
        return log_sum_exp(z - np.einsum("ik,ik->i", z, y)[:, None])

    def gradient(self, z: Array, y: Array) -> Array:
        slopes = _softmax(z + self._shift) - y
        return slopes - y * row_totals(slopes)[:, None]  # each row adds up to 0, however confident

    def curvature(self, z: Array, y: Array) -> tuple[Array, Array]:
        probabilities = _softmax(z + self._shift)
        return probabilities, probabilities

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, 1 - y

    def conjugate(self, u: Array, y: Array) -> Array:
        inside = row_totals(negative_entropy(u + y)) - u @ self._shift
        return np.where(np.abs(row_totals(u)) > 1e-12, np.inf, inside)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        z = z + np.broadcast_to(self._shift, y.shape)
        return cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(y, z), axis=1)


class _Tangent(RowSum):
    """With the constant that makes it touch the loss, so that a relative tolerance means the same for both."""

    def __init__(self, loss: Loss, targets: Array, weights: Array, constant: float) -> None:
        super().__init__(loss, targets, weights)
        self.name, self.constant = AugmentedMultinomialLoss.__name__, constant

    def scaled(self, factor: float) -> RowSum:
        return _Tangent(self.loss, self.targets, factor * self.weights, factor * self.constant)

    def value(self, z: Array) -> float:
        return super().value(z) + self.constant

    def conjugate(self, theta: Array) -> float:
        return super().conjugate(theta) - self.constant

    def to_cvxpy(self, z: Any) -> Conic:
        value, constraints = super().to_cvxpy(z)
        return value + self.constant, constraints


def _checked_relatedness(relatedness: Any, classes: Array) -> Array:
    if hasattr(relatedness, "nodes"):
        raise ModelError("relatedness is a matrix, not a graph. Pass semantic_relatedness(tree, kappa).")
    matrix, labels = as_finite(relatedness, "relatedness", "Give finite numbers."), classes.tolist()
    if (columns := column_labels(relatedness, "relatedness")) is not None:
        index = row_index(relatedness)
        rows = columns if index is None or is_count(index) else list(index)
        if len(rows) == len(matrix):
            matrix = matrix[_places(rows, labels)][:, _places(columns, labels)]
    elif matrix.shape == (len(labels),) * 2:
        matrix = matrix[np.ix_(_ranks(labels), _ranks(labels))]
    if matrix.shape != (len(labels),) * 2:
        raise ModelError(
            f"relatedness has shape {matrix.shape}, but y has {len(labels)} classes: {some(labels)}. Give one row and "
            "one column a class, in sorted order, or a data frame with the classes as labels."
        )
    if (matrix < 0).any() or not matrix.diagonal().all():
        raise ModelError("relatedness must not be negative, and its diagonal must be positive.")
    return matrix / matrix.max()


def _places(names: list[Any], labels: list[Any]) -> Any:
    """Where a frame has each class. If either side only counts, the frame is in sorted order already."""
    place = {name: position for position, name in enumerate(names)}
    if len(place) < len(names):
        raise ModelError("relatedness repeats a label. Give each class one row and one column.")
    if not (missing := [label for label in labels if label not in place]):
        return [place[label] for label in labels]
    if not (is_count(names) or (is_count(labels) and len(missing) == len(labels))):
        raise ModelError(f"relatedness lacks the classes {some(missing)}. To match them by position, pass an array.")
    return _ranks(labels) if len(names) == len(labels) else slice(None)


def _ranks(labels: list[Any]) -> Array:
    """In sorted order, which is not that of an ordered Categorical."""
    return np.argsort(sorted(range(len(labels)), key=labels.__getitem__))
