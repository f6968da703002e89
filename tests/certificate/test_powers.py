"""Unpenalised powers of dates. True errors are found in rational numbers, and the twins centre the date first."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from common import close

import sparsedsl as sd

exactly = np.vectorize(Fraction, otypes=[object])


def trend(first, span, degree, seed=0):
    """Raw powers beside two ordinary columns, the same with centred powers, y, and weights that free the powers."""
    rng = np.random.default_rng(seed)
    steps, others = rng.integers(0, span + 1, 50), rng.standard_normal((50, 2))
    centred, powers = 2 * steps / span - 1, np.arange(1, degree + 1)
    y = np.sin(4 * centred) + others[:, 0] + 0.3 * rng.standard_normal(50)
    raw = np.cumprod(np.tile(first + steps[:, None] * 1.0, degree), axis=1)
    return np.c_[raw, others], np.c_[centred[:, None] ** powers, others], y, np.r_[0.0 * powers, 1, 1]


def ridge_error(fit, X, y, weights):
    table = exactly(np.c_[np.ones(len(y)), X, y])
    gram = table.T @ table / len(y) + np.diag(exactly(np.r_[0, weights, 0]))
    point = exactly(np.r_[fit.intercept, fit.coef, -1])
    reached = point @ gram @ point
    while len(gram) > 1:
        gram = gram[1:, 1:] - np.outer(gram[1:, 0], gram[0, 1:]) / gram[0, 0]
    return float(reached - gram[0, 0]) / 2


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("bounds", [lambda w: [], lambda w: [w <= 1e30], lambda w: [sd.diff(w) <= 1e30]])
def test_the_gap_bounds_the_true_error(seed, bounds):
    first, span = [(1990, 30), (2010, 10), (45000, 400), (738000, 30)][seed % 4]
    X, _, y, weights = trend(first, span, 2 + seed % 5, seed)
    loss = sd.SquaredLoss(X, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = sd.solve(loss + sd.Ridge(weights=weights), bounds(loss.coef), max_iter=100)
    assert ridge_error(fit, X, y, weights) <= fit.gap
    assert (fit.status == "optimal") != bool(caught)


@pytest.mark.parametrize("seed", range(6))
def test_so_does_that_of_a_given_point(seed):
    X, _, y, weights = trend(1990, 30, 5, seed)
    model = sd.SquaredLoss(X, y) + sd.Ridge(weights=weights)
    fit = sd.solve(model, tol=1e-4)
    given = sd.certify(model, (fit.coef + np.r_[np.zeros(6), 0.01], fit.intercept))
    assert (error := ridge_error(given, X, y, weights)) <= given.gap <= 1.02 * error


@pytest.mark.parametrize("solver", ["auto", "coordinate", "proximal", "splitting", "lars", "cvxpy"])
def test_a_lasso_beside_a_quartic_in_the_year(solver):
    X, centred, y, weights = trend(1990, 30, 4)
    fit, twin = (sd.solve(sd.SquaredLoss(own, y) + 0.1 * sd.L1(weights=weights), solver=solver) for own in (X, centred))
    assert fit.status == "optimal" and fit.objective == pytest.approx(twin.objective, rel=2e-6)
    close(fit.predict(X), twin.predict(centred), 1e-2)
    if solver == "lars":
        close(fit.knots.values, twin.knots.values)
        close(fit.knots.coefs[-1], fit.coef, 1e-6 * abs(fit.coef).max())


@pytest.mark.parametrize(
    "loss",
    [
        lambda X, y: sd.SquaredLoss(X, y, standardize=True, sample_weight=np.arange(50) % 4),
        lambda X, y: sd.SquaredLoss(X, np.c_[y, y**2]),
        lambda X, y: sd.LogisticLoss(X, y + 2 * np.cos(np.arange(50)) > 0),
        lambda X, y: sd.QuantileLoss(X, y),
        lambda X, y: sd.CoxLoss(X, np.exp(y), np.arange(50) % 5 > 0),
    ],
)
def test_every_loss_along_a_path(loss):
    X, centred, y, weights = trend(1990, 30, 3)
    lam = sd.Parameter("lam")
    twin = sd.path(loss(centred, y) + lam * sd.L1(weights=weights), lam, num=4)
    path = sd.path(loss(X, y) + lam * sd.L1(weights=weights), lam, values=twin.values)
    assert {fit.status for fit in path} == {"optimal"}
    assert [fit.objective for fit in path] == pytest.approx([fit.objective for fit in twin], rel=2e-6)


def test_lambda_max():
    (X, centred, y, weights), lam = trend(1990, 30, 4), sd.Parameter("lam")
    raw, twin = (sd.lambda_max(sd.SquaredLoss(own, y) + lam * sd.L1(weights=weights), lam) for own in (X, centred))
    assert raw == pytest.approx(twin, rel=1e-4)


def test_a_budget_and_many_targets():
    X, centred, y, weights = trend(1990, 30, 4)
    fit, twin = (sd.solve(sd.SquaredLoss(own, y), [sd.L1(weights=weights) <= 0.5]) for own in (X, centred))
    assert fit.status == "optimal" and fit.objective == pytest.approx(twin.objective, rel=2e-6)
    many, twins = (sd.solve_each(sd.SquaredLoss(own, np.c_[y, -y]) + sd.Ridge(weights=weights)) for own in (X, centred))
    assert many.objectives == pytest.approx(twins.objectives, rel=2e-6)
