"""A few linear constraints, by the method of multipliers (Hestenes 1969; Powell 1969).

Each is one more sample, whose prediction is its left side. It is either *idle*, or aims at one of its bounds with the
loss u r + rho r^2 / 2 in its miss r. Its theta is then the next multiplier u, and is its part of the dual point.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blocks import index
from ..jit import helper, routine
from .columns import span, stored
from .space import CURVATURE, GRADIENT, POINT, PREDICTION, THETA

# The rows of `Space.limits`, each with a value an output and constraint, one output after another.
(
    LOW,
    HIGH,
    SIDE,  # the size of its right side, or 0
    LENGTH,  # how many entries its left side has,
    TOTAL,  # and the sum of their magnitudes
    RHO,
    LARGEST_RHO,
    AIM,  # NaN while it is idle
    MULTIPLIER,
    VALUE,  # of the left side
    TERMS,  # the sum of the magnitudes that add up to that,
    COUNT,  # how many are not zero,
    LEAST,  # and the range of their entries of x
    MOST,
    MISS,  # at the last update
    CHANGE,  # of theta, in an update
    MULTIPLIERS,  # from here on, each point's
) = range(17)

_EPS = float(np.finfo(float).eps)


@helper
def _sample(state: Any, row: int) -> Any:
    output, number = divmod(row, state.constraints)
    return index((output + 1) * state.samples - state.constraints + number)


@routine
def extrapolate_multipliers(limits: Array, state: Any, reports: Array) -> None:
    report = reports[state.point]
    for row in range(limits.shape[1]):
        total = 0.0
        for back, share in enumerate((report.own, report.latest, report.earlier, report.earliest)):
            total += share * limits[MULTIPLIERS + state.point - back, row]
        limits[MULTIPLIER, row], limits[MISS, row] = total, np.inf


@routine
def set_aside(samples: Array, limits: Array, state: Any) -> None:
    """Before the loss is evaluated, in which these samples have no weight."""
    for row in range(limits.shape[1]):
        limits[VALUE, row], samples[PREDICTION, _sample(state, row)] = samples[PREDICTION, _sample(state, row)], 0.0


@routine
def augment(samples: Array, limits: Array, state: Any) -> None:
    """Write the constraints' theta and curvature, and bring their part of the loss up to date."""
    total = 0.0
    for row in range(limits.shape[1]):
        i, miss = _sample(state, row), limits[VALUE, row] - limits[AIM, row]
        u, rho, miss = (limits[MULTIPLIER, row], limits[RHO, row], miss) if miss == miss else (0.0, 0.0, 0.0)
        limits[CHANGE, row] = u + rho * miss - samples[THETA, i]
        samples[THETA, i], samples[CURVATURE, i], samples[CURVATURE + 1, i] = u + rho * miss, rho, 0.0
        total += miss * (u + rho * miss / 2)
        state.size += abs(u * limits[VALUE, row])
    state.loss, state.augmented = state.loss + total - state.augmented, total


@routine
def _visit(columns: Any, table: Array, limits: Array, state: Any, adds_change: bool) -> None:
    """Go through the constraints' entries: to measure their terms, or to add CHANGE to the gradient."""
    m, k = state.constraints, state.outputs
    for place in range(state.held if adds_change else state.known):
        at, count = span(columns, place)
        for number in range(max(count - m, 0), count):
            sample, value = stored(columns, at, number)
            own = np.int64(sample) - state.samples + m
            for c in range(k if own >= 0 and value else 0):
                row, x = c * m + own, table[POINT, place * k + c]
                if adds_change:
                    table[GRADIENT, place * k + c] += value * limits[CHANGE, row]
                elif x:
                    limits[TERMS, row], limits[COUNT, row] = limits[TERMS, row] + abs(value * x), limits[COUNT, row] + 1
                    limits[LEAST, row], limits[MOST, row] = min(limits[LEAST, row], x), max(limits[MOST, row], x)


@helper
def _miss(limits: Array, row: int, bound: float) -> float:
    return max(abs(limits[VALUE, row] - bound) - 16 * _EPS * limits[TERMS, row], 0.0)


@helper
def _is_backwards(samples: Array, limits: Array, state: Any, row: int) -> bool:
    """Whether an inequality pulls towards the bound that it aims at."""
    theta = samples[THETA, _sample(state, row)]
    return theta != 0.0 and limits[AIM, row] != limits[HIGH if theta > 0 else LOW, row]


@routine
def settle(columns: Any, table: Array, samples: Array, limits: Array, state: Any) -> bool:
    """Add the constraints' part to the gap, and update the multipliers if that part is what holds it open.

    The violation is at least that of `form/misses.py`. It joins the gap on the scale on which both are judged.
    Return whether the curvature has changed.
    """
    for row in range(limits.shape[1]):
        limits[TERMS, row], limits[COUNT, row], limits[LEAST, row], limits[MOST, row] = 0.0, 0.0, np.inf, -np.inf
    _visit(columns, table, limits, state, state.held < 0)
    objective, part, state.violation = state.objective - state.augmented, 0.0, 0.0
    for row in range(limits.shape[1]):
        theta, terms, value = samples[THETA, _sample(state, row)], limits[TERMS, row], limits[VALUE, row]
        if _is_backwards(samples, limits, state, row):
            part += abs(objective)  # no bound is claimed but the floor of 0
        elif theta:
            part += abs(theta * (value - limits[AIM, row]))
        if limits[COUNT, row] == limits[LENGTH, row]:
            terms = min(terms, (limits[MOST, row] - limits[LEAST, row]) * limits[TOTAL, row])
        miss = _miss(limits, row, min(max(value, limits[LOW, row]), limits[HIGH, row]))
        state.violation = max(state.violation, miss / (limits[SIDE, row] or terms) if miss else 0.0)
    target = state.tol * abs(objective) + state.atol
    part += min(2 * state.violation / (state.feasibility + 1e-300), 1e200) * target
    is_due, state.gap = part > 0.1 * state.gap and state.gap + part + state.rounding > target, state.gap + part
    for row in range(limits.shape[1]):
        limits[MULTIPLIERS + state.point, row] = samples[THETA, _sample(state, row)]
    if not is_due:
        return False
    has_changed = _update(samples, limits, state)
    augment(samples, limits, state)
    _visit(columns, table, limits, state, state.held >= 0)
    state.objective = objective + state.augmented
    return has_changed


@helper
def _update(samples: Array, limits: Array, state: Any) -> bool:
    has_changed = False
    for row in range(limits.shape[1]):
        value, aim, theta = limits[VALUE, row], limits[AIM, row], samples[THETA, _sample(state, row)]
        nearest = min(max(value, limits[LOW, row]), limits[HIGH, row])
        if (nearest != value) if aim != aim else _is_backwards(samples, limits, state, row):
            limits[AIM, row], limits[MULTIPLIER, row] = nearest if aim != aim else np.nan, 0.0
            limits[MISS, row], has_changed = np.inf, True
        elif aim == aim:
            miss = _miss(limits, row, aim)
            # A row that only zeros can meet has a range of multipliers. Steps of the usual length stay just outside.
            is_spurious = aim == 0 and miss > 0.5 * limits[TERMS, row]
            limits[MULTIPLIER, row] = theta + is_spurious * (theta - limits[MULTIPLIER, row])
            if (
                miss > 0.3 * limits[MISS, row] > 1e-9 * limits[TERMS, row]
                and limits[RHO, row] < limits[LARGEST_RHO, row]
            ):
                limits[RHO, row], has_changed = 10 * limits[RHO, row], True
            limits[MISS, row] = miss
    return has_changed
