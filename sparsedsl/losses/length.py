"""The 2-norm of a residual, as the solvers see it. The compiler makes it of `Norm(2, X @ w - y)`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms.base import Conic
from ..atoms.program import Program, Rows
from ..language.curvature import Curvature
from ..language.data_term import DataTerm
from .kinks import ROUNDING
from .squared import SquaredLoss


class Length(DataTerm):
    """`weight * |z - targets|`."""

    name, floor, is_one_block = "a residual's 2-norm", 0.0, True

    def __init__(self, targets: Array, weight: float) -> None:
        self.targets, self.weight, self.shape = targets, weight, (targets.shape[0], targets.shape[1])

    def has(self, method: str) -> bool:
        return method in ("prox", "conjugate", "to_cvxpy")

    def scaled(self, factor: float) -> "Length":
        return Length(self.targets, factor * self.weight)

    def squared(self, scale: float) -> DataTerm:
        """The quadratic with the same gradient wherever the residual has this length."""
        return SquaredLoss(None, self.targets).data_term().scaled(self.weight / scale)

    def length(self, z: Array) -> float:
        return float(np.sqrt(inner(residuals := z - self.targets, residuals)))

    def value(self, z: Array) -> float:
        return self.weight * self.length(z)

    def gradient(self, z: Array) -> Array:
        return (z - self.targets) * (self.weight / (self.length(z) or np.inf))

    def curvature(self, z: Array) -> Curvature:
        """A bound, which leaves out that the residual's own direction is flat."""
        return Curvature(np.full((self.shape[0], 1), self.weight / (self.length(z) or 1.0)))

    def metric(self, z: Array, theta: Array) -> Curvature:
        return self.curvature(z)

    def gauge(self, theta: Array) -> float:
        return max(float(np.sqrt(inner(theta, theta))) / (self.weight or 1e-300), 1.0)

    def admitted(self, theta: Array) -> Array:
        return theta / self.gauge(theta)

    def conjugate(self, theta: Array) -> float:
        return inner(theta, self.targets) if self.gauge(theta) <= 1 + ROUNDING else np.inf

    def evened(self, steps: Array) -> Array:
        return np.broadcast_to(steps.min(), steps.shape)

    def prox(self, v: Array, steps: Array) -> Array:
        return v - (v - self.targets) * min(float(np.min(steps)) * self.weight / (self.length(v) or 1.0), 1.0)

    def best_shift(self, z: Array) -> Array:
        return (self.targets - z).mean(axis=0)

    def write(self, program: Program, z: Rows) -> None:
        program.add_linear(bound := program.unknowns(1), self.weight)
        rows = sp.vstack([bound, z - program.constants(self.targets)], format="csr")
        program.require_balls(rows, np.array([rows.shape[0]]))

    def to_cvxpy(self, z: Any) -> Conic:
        import cvxpy as cp

        return self.weight * cp.norm(z - self.targets.ravel()), []
