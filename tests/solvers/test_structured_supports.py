"""The searches for connected and grouped supports, and what they are worth in recovery."""

import itertools
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsedsl as sd
from sparsedsl.solvers.greedy.connected import Connected
from sparsedsl.solvers.greedy.supports import Overlaps
from sparsedsl.structure.axis import Domain


def test_a_steiner_tree_meets_the_guarantee_of_goemans_and_williamson():
    rng = np.random.default_rng(0)
    for _ in range(40):
        graph = nx.connected_watts_strogatz_graph(9, int(rng.choice([2, 4])), 0.4, seed=rng)
        prizes = rng.exponential(2, 9) * (rng.random(9) < 0.6) + np.eye(9)[0]
        subsets = itertools.chain.from_iterable(itertools.combinations(graph, size) for size in range(1, 10))
        trees = [list(nodes) for nodes in subsets if nx.is_connected(graph.subgraph(nodes))]
        optimum = min(len(nodes) - 1 + prizes.sum() - prizes[nodes].sum() for nodes in trees)
        search = Connected(9, sd.GraphL0(graph).atoms(Domain((9,)))[0], np.ones(9, bool))
        nodes = search._forest(prizes, np.argsort(-prizes), 1)[0]
        assert nx.is_connected(graph.subgraph(nodes.tolist()))
        assert len(nodes) - 1 + 2 * (prizes.sum() - prizes[nodes].sum()) <= 2 * optimum + 1e-9


def test_a_block_gains_all_that_its_groups_unlock():
    rng = np.random.default_rng(1)
    for _ in range(20):
        groups = [rng.choice(12, rng.integers(1, 6), replace=False) for _ in range(7)]
        holders = [{g for g, group in enumerate(groups) if j in group} for j in range(12)]
        scores, used = rng.random(12), rng.random(12) < 0.1
        opened = set().union(*itertools.compress(holders, used))
        locked = [j for j in range(12) if holders[j] - opened]
        expected = [sum(scores[j] for j in locked if holders[j] <= opened | own) for own in holders]
        supports = Overlaps(3, sd.GroupL0(groups).atoms(Domain((12,)))[0].groups.sets, 12)
        assert_allclose(supports.gains(used, scores), expected)


def test_a_column_of_zeros_joins_no_pieces():
    X = np.diag([1.0, 1, 0, 1, 1])
    fit = sd.solve(sd.SquaredLoss(X, [3, 3, 0, 4, 1], intercept=False), [sd.GraphL0(nx.path_graph(5)) <= 5])
    assert (fit.plan.solver, fit.support) == ("cosamp", [0, 1])


def test_an_interaction_needs_its_main_effects():
    rng = np.random.default_rng(2)
    main, pairs = rng.standard_normal((100, 4)), list(itertools.combinations("abcd", 2))
    X = np.column_stack([main, *(main[:, i] * main[:, j] for i, j in itertools.combinations(range(4), 2))])
    names = [*"abcd", *map("".join, pairs)]
    heredity = nx.DiGraph((parent, "".join(pair)) for pair in pairs for parent in pair)
    loss = sd.SquaredLoss(X, 3 * main[:, 1] * main[:, 3] + rng.standard_normal(100), feature_names=names)
    assert sd.solve(loss, [sd.GroupL0(heredity) <= 3]).support == ["b", "d", "bd"]


@pytest.mark.parametrize("kind, method", [("connected", "Graph-CoSaMP"), ("tree", "StructOMP")])
def test_structure_saves_measurements(kind, method):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "structured_recovery.py"))
    rates = example["rates"](kind, measurements=88, seeds=10)
    assert rates[method] >= 0.7
    assert max(rates["OMP"], rates["CoSaMP"], rates["lasso"]) <= 0.3
