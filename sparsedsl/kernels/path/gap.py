"""The objective and the duality gap on the held rows.

The gap is a sum of Fenchel-Young residuals, one for the loss and one for each part of the penalty. The dual point is
the projected theta, shrunk until the norms' dual balls hold it.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..jit import helper, routine
from .penalties import group_gauge, group_value, is_entrywise, shrunk
from .space import GRADIENT, JOINT, L1, LOWER, POINT, RIDGE, SIZE, UPPER, WORK

# The cosine below which a dual point counts as orthogonal to a free column.
_ORTHOGONAL = 2e-14


@helper
def penalty_value(penalty: Any, table: Array, places: Array, state: Any, row: int) -> float:
    return _entries_value(table, state, row) + state.groups * group_value(penalty, table, places, state, row)


@routine
def _entries_value(table: Array, state: Any, row: int) -> float:
    magnitudes = squares = 0.0
    for e in range(state.known * state.outputs):
        magnitudes += table[L1, e] * abs(table[row, e])
        squares += table[RIDGE, e] * table[row, e] ** 2
    return state.l1 * magnitudes + state.ridge * squares / 2


@helper
def resisted(v: float, x: float, lower: float, upper: float, is_joint: bool) -> float:
    """What the norms must hold of an entry of the dual point. A bound holds the rest; in a group, bounds are 0."""
    bound = upper if v > 0 else lower
    return 0.0 if x == bound or (is_joint and bound == 0.0) else v


@helper
def duality_gap(penalty: Any, table: Array, places: Array, state: Any) -> None:
    """At POINT. A ridge can pay for what lies beyond the balls, in place of shrinking, so both are tried."""
    strict, loose = _entry_gauges(table, state, is_entrywise(penalty))
    loose = group_gauge(penalty, table, places, state, loose)
    _best_gap(table, state, max(strict, loose), loose)


@routine
def _entry_gauges(table: Array, state: Any, is_entrywise: bool) -> tuple[float, float]:
    """Of the entries in no group, with and without those that have a ridge. The others' part is left in WORK."""
    strict = loose = 1.0
    for e in range(state.held * state.outputs):
        x, l1, ridge = table[POINT, e], state.l1 * table[L1, e], state.ridge * table[RIDGE, e]
        v, is_joint = -table[GRADIENT, e] - ridge * x, table[JOINT, e] > 0
        if is_entrywise and abs(v) <= l1:
            continue
        v = resisted(v, x, table[LOWER, e], table[UPPER, e], is_joint)
        table[WORK, e] = v if is_joint else 0.0
        if l1 > 0 and not is_joint:
            strict = max(strict, abs(v) / l1)
            loose = loose if ridge > 0 else max(loose, abs(v) / l1)
    return strict, loose


@routine
def _best_gap(table: Array, state: Any, strict: float, loose: float) -> None:
    state.gap, state.shrink, state.gauge, free = np.inf, 0.0, strict, state.free * state.outputs
    for attempt in range(1 + (loose < strict)):
        shrink = (1 - 1e-15) / (loose if attempt else strict)
        t = 2 * (1 - shrink)  # the dual point is the mean of one that is only shrunk and one that is only moved
        gap = state.penalty + state.moved_cost + (t * t * state.squares + t * state.linear) / 2
        for e in range(free):
            is_orthogonal = abs(table[GRADIENT, e]) <= _ORTHOGONAL * table[SIZE, e] * state.steepness
            gap += abs(table[GRADIENT, e] * table[POINT, e]) if is_orthogonal else np.inf
        for e in range(free, state.held * state.outputs):
            x, v, l1 = table[POINT, e], -shrink * table[GRADIENT, e], state.l1 * table[L1, e]
            if x == 0.0 and abs(v) <= l1:
                continue
            ridge = state.ridge * table[RIDGE, e]
            gap -= v * x
            if table[JOINT, e] > 0:
                gap += ridge * (shrink * x) ** 2 / 2
            else:
                excess = shrunk(v, l1)
                best = min(max(excess / ridge if excess != 0.0 else 0.0, table[LOWER, e]), table[UPPER, e])
                gap += v * best - l1 * abs(best) - ridge * best * best / 2
        if t <= 1 and gap < state.gap:
            state.gap, state.shrink = max(gap, 0.0), shrink
