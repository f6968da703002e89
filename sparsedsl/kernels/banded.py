"""The QR factorisation of a banded matrix with a few full columns, by Givens rotations (George and Heath 1980).

The first `core` columns are banded, and the rest are full. A row of `upper` has R's band from its diagonal on, and then
its entries in the full columns. Rows with one entry come first, and the others in the order of their first columns, so
that no rotation fills anything in.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel


class Banded(NamedTuple):
    rows: Array  # the matrix's, in the order in which they are taken
    firsts: Array  # each one's first column
    singles: int
    core: int
    band: int
    upper: Array
    single_turns: Array  # the cosine and sine of each row with one entry
    turns: Array  # and of each step of the others


@helper
def _pivot(self: Banded, first: int, step: int) -> int:
    """The row of R that a step meets, or -1."""
    if step >= self.band:
        return self.core + step - self.band
    return first + step if first + step < self.core else -1


@helper
def _diagonal(self: Banded, column: int) -> int:
    return 0 if column < self.core else self.band + column - self.core


@kernel
def factor_banded(self: Banded, starts: Array, columns: Array, values: Array, ridge: Array, work: Array) -> None:
    """Of the rows, below a diagonal of the ridge's roots. R's diagonal is left as its reciprocal."""
    rows, firsts, singles, core, band, upper, single_turns, turns = self
    width = upper.shape[1]
    for j in range(len(upper)):
        for t in range(width):
            upper[j, t] = 0.0
        upper[j, _diagonal(self, j)] = np.sqrt(ridge[j])
    for number in range(singles):
        j, at, value = index(firsts[number]), _diagonal(self, firsts[number]), values[starts[rows[number]]]
        length = np.sqrt(upper[j, at] ** 2 + value * value)
        single_turns[number, 0], single_turns[number, 1], upper[j, at] = upper[j, at] / length, value / length, length
    for number in range(singles, len(rows)):
        first = firsts[number]
        for t in range(width):
            work[t] = 0.0
        for at in range(starts[rows[number]], starts[rows[number] + 1]):
            column = columns[index(at)]
            work[index(column - first if column < core else band + column - core)] = values[index(at)]
        for step in range(width):
            cosine, sine = 1.0, 0.0
            if work[step] != 0.0 and _pivot(self, first, step) >= 0:  # NaN spreads past the last column
                j, shift = index(_pivot(self, first, step)), step if step < band else 0
                old = upper[j, index(step - shift)]
                inverse = 1 / np.sqrt(old * old + work[step] ** 2)
                cosine, sine = old * inverse, work[step] * inverse
                for t in range(step, width):
                    here, own = index(t - shift if t < band else t), work[index(t)]
                    old = upper[j, here]
                    upper[j, here], work[index(t)] = cosine * old + sine * own, cosine * own - sine * old
            turns[index(number - singles), step, 0], turns[index(number - singles), step, 1] = cosine, sine
    for j in range(len(upper)):
        upper[j, _diagonal(self, j)] = 1 / upper[j, _diagonal(self, j)]


@kernel
def solve_banded(self: Banded, right: Array, residual: Array, head: Array) -> None:
    """Minimise right @ d + |B d + residual|^2 / 2 and the ridge. `right` becomes d, and `residual` gains B d.

    The new residual comes through the rotations, so it keeps its digits in rows of any weight.
    """
    rows, firsts, singles, core, band, upper, single_turns, turns = self
    size, width = upper.shape
    for j in range(size):
        head[j] = 0.0
    for number in range(singles):
        _turn(head, firsts[number], residual, rows[number], single_turns[number, 0], single_turns[number, 1])
    for number in range(singles, len(rows)):
        for step in range(width):
            cosine, sine = turns[index(number - singles), step, 0], turns[index(number - singles), step, 1]
            if sine != 0.0:
                _turn(head, _pivot(self, firsts[number], step), residual, rows[number], cosine, sine)
    for j in range(size):
        right[j] = known = right[j] * upper[j, _diagonal(self, j)]
        for t in range(1, min(band, core - j)):
            right[index(j + t)] -= known * upper[j, index(t)]
        for t in range(max(band, _diagonal(self, j) + 1), width):
            right[index(core + t - band)] -= known * upper[j, index(t)]
    for j in range(size - 1, -1, -1):
        total, head[index(j)] = -right[index(j)] - head[index(j)], -right[index(j)]
        for t in range(1, min(band, core - j)):
            total -= upper[index(j), index(t)] * right[index(j + t)]
        for t in range(max(band, _diagonal(self, j) + 1), width):
            total -= upper[index(j), index(t)] * right[index(core + t - band)]
        right[index(j)] = total * upper[index(j), _diagonal(self, j)]
    for number in range(len(rows) - 1, singles - 1, -1):
        for step in range(width - 1, -1, -1):
            cosine, sine = (
                turns[index(number - singles), index(step), 0],
                turns[index(number - singles), index(step), 1],
            )
            if sine != 0.0:
                _turn(head, _pivot(self, firsts[number], step), residual, rows[number], cosine, -sine)
    for number in range(singles - 1, -1, -1):
        _turn(head, firsts[number], residual, rows[number], single_turns[number, 0], -single_turns[number, 1])


@helper
def _turn(head: Array, j: int, residual: Array, row: int, cosine: float, sine: float) -> None:
    old, own = head[index(j)], residual[index(row)]
    head[index(j)], residual[index(row)] = cosine * old + sine * own, cosine * own - sine * old


@kernel
def divide_banded(self: Banded, matrix: Array, is_whole: bool) -> None:
    """Multiply in place by the inverse of R's transpose, and if `is_whole` then by R's."""
    core, band, upper = self.core, self.band, self.upper
    for j in range(len(upper)):
        for c in range(matrix.shape[1]):
            matrix[j, c] *= upper[j, _diagonal(self, j)]
        for t in range(_diagonal(self, j) + 1, upper.shape[1]):
            other, factor = index(j + t if t < band else core + t - band), upper[j, t]
            for c in range(matrix.shape[1] if factor and (t >= band or j + t < core) else 0):
                matrix[other, c] -= factor * matrix[j, c]
    for j in range(len(upper) - 1 if is_whole else -1, -1, -1):
        for t in range(_diagonal(self, j) + 1, upper.shape[1]):
            other, factor = index(j + t if t < band else core + t - band), upper[j, t]
            for c in range(matrix.shape[1] if factor and (t >= band or j + t < core) else 0):
                matrix[index(j), c] -= factor * matrix[other, c]
        for c in range(matrix.shape[1]):
            matrix[index(j), c] *= upper[index(j), _diagonal(self, j)]
