"""Dense columns in the working set."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blas import PLAIN, TRANSPOSED, fortran
from ..blocks import index
from ..jit import kernel
from ..lanes import LANES, fused, read, spread
from ..thin_products import THIN, dot_in_threes
from .columns import LONGEST_MOVE

_SINGLE = np.float32


class Dense(NamedTuple):
    """Sweeps over many columns wait for memory, so they read a copy in single precision."""

    values: Array  # one column after another
    singles: Array  # the same, each with zeros up to `stride`
    units: Array
    samples: int
    stride: int
    panel: Array  # scratch, for vectors in single precision and their products,
    sizes: Array  # and for their units

    def span(self, place: int) -> Any:
        return index(place * self.samples), self.samples

    def stored(self, at: Any, number: int) -> Any:
        return index(number), self.values[at + index(number)]

    def rounded_span(self, place: int) -> Any:
        return index(place * self.stride), self.stride // LANES

    def rounded(self, at: Any, number: int) -> Any:
        return index(number * LANES), read(self.singles, at + index(number * LANES), spread(0.0))

    def scaled(self, value: Any, move: float) -> Any:
        return fused(min(max(move, -LONGEST_MOVE), LONGEST_MOVE), value, 0.0)

    def nothing(self) -> Any:
        return spread(0.0)

    def unit(self, place: int) -> float:
        return self.units[place]

    def sweep_passes(self) -> float:
        return 1.2

    def pass_cost(self, count: int) -> float:
        return count * (5 + 0.1 * self.samples)

    def swap_columns(self, one: int, other: int) -> None:
        values, singles, units, n, stride, _, _ = self
        units[one], units[other] = units[other], units[one]
        for i in range(n):
            here, there = index(one * n + i), index(other * n + i)
            values[here], values[there] = values[there], values[here]
        for i in range(n):
            here, there = index(one * stride + i), index(other * stride + i)
            singles[here], singles[there] = singles[there], singles[here]

    def times(self, count: int, table: Array, row: int, k: int, out: Array) -> None:
        values, n = self.values, self.samples
        x = table, row * table.shape[1]
        if k == 1:
            fortran("dgemv", (PLAIN, n, count, 1.0, (values, 0), n, x, 1, 0.0, (out, 0), 1))
        else:
            fortran("dgemm", (PLAIN, TRANSPOSED, n, k, count, 1.0, (values, 0), n, x, k, 0.0, (out, 0), n))

    def transposed_times(self, count: int, vectors: Array, at: int, number: int, out: Array, top: int) -> None:
        values, n, stride = self.values, self.samples, out.shape[1]
        given, found = (vectors, at), (out, top * stride)
        if number == 1:
            fortran("dgemv", (TRANSPOSED, n, count, 1.0, (values, 0), n, given, 1, 0.0, found, 1))
        elif number <= THIN:
            dot_in_threes(values, count, n, vectors.ravel(), at, number, out, top)
        else:
            fortran("dgemm", (TRANSPOSED, PLAIN, count, number, n, 1.0, (values, 0), n, given, n, 0.0, found, stride))

    def rough_products(self, count: int, vectors: Array, number: int, out: Array, top: int) -> None:
        _, singles, units, n, stride, panel, sizes = self
        for vector in range(number):
            size = 1e-300
            for i in range(n):
                size += abs(vectors[vector, i])
            sizes[vector], factor = size, 1 / size
            for i in range(n):
                panel[index(vector * stride + i)] = factor * vectors[vector, i]
            for i in range(n, stride):
                panel[index(vector * stride + i)] = 0.0
        found = number * stride
        if number <= THIN:
            dot_in_threes(singles, count, stride, panel, 0, number, out, top)
        else:
            operands = (singles, 0), stride, (panel, 0), stride, _SINGLE(0), (panel, found), count
            fortran("sgemm", (TRANSPOSED, PLAIN, count, number, n, _SINGLE(1), *operands))
        for vector in range(number):
            row, size = index(top + vector), sizes[vector]
            for place in range(count):
                product = out[row, place] if number <= THIN else panel[index(found + vector * count + place)]
                out[row, place] = product * size * units[place]

    def sparse_gram(self, weights: Array, at: int, start: int, stop: int, held: int, out: Array) -> bool:
        return False


@kernel
def load_columns(block: Array, weights: Array, first: int, out: Dense, top: int, means: Array, sizes: Array) -> None:
    """Copy the rows of `block` to the places from `top`, less their weighted means, as changes from the sample `first`.

    A `first` of -1 keeps them as they are. So does a column in which huge entries make a mean that would swamp the
    others. A sample of no weight may hold anything, so it has no part in the sizes, nor in single precision.
    """
    values, singles, units, length, stride, _, _ = out
    n, total, used = len(weights), 0.0, 0
    for i in range(n):
        total, used = total + weights[i], used + (weights[i] > 0)
    for j in range(len(block)):
        reference, mean, squares, swamped = block[j, first], 0.0, 0.0, 0
        for i in range(n):
            x = block[j, i]
            mean, squares = mean + weights[i] * (x - reference), squares + (x * x if weights[i] > 0 else 0.0)
        mean = reference + mean / total if total and first >= 0 else 0.0
        for i in range(n):
            swamped += (block[j, i] != 0.0) & (abs(block[j, i]) < 1e-7 * abs(mean))
        means[j], sizes[j] = 0.0 if swamped else mean, (squares / max(used, 1)) ** 0.5
        units[top + j] = sizes[j] if sizes[j] > 1e-280 else 1.0
        at, short, mean, factor = index((top + j) * length), index((top + j) * stride), means[j], 1 / units[top + j]
        for i in range(n):
            values[at + index(i)] = x = block[j, i] - mean
            singles[short + index(i)] = x * factor if weights[i] > 0 else 0.0
