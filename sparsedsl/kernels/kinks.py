"""An interior point's steps on rows whose duals each lie between two slopes. See `Kinks` for the words."""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

# The rows of the table. ROOM, SLACK and WANTED have two each: for the lower slope, then the upper.
DUAL, ROOM, SLACK, WANTED, SOFTNESS, UNIT, CHANGE = 0, 1, 3, 5, 7, 8, 9
HEIGHT = 10


@helper
def _changes(table: Array, i: int, side: int) -> tuple[float, float]:
    """Of a side's room and slack."""
    room = table[CHANGE, i] * (1 - 2 * side)
    return room, table[WANTED + side, i] - table[SLACK + side, i] * (1 + room / table[ROOM + side, i])


@kernel
def find_roots(table: Array, least_softness: Array, level: float, first_level: float, roots: Array) -> None:
    """An equality, whose UNIT is not 0, gets a box for its dual that is far wider than any step."""
    for i in range(len(roots)):
        total = table[SOFTNESS, i] + table[SLACK, i] / table[ROOM, i] + table[SLACK + 1, i] / table[ROOM + 1, i]
        width = 1e3 * max(abs(table[DUAL, i]), table[UNIT, i] * np.sqrt(level / first_level))
        roots[i] = 1 / np.sqrt(total + least_softness[i] + (level / width**2 if table[UNIT, i] else 0.0))


@kernel
def find_shifts(table: Array, values: Array, roots: Array, aim: float, share: float, shifts: Array) -> None:
    """With a share of the last move's second-order terms."""
    for i in range(len(roots)):
        for side in range(2):
            room, slack = _changes(table, i, side)
            table[WANTED + side, i] = (aim - share * room * slack) / table[ROOM + side, i]
        shifts[i] = roots[i] * (
            values[i] - table[SOFTNESS, i] * table[DUAL, i] + table[WANTED, i] - table[WANTED + 1, i]
        )


@kernel
def find_inverse_step(table: Array, roots: Array, pushed: Array) -> float:
    inverse_step = total = 0.0
    for i in range(len(roots)):
        table[CHANGE, i] = roots[i] * pushed[i]
        total += table[CHANGE, i]
        for side in range(2):
            room, slack = _changes(table, i, side)
            inverse_step = max(inverse_step, -room / table[ROOM + side, i], -slack / (table[SLACK + side, i] + 1e-300))
    return inverse_step + 0 * total  # NaN if any change is


@kernel
def take_step(table: Array, length: float) -> float:
    """Return the sum of the products."""
    gap = 0.0
    for i in range(table.shape[1]):
        table[DUAL, i] += length * table[CHANGE, i]
        for side in range(2):
            room, slack = _changes(table, i, side)
            table[ROOM + side, i] += length * room
            table[SLACK + side, i] += length * slack
            gap += min(table[ROOM + side, i], 1e300) * table[SLACK + side, i]
    return gap
