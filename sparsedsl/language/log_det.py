"""The Gaussian likelihood of a precision matrix, as the solvers see it."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import EPS, Array, inner
from ..atoms.base import Conic
from .curvature import Curvature
from .data_term import DataTerm

_ROUNDING = 1e-11


def log_det(matrix: Array, least_pivot: float = 0.0) -> float:
    """Of a symmetric matrix; -inf unless it is positive definite."""
    from scipy.linalg.lapack import dpotrf

    factor, failure = dpotrf(matrix.T, clean=False)
    value = (
        -np.inf if failure or factor.diagonal().min() ** 2 < least_pivot else 2 * float(np.log(factor.diagonal()).sum())
    )
    return value if np.isfinite(value) else -np.inf


class LogDet(DataTerm):
    """`weight * (<S, Z> - logdet(Z))`, of the flat Z. The determinant is that of Z's symmetric part."""

    name, is_one_block, is_differentiable = "PrecisionLoss", True, True

    def __init__(self, S: Array, weight: float = 1.0) -> None:
        self.S, self.weight, self.shape = S, weight, (S.size, 1)

    def has(self, method: str) -> bool:
        return method in ("prox", "conjugate", "to_cvxpy")

    def scaled(self, factor: float) -> "LogDet":
        return self if factor == 1 else LogDet(self.S, factor * self.weight)

    @cached_property
    def variances(self) -> Array:
        diagonal = self.S.diagonal()
        return diagonal if diagonal.min() > 0 else np.full(len(diagonal), np.abs(self.S).max() or 1.0)

    def value(self, z: Array) -> float:
        Z = z.reshape(self.S.shape)
        return self.weight and self.weight * (inner(self.S, Z) - log_det((Z + Z.T) / 2))

    def gradient(self, z: Array) -> Array:
        Z = z.reshape(self.S.shape)
        return self.weight * (self.S - np.linalg.inv((Z + Z.T) / 2)).reshape(self.shape)

    def usual_curvature(self) -> Array:
        return (self.weight or 1.0) * np.outer(self.variances, self.variances).ravel()

    def curvature(self, z: Array) -> Curvature:
        """That of independent variables."""
        return Curvature(self.usual_curvature()[:, None])

    def metric(self, z: Array, theta: Array) -> Curvature:
        return self.curvature(z)

    def largest(self, z: Array) -> float:
        return float(np.abs(z.reshape(self.S.shape).diagonal() * self.variances).max())

    def steepness(self, theta: Array) -> float:
        """In the units of `largest`."""
        return 4 * self.weight * len(self.S)

    def conjugate(self, theta: Array) -> float:
        if not self.weight:
            return np.inf if theta.any() else 0.0
        W = self.S - theta.reshape(self.S.shape) / self.weight
        if not (np.abs(W - W.T) <= _ROUNDING * np.sqrt(np.outer(self.variances, self.variances))).all():
            return np.inf
        if not W.diagonal().min() > 0:
            return np.inf
        units = np.outer(roots := np.sqrt(W.diagonal()), roots)  # in which a pivot shows whether W is singular
        return -self.weight * (log_det((W + W.T) / 2 / units, 10 * EPS * len(W)) + 2 * np.log(roots).sum() + len(W))

    def admitted(self, theta: Array) -> Array:
        W = self.weight * self.S - theta.reshape(self.S.shape)
        return (self.weight * self.S - (W + W.T) / 2).reshape(self.shape)

    def evened(self, steps: Array) -> Array:
        """A prox takes steps that are equal once each variable has unit variance."""
        usual = self.usual_curvature()[:, None]
        return (steps * usual).min() / usual

    def prox(self, v: Array, steps: Array) -> Array:
        """`steps` is `evened`, or one step for all."""
        if not self.weight:
            return v.copy()
        steps = self.weight * np.broadcast_to(steps, self.shape).reshape(self.S.shape)
        units = np.outer(roots := steps.diagonal() ** 0.25, roots)
        ahead = (v.reshape(steps.shape) - steps * self.S) / units
        values, vectors = np.linalg.eigh((ahead + ahead.T) / 2)
        larger = (np.abs(values) + np.sqrt(values**2 + 4)) / 2
        vectors *= np.where(values > 0, larger, 1 / larger) ** 0.5
        return ((vectors @ vectors.T + (ahead - ahead.T) / 2) * units).reshape(self.shape)

    def to_cvxpy(self, z: Any) -> Conic:
        import cvxpy as cp

        Z = cp.reshape(z, self.S.shape, order="C")
        return self.weight * (self.S.ravel() @ z - cp.log_det((Z + Z.T) / 2)), []
