"""Newton's method on the dual of a group lasso, for supports with more columns than there are samples.

There coordinate descent crawls along the null space of the columns. But at the optimum each group is a multiple of
its own correlations with the residual, x_g = (length_g / weight_g) X_g' residual, so the residual and the lengths say
everything. Their equations have the matrix I + sum of (length_g / weight_g) X_g X_g', which has a row a sample and
changes slowly. An old factor of it serves many steps, and extrapolation makes up for its age.
"""

from collections import deque
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..kernels.blocks import Scalars
from ..kernels.descent import Gram, Local, sweep
from ..kernels.stages import Clip
from .anderson import mixing_weights
from .certificate import Evaluation
from .linear import DENSE_LIMIT, inverse_cholesky
from .monitor import Monitor
from .singles import single_product
from .units import Units, units_of
from .working_set import WorkingSet

_LEAST_SUPPORT = 0.7  # in columns a sample
_MOST_STEPS, _MEMORY = 16, 6
_PRECISION = 1e-4  # the share of an error that single precision can remove
_PANEL = 1024


class _Columns:
    """The working set's columns in single precision, with each sample scaled by the root of its curvature."""

    def __init__(self, working: WorkingSet, curvature: Array) -> None:
        columns, sizes = working.singles.of(working.form.design)
        self.roots = np.sqrt(curvature)
        self.values, self.sizes = columns.values, sizes * self.roots.max()
        self.shares = (self.roots / self.roots.max()).astype(np.float32)

    def times(self, x: Array) -> Array:
        return single_product(self.values.T, x * self.sizes) * self.shares

    def transposed_times(self, residual: Array) -> Array:
        return single_product(self.values, residual * self.shares) * self.sizes

    def outer_products(self, multiples: Array) -> Array:
        """Their sum over the columns, times their multiples."""
        factors, used = (np.sqrt(multiples) * self.sizes).astype(np.float32), np.flatnonzero(multiples)
        matrix = np.zeros((len(self.shares),) * 2, np.float32)
        for top in range(0, len(used), _PANEL):
            panel = self.values[used[top : top + _PANEL]]
            panel *= factors[used[top : top + _PANEL], None]
            matrix += panel.T @ panel
        return matrix if self.shares.min() == 1 else matrix * np.outer(self.shares, self.shares)


class _Factor:
    """The `whitener` is the inverse of the lower factor of I + the outer products."""

    def __init__(self, columns: _Columns, multiples: Array) -> None:
        matrix = columns.outer_products(multiples)
        self.mass, self.mean = inner(multiples, columns.sizes**2), float(matrix.diagonal().mean())
        matrix.flat[:: len(matrix) + 1] += 1
        self.whitener = inverse_cholesky(matrix)

    def growth(self, columns: _Columns, multiples: Array) -> float:
        """Of the trace, at other multiples. Along a path the matrix mostly grows, which an old factor can follow."""
        return (1 + self.mean * inner(multiples, columns.sizes**2) / (self.mass or np.inf)) / (1 + self.mean)


class _Normals:
    """How the units' norms of correlations change with the residual. Each row is divided by its scale."""

    def __init__(self, columns: _Columns, units: Units, correlations: Array, whitener: Array) -> None:
        shrunk = units.shrunk(correlations)
        along = np.where((units.lengths(shrunk) != 0)[units.of], shrunk, correlations)
        along = np.where((units.lengths(along) != 0)[units.of], along, 1.0)
        lengths = units.lengths(along)
        entries = along / lengths[units.of] * columns.sizes
        self.scales = np.bincount(units.of, np.abs(entries), len(lengths))
        entries = (entries / self.scales[units.of]).astype(np.float32)
        summing = sp.csr_array((entries, (units.of, np.arange(len(entries)))), (len(lengths), len(entries)))
        self.plain = (summing @ columns.values) * columns.shares
        self.whitened = self.plain @ whitener.T
        self.gram = (self.whitened @ self.whitened.T).astype(float)
        self.bends = np.maximum(self.gram.diagonal(), 1e-12 * self.gram.diagonal().max())

    def move(self, excess: Array, lowest: Array) -> Array:
        """The change of the scaled lengths that removes a scaled excess, as far as their lower bounds allow."""
        return bounded_move(self.gram, self.bends, excess, lowest)


def bounded_move(gram: Array, bends: Array, excess: Array, lowest: Array) -> Array:
    count = len(excess)
    quadratic, bounds = Gram(gram, -excess[None], 0), Clip(lowest, np.full(count, np.inf))
    local, order = Local(bends, np.zeros(1, np.int64), np.zeros(0), 1), np.arange(count)
    ridge, change, scratch, first = np.zeros((count, 1)), np.zeros((count, 1)), np.zeros((4, 1)), None
    for _ in range(100):
        moved = sweep(quadratic, bounds, Scalars(count), local, ridge, change, order, scratch)
        first = moved if first is None else first
        if not moved > 1e-4 * first:
            break
    return change[:, 0]


