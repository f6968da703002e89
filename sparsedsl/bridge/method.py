"""`problem.solve(method="sparsedsl")`."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import ModelError, SolveError, Unbounded, some, warn
from ..problem.fit import Fit
from ..problem.ladder import LADDER
from .problem import CvxpyProblem

_OURS_ALONE = ("tol", "atol", "n_threads", "progress", "callback")
_SHARED = ("max_iter", "time_limit")
_OTHER_RULES = ("gp", "qcp", "nlp", "requires_grad")  # what only cvxpy does
_OF_CVXPY = ("enforce_dpp", "ignore_dpp", "canon_backend", "bibtex", "solver_verbose", *_OTHER_RULES)


@dataclass
class _Known:
    problem: CvxpyProblem
    fit: Fit | None = None


_known: WeakKeyDictionary[Any, _Known] = WeakKeyDictionary()


def register_cvxpy() -> None:
    """Let `problem.solve(method="sparsedsl")` solve a cvxpy problem, fill in its variables and return its value.

    It takes the options of `solve`. A problem that is not recognised goes back to cvxpy, with a warning.
    """
    import cvxpy as cp

    cp.Problem.register_solve("sparsedsl", _solve)


def _solve(problem: Any, solver: Any = None, warm_start: bool = True, verbose: bool = False, **options: Any) -> Any:
    """A `solver` of cvxpy's, with its options, is for a problem that goes back."""
    is_ours = isinstance(solver, str) and solver in ("auto", *LADDER)
    is_foreign = solver is not None and not is_ours
    if "params" in options:
        raise ModelError("cvxpy evaluates the objective at its parameters' values. Set each .value, not params=.")
    if unset := [parameter.name() for parameter in problem.parameters() if parameter.value is None]:
        raise ModelError(f"The cvxpy parameter {some(unset)} has no value. Set its .value first.")
    try:
        known = _recognised(problem, options)
    except ModelError as error:
        theirs = {k: v for k, v in options.items() if k in _OF_CVXPY or (is_foreign and k not in _OURS_ALONE)}
        lost = [name for name in options if name not in theirs]
        warn(f"{error} cvxpy solves the problem instead{', without ' + some(lost) if lost else ''}.")
        return problem.solve(solver=None if is_ours else solver, warm_start=warm_start, verbose=verbose, **theirs)
    if known.problem.solver_name != (name := solver if is_ours else "auto"):
        known = _known[problem] = _Known(CvxpyProblem(problem, name))
    ours = {k: v for k, v in options.items() if k in _OURS_ALONE + _SHARED or not (is_foreign or k in _OF_CVXPY)}
    if verbose:
        print(known.problem.plan)
    try:
        _fill(problem, known, warm_start, ours)
    except SolveError as error:
        _fill_without_solution(problem, isinstance(error, Unbounded))
    return problem.value


def _recognised(problem: Any, options: dict[str, Any]) -> _Known:
    for name in _OTHER_RULES:
        if options.get(name):
            raise ModelError(f"sparsedsl has no {name}=True.")
    if problem not in _known:
        _known[problem] = _Known(CvxpyProblem(problem, "auto"))
    _known[problem].problem.current()
    return _known[problem]


def _fill(problem: Any, known: _Known, warm_start: bool, options: dict[str, Any]) -> None:
    import cvxpy as cp
    from cvxpy.reductions import Solution

    fit = known.problem.solve(warm_start=known.fit if warm_start else None, **options)
    status = {"optimal": cp.OPTIMAL, "converged": cp.OPTIMAL_INACCURATE}.get(fit.status, cp.USER_LIMIT)
    known.fit, ours = fit, known.problem.variables
    # A variable that nothing depends on is zero.
    values = {v.id: np.array(fit.arrays.get(ours[v.id].uid, np.zeros(v.shape))) for v in problem.variables()}
    duals = _no_duals(problem) if status == cp.USER_LIMIT else known.problem.duals_of(fit)
    solution = Solution(status, None, values, duals, {"fit": fit})
    problem.unpack(solution)
    solution.opt_val = problem.value


def _fill_without_solution(problem: Any, is_unbounded: bool) -> None:
    import cvxpy as cp
    from cvxpy.reductions import Solution

    value = -np.inf if is_unbounded != isinstance(problem.objective, cp.Maximize) else np.inf
    problem.unpack(Solution(cp.UNBOUNDED if is_unbounded else cp.INFEASIBLE, value, {}, _no_duals(problem), {}))


def _no_duals(problem: Any) -> dict[int, Any]:
    """Those of an earlier solve must not stay."""
    return dict.fromkeys(constraint.id for constraint in problem.constraints)
