"""SGD, SAGA and RDA on sparse rows, one at a time, for a penalty of single entries.

They take the steps of `step_in_batches`, but an entry of x is brought up to date only when a row needs it. All that
is known of an entry lies in one row of `cells`, which is one cache line.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from .blocks import index, width
from .jit import helper, kernel
from .pivoting import Entries
from .row_gradients import RowGradient
from .stochastic import SAGA, Rows, Rule, State, weighted_change

_X, _TOTAL, _LOWER, _UPPER, _STEP, _THRESHOLD, _SHRINK, _TAKEN = range(8)
_CENTRE, _METRIC, _L1, _RIDGE = _X, _STEP, _THRESHOLD, _SHRINK  # RDA's use of the same places
_INVERSES = 1 / np.arange(1, 9)


def aligned_cells(count: int) -> Array:
    store = np.empty(8 * count + 8)
    skipped = -store.ctypes.data % 64 // 8
    return store[skipped : skipped + 8 * count].reshape(count, 8)


@kernel
def descend_lazily(
    rows: Rows, loss: RowGradient, order: Array, rule: Rule, own: Entries, blocks: Any, state: State, cells: Array
) -> None:
    """SGD or SAGA. `own` holds the flat entries' penalties."""
    (x, total, table), (starts, columns, values) = state, rows.matrix
    k, kept = width(blocks), 1.0 if rule.method == SAGA else 0.0
    z = np.empty(k)
    for j in range(len(x)):
        step = 1 / (rule.lipschitz * rule.metric[j] + rule.ridge[j])
        for c in range(k):
            e = j * k + c
            cells[e, _X], cells[e, _TOTAL], cells[e, _STEP], cells[e, _TAKEN] = x[j, c], total[j, c], step, 0.0
            cells[e, _THRESHOLD], cells[e, _SHRINK] = step * own.l1[e], step * own.ridge[e]
            cells[e, _LOWER], cells[e, _UPPER] = own.lower[e], own.upper[e]
    for now in range(len(order)):
        i = index(order[now])
        for c in range(k):
            prediction = 0.0
            for q in range(starts[i], starts[i + index(1)]):
                e = index(columns[q]) * index(k) + index(c)
                drift = cells[e, _STEP] * cells[e, _TOTAL]
                new = _after(now - cells[e, _TAKEN], cells[e, _X], drift, cells[e, _THRESHOLD], cells[e, _SHRINK])
                cells[e, _X] = new = min(max(new, cells[e, _LOWER]), cells[e, _UPPER])
                prediction += values[q] * new
            z[c] = prediction
        weighted_change(rows, loss, rule.method, table, i, k, z)
        for c in range(k):
            gradient, remembered = rows.gains[i] * z[c], kept * z[c]
            for q in range(starts[i], starts[i + index(1)]):
                e, value = index(columns[q]) * index(k) + index(c), values[q]
                drift = cells[e, _STEP] * (cells[e, _TOTAL] + gradient * value)
                new = _soft(cells[e, _X] - cells[e, _SHRINK] * cells[e, _X] - drift, cells[e, _THRESHOLD])
                cells[e, _X], cells[e, _TAKEN] = min(max(new, cells[e, _LOWER]), cells[e, _UPPER]), now + 1
                cells[e, _TOTAL] += remembered * value
    for j in range(len(x)):
        for c in range(k):
            e = j * k + c
            drift = cells[e, _STEP] * cells[e, _TOTAL]
            new = _after(len(order) - cells[e, _TAKEN], cells[e, _X], drift, cells[e, _THRESHOLD], cells[e, _SHRINK])
            x[j, c], total[j, c] = min(max(new, cells[e, _LOWER]), cells[e, _UPPER]), cells[e, _TOTAL]


@helper
def _soft(v: float, threshold: float) -> float:
    return max(v - threshold, 0.0) + min(v + threshold, 0.0)


