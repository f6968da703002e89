"""Products with a matrix held by compressed columns."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import kernel


class Compressed(NamedTuple):
    """Indices are unsigned, which spares each access numba's test for a negative index."""

    starts: Array
    rows: Array
    values: Array


@kernel
def add_product(X: Compressed, first: int, stop: int, W: Array, out: Array) -> None:
    """out += X[:, first:stop] @ W[first:stop], skipping the zeros of W. `out` holds one output a row."""
    starts, rows, values = X
    for j in range(first, stop):
        for c in range(W.shape[1]):
            weight = W[j, c]
            if weight != 0.0:
                for q in range(starts[j], starts[j + 1]):
                    out[c, rows[q]] += weight * values[q]


@kernel
def transposed_product(X: Compressed, first: int, stop: int, R: Array, out: Array) -> None:
    """out[first:stop] = X[:, first:stop].T @ R.T. `R` holds one output a row."""
    starts, rows, values = X
    for c in range(R.shape[0]):
        for j in range(first, stop):
            total = 0.0
            q, end = starts[j], starts[j + 1]
            while q < end:
                total += values[q] * R[c, rows[q]]
                q += np.uint64(1)
            out[j, c] = total
