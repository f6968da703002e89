"""A line search that needs only slopes."""

from collections.abc import Callable

import numpy as np


def line_search(slope_at: Callable[[float], float], start: float, longest: float = 1.0) -> float:
    """A length just short of where a rising slope reaches zero. Slopes keep digits that values lose."""
    low, high, at_low, at_high = 0.0, 1.0, start, slope_at(1.0)
    while at_high < 0.7 * start and 4 * high <= longest:
        low, at_low, high, at_high = high, at_high, 4 * high, slope_at(4 * high)
    if at_high <= -1e-3 * start:
        return high
    beyond, at_beyond = np.inf, np.inf  # the `high` before this one
    for attempt in range(40):
        share = (0.02 * start - at_low) / (at_high - at_low) if at_high < np.inf else 0.0
        if attempt % 2 or not share > 0:  # the secant creeps towards a steep wall
            share = 0.5 if low > 0.1 * high else 0.1 if not low else (np.sqrt(low * high) - low) / (high - low)
        length = low + share * (high - low)
        if at_high < at_beyond < np.inf and not attempt % 2:  # two points on a straight wall show where it starts
            foot = high - (at_high - 0.02 * start) * (beyond - high) / (at_beyond - at_high)
            length = foot if length < foot < high and at_high > -10 * start else length
        slope = slope_at(length)
        if 0.2 * start <= slope <= -1e-3 * start:
            return length
        if slope < 0:
            low, at_low = length, slope
        else:
            beyond, at_beyond, high, at_high = high, at_high, length, slope
    return low
