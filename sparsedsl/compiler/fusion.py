"""Finding the graphs in a model, with weights that are formulas in its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from ..atoms import Differences, Edges, Magnitudes
from ..atoms.entrywise import flat
from ..errors import counted
from ..form.fusion import Fusion, Lanes
from ..form.ties import pairs_of
from ..kernels.forests import connect
from ..language.scalars import Multiplier, Values
from .layout import Placement
from .links import Mapped
from .merge_groups import stacked_weights
from .weighted import Weighted


@dataclass(frozen=True, eq=False)
class Graph(Lanes):
    weights: Weighted = field(kw_only=True)  # one an edge, or one for all

    @classmethod
    def declared(cls, multiplier: Multiplier, atom: Differences, placement: Placement, size: int) -> "Graph":
        weights = Weighted()
        weights.add(multiplier, np.abs(atom.edges.weights))
        joint = atom.joint and int(np.prod(placement.shape)) > atom.edges.size
        return cls(atom.edges, placement, size, atom.axis, joint, weights=weights)

    def coupling(self, values: Values | None) -> Fusion:
        weights = 1.0 * self.weights.reach() if values is None else self.weights.evaluate(values)
        return Fusion(self, np.zeros(1) if weights is None else weights)

    def describe(self) -> str:
        edges, kind = self.edges, "a chain"
        if edges.listed is not None:
            component = np.arange(edges.size)
            connect(component, *(np.array(ends, np.int64) for ends in edges.ends))
            count = int(np.count_nonzero(component == np.arange(edges.size)))
            kind = "a general graph" if len(edges) > edges.size - count else "a forest"
            if kind == "a forest" and np.bincount(np.concatenate(edges.ends)).max() <= 2:
                kind = "a chain"
            kind += f" in {count:,} components" * (count > 1)
        line = f"fusion on {kind}, with {counted(edges.size, 'node')} and {counted(len(edges), 'edge')}"
        line += f" ({np.count_nonzero(edges.signs < 0):,} negative)" if self.is_signed else ""
        return line + f", {'jointly over' if self.joint else 'in each of'} {self.lanes:,} slices" * (self.lanes > 1)


def is_difference(term: Mapped) -> bool:
    return (
        isinstance(term.atom, Magnitudes)
        and not term.offset.any()
        and len(pairs_of(term.matrix)[0]) == len(term.offset)
    )


def recognised(terms: Sequence[Mapped], size: int) -> Graph:
    """One graph for the terms that are magnitudes of differences."""
    matrix = sp.vstack([term.matrix for term in terms], format="csr")
    _, tails, heads, signs = pairs_of(matrix)
    nodes, ends = np.unique(np.stack([tails, heads]), return_inverse=True)
    ends = ends.reshape(2, -1)
    weights = stacked_weights([(term.multiplier, flat(term.atom.weights, term.shape)) for term in terms])
    edges, placement = Edges(len(nodes), (ends[0], ends[1]), signs), Placement(nodes.shape, 1, picked=nodes)
    return Graph(edges, placement, size, weights=weights.mapped(lambda own: own * np.abs(matrix.data[::2])))
