"""Gaussian graphical models, against scikit-learn, closed forms and cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import graphical_lasso
from sklearn.model_selection import KFold

import sparsedsl as sd

P, LAM = 7, sd.Parameter("lam")
CHAIN, OFF = np.eye(P) + 0.4 * (np.eye(P, k=1) + np.eye(P, k=-1)), 1 - np.eye(P)
X = np.random.default_rng(0).multivariate_normal(np.full(P, 5), np.linalg.inv(CHAIN), 90)
S = np.cov(X.T, bias=True)


def likelihood(S, T):
    return cp.trace(S @ T) - cp.log_det(T)


def optimum(objective):
    return cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)


@pytest.mark.parametrize("lam", [0.05, 0.3, 0.6])
@pytest.mark.parametrize("solver", ["auto", "splitting"])
def test_it_is_the_graphical_lasso(lam, solver):
    fit = sd.solve(sd.PrecisionLoss(X) + lam * sd.L1(), tol=1e-12, solver=solver)
    expected = graphical_lasso(S, lam, tol=1e-10, enet_tol=1e-12, max_iter=1000)[1]
    assert np.allclose(fit.coef, expected, atol=1e-5) and np.array_equal(fit.coef != 0, expected != 0)


@pytest.mark.parametrize("rows", [4, 90])
def test_a_penalised_diagonal_and_known_zeros(rows):
    weights, loss, T = np.full((P, P), 0.1), sd.PrecisionLoss(X[:rows]), cp.Variable((P, P), symmetric=True)
    weights[0, 1] = weights[1, 0] = np.inf
    fit = sd.solve(loss + sd.L1(loss.coef, weights=weights))
    objective = likelihood(np.cov(X[:rows].T, bias=True), T) + 0.1 * cp.sum(cp.abs(T))
    expected = cp.Problem(cp.Minimize(objective), [T[0, 1] == 0]).solve(cp.CLARABEL)
    assert fit.plan.solver == "graphical" and fit.coef[0, 1] == 0
    assert fit.objective - fit.gap - 1e-6 <= expected == pytest.approx(fit.objective, abs=1e-4)


def test_with_no_penalty_it_inverts_the_covariance_if_it_can():
    assert np.allclose(sd.solve(sd.PrecisionLoss(X), tol=1e-12).coef, np.linalg.inv(S), atol=1e-5)
    with pytest.raises(sd.SolveError, match="singular"):
        sd.solve(sd.PrecisionLoss(X[:5]))


def test_a_whole_weight_counts_as_copies():
    counts = np.arange(90) % 3
    loss = sd.PrecisionLoss(X, sample_weight=counts)
    assert np.allclose(loss.covariance, np.cov(np.repeat(X, counts, axis=0).T, bias=True))


def test_lambda_max_is_the_largest_covariance():
    assert sd.lambda_max(sd.PrecisionLoss(X) + LAM * sd.L1(), LAM) == pytest.approx(np.abs(S * OFF).max(), 1e-3)


def test_a_fold_scores_what_its_rows_add_to_the_likelihood():
    result = sd.cross_validate(sd.PrecisionLoss(X) + LAM * sd.L1(), LAM, values=[0.2], cv=KFold(3), tol=1e-12)
    rest = np.cov(X[30:].T, bias=True)
    T = graphical_lasso(rest, 0.2, tol=1e-10, enet_tol=1e-12)[1]
    assert result.losses[0, 0] == pytest.approx(np.vdot(90 * S - 60 * rest, T) / 30 - np.linalg.slogdet(T)[1], 1e-5)


def test_the_graph_and_stability_name_the_edges():
    objective = sd.PrecisionLoss(pd.DataFrame(X, columns=list("abcdefg"))) + 0.3 * sd.L1()
    expected = graphical_lasso(S, 0.3, tol=1e-10, enet_tol=1e-12)[1]
    edges = {("abcdefg"[i], "abcdefg"[j]) for i, j in np.argwhere(np.triu(expected, 1))}
    assert set(pickle.loads(pickle.dumps(sd.solve(objective))).graph().edges) == edges
    shares = sd.stability(objective, resamples=2, fraction=1)
    assert {name for name, share in zip(shares.feature_names, shares.features, strict=True) if share} == edges


def test_a_budget_gives_the_penalised_fit_at_its_price():
    expected = graphical_lasso(S, 0.2, tol=1e-10, enet_tol=1e-12)[1]
    fit = sd.solve(sd.PrecisionLoss(X), [budget := sd.L1() <= np.abs(expected * OFF).sum()], tol=1e-10)
    assert np.allclose(fit.coef, expected, atol=1e-4) and fit.dual(budget) == pytest.approx(0.2, 1e-3)


@pytest.mark.parametrize("joined", ["not", "by groups", "by fusion"])
def test_two_classes(joined):
    parts, pairs = (X[:40], X[40:]), np.triu_indices(P, 1)
    first, second = map(sd.PrecisionLoss, parts)
    T = [cp.Variable((P, P), symmetric=True) for _ in parts]
    ours = first + second + 0.1 * sd.L1(first.coef[pairs]) + 0.1 * sd.L1(second.coef[pairs])
    theirs = sum(
        likelihood(np.cov(own.T, bias=True), t) + 0.1 * cp.norm1(t[pairs]) for own, t in zip(parts, T, strict=True)
    )
    if joined == "by groups":
        ours += 0.3 * sd.L21(np.stack([first.coef[pairs], second.coef[pairs]], axis=1))
        theirs += 0.3 * cp.sum(cp.norm(cp.vstack([t[pairs] for t in T]), axis=0))
    elif joined == "by fusion":
        ours, theirs = ours + 0.1 * sd.L1(first.coef - second.coef), theirs + 0.1 * cp.sum(cp.abs(T[0] - T[1]))
    fit = sd.solve(ours)
    assert (
        fit.status == "optimal"
        and fit.objective == pytest.approx(optimum(theirs), 2e-6)
        and "Precision" in str(fit.plan)
    )


def test_sparse_less_low_rank():
    A, B = sd.Variable((P, P), symmetric=True), sd.Variable((P, P), symmetric=True)
    fit = sd.solve(sd.PrecisionLoss(X, A - B) + 0.1 * sd.L1(A * OFF) + 0.2 * np.trace(B) + sd.Semidefinite(B))
    A, B = cp.Variable((P, P), symmetric=True), cp.Variable((P, P), PSD=True)
    expected = optimum(likelihood(S, A - B) + 0.1 * cp.sum(cp.abs(cp.multiply(OFF, A))) + 0.2 * cp.trace(B))
    assert fit.status == "optimal" and fit.objective == pytest.approx(expected, 2e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sd.PrecisionLoss(np.c_[X, np.ones(90)]), "does not vary"),
        (lambda: sd.PrecisionLoss(X, X[:, 0]), "takes no y"),
        (lambda: sd.PrecisionLoss.from_covariance(X), "square"),
        (lambda: sd.PrecisionLoss.from_covariance(X[:P]), "not symmetric"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(sd.ModelError, match=message):
        make()


def test_unbounded_likelihoods_are_errors():
    weights = np.ones((3, 3))
    weights[0, 1] = weights[1, 0] = 0
    with pytest.raises(sd.SolveError, match="singular"):
        sd.solve(sd.PrecisionLoss(X[:, [0, 0, 1]]) + 0.05 * sd.L1(weights=weights))
    indefinite = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    with pytest.raises(sd.SolveError, match="not positive semidefinite"):
        sd.solve(sd.PrecisionLoss.from_covariance(indefinite) + 0.05 * sd.L1())
