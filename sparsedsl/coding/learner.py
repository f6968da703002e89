"""What the estimators that learn `components_` share."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import ModelError
from ..arrays import Array
from ..sklearn.base import Versioned
from ..storage.labels import column_labels, in_order
from ..storage.reading import check_in_memory, check_numeric


class Validating(Versioned):
    components_: Array
    _columns: list[Any] | None = None

    @property
    def _fitted_columns(self) -> list[Any] | None:
        """scikit-learn keeps only labels that are text."""
        return self._columns or list(getattr(self, "feature_names_in_", ())) or None

    def _validated(self, X: Any, *, reset: bool, **options: Any) -> Any:
        """X as float64. Without `reset`, it must have the columns that were fitted, and gets their order."""
        if not reset:
            check_is_fitted(self, "components_")
        check_in_memory(X, type(self).__name__)
        X = X if reset else in_order(X, "X", columns=self._fitted_columns, reference="the fit")
        check_numeric(X, "X")
        try:
            rows = validate_data(self, X, dtype=np.float64, reset=reset, **options)
        except ValueError as error:
            raise ModelError(str(error)) from None
        if reset:
            self._columns = column_labels(X, "X")
        return rows


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Validating):
    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
