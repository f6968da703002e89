"""The outer loop that the coordinate and proximal solvers share: certify, choose rows, solve on them."""

import time
from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from .certificate import Certificate, Evaluation
from .monitor import Monitor
from .polish import polish, polish_cost
from .rescue import rescue, rescue_cost
from .selection import Selection
from .shortlist import Shortlist, has_costly_passes
from .working_set import WorkingSet

_SECONDS_BETWEEN_RECORDS = 2.0
_PATIENCE = 4
_MOST_WORK = 5e8
_ROUND_WORK = 1e6  # of the checks and Newton step around the stepper's own
_FIRST_RESCUE = 2e7  # the work before a rescue is considered


class Stepper(Protocol):
    """A method on one working set. `work` counts its effort, in units of about a nanosecond."""

    work: float

    def improve(self, start: Evaluation, reduction: float, budget: float) -> tuple[Array, Array]:
        """A better x and its z, once its residual has fallen by `reduction` or it has done `budget` more work."""

    def resume(self, monitor: Monitor) -> None:
        """Go on in another solve, on the same rows, whose penalty has other weights."""


StepperFor = Callable[[WorkingSet, Monitor], Stepper]


class Rounds:
    """It can solve several forms of one structure, and keeps its working set from each to the next."""

    def __init__(self, form: Form, stepper_for: StepperFor, polishes: bool) -> None:
        self.working, self.certificate = WorkingSet(form), Certificate(form)
        self.stepper_for, self.polishes = stepper_for, polishes
        self._inner: Inner | None = None

    def inner(self, monitor: Monitor) -> "Inner":
        """For the working set's present rows and weights."""
        if self._inner is None or self._inner.rows is not self.working.rows:
            self._inner = Inner(self.working, self.stepper_for(self.working, monitor), monitor, self.polishes)
        elif self._inner.monitor is not monitor or self._inner.certificate.form is not self.working.judged:
            self._inner.resume(monitor)
        return self._inner

    def solve(self, form: Form, x: Array, monitor: Monitor) -> None:
        working, certificate, spares_passes = self.working, self.certificate, has_costly_passes(form)
        selection = Shortlist(form) if spares_passes else Selection(form)
        certificate = certificate if certificate.form is form else Certificate(form, certificate)
        working.reweigh(form)
        z, least_error, lowest, stuck = None, np.inf, np.inf, False
        while not monitor.record(current := certificate.evaluate(x, z)):
            # Dropping rows can cycle, so it is allowed only while the gap, or after exact solves the objective, falls.
            has_fallen = spares_passes and current.objective < lowest - 0.01 * monitor.target(current)
            keep = working.rows if current.error > 0.8 * least_error and not has_fallen else working.rows[:0]
            least_error, lowest = min(least_error, current.error), min(lowest, current.objective)
            wanted, complete = selection.choose(current, keep)
            if not working.hold(wanted) and stuck:
                return
            inner, start = self.inner(monitor), working.restricted(current)
            if spares_passes:
                best, stuck = inner.solve(start, 0.5 * monitor.target(current), follows_target=True)
                part, z = best.x, best.z
            elif complete or not form.loss.is_quadratic:
                # Where the set holds much of X, a check costs less than Newton steps on rows that prove too few.
                checks_often = not form.loss.is_quadratic and 4 * working.form.design.entries > form.design.entries
                is_all = len(working.rows) == form.shape[0]
                share = 0.3 if not complete else 0.1 if checks_often and not is_all else 0.003
                goal = max(0.5 * monitor.target(current), share * min(current.error, 1e300))
                best, stuck = inner.solve(start, goal)
                part, z = best.x, best.z
            else:  # more rows will join, so a rough answer needs no check
                (part, z), stuck = inner.stepper.improve(start, 0.15, _MOST_WORK), False
            x = working.expand(part)


