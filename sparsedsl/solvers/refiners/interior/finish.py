"""From the central path to a certified point with exact zeros and ties: the crossover."""

from bisect import bisect_left
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np

from ....arrays import Array
from ....atoms.program import NotWritable
from ....certificate.gap import Certificate, Duals, Evaluation
from ....form.form import Form
from ....kernels.threads import serial_blas
from ... import tuning
from ...monitor import Monitor
from ...split import Split
from .assembly import Assembly
from .central_path import CentralPath

_MOST_RUNS = 3
_THREADED_STEP = 4e7  # for less, BLAS's threads cost more than they gain
_FIRST_CHECK, _LAST_CHECK = 1e-2, 1e-8  # the path's own gap, over the one that is asked for
_RHOS = 10.0 ** np.arange(-16, 13, 2)


class Host(Protocol):
    monitor: Monitor
    certificate: Certificate

    @property
    def split(self) -> Split: ...

    def projected(self, x: Array, duals: Duals, rho: float) -> tuple[Array, list[Array]]:
        """With the ties that the couplings' proxes show at that multiple of their rhos; and those proxes."""

    def evaluated(self, x: Array, duals: Duals, rho: float) -> Evaluation:
        """Of that point."""

    def shows(self, x: Array, duals: Duals) -> bool:
        """Let the user see a point, if it is time to. Return whether to stop."""


class Finish:
    """It runs once, when other methods have done as much work as it would. Within `leads` of work, it runs first."""

    def __init__(self, form: Form, leads: float = 0.0) -> None:
        size = form.shape[0] * form.shape[1] + form.design.entries / 20 + sum(len(c.offset) for c in form.couplings)
        linear = tuning.INTERIOR_STEPS * 500 * size  # the work if the factor costs no more than the rest of a step
        self.form, self.leads, self.wait = (
            form,
            leads and leads + 2 * linear,
            0.0 if leads else max(tuning.LEAST_WORK_BEFORE_INTERIOR, linear),
        )
        self.assembly: Assembly | None = None
        self.has_succeeded, self._bound = False, -np.inf
        self._best: Evaluation | None = None

    def is_due(self, work: float) -> bool:
        """`work` is in the solvers' unit, which is about a nanosecond."""
        if self.assembly is None and work > self.wait:
            try:
                self.assembly = Assembly(self.form)
                self.wait = self.wait and tuning.INTERIOR_STEPS * self.assembly.step_cost
                self.wait += (cost := tuning.INTERIOR_STEPS * self.assembly.step_cost) * (0 < self.leads < cost) / 3
            except NotWritable:
                self.wait = np.inf
        return work > self.wait

    def run(self, x: Array, host: Host) -> Evaluation | None:
        """The best point found, with the best bound."""
        assert self.assembly is not None
        assembly, self.assembly, self.wait = self.assembly, None, np.inf
        with serial_blas() if assembly.step_cost < _THREADED_STEP else nullcontext():
            for _ in range(_MOST_RUNS):
                if self.has_succeeded or not host.monitor.steps_left or host.monitor.status != "running":
                    break
                self._follow(path := CentralPath(assembly, x, host.split.squares[:, 0]), host)
                if 10 < path.strain < np.inf:  # the answer is larger than the ridge allowed for
                    x = np.maximum(np.abs(x), 10 * np.abs(path.x_of(path.point)))
                elif assembly.safest in (None, assembly.method) or assembly.safest.cost > tuning.CHEAP_QR:
                    break
                else:
                    assembly.method = assembly.safest  # the others' regularisation may have held it back
        return self._best

    def _follow(self, path: CentralPath, host: Host) -> None:
        form, monitor = self.form, host.monitor
        objective = target = checked_at = gap = np.inf
        for number, _ in enumerate(path.steps()):
            monitor.iterations += 1
            x = path.x_of(path.point)
            if not monitor.steps_left or ((monitor.is_due or monitor.is_watched) and host.shows(x, path.duals()[1])):
                self._consider(host.evaluated(form.penalty.project(x), path.duals()[1], 1e30), monitor)
                return
            if number % 6 and path.gap > 30 * target:
                continue
            before, objective = objective, form.objective(x, form.predictions(x))
            target = self._target(x, objective, monitor)
            if (
                path.gap <= min(min(_FIRST_CHECK * path.caution, 0.3) * target, checked_at / 5)
                and abs(objective - before) <= 1e3 * target + gap < np.inf
            ):
                checked_at = path.gap
                self._cross_over(path, host)
                if self.has_succeeded or path.gap <= _LAST_CHECK * target:
                    return
            gap = path.gap
        self._cross_over(path, host)

    def _target(self, x: Array, objective: float, monitor: Monitor) -> float:
        size = self.form.penalty_size(x) if self.form.is_tilted else 0.0
        return monitor.target(replace(Evaluation.of(x, x, objective, -np.inf), size=size))

    def _cross_over(self, path: CentralPath, host: Host) -> None:
        """A prox from the point along its dual shows the zeros. The softest one that keeps the gap shows them all."""
        form, term = self.form, host.split.direct
        direct, duals = path.balanced_duals()
        points = [x for x in map(path.x_of, (path.leap, path.point)) if np.isfinite(x.sum())]
        if not points or not np.isfinite(sum(own.sum() for own in (direct, *duals.couplings))):
            return

        def value(x: Array) -> float:
            return form.objective(x, form.predictions(x))

        for x in points:
            dual = direct if term.ridge is None else direct - term.ridge * x

            @cache
            def near(rho: float, x: Array = x, dual: Array = dual) -> Array:
                return term.multiplier(x, dual, rho)[1]

            nearest = value(near(1e30))
            allowed = nearest + 0.2 * self._target(x, nearest, host.monitor)
            first = bisect_left(_RHOS, True, key=lambda rho: value(host.projected(near(rho), duals, rho)[0]) <= allowed)
            for rho in [*_RHOS[first:], 1e30]:
                self._consider(trial := host.evaluated(near(rho), duals, rho), host.monitor)
                if self.has_succeeded or host.monitor.is_late():
                    return
                if trial.violation <= host.monitor.tol and trial.objective <= allowed:
                    break  # it is the bound that falls short

    def _consider(self, trial: Evaluation, monitor: Monitor) -> None:
        self._bound = trial.bound = max(self._bound, trial.bound)
        gap = trial.objective - max(self._bound, monitor.bound) + trial.rounding
        self.has_succeeded = gap <= 0.5 * monitor.target(trial) < np.inf and trial.violation <= monitor.tol
        if self._best is None or self.has_succeeded or monitor.rank(trial) <= monitor.rank(self._best):
            self._best = trial
        self._best.bound = self._bound
