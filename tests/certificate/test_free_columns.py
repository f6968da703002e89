"""Gaps where unpenalised columns hide a direction. Each model has a plain twin with the same optimum."""

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from common import close, regression, same_optimum

import sparsedsl as sd

X, Y = regression(200, 6)
X = np.round(4 * X) / 4  # so that the sums below are exact
PENALTY = 0.05 * sd.L1(weights=[0, 0, 1, 1, 1, 1])


@pytest.mark.filterwarnings("ignore:.*almost, but not exactly, linearly dependent")
@pytest.mark.parametrize("kind", [np.array, sp.csc_array])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("penalty", [0 * PENALTY, PENALTY])
def test_a_direction_in_the_thirteenth_digit_counts(kind, intercept, penalty):
    close_pair = X.copy()
    close_pair[:, 1] = X[:, 0] + 2.0**-44 * X[:, 1]
    optimum = sd.solve(sd.SquaredLoss(X, Y, intercept=intercept) + penalty, tol=1e-12).objective
    fit = sd.solve(sd.SquaredLoss(kind(close_pair), Y, intercept=intercept) + penalty)
    assert -1e-12 < fit.objective - optimum <= fit.gap < 1e-4


def test_a_faint_direction_is_found_among_many_indicators():
    rng = np.random.default_rng(0)
    plain = rng.integers(1, 9, (3000, 6)) * (rng.random((3000, 6)) < 0.1) * 1.0
    y, close_pair = plain[:, 1] + rng.standard_normal(3000), plain.copy()
    close_pair[:, 1] = plain[:, 0] + 2.0**-38 * plain[:, 1]
    levels = sp.csc_array(np.eye(100)[np.arange(3000) % 100])
    optimum = sd.solve(sd.SquaredLoss(sp.hstack([levels, plain]), y), tol=1e-12).objective
    fit = sd.solve(sd.SquaredLoss(sp.hstack([levels, close_pair]), y))
    assert fit.status == "optimal" and -1e-12 < fit.objective - optimum <= fit.gap


@pytest.mark.parametrize("mean", [0, 1e6])
def test_a_column_that_adds_only_rounding_error_is_set_aside_and_no_gap_is_claimed(mean):
    plain = regression(200, 4)[0] + mean
    summed = np.c_[plain, plain @ [0.1, 1 / 3, -0.7, 0]]
    centred = plain - plain.mean(axis=0)
    optimum = np.var(Y - centred @ np.linalg.lstsq(centred, Y)[0]) / 2
    with pytest.warns(sd.ConvergenceWarning, match="dependent but for their last digits"):
        fit = sd.solve(sd.SquaredLoss(summed, Y))
    assert (fit.status, fit.gap) == ("converged", np.inf) and fit.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_an_exact_dependence_does_no_harm(standardize):
    levels = np.eye(3)[np.arange(200) % 3]
    design = np.c_[X, X[:, 0] + 3 * X[:, 1], 7 * X[:, 2], (levels - 0.3) / 0.7]
    optimum = np.mean((Y - (plain := np.c_[X, levels]) @ np.linalg.lstsq(plain, Y)[0]) ** 2) / 2
    fit = sd.solve(sd.SquaredLoss(design, Y, standardize=standardize))
    assert fit.status == "optimal" and fit.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("kind", [np.array, sp.csc_array, lambda X: da.from_array(X, chunks=(80, -1))])
@pytest.mark.parametrize(("loss", "y"), [(sd.SquaredLoss, Y), (sd.LogisticLoss, Y > 1)])
def test_a_row_without_weight_may_hold_a_fill_value(kind, loss, y):
    filled = X.copy()
    filled[0] = 1e20
    expected = sd.solve(loss(X[1:], y[1:]) + PENALTY, tol=1e-10)
    with dask.config.set(scheduler="synchronous"):
        fit = sd.solve(loss(kind(filled), y, sample_weight=np.arange(200) > 0) + PENALTY, tol=1e-10)
    assert fit.status == "optimal" and fit.gap < 1e-9
    close(fit.coef, expected.coef, 1e-4)


def test_so_may_a_row_that_is_never_at_risk_in_one_of_two_losses():
    time, w = np.exp(-Y / 4), sd.Variable(6)
    event, filled = time > time.min(), X.copy()
    filled[time.argmin()] = 1e20
    fit, expected = (
        sd.solve(sd.CoxLoss(own @ w, time, event) + sd.SquaredLoss(X @ w, Y) + 0.05 * sd.L1(w[2:]))
        for own in (filled, X)
    )
    assert fit.gap < 1e-5 and fit.objective == pytest.approx(expected.objective, rel=2e-6)


