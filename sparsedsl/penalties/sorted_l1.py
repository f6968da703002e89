"""The sorted L1 norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..atoms import Bounds
from ..atoms.base import Atom
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..structure.axis import Domain
from ..structure.weights import checked_numbers
from .separable import GroupPenalty


def _largest_first(sizes: Array, floor: float) -> Array:
    """The positions of the sizes above the floor. Sorting is most of a solve, and comparisons make it slow.

    Positive floats rank as their bits do. So this sorts by one byte of those after another, from the least.
    """
    order, spare, bits = np.empty(len(sizes), np.int64), np.empty(len(sizes), np.int64), sizes.view(np.int64)
    count, top, bottom = 0, 0, np.iinfo(np.int64).max
    for i in range(len(sizes)):
        order[count] = i
        count += not sizes[i] <= floor
    for place in range(count):
        top, bottom = max(top, bits[order[place]]), min(bottom, bits[order[place]])
    digits, starts = 0, np.empty(257, np.int64)
    while count and (top - bottom) >> digits:
        digits += 1
    for shift in range(digits if count < 24 else max(digits - 16, 0) if count < 600 else 0, digits, 8):
        starts[:] = 0
        for place in range(count):
            starts[((top - bits[order[place]]) >> shift & 255) + 1] += 1
        for byte in range(256):
            starts[byte + 1] += starts[byte]
        for place in range(count):
            byte = (top - bits[order[place]]) >> shift & 255
            spare[starts[byte]] = order[place]
            starts[byte] += 1
        order, spare = spare, order
    for place in range(1, count):  # a short list skips the last bytes, and is finished by insertion
        own = order[place]
        while place and sizes[order[place - 1]] < sizes[own]:
            order[place], place = order[place - 1], place - 1
        order[place] = own
    return order[:count]


class SortedL1(GroupPenalty):
    """The sum of weights * the magnitudes of all entries, largest first: SLOPE. The weights must not increase."""

    is_norm = ignores_zeros = True
    notation = "sum_j d_j |<x>|_(j)", r"\sum_j d_j \left|<x>\right|_{(j)}"

    def __init__(self, weights: Any, x: Expression | None = None) -> None:
        refuse_expression(weights, "SortedL1(weights, x)")
        Penalty.__init__(self, x)  # its one group is all of x
        self._weights = d = checked_numbers(weights, "SortedL1's weights")
        if d.ndim != 1:
            raise ModelError("SortedL1's weights are a sequence, one for each entry. For equal weights, use L1().")
        for j in np.flatnonzero(d[1:] > d[:-1])[:1]:
            raise ModelError(
                f"SortedL1's weights must not increase, but weight {j} is {d[j]:g} and the next is {d[j + 1]:g}. "
                "Put the largest first."
            )

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        count = domain.size if domain.unpenalized is None else round(domain.size * np.mean(~domain.unpenalized))
        if len(self._weights) not in (count, domain.size):
            raise ModelError(f"SortedL1 has {len(self._weights)} weights for {count} entries. Give one for each.")
        if np.isinf(self._weights[0]):  # the largest magnitude is fixed at zero
            return [Bounds(0.0, 0.0)]
        one = np.array([domain.size]), np.ones(1)
        return self._summed(domain, np.arange(domain.size), *one) if self._weights[0] else []

    @staticmethod
    def group_value(x: Array, _weights: Array) -> float:
        sizes, total = np.abs(x), 0.0
        for rank, i in enumerate(_largest_first(sizes, 0.0)):
            total += _weights[rank] * sizes[i]
        return total

    @staticmethod
    def group_prox(v: Array, step: float, _weights: Array) -> Array:
        """Pool the adjacent violators among the sorted magnitudes less their weights (Bogdan et al. 2015)."""
        sizes, out = np.abs(v), np.zeros(len(v))
        order = _largest_first(sizes, step * _weights[len(v) - 1])  # not even the least weight spares the others
        sums, starts, pools = np.empty(len(order)), np.zeros(len(order) + 1, np.int64), 0
        for rank in range(len(order)):
            total, start = sizes[order[rank]] - step * _weights[rank], rank
            while pools and sums[pools - 1] * (rank + 1 - start) <= total * (start - starts[pools - 1]):
                pools -= 1
                total, start = total + sums[pools], starts[pools]
            sums[pools], starts[pools + 1] = total, rank + 1
            pools += 1
        for pool in range(pools):
            level = max(sums[pool], 0.0) / (starts[pool + 1] - starts[pool])
            for rank in range(starts[pool], starts[pool + 1]):
                out[order[rank]] = level if v[order[rank]] > 0 else -level
        return out

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        """The sum of the j largest sizes is the least j t + sum(max(size - t, 0)) over t."""
        drops, size = -weight * np.diff(self._weights[: x.shape[0]]), x.shape[0]
        counts = np.flatnonzero(drops)
        program.expect(len(counts) * size)
        sizes, levels = program.above_magnitudes(x), program.unknowns(len(counts))
        level, entry = divmod(np.arange(len(counts) * size), size)
        program.add_linear(sizes, weight * self._weights[size - 1])
        program.add_linear(levels, drops[counts] * (counts + 1))
        program.add_kinks(sizes[entry] - levels[level], 0.0, drops[counts][level])

    @staticmethod
    def group_to_cvxpy(x: Any, _weights: Array) -> Any:
        import cvxpy as cp

        return cp.dotsort(cp.abs(x), _weights[: x.size])
