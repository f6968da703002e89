"""Bounds on penalties and losses, against closed forms and hand-written cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from common import X4, Y4, close, regression, same_optimum

import sparsedsl as sd


def random_model(seed):
    """Up to three bounded terms, beside a loss that is minimised or bounded. Each term is ours and cvxpy's."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([8, 40]), 12
    X, y = regression(n, p, seed)
    X *= 10.0 ** rng.integers(-2, 3)
    w, b, labels = cp.Variable(p), cp.Variable(), np.sign(y - np.median(y))
    loss = sd.SquaredLoss(X, y), cp.sum_squares(X @ w + b - y) / (2 * n)
    if rng.random() < 0.4:
        loss = sd.LogisticLoss(X, labels), cp.sum(cp.logistic(-cp.multiply(labels, X @ w + b))) / n
    terms = [
        (sd.L1(), cp.norm1(w)),
        (sd.GroupNorm(3), sum(cp.norm(w[i : i + 3]) for i in range(0, p, 3))),
        (sd.Norm(2), cp.norm(w)),
        (sd.Ridge(), cp.sum_squares(w) / 2),
        (sd.L1(loss[0].coef[:4]), cp.norm1(w[:4])),
    ]
    first, *others = [terms[i] for i in rng.permutation(5)[: rng.integers(1, 4)]]
    objective, bounded = (first, [loss, *others]) if rng.random() < 0.3 else (loss, [first, *others])
    inside = sd.solve(loss[0] + 0.05 * X.std() * sd.L1() + 0.01 * X.var() * sd.Ridge())
    w.value, b.value = inside.coef, inside.intercept
    limits = [term[1].value * rng.choice([0.3, 0.9, 3] if objective is loss else [1.01, 1.3]) for term in bounded]
    ours = [term[0] <= limit for term, limit in zip(bounded, limits, strict=True)]
    theirs = [term[1] <= limit for term, limit in zip(bounded, limits, strict=True)]
    return objective[0], ours, cp.Problem(cp.Minimize(objective[1]), theirs), w


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(30))
def test_random_models(seed):
    objective, constraints, reference, _ = random_model(seed)
    optimum, fit = reference.solve(solver=cp.CLARABEL), sd.solve(objective, constraints)
    assert fit.status == "optimal"
    assert fit.plan.solver != "cvxpy"
    assert fit.objective == pytest.approx(optimum, rel=3e-6, abs=1e-7)
    assert fit.objective - optimum <= fit.gap + 1e-7 * (1 + optimum)
    assert fit.violation <= 1e-6


@pytest.mark.parametrize("limit, coef", [(0, [0, 0]), (1e-9, [1e-9, 0]), (1, [1, 0]), (3, [2.5, 0.5]), (50, [3, 1])])
def test_the_constrained_lasso(limit, coef):
    fit = sd.solve(sd.SquaredLoss(X4, Y4), [sd.L1() <= limit], tol=1e-12)
    assert fit.status == "optimal"
    close(fit.coef, coef, 1e-5)
    assert (fit.coef == 0).tolist() == [value == 0 for value in coef]


def test_a_budget_keeps_the_zeros_of_the_priced_model():
    loss = sd.SquaredLoss(*regression(40, 200))
    lasso = sd.solve(loss + 0.1 * sd.L1(), tol=1e-12)
    used = np.abs(lasso.coef).sum()
    left = sd.solve(loss, [sd.L1() <= used])
    right = sd.solve(sd.L1(), [loss <= lasso.objective - 0.1 * used])
    assert left.support == right.support == lasso.support
    close(left.coef, lasso.coef, 1e-3)
    close(right.coef, lasso.coef, 1e-3)
    assert right.verify().ok


def test_basis_pursuit_recovers_a_sparse_signal():
    X, signal, w = np.random.default_rng(0).standard_normal((30, 60)), np.zeros(60), sd.Variable(60)
    signal[:3] = 2, -1, 3
    fit = sd.solve(sd.L1(w), [sd.SquaredLoss(X @ w, X @ signal) <= 0])
    assert fit.status == "optimal"
    close(fit.coef, signal, 1e-5)


def test_separated_classes_have_a_minimiser_within_a_budget():
    fit = sd.solve(sd.LogisticLoss([[-1.0], [1.0]], [0, 1]), [sd.L1() <= 8])
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(np.log1p(np.exp(-8)), rel=2e-6)


