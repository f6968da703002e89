"""How much of a sparse matrix's factor fills in, foreseen in about linear time."""

from typing import Any

import numpy as np
import scipy.sparse as sp

_HUBS = 2000


def dense_core(matrix: Any) -> int:
    """About how many rows of a symmetric matrix's factor are dense, whatever the order of elimination.

    That is the size of a cut through its graph: a level of a breadth-first search, or one node for each cycle. It is
    small for trees and images, and a large share of all nodes for a random graph. The nodes with the most neighbours,
    such as an intercept, are left out, since they go last and shorten every path.
    """
    from scipy.sparse.csgraph import connected_components, shortest_path

    listed = matrix.tocoo()
    tails, heads = listed.row.astype(np.int32), listed.col.astype(np.int32)
    if (width := int(np.abs(tails - heads).max(initial=0))) <= _HUBS:
        return width
    degrees = np.bincount(tails, minlength=matrix.shape[0])
    is_hub = degrees > np.partition(degrees, -_HUBS)[-_HUBS]
    kept = (tails < heads) & ~is_hub[tails] & ~is_hub[heads]
    graph = sp.csr_array((np.ones(np.count_nonzero(kept)), (tails[kept], heads[kept])), matrix.shape)
    labels = connected_components(graph, directed=False)[1]
    inside = labels == np.bincount(labels).argmax()
    nodes = np.flatnonzero(inside)
    cycles = int(np.count_nonzero(inside[tails[kept]])) - len(nodes) + 1
    depths = shortest_path(graph, directed=False, unweighted=True, indices=nodes[degrees[nodes].argmin()])
    return min(cycles, int(np.bincount(depths[nodes].astype(np.int64)).max()))
