"""An objective and its constraints as a flat list of pieces, with every name resolved and checked."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..atoms import Bounds, Composed, GroupNorms, Squares
from ..atoms.base import Atom
from ..atoms.counts import Count
from ..atoms.entrywise import Slopes
from ..atoms.sparing import sparing
from ..atoms.sums import Norms, is_sum_of_norms
from ..errors import ModelError, some
from ..language.binding import Binding, data_parameters, holds_parameters
from ..language.claims import firm_claims
from ..language.concave import Wrap, opened
from ..language.constraints import AffineConstraint, Budget, Constraint
from ..language.data_term import DataTerm, RowSum
from ..language.expressions import Expression, Point, Variable, labels_along, only_picks
from ..language.linear_maps import Gather, Mix, Product, Stencilled, through
from ..language.loss import Loss, sample_weights
from ..language.penalty import Penalty
from ..language.scalars import Multiplier, Parameter, Sweep, Values, parameter_values
from ..language.terms import Linear, Sum, Term, as_term, leaves
from ..storage.design import Design
from ..storage.labels import Labels, is_count, leading
from ..storage.views import Subset
from ..structure.axis import Domain
from ..structure.stencils import LazyMatrix
from ..structure.whitening import Whitening


@dataclass(frozen=True, eq=False)
class Piece:
    """`multiplier * function(expression)`. In a budget, it is also scaled by that budget's `price`."""

    function: Any  # an Atom or a DataTerm
    expression: Expression
    source: Term | Constraint
    multiplier: Multiplier
    price: Parameter | None = None
    wrap: Wrap | None = None  # the concave function of its norms. `multiplier` is that of the unwrapped term

    @property
    def is_set(self) -> bool:
        return isinstance(self.function, Atom) and self.function.is_set

    @property
    def sees_scale(self) -> bool:
        """Penalties see standardised coefficients; losses, linear terms, sets and constraints see the original ones."""
        is_penalty = isinstance(self.function, Atom) and not (self.is_set or isinstance(self.function, Slopes))
        return is_penalty and whitening_of(self) is None

    def argument(self, point: Point) -> Array:
        expression = self.expression
        if self.sees_scale and any(variable.column_scale is not None for variable, _ in expression.parts):
            (variable, chain), *rest = expression.parts
            if not rest and len(chain) == 1 and isinstance(chain[0], Gather) and expression.constant is None:
                assert variable.column_scale is not None
                rows = chain[0].positions // (variable.size // variable.shape[0])  # it may be one of many groups
                return expression.value_at(point) * variable.column_scale[rows].reshape(expression.shape)
            point = {variable: standardised(variable, point[variable]) for variable, _ in expression.parts}
        value = expression.value_at(point)
        return value.reshape(self.function.shape) if isinstance(self.function, DataTerm) else value


def whitening_of(piece: Piece) -> Whitening | None:
    """Of a piece on orthonormalised groups, which has no use for standardising."""
    parts = piece.expression.parts
    stencil = getattr(parts[0][1][-1], "stencil", None) if parts and parts[0][1] else None
    return stencil if isinstance(stencil, Whitening) else None


def unwhitened(piece: Piece) -> Piece:
    """With the same groups, of the coefficients themselves."""
    if (whitening := whitening_of(piece)) is None or not isinstance(piece.function, GroupNorms):
        return piece
    ((variable, chain),) = piece.expression.parts
    x = Expression(whitening.array_shape, ((variable, chain[:-1]),), None, piece.expression.as_formula())
    return replace(
        piece, function=replace(piece.function, sets=whitening.groups), expression=x if chain[:-1] else variable
    )


def unwrapped(atom: Atom, expression: Expression) -> tuple[Atom, Expression]:
    """The same function, with any linear map moved from the atom into the expression."""
    while isinstance(atom, Composed):
        expression = expression.mapped(_step_of(atom.matrix), atom.shape, expression.as_formula())
        atom = atom.atom
    return atom, expression


def _step_of(matrix: Any) -> Gather | Mix:
    if isinstance(matrix, LazyMatrix):
        return Stencilled(matrix)
    matrix = sp.csr_array(matrix)
    picks = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    return Gather(matrix.indices.astype(np.int64), matrix.shape[1]) if picks else Mix(matrix)


def as_seen(expression: Expression) -> Expression:
    """Flattened, and of the standardised values that a penalty sees and a constraint does not."""
    parts = []
    for variable, chain in expression.parts:
        if variable.column_scale is not None:
            chain = (Mix(sp.diags_array(standardised(variable, np.ones(variable.shape)).ravel(), format="csr")), *chain)
        parts.append((variable, chain))
    return Expression((expression.size,), tuple(parts), expression.constant, expression.as_formula())


