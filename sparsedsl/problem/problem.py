"""A model, compiled once and solved at any parameters."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.compiled import Compiled, Instance
from ..compiler.form import Form
from ..compiler.model import Model
from ..errors import ConvergenceWarning, ModelError, counted, warn
from ..kernels.jit import has_compiled
from ..kernels.threads import limit_threads
from ..language import formula
from ..language.constraints import Constraint
from ..language.formula import Formula, Printable
from ..language.terms import Term
from ..solvers.base import Solver
from ..solvers.monitor import DEFAULT_MAX_ITER, Monitor
from ..solvers.rehearsal import rehearse
from ..solvers.start import null_fit
from .as_cvxpy import as_cvxpy
from .fit import Fit, Origin
from .ladder import checked_name, choose
from .plan import Plan
from .points import read_point
from .progress import ProgressLine
from .settings import non_negative, positive_count, solver_options

Params = Mapping[Any, Any] | None
Choice = tuple[Solver, dict[str, str]]

_REMEDIES = {
    "max_iter": "Raise max_iter or loosen tol.",
    "time_limit": "Raise time_limit or loosen tol.",
    "stalled": "No step makes progress in floating point. Loosen tol, or standardise the data.",
}


class Problem(Printable):
    """An objective and its constraints. It can be solved from several threads at once."""

    def __init__(self, objective: Term, constraints: Iterable[Constraint] = (), *, solver: str = "auto") -> None:
        self._solver = checked_name(solver)
        self._compiled = Compiled(Model(objective, constraints))
        if solver != "auto" and not self._compiled.model.parameters:
            self._plan_at(None)

    @cached_property
    def plan(self) -> Plan:
        """For the parameters' defaults; where one has none, for the model's structure."""
        return self._plan_at(None)

    def _plan_at(self, params: Params) -> Plan:
        model = self._compiled.model
        known = params is not None or all(parameter.value is not None for parameter in model.parameters)
        values = model.values(params) if known else None
        form = self._compiled.form(None if model.budgets else values)
        return self._plan(form, choose(form, self._solver, bool(model.budgets)))

    def _plan(self, form: Form, choice: Choice) -> Plan:
        compiled, (solver, rejected) = self._compiled, choice
        return Plan(
            repr(self), compiled.structure(form), compiled.rewrites(), solver.name, solver.method(form), rejected
        )

    def to_cvxpy(self, params: Params = None) -> Any:
        """The model as a `cvxpy.Problem`, whose variables have the same names."""
        return as_cvxpy(self._compiled.model, self._compiled.model.values(params))[0]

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
        started, compiled = time.perf_counter(), self._compiled
        monitor = Monitor(
            non_negative("tol", tol),
            None if atol is None else non_negative("atol", atol),
            DEFAULT_MAX_ITER if max_iter is None else positive_count("max_iter", max_iter),
            np.inf if time_limit is None else started + non_negative("time_limit", time_limit),
        )
        if callback is not None and not callable(callback):
            raise ModelError(f"callback must be a function that takes a Fit, not {callback!r}.")
        threads = None if n_threads is None else positive_count("n_threads", n_threads)
        instance = Instance(compiled, compiled.model.values(params))
        choice = choose(
            compiled.form(None) if instance.budgets else instance.form, self._solver, bool(instance.budgets)
        )
        solver, rejected = choice
        options, line = solver_options(solver, options), ProgressLine(progress)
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
            return callback is not None and bool(callback(self._fit(instance, choice, monitor, started, history)))

        monitor.on_record = on_record
        compiled.check_bounds()
        with limit_threads(threads), np.errstate(all="ignore"), contextlib.closing(line):
            x = self._start(instance.form, warm_start, monitor)
            if solver.name == "cvxpy" and self._solver == "auto":
                warn(f"Solving with cvxpy, which is slower and gives no exact zeros, because {rejected['proximal']}.")
            solver.solve(instance, x, monitor, **options)
            if has_compiled():
                rehearse(instance.form, solver.name)
        monitor.status = "stalled" if monitor.status == "running" else monitor.status
        fit = self._fit(instance, choice, monitor, started, history)
        if fit.status in _REMEDIES:
            warn(
                f"The {solver.name} solver stopped ({fit.status}) after {counted(fit.iterations, 'iteration')}, with "
                f"the gap {fit.gap:.2g} on the objective {fit.objective:.6g}. {_REMEDIES[fit.status]}",
                ConvergenceWarning,
            )
        return fit

    def _start(self, form: Form, given: Any, monitor: Monitor) -> Array:
        x, monitor.least_atol = null_fit(form)
        model, layout = self._compiled.model, self._compiled.layout
        if given is not None:
            monitor.trusts_start = isinstance(given, Fit) and given.plan.solver != "cvxpy"
            point = read_point(model, _as_start(model, given) if isinstance(given, Fit) else given, "warm_start")
            if not point:
                raise ModelError("warm_start shares no variable with this model. Pass {variable: array}.")
            x = layout.pack(self._compiled.point(x) | point)
        return form.penalty.project(x)

    def _fit(self, instance: Instance, choice: Choice, monitor: Monitor, started: float, history: list[Any]) -> Fit:
        compiled, best, form = self._compiled, monitor.best, instance.form
        x = best.x + 0.0  # a copy, without negative zeros
        point = compiled.point(x)
        for loss in compiled.model.losses:
            if loss.couples_outputs and loss.intercept is not None and compiled.only_in_loss(loss.intercept):
                point[loss.intercept] -= point[loss.intercept].mean()
        return Fit(
            Origin(self, instance.values, point, monitor.target(best)),
            partial(self._plan, compiled.form(None) if instance.budgets else form, choice),
            objective=float(best.objective),
            gap=float(monitor.gap),
            violation=float(best.violation),
            status=monitor.status,
            iterations=monitor.iterations,
            seconds=time.perf_counter() - started,
            history=list(history),
        )

    def _formula(self) -> Formula:
        model = self._compiled.model
        text, latex, _ = formula.fill("minimise <f>", r"\text{minimise } <f>", f=model.objective._formula())
        shown = [constraint._formula() for constraint in model.constraints[:4]]
        shown += [Formula("...", r"\dots")] * (len(model.constraints) > 4)
        if shown:
            text += "\nsubject to " + ", ".join(constraint.text for constraint in shown)
            latex += r"\quad \text{subject to } " + r",\ ".join(constraint.latex for constraint in shown)
        return Formula(text, latex)


def _as_start(model: Model, fit: Fit) -> dict[Any, Array]:
    """A fit's values for the same variables, or else for this model's coefficients and intercept."""
    point = {variable: fit[variable] for variable in model.variables if variable._id in fit._values}
    if point or model.main is None:
        return point
    intercepts = [loss.intercept for loss in model.losses if loss._coef is model.main and loss.intercept is not None]
    return {model.main: fit.coef} | {
        b: np.broadcast_to(fit.intercept, b.shape) for b in intercepts if fit.coef.shape == model.main.shape
    }
