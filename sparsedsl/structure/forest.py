"""Nested groups as one forest, found from the index sets alone."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, offsets
from ..kernels.forests import add_downwards, add_upwards, inherit, nest
from .index_sets import IndexSets


@dataclass(frozen=True)
class Forest:
    """`owner` is each index's smallest group and `parent` each group's next larger one, or -1.

    Children come before their parents.
    """

    owner: Array
    parent: Array

    def __len__(self) -> int:
        return len(self.parent)

    def sizes(self) -> Array:
        own = np.bincount(self.owner + 1, minlength=len(self) + 1)[1:, None].astype(float)
        add_upwards(self.parent, own)
        return own[:, 0]

    def roots(self) -> Array:
        """The largest group that holds each group."""
        labels = np.where(self.parent < 0, np.arange(len(self)), -1)
        inherit(self.parent, labels)
        return labels

    def path_sums(self, values: Array) -> Array:
        """For each index, the sum of the values of the groups that hold it."""
        sums = np.append(values.astype(float), 0.0)
        add_downwards(self.parent, sums)
        return sums[self.owner]

    def keeping(self, keep: Array) -> "Forest":
        """The forest of the groups that are flagged."""
        labels = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        inherit(self.parent, labels)
        return Forest(labels[self.owner], labels[self.parent[keep]])

    def tiled(self, flags: Array) -> "Forest":
        """One copy for each flagged row of a matrix whose columns this forest indexes, over its flat entries."""
        shift = len(self) * (np.cumsum(flags) - 1)[:, None]
        owner = np.where(flags[:, None] & (self.owner >= 0), self.owner + shift, -1)
        return Forest(owner.ravel(), np.where(self.parent < 0, -1, self.parent + shift[flags]).ravel())

    def as_sets(self) -> IndexSets:
        grouped = np.flatnonzero(self.owner >= 0)
        owner = self.owner[grouped]
        starts = offsets(np.bincount(owner, minlength=len(self)))
        return IndexSets(starts, grouped[np.argsort(owner, kind="stable")], self.parent)


def as_forest(sets: IndexSets, size: int) -> tuple[Forest, Array] | None:
    """The forest of sets of indices below `size`, with each set's group; None if two sets partly overlap.

    Equal sets become one group.
    """
    count = len(sets)
    children = np.bincount(sets.parent + 1, minlength=count + 1)[1:]
    if np.bincount(sets.members, minlength=1).max() <= 1 and (np.diff(sets.starts) + (children > 1)).all():
        # Each index is listed once and no set equals its child: the sets are the forest.
        owner = np.full(size, -1)
        owner[sets.members] = sets.holder
        return Forest(owner, sets.parent), np.arange(count)
    order = np.argsort(sets.sizes, kind="stable")
    state = np.stack([np.arange(size), np.ones(size, np.int64), np.full(size, -1)])
    owner, tree = np.full(size, -1), np.stack([np.full(count, -1), np.arange(count)])
    if nest(order, *_samples(sets), sets.sizes, state, owner, tree) >= 0:
        return None
    parent, equal_to = tree
    distinct = order[equal_to[order] == order]
    number = np.full(count + 1, -1)
    number[distinct] = np.arange(len(distinct))
    return Forest(number[owner], number[parent[distinct]]), number[equal_to]


def _samples(sets: IndexSets) -> tuple[Array, Array]:
    """For each set, its own members and one index out of each child."""
    children = np.flatnonzero(sets.parent >= 0)
    if not len(children):
        return sets.starts, sets.members
    sample = np.full(len(sets), -1)
    sample[sets.holder] = sets.members
    found = sample.tolist()
    for child, parent in zip(children.tolist(), sets.parent[children].tolist(), strict=True):
        found[parent] = found[child]
    holder = np.r_[sets.holder, sets.parent[children]]
    samples = np.r_[sets.members, np.array(found)[children]]
    return offsets(np.bincount(holder)), samples[np.argsort(holder, kind="stable")]
