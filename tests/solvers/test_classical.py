"""Newton, IRLS, the subgradient method and gradient descent; and what all the classical solvers promise."""

import cvxpy as cp
import numpy as np
import oracle
import pytest
from common import X4, Y4, close, regression
from sklearn.linear_model import Lasso, LogisticRegression

import sparsedsl as sd

PRECISE, ROUGH = ["lars", "irls", "saga"], ["subgradient", "sgd", "rda"]
stops_early = pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")


def lasso(level=0.1):
    X, y = regression(200, 12)
    peer = Lasso(level, tol=1e-14, max_iter=100_000).fit(X, y)
    optimum = np.mean((y - peer.predict(X)) ** 2) / 2 + level * np.abs(peer.coef_).sum()
    return sd.SquaredLoss(X, y), peer.coef_, optimum


def test_auto_never_picks_them():
    plan = sd.explain(sd.SquaredLoss(X4, Y4) + sd.Ridge())
    assert all("only when it is named" in plan.rejected[name] for name in ["newton", *PRECISE, *ROUGH])


@pytest.mark.parametrize(
    "options", [*({"solver": name} for name in PRECISE), {"solver": "proximal", "accelerate": False}]
)
def test_a_lasso_with_exact_zeros(options):
    loss, coef, optimum = lasso()
    fit = sd.solve(loss + 0.1 * sd.L1(), **options)
    assert fit.status == "optimal" and fit.objective == pytest.approx(optimum, rel=1e-6)
    assert ((fit.coef == 0) == (coef == 0)).all() and (coef == 0).any()


def test_gradient_descent_is_slower_than_its_accelerated_form():
    X, y = regression(100, 30, correlation=0.9)
    plain, fast = (sd.solve(sd.SquaredLoss(X, y), solver="proximal", accelerate=flag) for flag in (False, True))
    close(plain.coef, np.linalg.lstsq(np.column_stack([X, np.ones(100)]), y)[0][:-1], 1e-2)
    assert plain.status == "optimal" and plain.iterations > 2 * fast.iterations


@stops_early
@pytest.mark.parametrize("solver", PRECISE + ROUGH)
def test_paths_limits_and_callbacks(solver):
    (loss, _, optimum), lam = lasso(), sd.Parameter("lam")
    path = sd.path(loss + lam * sd.L1(), lam, values=[50, 0.3, 0.1], solver=solver, max_iter=200)
    assert not path.coefs[0].any() and path[2].objective - optimum <= min(path[2].gap, 0.01 * optimum)
    for limit, status in [({"max_iter": 2}, "max_iter"), ({"time_limit": 0}, "time_limit")]:
        fit = sd.solve(loss + 0.1 * sd.L1(), solver=solver, **limit)
        assert fit.status == status and fit.iterations <= 2 and fit.objective - optimum <= fit.gap < np.inf
    assert sd.solve(loss + 0.1 * sd.L1(), solver=solver, callback=lambda fit: True).status == "interrupted"


@pytest.mark.parametrize("solver", PRECISE)
def test_a_budget(solver):
    loss, coef, _ = lasso()
    fit = sd.solve(loss, [sd.L1() <= np.abs(coef).sum()], solver=solver)
    assert fit.status == "optimal"
    close(fit.coef, coef, 2e-3)


@stops_early
@pytest.mark.parametrize(("solver", "limit"), [("sgd", 1000), ("rda", 1000)])
def test_a_rough_solver_has_a_lower_default_limit(solver, limit):
    assert sd.solve(lasso()[0] + 0.1 * sd.L1(), solver=solver, tol=1e-12).iterations == limit


@pytest.mark.parametrize(
    ("solver", "extra", "constraints", "reason"),
    [
        ("newton", sd.L1(), [], "smooth"),
        ("lars", sd.Norm(2), [], "piecewise linear"),
        ("lars", sd.L1() + sd.Box(-1, 1), [], "signs"),
        ("irls", sd.Norm(np.inf), [], "2-norms"),
        ("irls", sd.NonNegative(), [], "bounds"),
        ("saga", sd.Fused(), [], "not separable"),
        *((name, sd.Ridge(), [sd.L1() <= 1], "too slowly") for name in ROUGH),
    ],
)
def test_a_refusal_gives_its_reason(solver, extra, constraints, reason):
    with pytest.raises(sd.ModelError, match=reason):
        sd.solve(sd.SquaredLoss(X4, Y4) + extra, constraints, solver=solver)


@pytest.mark.parametrize(
    ("solver", "option", "value"),
    [
        ("sgd", "step", 0),
        ("saga", "step", "big"),
        ("subgradient", "step", np.inf),
        ("rda", "gamma", -1),
        ("rda", "step", 1),
        ("sgd", "batch_size", 1.5),
        ("saga", "seed", -1),
        ("lars", "seed", 0),
    ],
)
def test_a_bad_option_is_named(solver, option, value):
    with pytest.raises(sd.ModelError, match=option):
        sd.solve(sd.SquaredLoss(X4, Y4) + 9 * sd.L1(), solver=solver, **{option: value})


