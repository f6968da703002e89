"""Checking a point against cvxpy."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate
from ..compiler.compiled import Compiled
from ..compiler.reweighting import Position, Reweighting
from ..compiler.violation import violation
from ..errors import SolveError
from ..language.expressions import Point
from ..language.scalars import Values
from ..size_limits import check_size
from ..solvers.monitor import DEFAULT_MAX_ITER, Monitor
from .as_cvxpy import as_cvxpy
from .conic.size import conic_bytes, least_bytes
from .conic.solver import solve_with_clarabel
from .routes import Route

Reference = TypeVar("Reference")

_WITHOUT_CVXPY = "Rely on fit.gap, verify a smaller instance of the model"
_REFERENCE_ACCURACY = 1e-6  # what an interior-point method's objective is good to, relative to its size


@dataclass(frozen=True, repr=False)
class Verification(Generic[Reference]):
    """`objective_difference` is the fit's less cvxpy's, and `coef_difference` the largest over the coefficients.

    `ok` compares objectives only, since coefficients need not be unique. `reference` is cvxpy's fit.
    """

    ok: bool
    objective_difference: float
    coef_difference: float
    reference: Reference

    def __repr__(self) -> str:
        return (
            f"cvxpy {'agrees' if self.ok else 'DISAGREES'}: objectives differ by {self.objective_difference:.1e}, "
            f"coefficients by at most {self.coef_difference:.1e}"
        )


def touching(compiled: Compiled, values: Values, point: Point, sizes: list[Array] | None) -> Compiled:
    """The convex model that a stationary point of concave penalties solves."""
    reweighting = Reweighting(compiled)
    position = Position(point, sizes) if sizes else reweighting.at(point)
    return reweighting.convex(position, reweighting.slopes(position, values), values)


def solve_as_written(compiled: Compiled, values: Values) -> tuple[Route, Monitor, bool]:
    """The monitor holds cvxpy's point, and the flag says whether cvxpy found one."""
    compiled.model.require_convex("verify()", "Compare the objectives of other solvers or starts.")
    compiled.layout.design.check_copy("verify()")
    check_size("memory", least_bytes(compiled.form(None)), "verify()", _WITHOUT_CVXPY)
    route = Route(compiled, values, "cvxpy")
    instance, (written, variables) = route.instance, as_cvxpy(compiled.model, values)
    check_size("memory", conic_bytes(written), "verify()", _WITHOUT_CVXPY)
    monitor = Monitor(_REFERENCE_ACCURACY, None, DEFAULT_MAX_ITER, np.inf)
    try:
        solved = solve_with_clarabel(written, monitor)
    except SolveError:  # it is a disagreement, and on badly scaled data most likely cvxpy's mistake
        solved = False
    found = {v: np.reshape(own.value, v.shape) for v, own in variables.items() if solved and own.value is not None}
    x = instance.form.penalty.project(compiled.pack(found))
    evaluation = Certificate(instance.form).evaluate(x)
    evaluation.objective = compiled.model.total(compiled.point(x), values)
    evaluation.violation, evaluation.residual = violation(instance, x), 0.0 if solved else np.inf
    monitor.record(evaluation)
    return route, monitor, solved


def agrees(objective: float, reference: float, tolerance: float, missed: float) -> bool:
    """Of a point that was solved to this tolerance, and has the violation `missed`."""
    difference, slack = objective - reference, _REFERENCE_ACCURACY * abs(reference)
    size = abs(objective) if tolerance < abs(objective) < 1 else 1.0
    is_near = -10 * slack - tolerance - 1e-9 * size <= difference <= tolerance + slack
    return bool(np.isfinite(difference) and is_near and missed <= 1e-4)
