"""A true gap for a point that was computed elsewhere.

Any lower bound on the optimum serves any point, so a solve that starts there supplies the bound, and nothing else.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import EPS, Array
from ..compiler.compiled import Compiled, Instance
from ..compiler.model import Model
from ..compiler.violation import violation
from ..errors import ModelError
from ..language.constraints import Constraint
from ..language.expressions import Point, Variable
from ..language.scalars import Values
from ..language.terms import Term
from ..solvers.monitor import Monitor
from ..storage.reading import as_finite
from .fit import Fit, Origin
from .plan import Plan
from .points import completed, point_of_fit, read_point
from .predictor import predictor_of
from .problem import Params, Problem
from .routes import Route, SplitRoute, route_for
from .settings import Settings

_SLACK = 0.01  # the share of the true error by which the gap may exceed it
_FINER = 1e-3  # the share of the tolerance below which a gap is not worth tightening
_EXACT = 1e-10  # the tolerance for an intercept that was not given
_STEPS_FOR_DIGITS = 1000  # past these, a gap that meets the tolerance is tight enough


def certify(
    objective: Term,
    x: Any,
    constraints: Iterable[Constraint] = (),
    *,
    params: Params = None,
    tol: float = 1e-6,
    atol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
) -> Fit:
    """A `Fit` at exactly the point x, with its objective, its violation and a true gap.

    The status is "optimal" as for `solve`; "infeasible" if the violation exceeds `tol`; "suboptimal" if a point that
    is better by more than the tolerance was found; "converged" if the model gives no bound but x is as good as a
    converged solve; and otherwise "unproven".

    Args:
        x: as for `value`, a pair `(coef, intercept)`, or a `Fit`. Coefficients are on the original scale.
            Given alone, they get the intercept that is best for them.
        max_iter: a limit on the search for a bound. A search that is cut short leaves a looser gap.
        time_limit: the same, in seconds.
    """
    started, problem = time.perf_counter(), Problem(objective, constraints).at(params)
    settings = Settings(tol=tol, atol=atol, max_iter=max_iter, time_limit=time_limit)
    model = problem.compiled.model
    model.require_convex_loss("certify", "For the objective at a point, use value.")
    values, point = model.values(params), _read(model, x, params)
    route = route_for(problem.compiled, values, "auto")
    assert isinstance(route, Route | SplitRoute)  # as the loss is convex
    search = settings.monitor(started)
    search.tol, search.atol = _FINER * settings.tol, None if settings.atol is None else _FINER * settings.atol

    def gap() -> float:
        return max(reached - search.bound, 0.0) + search.best.rounding + 4 * EPS * abs(reached)

    def target() -> float:
        judge = replace(settings.monitor(started), least_atol=search.least_atol)
        return judge.target(replace(search.best, objective=reached if np.isfinite(reached) else 0.0))

    def is_tight(_: Monitor) -> bool:
        if search.best.violation > settings.tol:
            return False
        error = reached - search.best.objective
        is_settled = gap() <= target() or error > target() or missed > settings.tol
        has_digits = search.iterations >= _STEPS_FOR_DIGITS and search.gap <= target()
        return is_settled and (search.gap <= _SLACK * error or has_digits)

    search.on_record = is_tight
    with np.errstate(all="ignore"):
        reached, missed = _objective(route, point, values), _violation(problem.compiled, point, values)
        origin = {variable: np.zeros(variable.shape) for variable in point}
        route.run(point if reached <= model.total(origin, values) else {}, search, {})

    def plan() -> Plan:
        found = problem.plan_of(route)
        return replace(found, method=f"for the bound alone, since the point was given: {found.method}")

    return Fit(
        Origin(problem, values, point, target()),
        plan,
        objective=float(reached),
        gap=float(gap()),
        violation=float(missed),
        status="infeasible" if missed > settings.tol else _status(reached, gap(), target(), search, settings.tol),
        iterations=search.iterations,
        seconds=time.perf_counter() - started,
        history=[],
        _prices=search.prices,
        _solver="cvxpy",  # as a warm start it is like cvxpy's answer: perhaps optimal, and still without exact zeros
    )


def _status(reached: float, gap: float, target: float, search: Monitor, tol: float) -> str:
    if gap <= target:
        return "optimal"
    if search.best.violation <= tol and reached - search.best.objective > target:
        return "suboptimal"
    return "converged" if search.status == "converged" else "unproven"


def _objective(route: Route | SplitRoute, point: Point, values: Values) -> float:
    blocks = route.routes if isinstance(route, SplitRoute) else [route]
    if route.compiled.solved is not route.compiled.model or all(own.free_columns.span is None for own in blocks):
        return route.compiled.model.total(point, values)
    return sum(own.free_columns.objective(own.instance, own.compiled.pack(point)) for own in blocks)


def _violation(compiled: Compiled, point: Point, values: Values) -> float:
    """A set without a projection cannot say by how much it is missed."""
    sets = [(piece.function, piece.argument(point)) for piece in compiled.model.pieces if piece.is_set]
    is_unmeasured = any(atom.value(argument) and not atom.excess(argument) for atom, argument in sets)
    is_unmeasured |= any(v.is_symmetric and np.abs(x - x.T).max() > 1e-9 * np.abs(x).max() for v, x in point.items())
    compiled = compiled.as_written()
    return np.inf if is_unmeasured else violation(Instance(compiled, values), compiled.pack(point))


def _read(model: Model, x: Any, params: Params) -> dict[Variable, Array]:
    """A private copy of the point."""
    if isinstance(x, Fit):
        x = point_of_fit(model, x)
    elif not isinstance(x, Mapping):
        x = _by_variable(model, x, params)
    point = completed(model, read_point(model, x, "x"))
    return {variable: np.array(point[variable], order="C") for variable in model.variables}


def _by_variable(model: Model, x: Any, params: Params) -> dict[Variable, Any]:
    """An array or a pair also serves a loss that is written out as `X @ w + b`."""
    predictor, by_id = predictor_of(model), {variable.uid: variable for variable in model.variables}

    if model.main is None and predictor is not None and predictor.intercept is not None:
        coef, intercept = by_id[predictor.coef], by_id.get(predictor.intercept)
    else:
        coef = model.default("x is not a mapping")
        intercept = next((loss.intercept for loss in model.losses if loss.own_coef is coef), None)
    if not _is_pair(x, coef):
        given = {coef: _oriented(x, coef)}
        if intercept is None:
            return given
        held = coef == read_point(model, given, "x")[coef]
        return given | {intercept: Problem(model.written[0], [held]).solve(params=params, tol=_EXACT)[intercept]}
    shift = as_finite(0.0 if x[1] is None else x[1], "The intercept")
    if intercept is None:
        if shift.any():
            raise ModelError("x gives an intercept, but the model has none. Add one to the loss, or pass coef alone.")
        return {coef: _oriented(x[0], coef)}
    if shift.size not in (1, intercept.size):
        raise ModelError(f"The intercept has shape {shift.shape}, but the model's has shape {intercept.shape}.")
    is_whole = x[1] is not None and shift.shape == intercept.shape  # it may then carry labels
    return {coef: _oriented(x[0], coef), intercept: x[1] if is_whole else np.resize(shift, intercept.shape)}


def _is_pair(x: Any, coef: Variable) -> bool:
    """Two items may also be the two rows of the coefficients."""
    if not isinstance(x, tuple | list) or len(x) != 2:
        return False
    first = as_finite(x[0], "x").shape
    return not coef.ndim or (first != coef.shape[1:]) or (coef.shape[0] != 2 and bool(first))


def _oriented(given: Any, coef: Variable) -> Any:
    """One row or column is a vector in any orientation. A matrix is not guessed at, since a square one could not be."""
    array = as_finite(given, "x")
    if array.shape == coef.shape:
        return given
    if array.size == coef.size == max(array.shape, default=1) == max(coef.shape, default=1):
        return given.squeeze() if hasattr(given, "iloc") and coef.ndim == 1 < coef.size else array.reshape(coef.shape)
    if array.shape == coef.shape[::-1]:
        raise ModelError(
            f"x has shape {array.shape}, but {coef} has shape {coef.shape}: one row a feature. "
            "scikit-learn's coef_ has one row an output, so pass coef_.T."
        )
    return given