class Inner:
    """The problem on one working set."""

    def __init__(self, working: WorkingSet, stepper: Stepper, monitor: Monitor, polishes: bool) -> None:
        self.working, self.rows, self.stepper, self.monitor = working, working.rows, stepper, monitor
        self.certificate, self.polishes = Certificate(working.judged), polishes
        self.polished_at, self.reluctance = 0.0, 1.0
        self.last: Evaluation | None = None
        self.crept, self.crept_from, self.tolerated = 0.0, np.inf, _FIRST_RESCUE

    def resume(self, monitor: Monitor) -> None:
        self.monitor, self.certificate = monitor, Certificate(self.working.judged, self.certificate)
        self.polished_at, self.last = self.stepper.work, None
        self.crept_from = np.inf
        self.stepper.resume(monitor)

    def solve(self, current: Evaluation, goal: float, follows_target: bool = False) -> tuple[Evaluation, bool]:
        """Return the point reached, and whether progress has stopped.

        A goal that `follows_target` falls with the objective, so that one check of the whole problem is enough.
        """
        until = time.perf_counter() + _SECONDS_BETWEEN_RECORDS * max(1.0, self.working.whole.design.pass_cost)
        if self.last is not None:  # the same rows again: the whole problem's gap asks for more than this one's showed
            current = self.certificate.evaluate(current.x, current.z)
            goal = min(goal, 0.5 * current.error)
        lowest, least_error, idle = current.objective, current.error, 0
        while self.monitor.steps_left and idle < _PATIENCE:
            before, current = self.stepper.work, self._round(current, goal)
            if self.polishes and current.error > goal:
                current = self._rescued(current, self.stepper.work - before, is_last=idle == _PATIENCE - 1)
            goal = min(goal, 0.5 * self.monitor.target(current)) if follows_target else goal
            advanced = current.objective < lowest - current.rounding or current.error < 0.9 * least_error
            lowest, least_error = min(lowest, current.objective), min(least_error, current.error)
            idle = 0 if advanced else idle + 1
            if current.error <= max(goal, current.rounding) or time.perf_counter() > until:
                break
        stuck = idle >= _PATIENCE or (self.last is not None and idle > 0 and current.error <= current.rounding)
        self.last = current
        return current, stuck

    def _rescued(self, current: Evaluation, work: float, is_last: bool) -> Evaluation:
        """Hand over if the rounds are about to give up, or have cost as much as that would without gaining a digit."""
        self.crept += work + _ROUND_WORK
        if current.error < 0.1 * self.crept_from:
            self.crept, self.crept_from = 0.0, current.error
        if self.crept < self.tolerated and not is_last:
            return current
        cost = rescue_cost(self.working, current)
        if cost > max(self.crept, _MOST_WORK * is_last):
            self.tolerated = cost
            return current
        self.crept, self.tolerated = 0.0, 4 * max(self.tolerated, cost)
        best = rescue(self.working, current, 0.5 * self.monitor.target(current), self.monitor)
        if self.working.is_the_whole_problem():  # whose own check may find a looser bound
            self.monitor.bound = max(self.monitor.bound, best.bound)
        return best

    def _round(self, start: Evaluation, goal: float) -> Evaluation:
        """First-order steps; then a Newton step, if those since the last one have cost as much."""
        cost = self.reluctance * polish_cost(self.working, start.x) if self.polishes else np.inf
        reduction = min(0.3, 0.5 * goal / start.error) if 0 < start.error < np.inf else 0.1
        most = min(_FIRST_RESCUE + 1000 * self.working.form.design.entries, _MOST_WORK)
        x, z = self.stepper.improve(start, reduction, min(max(cost, 1e6), most))
        current = self.certificate.evaluate(x, z)
        if current.error <= goal or not self.polishes or not self.monitor.steps_left:
            return current
        if self.stepper.work - self.polished_at < self.reluctance * polish_cost(self.working, x):
            return current
        self.polished_at, first_order_gain = self.stepper.work, start.objective - current.objective
        polished = self.certificate.evaluate(*polish(self.working, x, z))
        helped = current.objective - polished.objective > 0.5 * first_order_gain or polished.error < 0.1 * current.error
        self.reluctance = max(0.25, self.reluctance / 2) if helped else 2 * self.reluctance
        return polished
