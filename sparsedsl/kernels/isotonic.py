"""Weighted isotonic regression along chains, by pooling adjacent violators.

`ends` are where the chains end. Masses of length one stand for uniform masses.
"""

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel


@helper
def _mass(masses: Array, node: int) -> float:
    return masses[0] if len(masses) == 1 else masses[index(node)]


@kernel
def pool(v: Array, masses: Array, ends: Array, x: Array, pools: Array) -> None:
    """`pools` has room for each pool's weighted sum, mass and first node. A node of no mass joins a neighbour."""
    start = 0
    for end in ends:
        origin, count, first = v[start], 0, start  # sums are relative to it, so that an offset in v costs no digits
        total = mass = 0.0
        for node in range(start, end):
            own = _mass(masses, node)
            value = own * (v[index(node)] - origin)
            if value * mass > total * own:
                pools[index(count), 0], pools[index(count), 1], pools[index(count), 2] = total, mass, first
                count, total, mass, first = count + 1, value, own, node
                continue
            total, mass = total + value, mass + own
            while count and pools[index(count - 1), 0] * mass >= total * pools[index(count - 1), 1]:
                count -= 1
                total, mass, first = (
                    total + pools[index(count), 0],
                    mass + pools[index(count), 1],
                    int(pools[index(count), 2]),
                )
        pools[count, 0], pools[count, 1], pools[count, 2], level, start = total, mass, first, np.inf, end
        for number in range(count, -1, -1):
            level = min(level, origin + (pools[number, 0] / pools[number, 1] if pools[number, 1] else 0.0))
            for node in range(int(pools[number, 2]), end):
                x[index(node)] = level
            end = int(pools[number, 2])


@kernel
def order_gap(v: Array, masses: Array, ends: Array, x: Array, multipliers: Array) -> tuple[float, float, float]:
    """At an x that is in order: the objective, a duality gap, and the sum of mass * |x| * |x - v|.

    It writes each node's multiplier, for its link to the next.
    """
    start, objective, gap, size = 0, 0.0, 0.0, 0.0
    for end in ends:
        before = 0.0
        for node in range(start, end):
            mass, level = _mass(masses, node), x[index(node)]
            residual = mass * (v[index(node)] - level)
            own = max(before + residual, 0.0) if node + 1 < end and x[index(node + 1)] == level else 0.0
            miss, before = before + residual - own, own
            if miss:
                gap += miss * miss / (2 * mass)
            objective, size = objective + residual * (v[index(node)] - level) / 2, size + abs(residual * level)
            multipliers[index(node)] = own
        start = end
    return objective, gap, size


@kernel
def follow_chains(following: Array, firsts: Array, nodes: Array, ends: Array) -> None:
    """List the nodes from each of `firsts` on, up to one that -1 follows."""
    count = 0
    for chain in range(len(firsts)):
        node = firsts[chain]
        while node >= 0:
            nodes[count], node, count = node, following[node], count + 1
        ends[chain] = count
