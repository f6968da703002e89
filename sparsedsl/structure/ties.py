"""Entries that are equal or opposite, and the classes that they form."""

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array

# Tie t says that entry tails[t] is signs[t] times entry heads[t].
Ties = tuple[Array, Array, Array]


def are_tied(a: Array, b: Array) -> Array:
    """Equal but for the rounding of standardising and its inverse."""
    return np.abs(a - b) <= 4 * EPS * np.abs(a)


def classes(size: int, tails: Array, heads: Array) -> Array:
    """A label for each node's connected component, numbered from 0 in the order of first appearance."""
    from scipy.sparse.csgraph import connected_components

    graph = sp.coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(size, size))
    return np.unique(_firsts(connected_components(graph, directed=False)[1]), return_inverse=True)[1]


def _firsts(labels: Array) -> Array:
    """The first position that has the same label."""
    return np.unique(labels, return_index=True)[1][labels]


def independent(size: int, tails: Array, heads: Array, signs: Array) -> Ties:
    """The same ties, none redundant: each entry to the first of its class, or to its opposite if it must be 0."""
    entries, flipped = np.arange(size), size * (signs < 0)
    # Node size + i stands for minus entry i.
    labels = classes(2 * size, np.r_[tails, tails + size], np.r_[heads + flipped, heads + size - flipped])
    first, first_opposite = _firsts(labels).reshape(2, size)
    heads = np.where(first == first_opposite, entries, np.minimum(first, first_opposite))
    signs = np.where(first < first_opposite, 1.0, -1.0)
    needed = (heads != entries) | (signs < 0)
    return entries[needed], heads[needed], signs[needed]