@pytest.mark.parametrize("kind", [np.array, sp.csc_array])
@pytest.mark.parametrize("loss", [sd.LogisticLoss, sd.HingeLoss])
@pytest.mark.parametrize("huge", [1e14, 1e20])
def test_a_huge_entry_on_the_right_side_of_a_classifier_is_as_no_row(kind, loss, huge):
    labels = X[:, 0] + np.random.default_rng(0).logistic(size=200) > 0
    row, filled = labels.argmax(), X.copy()
    filled[row, 0] = huge
    expected = sd.solve(loss(np.delete(X, row, 0), np.delete(labels, row), reduction="sum") + 40 * PENALTY)
    fit = sd.solve(loss(kind(filled), labels, reduction="sum") + 40 * PENALTY)
    assert fit.status == "optimal" and fit.gap < 1e-3
    assert fit.objective == pytest.approx(expected.objective, rel=2e-6)


@pytest.mark.filterwarnings("ignore:.*solver stopped")
@pytest.mark.parametrize("rows", [slice(0, None, 7), slice(0, 40), slice(0, 120)], ids=["strided", "some", "most"])
@pytest.mark.parametrize("fill", [1e8, 1e11, 1e15, 1e20])
def test_the_gap_is_true_beside_many_fill_values(rows, fill):
    labels, filled = X[:, 0] + np.random.default_rng(0).logistic(size=200) > 0, X.copy()
    filled[rows, 0], labels[rows] = fill, True
    others = sd.LogisticLoss(np.delete(X, rows, 0), np.delete(labels, rows), reduction="sum")
    optimum = sd.solve(others + 40 * PENALTY, tol=1e-11).objective
    fit = sd.solve(sd.LogisticLoss(filled, labels, reduction="sum") + 40 * PENALTY, max_iter=300)
    assert optimum * (1 - 1e-10) <= fit.objective <= optimum * (1 + 1e-13) + fit.gap


PLAIN = regression(200, 4)[0]
SUMMED = np.c_[PLAIN, PLAIN @ [0.1, 1 / 3, 0, 0]]  # but for rounding
SUM = np.r_[np.eye(4), [[0.1, 1 / 3, 0, 0]]].T
TARGET = PLAIN @ [0.3, 0.4, 0.2, 0.1] + np.random.default_rng(1).standard_normal(200) / 10


@pytest.mark.parametrize(("lower", "upper"), [(-1, 1), (0, np.inf), (-np.inf, 1)])
def test_bounds_that_stop_a_rounded_dependence_leave_a_gap(lower, upper):
    w, b = cp.Variable(5, bounds=[lower, upper]), cp.Variable()
    fit = sd.solve(sd.SquaredLoss(SUMMED, TARGET) + sd.Box(lower, upper), warm_start=np.full(5, 0.1))
    assert fit.coef[4] and fit.coef[0]
    same_optimum(fit, cp.sum_squares(PLAIN @ (SUM @ w) + b - TARGET) / 400)


@pytest.mark.parametrize("bounds", [(-1e20, 1e20), ([0, 0, 0, 0, -np.inf], np.r_[np.full(4, np.inf), 1])])
def test_those_that_leave_it_room_do_not(bounds):
    with pytest.warns(sd.ConvergenceWarning, match="dependent but for their last digits"):
        fit = sd.solve(sd.SquaredLoss(SUMMED, TARGET) + sd.Box(*bounds), warm_start=np.full(5, 0.1))
    assert (fit.status, fit.gap) == ("converged", np.inf)


def test_a_penalty_on_standardised_copies_is_seen_on_their_scale():
    """Their sum leaves their difference free, and their difference does not."""
    loss = sd.SquaredLoss(np.c_[PLAIN, 1e3 * PLAIN[:, 0]], TARGET, standardize=True)
    with pytest.warns(sd.ConvergenceWarning, match="dependent but for their last digits"):
        assert sd.solve(loss + 0.01 * sd.L1(np.array([[1.0, 0, 0, 0, 1]]) @ loss.coef)).gap == np.inf
    fit, w, b = sd.solve(loss + 0.01 * sd.L1(np.array([[1.0, 0, 0, 0, -1]]) @ loss.coef)), cp.Variable(4), cp.Variable()
    same_optimum(fit, cp.sum_squares(PLAIN @ w + b - TARGET) / 400)
