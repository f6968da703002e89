"""Expressions, parameters, sums and printing."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import X4, Y4, close
from scipy.sparse.linalg import aslinearoperator

import sparsedsl as sd

RNG = np.random.default_rng(0)
A, B, W = RNG.standard_normal((5, 4)), RNG.standard_normal((3, 2)), RNG.standard_normal((4, 3))

EXPRESSIONS = [
    lambda m, x: A @ x @ B,
    lambda m, x: sp.csr_array(A) @ x[:, 1] + 2,
    lambda m, x: x @ sp.coo_matrix(B),
    lambda m, x: A[0] @ x - x[0] @ B[:, 0],
    lambda m, x: x[2] @ B,
    lambda m, x: 1 - (x * A[0][:, None] - x[0]) / 3,
    lambda m, x: -x[::-1, [2, 0, 0]].T.reshape(2, -1),
    lambda m, x: x[W > 0] + x[-1, -1],
    lambda m, x: x[:, None, :] + x[None],
    lambda m, x: x.sum(axis=-1) + x.sum() + (A @ x).sum(0)[1],
    lambda m, x: m.diff(x, 2, axis=0) + m.diff(x + 1, axis=1)[:2, :1],
    lambda m, x: m.hstack([x, np.ones((4, 1)), 2 * x[:, :1]]),
    lambda m, x: m.vstack([x[0], A @ x, [1, 2, 3]]),
    lambda m, x: m.hstack([x[0, 0], x[1]]),
    lambda m, x: sum(row for row in x),
]


@pytest.mark.parametrize("build", EXPRESSIONS)
def test_expressions_follow_numpy(build):
    x = sd.Variable((4, 3))
    fit = sd.solve(sd.SquaredLoss(x, W))
    assert build(sd, x).shape == build(np, W).shape
    close(fit[build(sd, x)], build(np, W), 1e-12)


@pytest.mark.parametrize("build", EXPRESSIONS)
def test_any_expression_can_be_a_prediction(build):
    x, offset = sd.Variable((4, 3)), build(np, np.zeros((4, 3)))
    y = np.random.default_rng(1).standard_normal(offset.shape)
    matrix = np.array([(build(np, unit.reshape(4, 3)) - offset).ravel() for unit in np.eye(12)]).T
    expected = np.linalg.solve(matrix.T @ matrix + np.eye(12), matrix.T @ (y - offset).ravel())
    fit = sd.solve(sd.SquaredLoss(build(sd, x), y, reduction="sum") + sd.Ridge())
    close(fit.coef.ravel(), expected, 1e-3)
    assert fit.status == "optimal" and fit.verify().ok


@pytest.mark.parametrize("wrap", [pd.DataFrame, aslinearoperator, sp.csc_array])
def test_matmul_and_the_explicit_form(wrap):
    w, b = sd.Variable(2, "w"), sd.Variable(())
    fit = sd.solve(sd.SquaredLoss(sd.matmul(wrap(X4), w) + b, Y4) + np.float64(0.5) * sd.L1(w), tol=1e-10)
    close([*fit["w"], fit[b]], [2.5, 0.5, 10])
    close(fit.predict(X4), 10 + X4 @ [2.5, 0.5])


@pytest.mark.parametrize("matrix", [pd.DataFrame(X4), pd.Series([1.0, 2.0]), aslinearoperator(X4)])
def test_what_does_not_hand_over_a_product_is_told_of_matmul(matrix):
    with pytest.raises(sd.ModelError, match=r"sparsedsl\.matmul\(X, w\)"):
        matrix @ sd.Variable(2)


def test_the_two_forms_mix_and_names_follow_indexing():
    loss = sd.SquaredLoss(X4, Y4, feature_names=["a", "b"])
    close(sd.solve(loss + sd.L1(loss.coef[::-1], weights={"a": 2, "b": 0})).coef, [1, 1])


def test_one_design_a_task():
    W = sd.Variable((2, 2))
    losses = sd.SquaredLoss(X4 @ W[:, 0], X4 @ [3, 0.3]) + sd.SquaredLoss(-X4[::-1] @ W[:, 1], X4 @ [4, 0.4])
    fit = sd.solve(losses + sd.L21(), tol=1e-10)
    assert fit.plan.solver == "coordinate"
    close(fit.coef, [[2.4, 3.2], [0, 0]])


def test_parameters_and_their_arithmetic():
    lam, alpha = sd.Parameter("lam"), sd.Parameter("alpha", 0.25)
    problem = sd.Problem(sd.SquaredLoss(X4, Y4) + lam * (alpha * sd.L1() + (1 - alpha) * sd.Ridge()))
    close(problem.solve(params={lam: 2}, tol=1e-12).coef, np.array([2.5, 0.5]) / 2.5)
    close(problem.solve(params={"lam": 2, alpha: 1}, tol=1e-12).coef, [1, 0])
    close(problem.solve(params={"lam": 0}).coef, [3, 1])
    assert sd.value(lam**2 / 2 * sd.L1() / alpha, np.ones(3), params={"lam": 3}) == 54


def test_sets_and_infinite_weights_bind_at_multiplier_zero():
    loss = sd.SquaredLoss(X4, Y4)
    close(sd.solve(loss + 0 * sd.L1(weights=[1, np.inf]) + 0 * sd.Box(-1, 2)).coef, [2, 0])
    assert sd.value(0 * sd.NonNegative(), -np.ones(2)) == np.inf


def test_identity_survives_pickling():
    w, v, lam = sd.Variable(2), sd.Variable(3), sd.Parameter("lam")
    again, level = pickle.loads(pickle.dumps((w, lam)))
    assert {w: 1, lam: 2}[again] == 1 and {lam: 2}[level] == 2
    assert w == again and w != v and w in [v, w]


def test_a_constraint_has_no_truth_value():
    w = sd.Variable(2)
    for constraint in (w >= 0, w == 1, w[0] == w[1], sd.L1(w) <= 1):
        with pytest.raises(TypeError):
            bool(constraint)


def test_long_sums_pickle_and_print():
    w = sd.Variable(3)
    total = pickle.loads(pickle.dumps(sum(sd.L1(w) for _ in range(3000))))
    assert sd.value(total, np.ones(3)) == 9000 and "2,992 more" in repr(total)


def test_a_model_prints_as_its_formula():
    objective = sd.SquaredLoss(X4, Y4) + sd.Parameter("lam") * sd.L1() + 0.5 * sd.GroupNorm([[0, 1]])
    assert repr(objective) == (
        "mean((y - (X @ coef + intercept))^2 / 2) + lam * |coef|_1 + 0.5 * sum_g d_g |coef[g]|_2"
    )
    assert r"\left\|\mathrm{coef}\right\|_1" in objective._repr_latex_()


def test_names_stay_text_in_latex():
    latex = sd.L1(sd.Variable(2, r"a_$\b<x>"))._repr_latex_()
    assert r"\mathrm{a\_\$\backslash{}b\lt{}x\gt{}}" in latex
