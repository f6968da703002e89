"""The way from a compiled model to its answer: one solver, a search on prices around it, or one route a block."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Evaluation
from ..certificate.separation import warn_if_unattained
from ..compiler.blocks import independent_blocks
from ..compiler.compiled import Compiled, Instance
from ..compiler.model import Model
from ..compiler.multipliers import Multipliers, OfBlocks
from ..compiler.presolve.rules import Preferences
from ..compiler.violation import violation
from ..errors import ModelError, SolveError, Unbounded, warn
from ..form.form import Form
from ..language.expressions import Point
from ..language.scalars import Values
from ..size_limits import why_too_large
from ..solvers.interior import Interior
from ..solvers.monitor import Monitor
from ..solvers.splitting import Splitting
from ..solvers.start import null_fit
from ..solvers.workers.remote import fits_client, within_reach
from .conic.solver import solve_conic
from .duals import multipliers_of
from .ladder import LADDER, choose, passed_over, refusal
from .plan import Plan
from .reductions.budgets import BudgetSearch
from .reductions.free_columns import FreeColumns
from .reductions.majorisation import MajorisedRoute
from .reductions.recession import Recession
from .reductions.reweighted import ReweightedRoute
from .reductions.scale_search import Run, search_scale, with_squares
from .settings import solver_options

Options = Mapping[str, Any]

_MOST_CONIC = 1_000_000  # entries, past which other methods may lead, and they prefer prices


class Route:
    """Without values it can only be planned, for the model's structure."""

    has_start = False  # whether it knows better than a warm start

    def __init__(self, compiled: Compiled, values: Values | None, asked: str) -> None:
        self.compiled, self.values, self.asked = compiled, values, asked
        self.form = compiled.form(None) if values is None or compiled.budgets else self.instance.form
        remedy = "Move some bounded terms into the objective"
        self._crowded = why_too_large("budgets", len(compiled.budgets), "the search on prices", remedy)
        if self._crowded and asked != "cvxpy" and (asked != "auto" or refusal(LADDER["cvxpy"], self.form)):
            raise ModelError(f"Only cvxpy could solve this model: {self._crowded}.")
        self._seen = with_squares(self.form)  # by the solver
        self.solver = choose(self._seen, "cvxpy" if self._crowded else asked)
        if isinstance(self.solver, Splitting) or self.solver.name == "cvxpy":  # one solve will do
            self._seen = self.form
        self.name = self.solver.name
        if compiled.budgets and not self.solver.is_precise:
            raise ModelError(
                f"The {self.name} solver cannot solve this model: it converges too slowly for the search on a bound's "
                "price. Add the bounded term to the objective, or use solver='auto'."
            )

    @cached_property
    def rejected(self) -> dict[str, str]:
        reasons = passed_over(self._seen, self.asked, self.solver)
        return dict.fromkeys(reasons, self._crowded) if self._crowded else reasons

    @cached_property
    def instance(self) -> Instance:
        assert self.values is not None
        return Instance(self.compiled, self.values)

    @cached_property
    def free_columns(self) -> FreeColumns:
        return FreeColumns(self.form)

    def plan(self, formula: str) -> Plan:
        compiled, method = self.compiled, self.solver.method(self._seen)
        if self._seen is not self.form:
            method += "; inside a search on the residual's length"
        if compiled.budgets and self.name != "cvxpy":
            method += "; inside a search on the budgets' prices"
        return Plan(formula, compiled.structure(self.form), compiled.rewrites(), self.name, method, self.rejected)

    def start(self, given: Point, monitor: Monitor) -> Array:
        compiled, form = self.compiled, self.instance.form
        compiled.check_bounds()
        if any(coupling.has_impossible_row for coupling in form.couplings):
            raise SolveError("The model is infeasible: a constraint fails in a row that no variable enters. Loosen it.")
        x, monitor.least_atol = null_fit(form)
        own = {variable: value for variable, value in given.items() if variable in compiled.variables}
        if starts := compiled.model.starts() | own:
            x = compiled.pack(compiled.point(x) | starts)
        penalty = form.penalty
        if penalty.opaque and all(placed.atom.has("prox") for placed in penalty.opaque) and penalty.value(x) == np.inf:
            x = penalty.prox(x, 1.0)  # into the domain of a barrier
        if not penalty.has_sets:
            return x
        inside = penalty.project(x)
        if not own and form.intercept is not None and not np.array_equal(inside, x):
            # A set that leaves out 0 moves every prediction, perhaps to where the loss overflows.
            form = within_reach(form)
            inside += null_fit(replace(form, offset=form.predictions(inside)))[0]
        return inside

    def run(self, given: Point, monitor: Monitor, options: Options) -> None:
        """From the values given for some variables. The monitor holds the answer."""
        options, instance = solver_options(self.solver, options), self.instance
        self.free_columns.solve(instance, self.start(given, monitor), monitor, partial(self._solve, options))
        if fits_client(instance.form, instance.form.loss.is_deferred):  # this look would load y too
            warn_if_unattained(instance.form.on_support(monitor.best.x), monitor.best.x, instance.budgets)

    def _solve(self, options: Options, instance: Instance, x: Array, monitor: Monitor) -> None:
        if self.name == "cvxpy":
            if self.asked == "auto":
                reason = self.rejected["splitting"]
                warn(f"Solving with cvxpy, which is slower and gives no exact zeros, because {reason}.")
            solve_conic(instance, x, monitor)
        elif instance.budgets:
            self._search_prices(instance, x, monitor, options)
        else:
            self._run_form(partial(self._run_solver, options=options), instance.form, x, monitor)

    def _search_prices(self, instance: Instance, x: Array, monitor: Monitor, options: Options) -> None:
        try:
            BudgetSearch(instance, partial(self._run_form, partial(self._run_priced, options)), monitor).solve(x)
        except Unbounded:  # at some prices, which says nothing of the model
            if reason := refusal(LADDER["cvxpy"], self.form):
                raise SolveError(f"The model is unbounded at some price of its budgets, and {reason}.") from None
            warn("Solving with cvxpy, which gives no exact zeros, because a budget is all that stops a linear term.")
            self.name, self.solver, monitor.status = "cvxpy", LADDER["cvxpy"], "running"
            solve_conic(instance, x, monitor)

    def _run_form(self, run: Run, form: Form, x: Array, monitor: Monitor) -> None:
        if may_fall := form.is_tilted and not monitor.is_bounded:
            recession, on_record = Recession(form, monitor), monitor.on_record
            monitor.on_record = lambda _: recession.look() or on_record(monitor)  # type: ignore[func-returns-value]
        if self._seen is not self.form:
            search_scale(form, x, monitor, run)
            if monitor.status == "running":
                choose(form, "auto").run(form, monitor.best.x, monitor)
        else:
            run(form, x, monitor)
        if may_fall and monitor.status in ("running", "converged"):
            recession.look(is_last=True)

    def _run_solver(self, form: Form, x: Array, monitor: Monitor, options: Options) -> None:
        self.solver.run(form, x, monitor, **options)

    def _run_priced(self, options: Options, form: Form, x: Array, monitor: Monitor) -> None:
        """A price of 0 drops terms, and may suit another solver."""
        keeps = self.asked != "auto" and self.solver.refusal(form) is None
        solver = self.solver if keeps else choose(form, "auto")
        solver.run(form, x, monitor, **(options if solver is self.solver else solver.defaults))

    def multipliers(self, monitor: Monitor) -> Callable[[], Multipliers] | None:
        assert self.values is not None
        return None if monitor.distortion else multipliers_of(self.compiled, self.values, monitor)


