"""The batch solver.

Each output takes a few greedy coordinate steps, then a Newton step on its support, until the KKT conditions hold.
Outputs run in parallel. Under a mask, each builds the rows of its own Gram matrix that it needs.

In `solve_each`, nested groups and other smooth losses take accelerated proximal gradient steps, with a step size and a
momentum for each output. An output whose gap stays open goes on through the ladder.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Evaluation
from ...form.form import Form
from ...language.data_term import RowSum
from ..base import Solver
from ..coordinate import Coordinate
from ..monitor import Monitor
from .outputs import Outputs, why_not_apart
from .pivots import MOST_ROUNDS, pivot_all, why_not_pivots


class Batch(Solver):
    name = "batch"

    def refusal(self, form: Form) -> str | None:
        return why_not_apart(form) or why_not_pivots(form)

    def drawback(self, form: Form) -> str | None:
        p, k = form.shape
        if form.design.is_sparse:
            return "the design is sparse"
        return "there are too few outputs to repay a Gram matrix of all the features" if k < max(8, p / 16) else None

    def method(self, form: Form) -> str:
        return f"exact active-set steps{' for each output in parallel,' * (form.shape[1] > 1)} on one Gram matrix"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        assert isinstance(form.loss, RowSum)
        warm = monitor.warm
        outputs = warm.state if warm and warm.state else Outputs(form, form.loss, form.offset)
        if warm:
            warm.state = outputs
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
            if monitor.record(Evaluation.of(x, z, objective, bound, rounding)):
                return
        monitor.warm = None
        Coordinate().run(form, np.ascontiguousarray(x), monitor)
