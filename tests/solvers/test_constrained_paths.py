"""A few linear constraints inside the compiled loop, against hand-written cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from common import regression, same_optimum

import sparsedsl as sd

X, Y = regression(40, 60)
C = np.random.default_rng(1).standard_normal((3, 60))
CONSTRAINTS = {
    "sum": lambda w: [w.sum() == 0],
    "twice": lambda w: [w.sum() == 1, 2 * w.sum() == 2],
    "equalities": lambda w: [C @ w == np.arange(3.0)],
    "inequalities": lambda w: [C @ w <= -0.2, w.sum() >= -50],
}
MODELS = {
    "lasso": (lambda: sd.SquaredLoss(X, Y), sd.L1),
    "sparse": (lambda: sd.SquaredLoss(sp.csc_array(X), Y), sd.L1),
    "logistic": (lambda: sd.LogisticLoss(X, Y > 1), sd.L1),
    "groups": (lambda: sd.SquaredLoss(X, Y), lambda: sd.GroupNorm(5)),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_each_point_of_a_path(model, constraint):
    lam, loss, values = sd.Parameter("lam"), MODELS[model][0](), np.geomspace(0.5, 0.02, 12)
    path = sd.path(loss + lam * MODELS[model][1](), lam, CONSTRAINTS[constraint](loss.coef), values=values)
    w = cp.Variable(60)
    z, signs = X @ w + cp.Variable(), np.where(Y > 1, 1, -1)
    misfit = cp.sum(cp.logistic(-cp.multiply(signs, z))) / 40 if model == "logistic" else cp.sum_squares(z - Y) / 80
    penalty = cp.sum(cp.norm(w.reshape((12, 5), order="C"), axis=1)) if model == "groups" else cp.norm1(w)
    for point in (0, 5, 11):
        assert path[point].plan.solver == "coordinate" and len(path[0].support) < 60
        same_optimum(path[point], misfit + values[point] * penalty, CONSTRAINTS[constraint](w), rel=5e-6)


def test_lambda_max_under_a_zero_sum_is_half_the_range_of_the_gradient():
    lam, loss = sd.Parameter("lam"), sd.SquaredLoss(X, Y)
    top = sd.lambda_max(loss + lam * sd.L1(), lam, [loss.coef.sum() == 0])
    assert top == pytest.approx(np.ptp(X.T @ (Y - Y.mean())) / 80, rel=1e-3)


def test_constraints_that_contradict_each_other():
    loss = sd.SquaredLoss(X, Y)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(loss + 0.1 * sd.L1(), [loss.coef.sum() == 0, loss.coef.sum() >= 1])
