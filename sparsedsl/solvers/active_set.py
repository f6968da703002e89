"""Exact steps along a path of lasso-like models, each from the last one's Cholesky factor."""

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from ..compiler.regulariser import Regulariser
from ..kernels.pivoting import Entries, pivot
from .monitor import Monitor
from .working_set import WorkingSet

_MOST_ROUNDS = 40


def can_pivot(working: WorkingSet, last: Form) -> bool:
    """Whether the penalty is piecewise linear in single entries, and the Hessian is the same at a path's last form."""
    form, penalty = working.whole, working.whole.penalty
    if form.shape[1] > 1 or penalty.layers or penalty.opaque or not working.is_fixed_quadratic or form.design.is_sparse:
        return False
    return penalty.ridge is None or np.array_equal(penalty.ridge, last.penalty.ridge)  # type: ignore[arg-type]


def entries_of(penalty: Regulariser) -> Entries:
    """The first column of an entrywise penalty."""
    arrays = zip((penalty.l1, penalty.ridge, *(penalty.bounds or (None, None))), (0, 0, -np.inf, np.inf), strict=True)
    return Entries(
        *(np.full(penalty.shape[0], default, float) if a is None else a[:, 0].copy() for a, default in arrays)
    )


class ActiveSet:
    def __init__(self, working: WorkingSet) -> None:
        self.working, self.rows = working, working.rows
        self.factor, self.members, self.size = np.zeros((0, 0)), np.zeros(0, np.int64), 0

    def restart(self, x: Array, theta: Array) -> None:
        """From a point of the working set, whose rows may have changed, and the loss's gradient there."""
        working = self.working
        places = np.full(working.whole.shape[0], -1)
        places[working.rows] = np.arange(len(working.rows))
        members = places[self.rows[self.members[: self.size]]]
        self.size = int(np.argmax(np.r_[members, -1] < 0))  # a factor's leading columns stand by themselves
        self.members[: self.size], self.rows = members[: self.size], working.rows
        self.x, self.gradient = x[:, 0].copy(), working.form.design.transposed_times(theta)[:, 0]
        working.gram()

    def solve(self, monitor: Monitor) -> Array:
        """The minimiser for the working set's present weights, unless the steps run out."""
        own, count = entries_of(self.working.form.penalty), len(self.x)
        left = _MOST_ROUNDS
        while left > 0 and monitor.steps_left:
            # A call's first round only settles the members, so one round at a time would never let an entry join.
            most = min(monitor.steps_left, left, 2 + 10**10 // count**3)
            self.size, rounds, is_done = pivot(
                self.working.padded_gram,
                self.factor,
                self.members,
                self.size,
                self.x,
                self.gradient,
                own,
                monitor.tol / 10,
                most,
            )
            monitor.iterations, left = monitor.iterations + rounds, 0 if is_done else left - rounds
            if left and rounds < most:
                self._grow(count)
        return self.x[:, None].copy()

    def _grow(self, count: int) -> None:
        room, size = min(max(3 * len(self.factor), 100), count + 100), self.size
        factor, self.factor, self.members = self.factor, np.empty((room, room)), np.resize(self.members, room)
        self.factor[:size, :size] = factor[:size, :size]
