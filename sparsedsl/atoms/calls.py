"""Calling a method that a user may have written, and checking what it returns."""

from typing import Any

import numpy as np

from ..arrays import Array, Shape, read_only
from ..errors import ModelError
from .program import NotWritable


def call_named(owner: Any, method: str, *arguments: Any) -> Any:
    """Call a method that a user may have written, and name it if it raises. It cannot change its arguments."""
    try:
        return getattr(owner, method)(*(read_only(a) if isinstance(a, np.ndarray) else a for a in arguments))
    except NotWritable:
        raise
    except Exception as error:
        raise ModelError(f"{type(owner).__name__}.{method} raised {type(error).__name__}: {error}") from error


def call_checked(owner: Any, method: str, shape: Shape | None, *arguments: Any, finite: bool = False) -> Array:
    """With `finite`, it must not return inf either, and is not blamed for a point that has overflowed."""
    given = call_named(owner, method, *arguments)
    if not finite:
        return checked_result(owner, method, shape, given)
    result = _as_array(owner, method, shape, given)
    if np.isfinite(result).all() or not np.abs(arguments[0]).max(initial=0.0) < 1e150:
        return result
    checked_result(owner, method, shape, result)  # NaN has a message of its own
    raise ModelError(f"{type(owner).__name__}.{method} returned inf. It must return finite numbers.")


def checked_result(owner: Any, method: str, shape: Shape | None, given: Any) -> Array:
    if np.isnan(result := _as_array(owner, method, shape, given)).any():
        name = f"{type(owner).__name__}.{method}"
        raise ModelError(f"{name} returned NaN. It must return numbers, or inf outside its domain.")
    return result


def _as_array(owner: Any, method: str, shape: Shape | None, given: Any) -> Array:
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
