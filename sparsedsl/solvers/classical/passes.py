"""A stochastic solve: passes over the rows, with a check of the whole problem now and then."""

import time
from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Evaluation
from .. import tuning
from ..monitor import Monitor
from ..stall import Stall
from ..working_set.columns import WorkingSet
from ..working_set.screening import Screening
from .learner import Learner
from .samples import Samples, row_curvatures
from .spurious import without_spurious

_ROW_WORK, _NUMPY_WORK = 20, 20_000  # what a row, and a batch in NumPy, cost in entries
_RUNAWAY = 1e50


class Passes:
    """`caution` divides the steps, and grows when they prove too long."""

    samples: Samples
    learner: Learner

    def __init__(self, certificate: Certificate, monitor: Monitor, is_precise: bool) -> None:
        self.certificate, self.monitor, self.is_precise = certificate, monitor, is_precise
        self.form = form = certificate.form
        self.curvatures, self.caution, self.doubts = np.zeros(form.loss.shape[0]), 1.0, 0
        if form.loss.has("curvature") and form.offset is None:  # most losses have their greatest curvature at zero
            self.curvatures = row_curvatures(form.loss, np.zeros(form.loss.shape))

    def run(self, rng: np.random.Generator) -> None:
        stall, current = Stall(), self.monitor.best
        ceiling, last, taken = 2 * abs(current.objective), current, 0
        while stall.idle < 4 * tuning.COSTLY_PATIENCE:
            self._tune(current)
            taken = self._take(self._passes_until_check(last, current, taken), rng)
            last, current = current, self._checked(ceiling)
            if self._record(current):
                return
            if self.is_precise:
                stall.note(current)
                self.caution *= 2 if stall.idle and not stall.idle % tuning.COSTLY_PATIENCE else 1

    def _restricted(self, whole: Evaluation) -> Evaluation:
        """On the samples' columns."""
        return whole

    def _expanded(self, part: Array) -> Array:
        return part

    def _tune(self, current: Evaluation) -> None:
        """Steps follow the rows' curvature, where the user has not set them. Only a precise method's may grow."""
        learner, samples, remembered = self.learner, self.samples, self.curvatures / (2 if self.is_precise else 1)
        self.curvatures = np.maximum(row_curvatures(self.form.loss, current.z), remembered)
        learner.lipschitz = self.caution
        if learner.given is None:
            samples.favour(self.curvatures)
            learner.lipschitz *= samples.lipschitz(self.curvatures, learner.batch)

    @property
    def _work_per_row(self) -> float:
        learner, (size, k) = self.learner, self.learner.centre.shape
        per_batch = (0 if learner.is_lazy(self.samples) else size * k) + (0 if learner.is_compiled else _NUMPY_WORK)
        return (self.samples.row_size + _ROW_WORK) * k + per_batch / learner.batch

    def _passes_until_check(self, last: Evaluation, current: Evaluation, taken: int) -> int:
        """Half as many as so far, or as cost what a check does; but no more than the gap seems to need."""
        check = 0.5 * self.form.design.entries * self.form.shape[1] / (self._work_per_row * len(self.curvatures))
        passes, target = 1 + max(self.monitor.iterations // 2, min(int(check), 5)), self.monitor.target(current)
        if 0 < target < current.error < last.error < np.inf:
            return min(passes, 1 + int(taken * np.log(current.error / target) / np.log(last.error / current.error)))
        return passes

    def _take(self, passes: int, rng: np.random.Generator) -> int:
        """Return how many were begun."""
        monitor, learner, before = self.monitor, self.learner, self.monitor.iterations
        rows = max(tuning.STOCHASTIC_WORK, 10 * learner.centre.size) / self._work_per_row
        chunk = learner.batch * max(1, int(rows / learner.batch))
        for _ in range(passes):
            monitor.iterations += 1
            order = self.samples.draw(rng)
            for start in range(0, len(order), chunk):
                learner.learn(self.samples, order[start : start + chunk])
                if time.perf_counter() >= monitor.deadline:
                    break
            if monitor.is_due or not monitor.steps_left or not np.abs(learner.state.x).max() < _RUNAWAY:
                break
        return monitor.iterations - before

    def _checked(self, ceiling: float) -> Evaluation:
        """The learner's point. If its steps have run away, it starts again from the best one with shorter steps."""
        form, best, part = self.samples.form, self.monitor.best, self.learner.point
        if np.abs(part).max() < _RUNAWAY:
            z = form.predictions(part)
            if form.objective(part, z) <= best.objective + ceiling:
                return self.certificate.evaluate(self._expanded(part), z)
        self.caution *= 4
        self.learner.restart(self.samples, self._restricted(best).x)
        return best

    def _record(self, current: Evaluation) -> bool:
        """An optimal point first loses its spurious non-zeros. Return whether to stop."""
        monitor, samples, coordinates = self.monitor, self.samples, self.samples.coordinates
        monitor.bound = max(monitor.bound, current.bound)
        if not monitor.is_final(current):
            return monitor.record(current)
        own, curvatures = self._restricted(current), samples.column_squares(self.curvatures)
        if coordinates.is_tied:  # no intercept makes up for a spurious non-zero
            x, gradient, curvatures = own.x, own.gradient, curvatures[:-1] + curvatures[-1] * coordinates.means**2
        else:
            x = coordinates.centred(own.x)
            gradient = own.gradient - np.outer(coordinates.means, own.gradient[coordinates.intercept or 0])
        clean = without_spurious(samples.form.penalty, x, gradient, curvatures)
        if np.array_equal(clean, x):
            return monitor.record(current)
        if monitor.is_final(trial := self.certificate.evaluate(self._expanded(coordinates.original(clean)))):
            return monitor.record(trial)
        self.doubts += 1
        return monitor.record(current, provisional=self.doubts <= tuning.MOST_DOUBTS)


class NarrowedPasses(Passes):
    """On a working set: the support, and the blocks that are near to leaving zero.

    Rows without the other columns are quicker to read, and being shorter they allow longer steps.
    """

    def __init__(
        self, new_learner: Callable[[Samples, Array], Learner], certificate: Certificate, monitor: Monitor
    ) -> None:
        super().__init__(certificate, monitor, is_precise=True)
        self.new_learner, self.working, self.least_error = new_learner, WorkingSet(self.form), np.inf
        self.screening = Screening(self.form)

    def _restricted(self, whole: Evaluation) -> Evaluation:
        return self.working.restricted(whole)

    def _expanded(self, part: Array) -> Array:
        return self.working.expand(part)

    def _tune(self, current: Evaluation) -> None:
        held = np.zeros(self.form.shape[0], bool)
        held[self.working.rows] = True
        wanted = self._moving(current, tuning.NEARLY_HELD)
        # Dropping columns can cycle, so it is allowed only while the gap keeps falling.
        wanted |= held & (not current.error < 0.8 * self.least_error)
        self.least_error = min(self.least_error, current.error)
        is_wasteful = 2 * np.count_nonzero(wanted) < len(self.working.rows)
        if is_wasteful or ((wanted & ~held).any() and (self._moving(current, 1.0) & ~held).any()):
            self.working.hold(wanted)
            self.samples = Samples(self.working.form, rarity=0.4)
            self.learner = self.new_learner(self.samples, self.working.restrict(current.x))
        super()._tune(current)

    def _moving(self, current: Evaluation, nearly: float) -> Array:
        """The rows of the blocks that are not zero, or that a penalty `nearly` as strong would let go; at least one."""
        screening, block = self.screening, self.form.penalty.block_of
        flags = (screening.scores(current, nearly) > 0) | current.x.any(axis=1) | screening.always
        flags[0] |= not flags.any()
        return np.bincount(block, flags)[block] > 0
