"""cvxpy's constraints and variables' attributes as ours, each with the way back to its multiplier."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..language.constraints import Between, Constraint
from ..language.expressions import Variable
from ..language.terms import Term
from ..penalties.cone import NormCone
from ..penalties.semidefinite import Semidefinite
from .affine import Affine, Part, added, compact
from .atoms import is_euclidean, rows_of, under_magnitudes
from .nodes import dense, kind, spread, unknown
from .reader import Reader
from .summands import Summands
from .terms import terms_of
from .walk import summands_of

DualOf = Callable[[Any], Any]  # from a Fit

_RELATIONS = {"inequality": "<=", "nonpos": "<=", "nonneg": ">=", "equality": "==", "zero": "=="}
_SIGNS = {"nonneg": 1.0, "pos": 1.0, "nonpos": -1.0, "neg": -1.0}
_MOST_BUDGETS = 20  # from one constraint; each has a price to search for


class Constraints:
    """`sets` are cones, which join the objective."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.constraints: list[Constraint] = []
        self.sets: list[Term] = []
        self.semidefinite: list[tuple[Variable | None, Term]] = []  # from attributes, which a logarithm may imply

    def add_attributes(self, variable: Any) -> None:
        own = Affine(variable.shape, (Part(ours := self.reader.variables[variable.id]),))
        for name, value in variable.attributes.items():
            if value is None or value is False or name == "symmetric":
                continue
            if name in _SIGNS:
                self._add_bound(own.scaled(-_SIGNS[name]), "<=", np.zeros(()))
            elif name == "bounds":
                for sign, bound in zip((-1.0, 1.0), variable.bounds, strict=True):
                    if bound is not None:
                        limit = self.reader.array(bound, True) if hasattr(bound, "parameters") else dense(bound)
                        self._add_bound(own.scaled(sign), "<=", sign * np.broadcast_to(limit, own.shape).ravel())
            elif name in ("PSD", "NSD") and variable.ndim == 2:
                self.semidefinite.append((ours, Semidefinite(ours)) if name == "PSD" else (None, Semidefinite(-ours)))
            elif name in ("complex", "imag", "hermitian"):
                raise unknown(variable, "It is complex. Write out its real and imaginary parts")
            else:
                remedy = "Only signs, bounds, symmetric, PSD and NSD are known, so write it in those or as constraints"
                raise unknown(variable, f"It has the attribute {name}. {remedy}")

    def add_all(self, constraints: Sequence[Any]) -> dict[int, DualOf]:
        return {own.id: self._add_set(own) or self._add_budgets(own) for own in constraints}

    def _add_set(self, constraint: Any) -> DualOf | None:
        """None if it bounds some function that is no norm of rows or entries."""
        reader, shape = self.reader, constraint.shape
        if kind(constraint) in ("soc", "psd"):
            return self._add_cone(constraint)
        left, right = _sides(constraint)
        if not constraint.size:
            return lambda fit: np.zeros(shape)
        if all(side is None or reader.is_affine(side) for side in (left, right)):
            return self._add_affine(constraint, left, right)
        if _RELATIONS[kind(constraint)] == "==":
            raise unknown(constraint, "An equality is convex only if both sides are affine. Write <= in its place")
        if left is None or right is None:
            return None
        if (
            kind(left) in ("maximum", "max")
            and _bounded_entries(left) is None
            and (kind(left) == "maximum" or left.size == 1)
        ):
            return self._add_each(constraint, [argument <= right for argument in left.args])
        if kind(right) in ("minimum", "min") and (kind(right) == "minimum" or right.size == 1):
            return self._add_each(constraint, [left <= argument for argument in right.args])
        if not reader.is_affine(right):
            return None
        if (inner := _bounded_entries(left)) is not None and reader.is_affine(inner):
            x = reader.affine(inner).reshaped(left.args[0].shape)
            return self._add_magnitudes(constraint, left, x, reader.affine(right).broadcast(shape))
        order = 1 if kind(left) == "norm1" else 2 if kind(left) == "pnorm" and is_euclidean(left) else None
        is_many = left.size == constraint.size > (_MOST_BUDGETS if right.is_constant() else 1)
        if not (order and is_many and reader.is_affine(left.args[0])):
            return None
        if not (rows := rows_of(left, reader.affine(left.args[0]))).parts:
            return None
        self.sets.append(cone := NormCone(rows.expression(), _bound(reader.affine(right).broadcast(shape)), ord=order))
        return lambda fit: fit.dual(cone).reshape(shape)

    def _add_affine(self, constraint: Any, left: Any, right: Any) -> DualOf:
        shape, relation = constraint.shape, "==" if _RELATIONS[kind(constraint)] == "==" else "<="
        limit, terms = np.zeros(shape), []
        for side, sign in ((left, 1.0), (right, -1.0)):
            if side is not None and side.is_constant():
                limit = limit - sign * self.reader.array(side, True)
            elif side is not None:
                terms.append(self.reader.affine(side).scaled(sign))
        if (x := added(terms, shape)).parts:
            return self._add_bound(x, relation, limit.ravel())
        if not np.all(x.constant == limit.ravel() if relation == "==" else x.constant <= limit.ravel()):
            raise unknown(constraint, "It has no variable, and does not hold")
        return lambda fit: np.zeros(shape)

    def _add_each(self, constraint: Any, parts: list[Any]) -> DualOf:
        """A bound on a maximum is one on each of its arguments, whose multipliers add up."""
        found, shape = self.add_all(parts), constraint.shape

        def dual(fit: Any) -> Any:
            duals = [found[part.id](fit) for part in parts]
            if constraint.size == 1:
                return np.full(shape, sum(map(np.sum, duals)))
            return sum(np.broadcast_to(own, shape) * np.size(own) / constraint.size for own in duals)

        return dual

    def _add_magnitudes(self, constraint: Any, left: Any, x: Affine, bound: Affine) -> DualOf | None:
        """For `abs(x)` or its maximum."""
        if kind(left) == "abs":
            x, owners = x.broadcast(constraint.shape), bound.positions
        elif left.size == bound.size:
            owners = spread(left, bound.positions)
        else:
            return None
        bound, sides = bound.gathered(owners), list[DualOf]()
        if x.parts and not bound.parts and (bound.constant >= 0).all():
            limit = bound.constant.reshape(x.shape) if bound.constant.ndim else bound.constant
            self.constraints.append(both := Between(x.expression(), limit))
            sides.append(lambda fit: np.abs(fit.dual(both)))
        for sign in () if sides else (1.0, -1.0):
            if (side := added([x.scaled(sign), bound.scaled(-1.0)], x.shape)).parts:
                sides.append(self._add_bound(side, "<=", np.zeros(())))
            elif (side.constant > 0).any():
                raise unknown(constraint, "Its variables cancel, and it does not hold")

        def dual(fit: Any) -> Any:
            total = sum((np.ravel(own(fit)) for own in sides), np.zeros(x.size))
            return np.bincount(owners.ravel(), total, constraint.size).reshape(constraint.shape)

        return dual

    def _add_cone(self, constraint: Any) -> DualOf:
        if not all(map(self.reader.is_affine, constraint.args)) or constraint.args[-1].ndim > 2:
            raise unknown(constraint, "It is known of affine vectors and matrices")
        *bounds, x = map(self.reader.affine, constraint.args)
        if not x.parts:
            raise unknown(constraint, "Its variables cancel. Leave it out")
        if not bounds:
            self.sets.append(definite := Semidefinite(x.expression()))
            return lambda fit: fit.dual(definite)
        (bound,), x = bounds, x.transposed() if constraint.axis == 0 else x
        self.sets.append(cone := NormCone(x.expression(), _bound(bound)))

        def dual(fit: Any) -> Array:
            heads, tails = np.split(-fit.duals_by_id[cone.uid], [bound.size])
            return np.column_stack([heads, tails.reshape(bound.size, -1)]).ravel()

        return dual

    def _add_bound(self, x: Affine, relation: str, limit: Array) -> DualOf:
        limit, sign, shape = compact(limit - x.constant), 1.0, x.shape
        if relation == "<=" and (limit == np.inf).all():
            return lambda fit: np.zeros(shape)
        x, lead = Affine(x.shape, x.parts), x.lead
        if (lead.factor < 0).all():
            x, limit, relation, sign = (
                x.scaled(-1.0),
                0.0 - limit,
                relation.replace("<", ">"),
                -1.0 if relation == "==" else 1.0,
            )
        self.constraints.append(
            own := x.expression().compared(relation, limit.reshape(x.shape) if limit.ndim else limit)
        )
        return lambda fit: sign * fit.dual(own)

    def _add_budgets(self, constraint: Any) -> DualOf:
        if constraint.size > _MOST_BUDGETS:
            reason = f"It bounds {constraint.size:,} convex functions, and the limit is {_MOST_BUDGETS}"
            raise unknown(constraint, f"{reason}. Write one constraint for each, or bound norms of rows")
        (left, right), budgets = _sides(constraint), []
        ball, factor = self._ball(left, right)
        for entry in range(constraint.size):
            roots = []
            for side, sign in ((left, 1.0), (right, -1.0)):
                if side is not None:
                    place = np.broadcast_to(np.arange(side.size).reshape(side.shape), constraint.shape).flat[entry]
                    roots.append((side, sign * (np.arange(side.size) == place).reshape(side.shape)))
            term, constant = terms_of(ball or summands_of(self.reader, roots))
            if term is None:
                raise unknown(constraint, "Its variables cancel. Leave it out")
            budgets.append(term <= -constant)
        self.constraints += budgets
        return lambda fit: factor * np.reshape([fit.dual(budget) for budget in budgets], constraint.shape)

    def _ball(self, left: Any, right: Any) -> tuple[list[Summands], float]:
        """`norm(X @ w - y) <= r` is a bound on a squared loss; with the norm's multiplier over the square's."""
        reader = self.reader
        if right is None or not is_euclidean(left) or left.size > 1 or right.size > 1:
            return [], 1.0
        if not (right.is_constant() and reader.is_affine(left.args[0])):
            return [], 1.0
        x, total = reader.affine(left.args[0]), Summands(None)
        if not (x.parts and x.lead.has_product and x.constant.any()) or (radius := reader.array(right).item()) <= 0:
            return [], 1.0
        total.add_square(x, np.ones(x.size), left)
        total.constant -= radius**2
        return [total], 2 * radius


def _bound(x: Affine) -> Any:
    return x.expression() if x.parts else np.full(x.size, x.constant)


def _sides(constraint: Any) -> tuple[Any, Any]:
    """The lesser side and the greater, with None for 0."""
    if kind(constraint) not in _RELATIONS:
        raise unknown(constraint, "The constraints that are known are ==, <=, >=, >> and SOC. Write it with those")
    sides = (*constraint.args, None)[:2]
    return (sides[1], sides[0]) if _RELATIONS[kind(constraint)] == ">=" else (sides[0], sides[1])


def _bounded_entries(node: Any) -> Any:
    """x, in `abs(x)`, `norm_inf(x)` or `max(abs(x))`."""
    name = kind(node)
    if name == "max":
        return under_magnitudes(node.args[0])
    return node.args[0] if name in ("abs", "norm_inf") else None
