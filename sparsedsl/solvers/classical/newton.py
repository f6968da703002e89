"""Newton's method, damped."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Certificate, Duals, ridge_duals
from ...form.form import Form
from ...linalg.line_search import line_search
from ...storage.design import column_squares
from .. import tuning
from ..base import Solver, missing_loss_method
from ..monitor import Monitor
from ..stall import Stall
from ..system import System
from ..working_set.columns import WorkingSet

_LEAST_DAMPING = 1e-12  # so that an entry moves even where the loss is linear in it


class Newton(Solver):
    name = "newton"
    is_automatic = False

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature"):
            return reason
        is_smooth = not form.penalty.has_prox_part and all(coupling.is_smooth for coupling in form.couplings)
        return None if is_smooth else "it needs a smooth model, with no set and no penalty but quadratic ones"

    def method(self, form: Form) -> str:
        return "damped Newton steps with a line search"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        steps, certificate, stall = NewtonSteps(form), Certificate(form), Stall()
        weights = [penalty.full_ridge() for penalty in form.penalties]
        part, z = steps.working.restrict(x), form.predictions(x)
        while not monitor.record(current := certificate.evaluate(x, z, Duals(ridge_duals(form, x)))):
            stall.note(current)
            if stall.idle >= tuning.PATIENCE:
                return
            part, z = steps.take(part, z, weights)
            x = steps.working.expand(part)
            monitor.iterations += 1


class NewtonSteps:
    """On the loss plus weighted squares of each penalty's argument, in the centred coordinates of `working`."""

    def __init__(self, form: Form) -> None:
        self.working = working = WorkingSet(form)
        working.hold(np.ones(form.shape[0], bool))
        self.system, self.squares = System(working), column_squares(working.form.design, working.weights)
        self.damping = 0.0 if form.loss.is_quadratic else _LEAST_DAMPING

    def arguments(self, x: Array) -> list[Array]:
        return [x, *(coupling.argument(x) for coupling in self.working.form.couplings)]

    def take(self, x: Array, z: Array, weights: Sequence[Array]) -> tuple[Array, Array]:
        """The next point and its predictions. `weights` follow the form's `penalties`."""
        form, loss = self.working.form, self.working.form.loss
        gradients = [weight * argument for weight, argument in zip(weights, self.arguments(x), strict=True)]
        gradient = form.add_adjoints(form.design.transposed_times(loss.gradient(z)) + gradients[0], gradients[1:])
        direct = (weights[0] + self.damping * self.squares[:, None]).ravel()
        curvature = None if loss.is_quadratic else loss.curvature(z)
        move = -self.system.solver(curvature, direct, [weight.ravel() for weight in weights[1:]])(gradient)
        length = self._length(z, move, weights, gradients) if np.isfinite(move).all() else 0.0
        if not loss.is_quadratic:
            self.damping = max(10 * self.damping, 1e-6) if length < 0.1 else max(self.damping / 10, _LEAST_DAMPING)
        x = x + length * move if length else x
        return x, form.predictions(x)

    def _length(self, z: Array, move: Array, weights: Sequence[Array], gradients: Sequence[Array]) -> float:
        form = self.working.form
        change, moves = form.design.times(move), [move, *(c.matrix @ move.reshape(-1, 1) for c in form.couplings)]
        linear = sum(map(inner, gradients, moves))
        curvature = sum(inner(weight * own, own) for weight, own in zip(weights, moves, strict=True))

        def slope_at(length: float) -> float:
            return inner(form.loss.gradient(z + length * change), change) + linear + length * curvature

        return line_search(slope_at, start) if (start := slope_at(0.0)) < 0 else 0.0
