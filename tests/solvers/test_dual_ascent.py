import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from common import same_optimum

import sparsedsl as sd

N, P = 300, 400


def words(seed, outputs=()):
    rng = np.random.default_rng(seed)
    X = sp.random_array((N, P), density=0.02, format="csr", rng=rng)
    return rng, X, X @ rng.standard_normal((P, *outputs)) + 0.3 * rng.standard_normal((N, *outputs))


def by_ascent(*model):
    fit = sd.solve(*model)
    assert fit.plan.method.startswith("dual coordinate ascent")
    return fit


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("l1", [0, 0.002])
def test_a_weighted_svm_with_an_offset(seed, l1):
    rng, X, z = words(seed)
    weights, offset, signs = rng.integers(0, 3, N), rng.standard_normal(N), np.where(z > 0.3, 1, -1)
    fit = by_ascent(sd.HingeLoss(X, signs, sample_weight=weights, offset=offset) + 0.01 * sd.Ridge() + l1 * sd.L1())
    w, b = cp.Variable(P), cp.Variable()
    loss = weights @ cp.pos(1 - cp.multiply(signs, X @ w + b + offset)) / weights.sum()
    same_optimum(fit, loss + 0.005 * cp.sum_squares(w) + l1 * cp.norm1(w))
    assert not l1 or np.mean((fit.coef == 0) == (np.abs(w.value) < 1e-5)) > 0.97


def test_quantiles_of_several_outputs_within_bounds():
    _, X, Y = words(3, (3,))
    loss = sd.QuantileLoss(X, Y + 50, quantile=0.8, unpenalized=[0, 1])
    fit = by_ascent(loss + 0.01 * sd.Ridge() + sd.Box(-0.1, 0.3, loss.coef[2:]))
    W, b = cp.Variable((P, 3)), cp.Variable((1, 3))
    r = Y + 50 - X @ W - np.ones((N, 1)) @ b
    total = cp.sum(cp.maximum(0.8 * r, -0.2 * r)) / N + 0.005 * cp.sum_squares(W[2:])
    same_optimum(fit, total, [W[2:] >= -0.1, W[2:] <= 0.3])


def test_a_path_in_the_ridge():
    _, X, z = words(4)
    lam, w, signs = sd.Parameter("lam"), cp.Variable(P), np.sign(z)
    path = sd.path(sd.HingeLoss(X, signs, intercept=False) + lam * sd.Ridge(), lam, values=[0.1, 0.01, 0.001])
    for level, fit in zip(path.values, path, strict=True):
        same_optimum(fit, cp.sum(cp.pos(1 - cp.multiply(signs, X @ w))) / N + level / 2 * cp.sum_squares(w))
