"""How much of a sparse matrix's Cholesky factor fills in, found without the factor."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..kernels.minimum_degree import eliminate

MOST_SPARSE_FILL = 20_000_000
MOST_SPARSE_FLOPS = 1e9  # about a second, which nothing can interrupt
_HUBS = 2000


class Elimination(NamedTuple):
    """The fronts of B' B's factor, each after its children. The last holds the columns with very many entries."""

    of_rows: Array  # each one's front
    of_columns: Array
    parents: Array
    own: Array  # how many columns each front eliminates
    others: Array  # and how many later ones they reach, without those of the last
    entries: float
    flops: float


def elimination(matrix: Any) -> Elimination | None:
    """For the pattern of a sparse B. None past `MOST_SPARSE_FILL` entries."""
    matrix, (height, width) = sp.csr_array(matrix), matrix.shape
    by_columns = sp.csr_array((np.ones(len(matrix.indices), bool), matrix.indices, matrix.indptr), matrix.shape).tocsc()
    arrays = [own.astype(np.int64) for own in (matrix.indptr, matrix.indices, by_columns.indptr, by_columns.indices)]
    is_hub, out = np.diff(by_columns.indptr) > 100 + 10 * np.sqrt(height), np.full((4, height + width), -1)
    if (count := eliminate(arrays[0], arrays[1], arrays[2], arrays[3], 1 - is_hub, float(MOST_SPARSE_FILL), out)) < 0:
        return None
    absorbers, of_columns = np.where(out[:2] < 0, count, out[:2])
    own, others = np.r_[out[2, :count], hubs := np.count_nonzero(is_hub)], np.r_[out[3, :count], 0]
    reach = 1.0 * others + hubs * (np.arange(count + 1) < count)
    if (entries := float(own @ (reach + (own + 1) / 2))) > MOST_SPARSE_FILL:
        return None
    flops = float(np.sum((reach + own) ** 3 - reach**3) / 3)
    parents = np.r_[absorbers[height : height + count], count]
    return Elimination(absorbers[:height], of_columns[:width], parents, own, others, entries, flops)


def factor_size(matrix: Any) -> tuple[float, float]:
    """The entries and the arithmetic of B' B's factor, or inf past `MOST_SPARSE_FILL` entries."""
    found = elimination(matrix)
    return (np.inf, np.inf) if found is None else (found.entries, found.flops)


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
