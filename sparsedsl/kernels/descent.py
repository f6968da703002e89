"""Block coordinate descent on a quadratic plus a block-separable penalty.

The quadratic is a kind that keeps a `state`, with one row an output, from which `partial` reads the gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import block_prox, first, index, row_at, width
from .jit import dispatched, helper, kernel


@dispatched
def partial(self: Any, row: Any, output: int) -> Any:
    """One entry of the gradient."""


@dispatched
def shift(self: Any, row: Any, k: int, change: Array, at: int) -> None:
    """Update the state for a row that has moved by `change[at:at + k]`."""


@dispatched
def partials(self: Any, blocks: Any, start: int, height: int, out: Array) -> None:
    """The gradient of a block's entries."""


@dispatched
def shifts(self: Any, blocks: Any, start: int, height: int, change: Array) -> None:
    """Update the state for a block that has moved."""


def _each_partial(self: Any, blocks: Any, start: int, height: int, out: Array) -> None:
    k = width(blocks)
    for r in range(height):
        for c in range(k):
            out[index(r * k + c)] = partial(self, row_at(blocks, start + r), c)


def _each_shift(self: Any, blocks: Any, start: int, height: int, change: Array) -> None:
    for r in range(height):
        shift(self, row_at(blocks, start + r), width(blocks), change, r * width(blocks))


@dispatched
def length(self: Any, column: Any) -> Any:
    """How many entries a column stores."""


@dispatched
def entry(self: Any, column: Any, place: int) -> Any:
    """The sample and the value of a column's stored entry."""


class DenseColumns(NamedTuple):
    values: Array  # one column of the design a row

    def length(self, column: Any) -> int:
        return self.values.shape[1]

    def entry(self, column: Any, place: int) -> Any:
        return index(place), self.values[column, index(place)]


class SparseColumns(NamedTuple):
    starts: Array
    rows: Array
    values: Array

    def length(self, column: Any) -> Any:
        return np.int64(self.starts[column + index(1)] - self.starts[column])

    def entry(self, column: Any, place: int) -> Any:
        stored = self.starts[column] + index(place)
        return self.rows[stored], self.values[stored]


class Gram(NamedTuple):
    """The state is the gradient itself, for the rows from `top` on. A row that stays where it is costs nothing."""

    matrix: Array
    state: Array
    top: int

    def partial(self, row: Any, output: int) -> Any:
        return self.state[output, row - index(self.top)]

    def shift(self, row: Any, k: int, change: Array, at: int) -> None:
        for c in range(k):
            move = change[at + c]
            if move != 0.0:
                for other in range(self.state.shape[1]):
                    self.state[c, other] += move * self.matrix[row - index(self.top), other]

    partials, shifts = _each_partial, _each_shift  # type: ignore[misc]


class Scattered(NamedTuple):
    """A quadratic on some rows, in which each has its slot."""

    quadratic: Any
    slots: Array

    def partial(self, row: Any, output: int) -> Any:
        return partial(self.quadratic, self.slots[row], output)

    def shift(self, row: Any, k: int, change: Array, at: int) -> None:
        shift(self.quadratic, self.slots[row], k, change, at)


class Residuals(NamedTuple):
    """The state is the gradient in the predictions. `diagonal` has one row, or one an output."""

    columns: Any
    diagonal: Array
    state: Array

    def partial(self, row: Any, output: int) -> Any:
        return _dot(self.columns, row, self.state, output)

    def shift(self, row: Any, k: int, change: Array, at: int) -> None:
        for c in range(k):
            move, own = change[at + c], min(c, len(self.diagonal) - 1)
            if move != 0.0:
                for place in range(length(self.columns, row)):
                    i, value = entry(self.columns, row, place)
                    self.state[c, i] += move * value * self.diagonal[index(own), i]


