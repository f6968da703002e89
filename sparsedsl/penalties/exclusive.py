"""The exclusive lasso."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..atoms import Composed, GroupNorms, IndexSets
from ..atoms.base import Atom
from ..atoms.opaque import Opaque
from ..atoms.program import Program, Rows
from ..language.expressions import Expression
from ..language.linear_maps import Gather
from ..language.penalty import Penalty, refuse_expression
from ..options import checked_choice
from ..structure.axis import Domain, axis_of
from ..structure.groups import matched, read_groups
from .options import checked_axis


class ExclusiveLasso(Penalty):
    """The sum over groups of (the sum of abs(x[group]))^2 / 2, under which a group's members compete.

    `groups` is as for `GroupNorm`. On a matrix, `axis` is the one that the groups index, and each slice is summed.
    """

    def __init__(self, groups: Any, x: Expression | None = None, *, axis: int = 0, missing: str = "raise") -> None:
        refuse_expression(groups, "ExclusiveLasso(groups, x)")
        super().__init__(x)
        self._groups, self._axis = read_groups(groups), checked_axis(axis)
        self._drop = checked_choice("missing", missing, ("raise", "drop")) == "drop"
        index, over = ("j,g", "g,j") if axis else ("g", "g")
        self.notation = (
            f"sum_{over} |<x>[{index}]|_1^2 / 2",
            rf"\tfrac12 \sum_{{{over}}} \left\|<x>_{{{index}}}\right\|_1^2",
        )

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis = axis_of(domain, self._axis, "ExclusiveLasso")
        groups = matched(self._groups, axis, self._drop)
        if not len(groups.sets):
            return []
        sets = groups.sets.in_full()
        by_size = np.argsort(sets.sizes, kind="stable")
        members = sets.members[np.argsort(sets.sizes[sets.holder], kind="stable")]
        positions = np.arange(domain.size).reshape(domain.shape)
        picked = (positions.T if self._axis else positions).reshape(axis.size, -1)[members]
        runs = IndexSets.listed(sets.sizes[by_size], np.arange(len(members)))
        sums = GroupNorms(runs, np.ones(len(runs)), ord=1, axis=0, names=groups.names, order=groups.source[by_size])
        inner = Opaque(SquaredSums(sums), "ExclusiveLasso")
        return [Composed(inner, Gather(picked.ravel(), domain.size).matrix, picked.shape)]


class SquaredSums(Penalty):
    """The exclusive lasso on each column of a matrix, for `groups` that are consecutive runs, shortest first."""

    def __init__(self, groups: GroupNorms) -> None:
        self.groups = groups
        self._sizes, counts = np.unique(groups.sets.sizes, return_counts=True)
        self._starts = offsets(self._sizes * counts)

    def _tables(self, x: Array) -> Iterator[Array]:
        """For each size of group, a view with the axes group, member and column."""
        for i, size in enumerate(self._sizes):
            yield x[self._starts[i] : self._starts[i + 1]].reshape(-1, size, x.shape[1])

    def _reduced(self, operation: np.ufunc, x: Array) -> float:
        return float(np.sum(operation.reduceat(np.abs(x), self.groups.sets.starts[:-1]) ** 2)) / 2

    def value(self, x: Array) -> float:
        return self._reduced(np.add, x)

    def conjugate(self, v: Array) -> float:
        return self._reduced(np.maximum, v)

    def prox(self, v: Array, step: float) -> Array:
        """A soft threshold. Were m members to survive it would be step * their sum / (1 + step * m): the most holds."""
        sizes = np.abs(v, order="C")
        for table in self._tables(sizes):
            shares = step / (1 + step * np.arange(1, table.shape[1] + 1))
            table -= np.max(np.cumsum(np.sort(table, axis=1)[:, ::-1], axis=1) * shares[:, None], axis=1, keepdims=True)
        return np.sign(v) * np.maximum(sizes, 0.0)

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        sets = self.groups.sets
        adding = sp.kron(Gather(sets.holder, len(sets)).matrix.T, sp.eye_array(shape[1]), format="csr")
        program.add_kinks(adding @ program.above_magnitudes(x), -np.inf, np.inf, 1 / weight)

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        sets = self.groups.sets
        return cp.sum(cp.square(Gather(sets.holder, len(sets)).matrix.T @ cp.abs(x))) / 2
