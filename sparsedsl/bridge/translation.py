"""A cvxpy problem's objective, constraints and variables' attributes, as ours."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.layout import plain_design
from ..errors import ModelError
from ..language.constraints import Constraint
from ..language.expressions import Variable
from ..language.linear_maps import Gather, Mix
from ..language.loss import Loss
from ..language.terms import Term, leaves
from ..storage.design import Ones
from .affine import Affine, Part, added, compact
from .atoms import is_euclidean, under_magnitudes
from .nodes import dense, kind, spread, unknown
from .reader import Reader
from .summands import Summands
from .terms import terms_of
from .walk import summands_of

_RELATIONS = {"inequality": "<=", "nonpos": "<=", "nonneg": ">=", "equality": "==", "zero": "=="}
_SIGNS = {"nonneg": 1.0, "pos": 1.0, "nonpos": -1.0, "neg": -1.0}
_MOST_BUDGETS = 20  # from one constraint; each has a price to search for


class Translation:
    def __init__(self, reader: Reader, objective: Any, constraints: Sequence[Any], variables: Sequence[Any]) -> None:
        self.reader = reader
        self.constraints: list[Constraint] = []
        self._nonnegative: dict[Variable, Array] = {}
        for variable in variables:
            self._add_attributes(variable)
        curved = [constraint for constraint in constraints if not self._add_affine(constraint)]
        self.constraints += [budget for constraint in curved for budget in self._budgets(constraint)]
        sign = -1.0 if kind(objective) == "maximize" else 1.0
        roots = [(objective.expr, np.full(objective.expr.shape, sign))]
        total = terms_of(summands_of(reader, roots), self._nonnegative)[0]
        if total is None:
            raise ModelError("The cvxpy objective is constant. sparsedsl minimises a sum of losses and penalties.")
        self.objective: Term = total
        _name_coefficients([total, *(c.term for c in self.constraints if hasattr(c, "term"))])

    def _add_attributes(self, variable: Any) -> None:
        own = Affine(variable.shape, (Part(self.reader.variables[variable.id]),))
        for name, value in variable.attributes.items():
            if value is None or value is False:
                continue
            if name in _SIGNS:
                self._add_bound(own.scaled(-_SIGNS[name]), "<=", np.zeros(()))
            elif name == "bounds":
                for sign, bound in zip((-1.0, 1.0), variable.bounds, strict=True):
                    if bound is not None:
                        limit = self.reader.array(bound, True) if hasattr(bound, "parameters") else dense(bound)
                        self._add_bound(own.scaled(sign), "<=", sign * np.broadcast_to(limit, own.shape).ravel())
            else:
                raise unknown(variable, f"It has the attribute {name}, and only signs and bounds are known")

    def _add_affine(self, constraint: Any) -> bool:
        """Whether it is affine, or a bound on magnitudes, which is two affine constraints."""
        reader, (left, right) = self.reader, _sides(constraint)
        relation = "==" if _RELATIONS[kind(constraint)] == "==" else "<="
        if not constraint.size:
            return True
        if all(side is None or reader.is_affine(side) for side in (left, right)):
            shape, limit, terms = constraint.shape, np.zeros(constraint.shape), []
            for side, sign in ((left, 1.0), (right, -1.0)):
                if side is not None and side.is_constant():
                    limit = limit - sign * reader.array(side, True)
                elif side is not None:
                    terms.append(reader.affine(side).scaled(sign))
            x = added(terms, shape)
            if x.parts:
                self._add_bound(x, relation, limit.ravel())
            elif not np.all(x.constant == limit.ravel() if relation == "==" else x.constant <= limit.ravel()):
                raise unknown(constraint, "It has no variable, and does not hold")
            return True
        if relation == "==":
            raise unknown(constraint, "An equality is convex only if both sides are affine")
        inner = _bounded_entries(left)
        if inner is None or not reader.is_affine(inner) or right is None or not reader.is_affine(right):
            return False
        x, bound = reader.affine(inner), reader.affine(right).broadcast(constraint.shape)
        x = x.reshaped(left.args[0].shape)
        if kind(left) == "abs":
            x = x.broadcast(constraint.shape)
        elif left.size == bound.size:
            bound = bound.gathered(spread(left, bound.positions))
        else:
            return False
        for sign in (1.0, -1.0):
            if (side := added([x.scaled(sign), bound.scaled(-1.0)], x.shape)).parts:
                self._add_bound(side, "<=", np.zeros(()))
            elif (side.constant > 0).any():
                raise unknown(constraint, "Its variables cancel, and it does not hold")
        return True

    def _add_bound(self, x: Affine, relation: str, limit: Array) -> None:
        limit = compact(limit - x.constant)
        if relation == "<=" and (limit == np.inf).all():
            return
        x, lead = Affine(x.shape, x.parts), x.lead
        if (lead.factor < 0).all():
            x, limit, relation = x.scaled(-1.0), 0.0 - limit, relation.replace("<", ">")
        start, last = lead.split()
        if relation == ">=" and len(x.parts) == 1 and not start and not isinstance(last, Mix):
            flags = self._nonnegative.setdefault(lead.variable, np.zeros(lead.variable.size, bool))
            entries = last.positions if isinstance(last, Gather) else np.arange(x.size)
            flags[entries[np.broadcast_to(limit >= 0, x.size)]] = True
        self.constraints.append(x.expression()._compared(relation, limit.reshape(x.shape) if limit.ndim else limit))

    def _budgets(self, constraint: Any) -> Iterator[Constraint]:
        if constraint.size > _MOST_BUDGETS:
            reason = f"It bounds {constraint.size:,} convex functions, and the limit is {_MOST_BUDGETS}"
            raise unknown(constraint, f"{reason}. Write one constraint for each")
        left, right = _sides(constraint)
        for entry in range(constraint.size):
            roots = []
            for side, sign in ((left, 1.0), (right, -1.0)):
                if side is not None:
                    place = np.broadcast_to(np.arange(side.size).reshape(side.shape), constraint.shape).flat[entry]
                    roots.append((side, sign * (np.arange(side.size) == place).reshape(side.shape)))
            term, constant = terms_of(self._ball(left, right) or summands_of(self.reader, roots), self._nonnegative)
            if term is None:
                raise unknown(constraint, "Its variables cancel. Leave it out")
            yield term <= -constant

    def _ball(self, left: Any, right: Any) -> list[Summands]:
        """`norm(X @ w - y) <= r` is a bound on a squared loss, which faster solvers take."""
        reader = self.reader
        if right is None or not is_euclidean(left) or left.size > 1 or right.size > 1:
            return []
        if not (right.is_constant() and reader.is_affine(left.args[0])):
            return []
        x, total = reader.affine(left.args[0]), Summands(None)
        if not (x.parts and x.lead.has_product and x.constant.any()) or (radius := reader.array(right).item()) < 0:
            return []
        total.add_square(x, np.ones(x.size), left)
        total.constant -= radius**2
        return [total]


def _sides(constraint: Any) -> tuple[Any, Any]:
    """The lesser side and the greater, with None for 0."""
    if kind(constraint) not in _RELATIONS:
        raise unknown(constraint, "The constraints that are known are ==, <= and >=")
    sides = (*constraint.args, None)[:2]
    return (sides[1], sides[0]) if _RELATIONS[kind(constraint)] == ">=" else (sides[0], sides[1])


def _bounded_entries(node: Any) -> Any:
    """x, in `abs(x)`, `norm_inf(x)` or `max(abs(x))`."""
    name = kind(node)
    if name == "max":
        return under_magnitudes(node.args[0])
    return node.args[0] if name in ("abs", "norm_inf") else None


def _name_coefficients(sums: list[Term]) -> None:
    """With one loss on `X @ w + b`, w is `fit.coef` and b is `fit.intercept`, as for a loss in short form."""
    losses = [term for total in sums for _, term in leaves(total) if isinstance(term, Loss)]
    if len(losses) != 1 or len(losses[0]._z._parts) != 2:
        return
    designs = [(variable, plain_design(chain, *losses[0]._targets.shape)) for variable, chain in losses[0]._z._parts]
    (coef, design), (intercept, ones) = sorted(designs, key=lambda pair: isinstance(pair[1], Ones))
    if isinstance(ones, Ones) and design is not None and not isinstance(design, Ones):
        losses[0]._coef, losses[0]._intercept = coef, intercept
