"""Magnitudes of differences between entries of x, held as a graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Edges
from ..kernels.graph_flow import FlowGraph
from ..structure.forest import Forest
from .form import Coupling
from .layers import Layer
from .regulariser import Regulariser


@dataclass(frozen=True, eq=False)
class Lanes:
    """One copy of the edges, a *lane*, for each slice of the argument. Only the signs of `edges.weights` count.

    Everything of the graph's size is made when first asked for, since a plain prox needs almost none of it.
    """

    edges: Edges
    placement: Any  # of the argument in x
    size: int  # of x
    axis: int | None = None
    joint: bool = False

    @property
    def lanes(self) -> int:
        return int(np.prod(self.placement.shape)) // self.edges.size

    @property
    def is_all_of_x(self) -> bool:
        """Whether the nodes are x's entries, in order."""
        return self.placement.rows is not None and self.edges.size == self.size

    @cached_property
    def positions(self) -> Array:
        """Where each node of each lane lies in the flat x."""
        positions = self.placement.positions
        return np.ascontiguousarray(positions.T if self.axis == 1 else positions).reshape(self.edges.size, -1)

    @cached_property
    def is_signed(self) -> bool:
        return bool(self.edges.weights.min() < 0)

    @cached_property
    def chain_places(self) -> Array | slice | None:
        """If each edge links a node to the next one, its place in the whole chain."""
        if self.is_signed or self.edges.listed is None:
            return None if self.is_signed else slice(None)
        tails, heads = self.edges.ends
        if len(tails) >= self.edges.size or (np.abs(heads - tails) != 1).any():
            return None
        places = np.minimum(tails, heads)
        return places if np.bincount(places).max() == 1 else None

    @cached_property
    def flow_graph(self) -> FlowGraph:
        """Of all the lanes, one after another."""
        tails, heads = self.edges.ends
        if self.lanes > 1:
            tails, heads = (
                (ends + self.edges.size * np.arange(self.lanes)[:, None]).ravel() for ends in (tails, heads)
            )
        return FlowGraph(self.edges.size * self.lanes, tails, heads)

    @cached_property
    def matrix(self) -> Any:
        """One row for each lane of each edge."""
        tails, heads = (self.positions[nodes].ravel() for nodes in self.edges.ends)
        return Edges(self.size, (tails, heads), np.repeat(self.edges.signs, self.lanes)).matrix()


class Fusion(Coupling):
    """A graph with its weights known."""

    reason = "fused entries are not separable"
    is_smooth = has_sets = False
    opaque = ()

    def __init__(self, graph: Lanes, weights: Array) -> None:
        self.graph, self.weights = graph, weights

    @property
    def matrix(self) -> Any:
        return self.graph.matrix

    @cached_property
    def offset(self) -> Array:  # type: ignore[override]
        return np.zeros(len(self.graph.edges) * self.graph.lanes)

    @cached_property
    def penalty(self) -> Regulariser:  # type: ignore[override]
        count, lanes = len(self.graph.edges), self.graph.lanes
        weights, shape = np.broadcast_to(self.weights, count).copy(), (count * lanes, 1)
        if self.is_void:
            return Regulariser(shape)
        if not self.graph.joint:
            return Regulariser(shape, l1=np.repeat(weights, lanes)[:, None])
        layer = Layer(2.0, Forest(np.repeat(np.arange(count), lanes), np.full(count, -1)), weights)
        return Regulariser(shape, layers=[layer.keeping(weights > 0)])

    def rounding(self, x: Array) -> float:
        """A difference of two numbers has a small relative error."""
        return 0.0

    @property
    def is_void(self) -> bool:
        return not self.weights.any()

    def precedes(self, penalty: Regulariser) -> bool:
        """Whether this prox, then the penalty's, is the prox of their sum.

        The second must leave each edge's subgradient as it is. A map of single entries does so if it is the same
        along a lane, monotone, and odd where edges are negative. So does scaling a whole lane.
        """
        if not penalty.has_prox_part:
            return True
        positions = self.graph.positions
        if penalty.opaque and np.take(penalty.opaque_entries, positions).any():
            return False
        maps = [
            np.take(np.broadcast_to(a, penalty.shape), positions)
            for a in (penalty.l1, *(penalty.bounds or ()))
            if a is not None
        ]
        owners = [layer.flat.forest.owner[positions] for layer in penalty.layers]
        if self.graph.joint:
            is_plain = all(((a == 0) if a is maps[0] and penalty.l1 is not None else np.isinf(a)).all() for a in maps)
            return is_plain and all((owner < 0).all() for owner in owners)
        if self.graph.is_signed and penalty.bounds is not None and (maps[-1] != -maps[-2]).any():
            return False
        scales = all(layer.ord == 2 or (owner < 0).all() for layer, owner in zip(penalty.layers, owners, strict=True))
        return scales and all((values == values[0]).all() for values in maps + owners)
