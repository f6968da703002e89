"""Second-order methods, for a form without couplings on which its own solver only creeps."""

from collections.abc import Iterator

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
    best, system, before = start, System(working), monitor.iterations
    step_cost = newton_cost(split, system, start.x)

    def finished(best: Evaluation, credit: float) -> Evaluation:
        work = credit + (monitor.iterations - before) * step_cost
        if best.error <= goal < np.inf or not monitor.steps_left or not finish.is_due(work):
            return best
        found = finish.run(start.x, split, lambda x, duals, _: certificate.evaluate(x, duals=duals), monitor)
        return best if found is None else _better(found, best)

    for current in _by_multipliers(split, system, certificate, start, monitor):
        if (best := finished(_better(current, best), 0.0)).error <= goal:
            break
    return finished(best, _LAST_RESORT)


def _better(new: Evaluation, old: Evaluation) -> Evaluation:
    return new if new.objective <= old.objective or new.error < old.error else old


def _by_multipliers(
    split: Split, system: System, certificate: Certificate, start: Evaluation, monitor: Monitor
) -> Iterator[Evaluation]:
    """Each point, while the steps gain."""
    if not start.objective < np.inf:
        return
    newton = Multipliers(split, system, start.x, Duals(ridge_duals(certificate.form, start.x)), monitor, 100.0)
    lowest, least_error, idle = start.objective, start.error, 0.0
    while idle < _PATIENCE and monitor.steps_left:
        x, duals = newton.advance(0.0)
        current = certificate.evaluate(x, duals=duals)
        newton.tighten(current, certificate)
        gained = current.objective < lowest - 0.01 * monitor.target(current) or current.error < 0.8 * least_error
        idle = 0 if gained else idle + (0.25 if newton.is_adapting else 1)
        lowest, least_error = min(lowest, current.objective), min(least_error, current.error)
        yield current
