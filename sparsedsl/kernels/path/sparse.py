"""Sparse columns in the working set."""

from typing import Any, NamedTuple

from ...arrays import Array
from ..blocks import index
from .columns import LONGEST_MOVE, span, stored, transposed_times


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

    def scaled(self, value: float, move: float) -> float:
        return min(max(move * value, -LONGEST_MOVE), LONGEST_MOVE)

    def nothing(self) -> float:
        return 0.0

    def unit(self, place: int) -> float:
        return 1.0

    def sweep_passes(self) -> float:
        return 2.0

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
        transposed_times(self, count, vectors, 0, number, out, top)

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
