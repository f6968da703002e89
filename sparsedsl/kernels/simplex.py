"""The simplex method for a sum of piecewise linear functions, of x and of A x (Fourer 1985).

Variable v has the `slopes[v]` between its `knots[v]`. The *basic* variables are linear in the others, and row j of the
tableau is their change for a unit of the j-th of those. A step goes along the steepest edge, past as many knots as
still lowers the objective (Barrodale and Roberts 1973).
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel

OPTIMAL, UNFINISHED, UNBOUNDED = range(3)
_LEAST_PIVOT, _LEAST_RATE = 1e-9, 1e-11


class Tableau(NamedTuple):
    table: Array
    knots: Array
    slopes: Array
    values: Array
    pieces: Array  # of the basic variables: how many knots lie below
    basic: Array
    others: Array


@helper
def _sift(times: Array, items: Array, at: int, count: int) -> None:
    time, item = times[index(at)], items[index(at)]
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += child + 1 < count and times[index(child + 1)] < times[index(child)]
        if not times[index(child)] < time:
            break
        times[index(at)], items[index(at)], at = times[index(child)], items[index(child)], child
    times[index(at)], items[index(at)] = time, item


@helper
def _piece(knots: Array, variable: int, value: float, is_rising: bool) -> int:
    piece = 0
    for k in range(knots.shape[1]):
        piece += knots[variable, k] < value or (is_rising and knots[variable, k] == value)
    return piece


@kernel
def pivot(self: Tableau, most: int) -> tuple[int, int]:
    """Return the outcome and the number of steps."""
    table, knots, slopes, values, pieces, basic, others = self
    (width, height), last = table.shape, knots.shape[1]
    costs, edge, times, items = np.empty(height), np.zeros(height), np.empty(height + 1), np.empty(height + 1, np.int64)
    leaving = entering = -1
    for step in range(most + 1):
        for i in range(height):
            costs[i] = slopes[basic[i], pieces[basic[i]]]
        best, rate, sign, chosen = 0.0, 0.0, 0, -1
        for j in range(width):  # finish the last pivot, and price, in one pass
            row, reduced, length = table[j], 0.0, 1.0
            factor = row[leaving] if leaving >= 0 and j != entering else 0.0
            for i in range(height):
                row[i] = entry = row[i] + factor * edge[i]
                reduced, length = reduced + costs[i] * entry, length + entry * entry
            for own in (1, -1):
                slope = slopes[others[j], _piece(knots, others[j], values[others[j]], own > 0)]
                gain = -own * (reduced + slope)
                if gain * gain > best * length and gain > _LEAST_RATE * (1 + abs(slope)) * np.sqrt(length):
                    best, rate, sign, chosen = gain * gain / length, gain, own, j
        if chosen < 0 or step == most:
            return OPTIMAL if chosen < 0 else UNFINISHED, step
        entering, variable, row, count = chosen, others[chosen], table[chosen], 0
        pieces[variable] = _piece(knots, variable, values[variable], sign > 0)
        for i in range(height + 1):
            own, speed = (basic[i], sign * row[i]) if i < height else (variable, 1.0 * sign)
            k = pieces[own] - (speed < 0)
            if abs(speed) > _LEAST_PIVOT and 0 <= k < last and abs(knots[own, k]) < np.inf:
                times[count], items[count], count = (knots[own, k] - values[own]) / speed, i, count + 1
        for at in range(count // 2 - 1, -1, -1):
            _sift(times, items, at, count)
        least = 1e-9 * rate
        while True:
            if not count:
                return UNBOUNDED, step
            time, leaving = max(times[0], 0.0), items[0]
            own, speed = (basic[leaving], sign * row[leaving]) if leaving < height else (variable, 1.0 * sign)
            k = pieces[own] - (speed < 0)
            rate -= abs(speed) * (slopes[own, k + 1] - slopes[own, k])
            if rate <= least:
                break
            pieces[own] += 1 if speed > 0 else -1
            k = pieces[own] - (speed < 0)
            if 0 <= k < last and abs(knots[own, k]) < np.inf:
                times[0] = (knots[own, k] - values[own]) / speed
            else:
                count -= 1
                times[0], items[0] = times[count], items[count]
            _sift(times, items, 0, count)
        values[variable] += sign * time
        for i in range(height):
            values[basic[i]] += sign * time * row[i]
        values[own] = knots[own, k]
        if leaving == height:
            leaving = -1
            continue
        inverse = 1 / row[leaving]
        for i in range(height):
            edge[i], row[i] = -row[i] * inverse, row[i] * inverse
        edge[leaving], row[leaving] = -1 - inverse, inverse
        basic[leaving], others[entering] = variable, own
    return UNFINISHED, most
