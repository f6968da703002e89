"""Estimators for several tasks that share features. They need the `sklearn` extra."""

from .features import MTFLClassifier, MTFLRegressor
from .grouping import GOMTLClassifier, GOMTLRegressor

__all__ = ["GOMTLClassifier", "GOMTLRegressor", "MTFLClassifier", "MTFLRegressor"]
