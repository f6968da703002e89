"""Builders of trees of groups."""

from collections.abc import Iterable
from typing import Any

import networkx as nx
import numpy as np

from ..arrays import EPS, Array
from ..errors import ModelError, plain, some
from ..options import as_number
from ..size_limits import check_size
from ..storage.columns import are_constant
from ..storage.labels import as_frame, column_labels, row_index
from ..storage.reading import as_finite, as_plain, is_missing
from .built import record


def linkage_tree(Z: Any, max_height: float | None = None) -> nx.DiGraph:
    """The tree of the tree-guided group lasso (Kim and Xing 2010), from a scipy linkage of k variables.

    Leaves are 0..k-1 and inner nodes k..2k-2. With h = min(1, height / max_height), a node's weight is 1 - h times
    the product of its ancestors' h. `max_height` defaults to the root's height, which gives the root weight 0.
    """
    Z = as_finite(Z, "The linkage")
    k = len(Z) + 1 if Z.ndim else 0
    if Z.ndim != 2 or Z.shape[1] != 4 or not _joins_each_once(Z[:, :2]) or (Z[:, 2] < 0).any():
        raise ModelError("Z is not a linkage. Pass the (k - 1) x 4 result of scipy.cluster.hierarchy.linkage.")
    heights = np.r_[np.zeros(k), Z[:, 2]]
    top = heights[-1] if max_height is None else as_number(max_height)
    if top is None or (max_height is not None and not top > 0):
        raise ModelError(f"max_height must be a positive number, not {max_height!r}.")
    h = np.minimum(1, heights / top) if top > 0 else heights
    children, above = Z[:, :2].astype(int), np.ones(2 * k - 1)
    for node in range(2 * k - 2, k - 1, -1):
        above[children[node - k]] = above[node] * h[node]
    tree = record(nx.DiGraph(), k)
    for node, (weight, height) in enumerate(zip(((1 - h) * above).tolist(), heights.tolist(), strict=True)):
        tree.add_node(node, weight=weight, height=height, members=[node] if node < k else [])
    tree.add_edges_from((k + row, child) for row, pair in enumerate(children.tolist()) for child in pair)
    return tree


def _joins_each_once(pairs: Array) -> bool:
    formed = len(pairs) + 1 + np.arange(len(pairs))
    return np.array_equal(np.sort(pairs.ravel()), np.arange(pairs.size)) and bool((pairs < formed[:, None]).all())


def standard_columns(Y: Any) -> Array:
    """Y's columns, centred and of length 1, so that their products are correlations."""
    labels, values = column_labels(Y, "Y"), as_finite(Y, "Y")
    if values.ndim != 2 or len(values) < 2 or not values.shape[1]:
        raise ModelError(f"Y must be a matrix with at least two rows, not of shape {values.shape}.")
    centred = values - values[0]  # a constant column becomes exactly zero
    centred -= centred.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    constant = np.flatnonzero(are_constant(values[0], lengths / np.sqrt(len(values)), EPS))
    if len(constant):
        names = constant if labels is None else [labels[column] for column in constant]
        raise ModelError(f"A constant column has no correlation. Drop these from Y: {some(names)}.")
    return centred / lengths


def cluster_tree(Y: Any, max_height: float | None = None) -> nx.DiGraph:
    """`linkage_tree` of the average linkage of Y's columns, under the distance 1 - correlation."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    columns = standard_columns(Y)
    k = columns.shape[1]
    check_size("memory", 12 * k**2, f"Clustering {k:,} columns", "Pass a linkage of your own to linkage_tree")
    distances = squareform(columns.T @ columns, checks=False)
    np.maximum(np.subtract(1, distances, out=distances), 0, out=distances)
    tree = linkage_tree(linkage(distances, "average") if len(distances) else np.empty((0, 4)), max_height)
    return record(tree, k, column_labels(Y, "Y"))


def taxonomy_tree(paths: Any, collapse: bool = True) -> nx.DiGraph:
    """A tree from one path of ranks for each variable, root first: a list of sequences, or a data frame.

    A node is the tuple of names from the root, and variable j hangs under its last rank as the leaf j. None, NaN
    and "" are skipped. `collapse` merges a node into its only child, so that no group is penalised twice.
    """
    frame = as_frame(paths, "paths")
    given = frame.iter_rows() if frame is not None else as_plain(paths, "paths")
    rows = [as_plain(row, "paths") for row in given] if isinstance(given, Iterable) else []
    if not rows or any(isinstance(row, str) or not isinstance(row, Iterable) for row in rows):
        raise ModelError("paths must hold one sequence of ranks a variable, such as [['animal', 'cat'], ...].")
    tree = record(nx.DiGraph(), len(rows), row_index(paths))
    tree.add_nodes_from((leaf, {"members": [leaf]}) for leaf in range(len(rows)))
    for leaf, row in enumerate(rows):
        ranks = tuple(plain(rank) for rank in row if not is_missing(rank) and rank != "")
        nodes = [ranks[:depth] for depth in range(1, len(ranks) + 1)]
        tree.add_nodes_from((node, {"members": []}) for node in nodes)
        nx.add_path(tree, [*nodes, leaf])
    if collapse:
        for node in [node for node, children in tree.out_degree if children == 1]:
            (child,) = tree.successors(node)
            tree.add_edges_from([(parent, child) for parent in tree.predecessors(node)])
            tree.remove_node(node)
    return tree
