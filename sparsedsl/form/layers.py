"""One forest of norms with its weights, and its kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, offsets
from ..kernels.tree_stages import Euclidean, Maximum, Power
from ..structure.forest import Forest


@dataclass(frozen=True, eq=False)
class Layer:
    """The forest indexes the flat entries of x; or, given `row_scales`, the columns of each row with a scale."""

    ord: float
    forest: Forest
    weights: Array
    row_scales: Array | None = None

    def covered(self, k: int) -> Array:
        """Which entries lie in a group."""
        grouped = self.forest.owner >= 0
        if self.row_scales is None:
            return grouped.reshape(-1, k)
        return (self.row_scales[:, None] > 0) & (True if grouped.all() else grouped)

    def keeping(self, keep: Array) -> "Layer":
        return self if keep.all() else Layer(self.ord, self.forest.keeping(keep), self.weights[keep], self.row_scales)

    def on_rows(self, rows: Array, k: int) -> "Layer":
        """Without the groups that lose all their entries."""
        if self.row_scales is not None:
            return Layer(self.ord, self.forest, self.weights, self.row_scales[rows])
        forest = Forest(self.forest.owner[(rows[:, None] * k + np.arange(k)).ravel()], self.forest.parent)
        return Layer(self.ord, forest, self.weights).keeping(forest.sizes() > 0)

    @cached_property
    def flat(self) -> "Layer":
        if self.row_scales is None:
            return self
        used = self.row_scales > 0
        return Layer(self.ord, self.forest.tiled(used), np.outer(self.row_scales[used], self.weights).ravel())

    def stage(self, entries: Array | None, starts: Array, largest: int) -> Any:
        """The kernel for blocks that hold `entries[starts[b]:starts[b + 1]]`. None lists the entries in order."""
        forest, weights, count = self.forest, self.weights, len(self.forest)
        spans = np.zeros((len(starts) - 1, 4), np.uint64)
        if self.row_scales is None:
            owner = forest.owner if entries is None else forest.owner[entries]
            roots, grouped = forest.roots(), np.flatnonzero(owner >= 0)
            block = np.zeros(count, np.int64)
            block[roots[owner[grouped]]] = np.repeat(np.arange(len(spans)), np.diff(starts))[grouped]
            order = np.argsort(block[roots], kind="stable")
            number = np.full(count + 1, count)
            number[order] = np.arange(count)
            owner, parent, weights = number[owner], number[forest.parent[order]], weights[order]
            ends, scales = offsets(np.bincount(block[roots], minlength=len(spans))), np.ones(len(spans))
            spans[:, 0], spans[:, 1], spans[:, 2] = ends[:-1], ends[1:], starts[:-1]
            spans[:, 3] = (np.diff(ends) == 1) & (np.diff(offsets(owner == count)[starts]) == 0)
        else:
            # Rows outside the tree read a second set of owners, which are all the spare group.
            scales, k = self.row_scales, len(forest.owner)
            owner, parent = np.r_[forest.owner, np.full(k, -1)] % (count + 1), forest.parent % (count + 1)
            spans[:, 1], spans[:, 2] = count * (scales > 0), k * (scales == 0)
            spans[:, 3] = (scales > 0) & (count == 1 and forest.owner.min() == 0)
        shared = spans, scales, owner.astype(np.uint32), parent.astype(np.uint32), weights, np.zeros(count + 1)
        if self.ord == 2:
            return Euclidean(*shared)
        if self.ord == np.inf:
            return Maximum(
                *shared, np.zeros(count + 1, np.int64), np.zeros((largest, 2)), np.zeros((largest, 2), np.int64)
            )
        return Power(*shared, self.ord)
