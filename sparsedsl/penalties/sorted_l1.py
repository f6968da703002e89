"""The sorted L1 norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape, inner
from ..atoms import Bounds
from ..atoms.base import Atom
from ..atoms.program import NotWritable, Program, Rows
from ..errors import ModelError
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..structure.axis import Domain
from ..structure.weights import checked_numbers


class SortedL1(Penalty):
    """The sum of weights * the magnitudes of all entries, largest first: SLOPE. The weights must not increase."""

    notation = "sum_j d_j |<x>|_(j)", r"\sum_j d_j \left|<x>\right|_{(j)}"

    def __init__(self, weights: Any, x: Expression | None = None) -> None:
        refuse_expression(weights, "SortedL1(weights, x)")
        super().__init__(x)
        self._weights = d = checked_numbers(weights, "SortedL1's weights")
        if d.ndim != 1:
            raise ModelError("SortedL1's weights are a sequence, one for each entry. For equal weights, use L1().")
        for j in np.flatnonzero(d[1:] > d[:-1])[:1]:
            raise ModelError(
                f"SortedL1's weights must not increase, but weight {j} is {d[j]:g} and the next is {d[j + 1]:g}. "
                "Put the largest first."
            )

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        if len(self._weights) != domain.size:
            raise ModelError(f"SortedL1 has {len(self._weights)} weights for {domain.size} entries. Give one for each.")
        if np.isinf(self._weights[0]):  # the largest magnitude is fixed at zero
            return [Bounds(0.0, 0.0)]
        return super().atoms(domain) if self._weights[0] else []

    def value(self, x: Array) -> float:
        sizes = _largest_first(x)
        return inner(self._weights[sizes > 0], sizes[sizes > 0])

    def prox(self, v: Array, step: float) -> Array:
        from scipy.optimize import isotonic_regression

        sizes, shrunk = np.abs(v).ravel(), np.zeros(v.size)
        order = np.flatnonzero(sizes > step * self._weights[-1])  # not even the least weight spares the others
        order = order[np.argsort(-sizes[order])]
        if len(order):
            pooled = isotonic_regression(sizes[order] - step * self._weights[: len(order)], increasing=False).x
            shrunk[order] = np.maximum(pooled, 0.0)
        return np.sign(v) * shrunk.reshape(v.shape)

    def dual_norm(self, v: Array) -> float:
        return float(np.max(np.cumsum(_largest_first(v)) / np.cumsum(self._weights)))

    def _write(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        """The sum of the j largest sizes is the least j t + sum(max(size - t, 0)) over t."""
        drops, size = -weight * np.diff(self._weights), x.shape[0]
        counts = np.flatnonzero(drops)
        if len(counts) * size > program.rows_left:
            raise NotWritable
        sizes, levels = program.above_magnitudes(x), program.unknowns(len(counts))
        level, entry = divmod(np.arange(len(counts) * size), size)
        program.add_linear(sizes, weight * self._weights[-1])
        program.add_linear(levels, drops[counts] * (counts + 1))
        program.add_kinks(sizes[entry] - levels[level], 0.0, drops[counts][level])

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.dotsort(cp.abs(cp.vec(x, order="C")), self._weights)


def _largest_first(x: Array) -> Array:
    return np.sort(np.abs(x), axis=None)[::-1]
