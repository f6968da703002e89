"""Several variables and losses in one model, and penalties behind stacks and factors."""

import cvxpy as cp
import numpy as np
import pytest
from common import X4, Y4, close, regression

import sparsedsl as sd

TASKS = [regression(20 + 5 * task, 15, task) for task in range(3)]


def assert_matches(fit, reference):
    optimum = cp.Problem(cp.Minimize(reference)).solve(solver=cp.CLARABEL)
    assert fit.status == "optimal"
    assert "cvxpy" not in fit.plan.solver
    assert fit.objective == pytest.approx(optimum, rel=2e-6)
    assert fit.objective - optimum <= fit.gap + 1e-7 * optimum


@pytest.mark.parametrize(
    "stack",
    [
        lambda coefs: sd.vstack(coefs).T,
        lambda coefs: sd.hstack([coef[:, None] for coef in coefs]),
        lambda coefs: -sd.hstack(coefs).reshape(3, 15).T,
    ],
)
def test_one_design_a_task_with_a_shared_penalty(stack):
    losses = [sd.SquaredLoss(100 + X, y, standardize=True) for X, y in TASKS]
    stacked = stack([loss.coef for loss in losses])
    fit, W, b = sd.solve(sum(losses) + 0.5 * sd.L21(stacked)), cp.Variable((15, 3)), cp.Variable(3)
    errors = [cp.sum_squares(X / X.std(axis=0) @ W[:, t] + b[t] - y) / (2 * len(y)) for t, (X, y) in enumerate(TASKS)]
    assert_matches(fit, sum(errors) + 0.5 * cp.sum(cp.norm(W, axis=1)))
    assert (fit[stacked] == 0).tolist() == (np.abs(W.value) < 1e-4).tolist()
    assert not fit[stacked].all()


def test_one_matrix_whose_columns_have_their_own_losses():
    ours, W, ((X, y), (Z, u), _) = sd.Variable((15, 2)), cp.Variable((15, 2)), TASKS
    fit = sd.solve(sd.SquaredLoss(X @ ours[:, 0], y) + sd.LogisticLoss(Z @ ours[:, 1], u > 1) + 0.2 * sd.L21())
    logistic = cp.sum(cp.logistic(-cp.multiply(np.sign(u - 1), Z @ W[:, 1]))) / 25
    assert_matches(fit, cp.sum_squares(X @ W[:, 0] - y) / 40 + logistic + 0.2 * cp.sum(cp.norm(W, axis=1)))


@pytest.mark.parametrize(
    "term, constraint, coef",
    [
        (lambda w: sd.L1(-2 * w), lambda w: [], [1, 0]),
        (lambda w: sd.L1(np.array([0, 4]) * w), lambda w: [], [3, 0]),
        (lambda w: sd.L1(sd.hstack([w[1], w[0] / 2, 0])), lambda w: [], [2.5, 0]),
        (lambda w: sd.Ridge(w * np.array([1, -3])), lambda w: [], [1.5, 0.1]),
        (lambda w: sd.Norm(2, -4 * w), lambda w: [], [0, 0]),
        (lambda w: sd.NonNegative(-w), lambda w: [], [0, 0]),
        (lambda w: 0, lambda w: [1 - np.array([0.3, -3]) * w >= 0.3], [7 / 3, 1]),
        (lambda w: 0, lambda w: [w[::-1] + 1 == np.array([5, 0])], [-1, 4]),
    ],
)
def test_factors_and_shifts_leave_a_term_direct(term, constraint, coef):
    loss = sd.SquaredLoss(X4, Y4)
    fit = sd.solve(loss + term(loss.coef), constraint(loss.coef), tol=1e-12)
    assert "coupled" not in repr(fit.plan)
    assert fit.violation == 0
    close(fit.coef, coef)
    assert (fit.coef == 0).tolist() == [value == 0 for value in coef]


def test_independent_blocks_get_their_own_solvers():
    (X, y), (Z, u), (V, t) = TASKS
    losses = sd.SquaredLoss(X, y), sd.LogisticLoss(Z, u > 1, standardize=True), sd.SquaredLoss(V, t)
    blocks = [losses[0] + sd.Ridge(losses[0].coef), losses[1] + 0.05 * sd.L1(losses[1].coef), losses[2]]
    budget = [sd.L1(losses[2].coef) <= 1]
    apart = [sd.solve(blocks[0]), sd.solve(blocks[1]), sd.solve(blocks[2], budget)]
    problem = sd.Problem(sum(blocks), budget)
    fit = problem.solve()
    assert fit.status == "optimal"
    assert fit.plan.solver == "direct + coordinate"
    assert "split independent blocks: 3" in repr(problem.plan)
    assert fit.objective == pytest.approx(sum(own.objective for own in apart), rel=1e-12)
    for loss, own in zip(losses, apart, strict=True):
        close(fit[loss.coef], own.coef, 1e-12)
    assert fit.verify().ok
    with pytest.warns(sd.ConvergenceWarning):
        early = problem.solve(max_iter=1)
    assert (early.status, early.iterations) == ("max_iter", 1)
    assert early.objective - fit.objective <= early.gap
    with pytest.raises(sd.ModelError, match="Unknown option"):
        problem.solve(speed=1)


def test_a_shared_budget_keeps_blocks_together():
    first, second = sd.SquaredLoss(None, [3.0, 0.5]), sd.SquaredLoss(None, [2.0])
    fit = sd.solve(first + second, [sd.L1(first.coef) + sd.L1(second.coef) <= 3], tol=1e-10)
    close(np.r_[fit[first.coef], fit[second.coef]], [2, 0, 1], 1e-5)
