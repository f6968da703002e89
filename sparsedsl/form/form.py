"""The normal form: loss(design @ x + offset) + penalty(x) + the sum of couplings g(matrix @ x + offset)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import EPS, Array, offsets
from ..language.data_term import DataTerm
from ..storage.design import Design
from ..storage.in_memory import DenseDesign
from .face import pairs_of
from .limit import Limit
from .regulariser import Placed, Regulariser
from .stacked import Stacked

_SHORT_ROW = 60


class Coupling:
    """A penalty or a set on a linear map of the flat x. `reason` says why it is no part of the direct prox."""

    is_operator = False
    has_matrix = True  # at hand. If not, `matrix` writes it out

    def __init__(self, matrix: Any, offset: Array, penalty: Regulariser, reason: str) -> None:
        self.matrix, self.offset, self.penalty, self.reason = matrix, offset, penalty, reason

    @cached_property
    def held(self) -> Any:
        """The matrix: dense, if it is mostly full and its rows are long."""
        height, width = self.matrix.shape
        return self.matrix.toarray() if 2 * self.matrix.nnz > height * width and width > _SHORT_ROW else self.matrix

    def times(self, x: Array) -> Array:
        return self.held @ x.reshape(-1, 1)

    def argument(self, x: Array) -> Array:
        return self.times(x) + self.offset[:, None]

    def adjoint(self, dual: Array) -> Array:
        """The adjoint of `times`."""
        return self._transposed_view @ dual

    def row_squares(self, weights: Array) -> Array:
        """Each row's sum of squares, with a weight for each entry of x."""
        return self.matrix.power(2) @ weights

    def slopes(self) -> Array:
        """As the regulariser's, for each flat entry of x."""
        return self.magnitudes.T @ self.penalty.slopes()

    @cached_property
    def column_lengths(self) -> Array:
        """Roughly, for a coupling that has no matrix."""
        return np.sqrt(np.bincount(self.matrix.indices, np.square(self.matrix.data), self.matrix.shape[1]))

    @property
    def reached(self) -> Array:
        """The flat entries of x on which it depends. They may repeat."""
        return self.matrix.indices

    @cached_property
    def is_reached(self) -> Array:
        return np.bincount(self.reached, minlength=self.matrix.shape[1]) > 0

    def pairs(self) -> tuple[Array, Array, Array, Array]:
        """As `pairs_of`. A row with one entry ties it to minus itself."""
        matrix = self.matrix
        singles = np.flatnonzero(np.diff(matrix.indptr) == 1)
        singles = singles[matrix.data[matrix.indptr[singles]] != 0]
        entries = matrix.indices[matrix.indptr[singles]].astype(np.int64)
        parts = zip(pairs_of(matrix), (singles, entries, entries, np.full(len(singles), -1.0)), strict=True)
        rows, tails, heads, signs = map(np.concatenate, parts)
        return rows, tails, heads, signs

    @property
    def opaque(self) -> Sequence[Placed]:
        return self.penalty.opaque

    def on_entries(self, entries: Array) -> "Coupling":
        """For an x that has only these flat entries, the others being zero."""
        return Coupling(self.matrix[:, entries], self.offset, self.penalty, self.reason)

    @cached_property
    def _transposed_view(self) -> Any:
        return self.held.T

    @cached_property
    def transposed(self) -> Any:
        return self.matrix.T.tocsr()

    @cached_property
    def magnitudes(self) -> Any:
        return abs(self.held)

    @property
    def _has_only_norms_and_sets(self) -> bool:
        """Among its opaque atoms."""
        return all(placed.atom.is_set or placed.atom.has("dual_norm") for placed in self.opaque)

    def rounding(self, x: Array) -> float:
        """Of the value. Under a large weight it matters that a sum which should be zero is not quite."""
        if self.is_constraint or not self._has_only_norms_and_sets:
            return 0.0
        adds_up = np.diff(self.matrix.indptr) + (self.offset != 0) > 1  # the other rows are exact
        if not adds_up.any():
            return 0.0
        return EPS * self.penalty.value((adds_up * (self.magnitudes @ np.abs(x).ravel()))[:, None], ridge=False)

    @property
    def has_impossible_row(self) -> bool:
        if not (self.has_sets and self.has_matrix) or self.penalty.bounds is None:
            return False
        (lower, upper), offset = self.penalty.bounds, self.offset[:, None]
        is_missed = np.maximum(lower - offset, offset - upper) > 16 * EPS * np.abs(offset)
        return bool(is_missed.any() and is_missed[self.magnitudes @ np.ones(self.matrix.shape[1]) == 0].any())

    @property
    def is_void(self) -> bool:
        """Whether its multipliers are all zero."""
        return not self.penalty.has_prox_part and self.penalty.ridge is None

    @property
    def is_smooth(self) -> bool:
        return not self.penalty.has_prox_part

    @property
    def is_constraint(self) -> bool:
        """Whether it is bounds and nothing else."""
        if not self.has_sets:
            return False
        penalty = self.penalty
        return penalty.is_entrywise and penalty.l1 is None and penalty.ridge is None

    @property
    def has_sets(self) -> bool:
        return self.penalty.has_sets


