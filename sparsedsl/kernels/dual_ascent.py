"""Coordinate ascent on the dual of a piecewise linear loss with a ridge, one sample at a time.

The columns are scaled so that the ridge is 1. `v` is minus their product with the dual point, and x is its prox.
"""

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel
from .sparse_products import Compressed

# The columns of `samples`, and of `entries`.
THETA, KINK, BELOW, ABOVE, SQUARES = range(5)
L1, LOWER, UPPER = range(3)


@helper
def _prox(v: float, entries: Array, j: int) -> float:
    return min(max(v - min(max(v, -entries[j, L1]), entries[j, L1]), entries[j, LOWER]), entries[j, UPPER])


@kernel
def ascend(
    rows: Compressed, samples: Array, entries: Array, v: Array, order: Array, margin: float
) -> tuple[int, float]:
    """One pass in this `order`. `entries` is empty where the prox is the identity.

    A sample whose slope is at a limit, and whose prediction is over `margin` beyond its kink, leaves the order.
    Return how many stay, and the largest distance from a kink among the samples that moved.
    """
    (starts, columns, values), is_plain, kept, largest = rows, not len(entries), 0, 0.0
    for i in order:
        own, miss = index(i), -samples[index(i), KINK]
        first, stop, old = starts[own], starts[own + np.uint64(1)], samples[own, THETA]
        if is_plain:
            for at in range(first, stop):
                miss += values[at] * v[columns[at]]
        else:
            for at in range(first, stop):
                miss += values[at] * _prox(v[columns[at]], entries, columns[at])
        samples[own, THETA] = new = min(
            max(old + miss / samples[own, SQUARES], samples[own, BELOW]), samples[own, ABOVE]
        )
        if new != old:
            largest = max(largest, abs(miss))
            for at in range(first, stop):
                v[columns[at]] -= (new - old) * values[at]
        order[index(kept)] = i
        kept += (new != old) | (abs(miss) <= margin)
    return kept, largest
