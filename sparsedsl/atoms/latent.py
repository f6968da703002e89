"""The least weighted sum of 2-norms of parts that lie in groups and add up to the argument."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, Shape, inner
from ..kernels.latent import sweep_multipliers
from ..structure.index_sets import IndexSets
from .base import Atom, Conic
from .entrywise import Bounds
from .group_norms import norms_to_cvxpy
from .opaque import Opaque
from .program import Program, Rows

_MOST_ROUNDS = 500
_SWEEPS = 20
_SETTLED = 1e-13


@dataclass(frozen=True, eq=False)
class LatentNorms(Atom):
    """The minimum of the sum over `sets` of weight * norm(v[set]), over parts v that add up to x.

    The sets are listed in full, and index `axis` of a matrix; each slice along the other axis has its own parts.
    An entry in no set costs nothing.
    `names` and `order` say how the user named and listed the sets.
    """

    sets: IndexSets
    weights: Array
    _: KW_ONLY
    axis: int = 0
    names: Sequence[Any] | None = None
    order: Array | None = None

    def by_slice(self, x: Array) -> Array:
        """A matrix whose rows the sets index."""
        return x.T if self.axis == 1 else x.reshape(len(x), -1)

    def _in_any(self, chosen: Array) -> Array:
        return np.bincount(self.sets.members, chosen[self.sets.holder]) > 0

    @cached_property
    def paid(self) -> tuple[IndexSets, Array]:
        """The sets whose parts can cost something, less the members that a weight of 0 frees; and their numbers."""
        sets = self.sets
        keep = np.isfinite(self.weights)[sets.holder] & ~self._in_any(self.weights == 0)[sets.members]
        sizes = np.bincount(sets.holder[keep], minlength=len(sets))
        return IndexSets.listed(sizes[sizes > 0], sets.members[keep]), np.flatnonzero(sizes)

    def on_entries(self, shape: Shape) -> tuple[Array, "LatentNorm"]:
        """The flat positions that are paid for, and the norm of those entries."""
        sets, numbers = self.paid
        positions = self.by_slice(np.arange(math.prod(shape)).reshape(shape))
        tiled = sets.tiled(positions)
        entries, members = np.unique(tiled.members, return_inverse=True)
        weights = np.tile(self.weights[numbers], positions.shape[1])
        return entries, LatentNorm(IndexSets(tiled.starts, members, tiled.parent), weights)

    def parts(self, x: Array) -> Array:
        """The cheapest parts: one row for each member of the paid sets, and one column a slice."""
        entries, norm = self.on_entries(x.shape)
        return norm.parts(np.take(x, entries)).reshape(self.by_slice(x).shape[1], -1).T

    def norms(self, x: Array) -> Array:
        """The norm of each set's part, summed over the slices. A free entry counts for the first set that frees it."""
        sets, (paid, numbers), norms = self.sets, self.paid, np.zeros(len(self.sets))
        norms[numbers] = _norms(paid.holder, self.parts(x), len(paid))
        free = np.flatnonzero(self.weights[sets.holder] == 0)
        free = free[np.unique(sets.members[free], return_index=True)[1]]
        return norms + _norms(sets.holder[free], self.by_slice(x)[sets.members[free]], len(sets))

    def value(self, x: Array) -> float:
        entries, norm = self.on_entries(x.shape)
        return norm.value(np.take(x, entries))

    def finite_and_fixed(self, shape: Shape) -> list[Atom]:
        fixed = np.zeros(shape, bool)
        self.by_slice(fixed)[self.sets.members[~self._in_any(np.isfinite(self.weights))[self.sets.members]]] = True
        return [self, Bounds.zero_where(fixed)] if fixed.any() else [self]

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        entries, norm = self.on_entries(shape)
        return norm.to_cvxpy(x[entries], entries.shape) if len(entries) else (0, [])


def _norms(holder: Array, rows: Array, count: int) -> Array:
    return sum((np.sqrt(np.bincount(holder, column**2, count)) for column in rows.T), np.zeros(count))


