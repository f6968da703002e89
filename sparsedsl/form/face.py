"""The piece of a regulariser on which it is smooth: the zeros, bounds and ties of a point."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..kernels.forests import add_upwards
from .bends import Bends, bends_of
from .layers import Layer
from .regulariser import Regulariser


@dataclass
class Face:
    """The flat `entries` may move, between `lower` and `upper`; those with one `piece` keep equal magnitudes.

    `gradient` and `hessian` are the regulariser's, in the entries. Each row of `groups` flags a group's entries.
    """

    entries: Array
    piece: Array
    lower: Array
    upper: Array
    gradient: Array
    hessian: Array
    groups: Array


def movable(penalty: Regulariser, x: Array) -> Array:
    flags = (x != 0) | ~penalty.covered
    return flags if penalty.bounds is None else flags & (penalty.bounds[0] < x) & (x < penalty.bounds[1])


def face_at(penalty: Regulariser, x: Array, slopes: Array) -> Face:
    """`slopes` is the loss's gradient, which shows where to look at a separable atom's prox."""
    flags, bends = movable(penalty, x), []
    for placed in penalty.opaque:
        assert placed.separable is not None
        pull = -slopes if penalty.ridge is None else -slopes - penalty.ridge * x
        bends += bends_of(placed.separable, placed.positions, placed.weight, x, pull)
    for bend in bends:
        flags.flat[bend.positions[bend.is_stuck]] = False
    entries = np.flatnonzero(flags)
    values, size = np.take(x, entries), len(entries)

    def own(array: Array | None, default: float = 0.0) -> Array:
        return np.full(size, default) if array is None else np.broadcast_to(array, x.shape)[divmod(entries, x.shape[1])]

    l1, ridge, (lower, upper) = own(penalty.l1), own(penalty.ridge), penalty.bounds or (None, None)
    gradient, kinked = l1 * np.sign(values) + ridge * values, l1 > 0
    face = Face(
        entries, np.arange(size), own(lower, -np.inf), own(upper, np.inf), gradient, np.diag(ridge), np.zeros((0, size))
    )
    for whole in penalty.layers:
        layer = whole.flat.on_entries(entries)
        if layer.ord == np.inf:
            _add_maxima(face, layer, values)
        else:
            _add_smooth_norms(face, layer, values)
        kinked |= (layer.forest.owner >= 0) & (layer.ord != 2)
    for bend in bends:
        kinked[_add_bends(face, bend, x.size)] = True
    face.lower[kinked & (values > 0)] = np.maximum(face.lower, 0)[kinked & (values > 0)]
    face.upper[kinked & (values < 0)] = np.minimum(face.upper, 0)[kinked & (values < 0)]
    return face


def _add_bends(face: Face, bends: Bends, total: int) -> Array:
    """Return the entries that seem to have a kink at zero: those alone in a group, or beside an exact zero."""
    size, number = len(face.entries), np.full(total, -1)
    number[face.entries] = np.arange(size)
    own = number[bends.positions]
    moves = own >= 0
    face.gradient[own[moves]] += bends.gradient[moves]
    group, down, across = np.nonzero(moves[:, :, None] & moves[:, None])
    face.hessian[own[group, down], own[group, across]] += bends.hessian[group, down, across]
    if own.shape[1] > 1:
        inside = np.zeros((len(own), size), bool)
        inside[np.nonzero(moves)[0], own[moves]] = True
        face.groups = np.vstack([face.groups, inside])
    return own[moves & ((own.shape[1] == 1) | ~moves.all(axis=1, keepdims=True))]


def _magnitudes(layer: Layer, values: Array) -> Array:
    """One row a group, with its entries' magnitudes."""
    owner = layer.forest.owner
    table, grouped = np.zeros((len(layer.forest), len(values))), np.flatnonzero(owner >= 0)
    table[owner[grouped], grouped] = np.abs(values[grouped])
    add_upwards(layer.forest.parent, table)
    return table


def _add_smooth_norms(face: Face, layer: Layer, values: Array) -> None:
    power, table = layer.ord, _magnitudes(layer, values)
    inside, largest = table > 0, table.max(axis=1, keepdims=True, initial=0)
    norms = largest * np.linalg.norm(table / largest, power, axis=1, keepdims=True)
    ratios = np.where(inside, np.maximum(table / norms, 1e-100), 1.0)
    bends = inside * ratios ** (power - 2)
    slopes, stiffness = bends * ratios * np.sign(values), layer.weights[:, None] * (power - 1) / norms
    face.gradient += layer.weights @ slopes
    slopes *= np.sqrt(stiffness)
    face.hessian -= slopes.T @ slopes
    face.hessian.flat[:: len(values) + 1] += stiffness[:, 0] @ bends
    face.groups = np.vstack([face.groups, inside])


def _add_maxima(face: Face, layer: Layer, values: Array) -> None:
    if len(layer.forest):
        top = _magnitudes(layer, values).argmax(axis=1)
        face.gradient += np.bincount(top, layer.weights, len(values)) * np.sign(values)
        levels = np.where(layer.forest.owner >= 0, np.abs(values), -1.0 - face.piece)
        face.piece = np.unique(levels, return_inverse=True)[1]
