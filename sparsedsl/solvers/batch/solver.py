"""The batch solver."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...compiler.form import Form
from ...language.data_term import RowSum
from ..base import Solver
from ..certificate import Evaluation
from ..coordinate import Coordinate
from ..monitor import Monitor
from .outputs import Outputs, why_not_apart
from .pivots import MOST_ROUNDS, pivot_all, why_not_pivots

# Below these sizes the exact steps cost less than the Python around a working set.
_SMALL_SUPPORT, _SMALL_DESIGN, _SMALL_GRAM = 256, 1 << 18, 5e7


class Batch(Solver):
    name = "batch"

    def refusal(self, form: Form) -> str | None:
        return why_not_apart(form) or why_not_pivots(form)

    def drawback(self, form: Form) -> str | None:
        (n, p), k = form.design.shape, form.shape[1]
        if min(n, p) <= _SMALL_SUPPORT and n * p <= _SMALL_DESIGN and n * p * p <= _SMALL_GRAM:
            return None if form.design.residence is None else "the design is not in memory"
        if form.design.is_sparse:
            return "the design is sparse"
        return "there are too few outputs to repay a Gram matrix of all the features" if k < max(8, p / 16) else None

    def method(self, form: Form) -> str:
        return f"exact active-set steps{' for each output in parallel,' * (form.shape[1] > 1)} on one Gram matrix"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        assert isinstance(form.loss, RowSum)
        trail = monitor.trail
        outputs = trail.state if trail and trail.state else Outputs(form, form.loss, form.offset)
        if trail:
            trail.state = outputs
        # One call of the kernel is quickest, but a callback wants steps to see, and a warm start may need none.
        is_warm = monitor.trusts_start and np.count_nonzero(x) > x.shape[1]
        for most in (0, 1, 4, 16, MOST_ROUNDS) if monitor.is_watched else (0, MOST_ROUNDS)[not is_warm :]:
            start = np.array(x.T, order="C") if x.any() else np.zeros(x.shape[::-1])
            answers = pivot_all(outputs, form.penalty, start, monitor, most)
            x, z = answers.x.T, answers.z.T
            objective, rounding = float(answers.objectives.sum()), float(answers.roundings.sum())
            if form.intercept is None and monitor.least_atol:  # a Gram matrix's error under a large mean is no excuse
                rounding = min(rounding, monitor.least_atol / 4)
            monitor.iterations += max(min(most, 1), int(answers.iterations.max()))
            bound = objective + rounding - float(answers.gaps.sum())
            # The gradients stay out: they are as large as x, and only solvers on working sets read them.
            if monitor.record(Evaluation(x, z, objective, bound, rounding, z, x)):
                return
        monitor.trail = None
        Coordinate().run(form, np.ascontiguousarray(x), monitor)