def test_a_budget_on_latent_groups():
    fit = sd.solve(sd.SquaredLoss(None, [3.0, 4, 0.1]), [sd.LatentGroupNorm([[0, 1], [1, 2]]) <= 2.5], tol=1e-10)
    close(fit.coef, [1.5, 2, 0], 1e-5)
    assert fit.coef[2] == 0


LOSS = sd.SquaredLoss(*regression(30, 4))


@pytest.mark.parametrize(
    "objective, constraints",
    [
        (LOSS, [sd.L1() <= -1]),
        (sd.L1(), [LOSS <= 1e-3]),
        (LOSS + sd.Box(1, 2), [sd.L1() <= 3.9]),
        (sd.Ridge(), [LOSS <= 0.3, sd.L1() <= 0.01]),
        (LOSS, [sd.L1() <= 1, LOSS.coef.sum() == 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:Solving with cvxpy")
def test_an_infeasible_budget_is_an_error(objective, constraints):
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(objective, constraints)


def test_limits_callbacks_and_history():
    problem = sd.Problem(sd.SquaredLoss(*regression(40, 100)), [sd.L1() <= sd.Parameter("t", 3.0)])
    whole, seen = problem.solve(), []
    assert whole.history[-1]["gap"] == whole.gap
    for limit, status in (({"max_iter": 3}, "max_iter"), ({"time_limit": 0}, "time_limit")):
        with pytest.warns(sd.ConvergenceWarning):
            early = problem.solve(**limit)
        assert early.status == status
        assert early.iterations <= 3
        assert early.objective - whole.objective <= early.gap
    assert problem.solve(callback=lambda fit: seen.append(fit) or len(seen) == 2).status == "interrupted"
    assert problem.solve(params={"t": 3.01}, warm_start=whole).iterations < whole.iterations


@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("term", ["l1", "groups", "squares"])
def test_a_path_in_the_bound(term, ridge):
    """Its first bound does not bind, and a norm's last is 0."""
    (X, y), t, w = regression(40, 12), sd.Parameter("t"), cp.Variable(12)
    ours, theirs = {
        "l1": (sd.L1(), cp.norm1(w)),
        "groups": (2 * sd.GroupNorm(3), 2 * sum(cp.norm(w[i : i + 3]) for i in range(0, 12, 3))),
        "squares": (sd.Ridge(), cp.sum_squares(w) / 2),
    }[term]
    bounds = [100, *np.geomspace(1.5, 0.01, 7), *[0] * (term != "squares")]
    path = sd.path(sd.SquaredLoss(X + 50, y) + ridge * sd.Ridge() + sd.Box(-0.5, 5), t, [ours <= t], values=bounds)
    total = cp.sum_squares(X @ w + cp.Variable() - y) / 80 + ridge * cp.sum_squares(w) / 2
    for fit, bound in zip(path, bounds, strict=True):
        same_optimum(fit, total, [theirs <= bound if bound else w == 0, w >= -0.5, w <= 5])
        assert sd.value(ours, fit.coef) <= bound * (1 + 1e-6) + 1e-12
        assert not fit.coef[np.abs(w.value) < 1e-7].any()


def test_a_budget_beside_a_set_that_starts_far_up_an_exponential():
    rng = np.random.default_rng(0)
    X, y, w = rng.standard_normal((30, 6)), rng.poisson(2, 30), cp.Variable(6)
    X[:, 2] *= 1000
    fit = sd.solve(sd.PoissonLoss(X, y, intercept=False) + sd.Simplex(), [sd.Fused() <= 0.5], max_iter=2000)
    saturated = np.mean(y - y * np.log(np.maximum(y, 1)))
    by_hand = cp.sum(cp.exp(X @ w) - cp.multiply(y, X @ w)) / 30 - saturated
    same_optimum(fit, by_hand, [w >= 0, cp.sum(w) == 1, cp.tv(w) <= 0.5])


def test_a_budget_whose_optimum_lies_far_up_an_exponential():
    """The first row dominates the loss, so the budget's rest goes to that row's largest other entry."""
    X, y = np.array([[2.0, 1, -3], [0.1, 1, 1], [-1, 2, 1], [0, -1, 1]]), np.array([1, 2, 0, 3])
    objective = sd.PoissonLoss(X, y, intercept=False) + sd.Box([30, -np.inf, -np.inf], np.inf)
    fit = sd.solve(objective, [sd.L1() <= 31], max_iter=2000)
    close(fit.coef, [30, 0, 1], 1e-4)
