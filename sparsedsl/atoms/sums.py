"""An atom as a list of norms with a weight each."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, Shape
from .base import Atom
from .composed import Composed, Differences
from .entrywise import Magnitudes, flat
from .group_norms import GroupNorms
from .latent import LatentNorms

_TIGHTEST = 1e6  # over the other weights: what keeps a difference at exactly 0, as a constraint would not


def is_nuclear(atom: Atom) -> bool:
    return getattr(atom, "is_nuclear", False)


def is_sum_of_norms(atom: Atom) -> bool:
    return isinstance(atom, Magnitudes | GroupNorms | Differences | LatentNorms) or is_nuclear(atom)


class Norms:
    """For an argument of this shape. Where each slice of a matrix has its own norm, each is listed."""

    def __init__(self, atom: Atom, shape: Shape) -> None:
        self.is_fusion, self.matrix = isinstance(atom, Differences), None
        if isinstance(atom, Differences):
            composed = atom.composed(shape)
            atom, self.matrix, shape = composed.atom, composed.matrix, composed.shape
        positions = np.arange(math.prod(shape)).reshape(shape)
        if isinstance(atom, GroupNorms) and not atom.joint and len(shape) > 1 and atom.axis is not None:
            atom = GroupNorms(*atom.flattened(positions), ord=atom.ord)
        elif isinstance(atom, LatentNorms) and (slices := atom.by_slice(positions)).shape[1] > 1:
            atom = LatentNorms(atom.sets.tiled(slices), np.tile(atom.weights, slices.shape[1]))
            self.matrix, shape = sp.eye_array(positions.size, format="csr"), (positions.size,)
        self.atom, self.shape = atom, shape
        if isinstance(atom, GroupNorms | LatentNorms):
            self.weights: Array = atom.weights
        else:
            self.weights = flat(atom.weights, shape) if isinstance(atom, Magnitudes) else np.ones(min(shape))

    def sizes(self, x: Array, weights: Array | None = None) -> Array:
        """Latent groups' parts are the cheapest under `weights`."""
        atom, largest = self.atom, np.abs(x).max()
        x = x if self.matrix is None else (self.matrix @ x.ravel()).reshape(self.shape)
        if isinstance(atom, LatentNorms) and weights is not None:
            atom = replace(atom, weights=weights)
        if isinstance(atom, GroupNorms | LatentNorms):
            sizes = atom.norms(x)
        elif isinstance(atom, Magnitudes):
            sizes = np.abs(x).ravel()
        else:
            sizes = np.linalg.svd(x, compute_uv=False)
            return sizes * (sizes > max(x.shape) * EPS * sizes[0])
        return sizes * (sizes > 16 * EPS * largest) if self.is_fusion else sizes

    def with_weights(self, weights: Array) -> Atom:
        if self.is_fusion and (is_infinite := np.isinf(weights)).any():
            weights = np.where(is_infinite, _TIGHTEST * np.r_[weights[~is_infinite], self.weights].max(), weights)
        if isinstance(self.atom, GroupNorms | LatentNorms):
            atom: Atom = replace(self.atom, weights=weights)
        else:
            atom = Magnitudes(weights.reshape(self.shape))
        return atom if self.matrix is None else Composed(atom, self.matrix, self.shape)
