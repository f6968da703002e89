"""Prize-collecting Steiner forests with edges that cost 1, by the moats of Goemans and Williamson (1995).

Each cluster of nodes grows a moat until its prizes are spent. Two clusters join when their moats cover an edge.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

_COVERED = 1e-9
_WORK_PER_CALL = 300_000  # events and visits to edges, between chances for Ctrl-C


class Incidence(NamedTuple):
    """Node u meets the edges `edges[starts[u]:starts[u + 1]]`."""

    starts: Array
    edges: Array
    tails: Array
    heads: Array


class Moats(NamedTuple):
    """The moats around node u are `depth[u] + level[c] + now * rate[c]` wide, where c is its `cluster`.

    A cluster's members are linked by `following`, from the node that names it to its `last`. Event e is the covering
    of edge e, and past the edges the end of a cluster's prizes. `heap` orders the events by when they are `due`.
    """

    cluster: Array
    following: Array
    last: Array
    members: Array
    depth: Array
    level: Array
    rate: Array
    due: Array
    heap: Array
    place: Array  # of each event in the heap
    joins: Array  # flags for the edges that have joined two clusters

    @classmethod
    def start(cls, graph: Incidence, prizes: Array) -> "Moats":
        size, grows = len(prizes), prizes > 0.5  # no edge is covered before then
        due = np.r_[np.where(grows[graph.tails] | grows[graph.heads], 0.5, np.inf), np.where(grows, prizes, np.inf)]
        heap, place = np.argsort(due, kind="stable"), np.empty(len(due), np.int64)
        place[heap] = np.arange(len(due))
        lists = np.arange(size), np.full(size, -1), np.arange(size), np.ones(size, np.int64)
        widths = np.zeros(size), np.where(grows, 0.0, prizes), 1.0 * grows
        return cls(*lists, *widths, due, heap, place, np.zeros(len(graph.tails), bool))


@helper
def _schedule(due: Array, heap: Array, place: Array, event: int, time: float) -> None:
    at, due[event] = place[event], time
    while at and due[heap[(at - 1) // 2]] > time:
        heap[at] = heap[(at - 1) // 2]
        place[heap[at]] = at
        at = (at - 1) // 2
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and due[heap[child + 1]] < due[heap[child]]:
            child += 1
        if due[heap[child]] >= time:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at], place[event] = event, at


@kernel
def grow_moats(graph: Incidence, moats: Moats, growing: int, pieces: int) -> int:
    """Go on for a while, or until only `pieces` clusters grow. Return how many do."""
    cluster, following, last, members, depth, level, rate, due, heap, place, joins = moats
    starts, edges, tails, heads = graph
    ends, work = len(joins), 0
    while growing > pieces and work < _WORK_PER_CALL:
        event, work = heap[0], work + 1
        now = due[event]
        if event >= ends:
            level[event - ends], rate[event - ends], growing = level[event - ends] + now, 0.0, growing - 1
            _schedule(due, heap, place, event, np.inf)
            continue
        a, b = cluster[tails[event]], cluster[heads[event]]
        speed = 0.0 if a == b else rate[a] + rate[b]
        bare = 1.0 - depth[tails[event]] - depth[heads[event]] - level[a] - level[b] - now * speed
        if speed == 0 or bare > _COVERED * (1 + now):
            _schedule(due, heap, place, event, now + bare / speed if speed else np.inf)
            continue
        joins[event] = True
        node = -1 if speed == 2 else a if rate[a] == 0 else b
        while node >= 0:  # a spent cluster grows again, so its edges come due sooner
            for slot in range(starts[node], starts[node + 1]):
                edge, work = edges[slot], work + 1
                one, two = cluster[tails[edge]], cluster[heads[edge]]
                if one != two:
                    width = depth[tails[edge]] + depth[heads[edge]] + level[one] + level[two]
                    bare = max(1.0 - width - now * (rate[one] + rate[two]), 0.0)
                    _schedule(due, heap, place, edge, now + bare / (1 + rate[one] + rate[two]))
            node = following[node]
        if members[a] < members[b]:
            a, b = b, a
        left = (due[ends + a] - now if rate[a] else 0.0) + (due[ends + b] - now if rate[b] else 0.0)
        node, shift = b, level[b] - level[a] + now * (rate[b] - rate[a])
        while node >= 0:
            cluster[node], depth[node] = a, depth[node] + shift
            node = following[node]
        following[last[a]], last[a], members[a] = b, last[b], members[a] + members[b]
        level[a] += now * (rate[a] - 1)
        rate[a], growing = 1.0, growing - (speed == 2)
        _schedule(due, heap, place, ends + a, now + left)
        _schedule(due, heap, place, ends + b, np.inf)
    return growing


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
    end = 0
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
