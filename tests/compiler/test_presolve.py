"""Each rewrite, by what it is recognised as, and by cvxpy's optimum, variables and multipliers."""

import cvxpy as cp
import numpy as np
import pytest

import sparsedsl as sd

rng = np.random.default_rng(0)
X, F, c = rng.standard_normal((30, 8)), rng.standard_normal((8, 2)), rng.standard_normal(8)
y = X[:, 0] - X[:, 1] + 0.5 * rng.standard_normal(30)


def hinge(w):
    s = cp.Variable(30)
    return cp.sum(s) + cp.sum_squares(w), [cp.multiply(np.sign(y), X @ w) >= 1 - s, s >= 0]


def magnitudes(w):
    t = cp.Variable(8)
    return cp.sum_squares(X @ w - y) + 9 * cp.sum(t), [w <= t, -t <= w]


def chebyshev(w):
    t = cp.Variable()
    return t + cp.sum_squares(w), [X @ w - y <= t, y - X @ w <= t]


def epigraph(w):
    t = cp.Variable()
    return t + cp.norm1(w), [cp.sum_squares(X @ w - y) <= t]


def residual(w):
    r = cp.Variable(30)
    return cp.sum_squares(r) + 9 * cp.norm1(w), [r == y - X @ w]


def factors(w):
    f = cp.Variable(2)
    return cp.quad_form(f, np.array([[2.0, 1], [1, 2]])) + cp.sum_squares(w) - c @ w, [f == F.T @ w, cp.sum(w) == 1]


def square_root(w):
    return cp.norm(X @ w - y) + cp.norm1(w), []


def denoising(w):
    return cp.norm1(w), [cp.norm(X @ w - y) <= 4]


def leverage(w):
    return cp.sum_squares(w) - c @ w, [cp.norm1(w) <= 1, cp.norm(w[:4]) <= 0.2 + w[5]]


def clustering(w):
    U = cp.reshape(w, (4, 2), order="C")
    return cp.sum_squares(w - c) + cp.sum(cp.norm(U[[0, 0, 1]] - U[[1, 2, 3]], axis=1)), []


REWRITES = {
    hinge: "is a hinge",
    magnitudes: "remove slacks",
    chebyshev: "is a maximum norm",
    epigraph: "is what it bounds",
    residual: "eliminate defined variables",
    factors: "eliminate defined variables",
    square_root: "square a residual's norm",
    denoising: "price budgets",
    leverage: "bound by cones",
    clustering: "recognise a joint graph",
}


@pytest.mark.parametrize("write", REWRITES, ids=lambda write: write.__name__)
def test_a_rewrite_is_named_and_mapped_back(write):
    sd.register_cvxpy()
    objective, constraints = write(cp.Variable(8))
    problem = cp.Problem(cp.Minimize(objective), constraints)

    def answers():
        return [problem.value, *(own.value for own in problem.variables()), *(own.dual_value for own in constraints)]

    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    expected = answers()
    problem.solve(method="sparsedsl", tol=1e-10)
    assert problem.status == "optimal" and REWRITES[write] in " ".join(problem.solution.attr["fit"].plan.rewrites)
    for ours, theirs in zip(answers(), expected, strict=True):
        assert np.allclose(ours, theirs, atol=2e-4)


def test_a_linear_term_within_the_norm_is_a_soft_threshold():
    w = sd.Variable(8)
    fit = sd.solve(sd.Ridge(w) + 0.5 * sd.L1(w) - c @ w)
    expected = np.sign(c) * np.maximum(np.abs(c) - 0.5, 0)
    assert np.allclose(fit[w], expected) and np.array_equal(fit[w] == 0, expected == 0)
    assert fit.objective == pytest.approx(-expected @ expected / 2)


@pytest.mark.parametrize("norm", [sd.L1, lambda w: sd.Norm(2, w)])
def test_a_linear_term_is_unbounded_just_past_the_dual_norm(norm):
    w = sd.Variable(8)
    level = np.linalg.norm(c, np.inf if norm is sd.L1 else 2)
    assert not sd.solve(c @ w + 1.001 * level * norm(w))[w].any()
    with pytest.raises(sd.SolveError, match="unbounded"):
        sd.solve(c @ w + 0.999 * level * norm(w))
