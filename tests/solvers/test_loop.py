"""The compiled loop proves its own gaps, so they are held to optima that cvxpy finds."""

import gc
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from own_terms import Lengths
from sklearn.linear_model import MultiTaskLasso

import sparsedsl as sd
from sparsedsl.kernels.elementary import exp, log1p
from sparsedsl.kernels.threads import serial_blas
from sparsedsl.solvers import tuning
from sparsedsl.solvers.coordinate import Coordinate
from sparsedsl.solvers.monitor import Monitor
from sparsedsl.solvers.path.held import Held
from sparsedsl.storage.in_memory import DenseDesign

LAM, N, P = sd.Parameter("lam"), 30, 150
GROUPS = [list(range(start, start + 5)) for start in range(0, P, 5)]
NESTED = [list(range(start, P)) for start in range(0, P, 10)]
FACTORS, SORTED = np.r_[0, 0, np.linspace(0.5, 2, P - 2)], np.linspace(2, 1, P).round(1)

LOSSES = {
    "squared": (sd.SquaredLoss, lambda z: z, lambda z, y: cp.square(z - y) / 2),
    "huber": (sd.HuberLoss, lambda z: z, lambda z, y: cp.huber(z - y, 1) / 2),
    "logistic": (sd.LogisticLoss, lambda z: 1.0 * (z > 0), lambda z, y: cp.logistic(z) - cp.multiply(y, z)),
    "poisson": (
        sd.PoissonLoss,
        lambda z: np.abs(z).round() + 1,
        lambda z, y: cp.exp(z) - cp.multiply(y, z) - y + y * np.log(y),
    ),
}
PENALTIES = {
    "free columns": (lambda: sd.L1(weights=FACTORS), lambda w: cp.norm1(cp.multiply(FACTORS, w))),
    "elastic net": (lambda: sd.L1() + sd.Ridge(), lambda w: cp.norm1(w) + cp.sum_squares(w) / 2),
    "sparse groups": (lambda: sd.L1() + sd.GroupNorm(GROUPS), lambda w: cp.norm1(w) + lengths(w, GROUPS)),
    "nested": (lambda: sd.GroupNorm(NESTED) + sd.Ridge(), lambda w: lengths(w, NESTED) + cp.sum_squares(w) / 2),
    "sorted": (lambda: sd.SortedL1(SORTED), lambda w: cp.dotsort(cp.abs(w), SORTED)),
}


def lengths(w, groups):
    return sum(cp.norm(w[group]) for group in groups)


def data(seed):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((N, P)) + rng.standard_normal((N, 1))) * (rng.random((N, P)) < 0.7)
    return X, X[:, [0, 7, 90]] @ [1, -1, 1] + rng.standard_normal(N), rng.uniform(0.2, 2, N), rng.normal(0, 0.3, N)


@pytest.fixture
def screened(monkeypatch):
    """So that these small designs get working sets."""
    monkeypatch.setattr(tuning, "SMALL_DESIGN", 0)
    monkeypatch.setattr(tuning, "LEAST_HELD", 4)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_loose_gaps_cover_the_error_along_a_path(loss, penalty, screened):
    (kind, response, by_hand), (ours, theirs) = LOSSES[loss], PENALTIES[penalty]
    X, z, weights, offset = data(len(penalty))
    y, w, b, levels = response(z), cp.Variable(P), cp.Variable(), np.geomspace(0.3, 0.01, 13)
    stored = sp.csc_array(X) if penalty == "elastic net" else X
    options = {"delta": 1} if loss == "huber" else {}
    model = kind(stored, y, sample_weight=weights, offset=offset, **options) + LAM * ours()
    paths = [sd.path(model, LAM, values=levels, tol=tol) for tol in (0.2, 1e-3, 1e-7)]
    for place in 0, 6, 12:
        objective = weights @ by_hand(X @ w + b + offset, y) / weights.sum() + levels[place] * theirs(w)
        best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
        for fit in (path[place] for path in paths):
            w.value, b.value = fit.coef, fit.intercept
            assert fit.status == "optimal" and fit.objective == pytest.approx(objective.value, rel=1e-10)
            assert fit.objective - fit.gap <= best + 1e-7


