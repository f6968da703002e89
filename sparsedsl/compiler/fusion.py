"""Finding the graphs in a model, with weights that are formulas in its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from ..atoms import Differences, Edges, GroupNorms, Magnitudes
from ..atoms.entrywise import flat
from ..errors import counted
from ..form.face import pairs_of
from ..form.fusion import Fusion, Lanes
from ..kernels.forests import connect
from ..language.scalars import Multiplier, Values
from .layout import Placement
from .links import Mapped, Place, Places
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


def recognised(terms: Sequence[Mapped], size: int, places: Places) -> Graph:
    """One graph for the terms that are magnitudes of differences."""
    matrix = sp.vstack([term.matrix for term in terms], format="csr")
    _, tails, heads, signs = pairs_of(matrix)
    nodes, ends = np.unique(np.stack([tails, heads]), return_inverse=True)
    ends = ends.reshape(2, -1)
    weights = stacked_weights([(term.multiplier, flat(term.atom.weights, term.shape)) for term in terms])
    edges, placement = Edges(len(nodes), (ends[0], ends[1]), signs), Placement(nodes.shape, 1, picked=nodes)
    graph = Graph(edges, placement, size, weights=weights.mapped(lambda own: own * np.abs(matrix.data[::2])))
    starts, factors = offsets([len(term.offset) for term in terms]), matrix.data[::2]
    for term, span in zip(terms, map(slice, starts, starts[1:]), strict=True):
        places[term.piece] = [Place(graph, lambda dual, span=span: dual[span] / factors[span])]  # type: ignore[index, misc]
    return graph


def recognised_rows(terms: list[Mapped], size: int, places: Places) -> tuple[Graph | None, list[Mapped]]:
    """A joint graph for the 2-norms of differences between rows, if those rows share no entry; and the other terms."""
    found = [(term, own) for term in terms if (own := _differences_of_rows(term)) is not None]
    if not found or len({own.tails.shape[1] for _, own in found}) > 1:
        return None, terms
    tables = np.concatenate([np.stack([own.tails, own.heads]) for _, own in found], axis=1)
    _, firsts, ends = np.unique(tables[:, :, 0], return_index=True, return_inverse=True)
    nodes, ends = tables.reshape(-1, tables.shape[2])[firsts], ends.reshape(2, -1)
    if (nodes[ends] != tables).any() or len(np.unique(nodes)) < nodes.size:
        return None, terms
    edges = Edges(len(nodes), (ends[0], ends[1]), np.concatenate([own.signs for _, own in found]))
    weights = stacked_weights([(term.multiplier, own.weights) for term, own in found])
    graph = Graph(edges, Placement(nodes.shape, 1, picked=nodes), size, 0, True, weights=weights)
    for (term, own), start in zip(found, offsets([own.rows.size for _, own in found]), strict=False):

        def read(dual: Array, own: _RowDifferences = own, start: int = start) -> Array:
            return (dual[start : start + own.rows.size] / own.factors.ravel())[np.argsort(own.rows.ravel())]

        places[term.piece] = [Place(graph, read)]  # type: ignore[index]
    taken = {id(term) for term, _ in found}
    return graph, [term for term in terms if id(term) not in taken]


class _RowDifferences(NamedTuple):
    """The tables have a row for each norm. `rows` are the term's own, and `factors` are those of the tails."""

    rows: Array
    tails: Array
    heads: Array
    factors: Array
    signs: Array
    weights: Array


def _differences_of_rows(term: Mapped) -> _RowDifferences | None:
    atom, count = term.atom, len(term.offset)
    if not isinstance(atom, GroupNorms) or atom.ord != 2 or term.offset.any() or term.matrix.nnz != 2 * count:
        return None
    (sets, weights), (pairs, tails, heads, signs) = (
        atom.flattened(np.arange(count).reshape(term.shape)),
        pairs_of(term.matrix),
    )
    if len(pairs) < count or (sets.parent >= 0).any() or np.ptp(sets.sizes) or len(sets.members) != count:
        return None
    rows = sets.members.reshape(len(sets), -1)
    rows = np.take_along_axis(rows, np.argsort(tails[rows], axis=1), 1)
    factors, signs = term.matrix.data[::2][rows], signs[rows]
    if rows.shape[1] < 2 or np.ptp(np.abs(factors), axis=1).any() or np.ptp(signs, axis=1).any():
        return None
    is_each_once = np.bincount(sets.members).max() == 1
    found = _RowDifferences(rows, tails[rows], heads[rows], factors, signs[:, 0], weights * np.abs(factors[:, 0]))
    return found if is_each_once else None
