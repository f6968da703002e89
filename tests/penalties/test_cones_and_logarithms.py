"""Cones, the entropy and the identity link, against closed forms."""

import numpy as np
import pytest
from scipy.special import softmax

import sparsedsl as sd

rng = np.random.default_rng(0)


@pytest.mark.parametrize("solver", ["auto", "splitting"])
def test_the_entropy_gives_the_gibbs_distribution(solver):
    w, energy, q = sd.Variable(9), rng.standard_normal(9), rng.uniform(0.5, 2, 9)
    fit = sd.solve(sd.RelativeEntropy(w, reference=q) + energy @ w, [w.sum() == 1], tol=1e-10, solver=solver)
    assert np.allclose(fit[w], softmax(np.log(q) - energy), atol=1e-5)
    assert fit.objective == pytest.approx(-np.log(q @ np.exp(-energy)))


def test_the_nearest_semidefinite_matrix_drops_the_negative_eigenvalues():
    A, T = (own := rng.standard_normal((5, 5))) + own.T, sd.Variable((5, 5), symmetric=True)
    fit, (values, vectors) = sd.solve(sd.Ridge(T - A) + (cone := sd.Semidefinite(T)), tol=1e-12), np.linalg.eigh(A)
    assert np.allclose(fit[T], nearest := vectors * np.maximum(values, 0) @ vectors.T, atol=1e-5)
    assert np.allclose(fit.dual(cone), nearest - A, atol=1e-5)


def test_the_nearest_point_of_each_second_order_cone():
    V, s = np.array([[3.0, 4], [3, 4], [3, 4]]), np.array([6.0, 1, -6])
    W, t = sd.Variable((3, 2)), sd.Variable(3)
    fit = sd.solve(sd.Ridge(W - V) + sd.Ridge(t - s) + sd.NormCone(W, t), tol=1e-12)
    assert np.allclose(fit[t], [6, 3, 0], atol=1e-5) and np.allclose(fit[W], [[3, 4], [1.8, 2.4], [0, 0]], atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "splitting"])
def test_the_identity_link_shrinks_counts_in_proportion(solver):
    y = np.array([0.0, 3, 1, 0, 7])
    fit = sd.solve(sd.PoissonLoss(None, y, link="identity") + 0.5 * sd.L1(), tol=1e-12, solver=solver)
    assert np.allclose(fit.coef, y / 1.5, atol=1e-5) and fit.support == [1, 2, 4]


def test_the_identity_link_predicts_each_groups_mean():
    groups = np.arange(30) % 3
    X, y = np.eye(3)[groups][:, 1:], rng.poisson(1 + 2 * groups)
    fit = sd.solve(sd.PoissonLoss(X, y, link="identity"), tol=1e-12)
    assert np.allclose(fit.predict(X[:3]), np.bincount(groups, y) / 10, atol=1e-5)


def test_a_barrier_with_no_conjugate_is_not_called_converged_early():
    class Barrier(sd.Penalty):
        def value(self, x):
            return -np.log(x).sum() if x.min() > 0 else np.inf

        def prox(self, v, step):
            return (v + np.sqrt(v * v + 4 * step)) / 2

    X = rng.standard_normal((30, 4))
    loss = sd.SquaredLoss(X, X @ [1, -1, 2, 0] + 3)
    fit = sd.solve(loss + 0.1 * Barrier(), tol=1e-10)
    residuals = X @ fit.coef + fit.intercept - X @ [1, -1, 2, 0] - 3
    assert abs(residuals.mean()) < 1e-4 and np.allclose(X.T @ residuals / 30, 0.1 / fit.coef, atol=1e-3)
