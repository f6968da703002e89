"""Atoms of a linear map of the argument."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..structure.edges import Edges
from ..structure.index_sets import IndexSets
from ..structure.stencils import LazyMatrix
from ..structure.ties import Ties, are_tied
from .base import Atom, Conic
from .entrywise import Magnitudes
from .group_norms import GroupNorms


@dataclass(frozen=True, eq=False)
class Composed(Atom):
    """`atom((matrix @ x.ravel()).reshape(shape))`, for a scipy.sparse matrix."""

    atom: Atom
    matrix: Any
    shape: Shape

    @property
    def is_set(self) -> bool:  # type: ignore[override]
        return self.atom.is_set

    def value(self, x: Array) -> float:
        return self.atom.value((self.matrix @ x.ravel()).reshape(self.shape))

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        matrix = self.matrix.matrix if isinstance(self.matrix, LazyMatrix) else self.matrix
        return self.atom.to_cvxpy(matrix @ x, self.shape)

    def finite_and_fixed(self, shape: Shape) -> list[Atom]:
        return [replace(self, atom=atom) for atom in self.atom.finite_and_fixed(self.shape)]


@dataclass(frozen=True, eq=False)
class Differences(Atom):
    """The sum over edges of abs(weight) * abs(x[tail] - sign(weight) * x[head]).

    The nodes index `axis` of a matrix, or with None the flattened entries. `joint` takes each edge's 2-norm across
    the other axis, where otherwise each slice is summed.
    """

    edges: Edges
    axis: int | None = None
    joint: bool = False

    def composed(self, shape: Shape) -> Composed:
        """The same function, on differences that have one row an edge and one column a slice."""
        edges, slices = self.edges, math.prod(shape) // self.edges.size
        matrix = edges.matrix()
        if slices > 1:
            matrix = sp.kron(matrix, sp.eye_array(slices), format="csr")
            if self.axis == 1:
                matrix = matrix[:, np.arange(matrix.shape[1]).reshape(-1, slices).T.ravel()]
        atom: Atom = Magnitudes(edges.magnitudes[:, None])
        if self.joint and slices > 1:
            rows = IndexSets.listed(np.ones(len(edges), int), np.arange(len(edges)))
            atom = GroupNorms(rows, edges.magnitudes, axis=0, joint=True)
        return Composed(atom, matrix, (len(edges), slices))

    def ties(self, x: Array) -> Ties:
        """The neighbours that are fused at x, as flat entries."""
        positions: Array = np.arange(x.size).reshape(x.shape)
        positions = (positions.T if self.axis == 1 else positions).reshape(self.edges.size, -1)
        (tails, heads), signs = (positions[ends] for ends in self.edges.ends), self.edges.signs[:, None]
        tied = are_tied(np.take(x, tails), signs * np.take(x, heads))
        if self.joint:
            tied &= tied.all(axis=1, keepdims=True)
        return tails[tied], heads[tied], np.broadcast_to(signs, tied.shape)[tied]

    def value(self, x: Array) -> float:
        return self.composed(x.shape).value(x)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        return self.composed(shape).to_cvxpy(x, shape)
