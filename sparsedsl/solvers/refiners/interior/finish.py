"""From the central path to a certified point with exact zeros and ties."""

from collections.abc import Callable

import numpy as np

from ....arrays import Array
from ....atoms.program import NotWritable
from ....certificate.gap import Duals, Evaluation
from ....form.form import Form
from ...monitor import Monitor
from ...split import Split
from .assembly import Assembly
from .central_path import CentralPath

_USUAL_STEPS = 30
_LEAST_WAIT = 6e7
_FIRST_CHECK, _LAST_CHECK = 1e-3, 1e-8  # the path's own gap, over the one that is asked for
_STIFFNESSES = 10.0 ** np.arange(-16, 13, 2)

# The evaluation of a point that the direct prox gave, with the couplings' proxes at that multiple of their stiffness.
Evaluate = Callable[[Array, Duals, float], Evaluation]


class Finish:
    """It runs once, when other methods have done as much work as it would."""

    def __init__(self, form: Form) -> None:
        size, (n, k) = form.shape[0] * form.shape[1], form.loss.shape
        self.form, self.wait = form, max(_LEAST_WAIT, _USUAL_STEPS * (n * k + size) * size * (30 + size / 8))
        self.assembly: Assembly | None = None
        self.has_succeeded, self._bound = False, -np.inf
        self._best: Evaluation | None = None

    def is_due(self, work: float) -> bool:
        """`work` is in the solvers' unit, which is about a nanosecond."""
        if self.assembly is None and work > self.wait:
            try:
                self.assembly = Assembly(self.form)
                self.wait = self.wait and _USUAL_STEPS * self.assembly.step_cost
            except NotWritable:
                self.wait = np.inf
        return work > self.wait

    def run(self, x: Array, split: Split, evaluate: Evaluate, monitor: Monitor) -> Evaluation | None:
        """The best point found, with the best bound."""
        assert self.assembly is not None
        form, self.wait = self.form, np.inf
        path, before, checked_at = CentralPath(self.assembly, x), np.inf, np.inf
        for _ in path.steps():
            monitor.iterations += 1
            if not monitor.steps_left:
                break
            objective = form.objective(x := path.x, form.predictions(x))
            target = monitor.target(Evaluation(x, x, objective, -np.inf, 0.0, x, x))
            if (
                path.gap <= min(_FIRST_CHECK * target, checked_at / 5)
                and abs(objective - before) <= 1e3 * target < np.inf
            ):
                checked_at = path.gap
                self._sharpen(path, split, evaluate, monitor)
                if self.has_succeeded or path.gap <= _LAST_CHECK * target:
                    return self._best
            before = objective
        self._sharpen(path, split, evaluate, monitor)
        return self._best

    def _sharpen(self, path: CentralPath, split: Split, evaluate: Evaluate, monitor: Monitor) -> None:
        """A prox from the point along its dual shows the zeros. The softest one that keeps the gap shows them all."""
        x, (direct, duals) = path.x, path.duals()
        if not all(np.isfinite(part).all() for part in (x, direct, *duals.couplings)):
            return
        direct = direct if split.direct.ridge is None else direct - split.direct.ridge * x
        stiffest = evaluate(split.direct.multiplier(x, direct, 1e30)[1], duals, 1e30)
        self._bound, form = max(self._bound, stiffest.bound), self.form
        for rho in _STIFFNESSES:
            near = split.direct.multiplier(x, direct, rho)[1]
            if form.objective(near, form.predictions(near)) <= stiffest.objective + monitor.target(stiffest):
                self._consider(evaluate(near, duals, rho), monitor)
            if self.has_succeeded:
                return
        self._consider(stiffest, monitor)

    def _consider(self, trial: Evaluation, monitor: Monitor) -> None:
        self._bound = trial.bound = max(self._bound, trial.bound)
        gap = trial.objective - max(self._bound, monitor.bound) + trial.rounding
        self.has_succeeded = gap <= 0.5 * monitor.target(trial) < np.inf and trial.violation <= monitor.tol
        if self._best is None or self.has_succeeded or monitor.rank(trial) <= monitor.rank(self._best):
            self._best = trial
        self._best.bound = self._bound