def standardised(variable: Variable, value: Array) -> Array:
    return value if variable.column_scale is None else (value.T * variable.column_scale).T


class Model:
    """`spare` stands in for a penalty's missing expression in a model with no variable of its own.

    The parameters in `data` stand for data, and have the values that are `given`, or else stand-ins.
    """

    is_unwrapped = False  # whether its concave wrappers are ignored
    is_resampled = False  # whether its pieces weigh the rows otherwise than its losses do, as in a fold

    def __init__(
        self,
        objective: Term | Expression,
        constraints: Iterable[Constraint] = (),
        spare: Variable | None = None,
        given: Values | None = None,
    ) -> None:
        self.objective, self.constraints = self.written = (
            _checked_objective(objective),
            _checked_constraints(constraints),
        )
        self.data, self.is_given = data_parameters(*self.written), given is not None
        if self.data:
            binding = Binding(given or {}, self.data)
            self.objective, self.constraints = (
                binding.total(self.objective),
                list(map(binding.constraint, self.constraints)),
            )
        self.budgets = {Parameter("price"): c for c in self.constraints if isinstance(c, Budget)}
        sums = [(None, self.objective), *((price, budget.term) for price, budget in self.budgets.items())]
        found = [(price, *own) for price, total in sums for own in opened(total)]
        terms, wraps = [own[:3] for own in found], [own[3] for own in found]
        affine = [(*c.as_bounds(), c) for c in self.constraints if isinstance(c, AffineConstraint)]
        self.losses = list({id(term): term for _, _, term in terms if isinstance(term, Loss)}.values())
        arguments = [
            term.linear_predictor if isinstance(term, Loss) else getattr(term, "x", None) for _, _, term in terms
        ]
        expressions = [e for e in arguments if e is not None] + [expression for expression, _, _ in affine]
        self.variables = list(dict.fromkeys(variable for e in expressions for variable, _ in e.parts))
        if not self.variables and spare is not None:
            self.variables = [spare]
        coefs = [loss.own_coef for loss in self.losses if loss.own_coef is not None]
        self.main = coefs[0] if len(coefs) == 1 else self.variables[0] if len(self.variables) == 1 else None
        self.labels = _names_of(self.variables, self.losses, expressions)
        self._claims = firm_claims(self.labels) if any(e.claims for e in expressions) else {}
        self.pieces = [_wrapped(piece, own[3]) for own in found for piece in self._pieces_of(*own[:3])]
        self.pieces += [Piece(bounds, self._settled(x), source, Multiplier()) for x, bounds, source in affine]
        # A bound on a count has no price. Its key only tells its piece from the objective's.
        self.counts = {p.price: self.budgets.pop(p.price) for p in self.pieces if p.price and self._is_bounded_count(p)}
        self._equate_zero_budgets()
        if not self.variables:
            raise ModelError("The model has no variable. Give a loss some data, or a penalty a Variable.")
        written = [m for _, m, _ in terms] + [m for wrap in wraps if wrap for m in (wrap.outer, wrap.inner)]
        self.multipliers = list({(m.key, m.factor > 0): m for m in written}.values())
        multipliers = self.multipliers + [c.bound for c in self.constraints if isinstance(c, Budget)]
        scaling = [p for m in multipliers if m.symbol is not None for p in m.symbol.parameters]
        self.parameters = list(dict.fromkeys(scaling + self.data))

    def with_responses(self, values: Values) -> "Model | None":
        """None unless the parameters stand for nothing but the y of losses in the objective, and there is no other."""
        if not self._only_responses_vary:
            return None
        twin, binding = copy.copy(self), Binding(values, self.data)
        twin.is_given, twin.objective = True, binding.total(self.written[0])
        new: dict[int, Any] = {
            id(old): own for (_, old), (_, own) in zip(leaves(self.objective), leaves(twin.objective), strict=True)
        }
        twin.losses = [new[id(loss)] for loss in self.losses]
        twin.pieces = [
            replace(p, function=own.data_term(), source=own) if isinstance(own := new.get(id(p.source)), Loss) else p
            for p in self.pieces
        ]
        return twin

    @cached_property
    def _only_responses_vary(self) -> bool:
        objective, constraints = self.written
        others = [term.linear_predictor if isinstance(term, Loss) else term for _, term, _ in opened(objective)]
        bounded = [term for own in constraints if isinstance(own, Budget) for _, term in leaves(own.term)]
        if any(isinstance(term, Loss | Linear) for term in (*others, *bounded)):
            return False
        return not any(map(holds_parameters, (*others, *bounded, *constraints)))

    def argument_of(self, term: Penalty) -> Expression:
        """The expression that a penalty applies to, in the order of the variables' names."""
        if term.x is None:
            coef = self.default(f"{type(term).__name__}(...) names no expression")
            return coef.scaled(1 - np.eye(coef.shape[0]), coef.as_formula()) if coef.is_precision else coef
        return self._settled(term.x.in_order_of(self.labels))

    def in_order(self, expression: Expression) -> Expression:
        """Any expression, reading the variables in this model's order."""
        if not expression.claims:
            return expression
        x = expression.in_order_of(self.labels)
        return x.settled(x.claims, firm_claims(self.labels) | self._claims)

    def _settled(self, expression: Expression) -> Expression:
        return expression.settled(expression.claims, self._claims)

    def _pieces_of(self, price: Parameter | None, multiplier: Multiplier, term: Term) -> list[Piece]:
        if isinstance(term, Loss):
            return [Piece(term.data_term(), self._settled(term.linear_predictor), term, multiplier, price)]
        if isinstance(term, Linear):
            return [Piece(Slopes(1.0), self._settled(term.x.in_order_of(self.labels)), term, multiplier, price)]
        assert isinstance(term, Penalty)
        expression = self.argument_of(term)
        domain = self.domain_of(term, expression)
        declared: Iterable[Any] = term.atoms(domain)
        if domain.unpenalized is not None:
            spared = np.broadcast_to(domain.unpenalized, domain.shape[::-1]).T
            declared = filter(None, (sparing(atom, spared) for atom in declared))
        atoms = [piece for atom in declared for piece in atom.finite_and_fixed(expression.shape)]
        return [Piece(*unwrapped(atom, expression), term, multiplier, None if atom.is_set else price) for atom in atoms]

    def _is_bounded_count(self, piece: Piece) -> bool:
        budget = self.budgets.get(piece.price) if piece.price and isinstance(piece.function, Count) else None
        return budget is not None and budget.term is piece.source

    def _equate_zero_budgets(self) -> None:
        """Squares that add up to at most 0 are equalities, which no finite price would enforce."""
        for price, budget in list(self.budgets.items()):
            if budget.bound.factor == 0:
                sets = [_where_zero(piece) for piece in self.pieces if piece.price is price]
                if all(sets):
                    self.pieces = [piece for piece in self.pieces if piece.price is not price] + list(
                        filter(None, sets)
                    )
                    del self.budgets[price]

    def split(self, sets: Sequence[Sequence[Variable]]) -> list["Model"]:
        """One model for each set of variables, which share no piece and no budget with the other sets."""
        blocks, block_of = [copy.copy(self) for _ in sets], dict[Variable, Model]()
        for block, variables in zip(blocks, sets, strict=True):
            block.variables, block.pieces, block.losses = list(variables), [], []
            block_of |= dict.fromkeys(variables, block)
        for piece in self.pieces:
            block_of[piece.expression.parts[0][0]].pieces.append(piece)
        for block in blocks:
            block.budgets = {p.price: self.budgets[p.price] for p in block.pieces if p.price in self.budgets}
        return blocks

    def starts(self) -> dict[Variable, Array]:
        """For variables that cannot start at zero."""
        return {variable: value for loss in self.losses for variable, value in loss.start_point().items()}

    @cached_property
    def has_multipliers(self) -> bool:
        return bool(self.constraints) or any(hasattr(piece.source, "lagrange_multiplier") for piece in self.pieces)

    @property
    def nonconvex(self) -> list[Piece]:
        """The losses that are not convex."""
        return [piece for piece in self.pieces if isinstance(piece.function, DataTerm) and not piece.function.is_convex]

    @property
    def concave(self) -> list[Piece]:
        """The wrapped penalties."""
        return [] if self.is_unwrapped else [piece for piece in self.pieces if piece.wrap]

    @property
    def concave_name(self) -> str:
        return next((type(piece.wrap.function).__name__ for piece in self.concave if piece.wrap), "")

    def require_convex(self, what: str, remedy: str) -> None:
        self.require_convex_loss(what, remedy)
        for budget in self.counts.values():
            raise _not_convex(what, type(budget.term).__name__, remedy)

    def require_convex_loss(self, what: str, remedy: str) -> None:
        """Bounds on counts may stay."""
        for name in filter(None, [self.concave_name, *(piece.function.name for piece in self.nonconvex)]):
            raise _not_convex(what, name, remedy)

    def default(self, problem: str) -> Variable:
        """The variable that `fit.coef` and a penalty with no expression mean."""
        if self.main is None:
            raise ModelError(no_default(problem, self.variables))
        return self.main

    def domain(self, expression: Expression) -> Domain:
        return Domain(expression.shape, partial(self._names, expression), None, partial(self._data, expression))

    def domain_of(self, term: Penalty, argument: Expression) -> Domain:
        if term.x is not None or term.is_set or self.main is None or self.main.unpenalized is None:
            return self.domain(argument)
        return replace(self.domain(argument), unpenalized=self.main.unpenalized)

    def _data(self, expression: Expression) -> tuple[Design, Array] | None:
        if not only_picks(expression) or not expression.ndim:
            return None
        (variable, chain), width = expression.parts[0], expression.size // expression.shape[0]
        uses = [
            (loss, own)
            for loss in self.losses
            for other, own in loss.linear_predictor.parts
            if other.uid == variable.uid
        ]
        if len(uses) != 1 or len(uses[0][1]) != 1 or not isinstance(product := uses[0][1][0], Product):
            return None
        design, weights = product.design, sample_weights(uses[0][0])
        rows = through(chain, "apply", np.arange(variable.size)).reshape(-1, width) // product.outputs
        if design.shape[0] != len(weights) or design.is_operator or np.ptp(rows, axis=1).any():
            return None
        return Subset(design, rows[:, 0]) if chain else design, weights

    def with_pieces_of(self, losses: Sequence[Loss], pieces: Sequence[Piece]) -> list[Piece]:
        """The pieces, with their groups orthonormalised for these losses' sample weights."""
        twin = copy.copy(self)
        twin.losses = list(losses)

        def renewed(piece: Piece) -> Piece:
            new = twin._pieces_of(piece.price, piece.multiplier, piece.source)[0]  # type: ignore[arg-type]
            return replace(new, wrap=piece.wrap)

        return [piece if whitening_of(piece) is None else renewed(piece) for piece in pieces]

    def _names(self, expression: Expression, axis: int) -> Sequence[Any] | None:
        """Names follow a variable through indexing and transposing."""
        if (labels := expression.labels_on(axis)) is None and len(expression.parts) == 1:
            variable, chain = expression.parts[0]
            own = self.labels.get(variable, ())[: variable.ndim]  # a rewrite's variable has none
            if not chain and expression.shape == variable.shape:
                labels = own[axis] if axis < len(own) else None
            elif len(chain) == 1 and isinstance(chain[0], Gather) and any(names is not None for names in own):
                labels = labels_along(own, variable.shape, chain[0].positions.reshape(expression.shape), axis)
        return labels if labels is None or isinstance(labels, list) else list(labels)

    def parameter(self, key: Any, what: str) -> Parameter:
        """From the parameter or its name."""
        if not isinstance(key, Parameter | str):
            raise ModelError(f"{what} must be a Parameter of the model, not {key!r}. Make one with Parameter('lam').")
        matches = [p for p in self.parameters if key == (p.name if isinstance(key, str) else p)]
        if len(matches) != 1:
            raise ModelError(
                f"{what} is {key!r}, which is not exactly one of the model's parameters: "
                f"{some(self.parameters) or 'it has none'}. Pass the same Parameter that scales a term."
            )
        return matches[0]

    def values(self, params: Mapping[Any, Any] | None) -> dict[Parameter, Any]:
        values = parameter_values(self.parameters, params)
        for multiplier in self.multipliers:
            multiplier.checked(values)
        return values

    def sweep(self, params: Mapping[Any, Any], lam: Parameter, levels: Array) -> Sweep:
        sweep = Sweep(self.values({**params, lam: levels[0]}), lam, levels)
        for multiplier in self.multipliers:
            own = sweep.of(multiplier)
            multiplier.checked(sweep[int(np.argmin((own >= 0) & (own < np.inf)))])
        return sweep

    def total(self, point: Point, values: Values, price: Parameter | None = None) -> float:
        """The objective, or with a price that budget's left side. Sets are left out."""
        pieces = [piece for piece in self.pieces if piece.price is price and not piece.is_set]
        weighted = [(weight, piece) for piece in pieces if (weight := piece.multiplier.evaluate(values))]

        def value(weight: float, piece: Piece) -> float:
            if piece.wrap is None or self.is_unwrapped:
                return weight * piece.function.value(piece.argument(point))
            norms = Norms(piece.function, piece.expression.shape)
            return piece.wrap.value(norms.sizes(piece.argument(point)), norms.weights, values)

        return math.fsum(value(*own) for own in weighted)

    def violation(self, point: Point, values: Values) -> float:
        """The largest amount by which a constraint or a set is missed, in its own units."""
        bounded = (self.budgets | self.counts).items()
        spent = [self.total(point, values, price) - budget.bound.evaluate(values) for price, budget in bounded]
        missed = [piece.function.excess(piece.argument(point)) for piece in self.pieces if piece.is_set]
        return max([0.0, *spent, *missed])


