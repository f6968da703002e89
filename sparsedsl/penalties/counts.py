"""Counts of non-zero entries, groups and nodes, for `<=` constraints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..atoms import GroupNorms
from ..atoms.base import Atom
from ..atoms.counts import Count, GraphCount, GroupCount
from ..errors import ModelError, counted
from ..language.expressions import Expression
from ..language.penalty import Penalty, refuse_expression
from ..options import is_position
from ..structure.axis import Domain, axis_of
from ..structure.graphs import read_graph
from ..structure.groups import matched, read_groups


class L0(Penalty):
    """The number of non-zero entries, for a constraint `L0() <= k`."""

    notation = "|<x>|_0", r"\left\|<x>\right\|_0"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [Count()]


class GroupL0(Penalty):
    """The number of groups that hold a non-zero entry, for a constraint `GroupL0(groups) <= k`.

    `groups` is as for `GroupNorm`, and indexes the rows of a matrix. A non-zero variable counts every group that it is
    in: on a tree, its node and all the ancestors. Weights are ignored, and a variable in no group is not counted.
    """

    notation = "#{g: <x>[g] != 0}", r"\#\left\{g : <x>_g \ne 0\right\}"

    def __init__(self, groups: Any, x: Expression | None = None) -> None:
        refuse_expression(groups, "GroupL0(groups, x)")
        super().__init__(x)
        self._groups = read_groups(groups)

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis = axis_of(domain, 0, "GroupL0")
        groups = matched(self._groups, axis, False)
        weights = np.ones(len(groups.sets))
        norms = GroupNorms(groups.sets, weights, axis=0, joint=True, names=groups.names, order=groups.source)
        return [GroupCount(norms, axis.size)]


class GraphL0(Penalty):
    """For a constraint `GraphL0(graph) <= k`: at most k non-zero variables, in at most `components` connected pieces.

    Its value is their number, or inf if they form more pieces. `graph` is as for `Fused`, and indexes the rows of a
    matrix. Weights are ignored.
    """

    def __init__(self, graph: Any, x: Expression | None = None, *, components: int = 1) -> None:
        refuse_expression(graph, "GraphL0(graph, x)")
        super().__init__(x)
        if not is_position(components) or components < 1:
            raise ModelError(f"components must be a whole number of at least 1, not {components!r}.")
        self._graph, self._components = read_graph(graph, None), int(components)
        pieces = counted(self._components, "piece")
        self.notation = f"|<x>|_0 in {pieces}", rf"\left\|<x>\right\|_0 \text{{ in {pieces}}}"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [GraphCount(self._graph.match(axis_of(domain, 0, "GraphL0"))[0], self._components)]
