"""Latent groups, against closed forms and hand-written cvxpy."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from common import close, regression

import sparsedsl as sd

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy")
GROUPS = [[0, 1, 2], [2, 3, 4], [4, 5, 6, 7], [1, 7, 8], [8, 9], [0, 9, 10, 11]]


def latent(x, groups, weights=None):
    """The norm of a cvxpy vector, and its constraints."""
    weights = np.ones(len(groups)) if weights is None else weights
    kept = [(group, cp.Variable(len(group)), d) for group, d in zip(groups, weights, strict=True) if d < np.inf]
    total = sum(np.eye(x.size)[:, group] @ part for group, part, _ in kept)
    return sum(d * cp.norm(part) for _, part, d in kept if d), [total == x]


def minimum(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)


def assert_solves(fit, optimum):
    assert fit.status == "optimal" or fit.plan.solver == "cvxpy"
    assert fit.objective == pytest.approx(optimum, rel=2e-6)
    assert fit.objective - optimum <= fit.gap + 1e-7 * optimum


def test_two_groups_have_a_closed_form():
    penalty = sd.LatentGroupNorm([[0, 1], [1, 2]])
    assert sd.value(penalty, np.array([1.0, 4, -2])) == pytest.approx(np.hypot(4, 1 + 2), rel=1e-14)
    assert sd.value(penalty, np.array([3.0, 4, 0])) == pytest.approx(5, rel=1e-14)
    assert sd.prox(penalty, np.array([3.0, 4, 0.1])).tolist() == [pytest.approx(2.4), pytest.approx(3.2), 0]


@pytest.mark.parametrize("seed", range(20))
def test_value_and_prox(seed):
    rng = np.random.default_rng(seed)
    p = rng.integers(2, 15)
    groups = [rng.choice(p, rng.integers(1, p + 1), replace=False).tolist() for _ in range(rng.integers(1, 25))]
    groups += [groups[0], *([j] for j in range(p))]
    weights = np.sqrt([len(group) for group in groups]) * rng.choice([1, 1.1], len(groups))
    penalty, v = sd.LatentGroupNorm(groups, weights=weights), rng.standard_normal(p) * 10.0 ** rng.integers(-9, 2, p)
    v[0], x = 2.0, cp.Variable(p)
    norm, constraints = latent(x, groups, weights)
    assert sd.value(penalty, v) == pytest.approx(minimum(norm, [*constraints, x == v]), rel=1e-6)
    near = sd.prox(penalty, v, 0.5)
    dual = (v - near) / 0.5
    assert max(np.linalg.norm(dual[group]) / d for group, d in zip(groups, weights, strict=True)) <= 1 + 1e-10
    assert dual @ near == pytest.approx(sd.value(penalty, near), rel=1e-10)


@pytest.mark.parametrize("weights", [None, [1, 0, 2, 1, 1, 1], [1, 1, np.inf, 1, 0.5, 2], [0, np.inf, 1, 1, 1, 1]])
@pytest.mark.parametrize("beside", ["nothing", "l1", "sign", "ridge", "net", "box", "groups", "sum", "latent"])
def test_beside_other_terms(weights, beside):
    X, y = regression(30, 12)
    X = X * np.arange(1, 13)
    loss, w, b = sd.SquaredLoss(X, y, standardize=True), cp.Variable(12), cp.Variable()
    seen = cp.multiply(X.std(axis=0), w)
    norm, constraints = latent(seen, GROUPS, weights)
    ours, limits, (theirs, more) = {
        "nothing": (0, [], (0, [])),
        "l1": (0.1 * sd.L1(loss.coef[1:]), [], (0.1 * cp.norm1(seen[1:]), [])),
        "sign": (sd.NonNegative(), [], (0, [w >= 0])),
        "ridge": (sd.Ridge(), [], (cp.sum_squares(seen) / 2, [])),
        "net": (sd.Ridge() + 0.1 * sd.L1(), [], (cp.sum_squares(seen) / 2 + 0.1 * cp.norm1(seen), [])),
        "box": (sd.Box(-0.1, 0.1), [], (0, [cp.abs(w) <= 0.1])),
        "groups": (0.1 * sd.GroupNorm(6), [], (0.1 * (cp.norm(seen[:6]) + cp.norm(seen[6:])), [])),
        "sum": (0, [loss.coef.sum() == 1], (0, [cp.sum(w) == 1])),
        "latent": (sd.LatentGroupNorm(GROUPS, weights=0.1), [], latent(seen, GROUPS, [0.1] * 6)),
    }[beside]
    objective = loss + 0.2 * sd.LatentGroupNorm(GROUPS, weights=weights) + ours
    fit = sd.solve(objective, limits)
    assert_solves(fit, minimum(cp.sum_squares(X @ w + b - y) / 60 + 0.2 * norm + theirs, constraints + more))
    at_point = sd.value(objective, {loss.coef: fit.coef, loss.intercept: fit.intercept})
    assert -1e-12 <= fit.objective - at_point <= fit.gap + 1e-6 * bool(limits)
    if beside in ("nothing", "l1", "sign", "ridge"):
        assert fit.plan.solver != "cvxpy"
        assert not fit.coef[np.abs(w.value) < 1e-8].any()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_matrices(axis, storage):
    shape = (3, 12) if axis else (12, 3)
    X, Y = regression(25, shape[0], outputs=shape[1:])
    W, b = cp.Variable(shape), cp.Variable((1, shape[1]))
    seen = np.diag(X.std(axis=0)) @ W
    norms = [latent(seen[i] if axis else seen[:, i], GROUPS) for i in range(3)]
    reference = cp.sum_squares(X @ W + np.ones((25, 1)) @ b - Y) / 50 + 0.3 * sum(norm for norm, _ in norms)
    fit = sd.solve(sd.SquaredLoss(storage(X), Y, standardize=True) + 0.3 * sd.LatentGroupNorm(GROUPS, axis=axis))
    assert_solves(fit, minimum(reference, [own[0] for _, own in norms]))
    assert fit.plan.solver == "coordinate"
    assert fit.verify().ok


def test_on_an_affine_expression():
    X, y = regression(30, 13)
    ours, w = sd.Variable(13), cp.Variable(13)
    norm, constraints = latent(cp.diff(w) - 0.1, GROUPS)
    fit = sd.solve(sd.SquaredLoss(X @ ours, y) + 0.3 * sd.LatentGroupNorm(GROUPS, sd.diff(ours) - 0.1))
    assert_solves(fit, minimum(cp.sum_squares(X @ w - y) / 60 + 0.3 * norm, constraints))


def test_a_tree_gives_each_node_its_descendants():
    v, tree = np.array([3.0, -1, 2]), nx.DiGraph([(0, 1), (1, 2)])
    listed = sd.LatentGroupNorm([[0, 1, 2], [1, 2], [2]], weights="sqrt_size")
    close(sd.prox(sd.LatentGroupNorm(tree, weights="sqrt_size"), v), sd.prox(listed, v), 1e-12)


def test_a_warm_start_at_the_answer_takes_no_step():
    X, y = regression(30, 12)
    lam = sd.Parameter("lam", 0.1)
    problem = sd.Problem(sd.LogisticLoss(X, y > 1, standardize=True) + lam * sd.LatentGroupNorm(GROUPS))
    assert "unfold latent groups" in repr(problem.plan)
    assert problem.solve(warm_start=problem.solve(tol=1e-12)).iterations == 0


def test_a_variable_in_no_group_is_an_error():
    with pytest.raises(sd.ModelError, match="in none: 2"):
        sd.value(sd.LatentGroupNorm([[0, 1]]), np.ones(3))
