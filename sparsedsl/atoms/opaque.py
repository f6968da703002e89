"""A penalty that the compiler knows only through its methods."""

from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner
from ..errors import ModelError
from ..kernels.norm_root import dual_by_prox
from .base import Atom, Conic
from .calls import call_checked, call_named, cvxpy_form
from .program import NotWritable, Program, Rows


class Opaque(Atom):
    is_cone = False  # whether it is a set that holds all multiples of its points
    is_nuclear = False
    adds_unknowns = False  # whether it is a set that `write` gives one for each entry

    def __init__(self, penalty: Any, name: str | None = None) -> None:
        self.penalty, self.name, self.is_set = penalty, name or type(penalty).__name__, penalty.is_set
        self.is_cone = getattr(penalty, "is_cone", False)
        self.is_nuclear = vars(type(penalty)).get("is_nuclear", False)  # a subclass may mean something else

    def has(self, method: str) -> bool:
        if method == "dual_norm" and self.penalty.is_norm and self.has("prox"):
            return True
        return getattr(self.penalty, method, None) is not None

    def describe(self) -> str:
        return f"{self.name}, known by its methods"

    def label(self, method: str) -> str:
        """What the user wrote for it."""
        is_derived = method == "dual_norm" and getattr(self.penalty, method, None) is None
        return f"{self.name}.{'is_norm' if is_derived else method}"

    def value(self, x: Array) -> float:
        return float(call_checked(self.penalty, "value", (), x))

    def excess(self, x: Array) -> float:
        """How far x is from this set."""
        return float(np.abs(self.prox(x, 1.0) - x).max()) if self.has("prox") else 0.0

    def prox(self, v: Array, step: float) -> Array:
        return call_checked(self.penalty, "prox", v.shape, v, step, finite=True)

    def dual_norm(self, v: Array) -> float:
        if getattr(self.penalty, "dual_norm", None) is None:
            return self.dual_by_prox(v)
        return float(call_checked(self.penalty, "dual_norm", (), v))

    def dual_by_prox(self, v: Array) -> float:
        if not np.isfinite(v).all():
            return np.inf
        return self._finite_dual(dual_by_prox(_OnVectors(self, v.shape), v.ravel()), v)

    def _finite_dual(self, level: float, v: Array) -> float:
        if level == np.inf and np.abs(v).max() < 1e150:
            raise ModelError(
                f"{self.label('dual_norm')} is wrong, or else {self.label('prox')} is: a norm's prox is zero at every "
                "long enough step, and this one is not. Write a seminorm as a norm of a linear map, such as D @ w."
            )
        return level

    def conjugate(self, v: Array) -> float:
        return float(call_checked(self.penalty, "conjugate", (), v))

    def vanishes(self, shape: Shape) -> bool:
        """Whether it is known to be zero at a large enough multiplier: it is a norm, or has a norm's kink at zero."""
        if self.has("dual_norm") or self.is_set or not (self.has("conjugate") and self.has("prox")):
            return self.has("dual_norm")
        direction = np.random.default_rng(0).standard_normal(shape)
        for v in (direction, -direction):
            slope, nearer = (self.value(length * v) / length for length in (1e-8, 1e-11))
            if not 0 < slope < 2 * nearer < 3 * slope or self.prox(v, 1e6 * inner(v, v) / slope).any():
                return False
        return True

    def zero_level(self, v: Array) -> float:
        """The least step at which the prox of v is zero, from above, for an atom that `vanishes`."""
        if self.has("dual_norm") or not v.any():
            return self.dual_norm(v) if v.any() else 0.0
        low, high = 1e-60 * np.abs(v).max(), 1e60 * np.abs(v).max()
        for _ in range(50):
            middle = float(np.sqrt(low) * np.sqrt(high))
            low, high = (middle, high) if self.prox(v, middle).any() else (low, middle)
        return high

    def write(self, program: Program, x: Rows, shape: Shape, weight: Any) -> None:
        if not self.has("to_program"):
            raise NotWritable
        call_named(self.penalty, "to_program", program, x, shape, weight)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        form = cvxpy_form(self.penalty, cp.reshape(x, shape, order="C"), shape=())
        return (0, form) if isinstance(form, list) else (form, [])


class _OnVectors:
    """An atom, as `dual_by_prox` calls it."""

    def __init__(self, atom: Opaque, shape: Shape) -> None:
        self.atom, self.shape = atom, shape

    def own_value(self, x: Array) -> float:
        return self.atom.value(x.reshape(self.shape))

    def own_prox(self, v: Array, step: float) -> None:
        v[:] = self.atom.prox(v.reshape(self.shape), step).ravel()
