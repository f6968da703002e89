"""Every way to give groups, and what the compiler finds in them."""

import tracemalloc

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import close, regression
from oracle_penalties import random_forest
from scipy.cluster.hierarchy import linkage

import sparsedsl as sd
from sparsedsl.atoms import IndexSets
from sparsedsl.structure.forest import as_forest

V = pd.Series([3.0, 4, 5, 12], index=list("abcd"))  # two groups, with norms 5 and 13


def graph_with(edges, **attributes):
    graph = nx.DiGraph(edges)
    for name, values in attributes.items():
        nx.set_node_attributes(graph, values, name)
    return graph


@pytest.mark.parametrize(
    "groups",
    [
        2,
        np.int8(2),
        [7, 7, 1, 1],
        np.array(["y", "y", "x", "x"]),
        pd.Categorical(["y", "y", "x", "x"]),
        pl.Series([0.5, 0.5, 2, 2]),
        pd.Series({"d": "x", "a": "y", "c": "x", "b": "y"}),
        [[0, 1], [3, 2]],
        np.array([[0, 1], [2, 3]], np.uint8),
        [range(2), {2, 3}],
        [("a", 1), np.array(["c", "d"])],
        {"left": ["b", "a"], "right": [2, 3]},
        graph_with([(0, 1), (2, 3)], weight={1: 0, 3: 0}),
        graph_with([("top", "l"), ("top", "r")], members={"l": ["a", "b"], "r": [2, 3]}, weight={"top": 0}),
    ],
)
def test_two_groups_in_every_spelling(groups):
    assert sd.value(sd.GroupNorm(groups), V) == pytest.approx(18)
    close(sd.prox(sd.GroupNorm(groups), V), [2.4, 3.2, 5 * 12 / 13, 12 * 12 / 13])


@pytest.mark.parametrize(
    "groups, weights, expected",
    [
        (["y", "y", "x", "x"], [1, 2], 23),  # in the order of the sorted labels
        (["y", "y", "x", "x"], {"y": 2}, 23),
        (["y", "y", "x", "x"], pd.Series({"y": 2, "x": 1}), 23),
        ({"y": [0, 1], "x": [2, 3]}, [1, 2], 31),
        ([[0, 1], [2, 3]], {1: 2}, 31),
        (2, "sqrt_size", 18 * np.sqrt(2)),
        (2, 3, 54),
        (2, [np.inf, 1], np.inf),
        (graph_with([(2, 3), (0, 1)], weight={0: 9}), [1, 0, 2, 1], 27),  # in the order of graph.nodes
    ],
)
def test_group_weights(groups, weights, expected):
    assert sd.value(sd.GroupNorm(groups, weights=weights), V) == pytest.approx(expected)


def test_a_variable_reached_along_two_paths_counts_once():
    dag = nx.DiGraph([("top", "l"), ("top", "r"), ("l", 0), ("l", 1), ("r", 1), ("r", 2)])
    assert sd.value(sd.GroupNorm(dag), np.array([3.0, 4, 0])) == pytest.approx(5 + 5 + 4 + 3 + 4)


def test_members_that_repeat_the_descendants_are_still_a_tree():
    tree = graph_with([("top", "l")], members={"top": [0, 1, 2, 3], "l": [0, 1]})
    assert sd.explain(sd.SquaredLoss(None, V) + sd.GroupNorm(tree)).solver == "direct"
    assert sd.value(sd.GroupNorm(tree), V) == pytest.approx(5 + np.sqrt(194))


def test_integers_are_positions_where_they_are_no_labels():
    X, y = regression(30, 3)
    fit = sd.solve(sd.SquaredLoss(pd.DataFrame(X, columns=[30, 10, 20]), y) + sd.GroupNorm([[0]], weights=np.inf))
    assert fit.support == [1, 2]


