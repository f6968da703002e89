"""Accelerated proximal gradient, with restarts and a step that follows the local curvature."""

from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, inner
from ..compiler.form import Form
from ..storage.design import column_squares
from .base import Solver, missing_loss_method, missing_prox
from .certificate import Evaluation
from .monitor import Monitor
from .rounds import solve_on_working_sets
from .working_set import WorkingSet


class Proximal(Solver):
    name = "proximal"
    defaults: ClassVar[dict[str, Any]] = {"accelerate": True}

    def refusal(self, form: Form) -> str | None:
        return missing_loss_method(form, "gradient") or missing_prox(form)

    def method(self, form: Form) -> str:
        return "accelerated proximal gradient on a working set, finished by Newton steps on the support"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        accelerate = options["accelerate"]
        solve_on_working_sets(form, x, monitor, lambda working: Accelerated(working, monitor, accelerate), accelerate)


class _OnGram:
    """A smooth part. Its `image` of x is affine, so that images extrapolate along with the points."""

    def __init__(self, working: WorkingSet, start: Evaluation) -> None:
        self.gram, self.anchor = working.gram(), start.x
        self.at_anchor = working.form.design.transposed_times(start.theta)
        self.squares, self.work = self.gram.diagonal(), self.gram.size * (0.15 + start.x.shape[1] / 30)

    def image(self, x: Array) -> Array:
        return self.gram @ (x - self.anchor) + self.at_anchor

    def gradient(self, image: Array) -> Array:
        return image

    def bend(self, move: Array, before: Array, after: Array) -> float:
        """The change of the gradient along a move from the point of the last `gradient`."""
        return inner(move, after - before)


class _OnColumns:
    def __init__(self, working: WorkingSet, start: Evaluation) -> None:
        self.form = form = working.form
        self.squares = column_squares(form.design, working.weights)
        per_entry = 2.0 * start.x.shape[1] if form.design.is_sparse else 0.3 + start.x.shape[1] / 15
        self.work, self.theta = form.design.entries * per_entry + 30 * start.z.size, start.theta

    def image(self, x: Array) -> Array:
        return self.form.predictions(x)

    def gradient(self, image: Array) -> Array:
        self.theta = self.form.loss.gradient(image)
        return self.form.design.transposed_times(self.theta)

    def bend(self, move: Array, before: Array, after: Array) -> float:
        return inner(after - before, self.form.loss.gradient(after) - self.theta)


class Accelerated:
    def __init__(self, working: WorkingSet, monitor: Monitor, accelerate: bool = True) -> None:
        self.working, self.form, self.monitor, self.accelerate = working, working.form, monitor, accelerate
        self.work, self.stiffness = 0.0, 1.0
        self.x: Array | None = None

    def _begin(self, start: Evaluation) -> None:
        penalty = self.form.penalty
        if self.x is None:
            self.smooth = (_OnGram if self.working.prefers_gram else _OnColumns)(self.working, start)
            squares = self.smooth.squares + (0 if penalty.ridge is None else penalty.ridge.max(axis=1))
            # Each block's step follows its own columns' lengths, so their units do not matter.
            block = penalty.block_of
            scales = np.bincount(block, squares)[block] / np.bincount(block)[block]
            self.scales = np.where(scales > 0, scales, 1e-12 * scales.max() or 1.0)[:, None]
        self.x = self.ahead = start.x
        self.image = self.image_ahead = self.smooth.image(start.x)
        self.momentum = 1.0

    def improve(self, start: Evaluation, reduction: float, budget: float) -> tuple[Array, Array]:
        if start.x is not self.x:
            self._begin(start)
        until, enough, x = self.work + budget, None, start.x
        while self.work < until and self.monitor.steps_left:
            x, moved = self._step(x)
            enough = max(reduction, 1e-4) ** 2 * moved if enough is None else enough
            if not moved > enough:
                break
        self.x, z = x, self.form.predictions(x)
        if not self.form.loss.is_quadratic and self.form.objective(x, z) > start.objective + start.rounding:
            self._begin(start)  # the step test looked at the ends of a move only, and was misled
            self.stiffness *= 4
            return start.x, start.z
        return x, z

    def _step(self, x: Array) -> tuple[Array, float]:
        """The next point, and the squared length of its gradient mapping."""
        penalty, smooth, ahead = self.form.penalty, self.smooth, self.ahead
        gradient = smooth.gradient(self.image_ahead)
        if penalty.ridge is not None:
            gradient = gradient + penalty.ridge * ahead
        self.monitor.iterations += 1
        self.working.passes += 1
        for _ in range(200):
            self.work += 25_000 + smooth.work + 15 * x.size
            steps = 1 / (self.stiffness * self.scales)
            new = penalty.prox(ahead - steps * gradient, steps)
            image, move = smooth.image(new), new - ahead
            weighted = self.scales * move
            length, bend = inner(weighted, move), smooth.bend(move, self.image_ahead, image)
            if penalty.ridge is not None:
                bend += inner(penalty.ridge * move, move)
            if bend <= self.stiffness * length or length <= 1e-29 * inner(self.scales * new, new):
                break
            self.stiffness = min(1.3 * bend / length, 10 * self.stiffness) if bend < np.inf else 10 * self.stiffness
        moved, advance = self.stiffness**2 * length, new - x
        if not self.accelerate or inner(weighted, advance) < 0:
            self.momentum = 1.0
        momentum = (1 + np.sqrt(1 + 4 * self.momentum**2)) / 2
        share = (self.momentum - 1) / momentum
        self.ahead, self.image_ahead = new + share * advance, image + share * (image - self.image)
        self.image, self.momentum = image, momentum
        if bend < 0.7 * self.stiffness * length:
            self.stiffness *= 0.95
        return new, moved
