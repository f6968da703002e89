"""One design for each task."""

import cvxpy as cp
import numpy as np
import pytest
from common import regression, same_optimum

import sparsedsl as sd


@pytest.mark.parametrize("mean", [0, 1e4])
@pytest.mark.parametrize("is_logistic", [False, True])
def test_tasks_with_their_own_rows_weights_and_means(mean, is_logistic):
    """With an intercept for each task, the columns' means cannot matter."""
    W, b, V, ours, theirs = sd.Variable((8, 5)), sd.Variable(5), cp.Variable((8, 5)), [], []
    for task in range(5):
        X, y = regression(20 + 7 * task, 8, seed=task)
        z, their_z, signs = (X + mean) @ W[:, task] + b[task], X @ V[:, task] + cp.Variable(), np.sign(y - y.mean())
        ours.append((task + 1) * (sd.LogisticLoss(z, signs) if is_logistic else sd.SquaredLoss(z, y)))
        total = cp.sum(cp.logistic(-cp.multiply(signs, their_z))) if is_logistic else cp.sum_squares(their_z - y) / 2
        theirs.append((task + 1) * total / len(y))
    same_optimum(sd.solve(sum(ours) + 0.3 * sd.L21(W)), sum(theirs) + 0.3 * cp.sum(cp.norm(V, axis=1)))


def test_opposite_huge_means_loosen_nothing():
    (X, y), lam = regression(30, 5), sd.Parameter("lam")
    first, second = sd.SquaredLoss(X, y + 1e7), sd.SquaredLoss(X, X[:, 1] - y - 1e7)
    objective = first + second + lam * sd.L21(sd.vstack([first.coef, second.coef]).T)
    pulls = (X - X.mean(axis=0)).T @ np.c_[y, X[:, 1] - y] / 30
    assert sd.lambda_max(objective, lam) == pytest.approx(np.linalg.norm(pulls, axis=1).max(), rel=1e-3)
    assert sd.solve(objective, params={lam: 0.1}).gap < 1e-5


def test_a_loss_of_your_own_keeps_its_outputs():
    class Uneven(sd.Loss):
        def value(self, z, y):
            return np.array([1.0, 10.0]) * (z - y) ** 2 / 2

        def gradient(self, z, y):
            return np.array([1.0, 10.0]) * (z - y)

    W, (first, second) = sd.Variable((4, 2)), np.random.default_rng(0).standard_normal((2, 4, 2))
    fit = sd.solve(Uneven(W, first) + Uneven(W, second), tol=1e-10)
    np.testing.assert_allclose(fit[W], (first + second) / 2, atol=1e-4)
