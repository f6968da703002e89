"""Fused signals whose nodes have uneven weights, some of them 0."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest

import sparsedsl as sd

GRAPHS = {
    "chain": nx.path_graph(60),
    "random": nx.gnm_random_graph(60, 150, 0),
    "parts": nx.gnm_random_graph(60, 45, 1),
}


@pytest.mark.parametrize("lam", [1e-3, 0.3, 30])
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("graph", GRAPHS)
def test_it_is_a_few_exact_proxes(graph, missing, lam):
    rng, edges = np.random.default_rng(0), np.array(GRAPHS[graph].edges)
    y, weights = 100 + rng.standard_normal(60), 10 ** rng.uniform(-2, 1, 60) * (rng.random(60) >= missing)
    fit = sd.solve(sd.SquaredLoss(None, y, sample_weight=weights, reduction="sum") + lam * sd.Fused(edges))
    w = cp.Variable(60)
    objective = weights @ cp.square(w - y) / 2 + lam * cp.norm1(w[edges[:, 0]] - w[edges[:, 1]])
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    assert (fit.plan.solver, fit.status) == ("direct", "optimal") and fit.iterations <= 6
    assert fit.objective == pytest.approx(best, rel=2e-6, abs=1e-7)


@pytest.mark.parametrize("more, weights", [(0, None), (0.1, None), (0, np.arange(900) % 3)])
def test_a_prox_that_is_out_of_time_stops_with_a_true_gap(more, weights):
    y, grid = (
        np.random.default_rng(0).standard_normal(900),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(30, 30)),
    )
    model = sd.SquaredLoss(None, y, sample_weight=weights, reduction="sum") + 2 * sd.Fused(grid) + more * sd.L1()
    with pytest.warns(sd.ConvergenceWarning, match="time_limit"):
        fit = sd.solve(model, time_limit=0)
    assert fit.objective - sd.solve(model, solver="cvxpy").objective <= fit.gap


class CentredSquares(sd.Loss):
    is_quadratic = couples_outputs = True

    def value(self, z, y):
        return np.square(self.gradient(z, y)).sum(axis=1) / 2

    def gradient(self, z, y):
        return z - y - (z - y).mean(axis=1, keepdims=True)

    def curvature(self, z, y):
        return np.ones(z.shape), np.full(z.shape, 1 / z.shape[1])


def test_a_quadratic_loss_that_couples_its_outputs_is_not_one_prox():
    Y, W, twin = np.random.default_rng(0).standard_normal((6, 3)), sd.Variable((6, 3)), cp.Variable((6, 3))
    fit = sd.solve(CentredSquares(W, Y, reduction="sum") + 0.3 * sd.Fused(x=W))
    objective = cp.sum_squares((twin - Y) @ (np.eye(3) - 1 / 3)) / 2 + 0.3 * cp.sum(cp.abs(cp.diff(twin)))
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), rel=1e-5)