@pytest.mark.parametrize("penalty", ["elastic net", "sparse groups"])
def test_a_limit_that_is_not_reached_changes_no_iterate(penalty, screened):
    X, z, _, _ = data(0)
    model = sd.LogisticLoss(X, z > 0) + LAM * PENALTIES[penalty][0]()
    free, limited = (sd.path(model, LAM, num=20, time_limit=limit) for limit in (None, 30))
    assert np.array_equal(free.coefs, limited.coefs)
    plain, watched = (sd.solve(model, params={LAM: 0.01}, callback=own) for own in (None, lambda fit: False))
    assert plain.objective == pytest.approx(watched.objective, rel=2e-6)


def test_many_outputs_that_share_more_rows_than_there_are_samples():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, 400)) + 2
    Y = X[:, :20] @ rng.standard_normal((20, 40)) + 3 * rng.standard_normal((N, 40))
    path = sd.path(sd.SquaredLoss(X, Y) + LAM * sd.L21(), LAM, num=12, min_ratio=0.05, tol=1e-9)
    peer = MultiTaskLasso(path.values[-1], tol=1e-11, max_iter=10**5).fit(X, Y)
    assert len(path[-1].support) > 2 * N and path[-1].iterations < 30  # block descent takes over a hundred
    np.testing.assert_allclose(path[-1].coef, peer.coef_.T, atol=1e-4)


def test_the_polynomials_are_numpys_functions():
    np.testing.assert_allclose([exp(x) for x in np.linspace(-30, 30, 999)], np.exp(np.linspace(-30, 30, 999)), 4e-15)
    np.testing.assert_allclose(
        [log1p(x) for x in np.geomspace(1e-20, 1, 999)], np.log1p(np.geomspace(1e-20, 1, 999)), 1e-15
    )


def test_a_first_row_comes_with_its_whole_group(screened):
    X, z, _, _ = data(0)
    ours, twin = (sd.solve(sd.SquaredLoss(X, z, intercept=False) + 0.3 * kind(5)) for kind in (Lengths, sd.GroupNorm))
    assert ours.objective == pytest.approx(twin.objective, rel=2e-6)


def test_a_stop_during_continuation_reports_the_true_objective(monkeypatch):
    monkeypatch.setattr(tuning, "STEP_WORK", 1.0)
    monkeypatch.setattr("sparsedsl.solvers.monitor._SECONDS_BETWEEN_RECORDS", 0.0)
    monkeypatch.setattr(Monitor, "is_late", lambda monitor: monitor.iterations > 5)
    X, z, _, _ = data(0)
    with pytest.warns(sd.ConvergenceWarning):
        fit = sd.solve(sd.SquaredLoss(X, z) + 1e-5 * sd.L1())
    assert fit.objective == pytest.approx(np.mean((fit.predict(X) - z) ** 2) / 2 + 1e-5 * np.abs(fit.coef).sum())


def test_the_held_columns_are_freed_without_the_collector():
    def count():
        return sum(type(own) is Held for own in gc.get_objects())

    X, z, _, _ = data(0)
    model = sd.SquaredLoss(X, z) + LAM * sd.L1()
    sd.path(model, LAM, num=3)
    gc.collect()
    before = count()
    gc.disable()
    try:
        results = sd.path(model, LAM, num=5), sd.solve(model, params={LAM: 0.1})
        assert results[1].status == "optimal" and count() == before
    finally:
        gc.enable()


def violation(X, y, fit, lam):
    """Of the lasso's KKT conditions, as a share of lam."""
    slopes = X.T @ (y - X @ fit.coef - fit.intercept) / len(y)
    return np.where(fit.coef != 0, np.abs(slopes - lam * np.sign(fit.coef)), np.abs(slopes) - lam).max() / lam


