"""What the losses with linear pieces share."""

from typing import Any

import numpy as np

from ..arrays import Array

ROUNDING = 1e-14


def within(values: Array, u: Array, lower: Any, upper: Any, unit: float = 1.0) -> Array:
    """A conjugate's values, and inf where u is past a limit by more than the rounding error of `unit`."""
    return np.where((u < lower - ROUNDING * unit) | (u > upper + ROUNDING * unit), np.inf, values)


def lowest_kink(kinks: Array, weights: Array, lower: Any, upper: Any) -> Array:
    """For each column, a minimiser of the weighted sum of functions whose slope jumps from `lower` to `upper`."""
    order = np.argsort(kinks, axis=0)
    rises = np.cumsum(np.take_along_axis(weights * (upper - lower), order, 0), axis=0)
    falls = np.minimum(-(weights * lower).sum(axis=0), rises[-1])
    columns = np.arange(kinks.shape[1])
    return kinks[order[np.argmax(rises >= falls, axis=0), columns], columns]
