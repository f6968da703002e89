"""Gaussian graphical models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..language import formula
from ..language.expressions import Expression, Variable
from ..language.log_det import LogDet
from ..language.loss import Loss, checked_weights, feature_labels, sample_weights
from ..language.operand import Operand
from ..size_limits import check_size
from ..storage.columns import are_constant, dense
from ..storage.labels import aligned, column_labels, in_order, row_index
from ..storage.reading import as_design, as_finite

_COPIES = 30  # of the precision matrix, in the model and a solve


class PrecisionLoss(Loss):
    """trace(S T) - logdet(T) over symmetric T, where S is X's covariance with the divisor n.

    Its `coef` is T, and a penalty with no expression sees T with a zero diagonal: `+ lam * L1()` is the graphical
    lasso. `T` may instead be any square affine expression, such as a sparse matrix less one of low rank.
    """

    predicts_rows, _responses = False, ()
    _covariance: Array | None = None  # where it was given, and there are no rows

    def __init__(
        self,
        X: Any,
        T: Expression | None = None,
        *,
        sample_weight: Any = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        X, sample_weight = aligned({"X": X, "sample_weight": sample_weight})
        design = as_design(X)
        design.check_copy("PrecisionLoss")
        self._set_up(design.shape[1], feature_labels(feature_names, design.labels, design.shape[1]), T)
        self.encoded_y = np.array(dense(design.columns(np.arange(design.shape[1]))), order="C")
        self.given_weights, self.row_labels = checked_weights(sample_weight, design.shape[0]), row_index(X, "X")
        means, deviations = design.moments(sample_weights(self) / sample_weights(self).sum())
        self._refuse_constant(are_constant(means, deviations, design.precision))

    @classmethod
    def from_covariance(cls, S: Any, T: Expression | None = None) -> "PrecisionLoss":
        """For a covariance or correlation matrix. With S = 0 and an expression T, it is -logdet(T)."""
        labels = column_labels(S, "S")
        matrix = np.array(as_finite(in_order(S, "S", labels, reference="its columns"), "S"), order="C")
        if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not matrix.size:
            raise ModelError(f"S must be a square matrix, not of shape {matrix.shape}. For data, use PrecisionLoss(X).")
        if T is None and np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
            raise ModelError("S is not symmetric, so it is no covariance matrix. For data, use PrecisionLoss(X).")
        loss = cls.__new__(cls)
        loss._set_up(len(matrix), labels, T)
        loss._covariance, loss.encoded_y, loss.given_weights = matrix, np.zeros((1, len(matrix))), None
        loss._refuse_constant(matrix.diagonal() <= 0)
        return loss

    def _set_up(self, order: int, labels: Any, T: Any) -> None:
        check_size("memory", 8 * _COPIES * order**2, f"A precision matrix of {order:,} variables", "Use fewer columns")
        self.takes_mean, self.is_standardized, self.own_coef, self.intercept = True, False, None, None
        if T is None:
            T = self.own_coef = Variable((order, order), "coef", symmetric=True)
            T.axis_labels, T.is_precision = (labels, labels), True
        elif not isinstance(T, Expression) or T.shape != (order, order):
            raise ModelError(f"T must be an expression of shape {(order, order)}, not {T!r}. PrecisionLoss takes no y.")
        self.linear_predictor, self._names = T, labels
        self.variable_labels = {
            own: (labels, labels) for own, _ in T.parts if own.shape == T.shape and own is not self.own_coef
        }

    def _refuse_constant(self, flags: Array) -> None:
        if self.own_coef is not None and flags.any():
            names = (column if self._names is None else self._names[column] for column in np.flatnonzero(flags))
            raise ModelError(f"The variable {some(names)} does not vary, so its precision is infinite. Leave it out.")

    @property
    def covariance(self) -> Array:
        """S."""
        if self._covariance is not None:
            return self._covariance
        weights = sample_weights(self) / sample_weights(self).sum()
        centred = (self.encoded_y - weights @ self.encoded_y) * np.sqrt(weights)[:, None]
        return centred.T @ centred

    def data_term(self) -> LogDet:
        S, is_symmetric = (
            self.covariance,
            all(own.is_symmetric and not chain for own, chain in self.linear_predictor.parts),
        )
        return LogDet(
            (S + S.T) / 2 if is_symmetric else S, 1.0 if self.takes_mean else float(sample_weights(self).sum())
        )

    def start_point(self) -> dict[Variable, Array]:
        if not isinstance(self.linear_predictor, Variable):
            return {}
        return {self.linear_predictor: np.diag(1 / self.data_term().variances)}

    def value(self, z: Array, y: Array) -> Array:
        """Of each row of data y, about their mean, at the precision matrix z."""
        centred = y - y.mean(axis=0)
        return np.sum(centred @ z * centred, axis=1) + LogDet(np.zeros(z.shape)).value(z)

    def formula_given(self, default: Operand | None) -> formula.Formula:
        T = self.linear_predictor.as_formula().bracketed(formula.TIGHT)
        return formula.fill("trace(S @ <T>) - logdet(<T>)", r"\mathrm{tr}(S <T>) - \log\det <T>", formula.SUM, T=T)
