"""Running the compiled pursuit on a design, with rows of the Gram matrix made as they are needed.

It forms the whole Gram matrix if there are at most four columns for each pick, and otherwise only its rows for the
likely next picks, several in one pass over X.
"""

import numpy as np

from ...atoms.counts import Count
from ...form.form import Form
from ...kernels.pursuit import Pursuit, advance, substitute
from .. import tuning
from .metric import Metric, free_rows
from .refits import is_least_squares
from .search import Point, Search

_MOST_FACTOR = 1 << 26  # entries: 512 MB
_MOST_KEPT, _MOST_KEPT_ENTRIES = 128, 1 << 24
# With less than this share of a pick outside the others' span, the factor's answer has too few digits.
_WELL_APART = 1e-4


def is_plain(form: Form) -> bool:
    """Whether the model is least squares for one output, in columns that are either free or under one `L0`."""
    (limit, *others), (p, k) = form.limits, form.shape
    if others or k > 1 or type(limit.count) is not Count or _most_picks(form) * p > _MOST_FACTOR:
        return False
    if form.design.is_operator:  # the factor needs exact lengths of the columns
        return False
    return is_least_squares(form) and len(limit.positions) + len(free_rows(form)) == p


def _most_picks(form: Form) -> int:
    n, p = form.design.shape
    return min(form.limits[0].most, p, n if form.penalty.ridge is None else p)


def pursue(search: Search, by_residual: bool) -> None:
    form, metric, squares, monitor = search.form, search.metric, search.squares, search.monitor
    assert squares is not None
    count, p = _most_picks(form), form.shape[0]
    correlations = form.design.transposed_times(metric.weights * squares.targets)[:, 0]
    state = Pursuit.start(correlations, (metric.lengths + squares.ridge[:, 0]) * (metric.lengths > 0), count)
    gram, size = _GramRows(metric, count), 0
    while True:
        stop = min(count, monitor.max_iter, size + 1 + int(tuning.STEP_WORK / (p * (size + 1))))
        size, is_done = advance(state, gram.rows, gram.slots, size, stop, 2 * search.noise, by_residual)
        monitor.iterations = size
        if is_done or size == count:
            search.finish(_fitted(search, state, size))
            return
        if (monitor.is_due or not monitor.steps_left) and search.stops_at(_fitted(search, state, size)):
            return
        if gram.slots[state.support[size - 1]] < 0:
            gram.fetch(state, size)


def _fitted(search: Search, state: Pursuit, size: int) -> Point:
    assert search.squares is not None
    x, support, metric = np.zeros(search.form.shape), state.support[:size], search.metric
    if (state.pivots[:size] ** 2 < _WELL_APART * state.lengths[support]).any():
        allowed = ~search.form.counted
        allowed[support] = True
        return search.refit(allowed, x)
    substitute(state, size, x.ravel())
    x[metric.free] = metric.mix @ (search.squares.coordinates - metric.loads.T @ x)
    return search.at(x)


class _GramRows:
    """Column j's products with all columns are `rows[slots[j]]`, unless that slot is negative."""

    def __init__(self, metric: Metric, count: int) -> None:
        design, p = metric.design, metric.design.shape[1]
        self.metric, self.fetched_at, self.next_slot = metric, 0, 0
        if not design.is_sparse and p <= 4 * count and design.can_hold(p):
            self.rows, self.slots = metric.gram(), np.arange(p)
            return
        # A dense product with a few columns costs little more than with one, so the likely next picks come along.
        room = min(_MOST_KEPT, _MOST_KEPT_ENTRIES // max(design.shape))
        self.rows, self.slots = np.empty((1 if design.is_sparse else max(room, 1), p)), np.full(p, -1)
        self.owners = np.full(len(self.rows), -1)

    def fetch(self, state: Pursuit, size: int) -> None:
        """The last pick's row. More come with it the more the last guesses have served, and now and then on trial."""
        served, self.fetched_at = size - self.fetched_at, size
        width = max(4 * served - 3, 8 if size.bit_count() == 1 else 1)
        width = max(1, min(width, len(self.rows) // 4, 2 * (len(state.support) - size) - 1, len(self.slots)))
        wanted = state.support[size - 1 : size]
        if width > 1:
            scores = np.square(state.correlations) * state.worth * (self.slots < 0)
            scores[wanted] = np.inf
            wanted = np.argpartition(scores, -width)[-width:]
            wanted = wanted[scores[wanted] > 0]
        slots = (self.next_slot + np.arange(len(wanted))) % len(self.rows)
        metric, evicted = self.metric, self.owners[slots]
        self.rows[slots] = metric.design.transposed_times(metric.weights * metric.columns(wanted)).T
        self.slots[evicted[evicted >= 0]] = -1
        self.slots[wanted], self.owners[slots], self.next_slot = slots, wanted, slots[-1] + 1
