"""scikit-learn estimators for any sum of penalties. They need the `sklearn` extra."""

from ..errors import needing

with needing("sklearn"):
    from sklearn.utils.validation import validate_data  # noqa: F401

from .estimators import SparseClassifier, SparseClassifierCV, SparseRegressor, SparseRegressorCV

__all__ = ["SparseClassifier", "SparseClassifierCV", "SparseRegressor", "SparseRegressorCV"]