def test_an_extrapolated_start_does_not_let_the_intercept_drift():
    """An error that each start passes on would grow until it met the tolerance, and cost a second step a point."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 8))
    y = rng.random(400) < 1 / (1 + np.exp(1 - 2 * X[:, 0] + X[:, 1]))
    path = sd.path(sd.LogisticLoss(X, y) + LAM * sd.L1(), LAM, num=100, min_ratio=0.01, tol=1e-2)
    misses = [np.mean(1 / (1 + np.exp(-X @ fit.coef - fit.intercept)) - y) for fit in path]
    assert np.abs(misses).max() < 1e-3


@pytest.mark.parametrize("columns, targets", [(1e-60, 1), (1e60, 1), (1, 1e-60), (1, 1e60)])
@pytest.mark.parametrize("hessian", [0, 10**6])
def test_single_precision_takes_data_beyond_its_range(columns, targets, hessian, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_HESSIAN_ENTRIES", hessian)
    X, y, _, _ = data(1)
    X, y, lam = columns * X, targets * y, 0.1 * columns * targets
    fit = sd.solve(sd.SquaredLoss(X, y) + lam * sd.L1(), tol=1e-11)
    assert fit.status == "optimal" and violation(X, y, fit, lam) < 1e-7


def test_columns_that_single_precision_cannot_tell_apart():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.standard_normal((200, 5)), 4, axis=1) + 1e-4 * rng.standard_normal((200, 20))
    y, levels = X @ rng.standard_normal(20) + rng.standard_normal(200), np.geomspace(1, 1e-6, 30)
    path = sd.path(sd.SquaredLoss(X, y) + LAM * sd.L1(), LAM, values=levels, tol=1e-10)
    assert len(path[-1].support) > 10
    w, b = cp.Variable(20), cp.Variable()
    best = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / 400 + 1e-6 * cp.norm1(w))).solve(cp.CLARABEL)
    assert path[-1].objective == pytest.approx(best, rel=1e-7)


def test_a_sparse_gram_matrix_that_grows_along_a_path_gives_exact_steps():
    rng = np.random.default_rng(0)
    X = sp.random_array((600, 120), density=0.1, rng=rng, format="csc")
    y, levels = X @ rng.standard_normal(120) + rng.standard_normal(600), np.geomspace(0.1, 1e-4, 40)
    path = sd.path(sd.SquaredLoss(X, y) + LAM * sd.L1(), LAM, values=levels, tol=1e-3)
    assert np.median([violation(X, y, fit, lam) for fit, lam in zip(path, levels, strict=True)]) < 1e-9


@pytest.mark.parametrize("lines, vectors, n", [(1, 2, 1), (7, 4, 33), (9, 24, 5)])
def test_products_with_a_few_vectors(lines, vectors, n):
    A, V = (np.random.default_rng(n).standard_normal((count, n)) for count in (lines, vectors))
    with serial_blas():
        assert DenseDesign(A.T).transposed_times(V.T) == pytest.approx(A @ V.T, rel=1e-13, abs=1e-13)


@pytest.fixture
def unaided(monkeypatch):
    """The loop must prove its own points."""
    monkeypatch.setattr(Coordinate, "finish", lambda *_: pytest.fail("The loop handed a point on."))


@pytest.mark.parametrize("level", [0.0, 3.3])
def test_a_constant_column_in_a_group_is_as_none(level, unaided):
    X, y, _, _ = data(2)
    X[:, 1] = level
    fit = sd.solve(sd.SquaredLoss(X, y) + 0.1 * sd.GroupNorm(GROUPS), tol=1e-9)
    w, b = cp.Variable(P), cp.Variable()
    best = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / (2 * N) + 0.1 * lengths(w, GROUPS))).solve()
    assert fit.objective == pytest.approx(best, rel=1e-6) and abs(fit.coef[1]) < 1e-9


@pytest.mark.parametrize("stored", [np.asarray, sp.csc_array])
def test_a_row_of_no_weight_may_hold_anything(stored, unaided):
    X, y, _, _ = data(3)
    X[-1, ::2] = 1e25
    fit = sd.solve(sd.SquaredLoss(stored(X), y, sample_weight=np.arange(N) < N - 1) + 0.1 * sd.L1(), tol=1e-11)
    assert violation(X[:-1], y[:-1], fit, 0.1) < 1e-7


def test_a_tiny_column_under_a_constraint(unaided):
    X, y, _, _ = data(4)
    X[:, 5] *= 1e-25
    loss, w, b = sd.SquaredLoss(X, y), cp.Variable(P), cp.Variable()
    fit = sd.solve(loss + 0.1 * sd.L1(), [np.ones((1, P)) @ loss.coef == 0], tol=1e-8)
    best = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / (2 * N) + 0.1 * cp.norm1(w)), [cp.sum(w) == 0])
    assert fit.objective == pytest.approx(best.solve(cp.CLARABEL), rel=1e-6)


def test_many_outputs_ask_for_no_factor_of_them_all():
    rng = np.random.default_rng(0)
    X = np.abs(rng.standard_normal((70, 13)) + rng.standard_normal((70, 1)))
    W, Y = sd.Variable((13, 1200)), X @ rng.dirichlet(np.ones(13), 1200).T
    tracemalloc.start()
    with pytest.warns(sd.ConvergenceWarning, match="max_iter"):
        sd.solve(sd.SquaredLoss(X @ W, Y), [W >= 0, W.sum(axis=0) == 1], solver="coordinate", max_iter=60)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < W.size**2
