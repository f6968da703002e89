"""Concave penalties: closed forms, and stationarity as hand-written cvxpy judges it."""

import pickle

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from scipy.linalg import hadamard

import sparsedsl as sd
from sparsedsl.sklearn import SparseRegressor

LAM, rng = sd.Parameter("lam"), np.random.default_rng(0)
X = rng.standard_normal((60, 12))
Y = 2 * X[:, :3].sum(axis=1) + 0.5 * X[:, 5] + rng.standard_normal(60)
ORTHOGONAL, TRUTH = hadamard(8)[:, 1:].astype(float), np.array([0.3, -0.8, 1.4, -2.2, 2.8, -3.4, 6])


class Capped(sd.Concave):
    def f(self, t, a):
        return a * np.minimum(t, 1.0)

    def slope(self, t, a):
        return a * (t < 1)


WRAPPERS = {
    "MCP": (sd.MCP, lambda t, a: np.maximum(a - t / 3, 0)),
    "SCAD": (sd.SCAD, lambda t, a: np.where(t <= a, a, np.maximum(3.7 * a - t, 0) / 2.7)),
    "LogSum": (lambda term: sd.LogSum(term, 0.5), lambda t, a: a * 0.5 / (0.5 + t)),
    "own": (Capped, lambda t, a: a * (t < 1)),
}
DIFFERENCES, TREE = np.diff(np.eye(12), axis=0), nx.bfs_tree(nx.balanced_tree(2, 3).subgraph(range(12)), 0)
# Each penalty, and a matrix for each of its norms.
NORMS = {
    "entries": (sd.L1(), np.eye(12)[:, None]),
    "groups": (sd.GroupNorm(3), np.eye(12).reshape(4, 3, 12)),
    "tree": (sd.GroupNorm(TREE), [np.eye(12)[[node, *nx.descendants(TREE, node)]] for node in TREE]),
    "chain": (sd.Fused(), DIFFERENCES[:, None]),
    "trend": (sd.TrendFilter(1), np.diff(DIFFERENCES, axis=0)[:, None]),
}
LOSSES = {
    "squared": (sd.SquaredLoss(X, Y), lambda z: cp.sum_squares(z - Y) / 120),
    "logistic": (
        sd.LogisticLoss(X, X[:, 0] > X[::-1, 1]),
        lambda z: cp.sum(cp.logistic(z) - cp.multiply(X[:, 0] > X[::-1, 1], z)) / 60,
    ),
    "quantile": (sd.QuantileLoss(X, Y), lambda z: cp.norm1(z - Y) / 120),
}


def assert_stationary(fit, loss, matrices, slope, a, ridge=0.0, is_summed=False):
    w, b = cp.Variable(12), cp.Variable()
    weights = slope(np.array([np.linalg.norm(own @ fit.coef) for own in matrices]), a)
    total = loss(X @ w + b) + ridge * cp.sum_squares(w) / 2
    total += sum(weight * cp.norm(own @ w) for weight, own in zip(weights, matrices, strict=True) if weight)
    least = cp.Problem(cp.Minimize(total), [cp.sum(w) == 1] * is_summed).solve(cp.CLARABEL)
    w.value, b.value = fit.coef, fit.intercept
    assert (fit.status, fit.gap) == ("stationary", np.inf) and total.value == pytest.approx(least, 3e-6)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_solve_is_stationary_and_no_worse_than_the_convex_one(name, norm):
    (wrap, slope), (penalty, matrices), (loss, theirs) = WRAPPERS[name], NORMS[norm], LOSSES["squared"]
    fit, convex = sd.solve(objective := loss + wrap(0.2 * penalty)), sd.solve(loss + 0.2 * penalty)
    assert_stationary(fit, theirs, matrices, slope, 0.2)
    assert fit.objective <= sd.value(objective, {loss.coef: convex.coef, loss.intercept: convex.intercept}) * (1 + 1e-5)


@pytest.mark.parametrize("norm", ["entries", "groups"])
@pytest.mark.parametrize("family", LOSSES)
@pytest.mark.parametrize("name", ["MCP", "SCAD", "LogSum"])
def test_each_point_of_a_path_with_a_ridge(name, family, norm):
    (wrap, slope), (penalty, matrices), (loss, theirs) = WRAPPERS[name], NORMS[norm], LOSSES[family]
    objective = loss + wrap(LAM * penalty) + 0.05 * sd.Ridge()
    path = sd.path(objective, LAM, values=[0.3, 0.1, 0.02])
    for level, fit in zip(path.values, path, strict=True):
        assert_stationary(fit, theirs, matrices, slope, level, ridge=0.05)
        point = {loss.coef: fit.coef, loss.intercept: fit.intercept}
        assert fit.objective == pytest.approx(sd.value(objective, point, params={LAM: level}))


def test_under_a_constraint():
    loss, theirs = LOSSES["squared"]
    fit = sd.solve(loss + sd.MCP(0.2 * sd.L1()), [loss.coef.sum() == 1])
    assert_stationary(fit, theirs, NORMS["entries"][1], WRAPPERS["MCP"][1], 0.2, is_summed=True)
    assert fit.verify().ok


