"""Supports of few connected pieces, found as prize-collecting Steiner forests (Hegde, Indyk and Schmidt 2015).

They are grown by the moats of Goemans and Williamson, and trimmed to the bound.
"""

from time import perf_counter

import numpy as np

from ...arrays import Array, offsets
from ...atoms.counts import GraphCount
from ...kernels.steiner import Incidence, Moats, grow_moats, prune
from ...structure.forest import Forest
from .supports import Subtrees, Supports, largest

_MOST_PRICES = 24
_SPARE = 1.25  # a forest this many times too large is close enough to be trimmed


class Connected(Supports):
    """Only `usable` nodes can be non-zero, so no other joins two pieces."""

    def __init__(self, most: int, count: GraphCount, usable: Array, deadline: float = np.inf) -> None:
        super().__init__(most)
        self.count, self.deadline = count, deadline
        tails, heads = count.edges.ends
        tails, heads = (ends[usable[tails] & usable[heads]] for ends in (tails, heads))
        ends = np.r_[tails, heads]
        edges = np.tile(np.arange(len(tails)), 2)[np.argsort(ends, kind="stable")]
        self.graph = Incidence(offsets(np.bincount(ends, minlength=len(usable))), edges, tails, heads)

    def best(self, scores: Array) -> Array:
        return self._best(scores, self.count.components)

    def promising(self, scores: Array) -> Array:
        """What a support lacks may lie on either side of each of its pieces."""
        return self._best(scores, 2 * self.count.components)

    def _best(self, scores: Array, pieces: int) -> Array:
        """Search for the price of an edge at which the forest has about the allowed size."""
        best = largest(scores, self.most)
        if len(np.unique(self.count.pieces(best)[best])) <= pieces:
            return best
        seeds = np.argsort(-scores)[: np.count_nonzero(scores)]
        best, low, high, price = np.zeros(len(scores), bool), 0.0, np.inf, scores[best].mean() / 2
        too_large = None
        for _ in range(_MOST_PRICES):
            nodes, parent = self._forest(scores / price, seeds, pieces)
            if len(nodes) > self.most:
                low, too_large = price, (nodes, parent)
            else:
                high = price
                if scores[nodes].sum() > scores[best].sum():
                    best = np.bincount(nodes, minlength=len(scores)) > 0
            if self.most <= len(nodes) <= _SPARE * self.most or high < 1.02 * low or perf_counter() > self.deadline:
                break
            if not low and (price * len(scores) < scores[seeds[-1]] or scores[nodes].sum() >= scores.sum()):
                break  # no lower price adds a prize
            price = high / 4 if not low else 4 * low if high == np.inf else np.sqrt(low) * np.sqrt(high)
        if too_large is not None:
            trimmed = self._trimmed(*too_large, scores)
            best = trimmed if scores[trimmed].sum() > scores[best].sum() else best
        return best

    def _forest(self, prizes: Array, seeds: Array, pieces: int) -> tuple[Array, Array]:
        """Its nodes, children first, and every node's parent."""
        moats, worth = Moats.start(self.graph, prizes), prizes.copy()
        growing = int(moats.rate.sum())
        while growing > pieces:
            growing = grow_moats(self.graph, moats, growing, pieces)
        order, parent, top = prune(self.graph, moats.joins, seeds, worth)
        kept = largest(worth * (top == np.arange(len(top))), pieces)
        return order[np.append(kept, False)[top[order]]][::-1], parent

    def _trimmed(self, nodes: Array, parent: Array, scores: Array) -> Array:
        number = np.full(len(scores) + 1, -1)
        number[nodes] = np.arange(len(nodes))
        subtrees = Subtrees(self.most, Forest(np.arange(len(nodes)), number[parent[nodes]]), np.ones(len(nodes)))
        return np.bincount(nodes[subtrees.best(scores[nodes])], minlength=len(scores)) > 0
