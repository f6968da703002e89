"""scikit-learn estimators for any sum of penalties. They need the `sklearn` extra."""

from .estimators import SparseClassifier, SparseClassifierCV, SparseRegressor, SparseRegressorCV

__all__ = ["SparseClassifier", "SparseClassifierCV", "SparseRegressor", "SparseRegressorCV"]
