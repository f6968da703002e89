"""How a term resists a move in the method of multipliers. Differences of its prox show it, so any prox will do."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import EPS, Array, offsets
from ..split import SplitTerm

_LEAST_SHIFT = 1e-4  # the share of its size by which a prox must move a block, for differences to be accurate


def generalised_jacobian(term: SplitTerm, argument: Array, dual: Array) -> Any:
    """The Jacobian of `term.multiplier`, over the flat entries: a vector if it is diagonal, else a sparse matrix.

    One difference serves an entry of every block, and entries that the prox sets to zero need none. A block that
    the prox hardly moves is measured at a longer step, from the point that has the same prox and subgradient.
    """
    blocks, steps = term.blocks, 1 / term.rhos
    ahead = argument + steps * dual
    near = term.prox(ahead, steps)
    rhos = np.broadcast_to(term.rhos, ahead.shape).ravel()

    def lengths(values: Array) -> Array:
        return np.sqrt(np.bincount(blocks, values.ravel() ** 2))[blocks]

    size, shift = lengths(ahead), lengths(ahead - near)
    stretch, is_dead = np.ones(len(blocks)), (near.ravel() == 0) & (size > 0)
    if term.largest_block > 1 and (is_short := (shift > 0) & (shift < _LEAST_SHIFT * size)).any():
        stretch[is_short] = _LEAST_SHIFT * size[is_short] / shift[is_short]
        factors, shift = stretch[:: ahead.shape[1], None], stretch * shift
        ahead, steps = near + factors * (ahead - near), factors * steps
        near = term.prox(ahead, steps)
    moved, width = (ahead - near).ravel(), np.clip(0.01 * shift, 1e-10 * size, 1e-6 * size) + 1e-100

    def differences(entries: Array | slice) -> Array:
        nudged = ahead.copy()
        nudged.reshape(-1)[entries] += width[entries]
        change = (nudged - term.prox(nudged, steps)).ravel() - moved
        return np.where(np.abs(change) > np.maximum(16 * EPS * size, 1e-8 * width), change, 0.0) / width

    if term.largest_block == 1:
        return np.clip(differences(slice(None)), 0, 1) * rhos
    live, dead = np.flatnonzero(~is_dead), np.flatnonzero(is_dead)
    live = live[np.argsort(blocks[live], kind="stable")]
    counts = np.bincount(blocks[live])
    first, height, corner = (values[blocks[live]] for values in (offsets(counts), counts, offsets(counts**2)))
    rank = np.arange(len(live)) - first
    # Each block's live entries have a square table, and the tables lie end to end.
    tables, columns = np.empty(height.sum()), np.empty(height.sum(), np.int64)
    for colour in range(counts.max(initial=0)):
        reached = height > colour
        places = (corner + rank * height + colour)[reached]
        tables[places], columns[places] = (
            differences(live[rank == colour])[live[reached]],
            live[first[reached] + colour],
        )
    for count in np.unique(height[stretch[live] > 1]):
        heads = np.flatnonzero((rank == 0) & (height == count) & (stretch[live] > 1))
        places = corner[heads, None, None] + np.arange(count**2).reshape(count, count)
        tables[places] = _at_shorter_step(tables[places], stretch[live[heads], None])
    rows, columns = np.r_[dead, np.repeat(live, height)], np.r_[dead, columns]
    half = np.r_[np.ones(len(dead)), tables] * rhos[rows] / 2
    return sp.csr_array((np.r_[half, half], (np.r_[rows, columns], np.r_[columns, rows])), shape=(near.size,) * 2)


def _at_shorter_step(tables: Array, stretch: Array) -> Array:
    """Along a curvature h, a step t gives the eigenvalue h t / (1 + h t). A kink gives 1 at any step."""
    shares, vectors = np.linalg.eigh((tables + tables.swapaxes(1, 2)) / 2)
    shares = np.where(shares < 1e-8, 0.0, np.where(shares > 1 - 1e-5, 1.0, shares))
    return (vectors * (shares / (shares + stretch * (1 - shares)))[:, None]) @ vectors.swapaxes(1, 2)
