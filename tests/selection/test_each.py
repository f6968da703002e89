"""Many outputs solved apart: solve_each, and the batch solver."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import orthogonal_mp

import sparsedsl as sd

N, P, K = 9, 14, 4
TREE = nx.bfs_tree(nx.full_rary_tree(2, P), 0)
SUBTREES = [[node, *nx.descendants(TREE, node)] for node in TREE]
WEIGHTS = np.r_[0, 0, np.linspace(0.1, 0.5, P - 3), np.inf]


class Overshoot(sd.Penalty):
    def value(self, x):
        return np.maximum(np.abs(x) - 0.1, 0).sum()

    def prox(self, v, step):
        return v - np.sign(v) * np.clip(np.abs(v) - 0.1, 0, step)

    def conjugate(self, v):
        return 0.1 * np.abs(v).sum() if np.abs(v).max() <= 1 else np.inf


class Lopsided(sd.EntryPenalty):
    is_norm = True

    @staticmethod
    def entry_value(x):
        return max(x, -2 * x)

    @staticmethod
    def entry_prox(v, step):
        return v - min(max(v, -2 * step), step)


class Hinge(sd.EntryPenalty):
    @staticmethod
    def entry_value(x):
        return max(abs(x) - 0.1, 0.0)

    @staticmethod
    def entry_prox(v, step):
        return v - np.sign(v) * min(max(abs(v) - 0.1, 0.0), step)

    @staticmethod
    def entry_conjugate(v):
        return 0.1 * abs(v) if abs(v) <= 1 else np.inf


def tree_norm(w, order=2):
    return sum(cp.norm(w[group], order) for group in SUBTREES)


PENALTIES = {
    "lasso": (0.3 * sd.L1(), lambda w: (0.3 * cp.norm1(w), [])),
    "net": (0.3 * sd.L1() + sd.Ridge(), lambda w: (0.3 * cp.norm1(w) + cp.sum_squares(w) / 2, [])),
    "ridge": (sd.Ridge(), lambda w: (cp.sum_squares(w) / 2, [])),
    "box": (0.1 * sd.L1() + sd.Box(-0.2, 0.3), lambda w: (0.1 * cp.norm1(w), [w >= -0.2, w <= 0.3])),
    "off zero": (0.1 * sd.L1() + sd.Box(0.05, 0.3), lambda w: (0.1 * cp.norm1(w), [w >= 0.05, w <= 0.3])),
    "positive": (0.2 * sd.L1() + sd.NonNegative(), lambda w: (0.2 * cp.sum(w), [w >= 0])),
    "tree": (0.2 * sd.GroupNorm(TREE), lambda w: (0.2 * tree_norm(w), [])),
    "tree of maxima": (0.2 * sd.GroupNorm(TREE, ord=np.inf), lambda w: (0.2 * tree_norm(w, "inf"), [])),
    "positive tree": (
        0.2 * sd.GroupNorm(TREE) + sd.NonNegative() + 0.1 * sd.Ridge(),
        lambda w: (0.2 * tree_norm(w) + 0.05 * cp.sum_squares(w), [w >= 0]),
    ),
    "fused": (0.2 * sd.L1() + 0.2 * sd.Fused(), lambda w: (0.2 * cp.norm1(w) + 0.2 * cp.tv(w), [])),
    "own norm": (0.2 * Lopsided(), lambda w: (0.2 * cp.sum(cp.maximum(w, -2 * w)), [])),
    "own kernel": (0.5 * Hinge(), lambda w: (0.5 * cp.sum(cp.pos(cp.abs(w) - 0.1)), [])),
    "own": (0.5 * Overshoot(), lambda w: (0.5 * cp.sum(cp.pos(cp.abs(w) - 0.1)), [])),
}
LOSSES = {
    "squared": (sd.SquaredLoss, lambda z, y: cp.square(z - y) / 2),
    "logistic": (sd.LogisticLoss, lambda z, y: cp.logistic(z) - cp.multiply(y, z)),
    "poisson": (sd.PoissonLoss, lambda z, y: cp.exp(z) - cp.multiply(y, z) - y + y * np.log(np.maximum(y, 1))),
}


def data(loss="squared", seed=0, k=K):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, P)) + 0.5 * rng.standard_normal((N, 1))
    Y = {"squared": rng.standard_normal((N, k)), "logistic": rng.integers(0, 2, (N, k))}.get(loss)
    return X, rng.poisson(2, (N, k)) if Y is None else Y, rng.random((N, k)) < 0.7


def optimum(loss, X, y, weights, penalty, intercept=False, offset=0):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    value, constraints = penalty(w)
    z = X @ w + offset + (b if intercept else 0)
    problem = cp.Problem(cp.Minimize(weights @ LOSSES[loss][1](z, y) + value), constraints)
    return problem.solve(solver="CLARABEL")


def assert_certified(found, best):
    assert set(found.statuses) == {"optimal"}
    np.testing.assert_allclose(found.objectives, best, rtol=3e-6, atol=1e-7)
    assert (found.objectives - found.gaps <= np.array(best) + 2e-7).all()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("loss", "name"),
    [("squared", name) for name in PENALTIES]
    + [(loss, name) for loss in ("logistic", "poisson") for name in ("lasso", "box", "positive tree")],
)
def test_each_column_matches_cvxpy(loss, name, masked):
    (X, Y, mask), (penalty, written) = data(loss), PENALTIES[name]
    mask = mask if masked else np.ones(Y.shape, bool)
    model = LOSSES[loss][0](X, Y, intercept=False, reduction="sum") + penalty
    found = sd.solve_each(model, mask=mask if masked else None)
    assert_certified(found, [optimum(loss, X, y, 1.0 * m, written) for y, m in zip(Y.T, mask.T, strict=True)])
    values = [LOSSES[loss][1](X @ w, y).value @ m for w, y, m in zip(found.coef.T, Y.T, mask.T, strict=True)]
    np.testing.assert_allclose(found.objectives - values, [sd.value(penalty, w) for w in found.coef.T], atol=1e-9)


@pytest.mark.parametrize("name", ["lasso", "tree", "fused"])
def test_intercepts_weights_offsets_and_scales(name):
    (X, Y, _), (penalty, written), rng = data(), PENALTIES[name], np.random.default_rng(1)
    X, weights, offset = X * rng.uniform(0.1, 10, P) + 100, rng.uniform(0.5, 2, N), rng.standard_normal(Y.shape)
    loss = sd.SquaredLoss(X, Y, sample_weight=weights, offset=offset, standardize=True)
    found = sd.solve_each(3 * loss + penalty)
    shares, centred = 3 * weights / weights.sum(), (X - X.mean(axis=0)) / loss.scale
    best = [optimum("squared", centred, Y[:, c], shares, written, True, offset[:, c]) for c in range(K)]
    assert_certified(found, best)
    losses = shares @ np.square(X @ found.coef + found.intercept + offset - Y) / 2
    np.testing.assert_allclose(losses + [sd.value(penalty, loss.scale * w) for w in found.coef.T], best, rtol=3e-6)
    assert_certified(sd.solve_each(3 * loss + penalty, warm_start=found), best)


def test_free_and_fixed_entries_and_least_squares_with_signs():
    X, Y, _ = data()
    loss, ones = sd.SquaredLoss(X, Y, intercept=False, reduction="sum"), np.ones(N)
    found = sd.solve_each(loss + sd.L1(weights=WEIGHTS))
    written = lambda w: (WEIGHTS[:-1] @ cp.abs(w[:-1]), [w[-1] == 0])  # noqa: E731
    assert_certified(found, [optimum("squared", X, y, ones, written) for y in Y.T])
    found = sd.solve_each(loss + sd.NonNegative())
    assert_certified(found, [optimum("squared", X, y, ones, lambda w: (0, [w >= 0])) for y in Y.T])


def test_latent_groups_and_a_budget():
    X, Y, _ = data()
    loss, ones = sd.SquaredLoss(X, Y, intercept=False, reduction="sum"), np.ones(N)
    found = sd.solve_each(loss + sd.LatentGroupNorm([range(9), range(5, P)]))
    parts = lambda w: (cp.norm(w[:9]) + cp.norm(w[9:]), [])  # noqa: E731
    assert_certified(found, [optimum("squared", np.c_[X[:, :9], X[:, 5:]], y, ones, parts) for y in Y.T])
    found = sd.solve_each(loss, [sd.L1() <= 0.5])
    assert_certified(found, [optimum("squared", X, y, ones, lambda w: (0, [cp.norm1(w) <= 0.5])) for y in Y.T])


def test_a_count_gives_the_supports_of_scikit_learn():
    X, Y, mask = data()
    loss = sd.SquaredLoss(X, Y, intercept=False)
    for seen in (np.ones(Y.shape, bool), mask):
        found = sd.solve_each(loss, [sd.L0() <= 3], mask=None if seen.all() else seen)
        assert set(found.statuses) == {"heuristic"}
        for w, y, rows in zip(found.coef.T, Y.T, seen.T, strict=True):
            lengths = np.linalg.norm(X[rows], axis=0)
            np.testing.assert_allclose(w, orthogonal_mp(X[rows] / lengths, y[rows], n_nonzero_coefs=3) / lengths)


@pytest.mark.parametrize("seed", range(12))
def test_the_batch_solver_meets_the_optimality_conditions(seed):
    """Duplicate, zero and badly scaled columns, down to a lam at which the support fills the samples."""
    rng = np.random.default_rng(seed)
    n, p, lam = rng.integers(3, 30), rng.integers(4, 60), 10.0 ** rng.uniform(-4, 0)
    X, Y = rng.standard_normal((n, p)) * 10.0 ** rng.uniform(-2, 2, p), rng.standard_normal((n, 40))
    X[:, 0], X[:, 1], Y[:, 0] = X[:, 2], 0, 0
    mask = rng.random(Y.shape) < (0.7 if seed % 2 else 1)
    loss = sd.SquaredLoss(X, Y, reduction="sum", intercept=seed % 3 == 0, mask=mask if seed % 2 else None)
    fit = sd.solve(loss + lam * sd.L1(), tol=1e-9)
    assert (fit.plan.solver, fit.status) == ("batch", "optimal")
    slopes = X.T @ (mask * (Y - X @ fit.coef - fit.intercept))
    assert np.abs(slopes).max() <= lam * (1 + 1e-3)
    np.testing.assert_allclose(slopes[fit.coef != 0], lam * np.sign(fit.coef[fit.coef != 0]), rtol=1e-3)


def test_the_batch_solver_in_paths_and_budgets():
    (X, Y, _), lam, W = data(k=10), sd.Parameter("lam"), cp.Variable((P, 10))
    loss, squares = sd.SquaredLoss(X, Y, intercept=False, reduction="sum"), cp.sum_squares(X @ W - Y) / 2
    path = sd.path(loss + lam * sd.L1(), lam, num=4)
    assert path.values[0] == pytest.approx(np.abs(X.T @ Y).max(), rel=1e-3)
    for level, fit in zip(path.values, path, strict=True):
        best = cp.Problem(cp.Minimize(squares + level * cp.sum(cp.abs(W)))).solve(solver="CLARABEL")
        assert fit.plan.solver == "batch" and fit.objective == pytest.approx(best, rel=2e-6)
    best = cp.Problem(cp.Minimize(squares), [cp.sum(cp.abs(W)) <= 3]).solve(solver="CLARABEL")
    assert sd.solve(loss, [sd.L1() <= 3]).objective == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("name", ["lasso", "tree"])
def test_an_early_stop_warns_once_and_its_gaps_are_true(name):
    (X, Y, _), (penalty, written) = data(), PENALTIES[name]
    with pytest.warns(sd.ConvergenceWarning, match="fits stopped early") as caught:
        found = sd.solve_each(sd.SquaredLoss(X, Y, intercept=False, reduction="sum") + penalty, max_iter=1, tol=1e-12)
    best = np.array([optimum("squared", X, y, np.ones(N), written) for y in Y.T])
    assert len(caught) == 1 and (found.objectives - found.gaps <= best + 1e-7).all()


@pytest.mark.parametrize("masked", [False, True])
def test_a_large_mean_in_y_loosens_no_gap(masked):
    X, Y, mask = data(k=8)
    mask = mask if masked else np.ones(Y.shape, bool)
    written = lambda w: (0.1 * cp.norm1(w), [])  # noqa: E731
    best = [optimum("squared", X, y, 1.0 * m, written, intercept=True) for y, m in zip(Y.T, mask.T, strict=True)]
    model = sd.SquaredLoss(X, Y + 1e7, reduction="sum", mask=mask if masked else None) + 0.1 * sd.L1()
    found, fit = sd.solve_each(model), sd.solve(model, solver="batch")
    assert_certified(found, best)
    assert (found.gaps <= 1e-6 * found.objectives).all() and fit.gap <= 1e-6 * fit.objective
    residuals = mask * (X @ found.coef + found.intercept - 1e7 - Y)
    np.testing.assert_allclose(np.square(residuals).sum(axis=0) / 2 + 0.1 * np.abs(found.coef).sum(axis=0), best, 1e-5)
    with pytest.warns(sd.ConvergenceWarning):
        assert sd.solve(model, solver="batch", max_iter=1).status == "max_iter"


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("distance", [1e-6, 1e-7, 1e-8])
def test_columns_that_cancel_loosen_no_tolerance(distance):
    X, Y, _ = data()
    X, close = X[:, :3], np.c_[X[:, :2], X[:, 0] + distance * X[:, 2]]
    coef, squares = np.linalg.lstsq(X, Y)[:2]
    far = np.array([coef[0] - coef[2] / distance, coef[1], coef[2] / distance])
    for share in (0.0, 0.1, 0.6):
        found = sd.solve_each(
            sd.SquaredLoss(close, Y, intercept=False, reduction="sum"), warm_start=share * far, max_iter=20
        )
        assert (found.objectives - found.gaps <= squares / 2 * (1 + 1e-6)).all()
        assert ((found.objectives <= squares / 2 * (1 + 1e-5)) | (found.statuses != "optimal")).all()


@pytest.mark.parametrize("level", [0.7, 1.1, 2.3])
def test_an_unpenalised_constant_column_leaves_the_intercept_alone(level):
    X, Y, mask = data(k=8)
    X, weights = np.c_[X[:, :2], np.full(N, level)], np.linspace(0.5, 2, N)
    found = sd.solve_each(sd.SquaredLoss(X, Y, sample_weight=weights, reduction="sum"), mask=mask)
    best = [
        optimum("squared", X[:, :2], y, weights * m, lambda w: (0, []), True) for y, m in zip(Y.T, mask.T, strict=True)
    ]
    assert_certified(found, best)
    np.testing.assert_allclose(weights @ (mask * (X @ found.coef + found.intercept - Y) ** 2) / 2, best, atol=1e-6)


@pytest.mark.parametrize("penalty", [sd.L1(), sd.GroupNorm([[0, 1], [2, 3]])])
def test_unpenalised_columns_are_fitted_by_least_squares_once_the_others_are_zero(penalty):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((30, 4)), rng.standard_normal((30, 3))
    found = sd.solve_each(sd.SquaredLoss(X, Y, unpenalized=[0]) + 10 * penalty, tol=1e-12)
    slopes, intercepts = np.polyfit(X[:, 0], Y, 1)
    np.testing.assert_allclose(np.r_[found.coef, [found.intercept]], [slopes, *np.zeros((3, 3)), intercepts], atol=1e-5)


def test_threads_and_sparse_designs_change_nothing():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((30, P)), rng.standard_normal((30, 3000))
    for penalty in (0.1 * sd.L1(), 0.05 * sd.GroupNorm(TREE)):
        one = sd.solve_each(sd.SquaredLoss(X, Y, intercept=False) + penalty, n_threads=1)
        two = sd.solve_each(sd.SquaredLoss(sp.csr_array(X), Y, intercept=False) + penalty, n_threads=2)
        np.testing.assert_allclose(one.coef, two.coef, atol=1e-5)


def test_mistakes():
    X, Y, mask = data()
    loss = sd.SquaredLoss(X, Y)
    for model, options, message in [
        (sd.SquaredLoss(X, Y[:, 0]) + sd.L1(), {}, "matrices X and y"),
        (sd.L1(), {}, "exactly one loss"),
        (sd.MultinomialLoss(X, np.arange(N) % 3), {}, "ties its outputs"),
        (loss + sd.L1(loss.coef), {}, "without an expression"),
        (loss, {"constraints": [loss.coef >= 0]}, "NonNegative"),
        (loss, {"mask": mask.T}, "mask must be"),
        (loss, {"warm_start": np.zeros(P)}, "warm_start has shape"),
    ]:
        with pytest.raises(sd.ModelError, match=message):
            sd.solve_each(model, **options)
