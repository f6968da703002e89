"""Entries that are equal or opposite, and the classes that they form."""

from collections.abc import Iterable

import numpy as np

from ..arrays import EPS, Array
from ..kernels.forests import connect

# Tie t says that entry tails[t] is signs[t] times entry heads[t].
Ties = tuple[Array, Array, Array]


def are_tied(a: Array, b: Array) -> Array:
    """Equal but for the rounding of standardising and its inverse."""
    return np.abs(a - b) <= 4 * EPS * np.abs(a)


def classes(size: int, tails: Array, heads: Array) -> Array:
    """A label for each node's connected component, numbered from 0 in the order of first appearance."""
    link = np.arange(size)
    connect(link, tails.astype(np.int64), heads.astype(np.int64))
    return np.unique(link, return_inverse=True)[1]


def tied_pieces(size: int, ties: Iterable[tuple[Array, Array, Array]]) -> tuple[Array, Array]:
    """Each entry's piece and its sign there, which is 0 if it is tied to minus itself.

    Each item of `ties` has tails, heads, and whether they are opposed rather than equal.
    """
    # Entry j is node j and its negative is node j + size, so that opposed entries need no case of their own.
    link = np.arange(2 * size)
    for tails, heads, opposed in ties:
        ends = heads + size * opposed
        connect(link, np.r_[tails, tails + size], np.r_[ends, (ends + size) % (2 * size)])
    return np.minimum(link[:size], link[size:]), np.sign(link[size:] - link[:size]).astype(float)


def independent(size: int, tails: Array, heads: Array, signs: Array) -> Ties:
    """The same ties, none redundant: each entry to the first of its class, or to its opposite if it must be 0."""
    entries, (firsts, own) = np.arange(size), tied_pieces(size, [(tails, heads, signs < 0)])
    heads, signs = np.where(own == 0, entries, firsts), np.where(own > 0, 1.0, -1.0)
    needed = (heads != entries) | (signs < 0)
    return entries[needed], heads[needed], signs[needed]
