"""The protocol that built-in penalties and users' own share."""

import copy
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.base import Atom
from ..atoms.opaque import Opaque
from ..errors import ModelError
from ..options import as_number
from ..storage.reading import as_finite
from ..structure.axis import Domain
from . import formula
from .concave import Concave, opened
from .expressions import Expression
from .formula import PRODUCT, TIGHT, Formula
from .operand import Operand
from .terms import Sum, Term, leaves


class Penalty(Term):
    """A convex function of one affine expression, or by default of the model's coefficients.

    A subclass defines `value(x)`, and may add:

    - `prox(v, step)`, the minimiser of `step * value(x) + |x - v|^2 / 2`, for the specialised solvers;
    - `dual_norm(v)`, `conjugate(v)` or `is_norm = True`, for a duality gap and `lambda_max`;
    - `to_cvxpy(x)`, an expression (for a set, a list of constraints), for `verify` and the fallback;
    - `to_program(program, x, shape, weight)`, which adds `weight` times the penalty of the rows x to a
      `sparsedsl.atoms.Program`, for the interior solver;
    - for a set, `lagrange_multiplier(dual)`, which `fit.dual` returns for the subgradient `dual`.

    Or it defines `atoms(domain)` alone, and gets all of these from the structure that it declares.
    `EntryPenalty`, `GroupPenalty` and `MaxPenalty` are bases for other kinds, and `check_penalty` tests any of them.
    """

    is_set = False
    """True for a penalty that is 0 inside a set and inf outside. It then binds at every multiplier."""

    is_norm = False
    """True for a norm. Its prox then gives its dual norm."""

    is_cone = False
    """True for a set that holds every positive multiple of its points."""

    is_entrywise = False
    """True if `to_program` adds no unknowns. "auto" may then prefer the interior solver."""

    is_nuclear = False
    """True for the nuclear norm, which has a solver of its own. A subclass must say so again."""

    notation: tuple[str, str] | None = None
    """How it prints, as text and as LaTeX, with `<x>` for the argument."""

    _x: Expression | None = None
    as_written: "Penalty | None" = None  # of which this is a copy at some parameters' values

    def __init__(self, x: Expression | None = None) -> None:
        if not isinstance(x, Expression | None):
            name = type(self).__name__
            if as_number(x) is not None:
                raise ModelError(f"{name} takes an expression, not a number. To scale it, write {x} * {name}(...).")
            raise ModelError(
                f"{name} takes a Variable or an affine expression, not a {type(x).__name__}. Pass options by keyword; "
                f"to evaluate it at an array, use value({name}(...), array)."
            )
        if x is not None and (x.is_data or not (x.parts and x.size)):
            raise ModelError(f"{type(self).__name__}({x}) applies to no variable. Check the expression's indices.")
        self._x = x
        if hasattr(self, "lagrange_multiplier"):
            self.uid = uuid.uuid4().int  # by which a fit knows it, after pickling too

    def __init_subclass__(cls) -> None:
        if "atoms" not in vars(cls) and cls.atoms is not Penalty.atoms and {"value", "prox"} & set(vars(cls)):
            raise TypeError(
                f"{cls.__name__} inherits declared atoms, so solvers would ignore its value and prox. "
                "Subclass Penalty itself, or override atoms."
            )

    @property
    def x(self) -> Expression | None:
        """The expression that was given, if any."""
        return self._x

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        """Structures from `sparsedsl.atoms` that add up to this penalty, on an argument of `domain.shape`."""
        if type(self).value is Penalty.value:
            raise ModelError(f"{type(self).__name__} must define value(self, x).")
        return [Opaque(self)]

    def value(self, x: Array) -> float:
        """The penalty of an array."""
        x = as_finite(x, "x")
        atoms = [piece for atom in self.atoms(Domain(x.shape)) for piece in atom.finite_and_fixed(x.shape)]
        return float(np.sum([atom.value(x) for atom in atoms]))

    def formula_given(self, default: Operand | None) -> Formula:
        argument = self._x if self._x is not None else default
        x = formula.name("w") if argument is None else argument.as_formula()
        if self.notation is None:
            return formula.fill("<f>(<x>)", r"<f>\left(<x>\right)", f=formula.name(type(self).__name__), x=x)
        return formula.fill(*self.notation, PRODUCT, x=x.bracketed(TIGHT))


def refuse_expression(structure: Any, call: str) -> None:
    """Catch an expression in the place of the structure that comes before it."""
    if isinstance(structure, Expression) and not structure.is_data:
        raise ModelError(f"The structure comes first, then the expression: write {call}.")


def checked_unapplied(penalty: Any) -> Term:
    if not isinstance(penalty, Term) or not all(isinstance(t, Penalty) and t.x is None for _, t, _ in opened(penalty)):
        raise ModelError(
            "penalty must be a sum of sparsedsl penalties without an expression, such as "
            f"L1() + 0.5 * GroupNorm(groups), not {penalty!r}."
        )
    return penalty


def applied_to(penalty: Any, x: Expression) -> Term:
    """A sum of penalties without an expression, with x as their expression."""
    copies: list[Any] = [(multiplier, copy.copy(term)) for multiplier, term in leaves(checked_unapplied(penalty))]
    for _, term in copies:
        if isinstance(term, Concave):
            term.wrapped_term = applied_to(term.wrapped_term, x)
        else:
            term._x = x
    return Sum(copies)


def at_level(penalty: Term, level: Any) -> Term:
    """The level times a sum of penalties. It goes inside concave wrappers."""
    terms = [
        (m, own.around(level * own.wrapped_term) if isinstance(own, Concave) else level * own)
        for m, own in leaves(penalty)
    ]
    return Sum(terms)
