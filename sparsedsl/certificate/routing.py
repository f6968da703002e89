"""Cancelling a remainder on free entries through the duals of the edges and groups that reach them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from ..form.face import pairs_of
from ..form.form import Coupling
from ..form.grid import Grid
from ..kernels.partial_sums import add_along
from ..kernels.spanning import span


class Routing:
    """A row with one free entry can cancel anything there, and a row with two can hand it from one to the other.

    What no row can cancel is the remainder's product with the columns of `basis`, one for each ungrounded tree.
    `links` are the couplings' transposed matrices, on the free entries.
    """

    def __init__(self, couplings: Sequence[Coupling], links: Sequence[Any]) -> None:
        matrix, size = sp.vstack([link.T for link in links], format="csr"), links[0].shape[0]
        self.starts = offsets([link.shape[1] for link in links])
        room = np.concatenate([_room(coupling) for coupling in couplings])
        singles = np.flatnonzero(np.diff(matrix.indptr) == 1)
        pairs, tails, heads, signs = pairs_of(matrix)
        rows, tails = np.r_[singles, pairs], np.r_[matrix.indices[matrix.indptr[singles]], tails]
        heads, signs = np.r_[np.full(len(singles), size), heads], np.r_[np.zeros(len(singles)), signs]
        at_tail = matrix.data[matrix.indptr[rows]]
        strength = room[rows] * np.abs(at_tail)
        ranked = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]
        self.nodes, edges, self.parents = span(tails[ranked], heads[ranked], size).T.copy()
        edges = ranked[edges]
        self.rows, self.gains = rows[edges], signs[edges]
        self.pivots = at_tail[edges] * np.where(tails[edges] == self.nodes, 1.0, -self.gains)
        is_root = np.ones(size + 1, bool)
        is_root[self.nodes] = is_root[size] = False
        labels = is_root * np.cumsum(is_root, dtype=float)  # spread down each tree, with the signs of its edges
        add_along(self.nodes, self.parents, self.gains, labels.reshape(-1, 1), True)
        held = np.flatnonzero(labels)
        places = held, np.abs(labels[held]).astype(np.int64) - 1
        self.basis = sp.csr_array((np.sign(labels[held]), places), shape=(size, int(is_root.sum())))

    def cancelled(self, remainder: Array, duals: Sequence[Array]) -> list[Array]:
        gathered, change = np.append(remainder, 0.0), np.zeros((self.starts[-1], 1))
        add_along(self.nodes, self.parents, self.gains, gathered.reshape(-1, 1), False)
        change[self.rows, 0] = gathered[self.nodes] / self.pivots
        return [dual - own for dual, own in zip(duals, np.split(change, self.starts[1:-1]), strict=True)]


class GridRouting:
    """The same through one grid, by the least change of its dual. A channel's sum is all that it cannot cancel."""

    def __init__(self, couplings: Sequence[Coupling], number: int, entries: Array) -> None:
        grid = couplings[number]
        assert isinstance(grid, Grid)
        self.grid, self.number, self.entries = grid, number, entries
        labels, channels = grid.stencil.channels + np.arange(grid.size), grid.stencil.planes(grid.positions)
        labels[channels.reshape(len(channels), -1)] = np.arange(len(channels))[:, None]
        used, labels = np.unique(labels[entries], return_inverse=True)
        self.basis = sp.csr_array(
            (np.ones(len(entries)), labels, np.arange(len(entries) + 1)), (len(entries), len(used))
        )

    def cancelled(self, remainder: Array, duals: Sequence[Array]) -> list[Array]:
        spread, duals = np.zeros(self.grid.size), list(duals)
        spread[self.entries] = remainder
        duals[self.number] = duals[self.number] - self.grid.stencil.least_preimage(spread[self.grid.entries])[:, None]
        return duals


def _room(coupling: Coupling) -> Array:
    """About how large each row's dual may be, in either direction."""
    penalty = coupling.penalty
    room = penalty.slopes()
    if penalty.bounds is not None:
        room[(penalty.bounds[0] == penalty.bounds[1])[:, 0]] = 1e100
    return np.maximum(room, 1e-100 * ~penalty.unpenalised[:, 0])