class CoupledResiduals(NamedTuple):
    """As `Residuals`, where each sample's Hessian is diag(d) - outer(d, shares)."""

    columns: Any
    diagonal: Array
    shares: Array
    mean: Array  # scratch
    state: Array

    def partial(self, row: Any, output: int) -> Any:
        return _dot(self.columns, row, self.state, output)

    def shift(self, row: Any, k: int, change: Array, at: int) -> None:
        count = length(self.columns, row)
        for place in range(count):
            self.mean[place] = 0.0
        for c in range(k):
            move = change[at + c]
            if move != 0.0:
                for place in range(count):
                    self.mean[place] += move * self.shares[c, entry(self.columns, row, place)[0]]
        for c in range(k):
            move = change[at + c]
            for place in range(count):
                i, value = entry(self.columns, row, place)
                self.state[c, i] += (move - self.mean[place]) * value * self.diagonal[c, i]


class Relative(NamedTuple):
    """The gradient at a start, plus its change since. `change` has that in its own units and precision."""

    change: Any
    gradient: Array
    units: Array  # for each row: of the gradient, and the inverse of a move's
    moves: Array  # scratch

    def partial(self, row: Any, output: int) -> Any:
        return self.gradient[row, output] + self.units[row, 0] * partial(self.change, row, output)

    def shift(self, row: Any, k: int, change: Array, at: int) -> None:
        for c in range(k):
            self.moves[c] = change[at + c] * self.units[row, 1]
        shift(self.change, row, k, self.moves, 0)

    partials, shifts = _each_partial, _each_shift  # type: ignore[misc]


class InFours(NamedTuple):
    """`Relative` residuals on dense columns. Reading four columns at once keeps more of memory's channels busy."""

    values: Array
    diagonal: Array
    state: Array
    gradient: Array
    units: Array

    def partials(self, blocks: Any, start: int, height: int, out: Array) -> None:
        k, values = width(blocks), self.values
        for top in range(0, height, 4):
            rows = first_row, second, third, fourth = _four_rows(blocks, start + top, start + height - 1)
            for c in range(k):
                p = q = s = t = np.float32(0)
                for i in range(values.shape[1]):
                    own = self.state[c, i]
                    p, q = p + values[first_row, i] * own, q + values[second, i] * own
                    s, t = s + values[third, i] * own, t + values[fourth, i] * own
                for r in range(min(4, height - top)):
                    out[(top + r) * k + c] = self.gradient[rows[r], c] + self.units[rows[r], 0] * (p, q, s, t)[r]

    def shifts(self, blocks: Any, start: int, height: int, change: Array) -> None:
        k, values = width(blocks), self.values
        for top in range(0, height, 4):
            first_row, second, third, fourth = _four_rows(blocks, start + top, start + height - 1)
            for c in range(k):
                at, left, own = top * k + c, height - top, index(min(c, len(self.diagonal) - 1))
                p = np.float32(change[at] * self.units[first_row, 1])
                q = np.float32(change[at + k] * self.units[second, 1] if left > 1 else 0.0)
                s = np.float32(change[at + 2 * k] * self.units[third, 1] if left > 2 else 0.0)
                t = np.float32(change[at + 3 * k] * self.units[fourth, 1] if left > 3 else 0.0)
                for i in range(values.shape[1]):
                    move = p * values[first_row, i] + q * values[second, i] + s * values[third, i]
                    self.state[c, i] += (move + t * values[fourth, i]) * self.diagonal[own, i]


@helper
def _four_rows(blocks: Any, place: int, last: int) -> tuple[Any, Any, Any, Any]:
    """The last row stands in for those past the block's end."""
    second, third = row_at(blocks, min(place + 1, last)), row_at(blocks, min(place + 2, last))
    return row_at(blocks, place), second, third, row_at(blocks, min(place + 3, last))


@helper
def _dot(columns: Any, column: Any, state: Array, output: int) -> float:
    total = state.dtype.type(0)
    for place in range(length(columns, column)):
        i, value = entry(columns, column, place)
        total += value * state[output, i]
    return total


class Local(NamedTuple):
    """For each block, a matrix that bounds its own part of the Hessian, and that matrix's largest eigenvalue."""

    largest: Array
    starts: Array
    matrices: Array
    steps: int  # at most this many proximal steps on a block's own matrix stand in for its exact minimiser


