"""Dual points that shrinking does not make feasible: beside a linear term, and for cones.

A linear term c stays as the dual point shrinks, so V moves towards -c. If that lies inside the dual balls it is an
*anchor*, and shrinking serves as ever. Otherwise the point is moved onto the balls and made orthogonal again, in turn,
until what is left is rounding error.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..atoms.cones import Cones
from ..form.form import Coupling, Form
from .dual_penalty import DualPenalty

_ROUNDING = 1e-11
_DEEPEST = 0.99  # the gauge past which an anchor is too near the edge to help


class Repair(NamedTuple):
    """V is to take these values on the entries that have `moved`."""

    theta: Array
    couplings: list[Array]
    V: Array
    moved: Array


class Tilt:
    """`parts` are the direct penalty, then the couplings'."""

    def __init__(self, form: Form, parts: Sequence[DualPenalty]) -> None:
        self.form, self.parts, self.slopes = form, parts, form.penalty.tilt
        self.is_strict = form.is_tilted or any(part.cones for part in parts)

    @cached_property
    def anchor(self) -> float:
        """The gauge of -c; inf if shrinking towards it is of no use."""
        if self.slopes is None:
            return 0.0
        direct, V = self.parts[0], -self.slopes
        if direct.infeasible(V).any() or any(
            o.atom.conjugate(np.take(V, o.positions) / o.weight) == np.inf for o in direct.not_norms
        ):
            return np.inf
        gauge = direct.gauge(V, np.zeros(V.shape), True, 0.0)
        return gauge if gauge < _DEEPEST else np.inf

    def shrink(self, gauge: float) -> float:
        """The factor that brings V, which has this gauge, into the balls. A gauge is convex."""
        return 1 / gauge if self.anchor == np.inf else (1 - self.anchor) / (gauge - self.anchor)

    def before_shrinking(self, V: Array, x: Array, shrink: float) -> tuple[Array, float]:
        """What `shrink` multiplies to give V; and what the bound loses if c has to shrink too, by a rounding error."""
        if self.slopes is None or shrink == 1:
            return V, 0.0
        if self.anchor < np.inf:
            return V - (1 / shrink - 1) * self.slopes, 0.0
        return V, (1 - shrink) * float(np.abs(self.slopes * x).sum()) if shrink >= 1 - 2 * _ROUNDING else np.inf

    def repair(self, theta: Array, duals: Sequence[Array], points: Sequence[Array]) -> Repair | None:
        """None if the point will do as it is."""
        form, triples = self.form, list(zip(self.parts, duals, points, strict=True))
        may_shrink = self.anchor < np.inf
        is_outside = [
            not part.is_in_cones(dual) or not (may_shrink or part.gauge(dual, point, True) <= 1 + _ROUNDING)
            for part, dual, point in triples
        ]
        is_infeasible = any(part.infeasible(dual).any() for part, dual, _ in triples[1:])
        if not (is_infeasible or any(is_outside)) and (may_shrink or form.loss.gauge(theta) <= 1 + _ROUNDING):
            return None
        couplings = []
        for coupling, (part, dual, point), flag in zip(form.couplings, triples[1:], is_outside[1:], strict=True):
            dual = _with_free_heads(coupling, part, dual * ~part.infeasible(dual))
            couplings.append(dual - part.excess(dual, point) if flag else dual)
        direct, V, x = triples[0]
        excess = direct.excess(V, x) if is_outside[0] else np.zeros(V.shape)
        moved = (excess != 0) | (direct.held(x) & is_outside[0])
        return Repair(theta if may_shrink else form.loss.admitted(theta), couplings, V - excess, moved)


def _with_free_heads(coupling: Coupling, part: DualPenalty, dual: Array) -> Array:
    """The dual of a constant bound acts on no variable, so it can be whatever its cone needs."""
    for placed in part.cones:
        if isinstance(placed.atom, Cones) and coupling.has_matrix:
            is_constant = np.take(np.diff(coupling.matrix.indptr) == 0, placed.positions)
            dual.flat[placed.positions] = placed.atom.covering(np.take(dual, placed.positions), is_constant)
    return dual