@pytest.mark.parametrize(
    "groups",
    [
        [["a", "b", "typo"], ["gone"]],
        graph_with([("g", "a"), ("g", "b"), ("h", "typo"), ("h", "gone")], weight={"a": 0, "b": 0}),
    ],
)
def test_unknown_names_are_dropped_with_one_warning(groups):
    with pytest.warns(UserWarning, match="2 unknown names") as caught:
        assert sd.value(sd.GroupNorm(groups, missing="drop"), V) == pytest.approx(5)
    assert len(caught) == 1


def test_names_of_which_none_matches_show_the_true_ones():
    with pytest.raises(sd.ModelError, match="No name matches the variables', which are 'a', 'b'"):
        sd.value(sd.GroupNorm([["x", "y"]]), V)
    with pytest.raises(sd.ModelError, match="No name matches"):
        sd.value(sd.GroupNorm([["x", "y"]], missing="drop"), V)


def test_structures_and_weights_are_copied():
    tree, weights = nx.DiGraph([(0, 1), (2, 3)]), np.array([1.0, 0, 1, 0])
    penalty = sd.GroupNorm(tree, weights=weights)
    tree.add_edge(1, 2)
    weights[:] = 7
    assert sd.value(penalty, V) == pytest.approx(18)


def test_output_groups_by_class_label():
    X, y = regression(60, 4)
    labels = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
    penalty = sd.GroupNorm({"ends": ["low", "high"], "middle": ["mid"]}, axis=1, weights={"middle": np.inf})
    fit = sd.solve(sd.MultinomialLoss(X, labels) + 0.01 * penalty)
    assert fit.active_groups == ["ends"] and not fit.to_pandas()["mid"].any()


def test_explain_names_the_ungrouped_variables():
    assert "unpenalised: 2 entries of coef" in str(sd.explain(sd.SquaredLoss(None, V) + sd.GroupNorm([["a", "b"]])))


@pytest.mark.parametrize("seed", range(200))
def test_nesting_is_found_exactly_when_it_holds(seed):
    rng = np.random.default_rng(seed)
    tree = random_forest(rng, 7)
    family = [{node, *nx.descendants(tree, node)} for node in rng.choice(7, 5).tolist()]
    family.append(set(rng.choice(7, rng.integers(1, 8), replace=False).tolist()))
    sets = IndexSets.listed([len(s) for s in family], np.concatenate([rng.permutation(list(s)) for s in family]))
    found = as_forest(sets, 7)
    assert (found is not None) == all(a <= b or b <= a or not a & b for a in family for b in family)
    if found:
        forest, group = found
        for members, node in zip(family, group, strict=True):
            assert set(np.flatnonzero(forest.path_sums(np.arange(len(forest)) == node))) == members


@pytest.mark.parametrize("ord", [2, np.inf])
def test_l1_and_two_trees_are_one_prox(ord):
    v = 3 * np.random.default_rng(0).standard_normal(8)
    chain = nx.path_graph(4, nx.DiGraph)
    penalty = 0.2 * sd.L1() + 0.3 * sd.GroupNorm(chain, ord=ord) + 0.5 * sd.GroupNorm(4, ord=ord) + sd.Norm(2)
    fit = sd.solve(sd.SquaredLoss(None, v) + penalty + sd.NonNegative())
    x = cp.Variable(8, nonneg=True)
    by_hand = 0.2 * cp.norm1(x) + 0.3 * sum(cp.norm(x[i:4], ord) for i in range(4)) + cp.norm(x)
    by_hand += 0.5 * (cp.norm(x[:4], ord) + cp.norm(x[4:], ord)) + cp.sum_squares(x - v) / 2
    assert fit.plan.solver == "direct" and fit.iterations == 1
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve("CLARABEL"), rel=1e-7)


