"""Every way to give a graph, the mistakes in one, and the builders."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from common import close

import sparsedsl as sd

X = np.array([1.0, 4, -2, 8, 3])
NAMED = pd.Series(X, list("abcde"))
EDGES = [(0, 1, 2.0), (2, 1, -0.5), (3, 0, 1.0)]
WEIGHTED, PLAIN = 2 * 3 + 0.5 * 2 + 7, 3 + 6 + 7


def graph_of(edges, kind=nx.Graph, attribute="weight"):
    graph = kind()
    graph.add_weighted_edges_from(edges, attribute)
    return graph


def matrix_of(edges, size=5):
    u, v, r = zip(*edges, strict=True)
    return sp.coo_array((r, (u, v)), shape=(size, size))


BOTH_WAYS = EDGES + [(v, u, r) for u, v, r in EDGES]
BY_NAME = [("abcde"[u], "abcde"[v], r) for u, v, r in EDGES]
SPELLINGS = [
    *(graph_of(BOTH_WAYS, kind) for kind in (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)),
    graph_of(EDGES, nx.DiGraph),
    graph_of(BY_NAME),
    graph_of(BY_NAME + EDGES),
    graph_of([*EDGES, (2, 2, 5.0)]),
    graph_of([*EDGES, (3, 4, 9.0)]).subgraph(range(4)),
    nx.compose(nx.empty_graph(5), graph_of(EDGES)),
    nx.Graph([(0, 1, {"weight": 2}), (1, 2, {"weight": np.float32(-0.5)}), (0, 3)]),
    graph_of(EDGES).edges(data=True),
    BOTH_WAYS,
    BY_NAME,
    [*EDGES[:2], (3, 0)],
    matrix_of([*BOTH_WAYS, (4, 4, -3.0), (3, 4, 0.0)]),
    sp.csc_matrix(matrix_of(BOTH_WAYS), dtype=np.float32),
    pd.DataFrame(BY_NAME, columns=["from", "to", "weight"])[["weight", "to", "from"]],
    pl.DataFrame(EDGES, schema=["u", "v", "weight"], orient="row"),
]


@pytest.mark.parametrize("graph", SPELLINGS)
def test_every_spelling_of_a_weighted_graph(graph):
    assert sd.value(sd.Fused(graph), NAMED) == WEIGHTED
    assert sd.value(sd.Fused(graph, edge_attr=None), NAMED) == PLAIN
    assert sd.value(sd.Laplacian(graph), NAMED) == (2 * 9 + 0.5 * 4 + 49) / 2


@pytest.mark.parametrize(
    "spell", [list, set, iter, np.array, np.uint8, np.float64, nx.Graph, lambda e: nx.Graph(e).edges]
)
def test_every_spelling_of_pairs(spell):
    assert sd.value(sd.Fused(spell([(0, 1), (2, 1), (3, 0), (1, 0), (4, 4)])), X) == PLAIN


def test_the_keys_of_a_multigraph_are_no_weights():
    assert sd.value(sd.Fused(nx.MultiGraph([(0, 1), (1, 2)]).edges), [0, 1, 3]) == 3


def test_three_weighted_edges_are_no_matrix():
    assert sd.value(sd.Fused([(0, 1, 2), (1, 2, 3), (2, 3, 4)]), X) == 2 * 3 + 3 * 6 + 4 * 10


def test_another_attribute_holds_the_weights():
    assert sd.value(sd.Fused(graph_of(EDGES, attribute="r"), edge_attr="r"), X) == WEIGHTED


@pytest.mark.parametrize(
    "graph", [[], np.empty((0, 2)), nx.Graph(), nx.MultiGraph(), nx.empty_graph(5), sp.eye_array(5), [(0, 1, 0.0)]]
)
def test_a_graph_without_edges_penalises_nothing(graph):
    close(sd.prox(sd.Fused(graph) + sd.Laplacian(graph), X), X, 1e-12)


def test_chains_too_short_for_a_difference():
    close(sd.prox(sd.Fused() + sd.Laplacian() + sd.TotalVariation() + sd.TrendFilter(2), [3.0]), [3], 1e-12)


def test_a_negative_self_loop_compares_an_entry_with_its_opposite():
    graph, W = graph_of([(0, 0, -1.5), (0, 1, 1.0)]), np.array([[3.0, -4], [3, -4]])
    assert sd.value(sd.Fused(graph), W) == 1.5 * 14
    assert sd.value(sd.Fused(graph, joint=True), W) == 1.5 * 10
    assert sd.value(sd.Fused(graph, axis=1), W) == 1.5 * 12 + 14
    assert sd.value(sd.Laplacian(graph), W) == 1.5 * 100 / 2


def test_a_graph_is_copied():
    graph, pairs, matrix = graph_of(EDGES), np.array([[0, 1]]), matrix_of(BOTH_WAYS).tocsr()
    term = sd.Fused(graph) + sd.Fused(pairs) + sd.Fused(matrix)
    graph[0][1]["weight"], pairs[0, 1], matrix.data[:] = 9, 3, 1
    assert sd.value(term, X) == 2 * WEIGHTED + 3


def test_a_matrix_may_be_symmetric_only_to_rounding():
    assert sd.value(sd.Fused(matrix_of([(0, 1, 0.3), (1, 0, 0.1 + 0.2)])), X) == pytest.approx(0.9)


@pytest.mark.parametrize("shape", [(), (6,), (1, 5), (4, 3), (3, 1, 4), (2, 3, 4)])
def test_total_variation_in_any_number_of_axes(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    steps = np.array([np.diff(x, axis=axis, append=x.take([-1], axis)) for axis in range(x.ndim)])
    assert sd.value(sd.TotalVariation(), x) == pytest.approx(abs(steps).sum())
    assert sd.value(sd.TotalVariation(isotropic=True), x) == pytest.approx(np.linalg.norm(steps, axis=0).sum())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: sd.Fused([(0, 5)]), "position 5 is outside"),
        (lambda: sd.Fused(np.array([[-1, 2]])), "position -1 is outside"),
        (lambda: sd.Fused(nx.path_graph(6)), "position 5 is outside"),
        (lambda: sd.Fused([("a", "z")]), "no variable is named 'z'"),
        (lambda: sd.Fused(nx.grid_2d_graph(2, 2)), r"\(0, 0\).*convert_node_labels"),
        (lambda: sd.Fused(np.array([[0, 1.5]])), "position .* or a name"),
        (lambda: sd.Fused([(0, 1, 1.0), (1, 0, 2.0)]), r"\('a', 'b'\) has two weights, 1 and 2"),
        (lambda: sd.Fused(graph_of([(0, 1, 1.0), (1, 0, -1.0)], nx.DiGraph)), "two weights"),
        (lambda: sd.Fused(graph_of([(0, 1, 1.0), (0, 1, 0.0)], nx.MultiGraph)), "two weights"),
        (lambda: sd.Fused(graph_of([(0, 1, 1.0), ("a", "b", 3.0)])), "two weights"),
        (lambda: sd.Fused(matrix_of(EDGES)), r"not symmetric: it has 2 at \[0, 1\]"),
        (lambda: sd.Fused(graph_of([("a", "c", np.nan)])), r"\('a', 'c'\) has the weight nan"),
        (lambda: sd.Laplacian([(0, 1, 1), (1, 2, np.inf)]), r"\(1, 2\) has the weight inf"),
        (lambda: sd.Fused(matrix_of([(2, 1, np.inf)])), r"\(1, 2\) has the weight inf"),
        (lambda: sd.Fused(graph_of([(0, 1, "heavy")])), "heavy"),
        (lambda: sd.Fused(graph_of(EDGES), edge_attr="wieght"), "No edge has the attribute 'wieght'"),
        (lambda: sd.Fused(sd.chain_graph(["x", "y", "y"])), "built for 3 variables.*axis"),
        (lambda: sd.Fused(sp.eye_array(4)), "built for 4 variables"),
        (lambda: sd.Fused(sp.eye_array(4, 5)), r"L1\(D @ w\)"),
        (lambda: sd.Fused(np.ones((5, 5))), r"shape \(m, 2\)"),
        (lambda: sd.Fused([[0, 1, 0], [1, 0, 1], [0, 1, 0]]), "dense matrix"),
        (lambda: sd.Fused([0, 1]), r"An edge is \(u, v\)"),
        (lambda: sd.Fused(0.1), "multiply"),
        (lambda: sd.Fused(axis=1), "is a vector"),
        (lambda: sd.Fused(sd.Variable(5)), r"Fused\(x=x\)"),
        (lambda: sd.TrendFilter(0.5), "whole number"),
        (lambda: sd.correlation_graph(np.eye(3), 2), "from 0 to 1"),
        (lambda: sd.chain_graph([1, None]), "Variable 1 has no label"),
        (lambda: sd.chain_graph(5), "one label a variable"),
        (lambda: sd.contiguous_groups((3, 0)), "positive integer"),
        (lambda: sd.contiguous_groups((1000, 1000)), "the limit is"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.value(make(), NAMED)


def test_correlation_graph(monkeypatch):
    monkeypatch.setattr("sparsedsl.structure.builders._CORRELATIONS_AT_ONCE", 40)
    Y = np.random.default_rng(0).standard_normal((10, 9))
    r, graph = np.corrcoef(Y.T) - np.eye(9), sd.correlation_graph(Y, 0.45)
    close(nx.to_numpy_array(graph), r * (abs(r) > 0.45), 1e-12)
    assert list(graph) == list(range(graph.graph["size"]))


def test_chain_graph():
    graph = sd.chain_graph(pd.Series(["1", "1", "2", "X", "X", "1"], index=range(6, 0, -1)))
    assert (list(graph.edges), len(graph), graph.graph["size"]) == ([(0, 1), (3, 4)], 6, 6)


def test_contiguous_groups():
    assert sd.contiguous_groups(3) == [[0], [0, 1], [2], [1, 2]]
    assert sd.contiguous_groups((2, 3)) == [[0, 1, 2], [3, 4, 5], [0, 3], [0, 1, 3, 4], [2, 5], [1, 2, 4, 5]]
