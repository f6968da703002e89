"""Other units, or a constant added to y, change a fit only as they should, and its status and violation not at all."""

import numpy as np
import pytest
from common import close
from scipy.optimize import isotonic_regression

import sparsedsl as sd

rng = np.random.default_rng(0)
X, TRUTH = rng.standard_normal((14, 20)), np.r_[0, 0, 1, 0, -2, np.zeros(15)]
Y, TALL = X @ TRUTH, X[:, :6]
RISING = np.linspace(0, 2, 20) + 0.5 * rng.standard_normal(20)
W, V = sd.Variable(20), sd.Variable(6)
UNITS = [(1, 1e-12), (1e-9, 1), (1, 1e12), (1e9, 1e-9)]  # of the matrices, and of the unknowns


def loss(a, u, kind=sd.SquaredLoss):
    return kind(a * TALL @ V, a * u * Y)


FEASIBLE = {
    "basis pursuit": lambda a, u: (sd.L1(W), [a * X @ W == a * u * Y]),
    "inequalities": lambda a, u: (sd.L1(W), [a * X @ W <= a * u * (Y + 0.1), u * (Y - 0.1) <= X @ W]),
    "least norm": lambda a, u: (sd.Ridge(W), [a * X @ W == a * u * Y]),
    "zero sum": lambda a, u: (loss(a, u) + 0.1 * a * a * u * sd.L1(V), [V.sum() == 0]),
    "rising": lambda a, u: (sd.SquaredLoss(W, u * RISING), [a * sd.diff(W) >= 0]),
    "apex of a cone": lambda a, u: (sd.SquaredLoss(W, -u * abs(RISING)), [sd.diff(W) >= 0, a * W[0] >= a / 2 * W[1]]),
    "set of a map": lambda a, u: (loss(a, u) + sd.NonNegative(a * TALL[:4] @ V), []),
    "simplex": lambda a, u: (loss(a, u) + sd.Simplex(V / u), []),
    "ball": lambda a, u: (loss(a, u), [sd.L1(V) <= 2 * u]),
    "ball of no width": lambda a, u: (loss(a, u), [sd.L1(sd.diff(V)) <= 0]),
    "bounded loss": lambda a, u: (sd.L1(V), [loss(a, u) <= 0.01 * (a * u) ** 2]),
    "quantile": lambda a, u: (loss(a, u, sd.QuantileLoss) + 0.05 * a * sd.L1(V), [V.sum() == u]),
}
INFEASIBLE = {
    "two sides": lambda a, u: (sd.Ridge(V), [a * V.sum() >= 2 * a * u, V.sum() <= u]),
    "equations": lambda a, u: (sd.L1(V), [a * TALL @ V == a * u * RISING[:14]]),
    "bounds": lambda a, u: (loss(a, u), [u <= V, a * V.sum() <= a * u]),
    "ball": lambda a, u: (loss(a, u), [sd.L1(V) <= u, V.sum() == 2 * u]),
    "bounded loss": lambda a, u: (sd.L1(V), [sd.SquaredLoss(a * TALL @ V, a * u * RISING[:14]) <= 1e-3 * (a * u) ** 2]),
}


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("model", FEASIBLE.values(), ids=FEASIBLE)
def test_a_fit_changes_with_its_units(model, solver):
    plain = sd.solve(*model(1, 1), tol=1e-9)
    for a, u in UNITS:
        fit = sd.solve(*model(a, u), solver=solver)
        assert fit.status == "optimal" and fit.violation <= 1e-6
        close(fit.coef / u, plain.coef, 2e-3)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("model", INFEASIBLE.values(), ids=INFEASIBLE)
def test_an_infeasible_model_is_refused_in_any_units(model, solver):
    for a, u in UNITS:
        with pytest.raises(sd.SolveError, match="infeasible"):
            sd.solve(*model(a, u), solver=solver)


@pytest.mark.parametrize("model", FEASIBLE.values(), ids=FEASIBLE)
def test_the_violation_of_a_point_has_no_units(model):
    point, found = 2 * np.random.default_rng(1).standard_normal(sd.solve(*model(1, 1)).coef.shape), []
    for a, u in [(1, 1), *UNITS]:
        objective, constraints = model(a, u)
        found.append(sd.certify(objective, u * point, constraints, max_iter=1))
    assert {fit.status for fit in found} == {"infeasible"}
    assert [fit.violation for fit in found] == pytest.approx([found[0].violation] * len(found))


@pytest.mark.parametrize(("a", "u"), UNITS)
def test_basis_pursuit_with_each_row_in_its_own_units(a, u):
    rows = a * 10.0 ** np.linspace(-6, 6, 14)[:, None] * X
    fit = sd.solve(sd.L1(W), [rows @ W == rows @ TRUTH * u])
    assert fit.status == "optimal" and fit.verify().ok
    close(fit.coef / u, TRUTH)


@pytest.mark.parametrize("shift", [0, 1e3, 1e7])
def test_a_constant_in_y_does_not_excuse_a_fall(shift):
    objective, rising = sd.SquaredLoss(W, RISING + shift), [sd.diff(W) >= 0]
    fit = sd.solve(objective, rising)
    assert fit.status == "optimal"
    close(fit.coef - shift, isotonic_regression(RISING).x, 1e-4)
    assert sd.certify(objective, RISING + shift, rising).violation > 0.01


@pytest.mark.parametrize("kind", [sd.SquaredLoss, sd.HuberLoss])
def test_nor_any_error_where_a_free_column_takes_it_up(kind):
    design, penalty = np.c_[np.ones(14), TALL], 0.1 * sd.L1(weights=np.arange(7) > 0)
    fit, plain = (sd.solve(kind(design, Y + shift, intercept=False) + penalty) for shift in (1e6, 0))
    assert fit.status == "optimal" and fit.objective == pytest.approx(plain.objective, rel=1e-5)


class WithoutDual(sd.Penalty):
    def value(self, x):
        return np.abs(x).sum()

    def prox(self, v, step):
        return v - np.clip(v, -step, step)


@pytest.mark.parametrize("shift", [0, 1e-15, 1e7])
def test_a_constant_in_y_does_not_decide_the_residual_test(shift):
    design = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    fit = sd.solve(sd.SquaredLoss(design, design @ [3, -2.8] + shift) + WithoutDual())
    assert fit.status == "converged"
    close(fit.coef, [2, -1.8], 1e-4)


@pytest.mark.parametrize("columns, unit", [([1e9] * 5 + [1], 1e9), ([1] * 5 + [1e-9], 1), (1, 1e8)])
@pytest.mark.parametrize("is_equality", [False, True])
def test_a_column_or_a_response_in_other_units_excuses_no_miss(columns, unit, is_equality):
    total = V.sum() == 1 if is_equality else V.sum() <= 1
    fit = sd.solve(sd.SquaredLoss(TALL * columns @ V, unit * TALL.sum(axis=1)), [total, V >= 0, V[0] == V[5]])
    assert fit.status == "optimal" and is_equality - 2e-6 <= fit[V].sum() <= 1 + 2e-6
    assert fit[V][0] == pytest.approx(fit[V][5], abs=2e-6)
