"""Concave functions of the norms that a penalty adds up."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..atoms.calls import call_checked
from ..errors import ModelError
from . import formula
from .operand import Operand
from .scalars import Multiplier, Values
from .terms import Term, leaves


class Concave(Term):
    """For a term that is a sum of `a * t`, over norms t with weights a, the sum of `f(t, a)`.

    A subclass defines `f(t, a)` and its derivative in t, `slope(t, a)`, on arrays. f is concave, rises from
    `f(0, a) = 0`, and may be infinitely steep there. The term's multiplier is part of a, so lam goes inside.
    """

    def __init__(self, term: Term) -> None:
        name = type(self).__name__
        if not isinstance(term, Term):
            raise ModelError(f"{name} wraps a scaled penalty, as in {name}(lam * L1()), not {term!r}.")
        if type(self).f is Concave.f or type(self).slope is Concave.slope:
            raise ModelError(f"{name} must define f(self, t, a) and slope(self, t, a).")
        for _, own in leaves(term):
            if not hasattr(own, "atoms") or getattr(own, "is_set", False):
                raise self.refusal_of(own)
        self.wrapped_term = term

    def f(self, t: Array, a: Array) -> Array:
        """The penalty of norms t whose weights are a."""
        raise NotImplementedError

    def slope(self, t: Array, a: Array) -> Array:
        """The derivative of f in t."""
        raise NotImplementedError

    def refusal_of(self, term: Term) -> ModelError:
        return ModelError(
            f"{type(self).__name__} wraps a sum of norms: of entries, groups, differences or singular values. "
            f"{type(term).__name__} is none, so add it outside the wrapper."
        )

    def around(self, term: Term) -> "Concave":
        twin = copy.copy(self)
        twin.wrapped_term = term
        return twin

    def formula_given(self, default: Operand | None) -> formula.Formula:
        parts = {"f": formula.name(type(self).__name__), "x": self.wrapped_term.as_formula(default)}
        return formula.fill("<f>(<x>)", r"<f>\left(<x>\right)", **parts)


class Wrap(NamedTuple):
    """`outer * function(inner * penalty)`. Its methods take the norms' sizes t, and the penalty's own weights."""

    function: Concave
    outer: Multiplier
    inner: Multiplier

    def _call(self, method: str, t: Array, weights: Array, values: Values) -> Array:
        """A weight of 0 or inf stands for itself."""
        out = np.where(np.isinf(weights), np.inf, 0.0)
        a = self.inner.evaluate(values) * np.where(out, 0.0, weights)
        if (outer := self.outer.evaluate(values)) and (used := a > 0).any():
            with np.errstate(all="ignore"):
                out[used] = outer * call_checked(self.function, method, t[used].shape, t[used], a[used])
        return out

    def value(self, t: Array, weights: Array, values: Values) -> float:
        return float(self._call("f", t[t > 0], weights[t > 0], values).sum())

    def slopes(self, t: Array, weights: Array, values: Values) -> Array:
        if ((slopes := self._call("slope", t, weights, values)) < 0).any():
            raise ModelError(f"{type(self.function).__name__}.slope returned a negative number. f must not fall.")
        return slopes

    def curvatures(self, t: Array, weights: Array, values: Values) -> Array:
        """Minus the second derivative, where t is not 0."""
        live, out = t > 0, np.zeros(len(t))
        below, above = (self.slopes(t[live] * factor, weights[live], values) for factor in (1 - 1e-6, 1 + 1e-6))
        out[live] = np.maximum(below - above, 0.0) / (2e-6 * t[live])
        return out


def opened(total: Term) -> Iterator[tuple[Multiplier, Term, Wrap | None]]:
    """As `leaves`, with the penalties inside each wrapper in its place."""
    for outer, term in leaves(total):
        if isinstance(term, Concave):
            yield from ((outer * inner, own, Wrap(term, outer, inner)) for inner, own in leaves(term.wrapped_term))
        else:
            yield outer, term, None
