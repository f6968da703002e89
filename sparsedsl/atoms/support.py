"""The support function of a set that is known by its projection: the maximum of <a, u> over the set."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import EPS, Array, Shape, inner
from ..errors import ModelError
from ..options import as_number
from .base import Conic
from .calls import call_checked, cvxpy_form
from .opaque import Opaque

# Lengths of projected ascent steps, in radii. The first all but reaches the maximum, and the rest undo its rounding.
_STRIDES = 1e12, 1e8, 1e4, 1.0


class Support(Opaque):
    """Of vectors of this size. It has a dual norm only if its value is proven and the set has zero inside it."""

    def __init__(self, penalty: Any, size: int) -> None:
        super().__init__(penalty)
        self.size, self.radius = size, as_number(penalty.radius)
        if penalty.radius is not None and not (self.radius is not None and 0 < self.radius < np.inf):
            raise ModelError(f"{self.name}.radius must be a positive number or None, not {penalty.radius!r}.")
        self.is_exact = getattr(penalty, "maximum", None) is not None

    def has(self, method: str) -> bool:
        if method == "dual_norm":
            return (self.is_exact or self.radius is not None) and self.surrounds_zero
        return method == "prox" or (method == "to_cvxpy" and super().has("maximum_to_cvxpy"))

    def label(self, method: str) -> str:
        own = {"value": "maximum" if self.is_exact else "project", "to_cvxpy": "maximum_to_cvxpy"}
        return f"{self.name}.{own.get(method, 'project')}"

    def project(self, a: Array) -> Array:
        return call_checked(self.penalty, "project", a.shape, a, finite=True)

    @cached_property
    def _direction(self) -> Array:
        direction = np.random.default_rng(0).standard_normal(self.size)
        return direction / np.linalg.norm(direction)

    @cached_property
    def _reach(self) -> float:
        """About the set's radius."""
        for distance in 10.0 ** np.arange(-12, 41, 4):
            reach = max(self._length(self.project(sign * distance * self._direction)) for sign in (1, -1))
            if reach < 1e-3 * distance:
                return self.radius or reach or 1.0
        raise ModelError(f"{self.name}.project must project onto a bounded set, but it returned points of any length.")

    def _length(self, a: Array) -> float:
        length = float(np.sqrt(inner(a, a)))
        if self.radius is not None and length > self.radius * 1.001:
            raise ModelError(f"{self.name}.radius is {self.radius:g}, but project gave a point of length {length:g}.")
        return length

    @cached_property
    def surrounds_zero(self) -> bool:
        """If a plane through zero has the set on one side, one of two opposite points lies outside."""
        points = [sign * 1e-7 * self._reach * self._direction for sign in (1, -1)]
        return all(np.abs(self.project(a) - a).max() <= 1e-13 * np.abs(a).max() for a in points)

    def maximiser(self, u: Array) -> Array:
        """A projected step of length s from zero ends within radius^2 |u| / (2 s) of the maximum. Later ones gain."""
        a, direction = np.zeros(u.shape), u / (np.abs(u).max() or 1.0)
        direction /= np.sqrt(inner(direction, direction)) or 1.0
        for stride in _STRIDES:
            a = self.project(a + stride * self._reach * direction)
        self._length(a)
        return a

    def value(self, x: Array) -> float:
        """With a radius, it includes the most that the ascent can have missed."""
        u = x.ravel()
        if self.is_exact:
            return float(call_checked(self.penalty, "maximum", (), u))
        return inner(self.maximiser(u), u) + (self.radius or 0.0) * float(np.linalg.norm(u)) / (2 * _STRIDES[0])

    def prox(self, v: Array, step: float) -> Array:
        """Moreau's identity. Where the projection moves nothing, the zeros are exact."""
        if not step:
            return v.copy()
        a = v.ravel() / step
        outside = a - self.project(a)
        return (step * np.where(np.abs(outside) > 2 * EPS * np.abs(a), outside, 0.0)).reshape(v.shape)

    def dual_norm(self, v: Array) -> float:
        return self.dual_by_prox(v)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        return cvxpy_form(self.penalty, x, method="maximum_to_cvxpy", shape=()), []
