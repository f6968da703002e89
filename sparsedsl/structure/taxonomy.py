"""A tree whose leaves are classes, and how closely it relates them."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, needing, plain, some
from ..options import is_position, non_negative
from ..size_limits import check_size
from ..storage.labels import is_count, order_of
from .hierarchy import Hierarchy

_PAIRS_AT_ONCE = 1 << 20


class Taxonomy:
    """`classes` are sorted, and row i of `paths` lists the nodes from a root down to class i, then -1.

    A class that an inner node holds, or that shares its node with others, is a leaf of its own under that node.
    """

    def __init__(self, tree: Any) -> None:
        if not isinstance(tree, nx.Graph):
            raise ModelError(
                f"A taxonomy is a networkx DiGraph with edges from parent to child, not a {type(tree).__name__}. "
                "taxonomy_tree builds one from each class's ranks."
            )
        graph = Hierarchy(tree)
        if shared := [graph.nodes[node] for node in np.flatnonzero(graph.parent_counts > 1)]:
            raise ModelError(f"A taxonomy must be a tree, but these have several parents: {some(shared)}. Keep one.")
        parents = np.full(len(graph.nodes), -1)
        parents[graph.children] = np.repeat(np.arange(len(parents)), np.diff(graph.starts))
        members = graph.members or [(node,) * int(leaf) for node, leaf in zip(graph.nodes, graph.is_leaf, strict=True)]
        depths, above = [0] * (len(parents) + 1), parents.tolist()
        for node in graph.order[::-1].tolist():
            depths[node] = depths[above[node]] + 1
        what = f"A table of the paths in a taxonomy {max(depths):,} deep"
        check_size("memory", 48 * sum(map(len, members)) * max(depths), what, "Merge some of its levels")
        routes: dict[Any, list[int]] = {}
        for node, own in enumerate(members):
            for member in map(plain, own):
                if member in routes:
                    raise ModelError(f"The taxonomy holds the class {member!r} twice. Give each class one place.")
                route = [node] if graph.is_leaf[node] and len(own) == 1 else [len(parents) + len(routes), node]
                while parents[route[-1]] >= 0:
                    route.append(parents[route[-1]])
                routes[member] = route[::-1]
        try:
            self.classes = sorted(routes)
        except TypeError:
            raise ModelError(f"The classes must be of one sortable type, but they are {some(routes)}.") from None
        names = graph.variable_names
        is_named = not is_count(names) and len(names) == len(self.classes) and is_count(self.classes)
        self.names = list(names) if is_named else None  # of the classes, if a builder numbered them
        self.lengths = np.array([len(routes[label]) for label in self.classes])
        self.paths = np.full((len(routes), self.lengths.max()), -1)
        for path, label in zip(self.paths, self.classes, strict=True):
            path[: len(routes[label])] = routes[label]

    def positions(self, labels: Array) -> Array:
        """The rows of some distinct labels. Leaves that are numbers may also count the sorted labels."""
        if self.names is not None and not set(self.names).isdisjoint(given := labels.tolist()):
            order = order_of(self.names, given, "The taxonomy", "the classes")
            return np.arange(len(given)) if order is None else order
        row = {label: number for number, label in enumerate(self.classes)}
        if not (unknown := [label for label in labels.tolist() if label not in row]):
            return np.array([row[label] for label in labels.tolist()])
        if all(map(is_position, self.classes)) and self.classes == list(range(len(labels))):
            return np.argsort(np.argsort(labels))
        raise ModelError(
            f"The taxonomy has no leaf for the classes {some(unknown)}. Its {len(row)} leaves are {some(row)}. "
            f"Name them by the labels, or number them from 0 to {len(labels) - 1} in the labels' sorted order."
        )

    def shared_counts(self) -> Iterator[tuple[slice, Array]]:
        """For each pair of classes, how many nodes lie on both their paths. It yields a few rows at a time."""
        rows, depths = np.nonzero(self.paths >= 0)
        on_path = sp.csr_array((np.ones(len(rows)), (rows, self.paths[rows, depths])))
        holders, height = on_path.T.tocsr(), max(1, _PAIRS_AT_ONCE // len(self.paths))
        for top in range(0, len(self.paths), height):
            yield slice(top, top + height), (on_path[top : top + height] @ holders).toarray()

    def ancestor_heights(self, first: Array, second: Array) -> Array:
        """The most edges from the lowest common ancestor down to a leaf. A forest's trees meet above its roots."""
        rows, depths = np.nonzero(self.paths >= 0)
        heights = np.zeros(self.paths.max() + 1)
        np.maximum.at(heights, self.paths[rows, depths], self.lengths[rows] - 1 - depths)
        found = np.full(np.broadcast(first, second).shape, float(self.lengths.max()))
        for nodes in self.paths.T:
            found = np.where((nodes[first] == nodes[second]) & (nodes[first] >= 0), heights[nodes[first]], found)
        return found


def semantic_relatedness(tree: nx.DiGraph, kappa: float) -> Any:
    """`exp(-kappa * (1 - D))` for each pair of classes (Zhao, Fei-Fei and Xing 2011).

    D is the number of nodes that the two classes' paths from the root share, over the longer path's length. Both
    count the root and the leaf. Rows follow the leaves' sorted `members`, else their sorted names. For a tree that was
    built from a frame with labels, the result is a pandas frame with those labels.
    """
    decay, taxonomy = non_negative("kappa", kappa), Taxonomy(tree)
    k, lengths = len(taxonomy.classes), taxonomy.lengths
    check_size("memory", 8 * k**2, f"A matrix over {k:,} classes", "Use GroupNorm(tree, axis=1), which needs none")
    related = np.empty((k, k))
    for rows, shared in taxonomy.shared_counts():
        distances = 1 - shared / np.maximum.outer(lengths[rows], lengths)
        related[rows] = np.exp(-np.where(distances > 0, decay, 0.0) * distances)
    if taxonomy.names is None:
        return related
    with needing("pandas"):
        import pandas
    return pandas.DataFrame(related, taxonomy.names, taxonomy.names, copy=False)
