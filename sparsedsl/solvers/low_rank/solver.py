"""The solver, which certifies what its two methods find, and hands over where they are slow."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Duals, Evaluation
from ...form.form import Form
from ...kernels.threads import serial_blas
from ...storage.columns import dense
from ...storage.design import Identity
from ...storage.views import Picks
from .. import tuning
from ..base import Solver
from ..monitor import Monitor
from ..proximal import Proximal
from .completion import Completion
from .regression import Regression

_THREADED = 1e8  # multiply-adds


def _is_completion(form: Form) -> bool:
    return isinstance(form.design, Identity | Picks)


class LowRank(Solver):
    name = "low_rank"

    def refusal(self, form: Form) -> str | None:
        penalty = form.penalty
        if len(penalty.opaque) != 1 or not (placed := penalty.opaque[0]).atom.is_nuclear:
            return "the penalty is not one NuclearNorm"
        if (
            form.couplings
            or penalty.layers
            or any(own is not None for own in (penalty.l1, penalty.ridge, penalty.bounds))
        ):
            return "the model has more than a loss and a NuclearNorm"
        if not (form.loss.shape[0] and form.loss.is_quadratic and form.loss.has("curvature")):
            return "the loss is not least squares"
        if not (curvature := form.loss.curvature(np.zeros(form.loss.shape))).is_diagonal:
            return "the loss is not least squares"
        if _is_completion(form):
            return None if placed.positions.size == np.prod(form.shape) else "the norm leaves some coefficients out"
        places = np.delete(
            np.arange(np.prod(form.shape)).reshape(form.shape), [] if form.intercept is None else form.intercept, axis=0
        )
        if not (np.array_equal(places, placed.positions) or np.array_equal(places.T, placed.positions)):
            return "the norm is not of the matrix of coefficients"
        if np.ptp(np.atleast_2d(curvature.diagonal), axis=1).any():
            return "the outputs have weights of their own"
        return None if form.design.residence is None else "X is not in memory"

    def drawback(self, form: Form) -> str | None:
        if _is_completion(form):
            is_small = min(form.penalty.opaque[0].positions.shape) < tuning.LEAST_COMPLETED
            return "the matrix is so small that decomposing it is cheap" if is_small else None
        is_large = min(form.design.shape) > tuning.SIDE_PER_OUTPUT * form.shape[1] or form.design.entries > 2e7
        is_sparse = 10 * form.design.entries < np.prod(form.design.shape)
        return "decomposing X would cost more than it saves" if is_large or is_sparse else None

    def method(self, form: Form) -> str:
        if _is_completion(form):
            return "alternating least squares on the observed entries, with factors of the rank that is needed"
        return "ADMM in the basis of X's singular vectors"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        earlier, kept = (monitor.warm and monitor.warm.low_rank) or (None, None)
        certificate, placed = Certificate(form, earlier, is_close=True), form.penalty.opaque[0]
        if monitor.steps_left and 0 < placed.weight < np.inf:
            is_large = max(form.design.entries, x.size) * min(*form.design.shape, *placed.positions.shape) > _THREADED
            with nullcontext() if is_large else serial_blas():
                own = kept if kept and kept.is_of(form) else (_Entries if _is_completion(form) else _Columns)(form)
                if monitor.warm is not None:
                    monitor.warm.low_rank = certificate, own
                if own.is_usable:
                    x = _iterate(own, placed.weight, certificate, monitor)
        if monitor.status == "running":
            Proximal().run(form, x, monitor, **Proximal.defaults)


def _iterate(own: "_Entries | _Columns", lam: float, certificate: Certificate, monitor: Monitor) -> Array:
    method, spent, strictness = own.method, 0.0, 0.7
    while spent < tuning.LOW_RANK_BUDGET:
        with serial_blas():
            objective, gap = method.step(lam)
        monitor.iterations, spent = monitor.iterations + 1, spent + method.step_cost
        is_near = gap <= strictness * monitor.target(Evaluation.of(own.weights, own.weights, objective, objective))
        if is_near or spent >= tuning.LOW_RANK_BUDGET or monitor.is_watched or not monitor.steps_left:
            x, theta = own.answer()
            if monitor.record(certificate.evaluate(x, duals=Duals((), theta))):
                break
            strictness, spent = strictness * (0.1 if is_near else 1), spent + is_near * tuning.LOW_RANK_BUDGET / 5
        with serial_blas():
            method.reweigh(lam)
    return monitor.best.x


class _LeastSquares:
    """The loss as weights * (design @ x - targets)^2 / 2."""

    def __init__(self, form: Form) -> None:
        self.form, zero = form, np.zeros(form.loss.shape)
        self.weights = np.broadcast_to(form.loss.curvature(zero).diagonal, zero.shape)
        self.weighted_targets = -form.loss.gradient(zero if form.offset is None else zero + form.offset)

    def is_of(self, form: Form) -> bool:
        return form.loss is self.form.loss and form.design is self.form.design and form.offset is self.form.offset


class _Entries(_LeastSquares):
    def __init__(self, form: Form) -> None:
        super().__init__(form)
        self.positions = form.penalty.opaque[0].positions
        weights, weighted_targets = (
            form.design.transposed_times(own).take(self.positions) for own in (self.weights, self.weighted_targets)
        )
        self.method = Completion(weights, np.divide(weighted_targets, weights, out=weighted_targets, where=weights > 0))
        self.is_usable = 1e-100 < np.abs(self.method.rows.targets).max(initial=0.0) < 1e100

    def answer(self) -> tuple[Array, None]:
        x = np.empty(self.form.shape)
        x.ravel()[self.positions] = self.method.answer()
        return x, None


class _Columns(_LeastSquares):
    def __init__(self, form: Form) -> None:
        super().__init__(form)
        weights = self.weights[:, :1]
        self.rows, self.roots = (
            np.delete(np.arange(form.shape[0]), [] if form.intercept is None else form.intercept),
            np.sqrt(weights),
        )
        X, Y = dense(form.design.columns(self.rows)), self.weighted_targets / np.where(weights > 0, weights, np.inf)
        shares = weights[:, 0] / (weights.sum() or 1.0) * (form.intercept is not None)
        self.means = shares @ X, shares @ Y
        X, Y = self.roots * (X - self.means[0]), self.roots * (Y - self.means[1])
        self.is_usable = all(1e-60 < np.abs(own).max() < 1e60 for own in (X, Y))
        if self.is_usable:
            self.method = Regression(X, Y)

    def answer(self) -> tuple[Array, Array]:
        (W, residuals), x = self.method.answer(), np.empty(self.form.shape)
        x[self.rows] = W
        if self.form.intercept is not None:
            x[self.form.intercept] = self.means[1] - self.means[0] @ W
        return x, self.roots * residuals