class SampleSpace:
    """It outlives working sets, and steps in once coordinate descent has done as much work as a factor costs."""

    def __init__(self) -> None:
        self.factor: _Factor | None = None
        self.normals: _Normals | None = None
        self.rows: Array | None = None  # those of the normals
        self.descended, self.reluctance = 0.0, 1.0  # descent's work, and how many factors' worth it must be
        self.wasted, self.fresh_steps = 0.0, 0  # work beyond the steps that the factor needed when it was new
        self._units = lru_cache(maxsize=1)(units_of)

    def wait(self, working: WorkingSet, x: Array) -> float:
        """How much more work descent should do first."""
        design, penalty, support = working.form.design, working.form.penalty, int(np.count_nonzero(x))
        n = design.shape[0]
        if support < _LEAST_SUPPORT * n or n > DENSE_LIMIT or working.columns is None or design.is_sparse:
            return np.inf
        if working.whole.shape[0] <= n:  # no null space to crawl along
            return np.inf
        if len(penalty.heights) > min(2 * n, len(x) // 2, DENSE_LIMIT) or self._units(penalty) is None:
            return np.inf
        return max(self.reluctance * _factor_cost(n, support) - self.descended, 0.0)

    def solve(
        self, working: WorkingSet, start: Evaluation, curvature: Array, reduction: float, monitor: Monitor
    ) -> Array | None:
        """A point that lowers the loss's quadratic model plus the penalty, or None."""
        (n, count), units = working.form.design.shape, self._units(working.form.penalty)
        assert units is not None
        attempt = _Attempt(working, units, start, curvature)
        columns, multiples = attempt.columns, units.multiples(attempt.lengths)[units.of]
        is_stale = self.factor is None or self.wasted > _factor_cost(n, int(np.count_nonzero(start.x)))
        for is_fresh in (True,) if is_stale else (False, True):
            if is_fresh:
                try:
                    self.factor, self.wasted = _Factor(columns, multiples), 0.0
                except np.linalg.LinAlgError:  # too ill-conditioned for single precision
                    break
            assert self.factor is not None
            whitener, before = self.factor.whitener, monitor.iterations
            if is_fresh or self.normals is None or self.rows is not working.rows:
                self.normals, self.rows = _Normals(columns, units, attempt.correlations, whitener), working.rows
            growth = self.factor.growth(columns, multiples)
            x = attempt.run(whitener, growth, self.normals, max(reduction, _PRECISION), monitor)
            steps = monitor.iterations - before
            self.fresh_steps = steps if is_fresh else min(steps, self.fresh_steps)
            self.wasted += (steps - self.fresh_steps + 0.5) * (500_000 + n * (count + n) / 2)
            if x is not None:
                return x
        self.factor, self.descended, self.reluctance = None, 0.0, 2 * self.reluctance
        return None


def _factor_cost(n: int, support: int) -> float:
    return 2e6 + n * n * (support + 1.5 * n + 500) / 80


class _Attempt:
    """The unknowns are the units' lengths, and the scaled residual's change since the start."""

    def __init__(self, working: WorkingSet, units: Units, start: Evaluation, curvature: Array) -> None:
        self.start, self.penalty, self.columns = start, working.form.penalty, _Columns(working, curvature)
        self.units, self.correlations = units, -start.gradient[:, 0]
        self.lengths = self.units.lengths(start.x[:, 0])

    @cached_property
    def offset(self) -> Array:
        """From the residual whose correlations are known to the start's own."""
        start, roots = self.start, self.columns.roots
        if start.refitted is None:
            return np.zeros(len(roots))
        return (start.refitted - start.theta)[:, 0] / np.where(roots > 0, roots, np.inf)

    def run(
        self, whitener: Array, growth: float, normals: _Normals, reduction: float, monitor: Monitor
    ) -> Array | None:
        units, columns, n = self.units, self.columns, len(whitener)
        residual, lengths, shrunk = np.zeros(n), self.lengths, units.shrunk(self.correlations)
        enough = reduction * units.violation(units.lengths(shrunk) - units.weights, lengths)
        points: deque[Array] = deque(maxlen=_MEMORY)
        steps: deque[Array] = deque(maxlen=_MEMORY)
        for done in range(_MOST_STEPS + 1):
            x = units.point(lengths, shrunk)
            image = columns.times(x - self.start.x[:, 0])
            mismatch, excess = self.offset - image - residual, units.lengths(shrunk) - units.weights
            violation = units.violation(excess + normals.scales * single_product(normals.plain, mismatch), lengths)
            if done and violation <= enough and self._is_lower(x, image):
                return x[:, None]
            if done == _MOST_STEPS or not monitor.steps_left or not np.isfinite(violation):
                break
            monitor.iterations += 1
            mismatch, lowest = (
                single_product(whitener, mismatch),
                np.where(units.free, -np.inf, -lengths * normals.scales),
            )
            move = normals.move(growth * excess / normals.scales + single_product(normals.whitened, mismatch), lowest)
            change = single_product(whitener.T, mismatch - single_product(normals.whitened.T, move)) / growth
            points.append(np.r_[residual + change, lengths + move / normals.scales])
            steps.append(np.r_[change, move * np.sqrt(normals.bends) / growth])
            mixed = mixing_weights(np.array(steps)) @ np.array(points)
            residual, lengths = mixed[:n], np.where(units.free | (mixed[n:] > 0) & (move > lowest), mixed[n:], 0.0)
            shrunk = units.shrunk(self.correlations + columns.transposed_times(residual))
        return None

    def _is_lower(self, x: Array, image: Array) -> bool:
        start = self.start
        loss = inner(start.gradient[:, 0], x - start.x[:, 0]) + inner(image / 2 - self.offset, image)
        return loss + self.penalty.value(x[:, None]) <= self.penalty.value(start.x) + start.rounding
