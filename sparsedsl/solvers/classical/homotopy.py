"""Following the lasso's path on a few columns at a time.

A stretch of knots is found on the Gram matrix of the columns that are likely to join. The others' correlations
are linear between knots, so one matrix product at the knots proves the stretch, or shows where it must be cut.
"""

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Certificate, Evaluation
from ...form.form import Form
from ...kernels.lars import Factor, follow_path
from ...kernels.pivoting import Entries
from ...size_limits import check_size, limits
from ...storage.design import column_squares
from ...storage.views import Subset
from .. import tuning
from ..working_set.columns import WorkingSet

_FEW_COLUMNS = 100  # which are all held from the start
_SPARE_PER_STEP = 4
_LEAST_SPARE = 16
_MOST_CHECKED = 4_000_000  # correlations at once
_NOISE = 1e-14


class Homotopy:
    """`x` is the minimiser at `level` times the weights. `knots` lists the stretches so far."""

    def __init__(self, form: Form, weights: Array, keeps_knots: bool) -> None:
        self.form, self.working, self.keeps_knots = form, WorkingSet(form), keeps_knots
        self.own = form.penalty.entries._replace(l1=weights.copy())
        self.level, self.x, self.steps = np.inf, np.zeros(form.shape), 24
        self.knots: list[tuple[Array, Array, Array]] = []
        self.certificate: Certificate | None = None  # the last one, whose projection serves again
        self.factor = Factor(np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0), np.zeros(1, np.int64))
        self.missed, self.is_stuck = np.zeros(len(weights), bool), False
        if form.intercept is not None and self.working.weights.any():
            at_zero = form.loss.gradient(form.predictions(self.x))
            self.x[form.intercept] = -at_zero.sum() / self.working.weights.sum()
        self.noise = -1.0

    def resume(self, form: Form, weights: Array) -> bool:
        """Change to a form of the same structure, if it lies further down this path."""
        own = form.penalty.entries._replace(l1=weights.copy())
        ratio = weights.max() / (self.own.l1.max() or 1.0)
        is_alike = np.allclose(ratio * self.own.l1, weights, 1e-14, 0) and np.array_equal(own.ridge, self.own.ridge)
        if not (is_alike and 0 < ratio <= self.level):
            return False
        self.form, self.own, self.level = form, own, self.level / ratio
        return True

    def advance(self, current: Evaluation, target: float, most_steps: int) -> int:
        """One stretch, from the evaluation of `x`. Return the steps that hold, and at least 1."""
        working, weights = self.working, self.working.weights
        if self.noise < 0:  # the residuals' length, and their rounding error
            residuals = current.theta[:, 0] / np.sqrt(np.where(weights > 0, weights, 1.0))
            self.noise = _NOISE * np.sqrt(inner(residuals, residuals))
        steps = min(self._hold(current), most_steps)
        rows, count = working.rows, len(working.rows)
        own, x = Entries(*(values[rows] for values in self.own)), working.restrict(self.x)[:, 0]
        correlation = -working.form.design.transposed_times(current.theta)[:, 0] - own.ridge * x
        self._make_room(int(self.factor.size[0] + np.count_nonzero((x != 0) | (own.l1 == 0))) + steps)
        working.gram()
        levels, points = np.empty(steps + 1), np.empty((steps + 1, count))
        arguments = x, correlation, self.level, target, self.noise, levels, points
        written, taken = follow_path(working.padded_gram, self.factor, own, *arguments)
        valid = written if count == len(self.x) else self._proved(levels[:written], points[:written])
        self.steps = max(16, min(2 * self.steps if valid == written else (self.steps + valid) // 2, 1024))
        self.is_stuck = valid <= 1 and valid < written
        if valid < written:
            self.factor.signs[:] = 0.0
        # The start was proved before, unless it is the top of the path.
        first, valid = (0, valid) if self.level == np.inf else (1, max(valid, 1))
        if valid:
            self.level, self.x = float(levels[valid - 1]), working.expand(points[valid - 1, :, None])
        if self.keeps_knots and valid > first:
            self._keep(levels[first:valid], points[first:valid])
        return max(taken if valid == written else valid - 1, 1)

    def _hold(self, current: Evaluation) -> int:
        """The members, and the columns whose correlations are nearest to their limits. Return the steps to take."""
        working, own, size = self.working, self.own, len(self.x)
        members, rows = self.factor.members[: self.factor.size[0]], working.rows
        if len(rows) < size:
            needed = (self.x[:, 0] != 0) | ((own.l1 == 0) & (own.lower < own.upper))
            needed[rows if self.is_stuck else rows[members]] = True  # a set that only grows cannot cycle
            count, most = int(np.count_nonzero(needed)), int(min(limits.factor_rows, size + _LEAST_SPARE))
            check_size("factor_rows", count + _LEAST_SPARE, "The lars solver's factor", "Use solver='auto'")
            room = most - count
            self.steps = min(self.steps, max(_MOST_CHECKED // max(self.form.design.shape), 16))
            nearness = self._reach(-current.gradient)[:, 0] / np.where(own.l1 > 0, own.l1, np.inf)
            nearness[self.missed], nearness[needed] = np.inf, -np.inf
            spare = min(_SPARE_PER_STEP * self.steps + int(np.count_nonzero(self.missed)), room, size)
            needed[np.argpartition(nearness, size - spare)[size - spare :]] = True
            if size <= min(max(_FEW_COLUMNS, 2 * int(np.count_nonzero(needed))), most):
                needed[:] = True
            named = rows[members]
            working.hold(needed)
            places = np.zeros(size, np.int64)
            places[working.rows] = np.arange(len(working.rows))
            members[:] = places[named]
        most = self.steps if len(working.rows) < size else 4 * self.steps
        return max(min(most, int(tuning.STEP_WORK / (len(working.rows) * (len(members) + most)))), 4)

    def _reach(self, correlations: Array) -> Array:
        """The correlations' sizes, in the directions that the sign limits leave open."""
        if self.form.penalty.bounds is None:
            return np.abs(correlations)
        return np.maximum(correlations * (self.own.upper[:, None] > 0), -correlations * (self.own.lower[:, None] < 0))

    def _make_room(self, needed: int) -> None:
        old, members, signs, size = self.factor
        if (needed := min(needed, len(self.working.rows)) + 1) > len(old):
            room = int(min(needed + needed // 2, len(self.x) + 1, max(limits.factor_rows + 1, needed)))
            self.factor = Factor(np.empty((room, room)), np.resize(members, room), np.resize(signs, room), size)
            self.factor.upper[: size[0], : size[0]] = old[: size[0], : size[0]]

    def _proved(self, levels: Array, points: Array) -> int:
        """How many of the leading knots keep every column that is not held within its limit."""
        form, working = self.form, self.working
        at_zero = form.loss.gradient(np.zeros(form.loss.shape) if form.offset is None else form.offset)
        thetas = at_zero + working.weights[:, None] * working.form.design.times(np.ascontiguousarray(points.T))
        reach = self._reach(form.design.transposed_times(-thetas))
        reach[working.rows] = 0.0
        suspects = np.flatnonzero(reach.max(axis=1) > self.own.l1 * levels[-1])
        excess = reach[suspects] - self.own.l1[suspects, None] * levels
        suspects, excess = suspects[is_over := (excess > 0).any(axis=1)], excess[is_over]
        if len(suspects):
            lengths = np.sqrt(column_squares(Subset(form.design, suspects), working.weights))
            excess -= self.noise * lengths[:, None]
        self.missed[:] = False
        if not (is_over := excess > 0).any():
            return len(levels)
        # Late knots lie on a wrong path, so only the columns that cross first are taken in.
        firsts = np.where(is_over.any(axis=1), is_over.argmax(axis=1), len(levels))
        self.missed[suspects[np.argsort(firsts)[: min(np.count_nonzero(firsts < len(levels)), 2 * self.steps)]]] = True
        return int(firsts.min())

    def _keep(self, levels: Array, points: Array) -> None:
        working = self.working
        if self.form.intercept is not None:
            points[:, working.form.ones] -= points @ working.means
        used = np.flatnonzero(points.any(axis=0))
        self.knots.append((levels, working.rows[used], points[:, used]))
