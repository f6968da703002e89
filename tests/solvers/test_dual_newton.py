"""Group lassos whose supports have more columns than there are samples."""

import cvxpy as cp
import numpy as np
import pytest

import sparsedsl as sd

N, P, SIZE, LEFT_OUT = 30, 244, 6, 4
GROUPS = [list(range(start, start + SIZE)) for start in range(LEFT_OUT, P, SIZE)]


def data(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, P)) + 3
    return X, X[:, :30] @ rng.standard_normal(30) + rng.standard_normal(N), rng.integers(0, 4, N).astype(float)


def reference(X, y, weights, lam, l1, logistic=False):
    w, b = cp.Variable(P), cp.Variable()
    z = X @ w + b
    losses = cp.logistic(z) - cp.multiply(y, z) if logistic else cp.square(y - z) / 2
    penalty = sum(cp.norm(w[group]) for group in GROUPS) + cp.norm1(cp.multiply(l1, w))
    return cp.Problem(cp.Minimize(weights @ losses / weights.sum() + lam * penalty)).solve(cp.CLARABEL)


@pytest.mark.parametrize("inside", [0.0, 0.05])
@pytest.mark.parametrize("outside", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(2))
def test_a_wide_support_takes_few_steps(seed, inside, outside):
    X, y, weights = data(seed)
    l1 = np.r_[np.full(LEFT_OUT, outside), np.full(P - LEFT_OUT, inside)]
    penalty = sd.GroupNorm(GROUPS) + sd.L1(weights=l1)
    fit = sd.solve(sd.SquaredLoss(X, y, sample_weight=weights) + 0.003 * penalty, tol=1e-9)
    assert fit.status == "optimal" and np.count_nonzero(fit.coef) > N
    assert fit.objective == pytest.approx(reference(X, y, weights, 0.003, l1), rel=1e-6)


@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_a_path_in_any_units(unit):
    X, y, _ = data(2)
    lam, levels = sd.Parameter("lam"), np.geomspace(1, 0.002, 30)
    path = sd.path(sd.SquaredLoss(unit * X, y) + lam * sd.GroupNorm(GROUPS), lam, values=unit * levels, tol=1e-8)
    assert {fit.status for fit in path} == {"optimal"}
    assert path[-1].objective == pytest.approx(reference(X, y, np.ones(N), levels[-1], np.zeros(P)), rel=1e-6)
    assert path[-1].iterations < 30  # coordinate descent takes hundreds


def test_a_path_that_steers_in_single_precision_is_proved_in_double():
    """The gap is found again by hand."""
    rng, n = np.random.default_rng(0), 520
    X, offset = rng.standard_normal((n, 6000)) + 3, rng.standard_normal(n)
    y, lam = X[:, :400] @ rng.standard_normal(400) + offset, sd.Parameter("lam")
    path = sd.path(sd.SquaredLoss(X, y, offset=offset) + lam * sd.GroupNorm(20), lam, num=25, min_ratio=0.05)
    assert np.count_nonzero(path[-1].coef) * n > 1e6
    for level, fit in zip(path.values, path, strict=True):
        residual = y - offset - X @ fit.coef - fit.intercept
        objective = residual @ residual / (2 * n) + level * np.linalg.norm(fit.coef.reshape(-1, 20), axis=1).sum()
        theta = (residual - residual.mean()) / n
        theta /= max(1, np.linalg.norm((X.T @ theta).reshape(-1, 20), axis=1).max() / level)
        assert fit.status == "optimal" and fit.objective == pytest.approx(objective, rel=1e-12)
        assert objective - (theta @ (y - offset) - n * theta @ theta / 2) <= 1.01e-6 * objective


def test_a_logistic_path():
    X, y, _ = data(3)
    y, lam, levels = (y > np.median(y)).astype(float), sd.Parameter("lam"), np.geomspace(0.1, 0.001, 30)
    path = sd.path(sd.LogisticLoss(X, y) + lam * sd.GroupNorm(GROUPS), lam, values=levels, tol=1e-8)
    assert {fit.status for fit in path} == {"optimal"}
    assert path[-1].objective == pytest.approx(reference(X, y, np.ones(N), levels[-1], np.zeros(P), True), rel=1e-5)
