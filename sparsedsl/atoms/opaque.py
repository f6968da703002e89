"""A penalty that the compiler knows only through its methods."""

from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner, read_only
from ..errors import ModelError
from ..kernels.norm_root import dual_by_prox
from .base import Atom, Conic


def call_named(owner: Any, method: str, *arguments: Any) -> Any:
    """Call a method that a user may have written, and name it if it raises. It cannot change its arguments."""
    try:
        return getattr(owner, method)(*(read_only(a) if isinstance(a, np.ndarray) else a for a in arguments))
    except Exception as error:
        raise ModelError(f"{type(owner).__name__}.{method} raised {type(error).__name__}: {error}") from error


def call_checked(owner: Any, method: str, shape: Shape | None, *arguments: Any, finite: bool = False) -> Array:
    """With `finite`, it must not return inf either, unless it was given a point that has overflowed."""
    result = checked_result(owner, method, shape, call_named(owner, method, *arguments))
    if finite and np.isinf(result).any() and np.abs(arguments[0]).max() < 1e150:
        raise ModelError(f"{type(owner).__name__}.{method} returned inf. It must return finite numbers.")
    return result


def checked_result(owner: Any, method: str, shape: Shape | None, given: Any) -> Array:
    name = f"{type(owner).__name__}.{method}"
    if given is None:
        raise ModelError(f"{name} returned None. It must return its result, and not write to its arguments.")
    try:
        result = np.asarray(given)
        result = result.astype(float, casting="unsafe" if result.dtype == object else "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} returned a {type(given).__name__} that does not hold real numbers.") from error
    if shape is not None and result.shape != shape:
        raise ModelError(f"{name} returned shape {result.shape}, but it must return shape {shape}.")
    if np.isnan(result).any():
        raise ModelError(f"{name} returned NaN. It must return numbers, or inf outside its domain.")
    return result


def cvxpy_form(owner: Any, *arguments: Any, shape: Shape, method: str = "to_cvxpy") -> Any:
    """A convex expression of this shape; or for a set, a list of constraints."""
    import cvxpy as cp

    name = type(owner).__name__
    if getattr(owner, method, None) is None:
        raise ModelError(f"{name} has no cvxpy form. Give it a {method} method.")
    form = call_named(owner, method, *arguments)
    if getattr(owner, "is_set", False) or isinstance(form, list | tuple):
        form = list(form) if isinstance(form, list | tuple) else [form]
        if not all(isinstance(constraint, cp.Constraint) for constraint in form):
            raise ModelError(f"{name}.{method} must return a list of cvxpy constraints for a set, else an expression.")
        is_convex = all(constraint.is_dcp() for constraint in form)
    else:
        form = cp.Constant(form) if isinstance(form, int | float) else form
        if not isinstance(form, cp.Expression):
            raise ModelError(f"{name}.{method} must return a cvxpy expression, not a {type(form).__name__}.")
        if form.shape != shape and (shape or form.size != 1):
            raise ModelError(f"{name}.{method} returned shape {form.shape}, but it must return shape {shape}.")
        is_convex = form.is_convex()
    if not is_convex:
        raise ModelError(f"{name}.{method} gave a form that cvxpy cannot show to be convex. Write it in DCP atoms.")
    return form


class Opaque(Atom):
    def __init__(self, penalty: Any, name: str | None = None) -> None:
        self.penalty, self.name, self.is_set = penalty, name or type(penalty).__name__, penalty.is_set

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
