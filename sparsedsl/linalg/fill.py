"""How much of a sparse matrix's Cholesky factor fills in, found without the factor."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..kernels.normal_equations import count_columns

MOST_SPARSE_FILL = 20_000_000
MOST_SPARSE_FLOPS = 1e9  # about a second, which nothing can interrupt
_HUBS = 2000


def factor_size(matrix: Any, hubs: Array | None = None) -> tuple[float, float]:
    """About its entries and its arithmetic, or inf past `MOST_SPARSE_FILL` entries.

    The order is COLAMD's. Minimum degree gives about half the arithmetic, but takes seconds on a random graph.
    The `hubs`, such as an intercept, have very many neighbours. They would slow the ordering, and go last anyway.
    """
    from scipy.sparse.linalg import spilu

    matrix, size = sp.csr_array(matrix), matrix.shape[0]
    hubs = np.flatnonzero(np.diff(matrix.indptr) > 30 + 10 * np.sqrt(size)) if hubs is None else hubs
    order = np.delete(np.arange(size), hubs)
    if len(order):
        part = matrix[order][:, order] if len(hubs) else matrix
        # Under so large a diagonal an incomplete factor drops everything, and only its ordering costs anything.
        faint = sp.csc_array((np.full(part.nnz, 1e-30), part.indices, part.indptr), part.shape) + sp.eye_array(
            len(order)
        )
        faint.indices, faint.indptr = faint.indices.astype(np.int32), faint.indptr.astype(np.int32)
        found = spilu(
            faint.tocsc(), 0.5, 1, permc_spec="COLAMD", relax=1, panel_size=1, options={"SymmetricMode": True}
        )
        order = order[np.argsort(found.perm_c)]
    order = np.r_[order, hubs]
    ordered, (counts, parents, marks) = matrix[order][:, order], np.zeros((3, size), np.int64)
    starts, columns = ordered.indptr.astype(np.int64), ordered.indices.astype(np.int64)
    if not count_columns(starts, columns, counts, parents, marks, MOST_SPARSE_FILL):
        return np.inf, np.inf
    return float(counts.sum() / 1.5 + size), float(np.square(counts, dtype=float).sum() / 2)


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