@helper
def _after(steps: float, x: float, drift: float, threshold: float, shrink: float) -> float:
    """So many rounds of x = soft(x - shrink * x - drift). They all move one way, so bounds can be applied last."""
    span = _span(steps, shrink)
    new = _soft(x - span * (shrink * x + drift), span * threshold)
    # One test, which almost always passes, where each of the four alone would be hard to predict.
    if min(1e-300 - new * x, drift * x, abs(drift) - threshold, threshold) <= 0:
        return new
    # It has passed through zero, where the threshold changes sides.
    reach = abs(x) / (abs(drift) + threshold)
    before = min(np.floor(np.log1p(shrink * reach) / -np.log1p(-shrink) if shrink else reach), steps - 1)
    span = _span(before, shrink)
    x = _soft(x - span * (shrink * x + drift), span * threshold)
    x, span = _soft(x - shrink * x - drift, threshold), _span(steps - before - 1, shrink)
    return _soft(x - span * (shrink * x + drift), span * threshold)


@helper
def _span(steps: float, shrink: float) -> float:
    """The sum of (1 - shrink)^i over i < steps."""
    if shrink == 0:
        return steps
    if steps * shrink > 0.04:
        return -np.expm1(steps * np.log1p(-min(shrink, 1.0))) / shrink
    series = 1.0  # the binomial one, whose further terms are below rounding error
    for term in range(7, 0, -1):
        series = 1 - (steps - term) * shrink * _INVERSES[term] * series
    return steps * series


@kernel
def average_lazily(
    rows: Rows, loss: RowGradient, order: Array, rule: Rule, own: Entries, blocks: Any, state: State, cells: Array
) -> None:
    """RDA, in which an entry depends on nothing but its own sum of gradients and the count of rows."""
    (x, total, table), (starts, columns, values), k = state, rows.matrix, width(blocks)
    z = np.empty(k)
    for j in range(len(x)):
        for c in range(k):
            e = j * k + c
            cells[e, _CENTRE], cells[e, _TOTAL], cells[e, _METRIC] = rule.centre[j, c], total[j, c], rule.metric[j]
            cells[e, _L1], cells[e, _RIDGE] = own.l1[e], own.ridge[e]
            cells[e, _LOWER], cells[e, _UPPER] = own.lower[e], own.upper[e]
    for now in range(len(order)):
        i, seen = index(order[now]), rule.seen + now
        lipschitz = rule.lipschitz * np.sqrt(max(seen + rule.delay, 1))
        for c in range(k):
            prediction = 0.0
            for q in range(starts[i], starts[i + index(1)]):
                j = index(columns[q])  # the first row sees x as it was left, which may have been under another rule
                prediction += values[q] * (
                    _averaged(cells, j * index(k) + index(c), seen, lipschitz) if now else x[j, c]
                )
            z[c] = prediction
        weighted_change(rows, loss, rule.method, table, i, k, z)
        for c in range(k):
            gradient = rows.gains[i] * z[c]
            for q in range(starts[i], starts[i + index(1)]):
                cells[index(columns[q]) * index(k) + index(c), _TOTAL] += gradient * values[q]
    seen = rule.seen + len(order)
    lipschitz = rule.lipschitz * np.sqrt(max(seen + rule.delay, 1))
    for j in range(len(x)):
        for c in range(k):
            x[j, c], total[j, c] = _averaged(cells, index(j * k + c), seen, lipschitz), cells[j * k + c, _TOTAL]


@helper
def _averaged(cells: Array, e: Any, seen: int, lipschitz: float) -> float:
    proximal = lipschitz * cells[e, _METRIC]
    new = _soft(proximal * cells[e, _CENTRE] - cells[e, _TOTAL], seen * cells[e, _L1]) / (
        proximal + seen * cells[e, _RIDGE]
    )
    return min(max(new, cells[e, _LOWER]), cells[e, _UPPER])
