"""The solvers for graphs, overlapping groups and affine constraints, against closed forms and hand-written cvxpy."""

import cvxpy as cp
import numpy as np
import oracle
import oracle_penalties as penalties
import pytest
from common import close, regression, same_optimum

import sparsedsl as sd

SWEPT = [penalties.fused_chain, penalties.fused_forest, penalties.fused_graph, penalties.laplacian]


def overlapping_two_norms(rng, p, k):
    members = penalties.overlapping_members(rng, p)
    return penalties.group_twin(rng, members, members, 0, p, (2,))


@pytest.mark.parametrize("solver", ["smoothing", "splitting", "proximal"])
@pytest.mark.parametrize("penalty", [*SWEPT, overlapping_two_norms])
@pytest.mark.parametrize("make_loss", [oracle.squared, oracle.logistic])
def test_a_named_solver(solver, penalty, make_loss):
    model = oracle.random_model(3, [make_loss], [penalty], most_terms=1)
    trial = oracle.trial(model, solver=solver)
    assert (trial.kind, trial.status, trial.faults) == ("minimiser", "optimal", {})
    assert trial.fit.plan.solver == solver
    assert not oracle.trial(model, solver=solver, max_iter=3).faults


def test_a_fixed_smoothing_leaves_a_bias_and_a_true_gap():
    model = oracle.random_model(3, [oracle.squared], [penalties.fused_graph], most_terms=1)
    trial = oracle.trial(model, solver="smoothing", mu=0.1, max_iter=300)
    assert trial.status in ("max_iter", "stalled")
    assert not trial.faults


LOSS = sd.SquaredLoss(*regression(30, 4))
W = LOSS.coef


@pytest.mark.parametrize(
    "objective, constraints",
    [
        (LOSS, [W.sum() == 1, W.sum() == 2]),
        (LOSS + sd.L1(), [W[0] + W[1] <= -1, W[0] + W[1] >= 1]),
        (LOSS + sd.NonNegative(), [W.sum() == -1]),
        (LOSS + sd.Box(0, 1) + sd.Fused(), [W.sum() >= 5]),
        (LOSS + sd.Simplex(), [W[:2].sum() == 2]),
        (LOSS, [sd.diff(W) >= 1, W[3] - W[0] <= 2]),
        (sd.L1(W), [np.eye(4)[[0, 1, 0]] @ np.triu(np.ones((4, 4))) @ W == [1, 2, 3]]),
        (LOSS + sd.Box(0, 1), [W[0] == 2]),
    ],
)
def test_an_infeasible_model_is_an_error(objective, constraints):
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(objective, constraints)


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (sd.L1, cp.norm1),
        (sd.Ridge, lambda v: cp.sum_squares(v) / 2),
        (lambda w: sd.Fused(x=w), cp.tv),
        (lambda w: sd.Norm(np.inf, w), cp.norm_inf),
        (lambda w: sd.GroupNorm([range(7), range(5, 12)], w), lambda v: cp.norm(v[:7]) + cp.norm(v[5:])),
    ],
)
def test_a_model_with_no_loss(ours, theirs):
    (A, b), w, v = regression(5, 12), sd.Variable(12), cp.Variable(12)
    optimum = cp.Problem(cp.Minimize(theirs(v)), [A @ v == b]).solve("CLARABEL")
    fit = sd.solve(ours(w), [A @ w == b])
    assert (fit.status, fit.plan.solver != "cvxpy") == ("optimal", True)
    assert fit.objective == pytest.approx(optimum, rel=3e-6)
    close(A @ fit[w], b, 1e-5)


def test_the_violation_is_the_miss_over_the_right_side():
    with pytest.warns(sd.ConvergenceWarning):
        fit = sd.solve(1e-3 * (LOSS + sd.L1()), [W.sum() == 20], max_iter=2)
    assert 0 < fit.violation == pytest.approx(abs(fit.coef.sum() - 20) / 20)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(12))
