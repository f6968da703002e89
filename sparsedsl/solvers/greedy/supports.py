"""The supports that a bound on entries or groups allows: how to grow one, and how to find the best for some scores.

Flags and scores have one entry a unit of the count. Scores are not negative.
"""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...kernels.forests import add_upwards
from ...kernels.unlocking import add_profits, add_unlocked
from ...structure.forest import Forest
from ...structure.index_sets import IndexSets

_MOST_BISECTIONS = 50


class Supports(ABC):
    def __init__(self, most: int) -> None:
        self.most = most

    @abstractmethod
    def best(self, scores: Array) -> Array:
        """An allowed support that holds as much of the scores as can be found."""

    def promising(self, scores: Array) -> Array:
        """A support of about the allowed size, to be joined to another."""
        return self.best(scores)


class Growing(Supports):
    """Supports that are built up block by block. A unit's block is all that comes at no further cost once it is in."""

    @abstractmethod
    def costs(self, used: Array) -> tuple[float, Array]:
        """The count of the used units, and what each unit would add to it."""

    @abstractmethod
    def gains(self, used: Array, scores: Array) -> Array:
        """The total score of each unit's block."""

    def closure(self, used: Array) -> Array:
        return self.costs(used)[1] == 0

    def offers(self, used: Array, scores: Array, many: int = 1, stretch: float = 1.0) -> list[tuple[float, Array]]:
        """The blocks that fit and gain most for their cost, best first: that ratio, and the support with the block.

        The bound is taken `stretch` times.
        """
        spent, costs = self.costs(used)
        if (room := np.ceil(stretch * self.most) - spent) <= 0:
            return []
        ratios = self.gains(used, scores) / np.where((costs > 0) & (costs <= room), costs, np.inf)
        offers: list[tuple[float, Array]] = []
        while len(offers) < many and (ratio := ratios[unit := ratios.argmax()]) > 0:
            grown = used.copy()
            grown[unit] = True
            offers.append((float(ratio), self.closure(grown)))
            ratios[offers[-1][1] & (ratios == ratio)] = 0
        return offers

    def filled(self, used: Array, scores: Array) -> Array:
        while offers := self.offers(used, scores):
            used = offers[0][1]
        return used


def largest(scores: Array, most: int) -> Array:
    """Flags for the highest positive scores."""
    flags = scores > 0
    if most < len(scores):
        flags[np.argpartition(scores, len(scores) - most - 1)[: len(scores) - most]] = False
    return flags


class Entries(Growing):
    def costs(self, used: Array) -> tuple[float, Array]:
        return int(np.count_nonzero(used)), 1.0 - used

    def gains(self, used: Array, scores: Array) -> Array:
        return scores

    def best(self, scores: Array) -> Array:
        return largest(scores, self.most)


class Subtrees(Growing):
    """For groups that are disjoint or nest. A node of the forest stands for `copies` equal groups."""

    def __init__(self, most: int, forest: Forest, copies: Array) -> None:
        super().__init__(most)
        self.forest, self.copies = forest, copies

    def _by_node(self, values: Array) -> Array:
        return np.bincount(self.forest.owner + 1, values, len(self.forest) + 1)[1:]

    def _closed(self, used: Array) -> Array:
        below = self._by_node(used)[:, None]
        add_upwards(self.forest.parent, below)
        return below[:, 0] == 0

    def costs(self, used: Array) -> tuple[float, Array]:
        closed = self._closed(used)
        return self.copies[~closed].sum(), self.forest.path_sums(self.copies * closed)

    def gains(self, used: Array, scores: Array) -> Array:
        return self.forest.path_sums(self._by_node(scores) * self._closed(used))

    def best(self, scores: Array) -> Array:
        """At a price for each node, the most profitable subtree is the best of its size. Find the largest that fits."""
        forest = self.forest
        own = self._by_node(scores) * np.linspace(1, 1 + 1e-6, len(forest))  # so that some price parts equal scores
        nodes, kept = Forest(np.arange(len(forest)), forest.parent), forest.owner < 0
        if not (self.most and own.any()):
            return kept
        low, high = np.log(own[own > 0].min()) - np.log(2 * self.copies.sum()), np.log(own.max())
        for _ in range(_MOST_BISECTIONS):
            middle = (low + high) / 2
            profits = own - np.exp(middle) * self.copies
            add_profits(forest.parent, profits)
            is_open = nodes.path_sums(profits <= 0) == 0
            if (spent := self.copies[is_open].sum()) > self.most:
                low = middle
                continue
            high, kept = middle, np.append(is_open, True)[forest.owner]
            if spent == self.most or not own[~is_open].any():
                return kept
        return self.filled(kept, scores)


class Overlaps(Growing):
    """For any groups. Units that are in the same groups are one *kind*."""

    def __init__(self, most: int, sets: IndexSets, size: int) -> None:
        super().__init__(most)
        sets = sets.in_full()
        self.member = sp.csr_array((np.ones(len(sets.members)), (sets.members, sets.holder)), (size, len(sets)))
        self.member.sort_indices()
        self.holds = self.member.T.tocsr()
        # Equal sums tell equal groups. A coincidence would only misjudge a gain.
        labels = self.member @ np.random.default_rng(0).random(len(sets))
        _, samples, self.kind = np.unique(labels, return_index=True, return_inverse=True)
        kinds = self.member[samples]
        self.lists = [part.astype(np.int64) for side in (kinds, kinds.tocsc()) for part in (side.indptr, side.indices)]

    def costs(self, used: Array) -> tuple[float, Array]:
        closed = self.holds @ used == 0
        return int(np.count_nonzero(~closed)), self.member @ closed

    def gains(self, used: Array, scores: Array) -> Array:
        own = np.bincount(self.kind, scores)
        gains = np.zeros(len(own))
        starts, groups, firsts, members = self.lists
        add_unlocked(starts, groups, firsts, members, self.holds @ used > 0, own, gains)
        return gains[self.kind]

    def best(self, scores: Array) -> Array:
        return self.filled(self.closure(np.zeros(len(scores), bool)), scores)
