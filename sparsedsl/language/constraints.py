"""Constraints."""

import uuid
from typing import TYPE_CHECKING, Any

import numpy as np

from ..atoms import Bounds
from ..errors import ModelError
from ..options import as_number
from ..storage.labels import labels_of
from ..storage.reading import as_real
from . import formula
from .expressions import Expression, Variable, as_expression, constant_expression, matched
from .formula import Formula, Printable
from .scalars import Multiplier, Scalar

if TYPE_CHECKING:
    from .terms import Term


class Constraint(Printable):
    uid: int | None = None  # by which a fit knows its multiplier
    is_flipped = False  # whether its sides have changed places since it was written

    def __bool__(self) -> bool:
        raise TypeError(
            "A constraint has no truth value. Pass it to solve in a list, and write a <= x <= b as two constraints."
        )


class AffineConstraint(Constraint):
    def __init__(self, left: Expression, relation: str, right: Any) -> None:
        self.left, self.relation, self.uid = left, relation, uuid.uuid4().int
        if isinstance(right, Printable):
            self.right: Any = as_expression(right)
        else:
            what = "A constraint's right side"
            self.right = as_real(right, what).astype(float)
            if (labels := labels_of(right, what))[0] is not None or labels[1] is not None:
                (left, bound), own, claims = matched([left, constant_expression(self.right, labels)])
                self.left = left.retitled(left.text).knowing(own if len(own) == left.ndim else (), claims)
                self.right = bound.value_at({})
            unreachable = {"<=": [-np.inf], ">=": [np.inf], "==": [-np.inf, np.inf]}[relation]
            if np.isnan(self.right).any() or np.isin(self.right, unreachable).any():
                raise ModelError(f"The right side of {left} {relation} ... holds NaN, or an infinity out of reach.")

    def __bool__(self) -> bool:
        if self.relation == "==" and isinstance(self.left, Variable) and isinstance(self.right, Variable):
            return self.left.uid == self.right.uid
        return super().__bool__()

    def as_bounds(self) -> tuple[Expression, Bounds]:
        """An expression, and the bounds that this constraint puts on it."""
        if isinstance(self.right, Expression):
            expression, bound = self.left - self.right, np.zeros(())
        else:
            expression, bound = self.left, self.right
            if bound.ndim and bound.shape != expression.shape:
                expression = self.left + np.zeros(bound.shape)
                expression.constant = None if self.left.constant is None else expression.constant
        lower = -np.inf if self.relation == "<=" else bound
        return expression, Bounds(lower, np.inf if self.relation == ">=" else bound)

    def as_formula(self) -> Formula:
        if isinstance(self.right, Expression):
            right = self.right.as_formula()
        else:
            right = formula.name("c") if self.right.ndim else formula.number(float(self.right))
        return formula.binary(self.left.as_formula(), self.relation, right)


class Between(AffineConstraint):
    """`abs(left) <= right`, in one set of rows. Its multiplier has a sign, as an equality's does."""

    def __init__(self, left: Expression, right: Any) -> None:
        super().__init__(left, "<=", right)
        self.relation = "=="

    def as_bounds(self) -> tuple[Expression, Bounds]:
        return self.left, Bounds(-self.right, self.right)

    def as_formula(self) -> Formula:
        return formula.binary(
            formula.fill("|<x>|", r"\left|<x>\right|", x=self.left.as_formula()), "<=", formula.name("c")
        )


class Budget(Constraint):
    """A sum of penalties and losses that is at most a bound."""

    def __init__(self, term: "Term", bound: Any) -> None:
        limit = bound if isinstance(bound, Scalar) else as_number(bound)
        if limit is None or (isinstance(limit, float) and not np.isfinite(limit)):
            raise ModelError(
                f"The bound on {term} must be a finite number, a Parameter or a scalar expression, not {bound!r}."
            )
        self.term, self.bound, self.uid = term, Multiplier.of(limit), uuid.uuid4().int

    def as_formula(self) -> Formula:
        return formula.binary(self.term.as_formula(), "<=", self.bound.formula())