@dataclass(frozen=True, eq=False)
class Form:
    """`ones` is the row of x whose column in the design is all ones, if there is one. `limits` bound counts."""

    design: Design
    offset: Array | None
    loss: DataTerm
    penalty: Regulariser
    couplings: Sequence[Coupling] = ()
    ones: int | None = None
    limits: Sequence[Limit] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.penalty.shape

    @cached_property
    def intercept(self) -> int | None:
        """The row `ones`, if nothing but the loss depends on it."""
        if self.ones is None or not self.penalty.free[self.ones].all():
            return None
        return None if any(self.ones in coupling.reached // self.shape[1] for coupling in self.couplings) else self.ones

    @property
    def has_operator(self) -> bool:
        """Whether the design or a coupling may only be applied."""
        return self.design.is_operator or any(coupling.is_operator for coupling in self.couplings)

    @property
    def penalties(self) -> list[Regulariser]:
        """The direct one, then each coupling's."""
        return [self.penalty, *(coupling.penalty for coupling in self.couplings)]

    @cached_property
    def effects(self) -> Array:
        """Each column's root mean square: how far a unit of its row of x moves the predictions in use."""
        used = self.loss.rows_in_use
        weights = np.ones(self.design.shape[0]) if used is None else 1.0 * used
        return np.sqrt(self.design.squares(weights / weights.sum())) if weights.any() else np.zeros(self.shape[0])

    def add_adjoints(self, gradient: Array, duals: Sequence[Array]) -> Array:
        """The same array, plus each coupling's dual as it acts on x. With no duals it stays as it is."""
        for coupling, dual in zip(self.couplings, duals, strict=False):
            gradient += coupling.adjoint(dual).reshape(gradient.shape)
        return gradient

    def predictions(self, x: Array) -> Array:
        z = self.design.times(x)
        return z if self.offset is None else z + self.offset

    def objective(self, x: Array, z: Array) -> float:
        """Sets are left out."""
        return self.loss.value(z) + self.penalty_value(x)

    def penalty_value(self, x: Array) -> float:
        coupled = sum(coupling.penalty.value(coupling.argument(x)) for coupling in self.couplings)
        return self.penalty.value(x) + coupled

    def penalty_size(self, x: Array) -> float:
        """The sum of the magnitudes of the terms in `penalty_value`."""
        return self.penalty.size(x) + sum(own.penalty.size(own.argument(x)) for own in self.couplings)

    @property
    def is_tilted(self) -> bool:
        """Whether it has a linear term."""
        return self.penalty.tilt is not None

    @cached_property
    def counted(self) -> Array:
        """Flags for the entries of x that add to a count when they are non-zero."""
        flags = np.zeros(self.shape, bool)
        for limit in self.limits:
            flags.ravel()[limit.positions[limit.count.reach]] = True
        return flags

    def on_support(self, x: Array) -> "Form":
        """The convex form in which the counted zeros of x stay zero."""
        if not self.limits:
            return self
        return replace(self, penalty=self.penalty.zero_where(self.counted & (x == 0)), limits=())

    def sets_alone(self) -> "Form":
        """The form whose optimum is 0 if this one is feasible. Its couplings are those with sets."""
        couplings = [
            Coupling(c.matrix, c.offset, c.penalty.sets_alone(), c.reason) for c in self.couplings if c.has_sets
        ]
        nothing = DenseDesign(np.zeros((0, self.shape[0])))
        return Form(nothing, None, Stacked([], self.shape[1]), self.penalty.sets_alone(), couplings)


def stacked_bounds(constraints: Sequence[Coupling]) -> tuple[Array, Array]:
    """The lower and the upper bounds, and the offsets, of all their rows."""
    bounds = np.hstack([np.broadcast_arrays(*own.penalty.bounds) for own in constraints])[:, :, 0]  # type: ignore[misc]
    return bounds, np.concatenate([own.offset for own in constraints])


def by_coupling(couplings: Sequence[Coupling], values: Array) -> list[Array]:
    """One value for each of their rows, as a column for each."""
    return [values[start:stop, None] for start, stop in pairwise(offsets([len(own.offset) for own in couplings]))]
