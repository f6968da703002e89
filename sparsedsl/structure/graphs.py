"""Every way to give a graph. It is copied when a term is built, and matched to variables when it is compiled."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from operator import itemgetter, methodcaller
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ModelError, plain
from ..options import is_position
from ..storage.labels import as_frame
from ..storage.reading import as_array, as_plain, as_real
from .axis import UNKNOWN, Axis, Reading
from .built import recorded
from .edges import Edges

_HOW = "Give a networkx graph, an (m, 2) array or list of edges, or a symmetric scipy.sparse matrix of weights."
# Two weights this close are one weight: numpy.corrcoef, for one, is symmetric only to rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Graph:
    """Edge e joins `tails[e]` and `heads[e]`, which index `nodes`, or with no `nodes` are positions themselves.

    `weights` has one entry an edge, or one for all. `size` is the number of variables that the graph was built for,
    and `names` are theirs.
    """

    tails: Array
    heads: Array
    weights: Array
    nodes: Sequence[Any] | Array | None = None
    size: int | None = None
    may_repeat: bool = True
    names: tuple[Any, ...] = ()
    reading: Reading = "either"

    def __post_init__(self) -> None:
        for edge in np.flatnonzero(~np.isfinite(self.weights))[:1]:
            ends = self.tails[edge], self.heads[edge]
            pair = tuple(plain(end if self.nodes is None else self.nodes[end]) for end in ends)
            raise ModelError(
                f"The edge {pair!r} has the weight {self.weights[edge]}, but weights must be finite. "
                "Remove the edge, or give it a number."
            )

    def ends_on(self, axis: Axis) -> tuple[Array, Array, bool]:
        """The tails and the heads as positions, and whether a pair may then repeat."""
        if self.size not in (None, axis.size):
            raise ModelError(
                f"This graph was built for {self.size} variables, but its axis has {axis.size}. "
                "Use axis=0 for a graph over features, and axis=1 for one over outputs."
            )
        tails, heads, may_repeat, nodes = self.tails, self.heads, self.may_repeat, self.nodes
        if nodes is None and self.size is None and axis.by_number:
            nodes, ends = np.unique(np.r_[tails, heads], return_inverse=True)
            tails, heads = ends.reshape(2, -1)
        if nodes is None:
            extremes = [pick(ends) for ends in (tails, heads) if len(ends) for pick in (np.min, np.max)]
            _all_known(extremes, axis.find(extremes, "positions"), axis)
        elif not np.array_equal(positions := self._positions(nodes, axis), np.arange(len(positions))):
            tails, heads = positions[tails], positions[heads]
            may_repeat |= np.bincount(positions).max() > 1  # a name and a position for one variable
        return tails, heads, may_repeat

    def match(self, axis: Axis) -> tuple[Edges, Array | None]:
        """The edges, and if there are negative self-loops, the magnitude of each variable's. Others add nothing."""
        (tails, heads, may_repeat), weights = self.ends_on(axis), self.weights
        if may_repeat:
            tails, heads, weights = _each_pair_once(tails, heads, weights, axis)
        loops, keep = None, tails != heads
        if not (keep.all() and weights.all()):
            weights = np.broadcast_to(weights, len(keep))
            if (negative := ~keep & (weights < 0)).any():
                loops = np.bincount(tails[negative], -weights[negative], axis.size)
            keep &= weights != 0
            tails, heads, weights = tails[keep], heads[keep], weights[keep]
        shared = weights[:1] if len(weights) else np.ones(1)
        return Edges(axis.size, (tails, heads), shared if (weights == shared).all() else weights), loops

    def _positions(self, nodes: Sequence[Any] | Array, axis: Axis) -> Array:
        is_built = self.size is not None
        found = axis.find_built(nodes, self.names, "The graph's input") if is_built else axis.find(nodes, self.reading)
        return _all_known(nodes, found, axis)