class LatentNorm(Opaque):
    """Of a vector that the sets cover, with finite and positive weights.

    Each group's part is its multiplier times one dual vector, which leaves a smooth problem in the multipliers.
    """

    def __init__(self, sets: IndexSets, weights: Array) -> None:
        self.sets, self.weights = sets, weights
        self.penalty, self.name, self.is_set = self, "LatentGroupNorm", False

    def has(self, method: str) -> bool:
        return method in ("prox", "dual_norm", "to_cvxpy")

    @cached_property
    def incidence(self) -> Any:
        """One row a set."""
        return sp.csr_array((np.ones(len(self.sets.members)), self.sets.members, self.sets.starts))

    def _norms(self, parts: Array) -> Array:
        unit = np.abs(parts).max(initial=0) or 1.0
        return unit * _norms(self.sets.holder, parts[:, None] / unit, len(self.sets))

    def value(self, x: Array) -> float:
        return inner(self.weights, self._norms(self.parts(x)))

    def dual_norm(self, v: Array) -> float:
        return float(np.max(self._norms(v[self.sets.members]) / self.weights))

    def parts(self, x: Array) -> Array:
        """One value for each of `sets.members`."""
        if not x.any():
            return np.zeros(len(self.sets.members))
        multipliers, members = self._multipliers(x, 0.0)[0], self.sets.members
        totals = self._totals(multipliers)
        return x[members] * (multipliers[self.sets.holder] / np.where(totals > 0, totals, 1.0)[members])

    def prox(self, v: Array, step: float) -> Array:
        if not step or not v.any():
            return v.copy()
        multipliers, step = self._multipliers(v, step)
        totals = self._totals(multipliers)
        return v * (totals / (step + totals))

    def _totals(self, multipliers: Array) -> Array:
        return np.bincount(self.sets.members, multipliers[self.sets.holder])

    def _multipliers(self, v: Array, step: float) -> tuple[Array, float]:
        """With the step, in units where the largest entry and the largest weight are 1."""
        sets, unit, heaviest = self.sets, np.abs(v).max(), self.weights.max()
        sizes, weights, step = np.abs(v) / unit, self.weights / heaviest, float(step * heaviest / unit)
        sizes[sizes < 1e-100] = 0.0
        multipliers = np.zeros(len(sets))
        for _ in range(_MOST_ROUNDS):
            if sweep_multipliers(sets.starts, sets.members, weights, sizes, step, multipliers, _SWEEPS) <= _SETTLED:
                break
            multipliers, gain = self._newton(sizes, weights, step, multipliers)
            if gain <= EPS**2:
                break
        return multipliers, step

    def _newton(self, sizes: Array, weights: Array, step: float, multipliers: Array) -> tuple[Array, float]:
        """A projected step in the positive multipliers, and the relative gain that it promised."""
        from scipy.sparse.linalg import spsolve

        active, used = np.flatnonzero(multipliers), sizes > 0
        rows, own, costs = self.incidence[active][:, used], multipliers[active], weights[active] ** 2
        reach = step + own @ rows
        squares = (sizes[used] / reach) ** 2
        descent, hessian = rows @ squares - costs, rows.multiply(2 * squares / reach) @ rows.T
        scales = 1 / np.sqrt(hessian.diagonal())
        scaled = hessian.multiply(scales).multiply(scales[:, None]) + 1e-12 * sp.eye_array(len(own))
        move = scales * spsolve(scaled.tocsc(), scales * descent)
        # Where groups depend on each other the step is huge, and only its first stretch helps.
        first = float(np.min(-own[move < 0] / move[move < 0], initial=1.0))
        for length in [*np.geomspace(1.0, first, 1 if first == 1 else 8), first / 2, first / 8]:
            trial = np.maximum(own + length * move, 0.0)
            shift, after = (trial - own) @ rows, step + trial @ rows
            if after.all() and inner(costs, trial - own) <= inner(squares * shift, reach / after):
                multipliers[active] = trial
                break
        return multipliers, inner(descent, move) / inner(costs, own)

    def _unfolded(self) -> tuple[IndexSets, Any]:
        """The groups over the parts, and the matrix that adds the parts up."""
        sets, parts = self.sets, np.arange(len(self.sets.members))
        return IndexSets(sets.starts, parts, sets.parent), sp.csr_array((np.ones(len(parts)), (sets.members, parts)))

    def write(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        disjoint, adding = self._unfolded()
        parts = program.unknowns(adding.shape[1])
        program.add_norms(parts, disjoint, weight * self.weights, 2)
        program.add_kinks(adding @ parts - x, -np.inf, np.inf)

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        import cvxpy as cp

        disjoint, adding = self._unfolded()
        parts = cp.Variable(adding.shape[1])
        value, cones = norms_to_cvxpy(parts, disjoint, self.weights, 2)
        return value, [*cones, adding @ parts == x]
