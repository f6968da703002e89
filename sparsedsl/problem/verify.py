"""Checking a fit against cvxpy."""

import time
from dataclasses import dataclass

import numpy as np

from ..certificate.gap import Certificate
from ..compiler.reweighting import Position, Reweighting
from ..compiler.violation import violation
from ..errors import SolveError
from ..size_limits import check_size
from ..solvers.monitor import DEFAULT_MAX_ITER, Monitor
from .as_cvxpy import as_cvxpy
from .conic.size import conic_bytes, least_bytes
from .conic.solver import solve_with_clarabel
from .fit import Fit, Origin
from .routes import Route

# What an interior-point method's objective is good to, relative to its size.
_WITHOUT_CVXPY = "Rely on fit.gap, verify a smaller instance of the model"
_REFERENCE_ACCURACY = 1e-6


@dataclass(frozen=True, repr=False)
class Verification:
    """`objective_difference` is the fit's less cvxpy's, and `coef_difference` the largest over the coefficients.

    `ok` compares objectives only, since coefficients need not be unique. `reference` is cvxpy's fit.
    """

    ok: bool
    objective_difference: float
    coef_difference: float
    reference: Fit

    def __repr__(self) -> str:
        return (
            f"cvxpy {'agrees' if self.ok else 'DISAGREES'}: objectives differ by {self.objective_difference:.1e}, "
            f"coefficients by at most {self.coef_difference:.1e}"
        )


def verify(fit: Fit, origin: Origin) -> Verification:
    started, problem, objective = time.perf_counter(), origin.problem, fit.objective
    if problem._compiled.model.concave:  # the fit is to solve the convex model that touches there
        reweighting = Reweighting(problem._compiled)
        position = Position(origin.point, origin.sizes) if origin.sizes else reweighting.at(origin.point)
        problem = problem._with(
            reweighting.convex(position, reweighting.slopes(position, origin.values), origin.values)
        )
        objective = problem._compiled.model.total(origin.point, origin.values)
    problem._compiled.model.require_convex("verify()", "Compare the objectives of other solvers or starts.")
    problem._compiled.layout.design.check_copy("verify()")
    check_size("memory", least_bytes(problem._compiled.form(None)), "verify()", _WITHOUT_CVXPY)
    route = Route(problem._compiled, origin.values, "cvxpy")
    compiled, instance = route.compiled, route.instance
    written, variables = as_cvxpy(compiled.model, origin.values)
    size = abs(objective) if origin.tolerance < abs(objective) < 1 else 1.0
    check_size("memory", conic_bytes(written), "verify()", _WITHOUT_CVXPY)
    monitor = Monitor(_REFERENCE_ACCURACY, None, DEFAULT_MAX_ITER, np.inf)
    try:
        solved = solve_with_clarabel(written, monitor)
    except SolveError:  # it is a disagreement, and on badly scaled data most likely cvxpy's mistake
        solved = False
    found = {v: np.reshape(own.value, v.shape) for v, own in variables.items() if solved and own.value is not None}
    x = instance.form.penalty.project(compiled.pack(found))
    evaluation = Certificate(instance.form).evaluate(x)
    evaluation.objective, evaluation.violation = (
        compiled.model.total(compiled.point(x), origin.values),
        violation(instance, x),
    )
    evaluation.residual = 0.0 if solved else np.inf
    monitor.record(evaluation)
    reference = problem._fit(route, monitor, started, [])
    difference, slack = objective - reference.objective, _REFERENCE_ACCURACY * abs(reference.objective)
    solved = solved and bool(np.isfinite(difference))
    agrees = solved and -10 * slack - origin.tolerance - 1e-9 * size <= difference <= origin.tolerance + slack
    compared = list(origin.point) if compiled.model.main is None else [compiled.model.main]
    largest = max(float(np.max(np.abs(fit[variable] - reference[variable]))) for variable in compared)
    return Verification(bool(agrees and fit.violation <= 1e-4), difference, largest, reference)