def read_graph(graph: Any, edge_attr: Any) -> Graph:
    """A private copy of the graph, checked as far as is possible without the variables."""
    if not isinstance(edge_attr, str | None):
        raise ModelError(f"edge_attr is the name of the edges' weights, or None to ignore them, not {edge_attr!r}.")
    if isinstance(graph, nx.Graph):
        return _read_networkx(graph, edge_attr)
    if sp.issparse(graph):
        return _read_matrix(graph, edge_attr)
    if (frame := as_frame(graph, "The graph")) is not None:
        ends = [column for column in frame.columns if column != (edge_attr or "weight")]
        if len(ends) != 2:
            raise ModelError(f"A table of edges has two columns of ends, and may have one named {edge_attr!r}. {_HOW}")
        rows = frame[:, [frame.columns.index(c) for c in ends + [c for c in frame.columns if c not in ends]]]
        return replace(_read_list(list(rows.iter_rows()), edge_attr), reading="labels")
    if isinstance(graph := as_plain(graph, "The graph"), np.ndarray):
        return _read_array(as_array(graph, "The array of edges"))
    if isinstance(graph, nx.reportviews.OutEdgeView):  # a mapping too. Uncalled, a multigraph's adds keys to its pairs
        return replace(_read_list(list(graph()), edge_attr), reading="labels")
    if isinstance(graph, nx.reportviews.OutEdgeDataView):
        edges = [edge[:2] + edge[3:] for edge in graph] if getattr(graph, "keys", False) else list(graph)
        return replace(_read_list(edges, edge_attr), reading="labels")
    if isinstance(graph, str | Mapping) or not isinstance(graph, Iterable):
        raise ModelError(f"A {type(graph).__name__} does not define a graph. {_HOW} To scale a term, multiply it.")
    edges = list(graph)
    if not all(map(_is_row, set(map(type, edges)))):
        edges = [as_plain(edge, "An edge") for edge in edges]
    read = _read_list(edges, edge_attr)
    if edge_attr is not None and _end_in_keys(edges):
        raise ModelError(
            "These edges look like a multigraph's (u, v, key), whose keys are no weights. Pass the graph itself, or "
            "graph.edges(data=True). If they are weights, write them as floats."
        )
    return read


def _end_in_keys(edges: list[Any]) -> bool:
    """Whether the third items count each pair's edges from 0, as networkx's keys do."""
    counts: Counter[Any] = Counter()
    for edge in edges:
        if len(edge) != 3 or type(edge[2]) is not int or edge[2] != counts[edge[0], edge[1]]:
            return False
        counts[edge[0], edge[1]] += 1
    return bool(edges)


def _read_networkx(graph: Any, edge_attr: str | None) -> Graph:
    """Every loop over the edges runs in C."""
    adjacency = dict(graph.adjacency())
    nodes: Any = list(adjacency)
    neighbours, (size, names) = list(adjacency.values()), recorded(graph)
    degrees = np.fromiter(map(len, neighbours), np.int64, len(nodes))
    ends: Iterable[Any] = chain.from_iterable(neighbours)
    if set(map(type, nodes)) <= {int, np.int64, np.int32}:
        nodes = np.array(nodes, np.int64)
    if isinstance(nodes, np.ndarray) and len(nodes) and 0 <= nodes.min() <= nodes.max() < 8 * len(nodes):
        numbers = np.empty(nodes.max() + 1, np.int64)  # a table is read far more quickly than a dict
        numbers[nodes] = np.arange(len(nodes))
        heads = numbers[np.fromiter(ends, np.int64, degrees.sum())]
    else:
        heads = np.fromiter(map(dict(zip(adjacency, range(len(nodes)), strict=True)).__getitem__, ends), np.int64)
    tails = np.repeat(np.arange(len(nodes)), degrees)
    attributes: Iterable[Any] = chain.from_iterable(map(methodcaller("values"), neighbours))
    if not graph.is_directed():  # it lists each edge from both ends
        once = np.flatnonzero(forward := tails <= heads)
        tails, heads, attributes = tails[once], heads[once], compress(attributes, forward.tobytes())
    if graph.is_multigraph():
        parallel = list(attributes)
        tails, heads = np.repeat([tails, heads], np.array(list(map(len, parallel)), np.int64), axis=1)
        attributes = chain.from_iterable(map(methodcaller("values"), parallel))
    weights = np.ones(1)
    if edge_attr is not None and any(attributes := list(attributes)):
        weights = _weights(list(map(methodcaller("get", edge_attr, 1.0), attributes)))
    if edge_attr not in (None, "weight") and len(tails) and not any(edge_attr in data for data in attributes):
        raise ModelError(f"No edge has the attribute {edge_attr!r}. Check its spelling, or pass edge_attr=None.")
    return Graph(tails, heads, weights, nodes, size, graph.is_directed() or graph.is_multigraph(), names, "labels")


def _read_matrix(matrix: Any, edge_attr: str | None) -> Graph:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ModelError(
            f"A sparse graph is a square matrix of real weights, not {matrix.dtype} of shape {matrix.shape}. "
            "For a matrix of differences D, write L1(D @ w)."
        )
    matrix = sp.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if edge_attr is None:
        matrix.data[:] = 1.0
    upper, lower = (sp.triu(half, 1, format="csr") for half in (matrix, matrix.T))
    graph, _ = (
        Graph(half.row.astype(np.int64), half.col.astype(np.int64), half.data, None, matrix.shape[0], False)
        for half in (upper.tocoo(), lower.tocoo())
    )
    for u, v in np.transpose((abs(upper - lower) > _ROUNDING * abs(upper)).nonzero())[:1]:
        raise ModelError(
            f"The graph's matrix is not symmetric: it has {matrix[u, v]:.15g} at [{u}, {v}] and {matrix[v, u]:.15g} at "
            f"[{v}, {u}]. If it lists each edge once, pass A + A.T; otherwise choose, as with A.maximum(A.T)."
        )
    return graph


