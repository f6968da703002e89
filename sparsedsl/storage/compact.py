"""Arrays of a type narrower than float64, such as int8 genotypes. They stay in their type."""

from itertools import pairwise, product

import numpy as np

from ..arrays import Array, for_kernel, read_only
from ..kernels.threads import in_parallel, thread_count
from ..kernels.widening import WIDEST, add_lines, add_tiles, dot_lines, dot_tiles
from .in_memory import DenseDesign
from .moments import Moments

_TYPES = tuple(map(np.dtype, ("?", "i1", "u1", "i2", "u2", "i4", "f4")))
_LEAST_ENTRIES = 1 << 18  # a smaller array does not repay compiling
_SIDE = 768  # of a tile for BLAS
_WORK_PER_CALL = 1 << 29  # multiply-adds, after which a kernel returns for Ctrl-C


def dense_design(array: Array) -> DenseDesign:
    flags = array.flags
    is_plain = flags.aligned and (flags.c_contiguous or flags.f_contiguous)
    is_compact = is_plain and array.dtype in _TYPES and array.size >= _LEAST_ENTRIES
    return CompactDesign(array) if is_compact else DenseDesign(array)


class CompactDesign(DenseDesign):
    """A contiguous array in either order, which kernels widen as they read it."""

    @property
    def pass_cost(self) -> float:
        return self.array.itemsize / 8

    def times(self, W: Array) -> Array:
        used = np.flatnonzero(W.any(axis=1))
        if not self.array.flags.c_contiguous:
            return _product(self.array.T, used, W[used], adds=True)
        if 16 * len(used) >= len(W):
            return _product(self.array, np.arange(self.shape[0]), W, adds=False)
        out = np.zeros((self.shape[0], W.shape[1]))
        for span, block in self.panels(used):
            out += block @ W[used[span]]
        return out

    def transposed_times(self, R: Array) -> Array:
        by_rows = self.array.flags.c_contiguous
        matrix = self.array if by_rows else self.array.T
        return _product(matrix, np.arange(len(matrix)), R, adds=by_rows)

    def deviations(self, weights: Array) -> Array:
        found = Moments(self.shape[1])
        for rows, columns, tile in self.tiles():
            found.add(columns, tile, weights[rows])
        return found.deviations


def _product(matrix: Array, lines: Array, V: Array, adds: bool) -> Array:
    """matrix[lines].T @ V if it `adds` lines, else matrix[lines] @ V."""
    if V.shape[1] > 2 * WIDEST:
        return _wide_product(matrix, lines, V, adds)
    matrix = read_only(matrix.view(np.uint8) if matrix.dtype == bool else matrix)
    groups = np.array_split(V, -(-V.shape[1] // WIDEST) or 1, axis=1)
    return np.hstack([_narrow_product(matrix, lines, for_kernel(group), adds) for group in groups])


def _wide_product(matrix: Array, lines: Array, V: Array, adds: bool) -> Array:
    """With many right-hand sides, arithmetic is all that counts, and BLAS is fastest on large tiles."""
    out = np.zeros((matrix.shape[1] if adds else len(lines), V.shape[1]))
    for top, left in product(range(0, len(lines), _SIDE), range(0, matrix.shape[1], _SIDE)):
        down, across = slice(top, top + _SIDE), slice(left, left + _SIDE)
        tile = matrix[lines[down], across].astype(float)
        out[across if adds else down] += tile.T @ V[down] if adds else tile @ V[across]
    return out


def _narrow_product(matrix: Array, lines: Array, V: Array, adds: bool) -> Array:
    length, k = matrix.shape[1], V.shape[1]
    out = np.zeros((length if adds else len(lines), k))
    function = (add_tiles if adds else dot_tiles) if k != 1 else add_lines if adds else dot_lines
    operand, result = (V.ravel(), out.ravel()) if k == 1 else (V, out)
    step = max(256, _WORK_PER_CALL // (length * max(k, 1)))
    for top in range(0, len(lines), step):
        stop = min(top + step, len(lines))
        threads = thread_count((stop - top) * length * k / 4)
        own, values = lines[top:stop], operand[top:stop] if adds else operand
        if not adds:
            spans = _spans(len(own), threads)
            in_parallel(function, [(matrix, own[a:b], 0, length, values, result[top + a : top + b]) for a, b in spans])
        elif length >= 512 * threads:
            in_parallel(function, [(matrix, own, a, b, values, result[a:b]) for a, b in _spans(length, threads)])
        else:  # short lines: each thread sums its own
            pairs = zip(_spans(len(own), threads), sums := np.zeros((threads, *result.shape)), strict=True)
            in_parallel(function, [(matrix, own[a:b], 0, length, values[a:b], total) for (a, b), total in pairs])
            result += sums.sum(axis=0)
    return out


def _spans(count: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(count * part // parts for part in range(parts + 1)))
