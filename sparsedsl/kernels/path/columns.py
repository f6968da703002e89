"""The working set's columns, by place."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blas import PLAIN, TRANSPOSED, fortran
from ..blocks import index
from ..jit import dispatched, kernel
from ..lanes import LANES, read, spread
from ..thin_products import dot_in_threes

_SINGLE = np.float32
_THIN = 24  # vectors, past which BLAS is as quick and has threads


@dispatched
def span(self: Any, place: int) -> Any:
    """The first of a column's stored entries, and their count."""


@dispatched
def stored(self: Any, at: Any, number: int) -> Any:
    """The sample and the value of an entry of the span that starts at `at`."""


@dispatched
def rounded_span(self: Any, place: int) -> Any:
    """As `span`, for `rounded`."""


@dispatched
def rounded(self: Any, at: Any, number: int) -> Any:
    """As `stored`, over the column's `unit`: one entry, or `LANES` in single precision. Proofs never read these."""


@dispatched
def nothing(self: Any) -> Any:
    """Zero, in the form that `rounded` gives."""


@dispatched
def unit(self: Any, place: int) -> Any:
    """Of a column's `rounded` entries."""


@dispatched
def is_dense(self: Any) -> Any:
    """Whether all columns store the same samples."""


@dispatched
def pass_cost(self: Any, count: int) -> Any:
    """Of reading the first columns once."""


@dispatched
def swap_columns(self: Any, one: int, other: int) -> None:
    """Exchange two places."""


@dispatched
def times(self: Any, count: int, table: Array, row: int, k: int, out: Array) -> None:
    """Write the product of the first columns with a row of the table at the start of `out`, output by output."""


@dispatched
def transposed_times(self: Any, count: int, vectors: Array, at: int, number: int, out: Array, top: int) -> None:
    """Write the first columns' products with `number` vectors from the flat position `at`, in rows from `top`."""


@dispatched
def rough_products(self: Any, count: int, vectors: Array, number: int, out: Array, top: int) -> None:
    """As `transposed_times` for the first rows of `vectors`, with the `rounded` entries."""


@dispatched
def sparse_gram(self: Any, weights: Array, at: int, start: int, stop: int, held: int, out: Array) -> Any:
    """Write the rows from `start` to `stop` of the Gram matrix under `weights[at]`, up to its diagonal.

    Return False, having done nothing, where products with dense vectors are quicker.
    """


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

    def nothing(self) -> Any:
        return spread(0.0)

    def unit(self, place: int) -> float:
        return self.units[place]

    def is_dense(self) -> bool:
        return True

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
        elif number <= _THIN:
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
        if number <= _THIN:
            dot_in_threes(singles, count, stride, panel, 0, number, out, top)
        else:
            operands = (singles, 0), stride, (panel, 0), stride, _SINGLE(0), (panel, found), count
            fortran("sgemm", (TRANSPOSED, PLAIN, count, number, n, _SINGLE(1), *operands))
        for vector in range(number):
            row, size = index(top + vector), sizes[vector]
            for place in range(count):
                product = out[row, place] if number <= _THIN else panel[index(found + vector * count + place)]
                out[row, place] = product * size * units[place]

    def sparse_gram(self, weights: Array, at: int, start: int, stop: int, held: int, out: Array) -> bool:
        return False


