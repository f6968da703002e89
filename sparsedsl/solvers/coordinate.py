"""The coordinate solver."""

from functools import partial
from typing import Any

from ..arrays import Array
from ..compiler.form import Form
from .accelerated import Accelerated
from .base import Solver, missing_loss_method, missing_prox
from .descent import Descent
from .lookahead import solve_on_working_sets
from .monitor import Monitor
from .rounds import Stepper
from .sample_space import SampleSpace
from .working_set import WorkingSet

_TALLEST_BLOCK = 2000
_TALLEST_FAST_BLOCK = 100


class Coordinate(Solver):
    name = "coordinate"

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature") or missing_prox(form):
            return reason
        if form.penalty.uncompiled:
            return f"{form.penalty.uncompiled[0].atom.name} declares no separable structure"
        return _too_tall(form, _TALLEST_BLOCK)

    def drawback(self, form: Form) -> str | None:
        return _too_tall(form, _TALLEST_FAST_BLOCK)

    def method(self, form: Form) -> str:
        descent = "block coordinate descent on a working set, with extrapolation"
        return descent if form.loss.is_quadratic else f"proximal Newton steps, each by {descent}"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        solve_on_working_sets(form, x, monitor, partial(_stepper_for, SampleSpace()), pivots=True)


def _stepper_for(sample_space: SampleSpace, working: WorkingSet, monitor: Monitor) -> Stepper:
    has_columns = working.columns is not None or working.prefers_gram
    return Descent(working, monitor, sample_space) if has_columns else Accelerated(working, monitor)


def _too_tall(form: Form, limit: int) -> str | None:
    tallest = int(form.penalty.heights.max())
    return f"the groups tie {tallest:,} features into one block" if tallest > limit else None
