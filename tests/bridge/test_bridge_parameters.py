"""The terms of a cvxpy problem take its parameters' values at the time of use, in every function."""

import copy
import pickle
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from common import close

import sparsedsl as sd

RNG = np.random.default_rng(0)
X = RNG.standard_normal((20, 3))
Y, OTHER_Y = X @ [2, -1, 0] + 0.1 * RNG.standard_normal(20), X @ [0, 0, 3] + 0.1 * RNG.standard_normal(20)


def net(rho=1.0):
    """Its minimiser is clip((y - lam) / (1 + rho), 0, cap)."""
    w, y, cap = cp.Variable(2), cp.Parameter(2, value=np.array([5.0, 3])), cp.Parameter(2, value=np.full(2, 9.0))
    lam, rho = cp.Parameter(nonneg=True, name="lam", value=1), cp.Parameter(nonneg=True, name="rho", value=rho)
    objective = cp.sum_squares(w - y) / 2 + lam * cp.norm1(w) + rho * cp.sum_squares(w) / 2
    return SimpleNamespace(ours=sd.from_cvxpy(cp.Problem(cp.Minimize(objective), [w <= cap])), y=y, rho=rho, cap=cap)


@pytest.mark.parametrize("first", [1.0, None])
def test_terms_that_were_taken_before_a_change(first):
    model = net(first)
    objective, constraints = model.ours.objective, model.ours.constraints
    model.rho.value = 3
    close(sd.path(objective, "lam", constraints, values=[2, 1], tol=1e-10).coefs, [[0.75, 0.25], [1, 0.5]])
    model.y.value, model.cap.value = np.array([9.0, 13]), np.array([9.0, 2.5])
    close(sd.path(objective, "lam", constraints, values=[1], tol=1e-10).coefs, [[2, 2.5]])
    close(sd.solve(objective + 4 * sd.Ridge(), constraints + [], tol=1e-10).coef, [1, 1.5])  # noqa: RUF005
    close(sd.solve(objective, params={"rho": 0}, tol=1e-10).coef, [8, 12])
    assert sd.lambda_max(objective, "lam") == pytest.approx(13)


def test_results_keep_the_values_that_they_were_solved_at():
    model = net()
    path, problem = sd.path(model.ours.objective, "lam", values=[1], tol=1e-10), sd.Problem(model.ours.objective)
    model.y.value = np.array([9.0, 13])
    close(pickle.loads(pickle.dumps(problem)).solve(tol=1e-10).coef, [2, 1])
    model.rho.value = 3
    close(path[0].verify().reference.coef, [2, 1])


def test_resampling_after_a_change():
    w, y = cp.Variable(3), cp.Parameter(20, value=Y)
    lam, rho = cp.Parameter(nonneg=True, name="lam", value=1), cp.Parameter(nonneg=True, value=1e3)
    written = cp.sum_squares(X @ w - y) / 40 + lam * cp.sum_squares(w) / 2 + rho * cp.norm1(w)
    objective = sd.from_cvxpy(cp.Problem(cp.Minimize(written))).objective
    y.value, rho.value = OTHER_Y, 1
    assert sd.stability(objective, resamples=4, fraction=1).features.tolist() == [0, 0, 1]
    y.value, rho.value = Y, 0
    train, test = np.arange(10), np.arange(10, 20)
    coef = np.linalg.lstsq(X[train], Y[train])[0]
    found = sd.cross_validate(objective, "lam", values=[0], cv=[(train, test)], tol=1e-12)
    close(found.losses.ravel(), [np.mean((X[test] @ coef - Y[test]) ** 2) / 2])


def test_the_bound_of_a_budget():
    w, radius = cp.Variable(2), cp.Parameter(nonneg=True, value=1)
    ours = sd.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w - np.array([5.0, 3]))), [cp.norm1(w) <= radius]))
    radius.value = 4
    close(sd.solve(ours.objective, ours.constraints, tol=1e-10).coef, [3, 1])


def test_a_multiplier_that_is_also_data_is_never_varied_in_part():
    w, lam = cp.Variable(2), cp.Parameter(nonneg=True, name="lam", value=1)
    objective = cp.sum_squares(w - np.array([5.0, 3])) / 2 + lam * cp.norm1(w)
    ours = sd.from_cvxpy(cp.Problem(cp.Minimize(objective), [w <= lam]))
    with pytest.raises(sd.ModelError, match="model's parameters"):
        sd.path(ours.objective, "lam", ours.constraints, values=[2])
    lam.value = 2
    close(ours.solve(tol=1e-10).coef, [2, 1])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_follows_its_own_parameters(copied):
    model = net()
    twin, terms = copied(model), copied((model.ours.objective, model.ours.constraints))
    twin.rho.value, model.rho.value = 3, 0
    close(sd.solve(twin.ours.objective, tol=1e-10).coef, [1, 0.5])
    close(sd.solve(*terms, tol=1e-10).coef, [2, 1])


def test_going_back_to_cvxpy_names_the_options_that_are_lost():
    sd.register_cvxpy()
    w = cp.Variable(2)
    with pytest.warns(UserWarning, match="instead, without 'time_limit'"):
        cp.Problem(cp.Maximize(cp.sum(cp.sqrt(w) - w))).solve(method="sparsedsl", time_limit=5)
    assert w.value == pytest.approx(0.25, abs=1e-3)
