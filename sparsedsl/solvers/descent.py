"""Block coordinate descent with Anderson extrapolation; for a loss that is not quadratic, inside Newton's method."""

import numpy as np

from ..arrays import Array, inner
from ..language.data_term import Curvature
from ..storage.columns import dense
from .anderson import mixing_weights
from .certificate import Evaluation
from .monitor import Monitor
from .on_columns import ColumnPanels, Majorised, OnColumns
from .quadratic import PANEL, GramPanels, OnGram, Quadratic
from .sample_space import SampleSpace
from .working_set import WorkingSet

_MEMORY = 5  # passes between extrapolations
# Up to this many columns, a new Gram matrix for each Newton step costs less than the passes that it saves.
_MOST_REWEIGHTED = 300
_MOST_IMPLICIT = 1000  # the same, where a pass could use only a bound on the Hessian
_LEAST_PANEL_OUTPUTS = 4


class Descent:
    def __init__(self, working: WorkingSet, monitor: Monitor, sample_space: SampleSpace) -> None:
        self.working, self.form, self.monitor, self.work = working, working.form, monitor, 0.0
        self.sample_space = sample_space
        self.quadratic: Quadratic | None = None
        self.damping = 0.1  # falls while whole Newton steps succeed
        self.is_first = True  # a step on an old Hessian can do no harm there, since the next gets a new one
        self.random = np.random.default_rng(0)

    def resume(self, monitor: Monitor) -> None:
        self.form, self.monitor, self.is_first = self.working.form, monitor, True
        self.quadratic = self.quadratic if self.form.penalty.ridge is None else None

    def improve(self, start: Evaluation, reduction: float, budget: float) -> tuple[Array, Array]:
        form, is_quadratic = self.form, self.form.loss.is_quadratic
        if start.objective == np.inf and not is_quadratic:  # a warm start has overflowed, and gives no quadratic
            return self._shrunk(start.x)
        x = self._minimise_model(start, reduction if is_quadratic else max(reduction, 0.1), budget)
        z = self.working.judged.predictions(x)
        if is_quadratic:
            return x, z
        trial, predictions, length = x, z, 1.0
        while not form.objective(trial, predictions) <= start.objective + start.rounding:
            if (length := length / 3) < 1e-30:
                return start.x, start.z
            trial, predictions = start.x + length * (x - start.x), start.z + length * (z - start.z)
        self.damping = self.damping / 4 if length == 1 else min(max(self.damping, 1e-6) / length, 1.0)
        return form.penalty.project(trial), predictions

    def _minimise_model(self, start: Evaluation, reduction: float, budget: float) -> Array:
        working, space, is_quadratic = self.working, self.sample_space, self.form.loss.is_quadratic
        if not space.wait(working, start.x) and (exact := self.form.loss.curvature(start.z)).is_diagonal:
            floor = 0.0 if is_quadratic else _least_curvature(working, start, exact, self.damping)
            x = space.solve(working, start, np.maximum(exact.diagonal, floor)[:, 0], reduction, self.monitor)
            if x is not None:
                return x
        if self.quadratic is None or not is_quadratic:
            self.quadratic, self.is_first = quadratic_at(working, start, self.damping, self.is_first), False
        self.quadratic.restart(start)
        before, budget = self.work, min(budget, space.wait(working, start.x) or np.inf)
        x = self._descend(self.quadratic, start.x.copy(), max(reduction, self.quadratic.precision), budget)
        space.descended += self.work - before
        return x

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
        penalty = self.form.penalty
        shift = np.einsum("i,ik->k", mixing_weights(np.diff(trail, axis=0)), trail[1:] - trail[-1]).reshape(x.shape)
        candidate = penalty.project(x + shift * (x != 0))
        change, state_change = quadratic.along(candidate - x)
        if change + penalty.value(candidate) < penalty.value(x):
            x[:] = candidate
            quadratic.state += state_change


def quadratic_at(working: WorkingSet, start: Evaluation, damping: float, is_rough: bool) -> Quadratic:
    """The form in which a pass is cheapest. `damping`, up to 1, is how stiff the loss's linear pieces are made."""
    count, k = working.form.shape
    by_panels = k >= _LEAST_PANEL_OUTPUTS and working.form.penalty.heights.max() == 1
    if working.prefers_gram:
        return (GramPanels if by_panels and count > 4 * PANEL else OnGram)(working, working.gram())
    loss, design = working.form.loss, working.form.design
    exact = loss.curvature(start.z)
    floor = 0.0 if loss.is_quadratic else _least_curvature(working, start, exact, damping)
    if not exact.is_diagonal and exact.shares is None:
        if k > 1 or design.is_sparse or count > _MOST_IMPLICIT:
            return Majorised(working, exact, floor)
        gram = exact.on_entries(working.columns, np.arange(count), np.zeros(count, int))
        bounds = exact.diagonal[:, 0] @ np.square(dense(working.columns))
        return OnGram(working, gram + np.diag(1e-6 * np.abs(gram.diagonal()) + 1e-12 * bounds))
    curvature = Curvature(np.maximum(exact.diagonal, floor), exact.shares)
    if curvature.is_shared and not design.is_sparse:
        if count <= _MOST_REWEIGHTED:
            return OnGram(working, working.gram_near(curvature.diagonal[:, 0], is_rough))
        if by_panels:
            return ColumnPanels(working, curvature)
    return OnColumns(working, curvature)


def _least_curvature(working: WorkingSet, start: Evaluation, exact: Curvature, damping: float) -> Array:
    """A little curvature everywhere keeps steps finite where the loss is flat, and more where it is linear."""
    loss, weights = working.form.loss, working.weights[:, None]
    floor = 1e-6 * exact.diagonal.mean() * (weights > 0) + 1e-300
    if exact.diagonal.all() or not (linear := (exact.diagonal == 0) & (weights > 0)).any():
        return floor
    # At this level, a parabola with the loss's slopes would fall by the loss's value.
    level = inner(start.theta, start.theta / np.where(weights > 0, weights, np.inf)) / (2 * loss.value(start.z) or 1.0)
    return floor + damping * (level if level > 0 else 1.0) * weights * linear
