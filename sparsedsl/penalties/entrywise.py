"""Penalties and sets that treat each entry by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..atoms import Bounds, Magnitudes, Squares
from ..atoms.base import Atom
from ..errors import ModelError
from ..language import formula
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..structure.axis import Domain
from ..structure.weights import EntryValues


class L1(Penalty):
    """The sum of weights * abs(x): the lasso.

    `weights` is a scalar, an array of x's shape, one value a row, or a mapping or `Series` by name, in which a
    missing name has weight 1. A weight of 0 frees an entry, and inf fixes it at 0.
    """

    def __init__(self, x: Expression | None = None, *, weights: Any = 1) -> None:
        super().__init__(x)
        self._weights = EntryValues(weights, "L1's weights", 1.0)
        weighted = "sum_j d_j |<x>_j|", r"\sum_j d_j \left|<x>_j\right|"
        self.notation = ("|<x>|_1", r"\left\|<x>\right\|_1") if self._weights.scalar == 1 else weighted

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [Magnitudes(self._weights.match(domain))]


class Ridge(Penalty):
    """The sum of weights * x^2 / 2. It shrinks, and gives no zeros. `weights` is as for `L1`."""

    def __init__(self, x: Expression | None = None, *, weights: Any = 1) -> None:
        super().__init__(x)
        self._weights = EntryValues(weights, "Ridge's weights", 1.0)
        weighted = "sum_j d_j <x>_j^2 / 2", r"\tfrac12 \sum_j d_j <x>_j^2"
        self.notation = ("|<x>|^2 / 2", r"\tfrac12 \left\|<x>\right\|^2") if self._weights.scalar == 1 else weighted

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [Squares(self._weights.match(domain))]


class NonNegative(Penalty):
    """The set x >= 0."""

    is_set = True
    notation = "[<x> >= 0]", r"\left[<x> \ge 0\right]"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [Bounds(0.0, np.inf)]


class Box(Penalty):
    """The set lower <= x <= upper. Either side may be infinite, and takes any form of `L1`'s weights."""

    is_set = True

    def __init__(self, lower: Any, upper: Any, x: Expression | None = None) -> None:
        for bound in (lower, upper):
            refuse_expression(bound, "Box(lower, upper, x)")
        super().__init__(x)
        self._lower = EntryValues(lower, "Box's lower bounds (-inf for none)", -np.inf, signed=True)
        self._upper = EntryValues(upper, "Box's upper bounds (inf for none)", np.inf, signed=True)
        low, high = (
            formula.name(letter) if side.scalar is None else formula.number(side.scalar)
            for letter, side in (("l", self._lower), ("u", self._upper))
        )
        self.notation = f"[{low.text} <= <x> <= {high.text}]", rf"\left[{low.latex} \le <x> \le {high.latex}\right]"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        lower, upper = np.broadcast_arrays(self._lower.match(domain), self._upper.match(domain))
        if (empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            raise ModelError(
                f"Box has the lower bound {lower[empty][0]:g} with the upper bound {upper[empty][0]:g}, "
                "and no number lies between. Write Box(lower, upper)."
            )
        return [Bounds(lower, upper)]
