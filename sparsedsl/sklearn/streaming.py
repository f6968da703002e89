"""`partial_fit`: one batch of rows at a time."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import column_or_1d, validate_data

from .. import LogisticLoss, Loss, ModelError, MultinomialLoss
from ..arrays import Array
from ..errors import some
from ..options import non_negative
from ..problem.stream import STREAM_SOLVERS, Stream
from ..storage.labels import column_labels, in_order
from ..storage.reading import as_array, as_finite, check_in_memory
from .base import SPARSE_FORMATS, LinearModel, checked_weights

# Of an estimator that an earlier release fitted and stored, which did not count its rows.
_UNCOUNTED = {"rows": 1000, "weight": 1000.0}


class Streaming(LinearModel):
    alpha: float | None
    solver: str
    _stream: dict[str, Any]

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None, alpha: float | None = None) -> Self:
        """A batch that is refused leaves the model as it was."""
        penalty = non_negative("alpha", self.alpha if alpha is None else alpha) * self._checked_penalty()
        if self.solver not in ("auto", *STREAM_SOLVERS):
            raise ModelError(f"partial_fit takes solver='rda', 'sgd' or 'auto', which is RDA; not {self.solver!r}.")
        self._check_loss()
        check_in_memory(X, "partial_fit")
        is_first = not hasattr(self, "coef_")
        if not is_first and hasattr(self, "feature_names_in_"):  # scikit-learn would refuse another order
            X = in_order(X, "X", columns=list(self.feature_names_in_), reference="the earlier rows")
        X, y, sample_weight = self._matched(X, y, sample_weight, is_first)
        outputs = column_labels(y, "y")
        X, y = validate_data(self, X, y, accept_sparse=SPARSE_FORMATS, multi_output=True, reset=is_first)
        X = sp.csr_array(X) if sp.issparse(X) else X
        is_void = not is_first and sample_weight is not None and not as_finite(sample_weight, "sample_weight").any()
        weights = checked_weights(1.0 if sample_weight is None or is_void else sample_weight, X.shape[0])
        make, y, absent = self._batch_targets(y, classes, is_first)
        if len(absent):  # rows of no weight, so that the loss knows every class
            X = X[np.r_[np.arange(len(y)), np.zeros(len(absent), int)]]
            y, weights = np.concatenate([y, absent]), np.r_[weights, np.zeros(len(absent))]
        names = getattr(self, "feature_names_in_", None)
        loss = make(X, y, sample_weight=weights, intercept=self.fit_intercept, standardize=False, feature_names=names)
        self._check_kind(loss)
        features, own = loss.coef.axis_labels
        loss.coef.axis_labels = self._columns or features, outputs if outputs and y.ndim == 2 else own
        if not is_first and loss.coef.size != self.coef_.size:
            raise ModelError(f"y has shape {y.shape}, which is not the number of outputs so far. Use fit, or a clone.")
        if is_void:
            return self
        stream = Stream() if is_first else Stream(**getattr(self, "_stream", _UNCOUNTED))
        start = None if is_first else (self.coef_.T, self.intercept_)
        method = "rda" if self.solver == "auto" else self.solver
        stream, coef, intercept = stream.learn(X, loss, penalty, method, self.standardize, start)
        self._keep_point(coef, intercept, loss)
        self.__dict__.pop("fit_", None)  # it describes an earlier point
        self._stream, self.n_iter_, self.dual_gap_ = vars(stream), 1, np.inf
        return self

    def _batch_targets(self, y: Array, classes: Any, is_first: bool) -> tuple[Any, Array, Array]:
        """The maker of the loss, y, and a row of y for each label that it lacks."""
        return self._loss_maker(), y, y[:0]

    def _start_stream(self, loss: Loss) -> None:
        self._stream = vars(Stream.after_fit(loss))


class StreamingLabels(Streaming):
    classes_: Any
    _is_multilabel: bool
    _label_values: Array

    def _batch_targets(self, y: Array, classes: Any, is_first: bool) -> tuple[Any, Array, Array]:
        check_classification_targets(y)
        make, known = self._loss_maker(), self._known_classes(classes, is_first)
        if self._is_ordered():
            raise ModelError("partial_fit cannot learn cutpoints a batch at a time. Use fit.")
        is_multilabel = y.shape[1:] not in ((), (1,))
        if not is_first and is_multilabel != self._is_multilabel:
            raise ModelError(f"y has shape {y.shape}, which is not the number of outputs so far. Use fit, or a clone.")
        if is_multilabel:
            labels = np.array([0, 1]) if is_first else self._label_values
            if type_of_target(y) != "multilabel-indicator" or not np.isin(y, labels).all():
                raise ModelError("Several outputs must be columns of 0 and 1. For others, use MultiOutputClassifier.")
            return make, y, np.repeat(np.setdiff1d(labels, y)[:, None], y.shape[1], axis=1)
        y = column_or_1d(y, warn=True)
        place = {label: position for position, label in enumerate(known.tolist())}
        present, codes = np.unique(y, return_inverse=True)
        if strangers := [label for label in present.tolist() if label not in place]:
            raise ModelError(
                f"y holds {some(strangers)}, but the classes are {some(known)}. Give all of them on the first call."
            )
        places = np.array([place[label] for label in present.tolist()])
        make = MultinomialLoss if make is LogisticLoss and len(known) > 2 else make
        return make, known[places[codes]], np.delete(known, places)

    def _known_classes(self, classes: Any, is_first: bool) -> Array:
        if classes is None:
            if is_first:
                raise ModelError("classes must be passed on the first call to partial_fit: every label that will come.")
            return self.classes_
        given = np.unique(as_array(sorted(classes) if isinstance(classes, set) else classes, "classes"))
        if not is_first and not self._is_multilabel and not np.array_equal(given, self.classes_):
            raise ModelError(f"classes is {some(given)}, but was {some(self.classes_)} before. Use fit, or a clone.")
        return given
