"""What the estimators share: reading the tasks in any of their three forms, and predicting for them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, column_or_1d, validate_data

from .. import Loss, ModelError, Variable
from ..arrays import Array
from ..errors import some
from ..selection.notices import WarningOnce
from ..sklearn.base import Classifier, LinearModel, Regressor, checked_weights, gives_probabilities
from ..storage.labels import aligned, column_labels, in_order
from ..storage.reading import as_array, check_in_memory, check_numeric, distinct, is_missing
from .tasks import OwnDesigns, SharedDesign, Tasks


class MultiTaskModel(LinearModel):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> Self:
        """Fit the tasks, which come in one of three forms.

        - One X, and one column of y a task.
        - Lists of one X and one y a task; `sample_weight` is then a list too.
        - All the tasks' rows in one X and one y, with each row's task in `tasks`.
        """
        self._check_loss()
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ModelError(f"fit_intercept is True or False, not {self.fit_intercept!r}.")
        with WarningOnce() as notices:
            data = self._read(X, y, sample_weight, tasks)
            loss = data.loss(Variable((1, data.count)), np.ones((self.n_features_in_, 1)))
            self._check_kind(loss)
            self._loss_type = type(loss)
            coef, self.intercept_ = self._learn(data, notices.summaries)
        self.coef_ = coef.T.copy()
        return self

    def _learn(self, data: Tasks, doubts: list[str]) -> tuple[Array, Array]:
        """The coefficients, one column a task, and the intercepts. `doubts` end in one ConvergenceWarning."""
        raise NotImplementedError

    def _check_kind(self, loss: Loss) -> None:
        has_classes, name = loss.classes is not None, type(loss).__name__
        if has_classes != isinstance(self, Classifier):
            raise ModelError(f"{name} is a loss for {'a classifier' if has_classes else 'a regressor'}. Use it in one.")
        if loss.couples_outputs:
            raise ModelError(f"{name} ties its outputs together, so they cannot be tasks.")
        if loss.has_cutpoints:
            raise ModelError(f"{name} has cutpoints, and the tasks have none. With two labels, use loss='logistic'.")

    def _read(self, X: Any, y: Any, sample_weight: Any, tasks: Any) -> Tasks:
        names, source = column_labels(y, "y"), y
        columns = column_labels(X[0] if _is_one_a_task(X) else X, "X")
        self._columns = None if all(isinstance(name, str) for name in columns or ()) else columns
        if _is_one_a_task(X):
            y, sample_weight = _each_aligned(X, y, sample_weight)
            source = y[0] if isinstance(y, Sequence) and len(y) else None
            designs, tasks = self._designs(X, tasks, reset=True)
            y = _joined(y, designs, "y")
            sample_weight = None if sample_weight is None else _joined(sample_weight, designs, "sample_weight")
            X = sp.vstack(designs, format="csr") if any(map(sp.issparse, designs)) else np.vstack(designs)
            X, y = check_X_y(X, y, accept_sparse="csr")
        else:
            X, y, sample_weight, tasks = aligned({"X": X, "y": y, "sample_weight": sample_weight, "tasks": tasks})
            check_numeric(X, "X")
            check_in_memory(X, type(self).__name__)
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, multi_output=True)
        if not isinstance(self, Classifier):
            check_numeric(source, "y")
        X, y = sp.csr_array(X) if sp.issparse(X) else X, as_array(y, "y")
        weights = np.ones(len(y)) if sample_weight is None else checked_weights(sample_weight, len(y))
        if tasks is None:
            y, self.tasks_ = self._task_columns(y, weights, names, source)
            return SharedDesign(X, y, weights, self._loss_maker(), self.fit_intercept)
        if y.shape[1:] not in ((), (1,)):
            raise ModelError(f"With one design a task, y holds one value a row, not shape {y.shape}.")
        self.tasks_, codes = distinct(_task_labels(tasks, len(y)), tasks, "tasks")
        if not (totals := np.bincount(codes, weights)).all():
            raise ModelError(f"The tasks {some(self.tasks_[totals == 0])} have no row with weight. Drop them.")
        self._is_single = False
        values = self._values(y.ravel(), source)
        return OwnDesigns(X, values, weights, codes, self._loss_maker(), self.fit_intercept)

    def _task_columns(self, y: Array, weights: Array, names: Sequence[Any] | None, source: Any) -> tuple[Array, Array]:
        """The numbers of a shared design's tasks, one a column, and the tasks' labels. `source` is y as given."""
        self._is_single = y.ndim == 1
        values = self._values(y, source).reshape(len(y), -1)
        return values, np.arange(values.shape[1]) if names is None else np.array(names)

    def _values(self, y: Array, source: Any) -> Array:
        return y

    def _designs(self, X: Sequence[Any], tasks: Any, reset: bool) -> tuple[list[Any], Array]:
        """Each task's checked design, and the position of each row's task."""
        if tasks is not None:
            raise ModelError("X is a list of one design a task, so leave tasks= out.")
        for own in X:
            check_in_memory(own, type(self).__name__)
        columns = column_labels(X[0], "X")
        X = [self._matched_columns(in_order(own, "One task's X", None, columns, "the first")) for own in X]
        designs = [
            validate_data(
                self, own, accept_sparse="csr", dtype=float, reset=reset and not place, ensure_min_samples=int(reset)
            )
            for place, own in enumerate(X)
        ]
        return designs, np.repeat(np.arange(len(X)), [design.shape[0] for design in designs])

    def _for_tasks(self, X: Any, tasks: Any, link: Any) -> Any:
        """A function of z, in the form in which the tasks are asked for."""
        check_is_fitted(self, "coef_")
        if _is_one_a_task(X):
            if len(X) != len(self.tasks_):
                raise ModelError(f"X lists {len(X)} designs, but there are {len(self.tasks_)} tasks. Use tasks=.")
            designs = self._designs(X, tasks, reset=False)[0]
            return [link(own @ w + b, True) for own, w, b in zip(designs, self.coef_, self.intercept_, strict=True)]
        if tasks is None:
            z = self._scores(X)
            return link(z[:, 0] if self._is_single else z, False)
        X, tasks = aligned({"X": X, "tasks": tasks})
        X = self._matched_columns(X)
        check_in_memory(X, "Predicting with tasks=")
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        labels, place = _task_labels(tasks, X.shape[0]).tolist(), {t: i for i, t in enumerate(self.tasks_.tolist())}
        if unknown := [label for label in dict.fromkeys(labels) if label not in place]:
            raise ModelError(f"The tasks {some(unknown)} were not fitted. The known ones are {some(self.tasks_)}.")
        codes = np.array([place[label] for label in labels])
        products = sp.csr_array(X).multiply(self.coef_[codes]) if sp.issparse(X) else X * self.coef_[codes]
        return link(products.sum(axis=1) + self.intercept_[codes], True)

    def _mean_score(self, metric: Any, X: Any, y: Any, sample_weight: Any, tasks: Any) -> float:
        """Over all the rows of all the tasks."""
        if _is_one_a_task(X):
            y, sample_weight = _each_aligned(X, y, sample_weight)
        else:
            X, y, sample_weight, tasks = aligned({"X": X, "y": y, "sample_weight": sample_weight, "tasks": tasks})
        predicted = self.predict(X, tasks)
        if not isinstance(predicted, list) and predicted.ndim == 2:
            y = in_order(y, "y", columns=self.tasks_.tolist(), reference="the tasks")
        if isinstance(predicted, list):
            y = _joined(y, predicted, "y")
            sample_weight = None if sample_weight is None else _joined(sample_weight, predicted, "sample_weight")
            predicted = np.concatenate(predicted)
        return float(metric(y, predicted, sample_weight=sample_weight))


class MultiTaskRegressor(MultiTaskModel, Regressor):
    def predict(self, X: Any, tasks: Any = None) -> Any:
        """One column a task; with `tasks`, one value a row; for a list of one X a task, a list."""
        return self._for_tasks(X, tasks, lambda z, _: self._loss_type.predict(z, None))

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """R^2: the mean over y's columns, or with one design a task, that of all rows together."""
        return self._mean_score(r2_score, X, y, sample_weight, tasks)


