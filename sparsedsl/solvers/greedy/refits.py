"""The convex problem that is left once a support is chosen."""

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...linalg.factors import factorised
from ...storage.columns import weighted_gram
from ...storage.in_memory import held
from ...storage.views import Subset
from ..coordinate import Coordinate
from ..direct import Direct
from ..monitor import Monitor
from ..proximal import Proximal
from .metric import Metric


def is_least_squares(form: Form) -> bool:
    """With at most a ridge, and the same row weights for every output."""
    loss = form.loss
    if form.couplings or form.penalty.has_prox_part or not (loss.is_quadratic and loss.has("curvature")):
        return False
    return loss.distance is not None or loss.curvature(np.zeros(loss.shape)).is_shared


class LeastSquares:
    """The form as a regression of `targets` on the metric's columns."""

    def __init__(self, form: Form, metric: Metric) -> None:
        self.form, self.metric = form, metric
        self.origin = np.zeros(form.loss.shape) if form.offset is None else form.offset
        targets = -form.loss.gradient(self.origin) / np.where(metric.weights > 0, metric.weights, np.inf)
        self.coordinates = metric.weighted_basis.T @ targets
        self.targets = metric.projected(targets)
        self.ridge = form.penalty.full_ridge()

    def solve(self, allowed: Array) -> tuple[Array, Array]:
        """The minimiser and its predictions. Dependent columns share their part."""
        metric, x = self.metric, np.zeros(self.form.shape)
        allowed = allowed & (metric.lengths > 0)[:, None]
        rows = np.flatnonzero(allowed.any(axis=1))
        allowed, ridge, columns = allowed[rows], self.ridge[rows], metric.columns(rows)
        gram, w = weighted_gram(columns, metric.weights[:, 0]), np.zeros(allowed.shape)
        is_alike = allowed.all() and (ridge == ridge[:, :1]).all()
        systems = []
        for outputs in [slice(None)] if is_alike else [slice(j, j + 1) for j in range(x.shape[1])]:
            if len(own := np.flatnonzero(allowed[:, outputs][:, 0])):
                systems.append((own, outputs, factorised(gram[own][:, own] + np.diag(ridge[own, outputs][:, 0]))))
        fitted = np.zeros(self.targets.shape)
        for _ in range(2):  # the second solve restores the digits that the Gram matrix loses
            correlations = columns.T @ (metric.weights * (self.targets - fitted)) - ridge * w
            for own, outputs, solve in systems:
                w[own, outputs] += solve(correlations[own, outputs])
            fitted = columns @ w
        x[rows], x[metric.free] = w, metric.mix @ (self.coordinates - metric.loads[rows].T @ w)
        return x, self.origin + metric.basis @ self.coordinates + fitted


def solve_on(form: Form, allowed: Array, start: Array, monitor: Monitor) -> tuple[Array, Array]:
    """The minimiser and its predictions, from a convex solver on the allowed rows alone."""
    x, rows, k = np.zeros(form.shape), np.flatnonzero(allowed.any(axis=1)), form.shape[1]
    if not len(rows):
        return x, form.predictions(x)
    design = held(form.design.columns(rows)) if form.design.can_hold(len(rows)) else Subset(form.design, rows)
    penalty = form.penalty.on_rows(rows)
    penalty = penalty if allowed[rows].all() else penalty.zero_where(~allowed[rows])
    entries = (rows[:, None] * k + np.arange(k)).ravel()
    couplings = [coupling.on_entries(entries) for coupling in form.couplings]
    ones = next(iter(np.flatnonzero(rows == form.ones).tolist()), None)
    small = Form(design, form.offset, form.loss, penalty, couplings, ones)
    able = (own for own in (Direct(), Coordinate()) if not (own.refusal(small) or own.drawback(small)))
    solver = next(able, Proximal())
    solver.run(small, penalty.project((start * allowed)[rows]), monitor, **solver.defaults)
    x[rows] = monitor.best.x
    return x, small.predictions(monitor.best.x)
