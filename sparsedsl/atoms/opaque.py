"""A penalty that the compiler knows only through its methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, Shape, read_only
from ..errors import ModelError
from .base import Atom, Conic


def call_checked(owner: Any, method: str, shape: Shape | None, *arguments: Any) -> Array:
    """Call a method that a user may have written, and name it if it fails. It cannot change its arguments."""
    name, function = f"{type(owner).__name__}.{method}", getattr(owner, method)
    try:
        result = np.asarray(function(*(read_only(a) if isinstance(a, np.ndarray) else a for a in arguments)), float)
    except Exception as error:
        raise ModelError(f"{name} raised {type(error).__name__}: {error}") from error
    if shape is not None and result.shape != shape:
        raise ModelError(f"{name} returned shape {result.shape}, but it must return shape {shape}.")
    if np.isnan(result).any():
        raise ModelError(f"{name} returned NaN. It must return numbers, or inf outside its domain.")
    return result


def cvxpy_form(owner: Any, *arguments: Any) -> Any:
    name = type(owner).__name__
    function: Callable[..., Any] | None = getattr(owner, "to_cvxpy", None)
    if function is None:
        raise ModelError(f"{name} has no cvxpy form. Give it a to_cvxpy method.")
    try:
        return function(*arguments)
    except Exception as error:
        raise ModelError(f"{name}.to_cvxpy raised {type(error).__name__}: {error}") from error


class Opaque(Atom):
    def __init__(self, penalty: Any, name: str | None = None) -> None:
        self.penalty, self.name, self.is_set = penalty, name or type(penalty).__name__, penalty.is_set

    def has(self, method: str) -> bool:
        return getattr(self.penalty, method, None) is not None

    def value(self, x: Array) -> float:
        return float(call_checked(self.penalty, "value", (), x))

    def excess(self, x: Array) -> float:
        """How far x is from this set."""
        return float(np.abs(self.prox(x, 1.0) - x).max()) if self.has("prox") else 0.0

    def prox(self, v: Array, step: float) -> Array:
        return call_checked(self.penalty, "prox", v.shape, v, step)

    def dual_norm(self, v: Array) -> float:
        return float(call_checked(self.penalty, "dual_norm", (), v))

    def conjugate(self, v: Array) -> float:
        return float(call_checked(self.penalty, "conjugate", (), v))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        form = cvxpy_form(self.penalty, cp.reshape(x, shape, order="C"))
        return (0, list(form)) if isinstance(form, list | tuple) else (form, [])