class SplitRoute:
    """Objectives and bounds add up. The blocks take their steps side by side, so the longest run is the count."""

    has_start = False

    def __init__(self, compiled: Compiled, values: Values | None, asked: str) -> None:
        self.compiled, self.values = compiled, values
        self.routes = [Route(block, values, asked) for block in independent_blocks(compiled)]
        self.name = " + ".join(dict.fromkeys(route.name for route in self.routes))

    def plan(self, formula: str) -> Plan:
        plans = {f"block {number}": route.plan(formula) for number, route in enumerate(self.routes, 1)}
        structure = [f"{block}: {line}" for block, plan in plans.items() for line in plan.structure]
        rewrites = [f"split independent blocks: {len(plans)} sets of variables share nothing, and are solved apart"]
        rewrites += dict.fromkeys(line for plan in plans.values() for line in plan.rewrites)
        method = "; ".join(dict.fromkeys(plan.method for plan in plans.values()))
        used = {route.name for route in self.routes}
        rejected = {name: reason for name, reason in self.routes[0].rejected.items() if name not in used}
        return Plan(formula, structure, rewrites, self.name, method, rejected)

    def run(self, given: Point, monitor: Monitor, options: Options) -> None:
        atol = None if monitor.atol is None else monitor.atol / len(self.routes)
        given = self.compiled.rewriting.reduced({**self.compiled.model.starts(), **given})
        self._inners = inners = [Monitor(monitor.tol, atol, monitor.max_iter, monitor.deadline) for _ in self.routes]
        takers = {name for route in self.routes for name in route.solver.defaults}

        def record(provisional: bool) -> bool:
            monitor.iterations = max(inner.iterations for inner in inners)
            monitor.least_atol = sum(max(inner.least_atol, 4 * inner.best.rounding) for inner in inners)
            return monitor.record(self._joined(inners), provisional=provisional)

        for route, inner in zip(self.routes, inners, strict=True):
            form, x = route.instance.form, route.start(given, inner)
            z = form.predictions(x)
            inner.best = Evaluation(
                x, z, form.objective(x, z), -np.inf, 0.0, z, x, violation=violation(route.instance, x)
            )
            inner.trusts_start = monitor.trusts_start
            inner.on_record = lambda _: monitor.is_due and record(True) and monitor.status == "interrupted"
        for route, inner in zip(self.routes, inners, strict=True):
            route.run(given, inner, {n: v for n, v in options.items() if n in route.solver.defaults or n not in takers})
            if monitor.status == "interrupted":
                return
            monitor.status, monitor.trusts_start = "running", True
        record(provisional=False)

    def multipliers(self, monitor: Monitor) -> Callable[[], Multipliers] | None:
        found = [route.multipliers(inner) for route, inner in zip(self.routes, self._inners, strict=True)]
        assert self.values is not None
        return partial(OfBlocks, self.compiled, self.values, list(filter(None, found))) if all(found) else None

    def _joined(self, inners: list[Monitor]) -> Evaluation:
        bests = [inner.best for inner in inners]
        points = [route.compiled.point(best.x) for route, best in zip(self.routes, bests, strict=True)]
        is_bounded = all(best.residual == np.inf for best in bests)
        return replace(
            bests[0],
            x=self.compiled.layout.pack({variable: value for point in points for variable, value in point.items()}),
            objective=sum(best.objective for best in bests),
            bound=sum(inner.bound for inner in inners),
            size=sum(best.size for best in bests),
            rounding=sum(best.rounding for best in bests),
            residual=np.inf if is_bounded else sum(min(inner.gap, inner.best.residual) for inner in inners),
            violation=max(best.violation for best in bests),
        )


def compiled_for(model: Model, asked: str) -> Compiled:
    """The interior-point method takes a budget as a cone in one solve, where a search on its price takes several."""
    compiled = Compiled(model, prefers=Preferences(simplices=asked == "auto"))
    if (
        asked != "auto"
        or not compiled.budgets
        or model.nonconvex
        or any(own.bound.symbol for own in model.budgets.values())
    ):
        return compiled
    form = compiled.form(None)
    if not isinstance(choose(form, asked), Interior) or form.design.entries + len(form.penalty.free) > _MOST_CONIC:
        return compiled
    return Compiled(model, compiled, prefers=Preferences(cones=True))


AnyRoute = Route | SplitRoute | MajorisedRoute | ReweightedRoute


def route_for(compiled: Compiled, values: Values | None, asked: str) -> AnyRoute:
    if compiled.model.concave:
        return ReweightedRoute(compiled, values, partial(route_for, asked=asked))
    if compiled.model.nonconvex:
        return MajorisedRoute(compiled, values, partial(route_for, asked=asked))
    is_split = asked == "auto" and independent_blocks(compiled)
    return (SplitRoute if is_split else Route)(compiled, values, asked)
