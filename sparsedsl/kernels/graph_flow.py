"""The fused lasso's prox on any graph, with its dual solution: one flow on each edge.

Over-relaxed sweeps of dual coordinate ascent are cheap and settle the flows locally, which is often enough from a warm
start. They are slow to even out wide pieces, so minimum cuts take over their flows and finish.
"""

from collections.abc import Callable

import numpy as np

from ..arrays import EPS, Array
from .forests import find
from .graph_cuts import solve_by_cuts
from .graph_layout import Index, lay_out
from .jit import kernel, routine
from .threads import in_parallel, thread_count

_EXACT = 1e-12
_RELAXATION = 1.8
# The sweeps between checks of the gap. A check costs about ten sweeps, and the cuts a few hundred.
_BATCHES = (10, 20, 40, 40, 40, 40)
_SURE_BATCHES = 3
_SWEEPS_PER_CALL = 5
_FEW_EDGES = 20_000  # up to here a whole batch is one call


class FlowGraph:
    """A graph laid out for many proxes. It holds no state between them, so threads may share it."""

    def __init__(self, n_nodes: int, tails: Array, heads: Array) -> None:
        self._layout = lay_out(n_nodes, tails, heads, thread_count(2 * len(tails)))

    @property
    def sweep_order(self) -> Array:
        """The edges, in an order in which neighbours share no node."""
        return self._layout.edges

    def solve(
        self, v: Array, weights: Array, step: float, flows: Array, tolerance: float, is_late: Callable[[], bool] = bool
    ) -> tuple[Array, float, float]:
        """The minimiser of |x - v|^2 / 2 + step * sum(weights * |x[tails] - x[heads]|), that objective, and its duality
        gap, which is at most tolerance * objective or else rounding.

        `flows` is a warm start, and is overwritten with the dual point: x is about v - D' flows, where
        D x = x[tails] - x[heads]. Weights of length one stand for uniform weights. Once it `is_late`, the gap is
        whatever has been reached.
        """
        layout = self._layout
        if not len(layout.edges):
            return v.copy(), 0.0, 0.0
        ends = layout.tails, layout.heads
        v, capacities, own_flows, y = _gather(layout.nodes, layout.edges, *ends, v, weights, float(step), flows)
        edges = (*ends, capacities, own_flows)
        goal, gap, is_done = 0.0, np.inf, False
        # Cuts need no warm start on a forest, where a maximum flow takes one pass.
        batches = () if layout.is_forest and tolerance <= _EXACT else _BATCHES
        for batch, sweeps in enumerate(batches, start=1):
            self._sweep(edges, y, sweeps)
            progress = 1.0
            if tolerance > _EXACT:
                last_gap = gap
                x, objective, gap = _fuse(*edges, v, y, 0.0)
                goal, progress = tolerance * max(objective - gap, 0.0), gap / last_gap
                is_done = gap <= tolerance * objective or is_late()
            # Go on only if the remaining batches, at the latest rate, would reach the goal.
            if (
                is_done
                or is_late()
                or (batch >= _SURE_BATCHES and gap * min(progress, 1.0) ** (len(_BATCHES) - batch) > goal)
            ):
                break
        if not is_done:
            y = _subtract_flows(*ends, own_flows, v - v.mean())  # so that an offset in v is not taken for its scale
            noise = 8 * EPS * float(np.ptp(v))
            solve_by_cuts(layout.arcs, y, capacities, own_flows, noise, goal / len(v), np.zeros(0), is_late)
            x, objective, gap = _fuse(*edges, v, y, noise)
        return _scatter(layout.nodes, layout.edges, x, own_flows, flows), objective, gap

    def weighted_prox(
        self, v: Array, masses: Array, weights: Array, step: float, flows: Array, is_late: Callable[[], bool]
    ) -> Array:
        """The exact prox, with each node's square times its mass. The masses are positive and at most 1."""
        layout, centre = self._layout, v.mean()
        ends, masses = (layout.tails, layout.heads), masses[layout.nodes]
        v, capacities, own_flows, y = _gather(layout.nodes, layout.edges, *ends, v - centre, weights, step, flows)
        y = v + (y - v) / masses
        solve_by_cuts(layout.arcs, y, capacities, own_flows, 8 * EPS * float(np.ptp(v)), 0.0, masses, is_late)
        return _scatter(layout.nodes, layout.edges, y + centre, own_flows, flows)

    def _sweep(self, edges: tuple[Array, Array, Array, Array], y: Array, sweeps: int) -> None:
        """Threads sweep inside their own parts, then this one sweeps the edges between parts."""
        *starts, between = self._layout.part_starts
        size = len(edges[0])
        shared = 1 < len(starts) <= thread_count(2 * size)
        per_call = _SWEEPS_PER_CALL if size > _FEW_EDGES else sweeps
        for _ in range(sweeps // per_call):
            if shared:
                spans = zip(starts, [*starts[1:], between], strict=True)
                in_parallel(_sweep_edges, [(*edges, y, *span, per_call) for span in spans])
            _sweep_edges(*edges, y, between if shared else 0, size, per_call)


@kernel
def _gather(
    nodes: Array, edges: Array, tails: Array, heads: Array, v: Array, weights: Array, step: float, flows: Array
) -> tuple[Array, Array, Array, Array]:
    """v, the capacities, feasible flows and v - D' flows, all in the layout's order."""
    own_v, capacities, own_flows = np.empty(len(nodes)), np.empty(len(edges)), np.empty(len(edges))
    for node in range(len(nodes)):
        own_v[node] = v[nodes[node]]
    for edge in range(len(edges)):
        capacity = capacities[edge] = step * (weights[0] if len(weights) == 1 else weights[edges[edge]])
        own_flows[edge] = min(max(flows[edges[edge]], -capacity), capacity)
    return own_v, capacities, own_flows, _subtract_flows(tails, heads, own_flows, own_v)


@kernel
def _scatter(nodes: Array, edges: Array, own_x: Array, own_flows: Array, flows: Array) -> Array:
    x = np.empty(len(nodes))
    for node in range(len(nodes)):
        x[nodes[node]] = own_x[node]
    for edge in range(len(edges)):
        flows[edges[edge]] = own_flows[edge]
    return x


@routine
def _subtract_flows(tails: Array, heads: Array, flows: Array, v: Array) -> Array:
    y = v.copy()
    for edge in range(len(flows)):
        y[tails[edge]] -= flows[edge]
        y[heads[edge]] += flows[edge]
    return y


@kernel
def _sweep_edges(
    tails: Array, heads: Array, capacities: Array, flows: Array, y: Array, start: int, stop: int, sweeps: int
) -> None:
    for _ in range(sweeps):
        for edge in range(np.uint64(start), np.uint64(stop)):
            tail, head, old = tails[edge], heads[edge], flows[edge]
            at_tail, at_head = y[tail], y[head]
            wanted = old + _RELAXATION / 2 * (at_tail - at_head)
            new = flows[edge] = min(max(wanted, -capacities[edge]), capacities[edge])
            y[tail], y[head] = at_tail - (new - old), at_head + (new - old)


@kernel
def _fuse(
    tails: Array, heads: Array, capacities: Array, flows: Array, v: Array, levels: Array, noise: float
) -> tuple[Array, float, float]:
    """Average v - D' flows across edges that have room or level ends. Return that point, its objective and its gap."""
    parent = np.empty(len(v), Index)
    for node in range(len(v)):
        parent[node] = node
    for edge in range(len(flows)):
        tail, head = tails[edge], heads[edge]
        level = (abs(levels[tail] - levels[head]) <= noise) & (capacities[edge] > 0)
        if ((abs(flows[edge]) < capacities[edge]) | level) & (parent[tail] != parent[head]):
            one, other = find(parent, tail), find(parent, head)
            parent[max(one, other)] = parent[tail] = parent[head] = min(one, other)
    y = _subtract_flows(tails, heads, flows, v)
    x, sizes = np.zeros(len(v)), np.zeros(len(v))
    for node in range(len(v)):  # parents come before their children
        root = parent[node] = parent[parent[node]]
        x[root] += y[node] - y[root]
        sizes[root] += 1
    objective = gap = 0.0
    for node in range(len(v)):
        x[node] = y[node] + x[node] / sizes[node] if parent[node] == node else x[parent[node]]
        objective += (x[node] - v[node]) ** 2 / 2
        gap += (x[node] - y[node]) ** 2 / 2
    for edge in range(len(flows)):
        jump = x[tails[edge]] - x[heads[edge]]
        objective += capacities[edge] * abs(jump)
        gap += (capacities[edge] - (flows[edge] if jump > 0 else -flows[edge])) * abs(jump)
    return x, objective, gap
