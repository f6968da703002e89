"""An atom that leaves some entries of its argument alone: they leave every group and every edge."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..structure.edges import Edges
from ..structure.stencils import LazyMatrix
from .base import Atom, Conic
from .composed import Composed, Differences
from .counts import Count, GraphCount, GroupCount
from .entrywise import Magnitudes, Squares
from .group_norms import GroupNorms
from .latent import LatentNorms
from .opaque import Opaque
from .separable import Separable


def sparing(atom: Atom, spared: Array) -> Atom | None:
    """`spared` has the argument's shape. None stands for an atom of which nothing is left."""
    if atom.is_set or not spared.any():
        return atom
    if spared.all():
        return None
    if isinstance(atom, Magnitudes | Squares):
        return type(atom)(np.where(spared, 0.0, atom.weights))
    if isinstance(atom, Composed):
        return _composed(atom, spared)
    if isinstance(atom, Separable):
        sizes = np.bincount(atom.holder[~spared.ravel()], minlength=len(atom.sizes))
        return _on(replace(atom, sizes=sizes[sizes > 0], weights=atom.weights[sizes > 0]), spared.ravel())
    rows, axis = spared.reshape(len(spared), -1)[:, 0], getattr(atom, "axis", 0)
    flags = spared.ravel() if axis is None else rows if np.all(rows == spared.T) else None
    if flags is not None and (found := _structure_without(atom, flags, spared)) is not NotImplemented:
        return found
    if type(atom) is Opaque and (restricted := _Restricted(atom, spared)).keeps_zeros():
        return _on(restricted, spared.ravel())
    return Composed(atom, sp.diags_array(1.0 * ~spared.ravel(), format="csr"), spared.shape)


def _structure_without(atom: Atom, flags: Array, spared: Array) -> Any:
    """For flags along the axis that the structure indexes."""
    if isinstance(atom, GroupCount):
        groups = _structure_without(atom.groups, flags, spared)
        return groups and replace(atom, groups=groups)
    if isinstance(atom, GraphCount):
        edges, number = _edges_without(atom.edges, flags), np.cumsum(~flags) - 1
        ends = number[edges.ends[0]], number[edges.ends[1]]
        return _on(replace(atom, edges=Edges(int(number[-1]) + 1, ends, edges.weights)), spared)
    if getattr(atom, "axis", 0) == 1 or getattr(atom, "is_nuclear", False) or type(atom) is Count:
        return _on(atom, spared)
    if isinstance(atom, Differences):
        return replace(atom, edges=edges) if len(edges := _edges_without(atom.edges, flags)) else None
    if isinstance(atom, GroupNorms | LatentNorms):
        sets, kept = atom.sets.without(flags)
        order = kept if atom.order is None else atom.order[kept]
        return (
            replace(atom, sets=sets, weights=np.broadcast_to(atom.weights, len(atom.sets))[kept], order=order)
            if len(kept)
            else None
        )
    return NotImplemented


def _edges_without(edges: Edges, flags: Array) -> Edges:
    tails, heads = edges.ends
    kept = ~(flags[tails] | flags[heads])
    return Edges(edges.size, (tails[kept], heads[kept]), np.broadcast_to(edges.weights, len(edges))[kept])


def _on(atom: Atom, spared: Array) -> Composed:
    """Of the other rows alone."""
    kept = np.flatnonzero(~spared)
    return Composed(
        atom, sp.eye_array(spared.size, format="csr")[kept], (len(kept) // spared[0].size, *spared.shape[1:])
    )


def _composed(atom: Composed, spared: Array) -> Atom | None:
    """A row of the matrix goes if it holds a spared entry."""
    matrix = atom.matrix
    touched = matrix.reached(spared.ravel()) if isinstance(matrix, LazyMatrix) else abs(matrix) @ spared.ravel() > 0
    inner = sparing(atom.atom, touched.reshape(atom.shape))
    return None if inner is None else replace(atom, atom=inner)


class _Restricted(Opaque):
    """A penalty of the entries that are not spared, with zeros in the others' places."""

    def __init__(self, whole: Opaque, spared: Array) -> None:
        super().__init__(whole.penalty, whole.name)
        self.whole, self.kept = whole, ~spared

    def keeps_zeros(self) -> bool:
        """Whether the whole's prox serves as its own."""
        v = np.random.default_rng(0).standard_normal(self.kept.shape) * self.kept
        return not (self.has("prox") and any(self.whole.prox(v, step)[~self.kept].any() for step in (1e-3, 0.1, 10.0)))

    def has(self, method: str) -> bool:
        return method != "to_program" and self.whole.has(method)

    def _padded(self, x: Array) -> Array:
        out = np.zeros(self.kept.shape)
        out[self.kept] = x
        return out

    def value(self, x: Array) -> float:
        return self.whole.value(self._padded(x))

    def prox(self, v: Array, step: float) -> Array:
        return self.whole.prox(self._padded(v), step)[self.kept]

    def dual_norm(self, v: Array) -> float:
        return self.whole.dual_norm(self._padded(v))

    def conjugate(self, v: Array) -> float:
        return self.whole.conjugate(self._padded(v))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        placing = sp.eye_array(math.prod(self.kept.shape), format="csc")[:, np.flatnonzero(self.kept)]
        return self.whole.to_cvxpy(placing @ x, self.kept.shape)
