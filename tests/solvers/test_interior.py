"""The interior-point method, made to run at once, against hand-written cvxpy and SciPy's linear programming."""

import cvxpy as cp
import numpy as np
import oracle
import pytest
from common import regression, same_optimum
from scipy.optimize import linprog

import sparsedsl as sd
from sparsedsl.solvers import tuning
from sparsedsl.solvers.refiners.interior.finish import Finish

X, Y = regression(40, 6)


@pytest.fixture
def outcomes(monkeypatch):
    """Whether each run ended with a certified point."""
    found, start, run = [], Finish.__init__, Finish.run

    def eager(finish, *arguments):
        start(finish, *arguments)
        finish.wait = 0.0

    def watched(finish, *arguments):
        best = run(finish, *arguments)
        found.append(finish.has_succeeded)
        return best

    monkeypatch.setattr(Finish, "__init__", eager)
    monkeypatch.setattr(Finish, "run", watched)
    return found


@pytest.mark.parametrize("make", oracle.EVERYTHING["penalties"], ids=lambda make: make.__name__)
def test_each_penalty(make, outcomes):
    model = oracle.random_model(3, losses=[oracle.squared], penalties=[make], most_terms=1)
    trial = oracle.trial(model, solver="splitting")
    assert (trial.status, trial.faults, all(outcomes)) == ("optimal", {}, True)


@pytest.mark.parametrize("make", dict.fromkeys(oracle.EVERYTHING["losses"]), ids=lambda make: make.__name__)
def test_each_loss(make, outcomes):
    model = oracle.random_model(4, losses=[make], penalties=oracle.PENALTIES[:1], most_terms=1)
    trial = oracle.trial(model, solver="splitting")
    assert (trial.status, trial.faults, outcomes) == ("optimal", {}, [True])


@pytest.mark.parametrize("ord", [1.25, 1.5, 3, 4])
def test_a_power_norm_meets_hoelders_equality(ord, outcomes):
    """At the prox, what is taken away has the dual norm lam."""
    v = Y[:8]
    fit = sd.solve(sd.SquaredLoss(None, v, reduction="sum") + 0.7 * sd.Norm(ord=ord), solver="splitting", tol=1e-9)
    assert outcomes == [True]
    assert np.linalg.norm(v - fit.coef, ord / (ord - 1)) == pytest.approx(0.7, rel=1e-4)


def test_the_steps_do_not_depend_on_the_columns_scales(outcomes):
    scales, (n, p) = 10.0 ** np.array([-6, -3, 0, 2, 4, 6]), X.shape
    costs = np.r_[np.tile(0.01 / scales, 2), 0, np.full(2 * n, 0.5 / n)]
    equalities = np.c_[X, -X, np.ones(n), np.eye(n), -np.eye(n)]
    peer = linprog(costs, A_eq=equalities, b_eq=Y, bounds=[(0, None)] * 2 * p + [(None, None)] + [(0, None)] * 2 * n)
    fit = sd.solve(sd.QuantileLoss(X * scales, Y) + 0.01 * sd.L1(), solver="interior")
    assert outcomes == [True] and fit.iterations < 40
    assert fit.objective == pytest.approx(peer.fun, rel=1e-6)
    np.testing.assert_array_equal(fit.coef == 0, peer.x[:p] == peer.x[p : 2 * p])


def test_it_keeps_to_max_iter_with_a_true_gap(outcomes):
    objective = sd.QuantileLoss(X, Y) + 0.01 * sd.L1()
    with pytest.warns(sd.ConvergenceWarning):
        early = sd.solve(objective, max_iter=3, solver="interior")
    assert outcomes == [False] and early.iterations == 3
    assert early.objective - early.gap <= sd.solve(objective).objective


def test_an_infeasible_model_is_still_refused(outcomes):
    loss = sd.QuantileLoss(X, Y)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(loss + sd.NonNegative(), [np.ones(6) @ loss.coef <= -1])
    assert outcomes and not any(outcomes)


def test_a_tables_margins_as_constraints():
    rng = np.random.default_rng(0)
    costs, rows, columns = rng.random((30, 25)), rng.dirichlet(np.ones(30)), rng.dirichlet(np.ones(25))
    W, V = sd.Variable(costs.shape), cp.Variable(costs.shape, nonneg=True)
    fit = sd.solve((costs * W).sum() + 0.01 * sd.L21(W), [W >= 0, W.sum(axis=0) == columns, W.sum(axis=1) == rows])
    total = cp.sum(cp.multiply(costs, V)) + 0.01 * cp.sum(cp.norm(V, axis=1))
    same_optimum(fit, total, [cp.sum(V, axis=0) == columns, cp.sum(V, axis=1) == rows])


def test_many_outputs_on_a_dense_design():
    rng = np.random.default_rng(0)
    X, Y = rng.random((12, 5)), rng.random((12, 90))
    W, V = sd.Variable((5, 90)), cp.Variable((5, 90), nonneg=True)
    objective = sd.SquaredLoss(X @ W, Y) + 0.01 * sd.L1(sd.diff(W, axis=1))
    fit = sd.solve(objective, [W >= 0, W.sum(axis=0) == 1], solver="interior")
    total = cp.sum_squares(X @ V - Y) / 24 + 0.01 * cp.sum(cp.abs(cp.diff(V, axis=1)))
    same_optimum(fit, total, [cp.sum(V, axis=0) == 1])
    assert fit.iterations < 40


@pytest.mark.parametrize("seed", range(3))
def test_wide_data_takes_working_sets(seed, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_SCREENED_INTERIOR", 0)
    (X, y), v, b = regression(30, 400, seed), cp.Variable(400), cp.Variable()
    fit = sd.solve(sd.QuantileLoss(X, y) + 0.1 * sd.L1(), solver="interior")
    same_optimum(fit, cp.norm1(X @ v + b - y) / 60 + 0.1 * cp.norm1(v))
    assert len(fit.history) > 2


def test_a_huge_idle_bound_excuses_no_miss():
    rng = np.random.default_rng(0)
    X, A = rng.standard_normal((300, 100)), np.zeros((3, 100))
    A[0, :2], A[1, :2], A[2, 3:] = 1, -1, rng.standard_normal(97)
    loss = sd.SquaredLoss(X, X @ np.r_[1e-4, 1e-4, 1e3 * rng.standard_normal(98)], intercept=False)
    with pytest.raises(sd.SolveError, match="infeasible"):  # 2e-4 <= w0 + w1 <= 1e-4
        sd.solve(loss, [[1e-4, -2e-4, 1e20] - A @ loss.coef >= 0])
