"""What the greedy solvers share: gradient steps, the scores of entries, refits, and the record."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...arrays import EPS, Array, inner
from ...atoms.counts import GraphCount, GroupCount
from ...certificate.gap import Evaluation, ridge_duals
from ...form.form import Form
from ...form.limit import Limit
from ...form.regulariser import Regulariser
from ..monitor import DEFAULT_MAX_ITER, Monitor
from .connected import Connected
from .metric import Metric
from .refits import LeastSquares, is_least_squares, solve_on
from .supports import Entries, Overlaps, Subtrees, Supports, largest

# A larger least-squares refit goes to the convex solvers, which keep sparse columns sparse.
_MOST_ROWS, _MOST_ENTRIES = 2000, 1 << 24


@dataclass(frozen=True)
class Point:
    x: Array
    z: Array
    objective: float


@dataclass(frozen=True)
class Slope:
    """The smooth terms' gradient along the metric's columns, and along its basis."""

    columns: Array
    basis: Array


class Search:
    """`given` is where the caller would start."""

    def __init__(self, form: Form, given: Array, monitor: Monitor) -> None:
        self.form, self.given, self.monitor, self.metric = form, given, monitor, Metric(form)
        self.squares = LeastSquares(form, self.metric) if is_least_squares(form) else None
        self.is_cut_short = False
        # The objective's rounding error at an exact fit; or else what the convex solvers resolve.
        self.noise = 2 * monitor.least_atol
        if self.squares is not None:
            targets, coordinates = self.squares.targets, self.squares.coordinates
            spread = inner(self.metric.weights * targets, targets)
            self.noise = 1e-24 * spread + (16 * EPS) ** 2 * inner(coordinates, coordinates)

    @cached_property
    def curvatures(self) -> Array:
        """One column, which is equal within each block of the penalty's prox."""
        penalty, values = self.form.penalty, self.metric.lengths
        values = values if penalty.ridge is None else values + penalty.ridge.max(axis=1)
        for coupling in self.form.couplings:
            if coupling.penalty.ridge is not None:
                diagonal = coupling.transposed.power(2) @ coupling.penalty.ridge
                values = values + diagonal.reshape(self.form.shape).max(axis=1)
        return (penalty.block_maxima(values) if penalty.layers else values)[:, None]

    @cached_property
    def supports(self) -> list[Supports]:
        """One for each of the form's limits."""
        return [self._supports_of(limit) for limit in self.form.limits]

    def _supports_of(self, limit: Limit) -> Supports:
        count = limit.count
        if isinstance(count, GraphCount):
            lower, upper = self.form.penalty.bounds or (-np.inf, np.inf)
            can_move = (self.metric.lengths > 0)[:, None] | bool(self.form.couplings)
            usable = np.broadcast_to(can_move & (lower < upper), self.form.shape)
            return Connected(limit.most, count, limit.used(usable), self.monitor.deadline)
        if not isinstance(count, GroupCount):
            return Entries(limit.most)
        if count.nesting is None:
            return Overlaps(limit.most, count.groups.sets, count.size)
        return Subtrees(limit.most, count.nesting[0], np.bincount(count.nesting[1]))

    def at(self, x: Array, z: Array | None = None) -> Point:
        z = self.form.predictions(x) if z is None else z
        return Point(x, z, self.form.objective(x, z))

    def empty(self) -> Point:
        """The fit with no counted entry."""
        return self.refit(~self.form.counted, np.zeros(self.form.shape))

    def start(self) -> Point:
        """The refit on the given point's support, if the limits allow that support."""
        is_allowed = all(limit.holds(self.given) for limit in self.form.limits)
        return self.refit(~self.form.counted | (self.given != 0), self.given) if is_allowed else self.empty()

    def slope(self, point: Point) -> Slope:
        form, x = self.form, point.x
        theta = form.loss.gradient(point.z)
        along = self.metric.basis.T @ theta
        gradient = form.design.transposed_times(theta) - self.metric.loads @ along
        gradient[self.metric.lengths == 0] = 0.0
        if form.penalty.ridge is not None:
            gradient += form.penalty.ridge * x
        return Slope(form.add_adjoints(gradient, ridge_duals(form, x)), along)

    def stepped(self, point: Point, slope: Slope, size: float = 1.0) -> tuple[Array, Array]:
        """A proximal gradient step, and its entries' `worth`. For least squares a size of 1 is best for each alone."""
        steps = size / np.where(self.curvatures > 0, self.curvatures, np.inf)
        penalty, v = self.form.penalty, point.x - steps * slope.columns
        x = penalty.prox(v, steps) if penalty.has_prox_part else v
        if penalty.bounds is None:
            return x, self.worth(x)
        return x, self.curvatures * np.maximum(x * (2 * self._unbounded.prox(v, steps) - x), 0.0)

    @cached_property
    def _unbounded(self) -> Regulariser:
        return replace(self.form.penalty, bounds=None, multiple_of=None)

    def followed(self, point: Point, slope: Slope, x: Array, size: float = 1.0) -> Point:
        """The point x, with the free rows moved to make up for the others' move, and along their own slope."""
        metric, x = self.metric, x.copy()
        x[metric.free] = point.x[metric.free] - metric.mix @ (size * slope.basis + metric.loads.T @ (x - point.x))
        return self.at(x)

    def worth(self, x: Array) -> Array:
        """Twice what the objective would rise by if one entry went from its best value, in x, to zero."""
        return self.curvatures * x * x

    def scores(self, worth: Array) -> list[Array]:
        """For each limit, the worth of its units."""
        return [np.take(worth, limit.positions).sum(axis=1) for limit in self.form.limits]

    def allowing(self, chosen: list[Array]) -> Array:
        """Flags for the uncounted entries of x, and for those of the units that are flagged for each limit."""
        allowed = ~self.form.counted
        for limit, flags in zip(self.form.limits, chosen, strict=True):
            allowed.ravel()[limit.positions[flags]] = True
        return allowed

    def thresholded(self, worth: Array) -> Array:
        """Flags for the worthiest entries that the limits allow."""
        return self.allowing([own.best(scores) for own, scores in zip(self.supports, self.scores(worth), strict=True)])

    def refit(self, allowed: Array, start: Array) -> Point:
        """The minimiser over the allowed entries, whatever the limits."""
        rows = np.count_nonzero(allowed.any(axis=1))
        if self.squares is not None and rows <= _MOST_ROWS and rows * self.form.design.shape[0] <= _MOST_ENTRIES:
            return self.at(*self.squares.solve(allowed))
        outer = self.monitor
        monitor = Monitor(outer.tol, outer.atol, DEFAULT_MAX_ITER, outer.deadline, least_atol=outer.least_atol)
        point = self.at(*solve_on(self.form, allowed, start, monitor))
        self.is_cut_short |= monitor.status == "time_limit"
        return point

    def mended(self, point: Point) -> Point:
        """Within the limits. A refit may have set a node to zero that joined two pieces; the lesser ones then go."""
        for number, limit in enumerate(self.form.limits):
            if not limit.holds(point.x):
                assert isinstance(limit.count, GraphCount)
                chosen = [own.used(point.x) for own in self.form.limits]
                piece = limit.count.pieces(chosen[number])
                worth = np.bincount(piece, self.scores(self.worth(point.x))[number], len(piece))
                chosen[number] &= largest(worth, limit.count.components)[piece]
                return self.mended(self.refit(self.allowing(chosen), point.x))
        return point

    def improves(self, trial: Point, point: Point, share: float = 0.0) -> bool:
        """By more than rounding error and this share of the objective."""
        return trial.objective < point.objective - self.noise - (share + 8 * EPS) * abs(point.objective)

    def is_exact(self, point: Point) -> bool:
        return point.objective <= self.form.loss.floor + self.noise

    def stops_at(self, point: Point) -> bool:
        """Record a point within the limits before one more step. Return whether the monitor forbids that step."""
        self._record(point)
        if self.monitor.status == "optimal":  # an exact fit, with no steps left
            self.monitor.status = "heuristic"
        return self.monitor.status != "running"

    def finish(self, point: Point) -> None:
        self._record(point)
        self.monitor.status = "time_limit" if self.is_cut_short else "heuristic"

    def _record(self, point: Point) -> None:
        """No dual point is sought: the bound is the least value that the loss can take."""
        x, z, objective = point.x, point.z, point.objective
        rounding = 4 * EPS * abs(objective) + self.noise
        self.monitor.record(Evaluation(x, z, objective, self.form.loss.floor, rounding, z, x), provisional=True)
