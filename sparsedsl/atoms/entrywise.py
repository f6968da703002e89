"""Atoms that treat each entry by itself. Their arrays broadcast to the argument's shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from .base import Atom, Conic


def flat(values: Any, shape: Shape) -> Array:
    return np.broadcast_to(values, shape).ravel()


@dataclass(frozen=True, eq=False)
class Bounds(Atom):
    """The set lower <= x <= upper."""

    lower: Any
    upper: Any
    is_set = True

    @classmethod
    def zero_where(cls, fixed: Array) -> "Bounds":
        return cls(np.where(fixed, 0.0, -np.inf), np.where(fixed, 0.0, np.inf))

    def value(self, x: Array) -> float:
        return 0.0 if np.all((self.lower <= x) & (x <= self.upper)) else np.inf

    def excess(self, x: Array) -> float:
        return float(np.max(np.maximum(self.lower - x, x - self.upper), initial=0))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        lower, upper = flat(self.lower, shape), flat(self.upper, shape)
        fixed = lower == upper
        constraints = [x[fixed] == lower[fixed]] if fixed.any() else []
        for sign, bound in ((1, upper), (-1, lower)):
            if (side := np.isfinite(bound) & ~fixed).any():
                constraints.append(sign * x[side] <= sign * bound[side])
        return 0, constraints


@dataclass(frozen=True, eq=False)
class _Weighted(Atom):
    weights: Any

    def finite_and_fixed(self, shape: Shape) -> list[Atom]:
        fixed = np.isinf(self.weights)
        return [type(self)(np.where(fixed, 0.0, self.weights)), Bounds.zero_where(fixed)] if fixed.any() else [self]


class Magnitudes(_Weighted):
    """The sum of weights * abs(x)."""

    def value(self, x: Array) -> float:
        return float(np.sum(self.weights * np.abs(x)))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        weights = flat(self.weights, shape)
        used = np.flatnonzero(weights)
        return weights[used] @ cp.abs(x[used]) if len(used) else 0, []


class Squares(_Weighted):
    """The sum of weights * x^2 / 2."""

    def value(self, x: Array) -> float:
        return float(np.sum(self.weights * np.square(x))) / 2

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.sqrt(flat(self.weights, shape) / 2), x)), []


@dataclass(frozen=True, eq=False)
class Slopes(Atom):
    """The sum of weights * x."""

    weights: Any

    def value(self, x: Array) -> float:
        return float(np.sum(self.weights * x))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        return flat(self.weights, shape) @ x, []
