"""Newton steps of the method of multipliers, for a form without couplings on which its own solver only creeps."""

import numpy as np

from .certificate import Certificate, Duals, Evaluation, ridge_duals
from .monitor import Monitor
from .multipliers import Multipliers, newton_cost
from .split import Split
from .system import System
from .working_set import WorkingSet

_USUAL_STEPS = 30
_PATIENCE = 4


def rescue_cost(working: WorkingSet, start: Evaluation) -> float:
    """In the solvers' unit of work."""
    if not working.form.loss.has("curvature") or working.columns is None or not np.isfinite(start.objective):
        return np.inf
    return _USUAL_STEPS * newton_cost(Split(working.form, start.x), System(working), start.x)


def rescue(working: WorkingSet, start: Evaluation, goal: float, monitor: Monitor) -> Evaluation:
    """The best point on the working set, once its gap meets the goal or the steps no longer gain."""
    form, best, idle = working.form, start, 0.0
    certificate, duals = Certificate(form), Duals(ridge_duals(form, start.x))
    newton = Multipliers(Split(form, start.x), System(working), start.x, duals, monitor, 100.0)
    lowest, least_error = start.objective, start.error
    while idle < _PATIENCE and monitor.steps_left and best.error > goal:
        x, duals = newton.advance(0.0)
        current = certificate.evaluate(x, duals=duals)
        newton.tighten(current, certificate)
        gained = current.objective < lowest - 0.01 * monitor.target(current) or current.error < 0.8 * least_error
        idle = 0 if gained else idle + (0.25 if newton.is_adapting else 1)
        lowest, least_error = min(lowest, current.objective), min(least_error, current.error)
        best = current if current.objective <= best.objective or current.error < best.error else best
    return best