@kernel
def sweep(
    quadratic: Any, penalty: Any, blocks: Any, local: Local, ridge: Array, W: Array, order: Array, scratch: Array
) -> float:
    """Visit the blocks in `order`. Return the squared length of the moves, in the norm of their step sizes."""
    k, moved = width(blocks), 0.0
    old, slope, new, change = scratch[0], scratch[1], scratch[2], scratch[3]
    for block in order:
        start, largest = first(blocks, block), local.largest[block]
        height, step = first(blocks, block + 1) - start, 1 / largest
        size = height * k
        partials(quadratic, blocks, start, height, slope)
        for r in range(height):
            row = row_at(blocks, start + r)
            for c in range(k):
                i = index(r * k + c)
                old[i] = W[row, c]
                slope[i] += ridge[row, c] * W[row, c]
                new[i] = old[i] - step * slope[i]
        first_length = 0.0
        for attempt in range(local.steps if height > 1 else 1):
            if attempt:
                _local_step(local, block, height, k, step, slope, change, new)
            block_prox(penalty, block, start * k, size, new, step)
            squared = 0.0
            for i in range(size):
                squared += (new[i] - old[i] - (change[i] if attempt else 0.0)) ** 2
                change[i] = new[i] - old[i]
            first_length = first_length if attempt else squared
            if squared <= 0.01 * first_length:
                break
        if first_length > 0.0:
            moved += largest * first_length
            for r in range(height):
                row = row_at(blocks, start + r)
                for c in range(k):
                    W[row, c] = new[index(r * k + c)]
            shifts(quadratic, blocks, start, height, change)
    return moved


@helper
def _local_step(local: Local, block: int, height: int, k: int, step: float, g: Array, d: Array, new: Array) -> None:
    for r in range(height):
        at = local.starts[block] + r * height
        for c in range(k):
            total = g[index(r * k + c)]
            for s in range(height):
                total += local.matrices[index(at + s)] * d[index(s * k + c)]
            new[index(r * k + c)] -= step * total


@kernel
def column_squares(columns: Any, weights: Array, out: Array) -> None:
    """Raise out[j] to the largest, over the rows of `weights`, weighted sum of squares of column j."""
    for j in range(len(out)):
        for c in range(len(weights)):
            total = weights.dtype.type(0)
            for place in range(length(columns, index(j))):
                i, value = entry(columns, index(j), place)
                total += value * value * weights[c, i]
            out[j] = max(out[j], total)


@kernel
def block_grams(
    columns: Any, sizes: Array, blocks: Any, weights: Array, starts: Array, out: Array, spread: Array
) -> None:
    """The weighted Gram matrix of each block's columns, times their sizes. `spread` is zeros, and is left so."""
    for block in range(blocks.blocks):
        start = first(blocks, block)
        height = first(blocks, block + 1) - start
        for r in range(height if height > 1 else 0):
            column = row_at(blocks, start + r)
            for place in range(length(columns, column)):
                i, value = entry(columns, column, place)
                spread[0, i] = value * weights[i]
            for s in range(r + 1):
                other = row_at(blocks, start + s)
                product = _dot(columns, other, spread, 0) * sizes[column] * sizes[other]
                out[starts[block] + r * height + s] = out[starts[block] + s * height + r] = product
            for place in range(length(columns, column)):
                spread[0, entry(columns, column, place)[0]] = 0.0


@kernel
def narrow(columns: Any, out: Array, sizes: Array) -> None:
    """Write the columns one after another, each divided by its size: the sum of its magnitudes, or 1."""
    at = index(0)
    for j in range(len(sizes)):
        count, total = length(columns, index(j)), 0.0
        for place in range(count):
            total += abs(entry(columns, index(j), place)[1])
        sizes[j] = total if total > 1e-300 else 1.0
        factor = 1 / sizes[j]
        for place in range(count):
            out[at + index(place)] = factor * entry(columns, index(j), place)[1]
        at += index(count)
