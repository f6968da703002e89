"""Orthogonal matching pursuit on a Cholesky factor that grows by one row a pick."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper, kernel, routine

# A column lies in the span of those picked if less than this share of its squared length is outside.
DEPENDENT = 1e-11
# A gain below this share of the first one is rounding error.
NEGLIGIBLE = 1e-22


class Pursuit(NamedTuple):
    """Row t of `factor` holds every column's product with the t-th orthonormalised pick.

    The last pick is not yet taken out of `correlations`, so the final one needs no row of the Gram matrix.
    """

    correlations: Array  # of each column with the residual
    lengths: Array  # squared
    worth: Array  # turns a squared correlation into a score; 0 for a column that is out of the running
    factor: Array
    support: Array
    pivots: Array  # the length of each pick outside the span of those before
    coordinates: Array  # of the signal, along the orthonormalised picks

    @classmethod
    def start(cls, correlations: Array, lengths: Array, count: int) -> "Pursuit":
        worth = np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
        factor = np.empty((count, len(lengths)))
        return cls(correlations, lengths, worth, factor, np.zeros(count, np.int64), np.zeros(count), np.zeros(count))


@helper
def _take_out(state: Pursuit, pick: int, products: Array, by_residual: bool) -> None:
    factor, correlations, column = state.factor, state.correlations, state.support[pick]
    row = factor[pick]
    for j in range(len(row)):
        row[j] = products[j]
    for t in range(0, pick - 3, 4):
        a, b, c, d = factor[t, column], factor[t + 1, column], factor[t + 2, column], factor[t + 3, column]
        for j in range(len(row)):
            row[j] -= a * factor[t, j] + b * factor[t + 1, j] + c * factor[t + 2, j] + d * factor[t + 3, j]
    for t in range(pick - pick % 4, pick):
        a = factor[t, column]
        for j in range(len(row)):
            row[j] -= a * factor[t, j]
    inverse, coordinate = 1.0 / state.pivots[pick], state.coordinates[pick]
    for j in range(len(row)):
        row[j] *= inverse
        correlations[j] -= coordinate * row[j]
    if by_residual:
        for j in range(len(row)):
            outside = 1.0 / state.worth[j] - row[j] * row[j]
            state.worth[j] = 1.0 / outside if outside > DEPENDENT * state.lengths[j] else 0.0


@helper
def _pick(state: Pursuit, size: int, floor: float) -> bool:
    """Add the column with the best score, if it lowers the squared residual by more than the floor."""
    correlations, worth = state.correlations, state.worth
    floor = max(floor, NEGLIGIBLE * state.coordinates[0] ** 2) if size else floor
    while True:
        column, best = -1, 0.0
        for j in range(len(worth)):
            score = correlations[j] * worth[j] * correlations[j]
            if score > best:
                column, best = j, score
        if column < 0:
            return False
        worth[column], outside = 0.0, state.lengths[column]
        for t in range(size):
            outside -= state.factor[t, column] ** 2
        if outside > DEPENDENT * state.lengths[column]:
            state.support[size], state.pivots[size] = column, np.sqrt(outside)
            state.coordinates[size] = correlations[column] / state.pivots[size]
            return state.coordinates[size] ** 2 > floor
        if best <= floor:
            return False


@routine
def advance(
    state: Pursuit, gram: Array, slots: Array, size: int, count: int, floor: float, by_residual: bool
) -> tuple[int, bool]:
    """Go from `size` picks towards `count`. Return how many there are, and whether no column is left that helps.

    Column j's products with all columns are `gram[slots[j]]`. It stops early after a pick whose slot is negative.
    """
    while size < count:
        if size:
            slot = slots[state.support[size - 1]]
            if slot < 0:
                break
            _take_out(state, size - 1, gram[slot], by_residual)
        if not _pick(state, size, floor):
            return size, True
        size += 1
    return size, False


@routine
def substitute(state: Pursuit, size: int, code: Array) -> None:
    """Write the least-squares coefficients of the first `size` picks into their places in `code`."""
    for t in range(size - 1, -1, -1):
        total = state.coordinates[t]
        for later in range(t + 1, size):
            total -= state.factor[t, state.support[later]] * code[state.support[later]]
        code[state.support[t]] = total / state.pivots[t]


@kernel
def encode(state: Pursuit, gram: Array, correlations: Array, codes: Array) -> None:
    """Pursue each row of `correlations` from one fresh state, into a row of `codes` that starts as zeros."""
    slots, worth = np.arange(len(gram)), state.worth.copy()
    for signal in range(len(codes)):
        for j in range(len(worth)):
            state.correlations[j], state.worth[j] = correlations[signal, j], worth[j]
        size = advance(state, gram, slots, 0, len(state.support), 0.0, False)[0]
        substitute(state, size, codes[signal])
