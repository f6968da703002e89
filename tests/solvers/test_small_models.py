"""Small quadratic models take exact steps on one Gram matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import ElasticNet, lasso_path

import sparsedsl as sd


def data(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)) + 5 * rng.standard_normal(p)
    return X, X[:, :4] @ [2, -1, 1, 0.5] + rng.standard_normal(n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("solver", ["auto", "coordinate"])
@pytest.mark.parametrize("n, p, held", [(100, 50, np.asarray), (30, 200, np.asfortranarray), (60, 20, sp.csr_array)])
def test_a_weighted_elastic_net_is_scikit_learns(n, p, held, solver):
    X, y, weights = data(n, n, p)
    peer = ElasticNet(0.2, l1_ratio=0.5, tol=1e-13, max_iter=100_000).fit(X, y, sample_weight=weights)
    objective = sd.SquaredLoss(held(X), y, sample_weight=weights) + 0.1 * sd.L1() + 0.1 * sd.Ridge()
    fit = sd.solve(objective, solver=solver, tol=1e-11)
    assert (fit.status, fit.plan.solver) == ("optimal", "coordinate" if solver == "auto" else solver)
    np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[peer.coef_, peer.intercept_], atol=1e-4)
    assert fit.support == np.flatnonzero(peer.coef_).tolist()


def test_a_path_is_scikit_learns():
    X, y, _ = data(0, 80, 30)
    X, y, lam = X - X.mean(axis=0), y - y.mean(), sd.Parameter("lam")
    path = sd.path(sd.SquaredLoss(X, y) + lam * sd.L1(), lam, num=20, tol=1e-11)
    assert path[0].plan.solver == "coordinate"
    np.testing.assert_allclose(path.coefs, lasso_path(X, y, alphas=path.values, tol=1e-13)[1].T, atol=1e-6)


def test_a_callback_sees_gaps_that_cover_the_error():
    X, y, _ = data(1, 100, 50)
    objective, seen = sd.SquaredLoss(X, y) + 0.01 * sd.L1(), []
    assert sd.solve(objective, callback=seen.append).plan.solver == "coordinate"
    optimum = sd.solve(objective, solver="cvxpy").objective
    assert len(seen) > 2 and all(fit.objective - fit.gap <= optimum + 1e-9 for fit in seen)


def test_the_gap_covers_cancellation_between_columns_with_huge_means():
    rng = np.random.default_rng(0)
    X = 1e9 + rng.standard_normal((50, 2))
    coef, y = np.array([1.1, -1.1]), X[:, 0] - X[:, 1] + rng.standard_normal(50)
    fit = sd.certify(sd.SquaredLoss(X, y, intercept=False) + sd.Box(coef, coef), coef)
    exact = np.mean(np.square((X - 1e9) @ coef - y)) / 2
    assert abs(fit.objective - exact) <= fit.gap < 1e-5