def test_ten_thousand_norms_are_one_prox():
    v, w, lam = np.random.default_rng(0).standard_normal((10_000, 3)), sd.Variable(30_000), sd.Parameter("lam", 1.5)
    penalty = sum(lam * sd.Norm(2, w[start : start + 3]) for start in range(0, 30_000, 3))
    fit = sd.solve(sd.SquaredLoss(w, v.ravel(), reduction="sum") + penalty)
    norms = np.linalg.norm(v, axis=1, keepdims=True)
    assert fit.plan.solver == "direct" and "10,000 disjoint groups" in str(fit.plan)
    close(fit.coef, (v * np.maximum(1 - 1.5 / norms, 0)).ravel(), 1e-12)
    assert fit.active_groups == np.flatnonzero(norms > 1.5).tolist()


@pytest.mark.parametrize("ord", [2, np.inf])
def test_a_deep_tree_is_never_expanded(ord):
    depth = 20_000  # as member lists, 200 million entries
    tree, v = nx.path_graph(depth, nx.DiGraph), np.r_[np.zeros(depth - 1), 3.0]
    sd.prox(sd.GroupNorm(nx.path_graph(3, nx.DiGraph), ord=ord) + sd.Norm(ord), v[:3])
    tracemalloc.start()
    found = sd.prox(sd.GroupNorm(tree, ord=ord) + sd.Norm(ord), v, 1 / (depth + 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(found, v * 2 / 3, 1e-9)
    assert peak < 30e6


def test_linkage_tree_weights():
    tree = sd.linkage_tree([[0, 1, 1, 2], [2, 3, 2, 3]], max_height=4)
    assert dict(tree.nodes(data="weight")) == pytest.approx({0: 1 / 8, 1: 1 / 8, 2: 1 / 2, 3: 3 / 8, 4: 1 / 2})
    assert sorted(tree.edges) == [(3, 0), (3, 1), (4, 2), (4, 3)] and tree.graph["size"] == 3


def test_cluster_tree_is_average_linkage_and_its_paths_add_up_to_one():
    Y = regression(30, 6, outputs=(7,))[1]
    tree, expected = sd.cluster_tree(pd.DataFrame(Y)), sd.linkage_tree(linkage(Y.T, "average", "correlation"))
    weights = dict(tree.nodes(data="weight"))
    assert set(tree.edges) == set(expected.edges) and weights == pytest.approx(dict(expected.nodes(data="weight")))
    assert weights[12] == 0
    close([sum(weights[node] for node in {leaf, *nx.ancestors(tree, leaf)}) for leaf in range(7)], 1)


@pytest.mark.parametrize("store", [list, pd.DataFrame, lambda rows: pl.DataFrame(rows, orient="row")])
def test_taxonomy_tree(store):
    paths = store([["animal", "cat"], ["animal", "cat"], ["animal", None], ["plant", ""]])
    animal, cat = ("animal",), ("animal", "cat")
    assert set(sd.taxonomy_tree(paths).edges) == {(animal, cat), (cat, 0), (cat, 1), (animal, 2)}
    assert (("plant",), 3) in sd.taxonomy_tree(paths, collapse=False).edges
    assert sd.value(sd.GroupNorm(sd.taxonomy_tree(paths)), np.array([3.0, 4, 12, 1])) == pytest.approx(20 + 5 + 13)


def test_a_tree_from_a_frame_is_matched_by_name():
    w = pd.Series([3.0, 4, 12], index=["cat", "dog", "elm"])
    table = pd.DataFrame({"kingdom": ["plant", "animal", "animal"]}, index=["elm", "cat", "dog"])
    assert sd.value(sd.GroupNorm(sd.taxonomy_tree(table)), w) == pytest.approx(5 + 19)
    assert sd.value(sd.GroupNorm(sd.taxonomy_tree(table.loc[w.index])), w) == pytest.approx(5 + 19)
    assert sd.value(sd.GroupNorm(sd.taxonomy_tree(table.to_numpy())), w) == pytest.approx(np.hypot(4, 12) + 19)
