"""What the estimators that learn `components_` share."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import ModelError
from ..arrays import Array
from ..sklearn.base import Versioned
from ..storage.reading import check_in_memory


class Validating(Versioned):
    components_: Array

    def _validated(self, X: Any, *, reset: bool, **options: Any) -> Any:
        """X as float64. Without `reset`, it must have the columns that were fitted."""
        if not reset:
            check_is_fitted(self, "components_")
        check_in_memory(X, type(self).__name__)
        try:
            return validate_data(self, X, dtype=np.float64, reset=reset, **options)
        except ValueError as error:
            raise ModelError(str(error)) from None


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Validating):
    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
