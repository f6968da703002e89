"""Long sums and deep trees. Recursion over any of them would pass Python's limit."""

import copy
import pickle
import tracemalloc

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from common import close

import sparsedsl as sd


def signal(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size)


def test_a_long_sum_of_terms_compiles_and_prints():
    loss = sd.SquaredLoss(None, np.array([3.0, -0.5]))
    objective = sum([1e-4 * sd.L1()] * 10_000, loss)
    assert "(9,993 more)" in repr(objective)
    close(sd.solve(objective).coef, [2, 0])


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_long_sums_and_deep_trees_are_copied(twin):
    w, count = sd.Variable(1200), 1200
    total, norms = sum(w[i] for i in range(count)), sum(sd.L1(w[i]) for i in range(count))
    w, objective = twin((w, norms + sd.Ridge(total) + sd.GroupNorm(nx.path_graph(count, nx.DiGraph), w)))
    expected = count + count**2 / 2 + np.sqrt(np.arange(1, count + 1)).sum()
    assert sd.value(objective, {w: np.ones(count)}) == pytest.approx(expected)


def test_a_long_sum_of_expressions_is_one_map():
    w, v = sd.Variable(5000), signal(5000)
    total = sum(w)
    assert len(total.parts) == 1
    close(sd.solve(sd.SquaredLoss(w, v), [total == 0], tol=1e-10).coef, v - v.mean())


def test_a_long_sum_of_parameters_is_one_multiplier():
    level = sum([sd.Parameter("lam", 1e-3)] * 3000) - 2
    fit = sd.solve(sd.SquaredLoss(None, np.array([3.0, -0.5])) + level * sd.L1())
    close(fit.coef, [2, 0])
    assert "- 2) * |coef|_1" in str(fit.plan)


def chain(size):
    return nx.path_graph(size, nx.DiGraph)


def caterpillar(size):
    spine = [(f"s{i}", f"s{i + 1}") for i in range(size - 1)]
    return nx.DiGraph(spine + [(f"s{i}", i) for i in range(size)])


@pytest.mark.parametrize(("tree", "size", "leaves"), [(chain, 100_000, 0), (caterpillar, 5000, 1)])
def test_a_deep_tree_is_solved_and_summarised(tree, size, leaves):
    v, lam = signal(size), 1e-3
    fit = sd.solve(sd.SquaredLoss(None, v) + lam * sd.GroupNorm(tree(size)))
    # Group i holds the entries from i on. From the last group up, each shrinks the length of what it holds.
    own, length, factors = np.sign(v) * np.maximum(np.abs(v) - leaves * lam, 0), 0.0, []
    for entry in own[::-1].tolist():
        before = (length**2 + entry**2) ** 0.5
        length = max(before - lam, 0.0)
        factors.append(length / (before or 1.0))
    close(fit.coef, own * np.cumprod(factors[::-1]), 1e-9)
    assert f"{size - 1} deep" in fit.plan.structure[1]
    assert len(pickle.loads(pickle.dumps(fit)).groups()) == size * (1 + leaves)


def test_many_fused_terms_are_one_graph():
    v = signal((40, 2))
    W = sd.Variable(v.shape)
    fit = sd.solve(sd.SquaredLoss(W, v, reduction="sum") + 0.3 * sum(sd.Fused(x=row) for row in W), tol=1e-12)
    assert sum("fusion" in line for line in fit.plan.structure) == 1
    close(fit.coef, v + np.clip((v[:, ::-1] - v) / 2, -0.3, 0.3))


def test_many_sets_beside_a_norm_are_one_coupling():
    v = signal((30, 3))
    W, theirs = sd.Variable(v.shape), cp.Variable(v.shape)
    objective = sd.SquaredLoss(W, v, reduction="sum") + sd.Norm(2, W) + sum(sd.Simplex(row) for row in W)
    problem = sd.Problem(objective)
    assert len(problem.compiled.links) == 1
    cost = cp.sum_squares(theirs - v) / 2 + cp.norm(theirs, "fro")
    best = cp.Problem(cp.Minimize(cost), [theirs >= 0, cp.sum(theirs, axis=1) == 1]).solve(cp.CLARABEL)
    assert problem.solve().objective == pytest.approx(best, rel=1e-5)


def test_a_term_on_two_entries_takes_no_memory_of_the_variable_s_size():
    w = sd.Variable(1_000_000)
    layout = sd.Problem(sd.L1(w[:2])).compiled.layout
    tracemalloc.start()
    matrix = layout.matrix(sd.hstack([2 * (w[5] - w[7]), w[5] + 1]), True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    close(matrix[:, [5, 7]].toarray(), [[2, -2], [1, 0]])


def test_a_chain_whose_leaves_are_in_order_is_drawn():
    from matplotlib.figure import Figure

    ax = sd.solve(sd.SquaredLoss(None, signal(20)) + 0.01 * sd.GroupNorm(chain(20))).plot(Figure().subplots())
    assert sum(len(lines.get_segments()) for lines in ax.collections) == 20 + 19
