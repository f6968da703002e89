"""Past each limit comes another method, or a refusal that names the override. Small limits stand in for large data."""

import math

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from common import close, regression
from scipy.sparse.linalg import aslinearoperator, splu

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning
from sparsedsl.linalg.fill import dense_core
from sparsedsl.multitask import GOMTLRegressor, MTFLRegressor

X, y = regression(60, 40)
Y = regression(60, 40, outputs=(30,))[1]
LOSS, LAM = sd.SquaredLoss(X, y), sd.Parameter("lam")
LASSO = LOSS + 0.01 * sd.L1()


def normal(shape):
    return np.random.default_rng(0).standard_normal(shape)


def chain(size):
    return nx.path_graph(size, nx.DiGraph)


def ladder(size):
    """A DAG: each node leads to the next two."""
    return nx.DiGraph([(i, j) for i in range(size) for j in (i + 1, i + 2) if j < size])


def caterpillar(size):
    return nx.DiGraph([(f"s{i}", f"s{i + 1}") for i in range(size - 1)] + [(f"s{i}", i) for i in range(size)])


def denoising(shape):
    return sd.SquaredLoss(None, normal(shape))


def quad_form(size):
    w = cp.Variable(size)
    return cp.Problem(cp.Minimize(cp.quad_form(w, np.eye(size) + 0.5) + cp.sum_squares(w - 1)))


def on_each_entry(term):
    return [term(LOSS.coef[i], i) for i in range(40)]


@pytest.mark.parametrize(
    "step",
    [
        lambda: sd.cluster_tree(normal((2, 100_000))),
        lambda: sd.semantic_relatedness(nx.DiGraph([("all", i) for i in range(40_000)]), 1.0),
        lambda: sd.semantic_relatedness(caterpillar(15_000), 1.0),
        lambda: sd.contiguous_groups((1000, 1000)),
        lambda: sd.MultinomialLoss(np.ones((100_000, 1)), normal(100_000)),
        lambda: sd.Problem(denoising(20_000) + sd.GroupNorm(ladder(20_000))),
        lambda: sd.Problem(denoising(20_000) + sd.GroupNorm(chain(20_000)) + sd.GroupNorm([[0, 5]])),
        lambda: sd.Problem(denoising(20_000) + sd.LatentGroupNorm(chain(20_000))),
        lambda: sd.solve(sd.L1(sd.matmul(aslinearoperator(sp.eye_array(10**5)), sd.Variable(10**5))), solver="cvxpy"),
        lambda: sd.solve(denoising((150, 150)) + sd.NuclearNorm()).verify(),
        lambda: sd.solve(denoising(3000) + sd.SortedL1(np.linspace(1, 0, 3000)), solver="cvxpy"),
        lambda: sd.solve(sd.SquaredLoss(np.broadcast_to(1.0, (20_000, 2000)), normal(20_000)), solver="cvxpy"),
        lambda: DictionaryLearning(100_000, sd.L1()).fit(X),
    ],
)
def test_what_would_exhaust_memory_is_refused(step):
    with pytest.raises(sd.ModelError, match=r"needs about .* GB, and the limit is 8 GB\. .*sparsedsl\.limits\.memory"):
        step()