class MultiTaskClassifier(MultiTaskModel, Classifier):
    """Each task has the same two labels. One column of more labels gives one task a class, against the rest."""

    classes_: Array
    _labels: Array | None  # the two that the tasks share, or None where each task is a class

    def _task_columns(self, y: Array, weights: Array, names: Sequence[Any] | None, source: Any) -> tuple[Array, Array]:
        if y.shape[1:] not in ((), (1,)):
            values, tasks = super()._task_columns(y, weights, names, source)
            if self.classes_.tolist() == [0, 1]:  # scikit-learn reads such a y as several classes a row
                self.classes_ = np.arange(len(tasks))
            return values, tasks
        check_classification_targets(y := column_or_1d(y, warn=True))
        if len(classes := distinct(y[weights > 0], source, "y")[0]) < 3:
            return super()._task_columns(np.where(weights > 0, y, classes[:1]), weights, names, source)
        self.classes_, self._labels, self._is_single = classes, None, False
        return (y[:, None] == classes).astype(float), classes

    def _values(self, y: Array, source: Any) -> Array:
        check_classification_targets(y.ravel())
        labels = distinct(y, source, "y")[0]
        if len(labels) != 2:
            count = "one class" if len(labels) == 1 else len(labels)
            raise ModelError(f"All the tasks must share two labels, but y holds {count}: {some(labels)}.")
        self.classes_ = self._labels = labels
        return (y == labels[1]).astype(float)

    def decision_function(self, X: Any, tasks: Any = None) -> Any:
        """Scores in favour of the greater label, in the form of `predict`; for more classes, one column a class."""
        return self._for_tasks(X, tasks, lambda z, _: z)

    def predict(self, X: Any, tasks: Any = None) -> Any:
        """One column of labels a task; with `tasks`, one label a row; for a list of one X a task, a list."""

        def labels(z: Array, is_own: bool) -> Array:
            if self._labels is not None:
                return self._labels[(z > 0).astype(int)]
            return z > 0 if is_own else self.classes_[z.argmax(axis=1)]

        return self._for_tasks(X, tasks, labels)

    @available_if(gives_probabilities)
    def predict_proba(self, X: Any, tasks: Any = None) -> Any:
        """One column for each of `classes_`; for several tasks a row, each one's probability of the greater label."""

        def probabilities(z: Array, _: bool) -> Array:
            both = self._loss_type.predict_proba(z)  # type: ignore[attr-defined]
            if z.ndim == 1:
                return both
            return both[..., 1] / (both[..., 1].sum(axis=1, keepdims=True) if self._labels is None else 1.0)

        return self._for_tasks(X, tasks, probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """The share of rows whose labels are all right."""
        return self._mean_score(_share_right, X, y, sample_weight, tasks)


def _share_right(y: Any, predicted: Array, sample_weight: Any) -> float:
    if predicted.ndim == 2:  # scikit-learn takes several labels a row only as 0 and 1
        y = as_array(y, "y") == predicted
        predicted = np.ones_like(y)
    return accuracy_score(y, predicted, sample_weight=sample_weight)


def _is_one_a_task(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2


def _each_aligned(X: Sequence[Any], y: Any, weights: Any) -> tuple[Any, Any]:
    """Each task's y and weights in the order of its X. Lists of another length are left to be refused."""
    if not all(
        isinstance(own, Sequence | np.ndarray) and len(own) == len(X) for own in (y, X if weights is None else weights)
    ):
        return y, weights
    tasks = zip(X, y, [None] * len(X) if weights is None else weights, strict=True)
    _, y, own = zip(
        *(aligned(dict(zip(("X", "y", "sample_weight"), task, strict=True))) for task in tasks), strict=True
    )
    return y, None if weights is None else own


def _joined(parts: Any, designs: Sequence[Any], what: str) -> Array:
    if not isinstance(parts, Sequence | np.ndarray) or len(parts) != len(designs):
        raise ModelError(f"X lists {len(designs)} designs, so {what} must be a list of as many arrays.")
    arrays = [as_array(part, what) for part in parts]
    for task, (array, design) in enumerate(zip(arrays, designs, strict=True)):
        if array.shape not in (design.shape[:1], (design.shape[0], 1)):
            raise ModelError(f"Task {task} has {design.shape[0]} rows, but its {what} has shape {array.shape}.")
    return np.concatenate([array.ravel() for array in arrays if array.size])


def _task_labels(tasks: Any, rows: int) -> Array:
    labels = as_array(tasks, "tasks")
    if labels.shape != (rows,):
        raise ModelError(f"tasks has shape {labels.shape}, but there are {rows} rows. Give each row its task's label.")
    if labels.dtype.kind in "fO" and any(map(is_missing, labels)):
        raise ModelError("tasks has a missing label. Drop such rows.")
    return labels