def test_firm_thresholds_through_an_estimator_and_a_pickle():
    expected = np.sign(TRUTH) * np.minimum(np.abs(TRUTH), 1.5 * np.maximum(np.abs(TRUTH) - 0.5, 0))
    estimator = SparseRegressor(sd.MCP(sd.L1()), alpha=0.5, tol=1e-12).fit(ORTHOGONAL, ORTHOGONAL @ TRUTH)
    problem = sd.Problem(sd.SquaredLoss(ORTHOGONAL, ORTHOGONAL @ TRUTH) + sd.MCP(0.5 * sd.L1()))
    assert np.allclose(estimator.coef_, expected, atol=1e-4)
    assert np.allclose(pickle.loads(pickle.dumps(problem)).solve(tol=1e-12).coef, expected, atol=1e-4)


def test_degrees_of_freedom_count_the_firm_thresholds_slope():
    """Stein's divergence: 1.5 where the threshold is steep, 1 beyond, and 1 for the intercept."""
    path = sd.path(sd.SquaredLoss(ORTHOGONAL, ORTHOGONAL @ TRUTH) + sd.MCP(LAM * sd.L1()), LAM, values=[1.0])
    assert path.degrees_of_freedom == pytest.approx([3 * 1.5 + 2 + 1], 1e-5)


def test_latent_groups_that_are_selected_are_not_shrunk():
    y = np.array([6.0, -7, 8, 0.1, -0.1])
    fit = sd.solve(sd.SquaredLoss(None, y) + sd.MCP(sd.LatentGroupNorm([[0, 1, 2], [2, 3, 4]])), tol=1e-10)
    assert np.allclose(fit.coef, [6, -7, 8, 0, 0], atol=1e-4) and fit.objective == pytest.approx(1.51)
    assert fit.verify().ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loss: sd.MCP(0.5), "wraps a scaled penalty"),
        (lambda loss: sd.MCP(loss), "SquaredLoss is none"),
        (lambda loss: sd.MCP(sd.MCP(sd.L1())), "MCP is none"),
        (lambda loss: sd.solve(loss + sd.SCAD(sd.SortedL1(np.ones(12)))), "SortedL1 is none"),
        (lambda loss: sd.solve(loss, [sd.MCP(sd.L1()) <= 1]), "cannot be bounded"),
        (lambda loss: sd.solve(sd.SquaredLoss(None, X) + sd.Power(sd.NuclearNorm(), 0.5)), "infinitely steep"),
        (lambda loss: sd.certify(loss + sd.MCP(sd.L1()), np.zeros(12)), "MCP is not convex"),
        (lambda loss: sd.prox(sd.MCP(sd.L1()), Y), "convex penalties"),
        (lambda loss: sd.solve_each(sd.SquaredLoss(X, X) + sd.MCP(sd.L1())), "solve_each takes"),
        (lambda loss: SparseRegressor(sd.MCP(sd.L1())).partial_fit(X, Y), "convex penalties"),
        (lambda loss: sd.Concave(sd.L1()), "must define"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(sd.ModelError, match=message):
        call(LOSSES["squared"][0])


def test_each_pixel_gets_its_own_slope():
    image = np.kron([[0.0, 3], [1, 5]], np.ones((3, 3))) + 0.3 * np.random.default_rng(1).standard_normal((6, 6))
    fit, U = (
        sd.solve(sd.SquaredLoss(None, image) + sd.MCP(0.4 * sd.TotalVariation(isotropic=True))),
        cp.Variable((6, 6)),
    )
    steps = np.diff(np.eye(6), axis=0, append=np.eye(6)[-1:])
    U.value, norms = fit.coef, cp.norm(cp.vstack([cp.vec(steps @ U, "C"), cp.vec(U @ steps.T, "C")]), axis=0)
    total = cp.sum_squares(U - image) / 2 + np.maximum(0.4 - norms.value / 3, 0) @ norms
    assert total.value == pytest.approx(cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL), 1e-5)


def test_completion_under_a_concave_nuclear_norm():
    rng = np.random.default_rng(0)
    truth, seen = 3 * np.outer(*rng.uniform(1, 2, (2, 8))), rng.random((8, 8)) < 0.75
    fit = sd.solve(sd.SquaredLoss(None, truth, mask=seen) + sd.MCP(1.0 * sd.NuclearNorm()))
    assert fit.status == "stationary" and np.allclose(fit.coef, truth, atol=1e-3)


def test_rounding_is_no_knot():
    line = 1 + np.arange(20) / 7
    fit = sd.solve(sd.SquaredLoss(None, line + 0.01 * (-1) ** np.arange(20)) + sd.Power(sd.TrendFilter(1), 0.5))
    squares = np.polyfit(np.arange(20), line + 0.01 * (-1) ** np.arange(20), 1, full=True)[1][0]
    assert fit.objective == pytest.approx(squares / 2, 1e-5)