@pytest.mark.parametrize(
    ("name", "limit", "step"),
    [
        ("memory", 1e4, lambda: sd.correlation_graph(X, 0.1)),
        ("memory", 1e3, lambda: sd.path(LOSS + LAM * sd.L1(), LAM, num=5).coefs),
        ("memory", 1e3, lambda: sd.solve(LASSO, solver="lars").knots.coefs),
        ("memory", 1e4, lambda: sd.solve(LASSO).verify()),
        ("memory", 1e4, lambda: sd.Problem(LASSO, solver="saga")),
        ("memory", 1e5, lambda: sd.Problem(sd.L1(X @ sd.Variable((40, 30))))),
        ("memory", 1e4, lambda: sd.Problem(sum(on_each_entry(lambda x, i: sd.Parameter(f"a{i}") * sd.L1(x))))),
        ("memory", 1e4, lambda: MTFLRegressor().fit(X, Y[:, :2]).omega_),
        ("memory", 1e4, lambda: GOMTLRegressor(1, loss="huber", tol=0.1).fit(X, Y[:, :2])),
        ("factor_rows", 20, lambda: sd.solve(LASSO, solver="lars")),
        ("factor_rows", 20, lambda: sd.solve(LOSS + sd.Ridge(), solver="direct")),
        ("factor_rows", 20, lambda: sd.path(LOSS + LAM * sd.L1(), LAM, values=[1e-3]).degrees_of_freedom),
        ("factor_rows", 20, lambda: sd.from_cvxpy(quad_form(30))),
        ("budgets", 20, lambda: sd.Problem(LOSS, on_each_entry(lambda x, _: sd.Ridge(x) <= 1), solver="proximal")),
    ],
)
def test_a_refusal_names_an_override_that_works(monkeypatch, name, limit, step):
    monkeypatch.setattr(sd.limits, name, limit)
    with pytest.raises(sd.ModelError, match=rf"sparsedsl\.limits\.{name}"):
        step()
    monkeypatch.setattr(sd.limits, name, math.inf)
    step()


def test_a_limit_is_checked():
    with pytest.raises(sd.ModelError, match=r"limits\.memory must be a non-negative number"):
        sd.limits.memory = "8 GB"
    with pytest.raises(AttributeError):
        sd.limits.memroy = 1e9


def test_many_budgets_go_to_cvxpy(monkeypatch):
    monkeypatch.setattr(sd.limits, "budgets", 20)
    v = np.random.default_rng(0).standard_normal((30, 2))
    W = sd.Variable(v.shape)
    with pytest.warns(UserWarning, match=r"with cvxpy.*30 budgets.*sparsedsl\.limits\.budgets"):
        fit = sd.solve(sd.SquaredLoss(W, v), [sd.Norm(2, row) <= 1 for row in W])
    assert fit.status == "optimal"
    close(fit.coef, v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1), 1e-3)


def test_a_ridge_past_the_limit_is_solved_by_steps(monkeypatch):
    monkeypatch.setattr(sd.limits, "factor_rows", 20)
    fit = sd.solve(sd.SquaredLoss(X, y, intercept=False) + sd.Ridge(), tol=1e-12)
    assert fit.plan.solver != "direct"
    close(fit.coef, np.linalg.solve(X.T @ X / 60 + np.eye(40), X.T @ y / 60), 1e-5)


def only_diagonal_factors(monkeypatch):
    def checked(matrix, *arguments, **options):
        assert matrix.nnz == matrix.shape[0]
        return splu(matrix, *arguments, **options)

    monkeypatch.setattr("scipy.sparse.linalg.splu", checked)


def test_a_constraint_on_a_long_sum_makes_no_dense_system(monkeypatch):
    only_diagonal_factors(monkeypatch)
    w, v = sd.Variable(50_000), normal(50_000)
    close(sd.solve(sd.SquaredLoss(w, v), [w.sum() == 0], tol=1e-10).coef, v - v.mean())


def test_a_random_graph_is_smoothed_without_a_factor(monkeypatch):
    size, pairs = 30_000, np.random.default_rng(0).integers(30_000, size=(150_000, 2))
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    only_diagonal_factors(monkeypatch)
    fit = sd.solve(sd.SquaredLoss(None, v := normal(size)) + sd.Laplacian(pairs))
    assert fit.status == "optimal"
    jumps = fit.coef[pairs[:, 0]] - fit.coef[pairs[:, 1]]
    close(fit.coef + np.bincount(pairs[:, 0], jumps, size) - np.bincount(pairs[:, 1], jumps, size), v)


def test_images_and_trees_with_a_hub_have_a_small_core():
    side, size = 150, 150**2
    line = sp.eye_array(side, k=1)
    image = sp.kron(line, sp.eye_array(side)) + sp.kron(sp.eye_array(side), line)
    tree = sp.coo_array((np.ones(size - 1), (np.arange(size - 1) // 2, np.arange(1, size))), (size, size))
    for graph, most in ((image, 2 * side), (tree, 0)):
        with_hub = sp.block_array([[graph, np.ones((size, 1))], [None, sp.eye_array(1)]])
        assert dense_core(with_hub + with_hub.T) <= most