class Sparse(NamedTuple):
    spans: Array
    rows: Array
    values: Array
    samples: int
    counts: Array  # scratch, for a copy of some samples that stays in the cache: the entries of every sample,
    read: Array  # where each column goes on,
    ends: Array  # where the copy's samples start and end,
    places: Array  # its entries' columns,
    copies: Array  # and their values
    copied: Array  # how many columns it has, if it has room for all that are held. It then lasts, and grows

    def span(self, place: int) -> Any:
        return index(self.spans[place, 0]), self.spans[place, 1]

    def stored(self, at: Any, number: int) -> Any:
        return self.rows[at + index(number)], self.values[at + index(number)]

    def rounded_span(self, place: int) -> Any:
        return span(self, place)

    def rounded(self, at: Any, number: int) -> Any:
        return stored(self, at, number)

    def nothing(self) -> float:
        return 0.0

    def unit(self, place: int) -> float:
        return 1.0

    def is_dense(self) -> bool:
        return False

    def pass_cost(self, count: int) -> float:
        total = 0
        for place in range(count):
            total += self.spans[place, 1]
        return 10.0 * count + 0.6 * total

    def swap_columns(self, one: int, other: int) -> None:
        spans = self.spans
        for end in range(2):
            spans[one, end], spans[other, end] = spans[other, end], spans[one, end]

    def times(self, count: int, table: Array, row: int, k: int, out: Array) -> None:
        spans, rows, values, n = self.spans, self.rows, self.values, self.samples
        for c in range(k):
            top, start = divmod(c * n, out.shape[1])
            for i in range(n):
                out[index(top), index(start + i)] = 0.0
            for place in range(count):
                x = table[row, place * k + c]
                for number in range(spans[place, 1] if x else 0):
                    at = index(spans[place, 0] + number)
                    out[index(top), index(start) + rows[at]] += x * values[at]

    def transposed_times(self, count: int, vectors: Array, at: int, number: int, out: Array, top: int) -> None:
        spans, rows, values, n = self.spans, self.rows, self.values, self.samples
        for vector in range(number):
            row, start = divmod(at + vector * n, vectors.shape[1])
            for place in range(count):
                total, here = 0.0, index(spans[place, 0])
                end = here + index(spans[place, 1])
                while here < end:
                    total += values[here] * vectors[index(row), index(start) + rows[here]]
                    here += index(1)
                out[top + vector, place] = total

    def rough_products(self, count: int, vectors: Array, number: int, out: Array, top: int) -> None:
        pass  # its Hessians are always exact

    def sparse_gram(self, weights: Array, at: int, start: int, stop: int, held: int, out: Array) -> bool:
        spans, rows, values, n, counts, read, ends, places, copies, copied = self
        entries, done = 0, copied[0] if copied[0] <= start else 0
        copied[0] = done
        if stop - start < 4 and not done:
            return False
        for place in range(held):
            entries += spans[place, 1]
        lasts = entries <= len(places) and n <= len(ends) and (done > 0 or start > 0)
        for i in range(0 if done else n):
            counts[i] = 0
        for place in range(done, held if lasts and not done else stop):
            read[place] = spans[place, 0]
            for other in range(place + 1 if start <= place < stop else 0):
                out[place, other] = 0.0
            for here in range(spans[place, 0], spans[place, 0] + (0 if done else spans[place, 1])):
                counts[rows[index(here)]] += 1
        last, copied[0] = 0, stop * lasts
        while last < n:
            first, last, total = last, n if done else last, 0
            while last < min(n, first + len(ends)) and total + counts[last] <= len(places):
                ends[last - first, 0] = ends[last - first, 1] = total
                total, last = total + counts[last], last + 1
            for place in range(done, stop):
                here, end = read[place], spans[place, 0] + spans[place, 1]
                while here < end and rows[index(here)] < last:
                    i, value = index(rows[index(here)] - first), values[index(here)]
                    places[index(ends[i, 1])], copies[index(ends[i, 1])] = place, value
                    ends[i, 1] += 1
                    value *= weights[at, rows[index(here)]]
                    for there in range(ends[i, 0], ends[i, 1] if place >= start else 0):
                        out[index(place), places[index(there)]] += value * copies[index(there)]
                    here += 1
                read[place] = here
        return True


@kernel
def load_columns(block: Array, weights: Array, first: int, out: Dense, top: int, means: Array, sizes: Array) -> None:
    """Copy the rows of `block` to the places from `top`, less their weighted means, as changes from the sample `first`.

    Weights of 0 keep them as they are. So does a column in which huge entries make a mean that would swamp the others.
    """
    values, singles, units, length, stride, _, _ = out
    n = len(weights)
    for j in range(len(block)):
        reference, mean, total, squares, swamped = block[j, index(first)], 0.0, 0.0, 0.0, 0
        for i in range(n):
            mean += weights[i] * (block[j, i] - reference)
            total += weights[i]
            squares += block[j, i] * block[j, i]
        mean = reference + mean / total if total else 0.0
        for i in range(n):
            swamped += (block[j, i] != 0.0) & (abs(block[j, i]) < 1e-7 * abs(mean))
        means[j], sizes[j] = 0.0 if swamped else mean, (squares / n) ** 0.5
        units[top + j] = sizes[j] if sizes[j] > 1e-280 else 1.0
        at, short, mean, factor = index((top + j) * length), index((top + j) * stride), means[j], 1 / units[top + j]
        for i in range(n):
            values[at + index(i)], singles[short + index(i)] = block[j, i] - mean, (block[j, i] - mean) * factor
