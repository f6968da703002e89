"""What the stochastic solvers share: passes over the rows, with a check of the whole problem now and then."""

import time
from typing import Any, ClassVar

import numpy as np

from ...arrays import Array
from ...compiler.form import Form
from ..base import Solver, missing_loss_method, missing_prox
from ..certificate import Certificate, Evaluation
from ..monitor import Monitor
from .learner import Learner
from .options import count_or_none, generator, positive_or_none
from .progress import Progress
from .samples import Samples, row_terms
from .specks import without_specks

_MOST_ENTRIES = 500_000_000
_DEFAULT_PASSES = 1000  # for a method that is not precise
_WORK_AT_ONCE = 20_000_000  # entries, between looks at the clock
_PATIENCE = 3  # checks without progress before a precise method's step is halved; four times as many end the solve
_MOST_DOUBTS = 3  # further checks for a point that is optimal, but has specks
_RESTING_METRIC = 100
_RESTING_MARGIN = 1.2


class Stochastic(Solver):
    is_automatic, copies_design = False, True
    learner: ClassVar[type[Learner]]
    constant: ClassVar[str] = "step"  # the option that sets the method's own constant

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient") or missing_prox(form):
            return reason
        if row_terms(form.loss) is None:
            return f"{form.loss.name} is not a sum over the design's rows"
        is_large = form.design.entries > _MOST_ENTRIES
        return f"it copies X by rows, and takes at most {_MOST_ENTRIES:,} entries" if is_large else None

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        given = positive_or_none(self.constant, options[self.constant])
        batch, rng = count_or_none("batch_size", options["batch_size"]), generator(options["seed"])
        if not self.is_precise:
            monitor.limit_by_default(_DEFAULT_PASSES)
        certificate, trail = Certificate(form), monitor.trail
        if monitor.record(certificate.evaluate(x)):
            return
        samples = (trail and trail.state) or (Samples(form) if given is None else Samples.as_given(form))
        samples.form = form
        if trail is not None:
            trail.state = samples
        _Passes(self.learner(samples, x, given, batch), samples, certificate, monitor, self.is_precise).run(rng)


class _Passes:
    """One solve. `caution` divides the steps, and grows when they prove too long."""

    def __init__(
        self, learner: Learner, samples: Samples, certificate: Certificate, monitor: Monitor, is_precise: bool
    ) -> None:
        self.learner, self.samples, self.certificate, self.monitor = learner, samples, certificate, monitor
        self.form, self.is_precise = certificate.form, is_precise
        self.curvatures = np.zeros(len(samples.gains))
        if self.form.loss.has("curvature") and self.form.offset is None:  # most losses bend most at zero
            self.curvatures = samples.curvatures(np.zeros(self.form.loss.shape))
        self.caution, self.doubts = 1.0, 0
        size = self.form.shape[0] / learner.batch if not learner.is_lazy(samples) else 0
        work = (samples.row_size + size) * self.form.shape[1] + (0 if learner.is_compiled else 20_000 / learner.batch)
        self.chunk = learner.batch * max(1, int(max(_WORK_AT_ONCE, 10 * learner.centre.size) / work / learner.batch))

    def run(self, rng: np.random.Generator) -> None:
        monitor, progress, current, passes = self.monitor, Progress(), self.monitor.best, 1
        ceiling = 2 * abs(current.objective)
        while progress.idle < 4 * _PATIENCE:
            self._tune(current)
            before = monitor.iterations
            self._take(passes, rng)
            last, current = current, self._checked(ceiling)
            if self._record(current):
                return
            if self.is_precise:
                progress.note(current)
                self.caution *= 2 if progress.idle and not progress.idle % _PATIENCE else 1
            passes = self._passes_until_check(last, current, monitor.iterations - before)

    def _tune(self, current: Evaluation) -> None:
        """Steps follow the rows' curvature, where the user has not set them."""
        learner, samples = self.learner, self.samples
        self.curvatures = np.maximum(samples.curvatures(current.z), (0.5 if self.is_precise else 1) * self.curvatures)
        learner.stiffness = self.caution
        if learner.given is None:
            if self.is_precise and self.form.penalty.has_prox_part:
                samples.set_metric(samples.coordinates.metric * np.where(self._resting(current), _RESTING_METRIC, 1))
            samples.favour(self.curvatures)
            learner.stiffness *= samples.stiffness(self.curvatures, learner.batch)

    def _resting(self, current: Evaluation) -> Array:
        """The blocks that are well inside a kink at zero. Short steps cost them nothing, and let the others be long."""
        penalty, (x, gradient) = self.form.penalty, self._centred(current)
        steps = 1 / (self.samples.coordinates.metric[:, None] * (self.curvatures.sum() or 1.0))
        moves = penalty.prox(x - _RESTING_MARGIN * steps * gradient, steps).any(axis=1)
        return np.bincount(penalty.block_of, moves)[penalty.block_of] == 0

    def _centred(self, current: Evaluation) -> tuple[Array, Array]:
        coordinates = self.samples.coordinates
        shift = np.outer(coordinates.means, current.gradient[coordinates.intercept or 0])
        return coordinates.centred(current.x), current.gradient - shift

    def _take(self, passes: int, rng: np.random.Generator) -> None:
        for _ in range(passes):
            self.monitor.iterations += 1
            order = self.samples.draw(rng)
            for start in range(0, len(order), self.chunk):
                self.learner.learn(self.samples, order[start : start + self.chunk])
                if time.perf_counter() >= self.monitor.deadline:
                    return
            if self.monitor.is_due or not self.monitor.steps_left or not np.abs(self.learner.state.x).max() < 1e50:
                return

    def _checked(self, ceiling: float) -> Evaluation:
        """The learner's point. If its steps have run away, it starts again from the best one with shorter steps."""
        form, best, x = self.form, self.monitor.best, self.learner.point
        if np.abs(x).max() < 1e50:
            z = form.predictions(x)
            if form.objective(x, z) <= best.objective + ceiling:
                return self.certificate.evaluate(x, z)
        self.caution *= 4
        self.learner.restart(self.samples, best.x)
        return best

    def _record(self, current: Evaluation) -> bool:
        """An optimal point first loses its specks. Return whether to stop."""
        monitor, coordinates = self.monitor, self.learner.coordinates
        monitor.bound = max(monitor.bound, current.bound)
        if monitor.is_final(current):
            x, gradient = self._centred(current)
            clean = without_specks(self.form.penalty, x, gradient, self.samples.column_curvatures(self.curvatures))
            if not np.array_equal(clean, x):
                if monitor.is_final(trial := self.certificate.evaluate(coordinates.original(clean))):
                    return monitor.record(trial)
                self.doubts += 1
                return monitor.record(current, provisional=self.doubts <= _MOST_DOUBTS)
        return monitor.record(current)

    def _passes_until_check(self, last: Evaluation, current: Evaluation, taken: int) -> int:
        """A check costs most of a pass. Wait for half as many as so far, or until the gap should be small enough."""
        passes, target = 1 + self.monitor.iterations // 2, self.monitor.target(current)
        if 0 < target < current.error < last.error < np.inf:
            return min(passes, 1 + int(taken * np.log(current.error / target) / np.log(last.error / current.error)))
        return passes
