"""A model lowered and merged once. Only multipliers change from one solve to the next."""

import copy
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Differences
from ..atoms.entrywise import Slopes, flat
from ..atoms.opaque import Opaque
from ..errors import SolveError, counted, some
from ..form.form import Coupling, Form
from ..language.data_term import DataTerm
from ..language.expressions import Expression, Point, Variable
from ..language.scalars import Multiplier, Parameter, Sweep, Values
from ..size_limits import check_size
from .fusion import Graph, is_difference, recognised, recognised_rows
from .latent import Parts, hidden_parts, lowered
from .layout import Layout, Placement, constant_of
from .limits import placed_limits
from .links import MOST_APART, Mapped, Places, loose_links, mapped_links
from .merge import Direct, Merged
from .model import Model, Piece, unwrapped
from .picks import without_factors
from .presolve.rewriting import Rewriting
from .presolve.rules import Preferences, presolved
from .stacking import stacked
from .stencils import Chains, Image, declared, recognised_order
from .weighted import Weighted


class Compiled:
    """`model` is as it was written, and `solved` as it is after the rewrites that remove variables and constraints.

    Budgets enter through their Lagrangian: each one's terms are scaled by its price. `earlier` is the same model at
    other values of the parameters that stand for data, whose matrices serve again.
    """

    def __init__(
        self,
        model: Model,
        earlier: "Compiled | None" = None,
        *,
        presolves: bool = True,
        prefers: Preferences | None = None,
    ) -> None:
        self.prefers: Preferences = prefers or (Preferences() if earlier is None else earlier.prefers)
        self.model, self.rewriting = model, presolved(model, self.prefers) if presolves else Rewriting(model)
        self.solved = solved = self.rewriting.model()
        self.budgets, self.variables = solved.budgets, dict.fromkeys(model.variables)
        self._unit = Parameter("unit") if solved.budgets else None
        self.losses = _uses_of_losses(solved.pieces)
        curved = [piece for piece in solved.pieces if not isinstance(piece.function, Slopes)]
        self._matrices: dict[Hashable, tuple[Any, Any]] = {}
        self.places: Places = {}
        pieces = without_factors(curved)
        hidden = hidden_parts(pieces)
        if hidden:  # a piece that stays on a sum of parts must stay the same piece, for its multiplier
            pieces = [new for piece in curved for new in _lifted(piece, hidden)]
        self.layout = layout = Layout(solved.variables, [uses[0] for uses in self.losses], hidden)
        _check_weights(solved, layout)
        self.limits = placed_limits(solved, layout)
        pieces, on_parts = lowered([piece for piece in pieces if piece.price not in model.counts], layout.hidden)
        direct = [Direct(self._weight(p), p.function, layout.placement_of_parts(parts)) for p, parts in on_parts]
        mapped: list[Mapped] = []
        applied: list[Mapped] = []
        self.graphs: list[Graph] = []
        self.stencils: list[Image | Chains] = []
        size = layout.shape[0] * layout.shape[1]
        has_many_graphs = sum(isinstance(piece.function, Differences) for piece in pieces) > MOST_APART
        for piece in pieces:
            if isinstance(piece.function, DataTerm):
                continue
            atom, expression, weight = piece.function, piece.expression, self._weight(piece)
            if stencil := declared(piece, weight, layout):
                self.stencils.append(stencil)
                continue
            if isinstance(atom, Differences):
                if (atom.joint or not has_many_graphs) and (placement := layout.placement(expression)) is not None:
                    self.graphs += [Graph.declared(weight, atom, placement, size)] * bool(len(atom.edges))
                    continue
                atom, expression = unwrapped(atom.composed(expression.shape), expression)
            placement = layout.placement(expression)
            rescaled = (
                isinstance(atom, Opaque)
                and piece.is_set
                and any(v.column_scale is not None for v, _ in expression.parts)
            )
            if placement is not None and not rescaled:
                direct.append(Direct(weight, atom, placement, piece))
            elif (operator := layout.operator(expression, piece.sees_scale)) is not None:
                applied.append(Mapped(weight, atom, expression.shape, operator, constant_of(expression), piece))
            else:
                matrix = self._matrix(expression, piece.sees_scale, earlier)
                mapped.append(Mapped(weight, atom, expression.shape, matrix, constant_of(expression), piece))
        slopes, level = self._linear_terms()
        self.merged = Merged(layout.shape, direct + slopes, layout.scale, level)
        self._recognised: list[str] = []
        self.links = loose_links(self.merged, self.places) + mapped_links(self._unrecognised(mapped, size), self.places)
        self.links += [link for term in applied for link in mapped_links([term], self.places)]
        if len(self.losses) > 1:
            self._join_designs()

    def _matrix(self, expression: Expression, sees_scale: bool, earlier: "Compiled | None") -> Any:
        rows, k = self.layout.rows, self.layout.shape[1]
        parts = [(rows[variable].start * k, *map(id, chain)) for variable, chain in expression.parts]
        key = self.layout.shape, sees_scale, bool(self.layout.hidden), *parts
        known = earlier and earlier._matrices.get(key)  # the expression in it keeps the ids alive
        self._matrices[key] = known or (expression, self.layout.matrix(expression, sees_scale))
        return self._matrices[key][1]

    def _linear_terms(self) -> tuple[list[Direct], Weighted]:
        """The slopes, and the constants."""
        slopes, level, layout = [], Weighted(), self.layout
        for piece in self.solved.pieces:
            if isinstance(piece.function, Slopes):
                x, weight = piece.expression, self._weight(piece)
                weights, whole = flat(piece.function.weights, x.shape), slice(0, layout.shape[0])
                if x.parts:
                    own = Slopes(layout.adjoint(x, weights))
                    slopes.append(Direct(weight, own, Placement(layout.shape, layout.shape[1], whole)))
                if x.constant is not None and (constant := weights @ x.constant):
                    level.add(weight, constant)
        return slopes, level

    def _unrecognised(self, mapped: list[Mapped], size: int) -> list[Mapped]:
        """Take out the terms that are graphs or orders."""
        if differences := [term for term in mapped if is_difference(term)]:
            self.graphs.append(recognised(differences, size, self.places))
            mapped = [term for term in mapped if not is_difference(term)]
            self._recognised.append(
                "recognise a graph: each row of a matrix under L1 is the difference or sum of two entries"
            )
        graph, mapped = recognised_rows(mapped, size, self.places)
        if graph is not None:
            self.graphs.append(graph)
            self._recognised.append("recognise a joint graph: each 2-norm is of the difference of two rows")
        order, mapped = recognised_order(mapped, size, self.places)
        if order is not None:
            self.stencils.append(order)
            self._recognised.append("recognise an order: the constraints that compare two entries are chains")
        return mapped

    def _join_designs(self) -> None:
        form = self.form(None)
        is_loose, used = np.broadcast_to(form.penalty.free & ~form.counted, form.shape).flatten(), form.loss.rows_in_use
        for coupling in form.couplings:
            is_loose[coupling.reached] = False
        self.layout.join(is_loose, np.ones(form.loss.shape[0], bool) if used is None else used)

    def _weight(self, piece: Piece) -> Multiplier:
        price = piece.price or self._unit
        return piece.multiplier if price is None else piece.multiplier * Multiplier(1.0, price)

    def as_written(self) -> "Compiled":
        """With every variable and constraint, to judge a point from elsewhere. Symmetry is not enforced."""
        return self if self.solved is self.model else Compiled(self.model, presolves=False)

    def given(self, values: Values) -> "Compiled":
        """At these values of the parameters that stand for data. New responses alone leave all else as it is."""
        if self.solved is not self.model or (model := self.model.with_responses(values)) is None:
            return Compiled(Model(*self.model.written, given=values), self)
        return self._with_same_layout(model)

    def _with_same_layout(self, model: Model) -> "Compiled":
        twin = copy.copy(self)
        twin.model = twin.solved = model
        twin.losses = _uses_of_losses(model.pieces)
        return twin

    @property
    def unwrapped(self) -> "Compiled":
        """The convex model in which no concave function wraps the norms. It is what was compiled."""
        if not self.model.concave:
            return self
        twin, model = copy.copy(self), copy.copy(self.model)
        twin.model, twin.solved, model.is_unwrapped = model, model if self.solved is self.model else self.solved, True
        return twin

    def with_losses(self, functions: Mapping[Piece, DataTerm]) -> "Compiled":
        """With other functions of the same predictions in some losses' places. Nothing is compiled again."""
        model = copy.copy(self.model)
        model.pieces = [replace(p, function=functions[p]) if p in functions else p for p in model.pieces]
        return self._with_same_layout(model) if self.solved is self.model else Compiled(model, self)

    @cached_property
    def _uses(self) -> Counter[Variable]:
        return Counter(variable for piece in self.model.pieces for variable in piece.expression.variables())

    def only_in_loss(self, variable: Variable) -> bool:
        """Whether one term alone uses a variable."""
        return self._uses[variable] == 1

    def check_bounds(self) -> None:
        if self.merged.bounds is not None:
            lower, upper = np.broadcast_arrays(*self.merged.bounds)
            for row, column in np.argwhere(lower > upper)[:1]:
                variable = next(v for v, rows in self.layout.rows.items() if rows.start <= row < rows.stop)
                raise SolveError(
                    f"The model is infeasible: an entry of {variable} must be at least {lower[row, column]:g} and at "
                    f"most {upper[row, column]:g}. Loosen a bound, a constraint or an infinite weight."
                )

    def form(self, values: Values | None, prices: Sequence[float] = (), objective: float = 1.0) -> Form:
        """The form of `objective` times the objective plus each budget's price times its left side.

        The prices are 0 by default. With no values, it has the model's structure and weights of 1.
        """
        values = None if values is None else self._priced(values, prices, objective)
        terms = [uses[0].function for uses in self.losses]
        if values is not None:
            weights = [sum(self._weight(piece).evaluate(values) for piece in uses) for uses in self.losses]
            terms = [term.scaled(weight) for term, weight in zip(terms, weights, strict=True)]
        layout = self.layout
        loss = stacked(terms, layout.shape[1])
        direct = self.merged.skeleton() if values is None else self.merged.regulariser(values)
        limits = self.limits if values is None else [limit.at(values) for limit in self.limits]
        return Form(layout.design, layout.offset, loss, direct, self._couplings(values), layout.ones, limits)

    def _priced(self, values: Values, prices: Sequence[float], objective: float = 1.0) -> Values:
        if self._unit is None:
            return values
        prices = prices or [0.0] * len(self.budgets)
        return {**values, self._unit: objective, **dict(zip(self.budgets, prices, strict=True))}

    def folded_slopes(self, values: Values, prices: Sequence[float] = ()) -> Array | float:
        """The linear terms that have become weights of L1."""
        slopes = self.merged.folded.evaluate(self._priced(values, prices))
        return 0.0 if slopes is None else slopes

    def owners(self, values: Values) -> list[Any]:
        """What each of a form's couplings was made of."""
        owners: list[Any] = [*self.links, *self.graphs, *self.stencils]
        return [own for own in owners if self.budgets or not own.coupling(values).is_void]

    def _couplings(self, values: Values | None) -> list[Coupling]:
        couplings = [link.coupling(values) for link in self.links]
        couplings += [own.coupling(values) for own in (*self.graphs, *self.stencils)]
        # Every priced form has the same couplings.
        return couplings if self.budgets else [coupling for coupling in couplings if not coupling.is_void]

    def stretches(self, sweep: Sweep) -> list[Sweep]:
        """Within each the loss is the same, and the penalties differ only in their positive weights."""
        losses = [sweep.of(piece.multiplier) for uses in self.losses for piece in uses]
        marks = np.array([*losses, *(sweep.of(multiplier) > 0 for multiplier in self.model.multipliers)])
        cuts = (1 + (marks[:, 1:] != marks[:, :-1]).any(axis=0).nonzero()[0]).tolist()
        return [sweep.part(*ends) for ends in pairwise([0, *cuts, len(sweep)])] if cuts else [sweep]

    def priced_multiples(self, values: Values, prices: Array) -> Array | None:
        """Of the penalties, as the one budget takes each of these prices."""
        assert self._unit is not None
        (price,) = self.budgets
        return self.merged.multiples(Sweep({**values, self._unit: 1.0}, price, prices))

    def form_like(self, values: Values, known: Values, base: Form) -> Form:
        """Sharing what it can with `base`, the form at `known`. Both have one structure, and no budgets."""
        penalty = self.merged.regulariser_like(values, known, base.penalty)
        return replace(base, penalty=penalty, couplings=self._couplings(values))

    def point(self, x: Array) -> dict[Variable, Array]:
        """Each written variable's value on the original scale."""
        point = self.own_point(x)
        return point if self.solved is self.model else {variable: point[variable] for variable in self.model.variables}

    def own_point(self, x: Array) -> dict[Variable, Array]:
        """With the variables that rewrites have added too."""
        return self.rewriting.completed(self.layout.split(self.merged.unscaled(self.layout.uncentred(x))))

    def pack(self, point: Point) -> Array:
        """x for some variables' original values, with zeros for the others."""
        return self.layout.pack(self.rewriting.reduced(point))

    def structure(self, form: Form) -> list[str]:
        (n, p), k = self.layout.design.shape, self.layout.shape[1]
        p -= form.ones is not None
        storage = "sparse" if form.design.is_sparse else "dense"
        extras = f", {counted(k, 'output')}" * (k > 1) + ", with an intercept" * (form.ones is not None)
        lines = [f"{form.loss.name} on a {storage} {n:,} x {p:,} design{extras}"] if n else []
        lines += self.merged.describe()
        lines += [f"{line}, coupled: {link.reason}" for link in self.links for line in link.merged.describe()]
        lines += [own.describe() for own in (*self.graphs, *self.stencils)]
        lines += [limit.describe() for limit in self.limits]
        free = form.penalty.free & ~form.counted
        for own in (*self.links, *self.stencils):
            free.flat[own.coupling(None).reached] = False
        for graph in self.graphs:
            free.flat[graph.positions[np.concatenate(graph.edges.ends)]] = False
        if form.ones is not None:
            free[form.ones] = False
        for variable, flags in self.layout.split(free).items():
            if flags.any():
                lines.append(f"unpenalised: {self._describe_entries(variable, flags)}")
        return lines

    def _describe_entries(self, variable: Variable, flags: Array) -> str:
        if flags.all():
            return f"all of {variable}"
        names = self.model.domain(variable).names(0) if variable in self.variables else None
        rows = np.flatnonzero(flags.reshape(len(flags), -1).any(axis=1))
        shown = some(row if names is None else names[row] for row in rows.tolist())
        return f"{counted(int(flags.sum()), 'entry', 'entries')} of {variable}, in no group or with weight 0 ({shown})"

    def rewrites(self) -> list[str]:
        lines = self.rewriting.describe()
        if self.layout.scale is not None:
            lines.append("standardise: solve for scale * coef, on a scaled view of X")
        for variable in self.layout.hidden:
            lines.append(
                f"unfold latent groups: {variable} is a sum of disjoint parts, on a view with repeated columns"
            )
        if len(self.losses) > 1:
            lines.append(f"stack losses: {len(self.losses)} losses are one, over their stacked predictions")
        lines += self._recognised
        if self.budgets:
            lines.append("price budgets: each bounded term joins the objective with a multiplier")
        return lines + self.merged.rewrites


