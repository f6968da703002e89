"""Estimators for several tasks that share features. They need the `sklearn` extra."""

from ..errors import needing

with needing("sklearn"):
    from sklearn.utils.validation import validate_data  # noqa: F401

from .features import MTFLClassifier, MTFLRegressor
from .grouping import GOMTLClassifier, GOMTLRegressor

__all__ = ["GOMTLClassifier", "GOMTLRegressor", "MTFLClassifier", "MTFLRegressor"]
