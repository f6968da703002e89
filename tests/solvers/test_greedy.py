"""Bounds on counts, and the greedy solvers."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.sparse.linalg import aslinearoperator
from sklearn.linear_model import Lasso, LogisticRegression, OrthogonalMatchingPursuit, orthogonal_mp_gram

import sparsedsl as sd
from sparsedsl.solvers.greedy.batch import pursue_each

SOLVERS = ["omp", "iht", "cosamp", "mp"]
REFITTING = SOLVERS[:3]


def data(n=60, p=25, seed=0, noise=0.1, shared=0.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + shared * rng.standard_normal((n, 1))
    return X, X[:, [2, 7, 11]] @ [3, -2, 2.5] + 4 + noise * rng.standard_normal(n)


def least_squares(X, y, support, intercept=True):
    columns = np.column_stack([X[:, list(support)], np.ones((len(X), int(intercept)))])
    solution = np.linalg.lstsq(columns, y)[0]
    coef = np.zeros((X.shape[1], *y.shape[1:]))
    coef[list(support)] = solution[: len(support)]
    return coef, np.sum((columns @ solution - y) ** 2) / (2 * len(X))


def test_what_is_counted():
    tree = nx.DiGraph([("all", "a"), ("all", "b"), ("a", 0), ("a", 1), ("b", 2), ("b", 3)])
    assert sd.value(sd.L0(), [[1, 0], [2, -1e-300]]) == sd.L0().value(np.array([1.0, 2, 0, 3])) == 3
    assert sd.value(sd.GroupL0(1), [[1, 2], [0, 0], [0, 3]]) == 2
    assert sd.value(sd.GroupL0(tree), [1, 1, 0, 0]) == 4
    assert sd.value(sd.GroupL0([[0, 1], [1, 2], [1, 0]]), [0, 1, 0, 5]) == 3
    assert sd.value(sd.GroupL0([[0, 1]]), [0, 0, 7]) == 0
    assert sd.value(sd.GraphL0(nx.path_graph(4)), [1, 0, 2, 2]) == np.inf
    assert sd.value(sd.GraphL0(nx.path_graph(4), components=2), [1, 0, 2, 2]) == 3


@pytest.mark.parametrize("n, p, k, shared", [(200, 20, 9, 0), (50, 300, 20, 0), (150, 400, 90, 0), (90, 200, 40, 2)])
def test_omp_is_scikit_learns_on_normalised_columns(n, p, k, shared):
    X, y = data(n, p, noise=2, shared=shared)
    X = X * np.geomspace(1e-3, 1e3, p) + 50
    peer = OrthogonalMatchingPursuit(n_nonzero_coefs=k).fit(X / X.std(axis=0), y)
    for matrix, standardize in ((X, False), (X, True), (sp.csr_array(X), False)):
        fit = sd.solve(sd.SquaredLoss(matrix, y, standardize=standardize), [sd.L0() <= k])
        assert (fit.plan.solver, fit.status, fit.violation, fit.iterations) == ("omp", "heuristic", 0, k)
        assert_allclose(fit.coef * X.std(axis=0), peer.coef_, atol=1e-7)
        assert_allclose(fit.intercept, peer.intercept_, rtol=1e-6)


def test_omp_keeps_its_digits_on_nearly_dependent_columns():
    X, y = data(40, 12, shared=1e4)
    fit = sd.solve(sd.SquaredLoss(X, y), [sd.L0() <= 12])
    assert_allclose(fit.coef, least_squares(X, y, range(12))[0], atol=1e-9)


def test_a_ridge_is_extra_rows():
    X, y = data(30, 40, noise=3, shared=1)
    fit = sd.solve(sd.SquaredLoss(X, y, intercept=False, reduction="sum") + 9 * sd.Ridge(), [sd.L0() <= 35])
    X, y = np.vstack([X, 3 * np.eye(40)]), np.r_[y, np.zeros(40)]
    lengths = np.linalg.norm(X, axis=0)
    peer = OrthogonalMatchingPursuit(n_nonzero_coefs=35, fit_intercept=False).fit(X / lengths, y)
    assert_allclose(fit.coef * lengths, peer.coef_, atol=1e-9)


def test_a_count_for_each_output_is_scikit_learns():
    X, Y = data()[0], np.random.default_rng(1).standard_normal((60, 3))
    loss = sd.SquaredLoss(X / X.std(axis=0), Y)
    fit = sd.solve(loss, [sd.L0(loss.coef[:, j]) <= 4 for j in range(3)])
    assert_allclose(fit.coef, OrthogonalMatchingPursuit(n_nonzero_coefs=4).fit(X / X.std(axis=0), Y).coef_.T, atol=1e-9)


def test_a_batch_is_scikit_learns():
    rng = np.random.default_rng(0)
    atoms, signals, lengths = rng.standard_normal((50, 20)), rng.standard_normal((900, 20)), rng.uniform(0.1, 9, 50)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    expected = orthogonal_mp_gram(atoms @ atoms.T, atoms @ signals.T, n_nonzero_coefs=7).T
    atoms = np.vstack([atoms * lengths[:, None], np.zeros(20)])
    assert_allclose(pursue_each(atoms @ atoms.T, signals @ atoms.T, 7)[:, :50] * lengths, expected, atol=1e-9)
    codes = pursue_each(atoms @ atoms.T, np.stack([2 * atoms[3], atoms[50]]) @ atoms.T, 99)
    assert np.argwhere(codes).tolist() == [[0, 3]]


def test_selecting_by_residual_is_forward_selection():
    X, y = data(30, 12, noise=5, shared=2)
    support = []
    for _ in range(6):
        rest = [j for j in range(12) if j not in support]
        support.append(min(rest, key=lambda j: least_squares(X, y, [*support, j])[1]))
    loss = sd.SquaredLoss(X, y)
    for count in (sd.L0(), sd.GroupL0(1)):
        assert_allclose(sd.solve(loss, [count <= 6], select="residual").coef, least_squares(X, y, support)[0])
    assert sd.solve(loss, [sd.L0() <= 6]).support != sorted(support)


def test_matching_pursuit_by_hand():
    X, y = data(30, 12, noise=3, shared=1)
    centred, coef = X - X.mean(axis=0), np.zeros(12)
    lengths = np.sum(centred**2, axis=0)
    while True:
        products = centred.T @ (y - centred @ coef)
        j = np.argmax(products**2 / lengths)
        if np.count_nonzero(coef) == 5 and not coef[j]:
            break
        coef[j] += products[j] / lengths[j]
    fit = sd.solve(sd.SquaredLoss(X, y), [sd.L0() <= 5], solver="mp")
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, np.mean(y - X @ coef)])


def test_block_pursuit_by_hand():
    X, Y = data(40, 24)[0], np.random.default_rng(2).standard_normal((40, 2))
    unit, support = (X - X.mean(axis=0)) / X.std(axis=0), []
    for _ in range(3):
        products = unit.T @ (Y - X @ least_squares(X, Y, support)[0])
        support += list(3 * np.argmax(np.sum(products.reshape(8, 6) ** 2, axis=1)) + np.arange(3))
    fit = sd.solve(sd.SquaredLoss(X, Y), [sd.GroupL0(3) <= 3])
    assert_allclose(fit.coef, least_squares(X, Y, support)[0])
    assert fit.active_groups == sorted({j // 3 for j in support})
    assert np.count_nonzero(fit.groups()["norm"]) == 3


@pytest.mark.parametrize("solver", SOLVERS)
def test_weights_offsets_and_free_columns(solver):
    X, y = data(noise=3)
    counts = np.random.default_rng(0).integers(0, 4, 60)
    loss = sd.SquaredLoss(X + 1e6, y + X[:, 5], sample_weight=counts, offset=X[:, 5])
    fit = sd.solve(loss, [sd.L0(loss.coef[2:]) <= 4], solver=solver)
    X, y = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    free = np.column_stack([X[:, :2], np.ones(len(y))])
    X_left, y_left = (v - free @ np.linalg.lstsq(free, v)[0] for v in (X[:, 2:], y))
    plain = sd.solve(sd.SquaredLoss(X_left, y_left, intercept=False), [sd.L0() <= 4], solver=solver)
    assert_allclose(fit.coef[2:], plain.coef, atol=1e-6)
    assert fit.objective == pytest.approx(plain.objective)
    assert fit.coef[:2].all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_duplicate_constant_and_zero_columns(solver):
    X, y = data()
    wide = np.column_stack([X, X[:, 2], np.zeros(60), np.full(60, 0.1)])
    fit = sd.solve(sd.SquaredLoss(wide, y), [sd.L0() <= 100], solver=solver)
    assert fit.objective == pytest.approx(least_squares(X, y, range(25))[1], rel=1e-3 if solver == "mp" else 1e-9)
    assert not fit.coef[-2:].any()
    assert np.abs(fit.coef).max() < 4
    assert not sd.solve(sd.SquaredLoss(wide, np.full(60, 0.3)), [sd.L0() <= 3], solver=solver).coef.any()
    assert sd.solve(sd.SquaredLoss(X, y), [sd.L0() <= 0.9], solver=solver).intercept == pytest.approx(y.mean())


def test_omp_stops_at_an_exact_fit():
    for count in (sd.L0(), sd.GroupL0(1)):
        assert sd.solve(sd.SquaredLoss(*data(noise=0)), [count <= 10]).support == [2, 7, 11]


@pytest.mark.parametrize("solver", REFITTING)
def test_other_losses_and_penalties_are_refitted(solver):
    X, y = data(200)
    labels = y + 3 * np.random.default_rng(3).standard_normal(200) > 4
    options, three = {"solver": solver, "tol": 1e-10}, [2, 7, 11]
    fit = sd.solve(sd.LogisticLoss(X, labels) + 0.01 * sd.Ridge(), [sd.L0() <= 3], **options)
    assert_allclose(fit.coef[three], LogisticRegression(C=0.5, tol=1e-10).fit(X[:, three], labels).coef_[0], atol=1e-4)
    fit = sd.solve(sd.SquaredLoss(X, y) + 0.5 * sd.L1(), [sd.L0() <= 3], **options)
    assert_allclose(fit.coef[three], Lasso(0.5, tol=1e-12).fit(X[:, three], y).coef_, atol=1e-4)
    assert_allclose(fit.refit().coef, least_squares(X, y, three)[0], atol=1e-3)
    fit = sd.solve(sd.SquaredLoss(X, y - 4, intercept=False) + sd.NonNegative(), [sd.L0() <= 2], **options)
    assert_allclose(fit.coef[[2, 11]], nnls(X[:, [2, 11]], y - 4)[0], atol=1e-4)


@pytest.mark.parametrize("solver", REFITTING)
def test_a_laplacian_moves_a_column_of_zeros(solver):
    loss = sd.SquaredLoss(np.diag([1.0, 0]), [3, 0], intercept=False)
    assert_allclose(sd.solve(loss + sd.Laplacian(), [sd.L0() <= 2], solver=solver).coef, [3, 3])


def test_separation_is_judged_on_the_support():
    X = data(20, 40)[0]
    noise = np.random.default_rng(5).random(20) < 0.5
    assert len(sd.solve(sd.LogisticLoss(X, noise), [sd.L0() <= 1]).support) == 1
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(sd.LogisticLoss(X, X[:, 0] > 0), [sd.L0() <= 3])


def random_count(rng, p, kind):
    if kind == "entries":
        return sd.L0()
    if kind == "graph":
        return sd.GraphL0(nx.gnm_random_graph(p, p + 3, seed=rng), components=int(rng.integers(1, 3)))
    if kind == "tree":
        return sd.GroupL0(nx.DiGraph([(int(rng.integers(j)), j) for j in range(1, p)]))
    return sd.GroupL0([rng.choice(p, 3, replace=False) for _ in range(6)])


@pytest.mark.parametrize("kind", ["entries", "graph", "tree", "overlapping"])
def test_counts_hold_and_gaps_are_true(kind):
    rng = np.random.default_rng(4)
    for _ in range(4):
        X, y, k = rng.standard_normal((15, 8)), rng.standard_normal(15), int(rng.integers(1, 5))
        count = random_count(rng, 8, kind)
        flags = [np.array(row) for row in itertools.product((0.0, 1.0), repeat=8)]
        optimum = min(least_squares(X, y, np.flatnonzero(row))[1] for row in flags if count.value(row) <= k)
        for solver in REFITTING[kind == "graph" :]:
            fit = sd.solve(sd.SquaredLoss(X, y), [count <= k], solver=solver)
            assert sd.value(count, fit.coef) <= k
            assert -1e-12 <= fit.objective - optimum <= fit.gap
            assert_allclose(fit.coef, least_squares(X, y, fit.support)[0], atol=1e-9)
            bounded = sd.solve(sd.SquaredLoss(X, y) + sd.NonNegative() + 0.05 * sd.L1(), [count <= k], solver=solver)
            assert sd.value(count, bounded.coef) <= k
            assert bounded.coef.min() >= 0


def test_denoising_is_thresholding():
    v = np.array([0.1, 5, -4, 0.2, 0.3, 0.1, 4.5, 1])
    loss = sd.SquaredLoss(None, v)
    tree = nx.DiGraph([(0, 1), (0, 2), (0, 3), (3, 4), (4, 5), (5, 6), (0, 7)])
    for count, k, support in [
        (sd.L0(), 3, [1, 2, 6]),
        (sd.GroupL0(2), 2, [0, 1, 6, 7]),
        (sd.GroupL0(tree), 4, [0, 1, 2, 7]),
        (sd.GroupL0(tree), 7, [0, 1, 2, 3, 4, 5, 6]),
        (sd.GraphL0(nx.path_graph(8)), 6, [1, 2, 3, 4, 5, 6]),
        (sd.GraphL0(nx.path_graph(8), components=2), 4, [1, 2, 6, 7]),
    ]:
        fit = sd.solve(loss, [count <= k])
        assert (fit.plan.solver, fit.support) == ("iht", support)
        assert_allclose(fit.coef[support], v[support])


def test_choosing_the_count():
    X, y = data()
    loss, k = sd.SquaredLoss(pd.DataFrame(X).add_prefix("x"), y, standardize=True), sd.Parameter("k")
    path = sd.path(loss, k, [sd.L0() <= k], values=range(6))
    assert [len(fit.support) for fit in path] == list(range(6))
    assert_allclose(path[4].coef, sd.solve(loss, [sd.L0() <= 4]).coef)
    search = sd.cross_validate(loss, k, [sd.L0() <= k], values=[1, 2, 3, 20])
    assert pickle.loads(pickle.dumps(search)).best.support == ["x2", "x7", "x11"]
    assert "at most k non-zero entries" in sd.explain(loss, [sd.L0() <= k]).structure


@pytest.mark.parametrize("count", [sd.L0(), sd.GroupL0(1)])
def test_limits_on_the_work(count):
    loss = sd.SquaredLoss(*data())
    assert sd.solve(loss, [count <= 5], max_iter=5).status == "heuristic"
    with pytest.warns(sd.ConvergenceWarning):
        fit = sd.solve(loss, [count <= 5], max_iter=3)
    assert (fit.status, fit.support) == ("max_iter", [2, 7, 11])
    with pytest.warns(sd.ConvergenceWarning):
        assert sd.solve(loss, [count <= 5], time_limit=0).status == "time_limit"
    assert sd.solve(loss, [count <= 5], solver="cosamp", callback=lambda fit: True).status == "interrupted"


LOSS, LAM = sd.SquaredLoss(*data()), sd.Parameter("lam")
TWO = sd.L0() <= 2


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: sd.solve(LOSS + 0.1 * sd.L0()), "stand alone"),
        (lambda: sd.solve(LOSS, [sd.L0() + sd.L1() <= 2]), "stand alone"),
        (lambda: sd.solve(LOSS, [2 * sd.L0() <= 2]), "stand alone"),
        (lambda: sd.prox(sd.L0(), np.ones(3)), "stand alone"),
        (lambda: sd.solve(LOSS, [sd.L0(sd.diff(LOSS.coef)) <= 2]), "distinct entries"),
        (lambda: sd.solve(LOSS, [TWO, sd.GroupL0(5) <= 1]), "share an entry"),
        (lambda: sd.solve(LOSS, [TWO, sd.L1() <= 1]), "another term"),
        (lambda: sd.solve(LOSS, [TWO, LOSS.coef.sum() == 1]), "exact prox"),
        (lambda: sd.solve(LOSS + sd.Fused(), [TWO]), "exact prox"),
        (lambda: sd.solve(LOSS + sd.Box(1, 2), [TWO]), "from 0"),
        (lambda: sd.solve(LOSS + sd.NuclearNorm(LOSS.coef.reshape(5, 5)), [TWO]), "no structure"),
        (lambda: sd.solve(sd.QuantileLoss(*data()), [TWO]), "no gradient"),
        (lambda: sd.solve(LOSS, [TWO], solver="coordinate"), "not convex"),
        (lambda: sd.solve(LOSS, [TWO], solver="cvxpy"), "not convex"),
        (lambda: sd.Problem(LOSS, [TWO]).to_cvxpy(), "not convex"),
        (lambda: sd.solve(LOSS, [TWO]).verify(), "not convex"),
        (lambda: sd.lambda_max(LOSS + LAM * sd.L1(), LAM, [TWO]), "not convex"),
        (lambda: sd.path(LOSS, LAM, [sd.L0() <= LAM]), "values="),
        (lambda: sd.path(LOSS, LAM, [sd.L0() <= LAM], values=[1]).select("bic"), "not convex"),
        (lambda: sd.solve(LOSS, solver="omp"), "no count"),
        (lambda: sd.solve(LOSS, [TWO], select="best"), "select must"),
        (lambda: sd.solve(LOSS, [sd.GraphL0([(0, 1)]) <= 2], solver="omp"), "connected"),
        (lambda: sd.GraphL0([(0, 1)], components=0), "components"),
        (lambda: sd.GroupL0(LOSS.coef), "structure comes first"),
    ],
)
def test_a_count_is_never_ignored(call, message):
    with pytest.raises(sd.ModelError, match=message):
        call()


def test_a_negative_bound_is_infeasible():
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(LOSS, [sd.L0() <= -1])


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_a_linear_operator_whose_columns_differ_in_length(solver):
    X, y = data()
    X = X * np.linspace(2, 0.5, 25)
    w, b = sd.Variable(25), sd.Variable(())
    fit = sd.solve(sd.SquaredLoss(sd.matmul(aslinearoperator(X), w) + b, y), [sd.L0(w) <= 3], solver=solver)
    assert fit.objective == pytest.approx(least_squares(X, y, [2, 7, 11])[1], rel=0.5 if solver == "mp" else 1e-9)
