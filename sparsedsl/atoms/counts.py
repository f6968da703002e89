"""Counts of what is non-zero. They are not convex, and only the greedy solvers take a bound on one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..errors import ModelError, counted
from ..kernels.forests import connect
from ..structure.edges import Edges
from ..structure.forest import Forest, as_forest
from .base import Atom, Conic
from .group_norms import GroupNorms


class Count(Atom):
    """The number of non-zero entries. A subclass counts in other ways, from which *units* are non-zero."""

    @property
    def reach(self) -> Array | slice:
        """The units that it counts."""
        return slice(None)

    def units(self, x: Array) -> Array:
        """A matrix with one row a unit."""
        return x.reshape(-1, 1)

    def of(self, used: Array) -> float:
        """The count, from a flag for each unit."""
        return float(np.count_nonzero(used))

    def value(self, x: Array) -> float:
        return self.of(np.count_nonzero(self.units(x), axis=1) > 0)

    def describe(self, most: str) -> str:
        return f"at most {most} non-zero entries"

    def to_cvxpy(self, x: Any, shape: Shape) -> Conic:
        raise ModelError("A count is not convex, so cvxpy cannot take this model. Use solver='auto'.")


@dataclass(frozen=True, eq=False)
class GroupCount(Count):
    """The number of groups of `size` rows that hold a non-zero entry."""

    groups: GroupNorms
    size: int

    @property
    def reach(self) -> Array:
        return self.groups.sets.members

    def units(self, x: Array) -> Array:
        return x.reshape(self.size, -1)

    def of(self, used: Array) -> float:
        sets = self.groups.sets
        return float(np.count_nonzero(sets.totals(np.bincount(sets.holder, used[sets.members], len(sets)))))

    @cached_property
    def nesting(self) -> tuple[Forest, Array] | None:
        """The groups' forest and each one's node in it, unless they overlap."""
        return as_forest(self.groups.sets, self.size)

    @property
    def is_disjoint(self) -> bool:
        return self.nesting is not None and bool(self.nesting[0].parent.max() < 0)

    def describe(self, most: str) -> str:
        kind = "overlapping" if self.nesting is None else "disjoint" if self.is_disjoint else "nested"
        return f"at most {most} non-zero of {counted(len(self.groups.sets), f'{kind} group')}"


@dataclass(frozen=True, eq=False)
class GraphCount(Count):
    """The number of non-zero rows if they form at most `components` connected pieces, and else inf."""

    edges: Edges
    components: int

    def units(self, x: Array) -> Array:
        return x.reshape(self.edges.size, -1)

    def pieces(self, used: Array) -> Array:
        """For each node, the first node of its piece among the flagged ones."""
        (tails, heads), first = self.edges.ends, np.arange(self.edges.size)
        inside = used[tails] & used[heads]
        connect(first, tails[inside], heads[inside])
        return first

    def of(self, used: Array) -> float:
        is_allowed = len(np.unique(self.pieces(used)[used])) <= self.components
        return float(np.count_nonzero(used)) if is_allowed else np.inf

    def describe(self, most: str) -> str:
        graph = f"a graph with {counted(len(self.edges), 'edge')}"
        return f"at most {most} non-zero nodes, in at most {counted(self.components, 'piece')} of {graph}"
