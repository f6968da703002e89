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


def test_lambda_max_sees_a_linear_term():
    w, lam = sd.Variable(8), sd.Parameter("lam")
    assert sd.lambda_max(sd.Ridge(X @ w) - y @ X @ w + lam * sd.L1(w), lam) == pytest.approx(np.abs(y @ X).max(), 1e-3)
    assert sd.lambda_max(sd.Ridge(w) + c @ w + lam * sd.L1(w), lam) == pytest.approx(np.abs(c).max(), 1e-3)
    assert sd.lambda_max(c @ w + lam * sd.L1(w), lam, [w <= 1, w >= -1]) == pytest.approx(np.abs(c).max(), 1e-3)


def test_an_eliminated_variable_keeps_its_small_entries():
    z, u = sd.Variable(2), sd.Variable(2)
    fit = sd.solve(sd.Ridge(u - 5) + sd.L1(z, weights=[1e-11, 1]), [z == np.array([[1e11, 1], [1, 1]]) @ u])
    assert np.allclose(fit[z], [3e11, 7], rtol=1e-3)


def test_other_unbounded_models():
    w, v = sd.Variable(8), sd.Variable(8)
    for model in (
        (sd.SquaredLoss(X @ w, y) + c @ v, [v >= w, v >= -w]),
        (sd.Norm(2, X @ w - y) + 30 * c @ w, []),
        (sd.L1(w - 1) + 1.00001 * w[1], []),
    ):
        with pytest.raises(sd.SolveError, match="unbounded"):
            sd.solve(*model)


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("small", [1e-6, 1e-11])
def test_a_nearly_singular_quadratic_is_not_called_unbounded(small):
    u = sd.Variable(2)
    fit = sd.solve(sd.Ridge(np.array([[1, 1], [1, 1 + small]]) @ u) + u[0], max_iter=400)
    assert fit.objective - fit.gap <= -0.99 / small**2 and fit.objective >= -1.01 / small**2


def test_the_multiplier_of_a_cone_that_shares_entries_with_bounds():
    C, Z, V = X[:3, :3] + X[:3, :3].T - 2, sd.Variable((3, 3)), cp.Variable((3, 3))
    fit = sd.solve(sd.Ridge(Z - C) + (cone := sd.Semidefinite(Z)), [Z <= 0.1], tol=1e-10)
    cp.Problem(cp.Minimize(cp.sum_squares(V - C) / 2), [theirs := V >> 0, V <= 0.1]).solve(cp.CLARABEL)
    assert np.allclose(fit.dual(cone), theirs.dual_value, atol=1e-3) and theirs.dual_value.max() > 1


def test_squares_that_are_bounded_by_zero_have_no_finite_price():
    w = sd.Variable(8)
    assert sd.solve(sd.L1(w), [exact := sd.SquaredLoss(X[:2] @ w, y[:2]) <= 0]).dual(exact) == np.inf


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("through_cvxpy", [False, True])
def test_many_unit_sums_are_simplices_and_keep_their_multipliers(axis, through_cvxpy):
    rng, shape = np.random.default_rng(0), (70, 4) if axis else (4, 70)
    X, Y = rng.standard_normal((90, shape[0])), rng.standard_normal((90, shape[1]))
    W, V = sd.Variable(shape), cp.Variable(shape)
    theirs = [cp.sum(V, axis=axis) == 1, V >= 0]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ V - Y) / 2 + cp.sum_squares(V)), theirs)
    least, expected = problem.solve(cp.CLARABEL), [own.dual_value for own in theirs]
    if through_cvxpy:
        sd.register_cvxpy()
        problem.solve(method="sparsedsl", tol=1e-12)
        fit, found = problem.solution.attr["fit"], [own.dual_value for own in theirs]
    else:
        ours = [W.sum(axis=axis) == 1, W >= 0]
        fit = sd.solve(sd.SquaredLoss(X @ W, Y, reduction="sum") + 2 * sd.Ridge(W), ours, tol=1e-12)
        found = [fit.dual(own) for own in ours]
    assert any(line.startswith("recognise simplices") for line in fit.plan.rewrites)
    assert fit.objective == pytest.approx(least, rel=1e-7)
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, wanted, atol=2e-2)
