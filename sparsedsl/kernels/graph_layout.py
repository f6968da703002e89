"""Renumbering a graph's nodes and edges so that kernels run through it quickly."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import kernel

# Unsigned indices spare numba's test for negative ones, and narrow ones stay in the cache.
Index = np.uint32
_BLOCK = 1024
_COLOURS = 32


class Arcs(NamedTuple):
    """Each edge in both directions, sorted by the node that the arc leaves."""

    first: Array  # of each node, then the number of arcs
    target: Array
    reverse: Array
    of_edge: Array  # the arc from the edge's tail to its head


class Layout(NamedTuple):
    """Nodes are in breadth-first order, which keeps neighbours close in memory, and are split evenly into parts."""

    nodes: Array  # the caller's number for each node
    edges: Array  # and for each edge
    tails: Array
    heads: Array
    part_starts: list[int]  # where the edges inside each part start, then where those between parts do
    arcs: Arcs
    is_forest: bool


def lay_out(n_nodes: int, tails: Array, heads: Array, parts: int) -> Layout:
    if max(n_nodes, 2 * len(tails)) >= 2**31 - 2:
        raise ValueError("A graph must have fewer than 2**31 nodes and 2**30 edges.")
    tails, heads = tails.astype(Index), heads.astype(Index)
    first, target, _, _ = _list_arcs(int(n_nodes), tails, heads)
    nodes, rank, components = _breadth_first(first, target)
    edges, tails, heads, part_starts = _order_edges(rank, tails, heads, parts)
    arcs = Arcs(*_list_arcs(int(n_nodes), tails, heads))
    return Layout(nodes, edges, tails, heads, part_starts.tolist(), arcs, len(edges) == n_nodes - components)


@kernel
def _list_arcs(n_nodes: int, tails: Array, heads: Array) -> tuple[Array, Array, Array, Array]:
    first = np.zeros(n_nodes + 2, Index)
    for edge in range(len(tails)):
        first[tails[edge] + 2] += 1
        first[heads[edge] + 2] += 1
    for node in range(n_nodes):
        first[node + 2] += first[node + 1]
    target, reverse = np.empty(2 * len(tails), Index), np.empty(2 * len(tails), Index)
    of_edge, free = np.empty(len(tails), Index), first[1:]
    for edge in range(len(tails)):
        tail, head = tails[edge], heads[edge]
        forward = of_edge[edge] = free[tail]
        free[tail] += 1
        backward = free[head]
        free[head] += 1
        target[forward], target[backward] = head, tail
        reverse[forward], reverse[backward] = backward, forward
    return first[:-1], target, reverse, of_edge


@kernel
def _breadth_first(first: Array, target: Array) -> tuple[Array, Array, int]:
    """The nodes in order, each node's place in it, and the number of components."""
    size = len(first) - 1
    nodes, rank, seen = np.empty(size + 1, Index), np.empty(size, Index), np.zeros(size, np.bool_)
    end = root = components = 0
    for read in range(size):
        if read == end:
            while seen[root]:
                root += 1
            nodes[end], seen[root] = root, True
            components += 1
            end += 1
        node = nodes[read]
        rank[node] = read
        for arc in range(first[node], first[node + 1]):
            other = nodes[end] = target[arc]
            end += not seen[other]
            seen[other] = True
    return nodes[:size], rank, components


@kernel
def _order_edges(rank: Array, tails: Array, heads: Array, parts: int) -> tuple[Array, Array, Array, Array]:
    """Sort edges by part, block of nodes and colour. Return their old numbers, new ends, and the parts' starts.

    Edges of one colour share no node, so the processor can overlap their updates.
    """
    blocks_per_part = len(rank) // (parts * _BLOCK) + 1
    n_blocks = parts * blocks_per_part
    part_of = (np.arange(n_blocks) // blocks_per_part).astype(Index)
    used, keys = np.zeros(len(rank), np.int64), np.empty(len(tails), Index)
    starts = np.zeros((n_blocks + 1) * _COLOURS + 1, np.int64)
    for edge in range(len(tails)):
        tail, head = rank[tails[edge]], rank[heads[edge]]
        taken = used[tail] | used[head]
        colour = 0
        while colour < _COLOURS - 1 and taken >> colour & 1:  # a hub's spare edges share the last colour
            colour += 1
        used[tail] |= 1 << colour
        used[head] |= 1 << colour
        low, high = min(tail, head) // _BLOCK, max(tail, head) // _BLOCK
        keys[edge] = (low if part_of[low] == part_of[high] else n_blocks) * _COLOURS + colour
        starts[keys[edge] + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    part_starts = starts[:: blocks_per_part * _COLOURS][: parts + 1].copy()
    edges, new_tails, new_heads = np.empty_like(tails), np.empty_like(tails), np.empty_like(tails)
    for edge in range(len(tails)):
        place = starts[keys[edge]]
        starts[keys[edge]] += 1
        edges[place], new_tails[place], new_heads[place] = edge, rank[tails[edge]], rank[heads[edge]]
    return edges, new_tails, new_heads, part_starts