def _read_array(pairs: Array) -> Graph:
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise ModelError(
            f"An array of edges has shape (m, 2), not {pairs.shape}. Transpose one of shape (2, m); pass weighted "
            "edges as a list of (u, v, weight), and a dense matrix of weights as scipy.sparse.csr_array(A)."
        )
    pairs = pairs.reshape(-1, 2)
    if pairs.dtype.kind in "iu" or (pairs.dtype.kind == "f" and (np.abs(pairs) < 2.0**53).all() and _whole(pairs)):
        return Graph(pairs[:, 0].astype(np.int64), pairs[:, 1].astype(np.int64), np.ones(1))
    return _read_list(pairs.tolist(), None)


def _whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _read_list(edges: list[Any], edge_attr: str | None) -> Graph:
    """Each edge is (u, v), (u, v, weight) or (u, v, attributes)."""
    if not all(map(_is_row, set(map(type, edges)))) or not (lengths := set(map(len, edges))) <= {2, 3}:
        wrong = next(edge for edge in edges if not _is_row(type(edge)) or len(edge) not in (2, 3))
        raise ModelError(f"An edge is (u, v) or (u, v, weight), not {plain(wrong)!r}. {_HOW}")
    is_square = lengths == {3} == {len(edges)} and not isinstance(edges[0], tuple)
    if is_square and all(edges[i][j] == edges[j][i] for i, j in ((0, 1), (0, 2), (1, 2))):
        raise ModelError("These edges look like a dense matrix of weights. Pass it as scipy.sparse.csr_array(A).")
    weights = np.ones(1)
    if 3 in lengths and edge_attr is not None:
        given = (edge[2] if len(edge) == 3 else 1.0 for edge in edges)
        weights = _weights([item.get(edge_attr, 1.0) if isinstance(item, Mapping) else item for item in given])
    keys = list(chain.from_iterable(map(itemgetter(0, 1), edges)))
    if set(map(type, keys)) <= {int, np.int64, np.int32}:
        tails, heads = np.array(keys, np.int64).reshape(-1, 2).T.copy()
        return Graph(tails, heads, weights)
    for key in keys:
        if not (isinstance(key, str) or is_position(key)):
            raise ModelError(f"An edge's end must be a position (an integer) or a name (a string), not {plain(key)!r}.")
    number = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    tails, heads = np.fromiter(map(number.__getitem__, keys), np.int64).reshape(-1, 2).T.copy()
    return Graph(tails, heads, weights, list(number))


def _is_row(kind: type) -> bool:
    return issubclass(kind, Sequence | np.ndarray) and not issubclass(kind, str | bytes)


def _weights(values: list[Any]) -> Array:
    weights = as_real(values, "The list of edge weights").astype(float)
    if weights.ndim != 1:
        raise ModelError(f"An edge's weight is one number, not {values[0]!r}.")
    return weights


def _all_known(nodes: Sequence[Any] | Array, positions: Array, axis: Axis) -> Array:
    for place in np.flatnonzero(positions == UNKNOWN)[:1]:
        hint = " Number the nodes with nx.convert_node_labels_to_integers." * isinstance(nodes[place], tuple)
        raise ModelError(f"The graph has an unknown node: {axis.why_unknown(nodes[place])}{hint}")
    return positions


def _each_pair_once(tails: Array, heads: Array, weights: Array, axis: Axis) -> tuple[Array, Array, Array]:
    pairs = np.minimum(tails, heads) * axis.size + np.maximum(tails, heads)
    if (pairs[1:] > pairs[:-1]).all() or not (repeats := np.diff(ordered := np.sort(pairs)) == 0).any():
        return tails, heads, weights
    first = np.r_[True, ~repeats]
    if len(weights) > 1:
        weights = weights[np.argsort(pairs, kind="stable")]
        for place in np.flatnonzero(repeats & (np.abs(np.diff(weights)) > _ROUNDING * np.abs(weights[1:])))[:1]:
            pair = tuple(map(axis.name, divmod(ordered[place], axis.size)))
            raise ModelError(
                f"The edge {pair!r} has two weights, {weights[place]:.15g} and {weights[place + 1]:.15g}. "
                "Each unordered pair counts once: give it one weight, or pass edge_attr=None."
            )
        weights = weights[first]
    tails, heads = np.divmod(ordered[first], axis.size)
    return tails, heads, weights