def _names_of(
    variables: Sequence[Variable], losses: Sequence[Loss], expressions: Sequence[Expression]
) -> dict[Variable, tuple[Labels, ...]]:
    """Along each axis, a variable's own labels, else the first that a loss or another term gives it."""
    offers: dict[tuple[Variable, int], list[Labels]] = {}
    for loss in losses:
        for variable, axes in getattr(loss, "variable_labels", {}).items():
            for axis, labels in enumerate(axes):
                offers.setdefault((variable, axis), []).append(labels)
    for expression in [*(loss.linear_predictor for loss in losses), *expressions]:
        for key, claim in expression.claims.items():
            if claim.is_firm and not is_count(claim.labels):
                offers.setdefault(key, []).append(claim.labels)

    def chosen(variable: Variable, axis: int) -> Labels:
        if (own := variable.labels_on(axis)) is not None:
            return own
        given = [labels for labels in offers.get((variable, axis), ()) if labels is not None]
        if not given or (is_count(given[0]) and not any(set(given[0]).isdisjoint(other) for other in given[1:])):
            return given[0] if given else None
        return given[leading(given) or 0]

    return {variable: tuple(chosen(variable, axis) for axis in range(variable.ndim)) for variable in variables}


def _wrapped(piece: Piece, wrap: Wrap | None) -> Piece:
    """The bounds that infinite weights give stay outside."""
    if wrap is None or piece.is_set:
        return piece
    if not is_sum_of_norms(piece.function):
        raise wrap.function.refusal_of(piece.source)  # type: ignore[arg-type]
    if piece.price is not None:
        name = type(wrap.function).__name__
        raise ModelError(f"{name} is not convex, so it cannot be bounded. Put it in the objective.")
    return replace(piece, wrap=wrap)


