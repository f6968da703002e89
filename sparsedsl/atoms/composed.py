"""Atoms of a linear map of the argument."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..structure.edges import Edges
from ..structure.index_sets import IndexSets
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
        return self.atom.to_cvxpy(self.matrix @ x, self.shape)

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

    def value(self, x: Array) -> float:
        return self.composed(x.shape).value(x)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        return self.composed(shape).to_cvxpy(x, shape)
