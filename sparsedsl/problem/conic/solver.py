"""The fallback: cvxpy solves the normal form, and the shared certificate checks its answer."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Duals, Evaluation
from ...compiler.compiled import Instance
from ...compiler.violation import violation
from ...errors import ModelError, SolveError, Unbounded
from ...form.form import Form
from ...language.linear_maps import Product
from ...size_limits import check_size, why_too_large
from ...solvers.base import Solver, atoms_without
from ...solvers.monitor import Monitor
from .size import conic_bytes, least_bytes
from .units import Rescaled

_SMALLER = "Give cvxpy a smaller instance of the model"


class Conic(Solver):
    name = "cvxpy"
    copies_design = takes_tilt = True

    def refusal(self, form: Form) -> str | None:
        lacking = atoms_without(form, "to_cvxpy")
        lacking += [] if form.loss.has("to_cvxpy") else [form.loss.name]
        if lacking:
            return f"{lacking[0]} has no to_cvxpy method"
        return form.design.why_not_copied() or why_too_large("memory", least_bytes(form), "the conic form", _SMALLER)

    def method(self, form: Form) -> str:
        return "an interior-point method, which gives no exact zeros"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        x, _, found, is_solved = _solve(form, [], np.zeros(0), x, monitor)
        evaluation = _best_evaluation(form, x, found, is_solved)
        if not is_solved and form.couplings:
            evaluation.violation = np.inf
        monitor.record(evaluation)


def solve_conic(instance: Instance, x: Array, monitor: Monitor) -> None:
    """A cone solver takes the budgets as they are, and finds their prices."""
    form = instance.form
    x, prices, found, is_solved = _solve(form, instance.budgets, instance.limits, x, monitor)
    evaluation = _best_evaluation(instance.priced(prices) if len(prices) else form, x, found, is_solved)
    monitor.priced = prices, replace(evaluation)
    evaluation.bound -= float(prices @ instance.limits)
    evaluation.objective, evaluation.violation = form.objective(x, evaluation.z), violation(instance, x)
    monitor.record(evaluation)


def _solve(
    form: Form, budgets: Sequence[Form], limits: Array, x: Array, monitor: Monitor
) -> tuple[Array, Array, Duals, bool]:
    """The point, the prices, the dual point, and whether the cone solver reached its tolerances."""
    import cvxpy as cp

    variable = cp.Variable(x.size)
    maps = [_predictions(form, variable), *(c.matrix @ variable + c.offset for c in form.couplings)]
    arguments = [None if linear is None else cp.Variable(linear.size) for linear in maps]
    # The multipliers of these equalities are the dual point that the certificate needs.
    ties = [None if linear is None else linear == argument for linear, argument in zip(maps, arguments, strict=True)]
    (objective, constraints), *spent = (_in_cvxpy(f, variable, arguments) for f in (form, *budgets))
    caps = [used <= limit for (used, _), limit in zip(spent, limits, strict=True)]
    constraints += [c for _, own in spent for c in own] + caps + [tie for tie in ties if tie is not None]
    problem = cp.Problem(cp.Minimize(objective), constraints)
    check_size("memory", conic_bytes(problem), "Solving with cvxpy", _SMALLER)
    if not solve_with_clarabel(problem, monitor) or variable.value is None:
        return x, np.zeros(len(caps)), Duals(), False
    prices = np.array([max(np.ravel(cap.dual_value)[0], 0.0) for cap in caps])
    theta, *duals = (np.zeros((0, 1)) if tie is None else tie.dual_value.reshape(-1, 1) for tie in ties)
    offer = Duals(duals, theta.reshape(form.loss.shape))
    return form.penalty.project(variable.value.reshape(x.shape)), prices, offer, problem.status == cp.OPTIMAL


def _best_evaluation(form: Form, x: Array, found: Duals, is_solved: bool) -> Evaluation:
    certificate, offers = Certificate(form), [Duals(found.couplings)]
    if found.loss is not None:
        offers.append(Duals(found.couplings, form.loss.admitted(found.loss)))
    evaluation = max((certificate.evaluate(x, duals=offer) for offer in offers), key=lambda e: e.bound)
    if (touching := _onto_near_bounds(form, x)) is not None:  # its bound holds for x too
        bounds = [certificate.evaluate(touching, evaluation.z, offer).bound for offer in offers]
        evaluation.bound = max(evaluation.bound, *bounds)
    evaluation.residual = 0.0 if is_solved else np.inf
    return evaluation


def _onto_near_bounds(form: Form, x: Array) -> Array | None:
    """An interior point stops just short of its bounds, and the certificate would take those entries for free."""
    moved, reach = x, 1e-6 * np.abs(x).max(initial=0)
    for bound in form.penalty.bounds or ():
        moved = np.where(np.abs(x - bound) <= reach, bound, moved)
    return None if np.array_equal(moved, x) else moved


def _predictions(form: Form, variable: Any) -> Any:
    if not form.design.shape[0]:
        return None
    z = Product(form.design, form.shape[1]).to_cvxpy(variable)
    return z if form.offset is None else z + form.offset.ravel()


def _in_cvxpy(form: Form, variable: Any, arguments: list[Any]) -> tuple[Any, list[Any]]:
    import cvxpy as cp

    functions: list[Any] = [form.penalty, form.loss, *(coupling.penalty for coupling in form.couplings)]
    parts = [f.to_cvxpy(a) for f, a in zip(functions, [variable, *arguments], strict=True)]
    return sum((value for value, _ in parts), cp.Constant(0.0)), [c for _, constraints in parts for c in constraints]


def solve_with_clarabel(problem: Any, monitor: Monitor) -> bool:
    """Whether it gave a point."""
    import cvxpy as cp

    if not problem.is_dcp():
        raise ModelError("A to_cvxpy method gave a form that cvxpy cannot show to be convex. Write it in DCP atoms.")
    accuracy = max(1e-12, min(1e-8, monitor.tol / 10))
    settings = {"tol_gap_abs": 1e-4 * accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy, "accept_unknown": True}
    settings |= {"max_iter": min(monitor.max_iter, 300), "time_limit": max(monitor.deadline - time.perf_counter(), 0.0)}
    solution = _interruptibly(partial(solve_quietly, problem, **settings))
    if solution is None:
        return False
    monitor.iterations += solution.attr.get("num_iters") or 0
    if problem.status == cp.INFEASIBLE:
        raise SolveError("The model is infeasible: no point meets all its constraints and sets. Loosen one.")
    if problem.status == cp.UNBOUNDED:
        raise Unbounded
    return problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT)


def solve_quietly(problem: Any, **settings: Any) -> Any:
    """Clarabel's solution, or None. `problem.solve` would warn of an inaccurate one, which the caller judges."""
    import cvxpy as cp

    try:
        data, chain, inverse = problem.get_problem_data(cp.CLARABEL, solver_opts=settings)
        program = Rescaled(data)
        found = chain.solve_via_data(problem, program.data, solver_opts=settings)
        solution = chain.invert(program.restored(found), inverse)
    except cp.SolverError:
        return None
    if solution.status == cp.SOLVER_ERROR:
        return None
    problem.unpack(solution)
    return solution


def _interruptibly(work: Callable[[], Any]) -> Any:
    """Clarabel never looks for Ctrl-C, so this thread only waits for it. A pool's thread would hold up the exit."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="sparsedsl-cvxpy", daemon=True).start()
    return outcome.result()
