"""LARS against scikit-learn's knots, and against the lasso's optimality conditions where those are not unique."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from sklearn.linear_model import ElasticNet, lars_path

import sparsedsl as sd


def lars(objective, constraints=(), **options):
    return sd.solve(objective, constraints, solver="lars", tol=1e-10, **options)


def assert_is_a_lasso_path(knots, X, y, weights=1.0):
    """At each knot, and halfway between them, where a missing knot would show."""
    assert (np.diff(knots.values) < 0).all()
    arrays = knots.values, knots.coefs, knots.intercepts
    for level, coef, intercept in zip(*(np.r_[a, (a[1:] + a[:-1]) / 2] for a in arrays), strict=True):
        residuals = y - X @ coef - intercept
        pulls = X.T @ residuals / len(y)
        assert (np.abs(pulls) <= level * weights + 1e-9).all() and abs(residuals.mean()) < 1e-9
        close((pulls - level * weights * np.sign(coef))[coef != 0], 0, 1e-9)


def test_the_knots_of_an_orthogonal_design():
    fit = lars(sd.SquaredLoss(X4, Y4) + 0.5 * sd.L1())
    close(fit.knots.values, [3, 1, 0.5], 1e-14)
    close(fit.knots.coefs, [[0, 0], [2, 0], [2.5, 0.5]], 1e-14)
    close(fit.knots.intercepts, 10, 1e-14)
    above = lars(sd.SquaredLoss(X4, Y4) + 5 * sd.L1())
    assert above.status == "optimal" and above.knots.values.tolist() == [5] and not above.coef.any()
    assert sd.solve(sd.SquaredLoss(X4, Y4) + 0.5 * sd.L1()).knots is None


@pytest.mark.parametrize(("n", "p", "level"), [(60, 20, 0), (30, 70, 0), (60, 900, 1e-3), (300, 150, 1e-4)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_scikit_learns_knots(n, p, level, form):
    X, y = regression(n, p, correlation=0.8)
    X *= np.random.default_rng(0).random(X.shape) < 0.4
    values, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", alpha_min=level)
    fit = lars(sd.SquaredLoss(form(X), y) + level * sd.L1())
    assert fit.status == "optimal"
    close(fit.knots.values, values, 1e-7)
    close(fit.knots.coefs[:-1], coefs.T[:-1], 1e-7)
    close(fit.knots.coefs[-1], fit.coef, 1e-9)


def test_sample_weights_offset_and_standardising():
    (X, y), rng = regression(40, 12), np.random.default_rng(1)
    X, times, offset = X * rng.uniform(0.1, 10, 12) + 50, rng.integers(0, 4, 40), rng.standard_normal(40)
    many, target = np.repeat(X, times, axis=0), np.repeat(y - offset, times)
    scaled = (many - many.mean(axis=0)) / many.std(axis=0)
    values, _, coefs = lars_path(scaled, target - target.mean(), method="lasso", alpha_min=0.01)
    knots = lars(sd.SquaredLoss(X, y, sample_weight=times, offset=offset, standardize=True) + 0.01 * sd.L1()).knots
    close(knots.values, values, 1e-9)
    close(knots.coefs * many.std(axis=0), coefs.T, 1e-9)
    close(knots.intercepts, target.mean() - knots.coefs @ many.mean(axis=0), 1e-8)


@pytest.mark.parametrize("p", [10, 300])
def test_weights_that_free_and_fix(p):
    X, y = regression(40, p)
    weights = np.r_[0, np.inf, 0, np.random.default_rng(2).uniform(0.5, 2, p - 3)]
    fit = lars(sd.SquaredLoss(X, y) + 0.01 * sd.L1(weights=weights))
    assert fit.status == "optimal" and not fit.knots.coefs[:, 1].any() and fit.knots.coefs[:, 0].all()
    assert_is_a_lasso_path(fit.knots, X, y, np.minimum(weights, 1e9))
    assert lars(sd.SquaredLoss(X, y) + 0 * sd.L1(weights=weights)).knots is None


@pytest.mark.parametrize("p", [15, 300])
def test_signs_and_a_ridge(p):
    X, y = regression(40, p)
    peer = ElasticNet(0.04, l1_ratio=0.5, positive=True, tol=1e-13, max_iter=100_000).fit(X, y)
    fit = lars(sd.SquaredLoss(X, y) + 0.02 * sd.L1() + 0.02 * sd.Ridge() + sd.NonNegative())
    assert fit.status == "optimal" and (fit.knots.coefs >= 0).all()
    close(fit.coef, peer.coef_, 1e-8)


@pytest.mark.parametrize("seed", range(24))
def test_ties_and_dependent_columns(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([6, 12, 30]), rng.choice([8, 40, 150])
    X, y = 1.0 * rng.integers(0, 2, (n, p)), 1.0 * rng.integers(0, 3, n)
    X = np.column_stack([X, X[:, 0], -X[:, 1], (X[:, 2] + X[:, 3]) / 2, np.ones(n), np.zeros(n)])
    fit = lars(sd.SquaredLoss(sp.csc_array(X) if seed % 2 else X, y) + 1e-3 * sd.L1())
    assert fit.status == "optimal"
    assert_is_a_lasso_path(fit.knots, X, y)


def test_more_ties_than_the_columns_held():
    v = np.r_[np.full(400, 2.0), np.full(300, -1.0), np.zeros(900)]
    fit = lars(sd.SquaredLoss(None, v) + 0.5 * sd.L1())
    close(fit.knots.values, [2, 1, 0.5], 1e-12)
    close(fit.coef, v - 0.5 * np.sign(v), 1e-12)


def test_knots_survive_pickling_and_follow_explicit_variables():
    w, b, lam = sd.Variable(2), sd.Variable(()), sd.Parameter("lam")
    fit = lars(sd.SquaredLoss(X4 @ w + b, Y4) + 2 * lam * sd.L1(w), params={lam: 0.25})
    knots = pickle.loads(pickle.dumps(fit)).knots
    close(knots.values, [3, 1, 0.5])
    close(knots[w], [[0, 0], [2, 0], [2.5, 0.5]])
    close(knots[b], [10, 10, 10])
    with pytest.raises(sd.ModelError, match="several variables"):
        _ = knots.coefs


def test_a_path_goes_on_from_its_last_point():
    (X, y), lam = regression(50, 200), sd.Parameter("lam")
    path = sd.path(sd.SquaredLoss(X, y) + lam * sd.L1(), lam, num=20, solver="lars")
    values, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    close(path.coefs, np.transpose([np.interp(path.values, values[::-1], row[::-1]) for row in coefs]), 1e-8)
    assert sum(fit.iterations for fit in path) <= len(values) + 40


def test_an_early_stop_keeps_the_knots_so_far():
    X, y = regression(60, 20)
    with pytest.warns(sd.ConvergenceWarning):
        fit = lars(sd.SquaredLoss(X, y) + 1e-4 * sd.L1(), max_iter=3)
    close(fit.knots.values, lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")[0][:4], 1e-12)
    close(fit.coef, fit.knots.coefs[-1], 1e-12)