def _not_convex(what: str, name: str, remedy: str) -> ModelError:
    return ModelError(f"{what} needs a convex model, and {name} is not convex. {remedy}")


def _where_zero(piece: Piece) -> Piece | None:
    """The set on which a sum of squares vanishes; None for any other piece."""
    function, expression = piece.function, piece.expression
    if piece.multiplier.symbol is not None or not piece.multiplier.factor:
        return None
    if isinstance(function, Squares) and all(variable.column_scale is None for variable, _ in expression.parts):
        bounds = Bounds.zero_where(np.asarray(function.weights) > 0)
    elif (
        isinstance(function, RowSum)
        and function.is_quadratic
        and function.floor == 0 == function.value(function.targets)
    ):
        counts = function.curvature(function.targets).diagonal > 0
        bounds = Bounds(
            *(np.where(counts, function.targets, end).reshape(expression.shape) for end in (-np.inf, np.inf))
        )
    else:
        return None
    return Piece(bounds, expression, piece.source, Multiplier())


def no_default(problem: str, variables: Sequence[Any]) -> str:
    return (
        f"{problem}, and the model has {'several variables: ' + some(variables) if variables else 'no variable'}. "
        "Name the one that you mean, as in L1(w), L1(loss.coef) or fit[w]."
    )


def _checked_objective(objective: Any) -> Term:
    if isinstance(objective, Expression):
        return as_term(objective)
    if not isinstance(objective, Term):
        hint = " Constraints go in the second argument." if isinstance(objective, Constraint) else ""
        raise ModelError(f"The objective must be a sum of losses, penalties and linear terms, not {objective!r}.{hint}")
    # A sum from the cvxpy bridge follows its parameters, and the model must keep what it was compiled from.
    return Sum(list(leaves(objective))) if isinstance(objective, Sum) else objective


def _checked_constraints(constraints: Any) -> list[Constraint]:
    single = isinstance(constraints, Expression) or not isinstance(constraints, Iterable)
    items = [] if constraints is None else [constraints] if single else list(constraints)
    for item in items:
        if not isinstance(item, Constraint):
            hint = "Add it to the objective, or bound it with <=." if isinstance(item, Term) else ""
            raise ModelError(f"{item!r} is not a constraint. {hint or 'Write one with ==, <= or >=.'}")
    return items
