"""Least squares with a nuclear norm, against proximal steps with a full decomposition."""

import numpy as np
import pytest

import sparsedsl as sd
from sparsedsl.linalg import spectrum
from sparsedsl.solvers.proximal import Proximal


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(Proximal, "run", lambda *_, **__: pytest.fail("low_rank handed over"))


def shrunk(matrix, level):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(values - level, 0) @ right


def by_fista(gradient, shape, step, lam, steps):
    W = ahead = np.zeros(shape)
    for k in range(steps):
        W, last = shrunk(ahead - step * gradient(ahead), step * lam), W
        ahead = W + (k % 50) / (k % 50 + 3) * (W - last)
    return W


@pytest.mark.parametrize(("n", "p", "k"), [(50, 8, 5), (12, 30, 4), (40, 6, 15)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_regression_with_an_intercept(n, p, k, is_weighted, alone):
    rng = np.random.default_rng(n)
    X, s = rng.standard_normal((n, p)) + 5, rng.integers(0, 3, n) if is_weighted else np.ones(n)
    X[:, 3], Y, s = 0, X[:, :2] @ rng.standard_normal((2, k)) + 0.3 * rng.standard_normal((n, k)), s / s.sum()
    fit = sd.solve(sd.SquaredLoss(X, Y, sample_weight=s) + 0.5 * sd.NuclearNorm(), tol=1e-12)
    Xc, Yc = X - s @ X, Y - s @ Y
    W = by_fista(lambda W: Xc.T * s @ (Xc @ W - Yc), (p, k), 1 / np.linalg.norm(Xc.T * s @ Xc, 2), 0.5, 1500)
    assert (fit.plan.solver, fit.status) == ("low_rank", "optimal") and not fit.coef[3].any()
    assert np.allclose(fit.coef, W, atol=1e-5) and np.allclose(fit.intercept, s @ (Y - X @ W), atol=1e-4)


def test_completion_along_a_path(alone):
    rng, lam = np.random.default_rng(0), sd.Parameter("lam")
    Y = rng.standard_normal((90, 3)) @ rng.standard_normal((3, 82)) + 0.1 * rng.standard_normal((90, 82))
    seen = rng.random(Y.shape) < 0.4
    seen[5] = False
    path = sd.path(sd.SquaredLoss(None, Y, mask=seen) + lam * sd.NuclearNorm(), lam, values=[100, 20, 5])
    assert path[-1].plan.solver == "low_rank" and [np.linalg.matrix_rank(fit.coef) for fit in path] == [0, 3, 3]
    W = by_fista(lambda W: seen * (W - Y), Y.shape, 1.0, 5, 100)
    optimum = np.sum(seen * (W - Y) ** 2) / 2 + 5 * np.linalg.norm(W, "nuc")
    assert path[-1].objective - path[-1].gap <= optimum == pytest.approx(path[-1].objective, 1e-6)
    assert not path[-1].coef[5].any()


@pytest.mark.parametrize("shape", [(5, 3), (40, 90), (120, 70)])
@pytest.mark.parametrize("unit", [1e-150, 1, 1e120])
@pytest.mark.parametrize("rank", [0, 2, 70])
def test_partial_spectra_agree_with_the_full_one(shape, unit, rank):
    rng = np.random.default_rng(rank)
    matrix = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    values = np.linalg.svd(matrix, compute_uv=False)
    assert spectrum.largest_value(unit * matrix) / unit == pytest.approx(values[0], 1e-13)
    assert spectrum.sum_of_values(unit * matrix) / unit == pytest.approx(values.sum(), 1e-13)
    for level in values[0] * np.array([1e-9, 0.3, 2]):
        assert np.allclose(spectrum.thresholded(unit * matrix, unit * level) / unit, shrunk(matrix, level), atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_zero_is_exact_at_lambda_max(seed):
    rng = np.random.default_rng(seed)
    X, Y = rng.standard_normal((25, 30)), rng.standard_normal((25, 4))
    level = np.linalg.norm(X.T @ Y, 2) / 25 * (1 + 1e-9)
    assert not sd.solve(sd.SquaredLoss(X, Y, intercept=False) + level * sd.NuclearNorm()).coef.any()


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(2, 10), (10, 2)])
def test_the_rank_stops_at_the_smaller_side(shape):
    rng = np.random.default_rng(1)
    Y, seen = rng.standard_normal(shape), rng.random(shape) < 0.8
    fit = sd.solve(
        sd.SquaredLoss(None, Y, mask=seen) + 1e-16 * sd.NuclearNorm(), solver="low_rank", max_iter=40, atol=0
    )
    assert np.allclose(fit.coef[seen], Y[seen])
