"""Linear programs, against HiGHS."""

import numpy as np
import pytest
from scipy.optimize import linprog

import sparsedsl as sd
from sparsedsl.solvers.interior import Interior


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(Interior, "run", lambda *_: pytest.fail("the simplex method handed over"))


def quantile_lasso(X, y, quantile, lam):
    n, p = X.shape
    costs = np.r_[np.full(2 * p, lam), 0, 0, np.full(n, quantile / n), np.full(n, (1 - quantile) / n)]
    ones = np.ones((n, 1))
    return linprog(costs, A_eq=np.hstack([X, -X, ones, -ones, np.eye(n), -np.eye(n)]), b_eq=y)


@pytest.mark.parametrize("seed", range(12))
def test_a_quantile_lasso_on_any_shape_and_units(seed, alone):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([10, 60], 2)
    X = rng.standard_normal((n, p)) * 10 ** rng.uniform(-2, 2, p)
    y = X[:, 0] / X[:, 0].std() + rng.standard_normal(n)
    fit, theirs = sd.solve(sd.QuantileLoss(X, y, quantile=0.3) + 0.02 * sd.L1()), quantile_lasso(X, y, 0.3, 0.02)
    assert (fit.plan.solver, fit.status) == ("simplex", "optimal") and fit.objective == pytest.approx(theirs.fun, 1e-9)
    assert np.array_equal(fit.coef != 0, theirs.x[:p] != theirs.x[p : 2 * p])


@pytest.mark.parametrize("seed", range(6))
def test_ties_duplicates_and_empty_columns_do_not_make_it_cycle(seed, alone):
    rng = np.random.default_rng(seed)
    X = 1.0 * (rng.random((80, 12)) < 0.3)
    X[:, 1], X[:, 2], y = X[:, 0], 0, X[:, :5].sum(axis=1) + rng.integers(-1, 2, 80)
    fit = sd.solve(sd.QuantileLoss(X, y) + 0.005 * sd.L1())
    assert fit.status == "optimal" and fit.objective == pytest.approx(quantile_lasso(X, y, 0.5, 0.005).fun, 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_basis_pursuit_recovers_a_sparse_vector_exactly(seed, alone):
    rng, w = np.random.default_rng(seed), sd.Variable(80)
    A, truth = rng.standard_normal((40, 80)), np.r_[rng.standard_normal(4), np.zeros(76)]
    fit = sd.solve(sd.L1(w), [A @ w == A @ truth])
    assert fit.support == [0, 1, 2, 3] and np.allclose(fit[w], truth, atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_bounds_and_multipliers_of_a_general_program(seed, alone):
    rng, w = np.random.default_rng(seed), sd.Variable(12)
    A, E, c, inside = rng.standard_normal((20, 12)), rng.standard_normal((2, 12)), *rng.uniform(-1, 1, (2, 12))
    constraints = [A @ w <= A @ inside + 0.5, E @ w == E @ inside, w >= -1.3, w <= 1.1]
    fit, theirs = sd.solve(c @ w, constraints), linprog(c, A, A @ inside + 0.5, E, E @ inside, (-1.3, 1.1))
    assert fit.status == "optimal" and np.allclose(fit[w], theirs.x)
    assert np.array_equal(np.isin(fit[w], [-1.3, 1.1]), np.isin(theirs.x, [-1.3, 1.1]))
    marginals = -theirs.ineqlin.marginals, -theirs.eqlin.marginals, theirs.lower.marginals, -theirs.upper.marginals
    for constraint, expected in zip(constraints, marginals, strict=True):
        assert np.allclose(fit.dual(constraint), expected, atol=1e-8)


def test_fused_entries_are_exactly_equal(alone):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 12))
    fit = sd.solve(sd.QuantileLoss(X, X @ np.repeat([1.0, -1], 6) + 0.1 * rng.standard_normal(100)) + 0.3 * sd.Fused())
    assert fit.status == "optimal" and fit.verify().ok and len(set(fit.coef)) == 2


def test_infeasible_and_unbounded_programs_are_errors():
    w = sd.Variable(3)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(sd.L1(w), [w.sum() >= 2, 2 * w.sum() <= 1], solver="simplex")
    with pytest.raises(sd.SolveError, match="unbounded"):
        sd.solve(w[0] - 2 * w[1], [w.sum() == 1], solver="simplex")


@pytest.mark.parametrize("solver", ["auto", "interior"])
def test_an_empty_row_neither_hides_a_ray_nor_hangs(solver):
    w = sd.Variable(5)
    A = np.array([[0, 1, -1, 1, 1], [1, 0, 1, -1, -1], [-1, 0, -1, 0, 0], [0] * 5, [1, -1, 1, 0, -1], [-1, 0, 0, 0, 0]])
    objective = np.array([-2, 1, 2, 1, -2]) @ w + 0.5 * sd.L1(w)
    with pytest.raises(sd.SolveError, match="unbounded"):
        sd.solve(objective, [A @ w <= [-1, 2, 0, 0, -1, 2]], solver=solver)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(objective, [A @ w <= [-1, 2, 0, -1, -1, 2]], solver=solver)


def test_a_ray_does_not_make_an_infeasible_program_unbounded():
    w = sd.Variable(3)
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(-w.sum(), [w[0] - w[1] + 0.5 * w[2] <= -1, w[1] - w[0] <= 0, w >= 0])
