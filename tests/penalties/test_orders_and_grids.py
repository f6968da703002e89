"""Monotone, uneven trend filters and colour images, against SciPy and hand-written cvxpy."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from common import close, regression, same_optimum
from scipy.optimize import isotonic_regression

import sparsedsl as sd

RNG = np.random.default_rng(0)
RISING = np.linspace(0, 3, 200) + RNG.standard_normal(200)
X, Y = regression(40, 12)
ORDERS = {
    "Monotone": lambda w: (sd.Monotone(x=w), []),
    "edges": lambda w: (sd.Monotone([(j, j + 1) for j in range(199)][::-1], w), []),
    "diff": lambda w: (0 * sd.L1(w), [sd.diff(w) >= 0]),
    "slices": lambda w: (0 * sd.L1(w), [3 * w[:-1] <= 3 * w[1:]]),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("weights", [None, RNG.uniform(0.1, 5, 200)], ids=["even", "weighted"])
def test_a_chain_is_isotonic_regression(order, weights):
    loss = sd.SquaredLoss(None, RISING, sample_weight=weights)
    term, constraints = ORDERS[order](loss.coef)
    fit, peer = sd.solve(loss + term, constraints), isotonic_regression(RISING, weights=weights).x
    assert (fit.status, fit.plan.solver) == ("optimal", "direct")
    close(fit.coef, peer, 1e-12)
    np.testing.assert_array_equal(np.diff(fit.coef) == 0, np.diff(peer) == 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_falling_order_along_each_axis(axis):
    loss = sd.SquaredLoss(None, table := RISING.reshape(10, 20)[::-1, ::-1])
    fit = sd.solve(loss + sd.Monotone(x=-loss.coef, axis=axis))
    close(fit.coef, np.apply_along_axis(lambda v: isotonic_regression(v, increasing=False).x, axis, table))


@pytest.mark.parametrize("seed", range(4))
def test_a_partial_order_on_named_coefficients(seed):
    """Some of these graphs have cycles."""
    names, graph = list("abcdefghijkl"), nx.gnm_random_graph(12, 14, seed, directed=True)
    loss = sd.SquaredLoss(X, Y, feature_names=names)
    fit = sd.solve(loss + 0.05 * sd.L1() + sd.Monotone(nx.relabel_nodes(graph, dict(enumerate(names)))))
    w = cp.Variable(12)
    total = cp.sum_squares(X @ w + cp.Variable() - Y) / 80 + 0.05 * cp.norm1(w)
    same_optimum(fit, total, [w[u] <= w[v] for u, v in graph.edges])


def test_an_order_needs_directions():
    with pytest.raises(sd.ModelError, match="direction"):
        sd.Monotone(nx.path_graph(3))


def uneven_differences(t, order):
    matrix = np.diff(np.eye(len(t)), axis=0)
    for k in range(1, order + 1):
        matrix = np.diff((k / (t[k:] - t[:-k]))[:, None] * matrix, axis=0)
    return matrix


@pytest.mark.parametrize("order", range(4))
def test_positions_in_any_order(order):
    t, y = np.random.default_rng(order).permutation(np.cumsum(np.resize([1, 0.3, 2.5], 60))), RISING[:60]
    fit = sd.solve(sd.SquaredLoss(None, y) + 1.2 * sd.TrendFilter(order, positions=t))
    w, rank = cp.Variable(60), np.argsort(t)
    same_optimum(fit, cp.sum_squares(w - y) / 2 + 1.2 * cp.norm1(uneven_differences(t[rank], order) @ w[rank]))


@pytest.mark.parametrize("order", range(4))
def test_a_heavy_trend_filter_is_a_polynomial_in_the_positions(order):
    t, lam = np.sort(np.random.default_rng(1).uniform(0, 50, 80)), sd.Parameter("lam")
    objective = sd.SquaredLoss(None, y := RISING[:80]) + lam * sd.TrendFilter(order, positions=t)
    rest = y - np.polynomial.Polynomial.fit(t, y, order)(t)
    top = np.abs(np.linalg.lstsq(uneven_differences(t, order).T, rest)[0]).max()
    assert top <= sd.lambda_max(objective, lam) <= 1.001 * top
    close(sd.solve(objective, params={lam: 2 * top}).coef, y - rest, 1e-4)


def test_positions_are_matched_by_label():
    frame, t = pd.DataFrame(X, columns=list("abcdefghijkl")), np.arange(12.0) ** 2
    loss = sd.SquaredLoss(frame, Y)
    shuffled = sd.TrendFilter(1, positions=pd.Series(t, frame.columns).sample(frac=1, random_state=0))
    close(sd.solve(loss + shuffled).coef, sd.solve(loss + sd.TrendFilter(1, positions=t)).coef)


@pytest.mark.parametrize(("positions", "cause"), [([0, 1, 1, 2], "distinct"), ([0, 1, 2], "3 positions")])
def test_bad_positions(positions, cause):
    with pytest.raises(sd.ModelError, match=cause):
        sd.solve(sd.SquaredLoss(None, RISING[:4]) + sd.TrendFilter(1, positions=positions))


def total_variation(planes, isotropic):
    height, width = planes[0].shape
    parts = [cp.vstack([W[1:] - W[:-1], np.zeros((1, width))]) for W in planes]
    parts += [cp.hstack([W[:, 1:] - W[:, :-1], np.zeros((height, 1))]) for W in planes]
    return cp.sum(cp.norm(cp.vstack([cp.vec(part, order="C") for part in parts]), 2 if isotropic else 1, axis=0))


@pytest.mark.parametrize("isotropic", [False, True])
@pytest.mark.parametrize("channel_axis", [0, 1, -1])
def test_a_colour_image(isotropic, channel_axis):
    image = np.add.outer(np.arange(3), np.eye(7, 9).cumsum(1)) + np.random.default_rng(2).normal(0, 0.3, (3, 7, 9))
    loss = sd.SquaredLoss(None, np.moveaxis(image, 0, channel_axis), reduction="sum")
    fit = sd.solve(loss + 0.2 * sd.TotalVariation(isotropic=isotropic, channel_axis=channel_axis))
    planes = [cp.Variable((7, 9)) for _ in image]
    distance = sum(cp.sum_squares(W - own) for W, own in zip(planes, image, strict=True)) / 2
    same_optimum(fit, distance + 0.2 * total_variation(planes, isotropic))
