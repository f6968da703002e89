"""A dual norm from the norm's prox alone. It runs both inside kernels and as plain Python."""

from typing import Any

import numpy as np

from ..arrays import Array
from .jit import dispatched, helper


@dispatched
def own_value(self: Any, x: Array) -> Any:
    """The norm. It may overwrite x."""
    return self.own_value(x)


@dispatched
def own_prox(self: Any, v: Array, step: float) -> None:
    """Replace v by its prox."""
    self.own_prox(v, step)


@helper
def dual_by_prox(norm: Any, v: Array) -> float:
    """An upper bound on the dual norm of a vector, within about 1e-11 of it; inf if the prox never reaches zero.

    Newton's steps rise towards the least t with prox(v, t) = 0, and only such a t is returned. A prox may leave a
    tiny u for ever. Then v - u lies in t times the dual ball, so t plus the dual norm of u is the bound.
    """
    rest, u = v, v.copy()
    total, unit, t, most, margin = 0.0, 1.0, 0.0, np.inf, 1e-15
    for _ in range(300):
        largest = _largest(u)
        if largest == 0.0:
            return total + unit * t
        if t == 0.0 or (margin > 1e-12 and largest < 1e-7):
            total, unit, t, most, margin = total + unit * t, unit * largest, 0.0, np.inf, 1e-15
            if total > 0.0 and unit < 1e-24 * _largest(v):
                return total
            rest = u / largest
            u = rest.copy()
        product = np.sum(u * rest)
        size = own_value(norm, u)
        if not size > 0.0 or t > most:
            break
        if product / size > t * (1 + margin):
            t = product / size * (1 + 1e-15)
        else:
            margin = min(16 * margin, 1.0)
            t *= 1 + margin
        most = min(most, 1e40 * t)
        u = rest.copy()
        own_prox(norm, u, t)
    return np.inf


@helper
def _largest(v: Array) -> float:
    return np.max(np.abs(v))
