"""Passes over a forest held as an array of parents, in which every child comes before its parent."""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel


@kernel
def parents_first(starts: Array, children: Array, waiting: Array, order: Array) -> int:
    """Put a DAG's nodes in order, given their counts of parents. Return how many lie below no cycle."""
    count = done = 0
    for node in range(len(waiting)):
        if not waiting[node]:
            order[count], count = node, count + 1
    while done < count:
        for edge in range(starts[order[done]], starts[order[done] + 1]):
            waiting[children[edge]] -= 1
            if not waiting[children[edge]]:
                order[count], count = children[edge], count + 1
        done += 1
    return count


@kernel
def add_upwards(parent: Array, values: Array) -> None:
    """Make each row of `values` the sum over its node's subtree."""
    for node in range(len(parent)):
        if parent[node] >= 0:
            for c in range(values.shape[1]):
                values[parent[node], c] += values[node, c]


@kernel
def add_downwards(parent: Array, values: Array) -> None:
    """Make each value the sum over its node and that node's ancestors."""
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0:
            values[node] += values[parent[node]]


@kernel
def inherit(parent: Array, labels: Array) -> None:
    """Give each node whose label is negative that of its nearest labelled ancestor."""
    for node in range(len(parent) - 1, -1, -1):
        if labels[node] < 0 and parent[node] >= 0:
            labels[node] = labels[parent[node]]


@kernel
def subtree_norms(starts: Array, members: Array, parent: Array, X: Array, ord: float, out: Array) -> None:
    """Add to the zeros in out[g, c] the norm of column c of X over the rows that g and its descendants hold."""
    largest = out.copy()
    for g in range(len(parent)):
        for c in range(X.shape[1]):
            for q in range(starts[g], starts[g + 1]):
                largest[g, c] = max(largest[g, c], abs(X[members[q], c]))
            if parent[g] >= 0:
                largest[parent[g], c] = max(largest[parent[g], c], largest[g, c])
    for g in range(len(parent)):
        for c in range(X.shape[1]):
            if ord == np.inf or largest[g, c] == 0.0:
                out[g, c] = largest[g, c]
                continue
            for q in range(starts[g], starts[g + 1]):
                out[g, c] += (abs(X[members[q], c]) / largest[g, c]) ** ord  # scaled, so that no power overflows
            out[g, c] = largest[g, c] * out[g, c] ** (1 / ord)
            if parent[g] >= 0:
                out[parent[g], c] += (out[g, c] / largest[parent[g], c]) ** ord


@helper
def find(link: Array, item: int) -> int:
    """The representative of an item's set, in a union-find."""
    while link[item] != item:
        link[item] = link[link[item]]
        item = link[item]
    return item


@kernel
def connect(link: Array, tails: Array, heads: Array) -> None:
    """Turn `link`, at first 0, 1, 2, ..., into the least item of each item's connected component."""
    for edge in range(len(tails)):
        a, b = find(link, tails[edge]), find(link, heads[edge])
        link[max(a, b)] = min(a, b)
    for item in range(len(link)):
        link[item] = link[link[item]]


@kernel
def nest(order: Array, starts: Array, samples: Array, sizes: Array, state: Array, owner: Array, tree: Array) -> int:
    """Arrange sets in a forest by inclusion. Return -1, or a set that partly overlaps another.

    Sets are taken in `order`, smallest first, and each fuses the clusters that its samples touch. It contains
    those clusters exactly when their sizes add up to its own, so no set is ever listed in full. The rows of
    `state` are the union-find's links, each cluster's size and its top set. The rows of `tree` receive each
    set's parent, and the earlier set that it equals.
    """
    link, weight, top = state[0], state[1], state[2]
    for g in order:
        root = find(link, samples[starts[g]])
        if top[root] >= 0 and weight[root] == sizes[g]:
            for q in range(starts[g], starts[g + 1]):
                if find(link, samples[q]) != root:
                    return g
            tree[1, g] = top[root]
            continue
        for q in range(starts[g], starts[g + 1]):
            cluster = find(link, samples[q])
            if q > starts[g]:
                if cluster == root:
                    continue
                link[cluster] = root
                weight[root] += weight[cluster]
            if top[cluster] >= 0:
                tree[0, top[cluster]] = g
            else:
                owner[cluster] = g
        if weight[root] != sizes[g]:
            return g
        top[root] = g
    return -1
