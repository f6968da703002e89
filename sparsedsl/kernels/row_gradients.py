"""The built-in losses' gradients in one row's predictions.

One kind with a switch serves them all: a row pays for one branch, and no kernel is compiled again for another loss.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper

CLIPPED_RESIDUAL, LOGISTIC, SOFTMAX, EXPONENTIAL, SHORTFALL, CLASS_SHORTFALLS, TWEEDIE, NEGATIVE_BINOMIAL = range(8)
LARGEST_LOG = 600.0  # an exponent is capped here, so that sums of its powers stay finite


class RowGradient(NamedTuple):
    formula: int
    limit: float = np.inf  # on a residual or on an exponent; or Tweedie's power, or the negative binomial's theta


@helper
def row_gradient(loss: RowGradient, z: Array, targets: Array, row: int, k: int) -> None:
    """Replace the row's predictions by the gradient."""
    if loss.formula == SOFTMAX:
        top, total = z[0], 0.0
        for c in range(k):
            top = max(top, z[c])
        for c in range(k):
            z[c] = np.exp(z[c] - top)
            total += z[c]
        for c in range(k):
            z[c] = z[c] / total - targets[row, c]
    elif loss.formula == CLASS_SHORTFALLS:
        own, total = 0.0, 0.0
        for c in range(k):
            own += z[c] * targets[row, c]
        for c in range(k):
            z[c] = 2 * max(1 + z[c] - own, 0.0) * (1 - targets[row, c])
            total += z[c]
        for c in range(k):
            z[c] -= total * targets[row, c]
    else:
        for c in range(k):
            z[c] = _of_entry(loss, z[c], targets[row, c])


@helper
def _of_entry(loss: RowGradient, z: float, y: float) -> float:
    if loss.formula == LOGISTIC:
        odds = np.exp(-abs(z))
        return ((1 - y) - y * odds if z > 0 else (1 - y) * odds - y) / (1 + odds)
    if loss.formula == TWEEDIE:
        return np.exp(min((2 - loss.limit) * z, LARGEST_LOG)) - y * np.exp(min((1 - loss.limit) * z, LARGEST_LOG))
    if loss.formula == NEGATIVE_BINOMIAL:
        mean = np.exp(min(z, LARGEST_LOG))
        return (mean - y) / (1 + mean / loss.limit)
    if loss.formula == EXPONENTIAL:
        return np.exp(min(z, loss.limit)) - y
    if loss.formula == SHORTFALL:
        return -2 * y * max(1 - y * z, 0.0)
    return min(max(z - y, -loss.limit), loss.limit)
