"""The coordinate solver."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate, Evaluation
from ..form.form import Form
from ..storage.device import device_columns
from .base import Solver, missing_loss_method, missing_prox
from .monitor import Monitor
from .path.follower import Follower, blas_threads_for
from .path.terms import loss_kind
from .proximal import Proximal
from .working_set.shortlist import has_costly_passes


class Coordinate(Solver):
    name = "coordinate"

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature") or missing_prox(form):
            return reason
        if form.penalty.uncompiled:
            return f"{form.penalty.uncompiled[0].atom.name} declares no separable structure"
        return None

    def method(self, form: Form) -> str:
        descent = "block coordinate descent and active-set Newton steps on a working set"
        return descent if form.loss.is_quadratic else f"proximal Newton steps, each by {descent}"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        if has_costly_passes(form) and monitor.record(Certificate(form).evaluate(x)):
            return
        if monitor.steps_left and (follower := self.follower(form, np.ones((1, 3)), np.zeros(1), monitor)):
            with blas_threads_for(form):
                x = _solve_alone(follower, x, monitor)
        if monitor.status == "running":
            self.finish(form, x, monitor)

    def follower(self, form: Form, multiples: Array, levels: Array, monitor: Monitor) -> Follower | None:
        if form.design.residence and device_columns(form.design, np.arange(form.shape[0])):
            return None  # steps there are cheaper than copies of the columns
        loss = loss_kind(form)
        return loss and Follower(form, loss, multiples, levels, *monitor.tolerances, monitor.steps_left)

    def finish(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        Proximal().run(form, x, monitor, accelerate=True)


def _solve_alone(follower: Follower, x: Array, monitor: Monitor) -> Array:
    """A path of one point. The monitor gets its answer if it is proven."""
    form, before = follower.form, monitor.iterations

    def on_pause(point: int, objective: float, bound: float) -> bool:
        monitor.iterations = before + follower.iterations
        if monitor.is_watched or monitor.is_due or not np.isnan(bound):
            x = follower.current()
            if bound > -np.inf or not (monitor.is_watched or np.isnan(objective)):
                found = Evaluation.of(x, follower.predictions(), objective, bound)
            else:
                found = Certificate(form).evaluate(x)
            monitor.record(found, provisional=True)
        return monitor.status != "running" or not monitor.steps_left

    follower.slice = 0.0 if monitor.is_watched else follower.slice
    if (answers := next(follower.batches(x, monitor.trusts_start, on_pause), None)) is None:
        return x
    monitor.iterations, x = before + int(answers.iterations[0]), answers.point(0)
    if answers.is_solved[0] and monitor.status == "running":
        objective, gap, rounding = answers.objectives[0], answers.gaps[0], answers.roundings[0]
        monitor.record(Evaluation.of(x, follower.predictions(), objective, objective - gap + rounding, rounding))
    return x
