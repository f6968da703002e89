"""The projected subgradient method."""

from typing import Any, ClassVar

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Certificate, Duals
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...options import positive_or_none
from ...storage.design import column_squares
from ..base import Solver, missing_any_prox, missing_loss_method
from ..monitor import Monitor
from ..working_set.columns import WorkingSet

_DEFAULT_STEPS = 10_000
_FIRST_ROUND = 10
_NUDGE = 1e-7  # the share of a point's size by which a prox moves it, to show a subgradient


class Subgradient(Solver):
    name = "subgradient"
    defaults: ClassVar[dict[str, Any]] = {"step": None}
    is_automatic = is_precise = False

    def refusal(self, form: Form) -> str | None:
        if any(coupling.has_sets for coupling in form.couplings):
            return "it has no projection onto a set or a constraint that is coupled to other terms"
        lacks_slope = missing_loss_method(form, "gradient")
        return (lacks_slope if lacks_slope and missing_loss_method(form, "prox") else None) or missing_any_prox(form)

    def method(self, form: Form) -> str:
        return "projected subgradient steps"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        step, certificate = positive_or_none("step", options["step"]), Certificate(form)
        monitor.limit_by_default(_DEFAULT_STEPS)
        if monitor.record(start := certificate.evaluate(x)):
            return
        walk = _Walk(form, x, step, 0.5 * min(start.error, abs(start.objective)) or 1.0)
        while not monitor.record(certificate.evaluate(*walk.round(monitor))) and walk.is_moving:
            pass


class _Walk:
    """With no `step`, Polyak's steps aim `depth` below the best value, in centred and scaled coordinates."""

    def __init__(self, whole: Form, x: Array, step: float | None, depth: float) -> None:
        self.working, self.step, self.depth = WorkingSet(whole), step, depth
        self.form, self.metric = whole, np.ones((len(x), 1))
        if step is None:
            self.working.hold(np.ones(len(x), bool))
            self.form, x = self.working.form, self.working.restrict(x)
            self.metric = whole.penalty.block_scales(column_squares(self.form.design, self.working.weights))[:, None]
        self.x = self.best = x
        self.lowest = self.form.objective(x, self.form.predictions(x))
        self.patience, self.waited, self.level = float(_FIRST_ROUND), 0, self.lowest
        self.is_moving = True

    def round(self, monitor: Monitor) -> tuple[Array, None, Duals]:
        """Steps up to the next check. Return the best point, and the subgradients averaged by step."""
        form, total = self.form, 0.0
        sums = [np.zeros(shape) for shape in (form.loss.shape, *(c.penalty.shape for c in form.couplings))]
        for _ in range(max(_FIRST_ROUND, monitor.iterations // 8)):
            monitor.iterations += 1
            length, duals = self._advance(monitor.iterations)
            total += length
            for own, dual in zip(sums, duals, strict=True):
                own += length * dual
            if not (self.is_moving and monitor.steps_left) or monitor.is_due:
                break
        self._value(self.x, form.predictions(self.x))
        theta, *coupled = (own / total for own in sums) if self.is_moving and total else duals
        best = self.working.expand(self.best) if self.step is None else self.best
        return best, None, Duals(coupled, None if form.loss.has("gradient") else form.loss.admitted(theta))

    def _value(self, x: Array, z: Array) -> float:
        value = self.form.objective(x, z)
        if value < self.lowest:
            self.best, self.lowest = x, value
        return value

    def _advance(self, count: int) -> tuple[float, list[Array]]:
        form, x = self.form, self.x
        z = form.predictions(x)
        value, level = self._value(x, z), abs(self.lowest) or 1.0
        if form.loss.has("gradient"):
            theta = form.loss.gradient(z)
        else:
            nudge = _nudge(z, level)
            theta = (z - form.loss.prox(z, np.full((len(z), 1), nudge))) / nudge
        duals = [_subgradient(coupling.penalty, coupling.argument(x), level) for coupling in form.couplings]
        gradient = form.add_adjoints(form.design.transposed_times(theta), duals)
        gradient += _subgradient(form.penalty, x, level, gradient)
        direction = gradient / self.metric
        size = inner(gradient, direction)
        length = (value - self._aim()) / (size or np.inf) if self.step is None else self.step / np.sqrt(count)
        moved = x - length * direction
        if not np.abs(moved).max() < 1e100:  # far too long a step
            self.x, self.depth = self.best, self.depth / 2
            return 0.0, [np.zeros(own.shape) for own in (theta, *duals)]
        self.x, self.is_moving = form.penalty.project(moved), size > 0
        return length, [theta, *duals]

    def _aim(self) -> float:
        """An aim that is not approached in time is halved, and the next one is given longer."""
        self.waited += 1
        if self.lowest <= self.level - self.depth / 2:
            self.level, self.waited = self.lowest, 0
        elif self.waited > self.patience:
            self.level, self.waited, self.depth, self.patience = self.lowest, 0, self.depth / 2, 1.4 * self.patience
        return self.level - self.depth


def _nudge(point: Array, level: float) -> float:
    return _NUDGE * (inner(point, point) or 1e-12) / level


def _subgradient(penalty: Regulariser, point: Array, level: float, others: Array | float = 0.0) -> Array:
    """From a very short prox. At a kink, it is the one that best cancels the other terms' gradient."""
    ridge, nudge = 0.0 if penalty.ridge is None else penalty.ridge * point, _nudge(point * ~penalty.free, level)
    ahead = point - nudge * (others + ridge)
    return ridge + (ahead - penalty.prox(ahead, nudge)) / nudge
