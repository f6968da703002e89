"""A model, compiled once and solved at any parameters."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Differences
from ..atoms.convexity import is_users, require_convex, require_convex_atom
from ..atoms.opaque import Opaque
from ..compiler.compiled import Compiled, Instance
from ..compiler.model import Model
from ..compiler.violation import violation
from ..errors import ConvergenceWarning, ModelError, check_version, counted, warn
from ..kernels.threads import limit_threads
from ..language import formula
from ..language.constraints import Constraint
from ..language.data_term import RowSum
from ..language.expressions import Expression, Point
from ..language.formula import Formula, Printable
from ..language.loss import Loss
from ..language.scalars import Multiplier, Parameter, Scalar, Values
from ..language.terms import Term
from ..solvers.monitor import Monitor
from ..solvers.workers.remote import within_reach
from .as_cvxpy import as_cvxpy
from .fit import Fit, Origin
from .ladder import checked_name
from .plan import Plan
from .points import point_of_fit, read_point
from .progress import ProgressLine
from .reductions.reweighted import ReweightedRoute
from .refit import unpenalised
from .routes import AnyRoute, Route, compiled_for, route_for
from .sensitivity.derivative import derivative
from .settings import Settings
from .unlocks import unlocks
from .verify import Verification, agrees, solve_as_written, touching

Params = Mapping[Any, Any] | None

_STATE_VERSION = 1
_REMEDIES = {
    "max_iter": "Raise max_iter or loosen tol.",
    "time_limit": "Raise time_limit or loosen tol.",
    "stalled": "No step makes progress in floating point. Loosen tol, or standardise the data.",
}


def _remedy(route: AnyRoute, status: str) -> str:
    if not isinstance(route, Route) or route.free_columns.span is None:
        return _REMEDIES[status]
    return (
        f"{_REMEDIES[status]} A likely cause is that some unpenalised columns of X are almost, but not exactly, "
        "linearly dependent. Drop one of them, centre them, or add a small Ridge()."
    )


def _check_own_terms(model: Model) -> None:
    """One of each class, since a loop may have made thousands."""
    for piece in {type(piece.source): piece for piece in model.pieces if is_users(piece.source)}.values():
        if isinstance(function := piece.function, Opaque) and is_users(function.penalty):
            require_convex_atom(function, piece.expression.shape)
        elif isinstance(function, RowSum) and function.is_convex:
            tried = function.excerpt()
            require_convex(tried.value, tried.shape, function.name)


def _warn_of_standardised_levels(model: Model) -> None:
    """A formula standardises by default."""
    for loss in (loss for loss in model.losses if loss.table_encoding and loss.is_standardized):
        encoding = (loss.table_encoding or {})["X"]
        levels = {
            name for term in encoding["levels"].keys() & encoding["names"].keys() for name in encoding["names"][term]
        }
        for piece in (piece for piece in model.pieces if isinstance(piece.function, Differences)):
            if levels.intersection(model.domain(piece.expression).names(0) or ()):
                warn(
                    "A penalty fuses the standardised coefficients of a factor's levels, so fused levels will not have "
                    "equal effects. Pass standardize=False to from_formula."
                )


class Problem(Printable):
    """An objective and its constraints. It can be solved from several threads at once."""

    constant: Scalar | float = 0.0  # that cvxpy's objective has, beside these terms

    def __init__(
        self, objective: Term | Expression, constraints: Iterable[Constraint] = (), *, solver: str = "auto"
    ) -> None:
        self.solver_name = checked_name(solver)
        self.compiled = compiled_for(Model(objective, constraints), solver)
        _check_own_terms(self.compiled.model)
        _warn_of_standardised_levels(self.compiled.model)
        if solver != "auto" and not self.compiled.model.parameters:
            route_for(self.compiled, {}, solver)  # so that its refusal comes at once

    def __getstate__(self) -> dict[str, Any]:
        """The model as written, so that the compiler's classes are free to change."""
        return {"version": _STATE_VERSION, "model": self.compiled.model.written, "_solver": self.solver_name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state.get("version", 0), _STATE_VERSION)
        if "version" not in state:  # the first release stored what it had compiled
            state["model"] = state["_compiled"].model.objective, state["_compiled"].model.constraints
        self.solver_name, self.compiled = state["_solver"], compiled_for(Model(*state["model"]), state["_solver"])

    def __copy__(self) -> "Problem":
        """It shares what was compiled."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def with_compiled(self, compiled: Compiled) -> "Problem":
        twin = copy.copy(self)
        twin.compiled = compiled
        vars(twin).pop("plan", None)
        return twin

    def unwrapped(self) -> "Problem":
        # Without its concave wrappers.
        return self.with_compiled(self.compiled.unwrapped)

    def at(self, params: Params, varied: Mapping[Parameter, float] | None = None) -> "Problem":
        # With the values of the parameters that stand for data. `varied` has stand-ins for some others.
        model = self.compiled.model
        return self.given(model.values({**(params or {}), **varied} if varied else params)) if model.data else self

    def given(self, values: Values) -> "Problem":
        if not (model := self.compiled.model).data or model.is_given:
            return self
        twin = object.__new__(Problem)
        twin.solver_name, twin.compiled = self.solver_name, self.compiled.given(values)
        return twin

    @cached_property
    def plan(self) -> Plan:
        """For the parameters' defaults; where one has none, for the model's structure."""
        return self.plan_at(None)

    def plan_at(self, params: Params) -> Plan:
        model = self.compiled.model
        known = params is not None or all(parameter.value is not None for parameter in model.parameters)
        values = model.values(params) if known else None
        problem = self if values is None else self.given(values)
        return problem.plan_of(route_for(problem.compiled, values, self.solver_name))

    def plan_of(self, route: AnyRoute) -> Plan:
        return replace(route.plan(repr(self)), unlocks=unlocks(self.compiled.model))

    def to_cvxpy(self, params: Params = None) -> Any:
        """The model as a `cvxpy.Problem`, whose variables have the same names."""
        return as_cvxpy(self.at(params).compiled.model, self.compiled.model.values(params))[0]

    def solve(
        self,
        *,
        params: Params = None,
        tol: float = 1e-6,
        atol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        warm_start: Any = None,
        n_threads: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Fit], Any] | None = None,
        **options: Any,
    ) -> Fit:
        """See `sparsedsl.solve`."""
        started = time.perf_counter()
        settings = Settings(
            tol=tol,
            atol=atol,
            max_iter=max_iter,
            time_limit=time_limit,
            n_threads=n_threads,
            progress=progress,
            callback=callback,
            **options,
        )
        problem = self.given(values := self.compiled.model.values(params))
        return problem.solve_by(route_for(problem.compiled, values, self.solver_name), warm_start, settings, started)

    def solve_by(self, route: AnyRoute, warm_start: Any, settings: Settings, started: float) -> Fit:
        monitor, line, callback = settings.monitor(started), ProgressLine(settings.progress), settings.callback
        history: list[dict[str, float]] = []

        def on_record(monitor: Monitor) -> bool:
            seconds = time.perf_counter() - started
            history.append(
                {
                    "iterations": monitor.iterations,
                    "seconds": seconds,
                    "objective": monitor.best.objective,
                    "gap": monitor.gap,
                }
            )
            line.show(history[-1])
            return callback is not None and bool(callback(self._fit(route, monitor, started, history)))

        monitor.constant = Multiplier.of(self.constant).evaluate(route.values or {})
        monitor.on_record, monitor.is_watched = on_record, callback is not None
        with limit_threads(settings.threads), np.errstate(all="ignore"), contextlib.closing(line):
            route.run(self.start_from(warm_start, monitor), monitor, settings.options)
        monitor.status = "stalled" if monitor.status == "running" else monitor.status
        if is_blurred := monitor.is_blurred:
            is_late = not monitor.steps_left and monitor.iterations < monitor.max_iter
            monitor.status = "time_limit" if is_late else "converged"
        fit = self._fit(route, monitor, started, history)
        if fit.status in _REMEDIES:
            warn(
                f"The {route.name} solver stopped ({fit.status}) after {counted(fit.iterations, 'iteration')}, with "
                f"the gap {fit.gap:.2g} on the objective {fit.objective:.6g}. {_remedy(route, fit.status)}",
                ConvergenceWarning,
            )
        elif is_blurred:
            warn(
                f"Rounding error leaves the gap {fit.gap:.2g} on the objective {fit.objective:.6g}, so the fit may be "
                "far from the best. Centre and scale the data, and drop columns that nearly repeat others.",
                ConvergenceWarning,
            )
        return fit

    def start_from(self, given: Any, monitor: Monitor) -> Point:
        if given is None:
            return {}
        model = self.compiled.model
        monitor.trusts_start = isinstance(given, Fit) and "cvxpy" not in given.solver_name
        monitor.prices = given.prices if isinstance(given, Fit) else None
        point = read_point(model, point_of_fit(model, given) if isinstance(given, Fit) else given, "warm_start")
        if not point:
            raise ModelError("warm_start shares no variable with this model. Pass {variable: array}.")
        return point

    def point_of(self, x: Array) -> Point:
        compiled = self.compiled
        point = compiled.point(x + 0.0)  # a copy, without negative zeros
        for loss in compiled.model.losses:
            if loss.couples_outputs and loss.intercept is not None and compiled.only_in_loss(loss.intercept):
                point[loss.intercept] -= point[loss.intercept].mean()
        return point

    def _fit(self, route: AnyRoute, monitor: Monitor, started: float, history: list[Any]) -> Fit:
        compiled, best, values = self.compiled, monitor.best, route.values
        assert values is not None
        point = self.point_of(best.x)
        missed = best.violation
        if missed:  # the solvers stop on a stricter measure
            instance = route.instance if isinstance(route, Route) else Instance(compiled, values)
            instance = instance if instance.budgets else Instance(compiled, values, within_reach(instance.form))
            missed = min(missed, violation(instance, best.x))
        return Fit(
            Origin(
                self,
                values,
                point,
                monitor.target(best),
                route.multipliers(monitor) if compiled.model.has_multipliers and not compiled.limits else None,
                route.position.sizes if isinstance(route, ReweightedRoute) and route.reweighting.has_parts else None,  # type: ignore[union-attr]
            ),
            partial(self.plan_of, route),
            objective=float(best.objective),
            gap=float(monitor.gap),
            violation=float(missed),
            status=monitor.status,
            iterations=monitor.iterations,
            seconds=time.perf_counter() - started,
            history=list(history),
            prices=monitor.prices,
            stretches=monitor.knots and list(monitor.knots),
            solver_name=route.name,
        )

    def multipliers_at(self, values: Values, point: Point) -> Callable[[], Any]:
        # For an answer whose solver kept no dual point, from a solve that starts there.
        for solver in (self.solver_name, "interior", "splitting"):
            with contextlib.suppress(ModelError):  # that solver refuses the model
                route, settings = route_for(self.compiled, values, solver), Settings(tol=1e-8, progress=False)
                if found := self.solve_by(route, point, settings, time.perf_counter()).origin_for("dual()").multipliers:
                    return found
        raise ModelError("No solver found this model's multipliers. They need each term's conjugate.")

    def refit_from(self, origin: Origin, options: dict[str, Any]) -> Fit:
        objective, constraints = unpenalised(model := origin.model, origin.point, origin.values)
        problem = type(self)(objective, constraints, solver=options.pop("solver", "auto"))
        if model.is_resampled:
            own = {id(p.source): p.function for p in model.pieces if isinstance(p.source, Loss)}
            losses = {p: own[id(p.source)] for p in problem.compiled.model.pieces if id(p.source) in own}
            problem = problem.with_compiled(problem.compiled.with_losses(losses))
        return problem.solve(**{"warm_start": origin.point, **options})

    def verify_fit(self, fit: Fit, origin: Origin) -> Verification[Fit]:
        problem, objective, started = self, fit.objective, time.perf_counter()
        if origin.model.concave:
            problem = self.with_compiled(touching(self.compiled, origin.values, origin.point, origin.sizes))
            objective = problem.compiled.model.total(origin.point, origin.values)
        route, monitor, solved = solve_as_written(problem.compiled, origin.values)
        reference, main = problem._fit(route, monitor, started, []), route.compiled.model.main
        largest = max(float(np.max(np.abs(fit[v] - reference[v]))) for v in (origin.point if main is None else [main]))
        ok = solved and agrees(objective, reference.objective, origin.tolerance, fit.violation)
        return Verification(ok, objective - reference.objective, largest, reference)

    def derivative_of(self, fit: Fit, parameter: Parameter) -> Array:
        return derivative(fit, parameter)

    def as_formula(self) -> Formula:
        objective, constraints = self.compiled.model.written
        text, latex, _ = formula.fill("minimise <f>", r"\text{minimise } <f>", f=objective.as_formula())
        shown = [constraint.as_formula() for constraint in constraints[:4]]
        shown += [Formula("...", r"\dots")] * (len(constraints) > 4)
        if shown:
            text += "\nsubject to " + ", ".join(constraint.text for constraint in shown)
            latex += r"\quad \text{subject to } " + r",\ ".join(constraint.latex for constraint in shown)
        return Formula(text, latex)
