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
