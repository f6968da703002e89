"""The outer loop for a loss on a cluster: reduce it on the workers, solve a local problem, and certify.

The local problem is the loss to second order on a working set, which makes this the proximal Newton method. Where
that Hessian is too large, the quadratic is learnt from gradients on the working set, at one pass each.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Duals, Evaluation, ridge_duals
from ...form.form import Form
from .. import tuning
from ..base import Solver, missing_any_prox
from ..coordinate import Coordinate
from ..monitor import Monitor
from ..proximal import Proximal
from ..smoothing import Smoothing
from ..splitting import Splitting
from ..stall import Stall
from ..working_set.screening import Screening
from .local import Window
from .remote import RemoteDesign, RemoteLoss, fits_client, on_workers, why_not_on_workers
from .secants import Secants

_ROWS_PER_UNKNOWN = 100  # in a Hessian that is estimated, far from the optimum
_MOST_LOCAL_STEPS = 20_000
_SECANT_STEPS, _STEPS_ON_SECANTS = 25, 100  # passes between two looks at the other rows; and local steps for each
_LEAST_WINDOW = 16


class Workers(Solver):
    name = "workers"

    def refusal(self, form: Form) -> str | None:
        return why_not_on_workers(form) or missing_any_prox(form)

    def drawback(self, form: Form) -> str | None:
        count, k = form.shape
        is_wide = count * (1 if form.loss.is_quadratic else k) > tuning.MOST_SENT_UNKNOWNS
        if is_wide and not form.couplings and fits_client(form) and form.design.can_hold(max(128, count // 8)):
            return "X is wide, and the client has room for a working set's columns"
        return None

    def method(self, form: Form) -> str:
        return "the loss and its derivatives are reduced on the workers, and the client solves small local problems"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        _Rounds(on_workers(form), monitor).solve(x)


class _Rounds:
    """A step costs one pass, and one more for a new Hessian. A bound costs three, so it waits until it is due."""

    def __init__(self, form: Form, monitor: Monitor) -> None:
        assert isinstance(form.design, RemoteDesign) and isinstance(form.loss, RemoteLoss)
        self.form, self.design, self.loss, self.monitor = form, form.design, form.loss, monitor
        self.certificate = Certificate(form)
        self.unbounded = copy.copy(self.certificate)
        self.unbounded.can_bound = False
        self.width = 1 if form.loss.is_shared else form.shape[1]  # a Hessian's rows for each row of x
        self.known = self.design.grams.get(form.intercept)  # some rows, and their Hessian at a recent point
        self.damping = self.least_damping = 1e-12 if form.loss.is_quadratic else 1e-9
        self.share = 0.05  # of the tolerance, to which local problems are solved
        # A rare feature, as sparse data has, is missed by a sample.
        self.may_sample = not (form.loss.is_quadratic or form.design.is_sparse)
        self.rows, self.gain, self.small_steps = np.zeros(0, np.int64), np.inf, 0
        self.secants: Secants | None = None

    def solve(self, x: Array) -> None:
        monitor, stall = self.monitor, Stall()
        current, is_due = self._start(x), False
        while True:
            if is_due := is_due or not monitor.steps_left:
                current = self.certificate.evaluate(current.x, current.z, current.duals)
                stall.note(current, least_gain=monitor.target(current))
                self.share /= 10 if self.small_steps else 1
            # The handle stays here. Whoever needs the predictions makes them again, in a form of its own.
            if monitor.record(replace(current, z=None), provisional=not is_due) or stall.idle > tuning.COSTLY_PATIENCE:  # type: ignore[arg-type]
                return
            current, is_due = self._step(current)

    def _start(self, x: Array) -> Evaluation:
        """A warm start may overflow, and is then shrunk."""
        for share in (1.0, 0.1, 1e-2, 1e-4, 0.0):
            point = x if share == 1 else self.form.penalty.project(share * x)
            if np.isfinite((start := self._evaluate(point, None, ridge_duals(self.form, point))).objective):
                break
        return start

    def _evaluate(self, x: Array, z: Any, duals: Sequence[Array]) -> Evaluation:
        z = self.design.predictions(x, share=1.0) if z is None else z
        z.gradient.reduced("product")  # asked for first, it brings the value in the same pass
        return replace(self.unbounded.evaluate(x, z, Duals(duals)), residual=np.inf)

    def _step(self, current: Evaluation) -> tuple[Evaluation, bool]:
        """The next point, and whether its bound is due."""
        window, target = Window(self.form, self._choose(current)), self.monitor.target(current)
        if not self.loss.has("curvature") or len(window.rows) * self.width > tuning.MOST_SENT_UNKNOWNS:
            return self._by_secants(window, current)
        stride = max(1, self.may_sample * self.design.shape[0] // (_ROWS_PER_UNKNOWN * len(window.rows) * self.width))
        hessian, last_gain = self._hessian(window, current, stride), self.gain
        local = window.quadratic(current, hessian, self.damping)
        new, is_as_promised = self._follow(window, local, current, self.share * target)
        self.may_sample &= is_as_promised and self.gain > 5e-3 * abs(new.objective)
        if stride > 1:
            self.known = None
            return (new, self._seems_optimal(window, hessian, new)) if is_as_promised else (current, False)
        if not is_as_promised:
            self.damping = max(30 * self.damping, 1e-3)
            return current, self.small_steps > 2
        self.damping = max(self.damping / 10, self.least_damping)
        if not self.loss.is_quadratic and self.gain > min(1e-4 * abs(new.objective), 0.01 * last_gain):
            self.known = None
            return new, self.small_steps > 2
        return new, self.small_steps > 2 or self._seems_optimal(window, hessian, new)

    def _by_secants(self, window: Window, current: Evaluation) -> tuple[Evaluation, bool]:
        """Steps on the window, until it is solved or the other rows are worth a look."""
        monitor, rows, lengths, z = self.monitor, window.rows, window.lengths, current.z
        if self.secants is None:
            curvatures = self.loss.curvature(z).diagonal if self.loss.has("curvature") else self.design.weights.sum(0)
            self.secants = Secants(curvatures * np.ones((1, self.form.shape[1])), self.design.matrix.memory)
        model, x, duals = self.secants, window.restrict(current.x), current.duals
        is_new = len(rows) < self.form.shape[0] and not np.isin(rows, model.rows).all()
        model.cover(rows)
        model.centre(lengths * x, current.loss, window.gradient(current.theta) / lengths)
        local, target = window.in_lengths(model), monitor.target(current)
        here = Certificate(local).evaluate(x, duals=duals)
        goal = max(self.share * target, 0.03 * is_new * min(here.error, abs(current.objective)))
        is_solved = False
        for _ in range(min(_SECANT_STEPS, monitor.steps_left)):
            least = max(goal / 2, 0.03 * min(here.error, abs(current.objective)))
            best = self._solved(local, x, abs(here.objective), least, _STEPS_ON_SECANTS)
            trial = self.design.predictions(window.expand(best.x), share=1.0)
            with np.errstate(all="ignore"):
                slopes, height = window.gradient(trial.gradient) / lengths, self.loss.value(trial)
                promised = model.value(lengths * best.x)
                slack = 0.9 * abs(here.objective - best.objective) + 2 * current.rounding + 4 * best.rounding
                model.learn(lengths * best.x, slopes, is_trusted := bool(height <= promised + slack))
            if is_trusted:
                x, z, duals = best.x, trial, best.duals or duals
                model.centre(lengths * x, height, slopes)
                here = Certificate(local).evaluate(x, duals=duals)
            if (is_solved := here.error <= goal and here.violation <= monitor.tol) or monitor.is_late():
                break
        x = window.expand(x)
        new = self._evaluate(x, z, duals.couplings if duals else ridge_duals(self.form, x))
        self.small_steps = 0 if abs(current.objective - new.objective) > target else self.small_steps + 1
        is_done = is_solved and here.error <= self.share * target and not self._has_others(window, new)
        return new, is_done or self.small_steps > 2

    def _solved(self, local: Form, start: Array, size: float, goal: float, steps: int) -> Evaluation:
        # Its tol is for violations. The local objective has another constant, so its gap is held to `goal`.
        tol = min(self.monitor.tol, goal / (size or 1.0)) / 2
        inner = Monitor(tol, None, steps, self.monitor.deadline, least_atol=goal / 2, trusts_start=False)
        _solve_locally(local, start.copy(), inner)
        self.monitor.iterations += 1
        return inner.best

    def _follow(self, window: Window, local: Form, current: Evaluation, goal: float) -> tuple[Evaluation, bool]:
        """A local problem's answer, and whether the objective gains a share of what it did there."""
        monitor, start = self.monitor, window.restrict(current.x)
        before = local.objective(start, local.predictions(start))
        best = self._solved(local, start, abs(before) + abs(current.objective), goal, _MOST_LOCAL_STEPS)
        x = window.expand(best.x)
        duals = ridge_duals(self.form, x) if best.duals is None else best.duals.couplings
        new, gain = (
            self._evaluate(x, current.z if np.array_equal(x, current.x) else None, duals),
            before - best.objective,
        )
        self.gain, self.small_steps = abs(gain), 0 if abs(gain) > monitor.target(current) else self.small_steps + 1
        slack = 0.9 * abs(gain) + 2 * current.rounding + 4 * best.rounding
        return new, bool(new.objective <= current.objective - gain + slack)

    def _seems_optimal(self, window: Window, hessian: Array, at: Evaluation) -> bool:
        """Without a pass: the other rows meet the KKT conditions, and the quadratic here has a small gap."""
        if not self.loss.is_quadratic and self.gain > 1e-3 * abs(at.objective):
            return False
        if self._has_others(window, at):
            return False
        local = Certificate(window.quadratic(at, hessian, self.least_damping))
        return local.evaluate(window.restrict(at.x), duals=at.duals).error <= self.monitor.target(at)

    def _has_others(self, window: Window, at: Evaluation) -> bool:
        """Whether a row outside the window violates the KKT conditions."""
        return len(window.rows) < self.form.shape[0] and len(self._wanted(at, window.rows, 1.0)) > len(window.rows)

    def _choose(self, current: Evaluation) -> Array:
        count = self.form.shape[0]
        if self.form.couplings or (self.loss.is_quadratic and count * self.width <= tuning.FEW_REMOTE_ROWS):
            return np.arange(count)
        # Dropping rows can cycle, so only the first steps may.
        keep = self.rows if self.monitor.iterations > 3 else self.rows[:0]
        self.rows = self._wanted(current, keep, 0.9)
        # Rows that are only near to moving do not repay a new Hessian.
        if not self._knows(self.rows) and self._knows(needed := self._wanted(current, keep, 1.0)):
            self.rows = needed
        return self.rows

    def _wanted(self, at: Evaluation, keep: Array, nearly: float) -> Array:
        """For a Hessian the set grows by less than in memory, since that costs the square of its size."""
        selection = Screening(self.form, nearly)
        if _LEAST_WINDOW * self.width <= tuning.MOST_SENT_UNKNOWNS and self.secants is None:
            selection.least = min(selection.least, max(_LEAST_WINDOW, tuning.MOST_SENT_UNKNOWNS // 8 // self.width))
        return np.flatnonzero(selection.choose(at, keep)[0])

    def _knows(self, rows: Array) -> bool:
        return self.known is not None and bool(np.isin(rows, self.known[0]).all())

    def _hessian(self, window: Window, at: Evaluation, stride: int) -> Array:
        if self.known is None or not self._knows(window.rows):
            self.known = window.rows, window.hessian(at.z, self.width, stride)
            self.design.grams = {self.form.intercept: self.known} if self.loss.is_quadratic else {}
        places = (np.searchsorted(self.known[0], window.rows)[:, None] * self.width + np.arange(self.width)).ravel()
        return self.known[1][np.ix_(places, places)]


def _solve_locally(form: Form, x: Array, monitor: Monitor) -> None:
    # Coordinate descent would see only a bound on a Hessian that joins the outputs.
    solvers = [Proximal(), Splitting()] if form.loss.distance is None else [Coordinate(), Proximal(), Splitting()]
    solver = next((own for own in solvers if not (own.refusal(form) or own.drawback(form))), Smoothing())
    solver.run(form, x, monitor, **solver.defaults)
