"""Blocks of rows that a penalty treats independently, and the loops that visit each block once.

A block's entries are gathered row by row into the first `size` places of a buffer `v`. A *stage* is a kind with
`block_prox` and `block_value`; it stores its own per-entry arrays in block order, so that they start at `at`.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .jit import dispatched, helper, kernel

index: Any = np.uint64  # an unsigned index spares numba's test for a negative one, which stops vectorising


@dispatched
def first(self: Any, block: int) -> Any:
    """Where a block's rows start in block order."""


@dispatched
def row_at(self: Any, place: int) -> Any:
    """The row at a place in block order."""


@dispatched
def width(self: Any) -> Any:
    """The entries in a row."""


@dispatched
def block_prox(self: Any, block: int, at: int, size: int, v: Array, step: float) -> None:
    """Replace the block's entries by their prox."""


@dispatched
def block_value(self: Any, block: int, at: int, size: int, v: Array) -> Any:
    """The penalty of the block's entries."""


class Scalars(NamedTuple):
    """Each row is one entry and one block. The constants let the compiler remove the loops over them."""

    blocks: int

    def first(self, block: int) -> int:
        return block

    def row_at(self, place: int) -> Any:
        return index(place)

    def width(self) -> int:
        return 1


class Grouped(NamedTuple):
    blocks: int
    starts: Array
    rows: Array
    outputs: int

    def first(self, block: int) -> Any:
        return self.starts[block]

    def row_at(self, place: int) -> Any:
        return index(self.rows[place])

    def width(self) -> int:
        return self.outputs


@helper
def gather(blocks: Any, block: int, W: Array, v: Array) -> tuple[int, int]:
    start, k = first(blocks, block), width(blocks)
    height = first(blocks, block + 1) - start
    for r in range(height):
        row = row_at(blocks, start + r)
        for c in range(k):
            v[index(r * k + c)] = W[row, c]
    return start * k, height * k


@kernel
def prox_blocks(penalty: Any, blocks: Any, V: Array, steps: Array, v: Array) -> None:
    """Replace V by its prox. `steps` has one step, or one a row, equal within each block."""
    k = width(blocks)
    for block in range(blocks.blocks):
        start = first(blocks, block)
        at, size = gather(blocks, block, V, v)
        block_prox(penalty, block, at, size, v, steps[row_at(blocks, start)] if len(steps) > 1 else steps[0])
        for r in range(first(blocks, block + 1) - start):
            row = row_at(blocks, start + r)
            for c in range(k):
                V[row, c] = v[index(r * k + c)]


@kernel
def value_blocks(penalty: Any, blocks: Any, W: Array, v: Array) -> float:
    total = 0.0
    for block in range(blocks.blocks):
        at, size = gather(blocks, block, W, v)
        if _any(v, size):
            total += block_value(penalty, block, at, size, v)
    return total


@kernel
def gauge_blocks(norm: Any, blocks: Any, V: Array, floor: float, v: Array, u: Array) -> float:
    """The least t >= floor at which prox(V, t) is zero: the dual norm of V, or `floor`.

    A non-zero u = prox(v, t) shows that the dual norm is at least <v, u> / norm(u), which exceeds t. That is
    Newton's step on the distance from v to the dual ball, so it converges fast, and from below.
    """
    t = floor
    for block in range(blocks.blocks):
        at, size = gather(blocks, block, V, v)
        margin = 1e-15
        while t < np.inf:
            for i in range(size):
                u[i] = v[i]
            block_prox(norm, block, at, size, u, t)
            if not _any(u, size):
                break
            product = 0.0
            for i in range(size):
                product += u[i] * v[i]
            ratio = product / block_value(norm, block, at, size, u)
            if not ratio > t * (1 + margin):  # only rounding is left
                ratio, margin = t, 4 * margin
            t = ratio * (1 + margin)
    return t


@helper
def _any(v: Array, size: int) -> bool:
    found = False
    for i in range(size):
        found |= v[i] != 0.0
    return found
