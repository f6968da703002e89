"""Sets in which numbers bound the norms of vectors."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..errors import counted
from .base import Conic
from .opaque import Opaque
from .program import Program, Rows

_DUAL_ORDERS = {1.0: np.inf, 2.0: 2.0, np.inf: 1.0}
_ROUNDING, _TOLERANCE = 1e-11, 1e-6  # by which a dual point and a primal one may lie outside


class Cones(Opaque):
    """The flat argument holds one bound for each cone, its *head*, and then the vectors, which have these sizes."""

    is_set = is_cone = True

    def __init__(self, sizes: Array, ord: float) -> None:
        self.sizes, self.ord, self.name, self.penalty = sizes, ord, "NormCone", self
        self.adds_unknowns = ord == 1

    @cached_property
    def _starts(self) -> Array:
        return offsets(self.sizes)[:-1]

    @cached_property
    def _of(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def has(self, method: str) -> bool:
        return method in ("prox", "conjugate", "to_cvxpy", "to_program")

    def describe(self) -> str:
        return f"{counted(len(self.sizes), 'cone')} of {self.ord:g}-norms"

    def _split(self, x: Array) -> tuple[Array, Array]:
        return x.ravel()[: len(self.sizes)], x.ravel()[len(self.sizes) :]

    def _norms(self, tails: Array, ord: float) -> Array:
        if ord == np.inf:
            return np.maximum.reduceat(np.abs(tails), self._starts)
        return np.add.reduceat(np.abs(tails) ** ord, self._starts) ** (1 / ord)

    def value(self, x: Array) -> float:
        heads, tails = self._split(x)
        return 0.0 if (self._norms(tails, self.ord) - heads <= _TOLERANCE * np.abs(x).max()).all() else np.inf

    def conjugate(self, v: Array) -> float:
        heads, tails = self._split(v)
        return (
            0.0 if (self._norms(tails, _DUAL_ORDERS[self.ord]) + heads <= _ROUNDING * np.abs(v).max()).all() else np.inf
        )

    def covering(self, v: Array, is_movable: Array) -> Array:
        """A dual point whose flagged heads are low enough for their vectors."""
        (heads, tails), out = self._split(v), v.flatten()
        least = np.minimum(heads, -self._norms(tails, _DUAL_ORDERS[self.ord]))
        out[: len(heads)] = np.where(self._split(is_movable)[0], least, heads)
        return out.reshape(v.shape)

    def prox(self, v: Array, step: float) -> Array:
        heads, tails = self._split(v)
        if self.ord == 2:
            norms = self._norms(tails, 2)
            bounds = np.where(norms <= heads, heads, np.maximum(norms + heads, 0) / 2)
            tails = tails * np.minimum(bounds / np.where(norms > 0, norms, 1.0), 1.0)[self._of]
        elif self.ord == 1:
            level = self._threshold(heads, tails)
            bounds, tails = heads + level, tails - np.clip(tails, -level[self._of], level[self._of])
        else:  # by Moreau's identity
            bounds = self._threshold(-heads, tails)
            tails = np.clip(tails, -bounds[self._of], bounds[self._of])
        return np.r_[bounds, tails].reshape(v.shape)

    def _threshold(self, heads: Array, tails: Array) -> Array:
        """The least s >= 0 at which the magnitudes' parts beyond s add up to no more than head + s."""
        ordered = np.abs(tails)[np.lexsort((-np.abs(tails), self._of))]
        sums = np.cumsum(ordered)
        sums -= (sums - ordered)[self._starts][self._of]
        levels = (sums - heads[self._of]) / (2 + np.arange(len(tails)) - self._starts[self._of])
        return np.maximum(np.maximum.reduceat(levels, self._starts), np.maximum(-heads, 0.0))

    def write(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        count = len(self.sizes)
        heads, tails = x[:count], x[count:]
        if self.ord == 2:
            program.require_balls(x[np.argsort(np.r_[np.arange(count), self._of], kind="stable")], self.sizes + 1)
        elif self.ord == 1:
            sums = sp.csr_array((np.ones(len(self._of)), np.arange(len(self._of)), offsets(self.sizes)))
            program.add_kinks(sums @ program.above_magnitudes(tails) - heads, 0.0, np.inf)
        else:
            program.above_magnitudes(tails, heads[self._of])

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        constraints = []
        for size in np.unique(self.sizes):
            same = np.flatnonzero(self.sizes == size)
            table = len(self.sizes) + self._starts[same, None] + np.arange(size)
            rows = cp.reshape(x[table.ravel()], table.shape, order="C")
            constraints.append(cp.norm(rows, self.ord, axis=1) <= x[same])
        return 0, constraints
