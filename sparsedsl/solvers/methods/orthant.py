"""Orthant-wise L-BFGS (Andrew and Gao 2007), for magnitudes, squares and bounds beside a design that is only applied.

The curvature pairs are taken on the entries that can move, so it learns the support's conditioning as a factor would.
"""

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Duals
from ...kernels.orthant import gather_pairs, least_slopes, step_in_orthant
from ...storage.design import column_squares
from ..monitor import Monitor
from ..working_set.columns import WorkingSet

_MEMORY = 4
_CONTINUATION = (
    0.85  # from a cold start the magnitudes' weights fall by this at each step, which keeps the support small
)


class OrthantWise:
    rho = 1.0

    def __init__(self, working: WorkingSet, x: Array, monitor: Monitor) -> None:
        self.form, self.monitor, self.x, self.work = working.form, monitor, np.ascontiguousarray(x), 0.0
        form, penalty = self.form, self.form.penalty
        given, defaults = (penalty.l1, *(penalty.bounds or (None, None))), (0.0, -np.inf, np.inf)
        pairs = zip(given, defaults, strict=True)
        self.table = np.array([np.broadcast_to(d if own is None else own, x.shape).ravel() for own, d in pairs])
        squares = column_squares(form.design, working.weights)[:, None] + (
            0.0 if penalty.ridge is None else penalty.ridge
        )
        self.softness = np.broadcast_to(1 / np.where(squares > 0, squares, squares.max() or 1.0), x.shape).flatten()
        self.points, self.gradients = np.empty((2, _MEMORY + 1, x.size))
        self.free, self.slopes = np.empty(x.size, np.int64), np.empty(x.size)
        self.count = self.known = 0
        self.length, self.excess, self.l1 = 1.0, 1.0, self.table[0].copy()
        self.predictions = form.predictions(x)
        self.objective = form.objective(x, self.predictions)
        self._remember()
        if self.l1.any() and not x.ravel()[self.l1 > 0].any():
            self.excess = float(
                np.clip(np.max(np.abs(self.gradients[0][self.l1 > 0]) / self.l1[self.l1 > 0]) / 2, 1, 100)
            )

    def _remember(self) -> None:
        form, slot = self.form, self.count % len(self.points)
        gradient = form.design.transposed_times(form.loss.gradient(self.predictions))
        self.points[slot] = self.x.ravel()
        self.gradients[slot] = (
            gradient if form.penalty.ridge is None else gradient + form.penalty.ridge * self.x
        ).ravel()
        self.count, self.known = self.count + 1, min(self.known + 1, len(self.points))

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until = self.work + budget
        while self.monitor.steps_left and self.work < until and self._step():
            pass
        self.work = max(self.work, until)
        return self.x, Duals()

    def _step(self) -> bool:
        """Return whether it could move."""
        form, slots = self.form, (self.count - 1 - np.arange(self.known)) % len(self.points)
        if self.excess > 1:
            self.excess = max(_CONTINUATION * self.excess, 1.0)
            np.multiply(self.l1, self.excess, out=self.table[0])
        size = least_slopes(self.table, self.points[slots[0]], self.gradients[slots[0]], self.free, self.slopes)
        free, slopes = self.free[:size], self.slopes[:size]
        direction = -self._inverse_times(slopes, free, slots)
        self.monitor.iterations += 1
        for _ in range(30 if self.known == 1 else 4):
            x = self.x.copy()
            decrement = step_in_orthant(self.table, free, slopes, direction, x.reshape(-1))
            z = form.predictions(x)
            objective, self.work = form.objective(x, z), self.work + 5e4 + 0.4 * form.design.entries * x.shape[1]
            # Near the end the objective's digits run out before the gradient's do.
            rise = objective - self.objective
            if self.excess > 1:
                rise += (self.excess - 1) * inner(self.l1[free], np.abs(x.ravel()[free]) - np.abs(self.x.ravel()[free]))
            if decrement > 0 and rise <= -1e-4 * decrement + 1e-15 * abs(self.objective):
                self.x, self.predictions, self.objective = x, z, objective
                self._remember()
                return True
            curvature = rise + decrement
            direction *= np.clip(decrement / (2 * curvature), 0.1, 0.5) if decrement > 0 and curvature < np.inf else 0.1
        had_pairs, self.known = self.known > 1, 1
        return had_pairs or self.excess > 1

    def _inverse_times(self, slopes: Array, free: Array, slots: Array) -> Array:
        """The two-loop recursion, from the latest pair back."""
        moves, changes = np.empty((2, len(slots) - 1, len(free)))
        gather_pairs(self.points, self.gradients, slots, free, moves, changes)
        pairs = [
            (move, change, curvature)
            for move, change in zip(moves, changes, strict=True)
            if (curvature := inner(move, change)) > 0
        ]
        result, softness, shares = slopes.copy(), self.softness[free], []
        for move, change, curvature in pairs:
            shares.append(inner(move, result) / curvature)
            result -= shares[-1] * change
        for _, change, curvature in pairs[:1]:
            self.length = curvature / inner(change, softness * change)
        result *= 1.5 * self.length * softness  # the latest pair's curvature is mostly that of the stiffest directions
        for (move, change, curvature), share in zip(pairs[::-1], shares[::-1], strict=True):
            result += (share - inner(change, result) / curvature) * move
        return result
