"""Iteratively reweighted least squares: each norm is replaced by a square that lies above it and touches it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Duals, Evaluation
from ...form.form import Form
from ...form.fusion import Fusion
from ...form.regulariser import Regulariser
from ...kernels.forests import add_upwards
from .. import tuning
from ..base import Solver, missing_loss_method
from ..monitor import Monitor
from ..refiners.face_projection import FaceProjection
from ..refiners.semismooth import AugmentedLagrangian, newton_cost
from ..split import Split
from ..stall import Stall
from .newton import NewtonSteps
from .spurious import without_spurious

_NEAR = 1e-3  # the relative gap from which exact zeros are tried
_MOST_DOUBTS = 30  # further steps for a point that is optimal, but has no exact zeros
_RHO, _UPDATES = 1e4, 5  # of the method of multipliers, which finds them


class Irls(Solver):
    name = "irls"
    is_automatic = False

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature"):
            return reason
        for penalty in (form.penalty, *(c.penalty for c in form.couplings if not isinstance(c, Fusion))):
            if penalty.bounds is not None:
                return "bounds, constraints and infinite weights have no weighted square above them"
            if penalty.opaque or any(layer.ord != 2 for layer in penalty.layers):
                return "it takes only magnitudes, 2-norms and squares"
        return None

    def method(self, form: Form) -> str:
        return "iteratively reweighted least squares, with a smoothing that shrinks with the gap"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        steps, certificate, stall = NewtonSteps(form), Certificate(form), Stall()
        penalties, exact = form.penalties, _Exact(steps, certificate, monitor)
        if monitor.record(current := certificate.evaluate(x)):
            return
        part, z, smoothing, doubts = steps.working.restrict(x), current.z, abs(current.objective) or 1.0, 0
        norms = max(sum(map(_norm_count, penalties)), 1)
        while stall.idle < tuning.LOOP_PATIENCE:
            smoothing = min(smoothing, 0.3 * max(current.error, 0.01 * monitor.target(current), 1e-100) / norms)
            weights = [_weights(*pair, smoothing) for pair in zip(penalties, steps.arguments(part), strict=True)]
            part, z = steps.take(part, z, weights)
            monitor.iterations += 1
            duals = Duals([w * argument for w, argument in zip(weights[1:], steps.arguments(part)[1:], strict=True)])
            current = certificate.evaluate(steps.working.expand(part), z, duals)
            monitor.bound = max(monitor.bound, current.bound)
            stall.note(current)
            is_final = monitor.is_final(current)
            if is_final or (current.error <= _NEAR * abs(current.objective) and not monitor.iterations % 5):
                for candidate in exact.candidates(current, duals):
                    monitor.bound = max(monitor.bound, candidate.bound)
                    if monitor.is_final(candidate):
                        monitor.record(candidate)
                        return
            doubts += is_final
            if monitor.record(current, provisional=doubts < _MOST_DOUBTS):
                return
        monitor.record(monitor.best)


def _norm_count(penalty: Regulariser) -> int:
    singles = 0 if penalty.l1 is None else np.count_nonzero(np.broadcast_to(penalty.l1, penalty.shape))
    return int(singles) + sum(len(layer.flat.forest) for layer in penalty.layers)


def _weights(penalty: Regulariser, x: Array, smoothing: float) -> Array:
    """Of the squares above the penalty, in which each weighted norm t is smoothed to hypot(t, smoothing)."""
    weights = penalty.full_ridge()
    if penalty.l1 is not None:
        weights += penalty.l1**2 / np.hypot(penalty.l1 * x, smoothing)
    for layer in penalty.layers:
        forest, sizes = layer.flat.forest, layer.flat.weights
        squares = np.bincount(forest.owner + 1, np.square(x).ravel(), len(forest) + 1)[1:, None]
        add_upwards(forest.parent, squares)
        weights += forest.path_sums(sizes**2 / np.hypot(sizes * np.sqrt(squares[:, 0]), smoothing)).reshape(x.shape)
    return weights


class _Exact:
    """Points with exact zeros and ties, which the iterates only approach."""

    def __init__(self, steps: NewtonSteps, certificate: Certificate, monitor: Monitor) -> None:
        self.steps, self.certificate, self.form, self.monitor = steps, certificate, certificate.form, monitor
        self.projection = FaceProjection(self.form) if self.form.couplings else None

    def candidates(self, current: Evaluation, duals: Duals) -> Iterator[Evaluation]:
        form, working, evaluate = self.form, self.steps.working, self.certificate.evaluate
        if self.projection is not None:
            images = [coupling.argument(current.x) for coupling in form.couplings]
            unit = np.sqrt(abs(current.objective) / (self.steps.squares.mean() or 1.0))
            points = [x for _, x in self.projection.cleaner(current.x, images, unit)] or [current.x]
            yield from (evaluate(x, None, duals) for x in points[:3])
            return
        start = working.restricted(current)
        part = without_spurious(form.penalty, start.x, start.gradient, self.steps.squares)
        split = Split(working.form, part)
        if newton_cost(split, self.steps.system, part) == np.inf:
            yield evaluate(working.expand(part))
            return
        newton = AugmentedLagrangian(split, self.steps.system, part, Duals(), self.monitor, _RHO)
        for _ in range(_UPDATES):
            yield evaluate(working.expand(newton.advance(0.0)[0]))