@pytest.mark.parametrize("classes", [2, 3])
def test_newton_gives_scikit_learns_logistic_regression(classes):
    X, y = regression(150, 6)
    X, labels = X * 10.0 ** np.arange(-2, 4) + 100, np.argsort(np.argsort(y)) * classes // 150
    peer = LogisticRegression(C=1 / 1.5, solver="newton-cholesky", tol=1e-12).fit(X, labels)
    loss = (sd.LogisticLoss if classes == 2 else sd.MultinomialLoss)(X, labels)
    fit = sd.solve(loss + 0.01 * sd.Ridge(), solver="newton", tol=1e-12)
    assert fit.status == "optimal" and fit.iterations < 15
    close(fit.predict_proba(X), peer.predict_proba(X), 1e-5)


def test_newton_solves_a_quadratic_in_one_step():
    (X, y), D = regression(30, 8), np.diff(np.eye(8), axis=0)
    fit = sd.solve(sd.SquaredLoss(X, y, intercept=False) + 0.5 * sd.Laplacian(), solver="newton")
    assert fit.iterations == 1
    close(fit.coef, np.linalg.solve(X.T @ X / 30 + 0.5 * D.T @ D, X.T @ y / 30), 1e-9)


def test_newton_is_damped_where_the_loss_is_linear():
    X, y = regression(60, 5)
    w, b = cp.Variable(5), cp.Variable()
    optimum = cp.Problem(cp.Minimize(cp.sum(cp.huber(X @ w + b - 100 * y, 0.1)) / 120)).solve("CLARABEL")
    fit = sd.solve(sd.HuberLoss(X, 100 * y, delta=0.1), solver="newton", warm_start=np.full(5, 1e3))
    assert fit.status == "optimal" and fit.objective == pytest.approx(optimum, rel=2e-6)


def test_irls_gives_exact_zeros_of_groups_and_exact_ties():
    groups = sd.solve(sd.SquaredLoss(None, [3, 4, 0.3, 0.4]) + sd.GroupNorm(2), solver="irls")
    close(groups.coef, [2.4, 3.2, 0, 0], 1e-3)
    fused = sd.solve(sd.SquaredLoss(None, [0, 0.2, 5, 5.2]) + sd.Fused(), solver="irls")
    close(fused.coef, [0.6, 0.6, 4.6, 4.6], 1e-2)
    assert not groups.coef[2:].any() and len(set(fused.coef)) == 2


@stops_early
@pytest.mark.parametrize("step", [None, 0.3])
def test_the_subgradient_method_on_a_rough_loss_with_a_coupling_and_bounds(step):
    (X, y), w, b = regression(80, 6), cp.Variable(6), cp.Variable()
    total = cp.norm1(X @ w + b - y) / 160 + 0.05 * cp.norm1(cp.diff(w)) + 0.02 * cp.norm1(w)
    optimum = cp.Problem(cp.Minimize(total), [w >= -0.2, w <= 1]).solve("CLARABEL")
    objective = sd.QuantileLoss(X, y) + 0.05 * sd.Fused() + 0.02 * sd.L1() + sd.Box(-0.2, 1)
    fit = sd.solve(objective, solver="subgradient", max_iter=800, step=step)
    assert -1e-7 <= fit.objective - optimum <= min(fit.gap, 0.01 * optimum) and fit.gap < 0.3 * optimum
    assert fit.coef.min() >= -0.2


@stops_early
@pytest.mark.parametrize(
    ("solver", "seed"),
    [
        *(("irls", seed) for seed in (7, 13, 15, 21, 27, 60)),
        *(("subgradient", seed) for seed in (0, 1, 8, 16, 24)),
    ],
)
def test_the_gap_is_true_on_random_models(solver, seed):
    model = oracle.random_model(seed, **oracle.EVERYTHING)
    trial = oracle.trial(model, solver=solver, max_iter=300)
    assert not {"crash", "false gap"} & set(trial.faults)
    assert trial.status == "optimal" or (solver == "subgradient" and trial.fit.objective < 1.2 * model.reference.value)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("seed", range(4))
def test_irls_leaves_no_spurious_non_zero_on_nearly_equal_columns(seed, size):
    X, y = regression(100, 60, seed, correlation=0.999)
    fit = sd.solve(sd.SquaredLoss(X, y) + 0.01 * sd.GroupNorm(size), solver="irls")
    w, b = cp.Variable((60 // size, size)), cp.Variable()
    loss = cp.sum_squares(X @ cp.vec(w, order="C") + b - y) / 200
    cp.Problem(cp.Minimize(loss + 0.01 * cp.sum(cp.norm(w, axis=1)))).solve(cp.CLARABEL, tol_gap_rel=1e-12)
    assert fit.status == "optimal"
    assert not fit.coef[np.abs(w.value).ravel() < 1e-6].any()