def test_the_prox_of_a_sum(seed):
    rng, choices = np.random.default_rng(seed), [*SWEPT, penalties.l1, penalties.overlapping_groups, penalties.box]
    twins, V, U = (
        [penalties.pick(rng, *choices)(rng, 8, 3) for _ in range(3)],
        rng.normal(size=(8, 3)),
        cp.Variable((8, 3)),
    )
    values, sets = zip(*(twin.by_hand(U) for twin in twins), strict=True)
    reference = cp.Problem(cp.Minimize(0.2 * sum(values) + cp.sum_squares(U - V) / 2), [c for own in sets for c in own])
    optimum = reference.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    near = sd.prox(sum(twin.term for twin in twins), V, 0.2)  # it would warn if it fell short of 1e-12
    close(near, U.value, 1e-4)
    U.value = near
    assert reference.objective.value <= optimum * (1 + 1e-10)


def test_a_small_entry_of_an_active_group_stays():
    fit = sd.solve(sd.SquaredLoss(None, [3, 1e-5, 4, 0.1, 0.1]), [sd.GroupNorm([[0, 1, 2], [3, 4]]) <= 2.5])
    np.testing.assert_allclose(fit.coef, [1.5, 0.5e-5, 2, 0, 0], rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_fused_signal_beside_covariates(seed):
    rng, n = np.random.default_rng(seed), 40
    X = rng.normal(size=(n, 3)) * [1, 30, 0.1] + [0, 50, 0]
    X[:, 2] = X[:, 0] if seed % 4 == 3 else X[:, 2]
    y = X @ [1, 0.1, -3] + np.repeat([0, 2, -1, 0], 10) + 0.3 * rng.normal(size=n)
    edges, sparsity = np.r_[np.c_[0 : n - 1, 1:n], np.c_[0 : n - 3, 3:n]], 0.01 * (seed % 2)
    r, s = cp.Variable(n), cp.Variable(3)
    by_hand = cp.sum_squares(y - X @ s - r) / (2 * n) + 0.01 * cp.norm1(r[edges[:, 0]] - r[edges[:, 1]])
    optimum = cp.Problem(cp.Minimize(by_hand + sparsity * cp.norm1(r))).solve("CLARABEL", tol_gap_rel=1e-11)
    region, slopes = sd.Variable(n), sd.Variable(3)
    model = sd.SquaredLoss(X @ slopes + region, y) + 0.01 * sd.Fused(edges, region) + sparsity * sd.L1(region)
    fit = sd.solve(model, tol=1e-9)
    assert (fit.status, "quasi-Newton" in fit.plan.method) == ("optimal", True)
    assert fit.objective == pytest.approx(optimum, abs=2e-8)
    assert len(np.unique(fit[region])) <= len(np.unique(r.value.round(6)))
    for steps in (1, 2, 5):
        with pytest.warns(sd.ConvergenceWarning):
            early = sd.solve(model, tol=1e-12, max_iter=steps)
        assert early.objective - optimum <= early.gap + 1e-9 < np.inf


def test_smoothing_does_not_freeze_on_near_duplicate_columns():
    X, Y = regression(40, 60, correlation=0.95, outputs=(12,))
    edges = np.argwhere(np.triu(np.ones((12, 12)), 1))
    V, centred = cp.Variable((60, 12)), X - X.mean(axis=0)
    by_hand = cp.sum_squares(Y - Y.mean(axis=0) - centred @ V) / 80 + 0.05 * cp.sum(cp.abs(V))
    by_hand += 0.002 * cp.sum(cp.abs(V[:, edges[:, 0]] - V[:, edges[:, 1]]))
    model = sd.SquaredLoss(X, Y) + 0.05 * sd.L1() + 0.002 * sd.Fused(edges, axis=1)
    fit = sd.solve(model, solver="smoothing", max_iter=3000)
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve("CLARABEL"), rel=2e-6)


@pytest.mark.parametrize("level", [0.1, 30])
def test_a_laplacian_on_wide_data(level):
    (X, y), v, b = regression(30, 400), cp.Variable(400), cp.Variable()
    edges = np.c_[np.arange(399), np.arange(1, 400)]
    fit = sd.solve(sd.SquaredLoss(X, y) + 0.2 * sd.L1() + level * sd.Laplacian(edges), solver="proximal")
    same_optimum(fit, cp.sum_squares(X @ v + b - y) / 60 + 0.2 * cp.norm1(v) + level * cp.sum_squares(cp.diff(v)) / 2)
