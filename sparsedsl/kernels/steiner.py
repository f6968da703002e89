"""Prize-collecting Steiner forests with edges that cost 1, by the moats of Goemans and Williamson (1995).

Each cluster of nodes grows a moat until its prizes are spent. Two clusters join when their moats cover an edge.
"""

import heapq
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

_COVERED = 1e-9


class Incidence(NamedTuple):
    """Node u meets the edges `edges[starts[u]:starts[u + 1]]`."""

    starts: Array
    edges: Array
    tails: Array
    heads: Array


@kernel
def grow_moats(graph: Incidence, prizes: Array, pieces: int, joins: Array) -> None:
    """Flag in `joins` the edges that join clusters, until at most `pieces` of them still grow."""
    size = len(prizes)
    cluster, following, last = np.arange(size), np.full(size, -1), np.arange(size)  # a list of members starts at its id
    members, due = np.ones(size, np.int64), np.full(len(joins), -1.0)
    # The moats around node u are depth[u] + level[c] + now * rate[c] wide, where c is its cluster.
    depth, level, rate, spent_at = np.zeros(size), np.zeros(size), np.zeros(size), prizes.copy()
    events, growing = [(np.inf, np.int64(0))], 0  # an edge, or for a cluster's end the complement of its id
    for node in range(size):
        if prizes[node] > 0.5:  # no edge is covered before then
            rate[node], growing = 1.0, growing + 1
            heapq.heappush(events, (prizes[node], ~node))
        else:
            level[node] = prizes[node]
    for edge in range(len(joins)):
        if rate[graph.tails[edge]] + rate[graph.heads[edge]] > 0:
            due[edge] = 0.5
            heapq.heappush(events, (0.5, edge))
    while growing > pieces:
        now, edge = heapq.heappop(events)
        if edge < 0:
            if rate[~edge] > 0 and spent_at[~edge] == now:
                level[~edge], rate[~edge], growing = level[~edge] + now, 0.0, growing - 1
            continue
        tail, head = graph.tails[edge], graph.heads[edge]
        a, b = cluster[tail], cluster[head]
        speed = rate[a] + rate[b]
        if a == b or speed == 0 or due[edge] != now:
            continue
        bare = 1.0 - depth[tail] - depth[head] - level[a] - level[b] - now * speed
        if bare > _COVERED * (1 + now):
            due[edge] = now + bare / speed
            heapq.heappush(events, (due[edge], edge))
            continue
        joins[edge] = True
        node = -1 if speed == 2 else a if rate[a] == 0 else b
        while node >= 0:  # a spent cluster grows again, so its edges come due sooner
            for other in graph.edges[graph.starts[node] : graph.starts[node + 1]]:
                one, two = cluster[graph.tails[other]], cluster[graph.heads[other]]
                if one != two and one + two != a + b:
                    bare = 1.0 - depth[graph.tails[other]] - depth[graph.heads[other]] - level[one] - level[two]
                    due[other] = now + max(bare - now * (rate[one] + rate[two]), 0.0) / 2
                    heapq.heappush(events, (due[other], other))
            node = following[node]
        if members[a] < members[b]:
            a, b = b, a
        left = rate[a] * (spent_at[a] - now) + rate[b] * (spent_at[b] - now)
        node, shift = b, level[b] - level[a] + now * (rate[b] - rate[a])
        while node >= 0:
            cluster[node], depth[node] = a, depth[node] + shift
            node = following[node]
        following[last[a]], last[a], members[a] = b, last[b], members[a] + members[b]
        level[a] += now * (rate[a] - 1)
        rate[a], rate[b], spent_at[a], growing = 1.0, 0.0, now + left, growing - (speed == 2)
        heapq.heappush(events, (spent_at[a], ~a))


@helper
def _walk(graph: Incidence, joins: Array, order: Array, parent: Array, first: int) -> int:
    """Extend `order` breadth first from its node at `first`, and return its new length."""
    end = first + 1
    while first < end:
        node = order[first]
        for edge in graph.edges[graph.starts[node] : graph.starts[node + 1]]:
            other = graph.tails[edge] + graph.heads[edge] - node
            if joins[edge] and other != parent[node]:
                order[end], parent[other], end = other, node, end + 1
        first += 1
    return end


@kernel
def prune(graph: Incidence, joins: Array, seeds: Array, worth: Array) -> tuple[Array, Array, Array]:
    """In each tree of the joining edges that holds a seed, find the subtree whose prizes most exceed its cost.

    A tree is rooted at its first seed. It returns the nodes reached, parents first; each node's parent; and the top
    of the subtree that it is in, or -1. `worth` starts as the prizes, and receives each subtree's at its top.
    """
    order, parent, top = np.empty(len(worth), np.int64), np.full(len(worth), -2), np.full(len(worth), -1)
    end = np.int64(0)
    for seed in seeds:
        if parent[seed] != -2:
            continue
        first, order[end], parent[seed], best = end, seed, -1, seed
        end = _walk(graph, joins, order, parent, first)
        for place in range(end - 1, first, -1):
            worth[parent[order[place]]] += max(worth[order[place]] - 1.0, 0.0)
        for node in order[first:end]:
            best = node if worth[node] > worth[best] else best
        top[best] = best
        for node in order[first + 1 : end]:
            if top[parent[node]] >= 0 and worth[node] > 1.0:
                top[node] = best
    return order[:end], parent, top
