"""Streams and stochastic solvers reach the optimum of a model with no intercept, however large its columns' means."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseRegressor

N = 1000
RNG = np.random.default_rng(0)
Z, NOISE = RNG.standard_normal((N, 4)), 0.3 * RNG.standard_normal(N)
X = Z + 30
Y = X @ [2, -1, 0, 0] + NOISE


def streamed(model, X, y, passes=10, **options):
    for rows in passes * np.array_split(np.arange(N), 2):
        model.partial_fit(X[rows], y[rows], **options)
    return model.coef_.T


def excess(coef, objective):
    """Over cvxpy's optimum, relative to it."""
    w = cp.Variable(coef.shape)
    optimum = cp.Problem(cp.Minimize(total := objective(w))).solve(cp.CLARABEL)
    w.value = coef
    return total.value / optimum - 1


def lasso(X, y, alpha=0.05):
    return lambda w: cp.sum_squares(X @ w - y) / (2 * N) + alpha * cp.norm1(w)


@pytest.mark.parametrize("solver, within", [("rda", 2e-3), ("sgd", 2e-2)])
@pytest.mark.parametrize("means", [3, 30, [1e4, -500, 0, 20]])
def test_a_stream_with_any_means(means, solver, within):
    X = Z + means
    y = X @ [2, -1, 0, 0] + NOISE
    coef = streamed(SparseRegressor(alpha=0.05, fit_intercept=False, solver=solver), X, y)
    assert excess(coef, lasso(X, y)) < within


def test_a_column_of_ones_and_sparse_columns():
    wide = sp.hstack([sp.csr_array(np.c_[X, np.ones(N)]), RNG.random((N, 30)) < 0.05], format="csr")
    coef = streamed(SparseRegressor(alpha=0.002, fit_intercept=False), wide, Y + 20)
    assert excess(coef, lasso(wide, Y + 20, 0.002)) < 1e-2


@pytest.mark.parametrize(
    "penalty, formula",
    [
        (sd.L1(), lambda w: cp.sum(cp.abs(w))),
        (sd.L21() + sd.Ridge(), lambda w: cp.sum(cp.norm(w, axis=1)) + cp.sum_squares(w) / 2),
        (sd.Fused(), lambda w: cp.sum(cp.abs(cp.diff(w)))),
    ],
    ids=["lasso", "rows", "fused"],
)
def test_several_outputs(penalty, formula):
    both = np.c_[Y, X[:, 2] - NOISE]
    coef = streamed(SparseRegressor(penalty, 0.05, fit_intercept=False), X, both, passes=4)
    assert excess(coef, lambda w: cp.sum_squares(X @ w - both) / (2 * N) + 0.05 * formula(w)) < 1e-2


def test_classes():
    codes = np.argmax(2 * Z[:, :3] + np.random.default_rng(1).gumbel(size=(N, 3)), axis=1)

    def objective(w):
        z = X @ w
        return cp.mean(cp.log_sum_exp(z, axis=1) - z[np.arange(N), codes]) + 0.02 * cp.sum(cp.abs(w))

    coef = streamed(SparseClassifier(alpha=0.02, fit_intercept=False), X, codes, classes=[0, 1, 2])
    assert excess(coef, objective) < 3e-3


def test_a_stream_goes_on_from_fit_and_from_single_rows():
    fitted, fresh = (SparseRegressor(alpha=0.05, fit_intercept=False) for _ in range(2))
    assert excess(streamed(fitted.fit(X, Y), X, Y, passes=1), lasso(X, Y)) < 2e-3
    for row in range(20):
        fresh.partial_fit(X[[row]], Y[[row]])
    assert excess(streamed(fresh, X, Y), lasso(X, Y)) < 2e-3


@pytest.mark.parametrize("solver, within", [("saga", 2e-6), ("rda", 1e-2), ("sgd", 1e-2)])
def test_the_stochastic_solvers(solver, within):
    X = Z + 1000
    y = X @ [2, -1, 0, 0] + NOISE
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sd.ConvergenceWarning)
        fit = sd.solve(sd.SquaredLoss(X, y, intercept=False) + 0.05 * sd.L1(), solver=solver, max_iter=40)
    assert excess(fit.coef, lasso(X, y)) < within


def test_a_stream_that_an_earlier_release_left_far_off_recovers():
    """Its state is of other rows here, and lacks `can_tie` as that release's does."""
    model = SparseRegressor(alpha=0.05, fit_intercept=False)
    streamed(model, X, X.sum(axis=1) / 4 + NOISE)
    del model._stream["can_tie"]
    assert excess(streamed(model, X, Y), lasso(X, Y)) < 2e-2
