"""Families of index sets, held so that a tree takes memory linear in its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array, for_kernel, offsets
from ..kernels.forests import add_upwards, subtree_norms
from ..size_limits import check_size

_BYTES_PER_MEMBER = 80  # while groups are listed, and in what is made of the lists
_USE_NESTING = "Make the tree shallower (GroupNorm solves at any depth if no other group cuts across it)"


def check_listing(members: int, what: str, remedy: str) -> None:
    check_size("memory", _BYTES_PER_MEMBER * members, f"{what}, with {members:,} members in all,", remedy)


@dataclass(frozen=True)
class IndexSets:
    """Set g is `members[starts[g]:starts[g + 1]]` together with the sets whose `parent` is g.

    Children come before their parents, no set is empty, and no set holds an index twice.
    """

    starts: Array
    members: Array
    parent: Array

    @classmethod
    def listed(cls, sizes: Sequence[int] | Array, members: Array) -> "IndexSets":
        """Sets that are each given in full."""
        return cls(offsets(sizes), members, np.full(len(sizes), -1))

    @classmethod
    def joined(cls, families: Sequence["IndexSets"]) -> "IndexSets":
        if len(families) == 1:
            return families[0]
        counts = [len(family) for family in families]
        shift = np.repeat(offsets(counts)[:-1], counts)
        before = np.repeat(offsets([len(family.members) for family in families])[:-1], counts)
        ends = np.concatenate([family.starts[1:] for family in families]) + before
        parent = np.concatenate([family.parent for family in families])
        members = np.concatenate([family.members for family in families])
        return cls(np.r_[0, ends], members, np.where(parent < 0, -1, parent + shift))

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def holder(self) -> Array:
        """The set that lists each of `members`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def sizes(self) -> Array:
        return self.totals(np.diff(self.starts)).astype(np.int64)

    def totals(self, own: Array) -> Array:
        """Sum one value a set over each set's subtree."""
        values = own.astype(float)[:, None].copy()
        if self.parent.max(initial=-1) >= 0:
            add_upwards(self.parent, values)
        return values[:, 0]

    def norms(self, X: Array, ord: float) -> Array:
        """For each set and each column of X, the norm over the set's rows."""
        out = np.zeros((len(self), X.shape[1]))
        subtree_norms(self.starts, self.members, self.parent, for_kernel(X), float(ord), out)
        return out

    def mapped(self, positions: Array) -> "IndexSets":
        """The same sets, with index i renamed `positions[i]`."""
        return IndexSets(self.starts, positions[self.members], self.parent)

    def without(self, flags: Array) -> tuple["IndexSets", Array]:
        """Less the flagged indices; and the numbers of the sets that are left."""
        stays = ~flags[self.members]
        own = np.bincount(self.holder[stays], minlength=len(self))
        is_left = self.totals(own) > 0
        parent = np.where(self.parent < 0, -1, (np.cumsum(is_left) - 1)[self.parent])
        return IndexSets(offsets(own[is_left]), self.members[stays], parent[is_left]), np.flatnonzero(is_left)

    def widened(self, positions: Array) -> "IndexSets":
        """The same sets, with index i standing for the whole row `positions[i]`."""
        return IndexSets(self.starts * positions.shape[1], positions[self.members].ravel(), self.parent)

    def tiled(self, positions: Array) -> "IndexSets":
        """One copy of the sets for each column of `positions`, renamed by that column."""
        copies = positions.shape[1]
        parent = np.where(self.parent < 0, -1, self.parent + len(self) * np.arange(copies)[:, None])
        starts = offsets(np.tile(np.diff(self.starts), copies))
        return IndexSets(starts, positions[self.members].T.ravel(), parent.ravel())

    def in_full(self) -> "IndexSets":
        """The same sets, each listed whole. Only overlapping groups need this."""
        if self.parent.max(initial=-1) >= 0:
            check_listing(int(self.sizes.sum()), "Listing each nested group in full", _USE_NESTING)
        holders, members = [self.holder], [self.members]
        while len(holders[-1]):
            above = self.parent[holders[-1]]
            members.append(members[-1][above >= 0])
            holders.append(above[above >= 0])
        order = np.argsort(np.concatenate(holders), kind="stable")
        return IndexSets.listed(self.sizes, np.concatenate(members)[order])
