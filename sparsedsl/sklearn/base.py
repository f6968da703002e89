"""What the estimators share: building the loss from scikit-learn's input, and predicting."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .. import (
    L1,
    Fit,
    GammaLoss,
    HingeLoss,
    HuberLoss,
    LogisticLoss,
    Loss,
    ModelError,
    MultinomialLoss,
    NegativeBinomialLoss,
    OrdinalLoss,
    PoissonLoss,
    QuantileLoss,
    SquaredHingeLoss,
    SquaredLoss,
    TweedieLoss,
)
from ..arrays import Array
from ..errors import check_version, some
from ..language.penalty import checked_unapplied
from ..language.terms import Term
from ..problem.predictor import has_offset, in_training_order
from ..storage.labels import Labels, aligned, as_frame, column_labels, in_order, ordered_levels
from ..storage.reading import as_array, as_design, as_finite, check_numeric, is_outside_memory
from ..storage.tensors import is_on_device, shared

LossMaker = Callable[..., Loss]
_STATE_VERSION = 3
SPARSE_FORMATS = ("csc", "csr")


class Versioned(BaseEstimator):
    """An estimator whose pickled state carries a version."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_state_version": _STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_version(self, state.pop("_state_version"), _STATE_VERSION)
        super().__setstate__(state)


class LinearModel(Versioned):
    _losses: ClassVar[Mapping[str, LossMaker]]
    penalty: Term | None
    loss: str | LossMaker
    fit_intercept: bool
    standardize: bool
    _columns: Labels = None  # where they are not all strings, which scikit-learn would keep
    _outputs: Labels = None
    _has_offset = False

    def _checked_penalty(self) -> Term:
        return checked_unapplied(L1() if self.penalty is None else self.penalty)

    def _check_loss(self) -> None:
        if not (self.loss in self._losses if isinstance(self.loss, str) else callable(self.loss)):
            raise ModelError(f"loss must be one of {some(self._losses)}, or a Loss class, not {self.loss!r}.")

    def loss_of(self, X: Any, y: Any, sample_weight: Any, least_rows: int = 1) -> Loss:
        self._check_loss()
        X, y, sample_weight = self._matched(X, y, sample_weight, is_first=True)
        if is_outside_memory(X):  # scikit-learn would load it, and the loss checks it anyway
            values = validate_data(self, y=y, multi_output=True)
            validate_data(self, X, skip_check_array=True)
        else:
            X, values = validate_data(
                self, X, y, accept_sparse=SPARSE_FORMATS, multi_output=True, ensure_min_samples=least_rows
            )
        weights = None if sample_weight is None else checked_weights(sample_weight, X.shape[0])
        make, values = self._read_targets(values, weights, y)
        has_named_outputs = values.ndim == 2 and as_frame(y, "y") is not None
        loss = make(
            X,
            y if has_named_outputs else values,
            sample_weight=weights,
            intercept=self.fit_intercept and not self._is_ordered(),
            standardize=self.standardize,
            feature_names=getattr(self, "feature_names_in_", None),
        )
        if self._columns is not None:
            loss.coef.axis_labels = self._columns, loss.coef.axis_labels[1]
        return loss

    def _matched(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> tuple[Any, Any, Any]:
        """Matched by label, with each other and with the first data, before scikit-learn takes them by position."""
        X, y, sample_weight = aligned({"X": X, "y": y, "sample_weight": sample_weight})
        if is_first:
            columns, self._outputs = column_labels(X, "X"), column_labels(y, "y")
            self._columns = None if all(isinstance(name, str) for name in columns or ()) else columns
        if not is_classifier(self):
            check_numeric(y, "y")
        y = in_order(y, "y", columns=self._outputs, reference="the fit")
        return *readable(self._matched_columns(X), y), sample_weight

    def _matched_columns(self, X: Any) -> Any:
        X = in_training_order(X, self._columns)
        check_numeric(X, "X")  # scikit-learn would take a category's label for its amount
        return X

    def _loss_maker(self) -> Any:
        return self._losses.get(self.loss) if isinstance(self.loss, str) else self.loss

    def _loss_class(self) -> Any:
        return getattr(make := self._loss_maker(), "func", make)

    def _is_ordered(self) -> bool:
        return getattr(self._loss_class(), "has_cutpoints", False)

    def _read_targets(self, y: Array, weights: Array | None, given: Any) -> tuple[LossMaker, Any]:
        return self._loss_maker(), y

    def _keep(self, fit: Fit, loss: Loss) -> Self:
        self._check_kind(loss)
        self._keep_point(fit.coef, fit.intercept, loss)
        self.fit_, self.n_iter_, self.dual_gap_ = fit, fit.iterations, fit.gap
        return self

    def _check_kind(self, loss: Loss) -> None:
        """Whether the loss is one for labels or for numbers, as the estimator is."""

    def _keep_point(self, coef: Array, intercept: Any, loss: Loss) -> None:
        self._loss_type, self.coef_, self.intercept_ = type(loss), coef.T.copy(), intercept + np.zeros(coef.shape[1:])
        self._has_offset = has_offset(loss)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        if self._has_offset:
            raise ModelError("This model's loss has an offset, so predict with fit_.predict(X, offset=...).")
        X, is_outside, coef = shared(self._matched_columns(X)), is_outside_memory(X), self.coef_.T
        X = validate_data(self, X, accept_sparse=SPARSE_FORMATS, reset=False, skip_check_array=is_outside)
        if is_outside or (isinstance(X, np.ndarray) and X.dtype != float):  # NumPy would widen all of it
            return as_design(X).times(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:]) + self.intercept_
        return X @ coef + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


