"""Second-order methods, for a form without couplings on which its own solver only creeps."""

import numpy as np

from .certificate import Certificate, Duals, Evaluation, ridge_duals
from .interior.finish import Finish
from .monitor import Monitor
from .multipliers import Multipliers, newton_cost
from .split import Split
from .system import System
from .working_set import WorkingSet

_USUAL_STEPS = 30
_PATIENCE = 4
_LAST_RESORT = 3e8  # the work that is worth a try where all else has failed


def rescue_cost(working: WorkingSet, start: Evaluation) -> float:
    """In the solvers' unit of work."""
    if not working.form.loss.has("curvature") or working.columns is None:
        return np.inf
    return _USUAL_STEPS * newton_cost(Split(working.form, start.x), System(working), start.x)


def rescue(working: WorkingSet, start: Evaluation, goal: float, monitor: Monitor) -> Evaluation:
    """The best point on the working set, once its gap meets the goal or the steps no longer gain."""
    certificate, split, finish = Certificate(working.form), Split(working.form, start.x), Finish(working.form)
    best, work = start, 0.0
    if start.objective < np.inf:
        best, work = _by_multipliers(working, split, certificate, start, goal, monitor)
    if not best.error <= goal < np.inf and monitor.steps_left and finish.is_due(work + _LAST_RESORT):
        found = finish.run(start.x, split, lambda x, duals, _: certificate.evaluate(x, duals=duals), monitor)
        if found is not None and (found.objective <= best.objective or found.error < best.error):
            return found
    return best


def _by_multipliers(
    working: WorkingSet, split: Split, certificate: Certificate, start: Evaluation, goal: float, monitor: Monitor
) -> tuple[Evaluation, float]:
    """The best point, and the work done."""
    system, best, idle, before = System(working), start, 0.0, monitor.iterations
    newton = Multipliers(split, system, start.x, Duals(ridge_duals(working.form, start.x)), monitor, 100.0)
    lowest, least_error = start.objective, start.error
    while idle < _PATIENCE and monitor.steps_left and best.error > goal:
        x, duals = newton.advance(0.0)
        current = certificate.evaluate(x, duals=duals)
        newton.tighten(current, certificate)
        gained = current.objective < lowest - 0.01 * monitor.target(current) or current.error < 0.8 * least_error
        idle = 0 if gained else idle + (0.25 if newton.is_adapting else 1)
        lowest, least_error = min(lowest, current.objective), min(least_error, current.error)
        best = current if current.objective <= best.objective or current.error < best.error else best
    return best, (monitor.iterations - before) * newton_cost(split, system, start.x)
