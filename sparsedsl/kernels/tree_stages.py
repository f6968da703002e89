"""The prox of a sum of norms over nested groups: each group's own prox, children first (Jenatton et al. 2011).

Every stage here has the same arrays. Block b has the groups `spans[b, 0]:spans[b, 1]`, whose weights are scaled
by `scales[b]`; its entries' owners start at `spans[b, 2]`, so that blocks can share one tree. A last, spare group
is the owner of ungrouped entries and the parent of roots. `spans[b, 3]` says that the block is one whole group.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper


class Euclidean(NamedTuple):
    """2-norms, in linear time: each group scales its subtree, so norms go up the tree and factors come down."""

    spans: Array
    scales: Array
    owner: Array
    parent: Array
    weights: Array
    work: Array

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        work, step = self.work, step * self.scales[block]
        if self.spans[block, 3]:
            threshold, norm = step * self.weights[self.spans[block, 0]], _length(v, size)
            factor = 1 - threshold / norm if norm > threshold else 0.0
            for i in range(size):
                v[i] *= factor
            return
        start, stop, at = _own_squares(self, block, size, v)
        for g in range(start, stop):
            threshold = step * self.weights[g]
            if work[g] > threshold * threshold:
                norm = np.sqrt(work[g])
                shrunk = max(norm - threshold, 0.0)
                work[self.parent[g]] += shrunk * shrunk
                work[g] = shrunk / norm
            else:
                work[g] = 0.0
        work[-1] = 1.0
        for back in range(stop - start):
            g = stop - index(1) - back
            work[g] *= work[self.parent[g]]
        for i in range(size):
            v[i] *= work[self.owner[at + index(i)]]

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        if self.spans[block, 3]:
            return self.scales[block] * self.weights[self.spans[block, 0]] * _length(v, size)
        start, stop, _ = _own_squares(self, block, size, v)
        total = 0.0
        for g in range(start, stop):
            if self.work[g] > 0.0:
                self.work[self.parent[g]] += self.work[g]
                total += self.weights[g] * np.sqrt(self.work[g])
        return total * self.scales[block]


@helper
def _length(v: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += v[i] * v[i]
    return np.sqrt(total)


@helper
def _own_squares(tree: Any, block: int, size: int, v: Array) -> Any:
    start, stop, at = tree.spans[block, 0], tree.spans[block, 1], tree.spans[block, 2]
    for g in range(start, stop):
        tree.work[g] = 0.0
    for i in range(size):
        tree.work[tree.owner[at + index(i)]] += v[i] * v[i]
    return start, stop, at


class Maximum(NamedTuple):
    """Infinity norms, in time n log n: each group caps its subtree's magnitudes at one level.

    A subtree's magnitudes are a skew heap, in which the entries that a cap has levelled are one item with a count.
    """

    spans: Array
    scales: Array
    owner: Array
    parent: Array
    weights: Array
    work: Array
    heaps: Array  # each group's top item, or -1
    items: Array  # level and count
    links: Array  # left and right child

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        start, stop, at = self.spans[block, 0], self.spans[block, 1], self.spans[block, 2]
        work, heaps, items, links = self.work, self.heaps, self.items, self.links
        spare = len(work) - 1
        for g in range(start, stop):
            work[g], heaps[g] = 0.0, -1
        for i in range(size):
            g = self.owner[at + index(i)]
            if v[i] != 0.0 and g != spare:
                items[i, 0], items[i, 1], links[i, 0], links[i, 1] = abs(v[i]), 1.0, -1, -1
                work[g] += abs(v[i])
                heaps[g] = _meld(items, links, heaps[g], i)
        for g in range(start, stop):
            budget, total = step * self.scales[block] * self.weights[g], work[g]
            work[g] = 0.0
            if total > budget:
                top = rest = heaps[g]
                mass, count, cap = 0.0, 0.0, -1.0
                while rest >= 0 and items[rest, 0] > cap:
                    mass += items[rest, 0] * items[rest, 1]
                    count += items[rest, 1]
                    cap = (mass - budget) / count
                    rest = _meld(items, links, links[rest, 0], links[rest, 1])
                work[g] = cap = max(cap, 0.0)
                items[top, 0], items[top, 1], links[top, 0], links[top, 1] = cap, count, rest, -1
                if self.parent[g] != spare:
                    work[self.parent[g]] += total - budget
                    heaps[self.parent[g]] = _meld(items, links, heaps[self.parent[g]], top)
        work[spare] = np.inf
        for back in range(stop - start):
            g = stop - index(1) - back
            work[g] = min(work[g], work[self.parent[g]])
        for i in range(size):
            cap = work[self.owner[at + index(i)]]
            v[i] = min(max(v[i], -cap), cap)

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        start, stop, at = self.spans[block, 0], self.spans[block, 1], self.spans[block, 2]
        work, total = self.work, 0.0
        for g in range(start, stop):
            work[g] = 0.0
        for i in range(size):
            g = self.owner[at + index(i)]
            work[g] = max(work[g], abs(v[i]))
        for g in range(start, stop):
            work[self.parent[g]] = max(work[self.parent[g]], work[g])
            total += self.weights[g] * work[g]
        return total * self.scales[block]


@helper
def _meld(items: Array, links: Array, a: int, b: int) -> int:
    if a < 0 or b < 0:
        return max(a, b)
    if items[a, 0] < items[b, 0]:
        a, b = b, a
    top = a
    while b >= 0:
        right = links[a, 1]
        if right < 0 or items[right, 0] < items[b, 0]:
            right, b = b, right
        links[a, 1], links[a, 0] = links[a, 0], right
        a = right
    return top


class Power(NamedTuple):
    """Any other norm, on disjoint groups.

    The prox is N y, where N y_i + step y_i^(ord - 1) = |v_i| and N is the root of sum y_i^ord = 1.
    """

    spans: Array
    scales: Array
    owner: Array
    parent: Array
    weights: Array
    work: Array
    ord: float

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        at, power = self.spans[block, 2], self.ord
        for g in range(self.spans[block, 0], self.spans[block, 1]):
            budget = step * self.scales[block] * self.weights[g]
            if budget == 0.0:
                continue
            low, high, norm = 0.0, _norm(self, g, at, size, v, power), 0.0
            if _norm(self, g, at, size, v, power / (power - 1)) > budget:
                norm = high / 2
                for _ in range(100):
                    total, slope = 0.0, 0.0
                    for i in range(size):
                        if self.owner[at + index(i)] == g and v[i] != 0.0:
                            y = _direction(abs(v[i]), norm, budget, power)
                            if y > 0.0:
                                total += y**power
                                slope += y**power / (norm + (power - 1) * budget * y ** (power - 2))
                    low, high = (norm, high) if total > 1 else (low, norm)
                    step_size = np.log(total) * total / (power * slope)
                    if abs(step_size) <= 1e-15 * (norm + budget):
                        break
                    norm = norm + step_size if low < norm + step_size < high else (low + high) / 2
            for i in range(size):
                if self.owner[at + index(i)] == g and v[i] != 0.0:
                    v[i] = np.sign(v[i]) * norm * _direction(abs(v[i]), norm, budget, power) if norm else 0.0

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        total = 0.0
        for g in range(self.spans[block, 0], self.spans[block, 1]):
            total += self.weights[g] * _norm(self, g, self.spans[block, 2], size, v, self.ord)
        return total * self.scales[block]


@helper
def _norm(tree: Any, g: int, at: Any, size: int, v: Array, power: float) -> float:
    largest, total = 0.0, 0.0
    for i in range(size):
        if tree.owner[at + index(i)] == g:
            largest = max(largest, abs(v[i]))
    for i in range(size):
        if tree.owner[at + index(i)] == g and v[i] != 0.0:
            total += (abs(v[i]) / largest) ** power
    return largest * total ** (1 / power)


@helper
def _direction(magnitude: float, norm: float, budget: float, power: float) -> float:
    """The equation is convex in log y, so Newton's method from above never overshoots."""
    log_y = min(np.log(magnitude / norm), np.log(magnitude / budget) / (power - 1))
    for _ in range(60):
        linear, curved = norm * np.exp(log_y), budget * np.exp((power - 1) * log_y)
        change = (linear + curved - magnitude) / (linear + (power - 1) * curved)
        log_y -= change
        if not change > 1e-15:
            break
    return np.exp(log_y)
