"""A parameter that stands for data gives what a model that is written with that data gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, lasso_path

import sparsedsl as sd

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 6))
RESPONSES = X[:, :2].sum(axis=1) + rng.standard_normal((3, 40))


def lasso(X, y, lam):
    return Lasso(lam, tol=1e-12).fit(X, y).coef_


def test_new_responses_also_after_pickling():
    y = sd.Parameter("y", shape=(40,))
    problem = sd.Problem(sd.SquaredLoss(X, y) + 0.1 * sd.L1())
    for own in (problem, pickle.loads(pickle.dumps(problem))):
        fits = [own.solve(params={"y": values}, tol=1e-12) for values in RESPONSES]
        for fit, values in zip(fits, RESPONSES, strict=True):
            assert np.allclose(fit.coef, lasso(X, values, 0.1), atol=1e-6) and fit.verify().ok


def test_weights_may_become_zero_or_infinite():
    weights = sd.Parameter("weights", np.ones(6), shape=(6,))
    problem = sd.Problem(sd.SquaredLoss(X, RESPONSES[0]) + 0.1 * sd.L1(weights=weights))
    fit = problem.solve(params={weights: [0, 0, *[np.inf] * 4]}, warm_start=problem.solve())
    assert np.allclose(fit.coef, np.r_[np.linalg.lstsq(np.c_[X[:, :2], np.ones(40)], RESPONSES[0])[0][:2], np.zeros(4)])


def test_constants_and_the_vector_of_a_linear_term():
    w, centre, tilt, total = sd.Variable(6), sd.Parameter("c", shape=6), sd.Parameter("t", shape=6), sd.Parameter("s")
    problem = sd.Problem(sd.Ridge(w - centre) + tilt @ w, [on_plane := w.sum() == total])
    for c, t in X[:6].reshape(3, 2, 6):
        fit, shift = problem.solve(params={centre: c, tilt: t, total: -2}, tol=1e-12), (np.sum(c - t) + 2) / 6
        assert np.allclose(fit[w], c - t - shift, atol=1e-6) and fit.dual(on_plane) == pytest.approx(shift, abs=1e-6)


def test_a_path_takes_the_given_data():
    y, lam = sd.Parameter("y", RESPONSES[0], shape=(40,)), sd.Parameter("lam")
    objective = sd.SquaredLoss(X, y, intercept=False) + lam * sd.L1()
    path = sd.path(objective, lam, num=5, params={y: RESPONSES[1]}, tol=1e-12)
    _, expected, _ = lasso_path(X, RESPONSES[1], alphas=path.values, tol=1e-12)
    assert path.values[0] == pytest.approx(np.abs(X.T @ RESPONSES[1]).max() / 40) and np.allclose(
        path.coefs, expected.T
    )


def test_a_labelled_value_is_matched_by_label():
    frame, y = pd.DataFrame(X, [f"r{i}" for i in range(40)]), sd.Parameter("y", shape=(40,))
    shuffled = pd.Series(RESPONSES[0], frame.index).sample(frac=1, random_state=0)
    fit = sd.solve(sd.SquaredLoss(frame, y) + 0.1 * sd.L1(), params={y: shuffled}, tol=1e-12)
    assert np.allclose(fit.coef, lasso(X, RESPONSES[0], 0.1), atol=1e-6)


@pytest.mark.parametrize(("value", "message"), [(np.zeros(39), "shape"), (np.full(40, np.nan), "holds nan")])
def test_a_bad_value_is_named(value, message):
    y = sd.Parameter("y", shape=(40,))
    with pytest.raises(sd.ModelError, match=message):
        sd.solve(sd.SquaredLoss(X, y), params={y: value})


def test_an_infinite_value_may_be_scaled():
    loss, weights = sd.SquaredLoss(X, RESPONSES[0]), sd.Parameter("weights", [np.inf, *np.ones(5)], shape=6)
    fit = sd.solve(loss + sd.L1(weights=0.1 * weights), tol=1e-12)
    assert np.allclose(fit.coef, np.r_[0, lasso(X[:, 1:], RESPONSES[0], 0.1)], atol=1e-6)


def test_a_parameters_product_with_a_variable_is_no_equality():
    with pytest.raises(sd.ModelError, match="second constraint"):
        _ = sd.Parameter("p", shape=6) @ sd.Variable(6) == 1
