"""Bounds on norms that are affine themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.base import Atom
from ..atoms.cones import Cones
from ..errors import ModelError
from ..language import formula
from ..language.expressions import Expression, as_expression
from ..language.functions import hstack
from ..language.operand import Operand
from ..language.penalty import Penalty
from ..options import as_number
from ..structure.axis import Domain


class NormCone(Penalty):
    """The set in which the norm of each row of x is at most its entry of `bound`. A vector is one row.

    `bound` is an affine expression, and `ord` is 1, 2 or inf. For one norm, `Norm(2, x) <= t` says the same.
    """

    is_set = True

    def __init__(self, x: Expression, bound: Any, *, ord: float = 2) -> None:
        x, bound, order = as_expression(x), as_expression(bound), as_number(ord)
        if order not in (1, 2, np.inf):
            raise ModelError(f"NormCone's ord is 1, 2 or numpy.inf, not {ord!r}. For another, write Norm(ord, x) <= t.")
        count = x.shape[0] if x.ndim > 1 else 1
        if bound.size not in (1, count):
            raise ModelError(f"{x} has {count} rows, but {bound} has {bound.size} entries. Give one bound a row.")
        super().__init__(hstack([bound.reshape(-1) + np.zeros(count), x.reshape(-1)]))
        self._count, self._ord = count, float(order)
        self._shape = x.shape[: x.ndim > 1]
        parts = {"x": x.as_formula(), "t": bound.as_formula(), "p": formula.number(self._ord)}
        self._text = formula.fill("[|<x>|_<p> <= <t>]", r"\left[\left\|<x>\right\|_{<p>} \le <t>\right]", **parts)

    def formula_given(self, default: Operand | None) -> formula.Formula:
        return self._text

    def lagrange_multiplier(self, dual: Array) -> Array:
        return -dual[: self._count].reshape(self._shape)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [Cones(np.full(self._count, domain.size // self._count - 1), self._ord)]
