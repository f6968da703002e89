"""An interior point's steps on second-order cones. See `Balls` for the words.

Cone g has the rows from `starts[g]` on, and its head first. It is scaled by `FACTOR` times the hyperbolic rotation that
takes its `AXIS` to the first unit vector (Nesterov and Todd 1998).
"""

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel

# The rows of the table. FACTOR and DEPTH have one value a cone, at its head.
SLACK, DUAL, AXIS, MIDDLE, RESIDUAL, WANTED, SECOND, SLACK_CHANGE, DUAL_CHANGE, SCALED, SPARE, FACTOR, DEPTH = range(13)
OWN_COLUMN, MIX = 13, 14
HEIGHT = 15


@helper
def _tails(table: Array, one: int, other: int, head: int, stop: int) -> float:
    total = 0.0
    for i in range(head + 1, stop):
        total += table[one, index(i)] * table[other, index(i)]
    return total


@helper
def _depth(table: Array, row: int, head: int, stop: int) -> float:
    top, length = abs(table[row, index(head)]), np.sqrt(_tails(table, row, row, head, stop))
    return np.sqrt((top - length) * (top + length))


@helper
def _rotate(table: Array, source: int, target: int, head: int, stop: int, sign: float, factor: float) -> None:
    """With the sign -1, backwards."""
    top, first = table[AXIS, index(head)], table[source, index(head)]
    along = sign * _tails(table, AXIS, source, head, stop)
    shift = sign * (along / (1 + top) - first)
    for i in range(head + 1, stop):
        table[target, index(i)] = factor * (table[source, index(i)] + shift * table[AXIS, index(i)])
    table[target, index(head)] = factor * (top * first - along)


@helper
def _inverse_step(table: Array, row: int, head: int, stop: int, sign: float) -> float:
    """Of a move by `sign` times that row, from the middle."""
    inverse = 1 / table[DEPTH, index(head)]
    top, first = table[MIDDLE, index(head)] * inverse, table[row, index(head)]
    along = _tails(table, MIDDLE, row, head, stop) * inverse
    shift, total = (along / (1 + top) - first) * inverse, 0.0
    for i in range(head + 1, stop):
        total += (table[row, index(i)] + shift * table[MIDDLE, index(i)]) ** 2
    return (np.sqrt(total) - sign * (top * first - along)) * inverse


@kernel
def scale_cones(table: Array, starts: Array, is_bound: bool, values: Array, softness: Array, roots: Array) -> None:
    """Write the roots, and the OWN_COLUMN of each row: its entry in its cone's own column.

    If the heads are bounds, and not free, MIX has the multiple of each row that joins its head, and the cones' own
    unknowns have the last rows.
    """
    for cone in range(len(starts) - 1):
        head, stop = starts[cone], starts[cone + 1]
        primal, dual = _depth(table, SLACK, head, stop), _depth(table, DUAL, head, stop)
        cosine = -(table[SLACK, head] * table[DUAL, head] + _tails(table, SLACK, DUAL, head, stop)) / (primal * dual)
        unit = 1 / np.sqrt(2 + 2 * cosine)
        first, second, factor = unit / primal, unit / dual, np.sqrt(dual / primal)
        for i in range(head, stop):
            table[RESIDUAL, index(i)] = values[index(i)] - table[SLACK, index(i)]
            table[AXIS, index(i)] = first * table[SLACK, index(i)] + second * table[DUAL, index(i)]
        table[AXIS, head] = top = first * table[SLACK, head] - second * table[DUAL, head]
        table[FACTOR, head], table[DEPTH, head], spread = factor, np.sqrt(dual * primal), 2 * top * top - 1
        _rotate(table, SLACK, MIDDLE, head, stop, 1.0, factor)
        for i in range(head + 1, stop):
            roots[index(i)] = 1 / np.sqrt(primal / dual + softness[index(i)])
            table[OWN_COLUMN, index(i)] = -np.sqrt(2.0) * table[AXIS, index(i)]
            table[MIX, index(i)] = -2 * top / spread * table[AXIS, index(i)]
        roots[head], table[OWN_COLUMN, head] = factor, 1.0
        if is_bound:
            roots[head], roots[starts[-1] + cone] = 1 / np.sqrt(primal / dual / spread + softness[head]), factor


@kernel
def shift_cones(
    table: Array, starts: Array, is_bound: bool, roots: Array, aim: float, share: float, out: Array
) -> None:
    for cone in range(len(starts) - 1):
        head, stop = starts[cone], starts[cone + 1]
        top, first = table[MIDDLE, head], aim - share * table[SECOND, head]
        lead = (top * first + share * _tails(table, MIDDLE, SECOND, head, stop)) / table[DEPTH, head] ** 2
        table[WANTED, head], inverse = lead - top, 1 / top
        for i in range(head + 1, stop):
            middle = table[MIDDLE, index(i)]
            table[WANTED, index(i)] = -(share * table[SECOND, index(i)] + lead * middle) * inverse - middle
        _rotate(table, WANTED, SPARE, head, stop, -1.0, 1 / table[FACTOR, head])
        for i in range(head, stop):
            table[SPARE, index(i)] = table[RESIDUAL, index(i)] - table[SPARE, index(i)]
            out[index(i)] = roots[index(i)] * table[SPARE, index(i)]
        out[head] = out[head] + roots[head] * _tails(table, MIX, SPARE, head, stop) if is_bound else 0.0


@kernel
def move_cones(table: Array, starts: Array, is_bound: bool, roots: Array, pushed: Array) -> float:
    """Return the inverse step. The slack's change comes from the dual's, so no error of the solve takes it outside."""
    inverse_step = total = 0.0
    for cone in range(len(starts) - 1):
        head, stop = starts[cone], starts[cone + 1]
        table[DUAL_CHANGE, head] = lead = roots[head] * pushed[head] if is_bound else 0.0
        for i in range(head + 1, stop):
            table[DUAL_CHANGE, index(i)] = roots[index(i)] * pushed[index(i)] + lead * table[MIX, index(i)]
        inverse = 1 / table[FACTOR, head]
        _rotate(table, DUAL_CHANGE, SCALED, head, stop, -1.0, inverse)
        for i in range(head, stop):
            table[SPARE, index(i)] = table[SCALED, index(i)] + table[WANTED, index(i)]
        primal, dual = table[SPARE, head], table[SCALED, head]
        table[SECOND, head] = -primal * dual - _tails(table, SPARE, SCALED, head, stop)
        _rotate(table, SPARE, SLACK_CHANGE, head, stop, -1.0, inverse)
        for i in range(head + 1, stop):
            table[SECOND, index(i)] = -primal * table[SCALED, index(i)] - dual * table[SPARE, index(i)]
        own = max(_inverse_step(table, SPARE, head, stop, 1.0), _inverse_step(table, SCALED, head, stop, -1.0))
        inverse_step, total = max(inverse_step, own), total + table[SECOND, head]
    return inverse_step + 0 * total  # NaN if any change is
