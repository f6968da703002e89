"""A line search that needs only slopes."""

from collections.abc import Callable

import numpy as np


def line_search(slope_at: Callable[[float], float], start: float) -> float:
    """A length, at most 1, just short of where a rising slope reaches zero. Slopes keep digits that values lose."""
    low, high, at_low, at_high = 0.0, 1.0, start, slope_at(1.0)
    if at_high <= -1e-3 * start:
        return 1.0
    for attempt in range(40):
        share = (0.02 * start - at_low) / (at_high - at_low) if at_high < np.inf else 0.0
        if attempt % 2 or not share > 0:  # the secant creeps towards a steep wall
            share = 0.5 if low > 0.1 * high else 0.1 if not low else (np.sqrt(low * high) - low) / (high - low)
        slope = slope_at(length := low + share * (high - low))
        if 0.2 * start <= slope <= -1e-3 * start:
            return length
        low, at_low, high, at_high = (length, slope, high, at_high) if slope < 0 else (low, at_low, length, slope)
    return low