def _lifted(piece: Piece, hidden: Mapping[Variable, Parts]) -> list[Piece]:
    new = without_factors([piece])
    parts = [hidden.get(variable) for own in new for variable in own.expression.variables()]
    return new if all(part is None or all(part.lifted(own) for own in new) for part in parts) else [piece]


def _uses_of_losses(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """A loss that is written twice, as in the objective and in a budget, needs its predictions only once."""
    uses: dict[int, list[Piece]] = {}
    for piece in pieces:
        if isinstance(piece.function, DataTerm):
            uses.setdefault(id(piece.source), []).append(piece)
    return list(uses.values())


def _check_weights(model: Model, layout: Layout) -> None:
    """Each formula in the parameters, and each budget, has weights of its own for all of x."""
    if (count := len(model.multipliers) + len(model.budgets)) > MOST_APART:
        what = f"Holding the weights of {count:,} distinct multipliers and budgets"
        check_size("memory", 8 * count * math.prod(layout.shape), what, "Use fewer, with weights= for their ratios")


class Instance:
    """A compiled model at given parameters. `form` is its objective and sets, with every budget's price at 0."""

    def __init__(self, compiled: Compiled, values: Values, form: Form | None = None) -> None:
        self.compiled, self.values = compiled, values
        self.limits = np.array([budget.bound.evaluate(values) for budget in compiled.budgets.values()])
        if (count := len(self.limits)) > MOST_APART:
            need = 64 * count * math.prod(compiled.layout.shape)
            check_size("memory", need, f"A form for each of {count:,} budgets", "Move those terms into the objective")
        self.form = form or self.priced(np.zeros(len(self.limits)))
        self.budgets = [self.priced(prices, objective=0.0) for prices in np.eye(len(self.limits))]

    def priced(self, prices: Array, objective: float = 1.0) -> Form:
        return self.compiled.form(self.values, prices.tolist(), objective)