def readable(X: Any, y: Any) -> tuple[Any, Any]:
    """With NumPy arrays in the place of tensors, but for an X on a device."""
    return shared(X), as_array(y, "y") if is_on_device(y) else shared(y)


def checked_weights(sample_weight: Any, rows: int) -> Array:
    weights = as_finite(sample_weight, "sample_weight")
    if weights.shape not in ((), (rows,)):
        raise ModelError(f"sample_weight has shape {weights.shape}, but there are {rows} rows. Give one weight a row.")
    if (weights < 0).any() or not weights.any():
        raise ModelError("sample_weight must not be negative, and at least one weight must be above zero.")
    return np.broadcast_to(weights, rows)


class Regressor(RegressorMixin, LinearModel):
    _losses: ClassVar = {
        "squared": SquaredLoss,
        "huber": HuberLoss,
        "quantile": QuantileLoss,
        "poisson": PoissonLoss,
        "gamma": GammaLoss,
        "tweedie": TweedieLoss,
        "negative_binomial": NegativeBinomialLoss,
    }

    def _check_kind(self, loss: Loss) -> None:
        if loss.classes is not None:
            raise ModelError(f"{type(loss).__name__} is a loss for labels. Use it in a SparseClassifier.")

    def predict(self, X: Any) -> Array:
        """`X @ coef_.T + intercept_`, or for counts and amounts its exponential."""
        z = self._scores(X)
        return self._loss_type.predict(z, None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, with labelled inputs matched by label."""
        return super().score(*self._matched(X, y, sample_weight, is_first=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._loss_class() in (
            PoissonLoss,
            GammaLoss,
            TweedieLoss,
            NegativeBinomialLoss,
        )
        return tags


def gives_probabilities(estimator: "Classifier") -> bool:
    return hasattr(estimator._loss_class(), "predict_proba")


class Classifier(ClassifierMixin, LinearModel):
    _losses: ClassVar = {
        "logistic": LogisticLoss,
        "hinge": HingeLoss,
        "squared_hinge": SquaredHingeLoss,
        "ordinal": OrdinalLoss,
    }

    def _read_targets(self, y: Array, weights: Array | None, given: Any) -> tuple[LossMaker, Any]:
        check_classification_targets(y)
        make = self._loss_maker()
        if y.shape[1:] not in ((), (1,)):
            if type_of_target(y) != "multilabel-indicator":
                raise ModelError("Several outputs must be columns of 0 and 1. For others, use MultiOutputClassifier.")
            return make, y
        y = column_or_1d(y, warn=True)
        classes = np.unique(y if weights is None else y[weights > 0])
        if len(classes) < 2:
            raise ModelError(f"A classifier needs two classes with weight, but y holds one class: {some(classes)}.")
        if self._is_ordered():  # scikit-learn's array has lost the order of the levels
            return make, y if ordered_levels(given, "y") is None else given
        # A class of no weight is as good as absent. Its rows take another's label, which spares a copy of X.
        y = np.where(np.isin(y, classes), y, classes[:1])
        return MultinomialLoss if make is LogisticLoss and len(classes) > 2 else make, y

    def _check_kind(self, loss: Loss) -> None:
        if loss.classes is None:
            raise ModelError(f"{type(loss).__name__} has no classes. Use it in a SparseRegressor.")

    def _keep_point(self, coef: Array, intercept: Any, loss: Loss) -> None:
        super()._keep_point(coef, intercept, loss)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        self._is_multilabel = coef.ndim == 2 and not loss.couples_outputs
        self._label_values: Any = loss.classes
        self.classes_ = np.arange(len(self.coef_)) if self._is_multilabel else np.unique(np.asarray(loss.classes))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fit_" in state and "_label_values" not in state:  # version 1
            self._label_values = self.fit_.classes

    def _keep(self, fit: Fit, loss: Loss) -> Self:
        self.__dict__.pop("cutpoints_", None)
        if loss.has_cutpoints:
            self.cutpoints_ = fit.cutpoints
        return super()._keep(fit, loss)

    def _margins(self, X: Any) -> Array:
        """What the loss predicts from."""
        z = self._scores(X)
        return self._loss_type.for_predicting(z[:, 0] if z.shape[1] == 1 else z, lambda: self.cutpoints_)

    def decision_function(self, X: Any) -> Array:
        """One score a row for two classes, in favour of `classes_[1]`; else one a class."""
        if not hasattr(self, "cutpoints_"):
            return self._margins(X)
        logs = np.log(self._probabilities(X).clip(1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def predict(self, X: Any) -> Array:
        """The class with the greatest score; for several outputs, one label each."""
        z = self._margins(X)
        return self._loss_type.predict(z, self._label_values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, with labelled inputs matched by label."""
        return super().score(*self._matched(X, y, sample_weight, is_first=False))

    @available_if(gives_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`; for several outputs, the probability that each is on."""
        return self._probabilities(X)

    def _probabilities(self, X: Any) -> Array:
        z = self._margins(X)
        probabilities = self._loss_type.predict_proba(z)  # type: ignore[attr-defined]
        return probabilities[..., 1] if self._is_multilabel else probabilities[:, np.argsort(self._label_values)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = not self._is_ordered()
        return tags
