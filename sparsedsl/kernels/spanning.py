"""Passing a remainder along a spanning forest."""

import numpy as np

from ..arrays import Array
from .forests import find
from .jit import kernel


@kernel
def span(tails: Array, heads: Array, ground: int) -> Array:
    """A spanning forest that prefers early edges, as rows of (node, edge, parent), children first.

    The nodes are 0..ground, and `ground` is a root.
    """
    link, degree, incident = np.arange(ground + 1), np.zeros(ground + 1, np.int64), np.zeros(ground + 1, np.int64)
    for edge in range(len(tails)):
        a, b = find(link, tails[edge]), find(link, heads[edge])
        if a != b:
            link[max(a, b)] = min(a, b)
            for node in (tails[edge], heads[edge]):
                degree[node] += 1
                incident[node] ^= edge  # once a node is a leaf, this is its one edge
    order, count = np.empty((ground, 3), np.int64), 0
    for node in range(ground):
        while node != ground and degree[node] == 1:
            edge = incident[node]
            parent = tails[edge] + heads[edge] - node
            order[count, 0], order[count, 1], order[count, 2] = node, edge, parent
            count += 1
            degree[node], degree[parent] = 0, degree[parent] - 1
            incident[parent] ^= edge
            node = parent
    return order[:count]
