"""A model lowered and merged once. Only multipliers change from one solve to the next."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..atoms import Differences
from ..atoms.opaque import Opaque
from ..errors import SolveError, counted, some
from ..form.form import Coupling, Form
from ..language.data_term import DataTerm
from ..language.expressions import Variable
from ..language.scalars import Multiplier, Parameter, Sweep, Values
from ..size_limits import check_size
from .fusion import Graph, is_difference, recognised
from .latent import hidden_parts, lowered
from .layout import Layout, constant_of
from .limits import placed_limits
from .links import MOST_APART, Mapped, loose_links, mapped_links
from .merge import Direct, Merged
from .model import Model, Piece, unwrapped
from .picks import without_factors
from .stacking import stacked
from .stencils import Chains, Image, declared, recognised_order


class Compiled:
    """Budgets enter through their Lagrangian: each one's terms are scaled by its price."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._unit = Parameter("unit") if model.budgets else None
        self._losses = _uses_of_losses(model.pieces)
        pieces = without_factors(model.pieces)
        self.layout = layout = Layout(model.variables, [uses[0] for uses in self._losses], hidden_parts(pieces))
        _check_weights(model, layout)
        self.limits = placed_limits(model, layout)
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
                isinstance(atom, Opaque) and piece.is_set and any(v._scale is not None for v, _ in expression._parts)
            )
            if placement is not None and not rescaled:
                direct.append(Direct(weight, atom, placement))
            elif (operator := layout.operator(expression, piece.sees_scale)) is not None:
                applied.append(Mapped(weight, atom, expression.shape, operator, constant_of(expression), piece.source))
            else:
                matrix = layout.matrix(expression, piece.sees_scale)
                mapped.append(Mapped(weight, atom, expression.shape, matrix, constant_of(expression), piece.source))
        self.merged = Merged(layout.shape, direct, layout.scale)
        differences = [term for term in mapped if is_difference(term)]
        self.graphs += [recognised(differences, size)] if differences else []
        self._recognises_graph = bool(differences)
        order, mapped = recognised_order(mapped, size)
        self.stencils += [order] if order else []
        self._recognises_order = order is not None
        self.links = loose_links(self.merged) + mapped_links([term for term in mapped if not is_difference(term)])
        self.links += [link for term in applied for link in mapped_links([term])]
        if len(self._losses) > 1:
            self._join_designs()

    def _join_designs(self) -> None:
        form = self.form(None)
        is_loose, used = np.broadcast_to(form.penalty.free & ~form.counted, form.shape).flatten(), form.loss.rows_in_use
        for coupling in form.couplings:
            is_loose[coupling.reached] = False
        self.layout.join(is_loose, np.ones(form.loss.shape[0], bool) if used is None else used)

    def _weight(self, piece: Piece) -> Multiplier:
        price = piece.price or self._unit
        return piece.multiplier if price is None else piece.multiplier * Multiplier(1.0, price)

    def with_losses(self, functions: Mapping[Piece, DataTerm]) -> "Compiled":
        """With other functions of the same predictions in some losses' places. Nothing is compiled again."""
        twin, model = copy.copy(self), copy.copy(self.model)
        changed = {piece: replace(piece, function=function) for piece, function in functions.items()}
        model.pieces = [changed.get(piece, piece) for piece in model.pieces]
        twin.model, twin._losses = model, _uses_of_losses(model.pieces)
        return twin

    @cached_property
    def _uses(self) -> Counter[Variable]:
        return Counter(variable for piece in self.model.pieces for variable in piece.expression._variables())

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

        With no values, it has the model's structure and weights of 1.
        """
        if values is not None and self._unit is not None:
            values = {**values, self._unit: objective, **dict(zip(self.model.budgets, prices, strict=True))}
        terms = [uses[0].function for uses in self._losses]
        if values is not None:
            weights = [sum(self._weight(piece).evaluate(values) for piece in uses) for uses in self._losses]
            terms = [term.scaled(weight) for term, weight in zip(terms, weights, strict=True)]
        layout = self.layout
        loss = stacked(terms, layout.shape[1])
        direct = self.merged.skeleton() if values is None else self.merged.regulariser(values)
        limits = self.limits if values is None else [limit.at(values) for limit in self.limits]
        return Form(layout.design, layout.offset, loss, direct, self._couplings(values), layout.ones, limits)

    def _couplings(self, values: Values | None) -> list[Coupling]:
        couplings = [link.coupling(values) for link in self.links]
        couplings += [own.coupling(values) for own in (*self.graphs, *self.stencils)]
        # Every priced form has the same couplings.
        return couplings if self.model.budgets else [coupling for coupling in couplings if not coupling.is_void]

    def stretches(self, sweep: Sweep) -> list[Sweep]:
        """Within each the loss is the same, and the penalties differ only in their positive weights."""
        losses = [sweep.of(piece.multiplier) for uses in self._losses for piece in uses]
        marks = np.array([*losses, *(sweep.of(multiplier) > 0 for multiplier in self.model.multipliers)])
        cuts = (1 + (marks[:, 1:] != marks[:, :-1]).any(axis=0).nonzero()[0]).tolist()
        return [sweep.part(*ends) for ends in pairwise([0, *cuts, len(sweep)])] if cuts else [sweep]

    def priced_multiples(self, values: Values, prices: Array) -> Array | None:
        """Of the penalties, as the one budget takes each of these prices."""
        assert self._unit is not None
        (price,) = self.model.budgets
        return self.merged.multiples(Sweep({**values, self._unit: 1.0}, price, prices))

    def form_like(self, values: Values, known: Values, base: Form) -> Form:
        """Sharing what it can with `base`, the form at `known`. Both have one structure, and no budgets."""
        penalty = self.merged.regulariser_like(values, known, base.penalty)
        return replace(base, penalty=penalty, couplings=self._couplings(values))

    def point(self, x: Array) -> dict[Variable, Array]:
        """Each variable's value on the original scale."""
        return self.layout.split(self.merged.unscaled(self.layout.uncentred(x)))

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
        names, rows = self.model.domain(variable).names(0), np.flatnonzero(flags.reshape(len(flags), -1).any(axis=1))
        shown = some(row if names is None else names[row] for row in rows.tolist())
        return f"{counted(int(flags.sum()), 'entry', 'entries')} of {variable}, in no group or with weight 0 ({shown})"

    def rewrites(self) -> list[str]:
        lines = []
        if self.layout.scale is not None:
            lines.append("standardise: solve for scale * coef, on a scaled view of X")
        for variable in self.layout.hidden:
            lines.append(
                f"unfold latent groups: {variable} is a sum of disjoint parts, on a view with repeated columns"
            )
        if len(self._losses) > 1:
            lines.append(f"stack losses: {len(self._losses)} losses are one, over their stacked predictions")
        if self._recognises_graph:
            lines.append("recognise a graph: each row of a matrix under L1 is the difference or sum of two entries")
        if self._recognises_order:
            lines.append("recognise an order: the constraints that compare two entries are chains")
        if self.model.budgets:
            lines.append("price budgets: each bounded term joins the objective with a multiplier")
        return lines + self.merged.rewrites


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
        self.limits = np.array([budget.bound.evaluate(values) for budget in compiled.model.budgets.values()])
        if (count := len(self.limits)) > MOST_APART:
            need = 64 * count * math.prod(compiled.layout.shape)
            check_size("memory", need, f"A form for each of {count:,} budgets", "Move those terms into the objective")
        self.form = form or self.priced(np.zeros(len(self.limits)))
        self.budgets = [self.priced(prices, objective=0.0) for prices in np.eye(len(self.limits))]

    def priced(self, prices: Array, objective: float = 1.0) -> Form:
        return self.compiled.form(self.values, prices.tolist(), objective)
