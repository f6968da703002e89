"""A weighted sum of norms over index sets."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array, Shape, offsets
from ..structure.forest import Forest
from ..structure.index_sets import IndexSets
from .base import Atom, Conic
from .entrywise import Bounds


@dataclass(frozen=True, eq=False)
class GroupNorms(Atom):
    """The sum over `sets` of weight * norm(x[set], ord).

    The sets index `axis` of a matrix, or with None the flattened entries. `joint` takes one norm across the other
    axis, where otherwise each slice has its own. `names` and `order` say how the user named and listed the sets,
    and `fixed` flags those whose infinite weight has become a bound.
    """

    sets: IndexSets
    weights: Array
    _: KW_ONLY
    ord: float = 2.0
    axis: int | None = None
    joint: bool = False
    names: Sequence[Any] | None = None
    order: Array | None = None
    fixed: Array | bool = False

    def _by_slice(self, x: Array) -> Array:
        """A matrix whose rows the sets index."""
        return x.T if self.axis == 1 else x.reshape(-1, 1) if self.axis is None else x.reshape(len(x), -1)

    def norms(self, x: Array) -> Array:
        """Each set's share of the value, before its weight."""
        slices = self.sets.norms(self._by_slice(x), self.ord)
        return np.linalg.norm(slices, self.ord, axis=1) if self.joint else slices.sum(axis=1)

    def value(self, x: Array) -> float:
        return float(np.sum(self.weights * self.norms(x)))

    def flattened(self, positions: Array) -> tuple[IndexSets, Array]:
        """Sets and weights over single entries, which are numbered by `positions`, of the argument's shape."""
        positions = self._by_slice(positions)
        if positions.shape[1] == 1:
            return self.sets.mapped(positions[:, 0]), self.weights
        if self.joint:
            return self.sets.widened(positions), self.weights
        return self.sets.tiled(positions), np.tile(self.weights, positions.shape[1])

    def inside(self, chosen: Array, shape: Shape) -> Array:
        """Flags for the argument's entries that lie in a chosen set."""
        flags, listed = np.zeros(shape, bool), Forest(self.sets.holder, self.sets.parent).path_sums(chosen) > 0
        self._by_slice(flags)[self.sets.members[listed]] = True
        return flags

    def finite_and_fixed(self, shape: Shape) -> list[Atom]:
        infinite = np.isinf(self.weights)
        if not infinite.any():
            return [self]
        finite = replace(self, weights=np.where(infinite, 0.0, self.weights), fixed=infinite)
        return [finite, Bounds.zero_where(self.inside(infinite, shape))]

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        sets, weights = self.flattened(np.arange(math.prod(shape)).reshape(shape))
        return norms_to_cvxpy(x, sets, weights, self.ord)


def norms_to_cvxpy(x: Any, sets: IndexSets, weights: Array, ord: float) -> Conic:
    """Bound each set's norm by that of its own entries and its children's bounds, with one cone for each size."""
    import cvxpy as cp

    # A bound that nothing pushes down would drift, which costs an interior-point method its accuracy.
    needed = Forest(np.arange(len(sets)), sets.parent).path_sums(weights) > 0
    if not needed.any():
        return 0, []
    number, own = np.cumsum(needed) - 1, needed[sets.holder]
    children = np.flatnonzero((sets.parent >= 0) & needed[sets.parent])
    holder = number[np.r_[sets.holder[own], sets.parent[children]]]
    items = np.r_[sets.members[own], x.size + number[children]][np.argsort(holder, kind="stable")]
    sizes, bound = np.bincount(holder), cp.Variable(int(needed.sum()))
    starts, stacked, constraints = offsets(sizes), cp.hstack([x, bound]), []
    for size in np.unique(sizes):
        same = np.flatnonzero(sizes == size)
        table = items[starts[same, None] + np.arange(size)]
        if size == 1:
            constraints.append(cp.abs(stacked[table[:, 0]]) <= bound[same])
        elif ord in (1, 2, np.inf):
            rows = cp.reshape(stacked[table.ravel()], table.shape, order="C")
            constraints.append(cp.norm(rows, ord, axis=1) <= bound[same])
        else:
            norms = [cp.pnorm(stacked[row], ord, approx=False) for row in table]
            constraints += [norm <= bound[g] for g, norm in zip(same, norms, strict=True)]
    return weights[needed] @ bound, constraints
