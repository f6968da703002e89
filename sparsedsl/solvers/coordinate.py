"""Block coordinate descent with Anderson extrapolation; for a loss that is not quadratic, inside Newton's method."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from .accelerated import Accelerated
from .base import Solver, missing_loss_method, missing_prox
from .certificate import Evaluation
from .lookahead import solve_on_working_sets
from .monitor import Monitor
from .quadratic import Quadratic, quadratic_at
from .rounds import Stepper
from .working_set import WorkingSet

_MEMORY = 5  # passes between extrapolations
_TALLEST_BLOCK = 2000
_TALLEST_FAST_BLOCK = 100


class Coordinate(Solver):
    name = "coordinate"

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature") or missing_prox(form):
            return reason
        if form.penalty.opaque:
            return f"{form.penalty.opaque[0].atom.name} declares no separable structure"
        return _too_tall(form, _TALLEST_BLOCK)

    def drawback(self, form: Form) -> str | None:
        return _too_tall(form, _TALLEST_FAST_BLOCK)

    def method(self, form: Form) -> str:
        descent = "block coordinate descent on a working set, with extrapolation"
        return descent if form.loss.is_quadratic else f"proximal Newton steps, each by {descent}"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        solve_on_working_sets(form, x, monitor, _stepper_for, pivots=True)


def _stepper_for(working: WorkingSet, monitor: Monitor) -> Stepper:
    has_columns = working.columns is not None or working.prefers_gram
    return Descent(working, monitor) if has_columns else Accelerated(working, monitor)


def _too_tall(form: Form, limit: int) -> str | None:
    tallest = int(form.penalty.heights.max())
    return f"the groups tie {tallest:,} features into one block" if tallest > limit else None


class Descent:
    def __init__(self, working: WorkingSet, monitor: Monitor) -> None:
        self.working, self.form, self.monitor, self.work = working, working.form, monitor, 0.0
        self.quadratic: Quadratic | None = None
        self.damping = 0.1  # falls while whole Newton steps succeed
        self.random = np.random.default_rng(0)

    def resume(self, monitor: Monitor) -> None:
        self.form, self.monitor = self.working.form, monitor
        self.quadratic = self.quadratic if self.form.penalty.ridge is None else None

    def improve(self, start: Evaluation, reduction: float, budget: float) -> tuple[Array, Array]:
        form, is_quadratic = self.form, self.form.loss.is_quadratic
        if start.objective == np.inf and not is_quadratic:  # a warm start has overflowed, and gives no quadratic
            return self._shrunk(start.x)
        if self.quadratic is None or not is_quadratic:
            self.quadratic = quadratic_at(self.working, start, self.damping)
        self.quadratic.restart(start)
        x = self._descend(self.quadratic, start.x.copy(), max(reduction, 1e-7 if is_quadratic else 0.1), budget)
        z = form.predictions(x)
        if is_quadratic:
            return x, z
        trial, predictions, length = x, z, 1.0
        while not form.objective(trial, predictions) <= start.objective + start.rounding:
            if (length := length / 3) < 1e-30:
                return start.x, start.z
            trial, predictions = start.x + length * (x - start.x), start.z + length * (z - start.z)
        self.damping = self.damping / 4 if length == 1 else min(max(self.damping, 1e-6) / length, 1.0)
        return form.penalty.project(trial), predictions

    def _shrunk(self, x: Array) -> tuple[Array, Array]:
        """The best of some points on the way to zero."""
        points = [self.form.penalty.project(x * share) for share in (0.1, 1e-2, 1e-4, 0.0)]
        return min(((point, self.form.predictions(point)) for point in points), key=lambda p: self.form.objective(*p))

    def _descend(self, quadratic: Quadratic, x: Array, reduction: float, budget: float) -> Array:
        penalty, monitor, until = self.form.penalty, self.monitor, self.work + budget
        trail, enough = np.empty((_MEMORY + 1, x.size)), None
        while True:
            # Correlated neighbours make a fixed order slow, and extrapolation needs one order for all its passes.
            order = self.random.permutation(penalty.blocks.blocks)
            trail[0] = x.ravel()
            for done in range(1, _MEMORY + 1):
                moved = quadratic.sweep(x, order)
                enough = reduction**2 * moved if enough is None else enough
                monitor.iterations += 1
                self.working.passes += 1
                self.work += 10_000 + len(x) * quadratic.work_per_row * len(order) / penalty.blocks.blocks
                if not moved > enough or self.work >= until or not monitor.steps_left:
                    return x
                trail[done] = x.ravel()
                if done == 1:  # most blocks that stay at zero now will stay there
                    order = order[penalty.nonzero_blocks(x)[order]]
            self._extrapolate(quadratic, x, trail)

    def _extrapolate(self, quadratic: Quadratic, x: Array, trail: Array) -> None:
        """Move to the combination of the last points whose steps nearly cancel, if it is better."""
        penalty, steps = self.form.penalty, np.diff(trail, axis=0)
        products = np.einsum("ik,jk->ij", steps, steps)
        products.flat[:: _MEMORY + 1] += 1e-12 * products.trace() + 1e-300
        mix = np.linalg.solve(products / products.trace(), np.ones(_MEMORY))
        shift = np.einsum("i,ik->k", mix / mix.sum(), trail[1:] - trail[-1]).reshape(x.shape)
        candidate = penalty.project(x + shift * (x != 0))
        change, state_change = quadratic.along(candidate - x)
        if change + penalty.value(candidate) < penalty.value(x):
            x[:] = candidate
            quadratic.state += state_change
