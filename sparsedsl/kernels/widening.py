"""Products in float64 with a dense matrix of a narrower type.

`A` is in C order, and is the design or its transpose. A thread takes the `lines` of it within `start:stop`. One
right-hand side is a loop over four lines at a time. For several, a tile is widened once and goes to BLAS.
"""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

# With at most WIDEST right-hand sides, a tile's product is so small that BLAS keeps it on the calling thread.
_HEIGHT, _LENGTH, WIDEST = 32, 512, 16


@kernel
def dot_lines(A: Array, lines: Array, start: int, stop: int, v: Array, out: Array) -> None:
    """out += A[lines, start:stop] @ v[start:stop]."""
    last, own = len(lines) - 1, v[start:stop]
    for top in range(0, len(lines), 4):
        a, b = A[lines[top], start:stop], A[lines[min(top + 1, last)], start:stop]
        c, d = A[lines[min(top + 2, last)], start:stop], A[lines[min(top + 3, last)], start:stop]
        first = second = third = fourth = 0.0
        for i in range(len(own)):
            first += np.float64(a[i]) * own[i]
            second += np.float64(b[i]) * own[i]
            third += np.float64(c[i]) * own[i]
            fourth += np.float64(d[i]) * own[i]
        totals = first, second, third, fourth
        for place in range(min(4, len(lines) - top)):
            out[top + place] += totals[place]


@kernel
def add_lines(A: Array, lines: Array, start: int, stop: int, v: Array, out: Array) -> None:
    """out += v @ A[lines, start:stop]."""
    whole = len(lines) // 4 * 4
    for top in range(0, whole, 4):
        a, b = A[lines[top], start:stop], A[lines[top + 1], start:stop]
        c, d = A[lines[top + 2], start:stop], A[lines[top + 3], start:stop]
        first, second, third, fourth = v[top], v[top + 1], v[top + 2], v[top + 3]
        for i in range(len(out)):
            near = first * np.float64(a[i]) + second * np.float64(b[i])
            out[i] += near + third * np.float64(c[i]) + fourth * np.float64(d[i])
    for place in range(whole, len(lines)):
        a, first = A[lines[place], start:stop], v[place]
        for i in range(len(out)):
            out[i] += first * np.float64(a[i])


@helper
def _widened(A: Array, lines: Array, start: int, stop: int, scratch: Array) -> Array:
    tile = scratch[: len(lines) * (stop - start)].reshape(len(lines), stop - start)
    for place in range(len(lines)):
        source, target = A[lines[place], start:stop], tile[place]
        for i in range(len(target)):
            target[i] = source[i]
    return tile


@helper
def _add(source: Array, target: Array) -> None:
    flat, total = source.reshape(-1), target.reshape(-1)
    for i in range(len(flat)):
        total[i] += flat[i]


@kernel
def dot_tiles(A: Array, lines: Array, start: int, stop: int, V: Array, out: Array) -> None:
    """`dot_lines`, for matrices V and out."""
    scratch, product = np.empty(_HEIGHT * _LENGTH), np.empty((_HEIGHT, V.shape[1]))
    for left in range(start, stop, _LENGTH):
        right = min(left + _LENGTH, stop)
        for top in range(0, len(lines), _HEIGHT):
            tile = _widened(A, lines[top : top + _HEIGHT], left, right, scratch)
            _add(np.dot(tile, V[left:right], product[: len(tile)]), out[top : top + _HEIGHT])


@kernel
def add_tiles(A: Array, lines: Array, start: int, stop: int, V: Array, out: Array) -> None:
    """out += A[lines, start:stop].T @ V."""
    scratch, product = np.empty(_HEIGHT * _LENGTH), np.empty((_LENGTH, V.shape[1]))
    for left in range(start, stop, _LENGTH):
        right = min(left + _LENGTH, stop)
        for top in range(0, len(lines), _HEIGHT):
            tile = _widened(A, lines[top : top + _HEIGHT], left, right, scratch)
            _add(np.dot(tile.T, V[top : top + _HEIGHT], product[: right - left]), out[left - start : right - start])
