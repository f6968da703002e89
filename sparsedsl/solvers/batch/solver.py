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
from .pivots import pivot_all, why_not_pivots


class Batch(Solver):
    name = "batch"

    def refusal(self, form: Form) -> str | None:
        return "there is one output" if form.shape[1] == 1 else why_not_apart(form) or why_not_pivots(form)

    def drawback(self, form: Form) -> str | None:
        p, k = form.shape
        if form.design.is_sparse:
            return "the design is sparse"
        return "there are too few outputs to repay a Gram matrix of all the features" if k < max(8, p / 16) else None

    def method(self, form: Form) -> str:
        return "exact active-set steps for each output in parallel, on one Gram matrix"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        assert isinstance(form.loss, RowSum)
        start = np.array(x.T, order="C") if x.any() else np.zeros(x.shape[::-1])
        answers = pivot_all(Outputs(form, form.loss, form.offset), form.penalty, start, monitor)
        x, z = answers.x.T, answers.z.T
        objective, rounding = float(answers.objectives.sum()), float(answers.roundings.sum())
        monitor.iterations += max(1, int(answers.iterations.max()))
        bound = objective + rounding - float(answers.gaps.sum())
        # The gradients stay out: they are as large as x, and only solvers on working sets read them.
        if not monitor.record(Evaluation(x, z, objective, bound, rounding, z, x)):
            monitor.trail = None
            Coordinate().run(form, np.ascontiguousarray(x), monitor)
