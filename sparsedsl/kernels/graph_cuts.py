"""The fused lasso's exact prox on a graph, by dividing it along minimum cuts (Hochbaum 2001, Chambolle, Darbon 2009).

Flows on the edges leave each node with the value y = v - D' flows. To treat a connected piece, move as much flow as
fits from the nodes above its mean to those below. If that evens y out, the piece is fused. Otherwise the full edges
that stop the flow are those of the solution, and the parts between them are independent problems, which inherit
the flows. Maximum flows come from push-relabel (Goldberg and Tarjan 1988).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .graph_layout import Arcs, Index
from .jit import borrowed, helper, kernel
from .threads import in_parallel, thread_count

_UNREACHED = 2**31 - 1
_ARCS_PER_CALL = 20_000_000
# For this many rounds on a piece, every other one pulls shortfall instead of pushing surplus. Pushing gathers the
# surplus in few nodes but leaves the shortfall spread thin. Only pushing alone is sure to end.
_TURNS = 12


class _Network(NamedTuple):
    """The state of a solve. A piece is a span of `order`, and owns the same span of `queue`."""

    first: Array
    target: Array  # an arc that has been cut points back at its own node, which hides it from every search
    reverse: Array
    capacity: Array
    flow: Array
    y: Array
    masses: Array  # empty if all are 1
    degree: Array  # counts uncut arcs
    height: Array
    order: Array
    queue: Array


def solve_by_cuts(
    arcs: Arcs, y: Array, capacities: Array, flows: Array, noise: float, variance: float, masses: Array,
    is_late: Callable[[], bool],
) -> None:  # fmt: skip
    """Move `flows` to the dual solution and y = v - D' flows to the prox.

    Differences up to `noise` are rounding. A piece counts as fused once the variance of y on it is at most `variance`,
    which adds half of that for each node to the duality gap. With `masses`, of at most 1, y = v - D' flows / masses.
    Once it `is_late`, it leaves flows that are only feasible.
    """
    capacity, flow = np.empty((2, len(arcs.target)))
    height, order, queue = np.empty((3, len(y)), Index)
    degree = np.diff(arcs.first)
    network = _Network(
        arcs.first, arcs.target.copy(), arcs.reverse, capacity, flow, y, masses, degree, height, order, queue
    )
    pieces = _load(network, arcs.of_edge, capacities, flows)
    threads = thread_count(20 * len(flows))
    while len(pieces) and not is_late():
        pieces = pieces[np.argsort(pieces[:, 0] - pieces[:, 1])]
        shares = [pieces[thread::threads].copy() for thread in range(min(threads, len(pieces)))]
        # Threads come back often, to share out the pieces anew.
        budget = _ARCS_PER_CALL if threads == 1 else min(len(flow), _ARCS_PER_CALL)
        pieces = np.concatenate(in_parallel(_divide, [(network, share, noise, variance, budget) for share in shares]))
    np.take(flow, arcs.of_edge, out=flows)


@kernel
def _load(net: _Network, of_edge: Array, capacities: Array, flows: Array) -> Array:
    """Copy the edges' data to their arcs, and return the connected pieces as rows of (start, stop, rounds so far)."""
    for edge in range(len(flows)):
        forward = of_edge[edge]
        backward = net.reverse[forward]
        net.capacity[forward] = net.capacity[backward] = capacities[edge]
        net.flow[forward], net.flow[backward] = flows[edge], -flows[edge]
        if capacities[edge] == 0:
            _cut(net, forward)
    for node in range(len(net.y)):
        net.order[node] = node
    pieces = np.empty((len(net.y) // 2 + 1, 3), np.int64)
    return pieces[: _push_components(net, 0, len(net.y), pieces, 0)]


@kernel
def _divide(net: _Network, given: Array, noise: float, variance: float, budget: int) -> Array:
    """Work on these pieces and their parts until about `budget` arcs have been read. Return the unfinished ones."""
    net = borrowed(net)
    pieces = np.empty((np.sum(given[:, 1] - given[:, 0]) // 2 + 1, 3), np.int64)
    count = len(given)
    for row in range(count):
        for column in range(3):
            pieces[count - 1 - row, column] = given[row, column]
    while count and budget > 0:
        count -= 1
        start, stop, rounds = pieces[count, 0], pieces[count, 1], pieces[count, 2]
        nodes, queue = net.order[start:stop], net.queue[start:stop]
        level, spread, n_arcs = _summarise(net, nodes)
        budget -= n_arcs
        if spread > variance:
            _weigh(net, nodes, level, 1)  # a node's surplus is its mass times its height above the level
            if rounds == 0 and n_arcs == 2 * (len(nodes) - 1):
                _route_on_tree(net, nodes, level)
            sign = -1.0 if rounds % 2 and rounds < _TURNS else 1.0
            reached = _label(net, nodes, queue, level, sign, noise)
            if _push_wave(net, queue[:reached], level, sign, noise):
                _discharge(net, queue, reached, level, sign, noise, n_arcs // 2 + 20)
                _weigh(net, nodes, level, -1)
                pieces[count, 2] += 1
                count += 1
                continue
            if _cut_unreached(net, nodes, level, sign, noise):
                _weigh(net, nodes, level, -1)
                count = _push_components(net, start, stop, pieces, count)
                continue
        for node in nodes:
            net.y[node] = level
    return pieces[:count]


@helper
def _summarise(net: _Network, nodes: Array) -> tuple[float, float, int]:
    """The mean and variance of y on a piece, and its number of uncut arcs."""
    origin, mass, total, squares, n_arcs = 0.0, 0.0, 0.0, 0.0, 0
    for node in nodes:
        own = net.masses[node] if len(net.masses) else 1.0
        origin, mass = origin + own * net.y[node], mass + own
    origin /= mass
    for node in nodes:  # a second pass, because an error in the mean is gathered in one node, times the piece's size
        own = net.masses[node] if len(net.masses) else 1.0
        total += own * (net.y[node] - origin)
        squares += own * (net.y[node] - origin) ** 2
        n_arcs += net.degree[node]
    return origin + total / mass, squares / mass - (total / mass) ** 2, n_arcs


@helper
def _weigh(net: _Network, nodes: Array, level: float, power: int) -> None:
    for node in nodes[: len(net.masses)]:
        net.y[node] = level + (net.y[node] - level) * (net.masses[node] if power > 0 else 1 / net.masses[node])


@helper
def _cut(net: _Network, arc: int) -> None:
    back = net.reverse[arc]
    tail, head = net.target[back], net.target[arc]
    net.target[arc], net.target[back] = tail, head
    net.degree[tail] -= 1
    net.degree[head] -= 1


@helper
def _move(net: _Network, node: int, arc: int, level: float) -> None:
    """Send the node's surplus or shortfall along the arc, or as much of it as fits."""
    amount, old, capacity = net.y[node] - level, net.flow[arc], net.capacity[arc]
    wanted = old + amount
    new = min(max(wanted, -capacity), capacity)
    net.flow[arc], net.flow[net.reverse[arc]] = new, -new
    if new == wanted:  # even if too small to change the flow: every push must empty a node or fill an arc
        # Subtracting a large surplus would leave a trail of rounding errors, which it would then chase for ever.
        net.y[node] = level
    else:
        amount = new - old
        net.y[node] -= amount
    net.y[net.target[arc]] += amount


@helper
def _push_components(net: _Network, start: int, stop: int, pieces: Array, count: int) -> int:
    """Sort a span into its connected pieces, each in breadth-first order, and stack those of several nodes."""
    nodes, found = net.order[start:stop], net.queue[start:stop]
    for node in nodes:
        net.height[node] = _UNREACHED
    read = end = 0
    for root in nodes:
        if net.height[root] != _UNREACHED:
            continue
        begin, found[end], net.height[root] = end, root, 0
        end += 1
        while read < end:
            node = found[read]
            read += 1
            for arc in range(net.first[node], net.first[node + 1]):
                other = net.target[arc]
                if net.height[other] == _UNREACHED:
                    found[end], net.height[other] = other, net.height[node] + 1
                    end += 1
        if end - begin > 1:
            pieces[count, 0], pieces[count, 1], pieces[count, 2] = start + begin, start + end, 0
            count += 1
    for position in range(len(nodes)):
        nodes[position] = found[position]
    return count


@helper
def _route_on_tree(net: _Network, nodes: Array, level: float) -> None:
    """On a tree, passing each node's imbalance to its parent, leaves first, gives a maximum flow."""
    for node in nodes[:0:-1]:
        for arc in range(net.first[node], net.first[node + 1]):
            if net.height[net.target[arc]] < net.height[node]:
                _move(net, node, arc, level)


@helper
def _label(net: _Network, nodes: Array, queue: Array, level: float, sign: float, noise: float) -> int:
    """Set heights to distances from a shortfall. Queue the nodes that can reach one, nearest first, and count them."""
    read = end = 0
    for node in nodes:
        short = sign * (net.y[node] - level) < -noise
        net.height[node] = 0 if short else _UNREACHED
        queue[end] = node
        end += short
    while read < end and end < len(nodes):
        node = queue[read]
        read += 1
        above = net.height[node] + 1
        for arc in range(net.first[node], net.first[node + 1]):
            other = net.target[arc]
            if net.height[other] == _UNREACHED and -sign * net.flow[arc] < net.capacity[arc]:
                queue[end], net.height[other] = other, above
                end += 1
    return end


@helper
def _push_wave(net: _Network, reached: Array, level: float, sign: float, noise: float) -> bool:
    """Push surplus downhill, highest first, so that it merges on the way. Return whether there was any."""
    found = False
    for node in reached[::-1]:
        if sign * (net.y[node] - level) > noise:
            found = True
            for arc in range(net.first[node], net.first[node + 1]):
                if net.height[net.target[arc]] < net.height[node] and sign * net.flow[arc] < net.capacity[arc]:
                    _move(net, node, arc, level)
                    if sign * (net.y[node] - level) <= noise:
                        break
    return found


@helper
def _discharge(net: _Network, queue: Array, reached: int, level: float, sign: float, noise: float, budget: int) -> None:
    """Push and relabel, first in first out, until the heights are so stale that labelling anew is cheaper."""
    active = 0
    for position in range(reached):
        node = queue[active] = queue[position]
        active += sign * (net.y[node] - level) > noise
    read, write = 0, active
    while active and budget > 0:
        node = queue[read]
        read = read + 1 if read + 1 < len(queue) else 0
        active -= 1
        surplus = sign * (net.y[node] - level)
        while surplus > noise and net.height[node] < len(queue):
            lowest = _UNREACHED - 1
            for arc in range(net.first[node], net.first[node + 1]):
                other = net.target[arc]
                budget -= 1
                if sign * net.flow[arc] >= net.capacity[arc] or other == node:
                    continue
                if net.height[other] >= net.height[node]:
                    lowest = min(lowest, net.height[other])
                    continue
                idle = sign * (net.y[other] - level) <= noise
                _move(net, node, arc, level)
                if idle and sign * (net.y[other] - level) > noise:
                    write = write if write < len(queue) else 0
                    queue[write] = other
                    write += 1
                    active += 1
                surplus = sign * (net.y[node] - level)
                if surplus <= noise:
                    break
            else:
                net.height[node] = lowest + 1


@helper
def _cut_unreached(net: _Network, nodes: Array, level: float, sign: float, noise: float) -> bool:
    """Part the nodes that can reach a shortfall from the rest, unless their means differ only by rounding."""
    reached, below, above = 0, 0.0, 0.0
    for node in nodes:
        inside = net.height[node] != _UNREACHED
        reached += inside
        below += inside * (net.y[node] - level)
        above += (not inside) * (net.y[node] - level)
    if reached in (0, len(nodes)) or sign * (above / (len(nodes) - reached) - below / reached) <= noise:
        return False
    smaller_side = 2 * reached < len(nodes)
    for node in nodes:
        if (net.height[node] != _UNREACHED) == smaller_side:
            for arc in range(net.first[node], net.first[node + 1]):
                if (net.height[net.target[arc]] != _UNREACHED) != smaller_side:
                    _cut(net, arc)
    return True
