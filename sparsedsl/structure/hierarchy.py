"""A snapshot of a networkx tree, forest or DAG, in arrays."""

from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from typing import Any

import networkx as nx
import numpy as np

from ..arrays import Array, offsets
from ..errors import ModelError, plain
from ..kernels.forests import parents_first
from ..storage.reading import as_plain
from .built import recorded
from .index_sets import IndexSets, check_listing


class Hierarchy:
    """Nodes are numbered in the order of `graph.nodes`, and `order` lists children before their parents."""

    variable_names: tuple[Any, ...] = ()  # a penalty from an earlier release is pickled without them

    def __init__(self, graph: Any) -> None:
        if not graph.is_directed():
            raise ModelError(
                "Groups need a directed graph, with edges from parent to child. Orient a tree with "
                "nx.bfs_tree(graph, root), or pass list(nx.connected_components(graph))."
            )
        if not len(graph):
            raise ModelError("The graph has no nodes, so it defines no groups.")
        self.nodes: list[Any] = list(graph)
        self.size, self.variable_names = recorded(graph)
        number = dict(zip(self.nodes, range(len(self.nodes)), strict=True))
        successors = dict(graph.adjacency())
        children = list(map(successors.__getitem__, self.nodes))
        self.starts = offsets(np.fromiter(map(len, children), np.int64, len(children)))
        self.children = np.fromiter(map(number.__getitem__, chain.from_iterable(children)), np.int64)
        self.is_leaf = np.diff(self.starts) == 0
        self.parent_counts = np.bincount(self.children, minlength=len(self.nodes))
        self.order = self._children_first(graph)
        self.keys = np.array(self.nodes) if set(map(type, self.nodes)) <= {int, np.int64} else self.nodes
        attributes = list(map(itemgetter(1), graph.nodes(data=True)))
        used = set().union(*filter(None, attributes))
        self.weights = [data.get("weight", 1.0) for data in attributes] if "weight" in used else None
        self.members = self._read_members(attributes) if "members" in used else None

    def _children_first(self, graph: Any) -> Array:
        order = np.empty(len(self.nodes), np.int64)
        if parents_first(self.starts, self.children, self.parent_counts.copy(), order) < len(order):
            cycle = [repr(plain(edge[0])) for edge in nx.find_cycle(graph)]
            raise ModelError(
                f"The graph has a cycle: {' -> '.join([*cycle[:8], '...' if len(cycle) > 8 else cycle[0]])}. "
                "Edges must run from parent to child only; remove the one that points back."
            )
        return order[::-1].copy()

    def _read_members(self, attributes: list[dict[str, Any]]) -> list[tuple[Any, ...]]:
        given = (as_plain(data.get("members", ()), "members") for data in attributes)
        members = [tuple(m) if isinstance(m, Iterable) and not isinstance(m, str) else (m,) for m in given]
        for leaf in np.flatnonzero(self.is_leaf).tolist():
            if not members[leaf]:
                raise ModelError(
                    f"The leaf {plain(self.nodes[leaf])!r} holds no variable. Once any node has a `members` attribute, "
                    "only that says what a node holds. Give this leaf members, or remove it."
                )
        return members

    def index_sets(self, holder: Array, positions: Array) -> tuple[IndexSets, Array]:
        """The non-empty groups and their nodes, given that node `holder[i]` holds variable `positions[i]`."""
        if self.parent_counts.max() > 1 or np.bincount(positions, minlength=1).max() > 1:
            return self._listed(holder, positions)
        count = len(self.nodes)
        rank = np.empty(count, np.int64)
        rank[self.order] = np.arange(count)
        parent = np.full(count, -1)
        parent[rank[self.children]] = np.repeat(rank, np.diff(self.starts))
        own = np.bincount(rank[holder], minlength=count)
        sets = IndexSets(offsets(own), positions[np.argsort(rank[holder], kind="stable")], parent)
        if sets.sizes.all():
            return sets, self.order
        keep = sets.sizes > 0
        number = np.append(np.cumsum(keep) - 1, -1)
        return IndexSets(offsets(own[keep]), sets.members, number[parent[keep]]), self.order[keep]

    def _least_members(self, holder: Array, positions: Array) -> int:
        """Those of a tree that keeps one parent for each node, and one holder for each variable."""
        parent = np.full(len(self.nodes), -1)
        parent[self.children] = np.repeat(np.arange(len(parent)), np.diff(self.starts))
        own = holder[np.unique(positions, return_index=True)[1]]
        sizes, parents = np.bincount(own, minlength=len(parent) + 1).tolist(), parent.tolist()
        for node in self.order.tolist():
            sizes[parents[node]] += sizes[node]
        return sum(sizes[:-1])

    def _listed(self, holder: Array, positions: Array) -> tuple[IndexSets, Array]:
        """A variable that is reached along two paths must count once, so each group is spelled out."""
        _check_listing(self._least_members(holder, positions))
        held, count = [set[int]() for _ in self.nodes], 0
        for node, position in zip(holder.tolist(), positions.tolist(), strict=True):
            held[node].add(position)
        for node in self.order.tolist():
            held[node].update(*(held[child] for child in self.children[self.starts[node] : self.starts[node + 1]]))
            _check_listing(count := count + len(held[node]))
        sizes = np.array([len(members) for members in held])
        members = np.fromiter(chain.from_iterable(map(sorted, held)), np.int64)
        return IndexSets.listed(sizes[sizes > 0], members), np.flatnonzero(sizes)


def _check_listing(members: int) -> None:
    check_listing(members, "Listing the groups of a DAG", "Give each node one parent, and each variable one node")
