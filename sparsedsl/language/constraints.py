"""Constraints."""

import uuid
from typing import Any

import numpy as np

from ..atoms import Bounds
from ..errors import ModelError
from ..options import as_number
from . import formula
from .formula import Formula, Printable
from .operand import Operand
from .scalars import Multiplier, Scalar


class Constraint(Printable):
    uid: int | None = None  # by which a fit knows its multiplier
    is_flipped = False  # whether its sides have changed places since it was written

    def __bool__(self) -> bool:
        raise TypeError(
            "A constraint has no truth value. Pass it to solve in a list, and write a <= x <= b as two constraints."
        )


class AffineConstraint(Constraint):
    """`left` is an expression, and `right` is another or an array in the same order."""

    def __init__(self, left: Any, relation: str, right: Any) -> None:
        self.left, self.relation, self.right, self.uid = left, relation, right, uuid.uuid4().int
        unreachable = {"<=": [-np.inf], ">=": [np.inf], "==": [-np.inf, np.inf]}[relation]
        if not isinstance(right, Operand) and (np.isnan(right).any() or np.isin(right, unreachable).any()):
            raise ModelError(f"The right side of {left} {relation} ... holds NaN, or an infinity out of reach.")

    def __bool__(self) -> bool:
        if self.relation == "==" and hasattr(self.left, "uid") and hasattr(self.right, "uid"):  # two variables
            return self.left.uid == self.right.uid
        return super().__bool__()

    def as_bounds(self) -> tuple[Any, Bounds]:
        """An expression, and the bounds that this constraint puts on it."""
        if isinstance(self.right, Operand):
            expression, bound = self.left - self.right, np.zeros(())
        else:
            expression, bound = self.left, self.right
            if bound.ndim and bound.shape != expression.shape:
                expression = self.left + np.zeros(bound.shape)
                expression.constant = None if self.left.constant is None else expression.constant
        lower = -np.inf if self.relation == "<=" else bound
        return expression, Bounds(lower, np.inf if self.relation == ">=" else bound)

    def as_formula(self) -> Formula:
        if isinstance(self.right, Operand):
            right = self.right.as_formula()
        else:
            right = formula.name("c") if self.right.ndim else formula.number(float(self.right))
        return formula.binary(self.left.as_formula(), self.relation, right)


class Between(AffineConstraint):
    """`abs(left) <= right`, in one set of rows. Its multiplier has a sign, as an equality's does."""

    def __init__(self, left: Any, right: Any) -> None:
        super().__init__(left, "<=", np.array(right, float))
        self.relation = "=="

    def as_bounds(self) -> tuple[Any, Bounds]:
        return self.left, Bounds(-self.right, self.right)

    def as_formula(self) -> Formula:
        return formula.binary(
            formula.fill("|<x>|", r"\left|<x>\right|", x=self.left.as_formula()), "<=", formula.name("c")
        )


class Budget(Constraint):
    """A sum of penalties and losses that is at most a bound."""

    def __init__(self, term: Any, bound: Any) -> None:
        limit = bound if isinstance(bound, Scalar) else as_number(bound)
        if limit is None or (isinstance(limit, float) and not np.isfinite(limit)):
            raise ModelError(
                f"The bound on {term} must be a finite number, a Parameter or a scalar expression, not {bound!r}."
            )
        self.term, self.bound, self.uid = term, Multiplier.of(limit), uuid.uuid4().int

    def as_formula(self) -> Formula:
        return formula.binary(self.term.as_formula(), "<=", self.bound.formula())
