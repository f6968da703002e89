"""Relatedness, the augmented loss and the top-k errors, against formulas written out here."""

import pickle
from functools import partial

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close
from scipy.optimize import minimize
from sklearn.metrics import top_k_accuracy_score

import sparsedsl as sd
from sparsedsl.metrics import hierarchical_error, top_k_error
from sparsedsl.sklearn import SparseClassifier

TREE = nx.DiGraph({"all": ["pet", "oak"], "pet": ["dog", "cat"]})
CLASSES = np.array(["cat", "dog", "oak"])
S = sd.semantic_relatedness(TREE, 4)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 4))
CODES = (X[:, :2] @ [[1.5, 1, -2], [1, -1, 0]] + RNG.gumbel(size=(60, 3))).argmax(axis=1)
Y = CLASSES[CODES]
LOSS = sd.AugmentedMultinomialLoss(X, Y, S)


def row_losses(z, related=S, codes=CODES):
    return -np.log((related[codes] * np.exp(z)).sum(axis=1) / (np.exp(z) @ related.sum(axis=0)))


def test_relatedness_by_hand():
    shares = np.array([[1, 2 / 3, 1 / 3], [2 / 3, 1, 1 / 3], [1 / 3, 1 / 3, 1]])
    close(S, np.exp(-4 * (1 - shares)), 1e-15)
    close(sd.semantic_relatedness(TREE, np.inf), np.eye(3), 0)
    by_position = sd.taxonomy_tree([["all"], ["all", "pet"], ["all", "pet"]])
    close(sd.semantic_relatedness(by_position, 4), S[::-1, ::-1], 1e-15)
    holding = nx.DiGraph([("all", "pet")])
    nx.set_node_attributes(holding, {"all": ["oak"], "pet": ["dog", "cat"]}, "members")
    close(sd.semantic_relatedness(holding, 4), S, 1e-15)
    close(sd.semantic_relatedness(nx.DiGraph({"a": [0, 1], "b": [2]}), 1)[0], np.exp([0, -0.5, -1]), 1e-15)


def test_the_value_for_any_matrix_and_weights():
    related, weights, coef = RNG.random((3, 3)) * [[1, 0, 1], [1, 1, 1], [0, 1, 1]], RNG.random(60), X[:4, :3]
    loss = sd.AugmentedMultinomialLoss(X, Y, related, sample_weight=weights)
    assert sd.value(loss, coef) == pytest.approx(np.average(row_losses(X @ coef, related), weights=weights))
    assert np.isfinite(sd.value(loss, 1e4 * coef))


def test_the_identity_gives_the_multinomial_fit():
    penalty = 0.02 * sd.GroupNorm(TREE, axis=1)
    plain = sd.solve(sd.MultinomialLoss(X, Y) + penalty, tol=1e-10)
    fit = sd.solve(sd.AugmentedMultinomialLoss(X, Y, np.eye(3)) + penalty, tol=1e-10)
    close(np.r_[fit.coef.ravel(), fit.intercept], np.r_[plain.coef.ravel(), plain.intercept], 1e-5)
    close(fit.predict_proba(X), plain.predict_proba(X), 1e-5)
    assert fit.status == "stationary" and fit.objective - plain.objective <= fit.gap < 1e-9


def test_a_smooth_model_reaches_the_point_of_bfgs():
    def objective(flat):
        return row_losses(X @ flat[3:].reshape(4, 3) + flat[:3]).mean() + 0.01 * flat[3:] @ flat[3:]

    fit, peer = sd.solve(LOSS + 0.02 * sd.Ridge(), tol=1e-11), minimize(objective, np.zeros(15), tol=1e-7)
    close(fit.coef.ravel(), peer.x[3:], 1e-4)
    assert fit.objective == pytest.approx(peer.fun, rel=1e-9) and fit.intercept.sum() == pytest.approx(0)


class Own(sd.Penalty):
    def value(self, x):
        return np.abs(x).sum()

    def prox(self, v, step):
        return v - np.clip(v, -step, step)


def tree_norm(W):
    return cp.sum(cp.abs(W)) + cp.sum(cp.norm(W[:, :2], axis=1)) + cp.sum(cp.norm(W, axis=1))


@pytest.mark.parametrize(
    ("penalty", "constraints", "solver", "written"),
    [
        (sd.GroupNorm(TREE, axis=1), [], "auto", lambda W: (tree_norm(W), [])),
        (sd.GroupNorm(TREE, axis=1), [], "splitting", lambda W: (tree_norm(W), [])),
        (Own(), [], "auto", lambda W: (cp.sum(cp.abs(W)), [])),
        (sd.Ridge(), [], "cvxpy", lambda W: (cp.sum_squares(W) / 2, [])),
        (sd.L1() + sd.Fused(), [], "auto", lambda W: (cp.sum(cp.abs(W)) + cp.sum(cp.abs(cp.diff(W))), [])),
        (0 * sd.L1(), [sd.L1() <= 3], "auto", lambda W: (0, [cp.sum(cp.abs(W)) <= 3])),
        (sd.L1(), [LOSS.coef[0, 0] == 2], "auto", lambda W: (cp.sum(cp.abs(W)), [W[0, 0] == 2])),
    ],
)
def test_it_descends_to_where_cvxpy_cannot_improve_the_majoriser(penalty, constraints, solver, written):
    fit = sd.solve(LOSS + 0.02 * penalty, constraints, solver=solver)
    assert (fit.status, fit.gap) == ("stationary", np.inf) and fit.violation <= 1e-6
    z0, W, b = fit.decision_function(X), cp.Variable((4, 3)), cp.Variable((1, 3))
    credit, z, (cost, limits) = S[CODES] * np.exp(z0), X @ W + np.ones((60, 1)) @ b, written(W)
    tangent = np.log(credit.sum(axis=1)).sum() + cp.sum(cp.multiply(credit / credit.sum(axis=1)[:, None], z - z0))
    bound = (cp.sum(cp.log_sum_exp(z + np.tile(np.log(S.sum(axis=0)), (60, 1)), axis=1)) - tangent) / 60 + 0.02 * cost
    assert cp.Problem(cp.Minimize(bound), limits).solve(cp.CLARABEL) == pytest.approx(fit.objective, rel=2e-6)
    W.value = fit.coef
    assert row_losses(z0).mean() + 0.02 * (cp.Constant(0) + cost).value == pytest.approx(fit.objective, rel=1e-9)
    objectives = [record["objective"] for record in fit.history]
    assert (np.diff(objectives) <= 0).all() and objectives[-1] < objectives[0]


def test_it_starts_from_the_multinomial_solution_or_the_warm_start():
    penalty = 0.02 * sd.L1()
    plain, fit = sd.solve(sd.MultinomialLoss(X, Y) + penalty), sd.solve(LOSS + penalty)
    first = row_losses(plain.decision_function(X)).mean() + 0.02 * np.abs(plain.coef).sum()
    assert fit.history[0]["objective"] == pytest.approx(first, rel=1e-6) and (fit.coef == 0).any()
    again = sd.solve(LOSS + penalty, warm_start=fit)
    assert again.objective <= fit.objective and again.iterations < fit.iterations / 3
    assert "majoris" in repr(sd.explain(LOSS + penalty))
    assert (pickle.loads(pickle.dumps(fit)).predict(X) == CLASSES[fit.decision_function(X).argmax(axis=1)]).all()


def test_limits_and_callbacks():
    with pytest.warns(sd.ConvergenceWarning, match="max_iter"):
        assert sd.solve(LOSS + 0.02 * sd.L1(), max_iter=5).iterations <= 5
    fit = sd.solve(LOSS + 0.02 * sd.L1(), callback=lambda fit: len(fit.history) == 3)
    assert (fit.status, len(fit.history)) == ("interrupted", 3)


def test_labels_and_data_in_any_order_and_form():
    expected, order = sd.solve(LOSS + 0.02 * sd.L1(), tol=1e-10), RNG.permutation(60)
    frame = pd.DataFrame(S, CLASSES, CLASSES).iloc[[2, 0, 1], [1, 2, 0]]
    fit = sd.solve(sd.AugmentedMultinomialLoss(sp.csr_array(X[order]), Y[order], frame) + 0.02 * sd.L1(), tol=1e-10)
    close(fit.coef, expected.coef, 1e-4)
    reverse = pd.DataFrame(S, [30, 20, 10], [30, 20, 10])
    fit = sd.solve(sd.AugmentedMultinomialLoss(X, 30 - 10 * CODES, reverse) + 0.02 * sd.L1(), tol=1e-10)
    close(fit.coef[:, ::-1], expected.coef, 1e-4)
    model = SparseClassifier(alpha=0.02, loss=partial(sd.AugmentedMultinomialLoss, relatedness=S), tol=1e-10)
    close(model.fit(X, Y).coef_.T, expected.coef, 1e-4)


def test_paths_and_folds_agree_with_lone_solves():
    lam, values, train, test = sd.Parameter("lam"), [0.01, 0.3, 0.04], np.arange(40), np.arange(40, 60)
    objective = LOSS + lam * sd.L1()
    for fit, value in zip(sd.path(objective, lam, values=values), values, strict=True):
        assert fit.status == "stationary"
        assert fit.objective == pytest.approx(sd.solve(objective, params={lam: value}).objective, rel=1e-6)
    result = sd.cross_validate(objective, lam, values=values, cv=[(train, test)], tol=1e-9)
    alone = sd.solve(sd.AugmentedMultinomialLoss(X[train], Y[train], S) + 0.04 * sd.L1(), tol=1e-9)
    assert result.losses[0, 2] == pytest.approx(row_losses(alone.decision_function(X))[test].mean(), rel=1e-4)
    assert not result.unconverged


def test_it_shares_a_model_with_a_convex_loss():
    other = sd.SquaredLoss(X, X[:, 0])
    fit = sd.solve(2 * LOSS + 0.04 * sd.L1(LOSS.coef) + other + 0.1 * sd.L1(other.coef), tol=1e-9)
    parts = 2 * sd.solve(LOSS + 0.02 * sd.L1()).objective + sd.solve(other + 0.1 * sd.L1()).objective
    assert fit.status == "stationary" and fit.objective == pytest.approx(parts, rel=1e-6)


LAM = sd.Parameter("lam", 0.1)
MODEL = LOSS + LAM * sd.L1()


@pytest.mark.parametrize(
    "call",
    [
        lambda: sd.solve(MODEL).verify(),
        lambda: sd.Problem(MODEL).to_cvxpy(),
        lambda: sd.certify(MODEL, np.zeros((4, 3))),
        lambda: sd.cross_check(MODEL),
        lambda: sd.lambda_max(MODEL, LAM),
        lambda: sd.path(MODEL, LAM),
        lambda: sd.path(MODEL, LAM, values=[0.1]).select("bic"),
        lambda: sd.solve(sd.L1(), [LOSS <= 1]),
    ],
)
def test_what_needs_convexity_refuses(call):
    with pytest.raises(sd.ModelError, match="AugmentedMultinomialLoss is not convex"):
        call()


def test_errors_by_hand():
    y, scores = ["cat", "cat", "oak", "dog"], np.array([[3, 2, 1], [2, 3, 1], [3, 1, 2], [2, 1, 3]])
    assert [top_k_error(y, scores, k) for k in (1, 2, 3)] == [3 / 4, 1 / 4, 0]
    assert [hierarchical_error(y, scores, TREE, k) for k in (1, 2, 3)] == [(0 + 1 + 2 + 2) / 4, 1 / 4, 0]
    assert hierarchical_error(y, scores, TREE, sample_weight=[0, 3, 1, 0]) == 5 / 4
    by_position = sd.taxonomy_tree([["pet"], ["pet"], ["tree"]])  # a forest, whose trees meet at height 2
    for tree in (TREE, by_position):
        assert hierarchical_error(y, scores[:, ::-1], tree, classes=CLASSES[::-1]) == 5 / 4
        assert hierarchical_error(y, pd.DataFrame(scores, columns=CLASSES).iloc[:, [1, 2, 0]], tree) == 5 / 4
    assert top_k_error(["dog"], [[1, 1, 1]], classes=CLASSES) == 1


def test_errors_on_random_trees():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        tree = nx.DiGraph((int(rng.integers(node)), node) for node in range(1, 25))
        leaves = np.array(sorted(node for node in tree if not tree.out_degree(node)))
        y, scores = rng.choice(leaves, 20), rng.random((20, len(leaves)))
        heights = {node: max(nx.shortest_path_length(tree, node).values()) for node in tree}
        costs = [
            min(heights[nx.lowest_common_ancestor(tree, label, guess)] for guess in leaves[np.argsort(-row)[:2]])
            for label, row in zip(y, scores, strict=True)
        ]
        assert hierarchical_error(y, scores, tree, 2, classes=leaves) == pytest.approx(np.mean(costs))
        accuracy = top_k_accuracy_score(y, scores, k=2, labels=leaves)
        assert top_k_error(y, scores, 2, classes=leaves) == pytest.approx(1 - accuracy)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sd.semantic_relatedness(TREE, -1), "kappa must"),
        (lambda: sd.semantic_relatedness([[0, 1]], 1), "networkx DiGraph"),
        (lambda: sd.semantic_relatedness(nx.Graph(TREE), 1), "directed"),
        (lambda: sd.semantic_relatedness(nx.DiGraph([*TREE.edges, ("all", "cat")]), 1), "several parents: 'cat'"),
        (lambda: sd.semantic_relatedness(nx.DiGraph({"all": [0, "cat"]}), 1), "one sortable type"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, np.eye(4)), "y has 3 classes"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, TREE), "semantic_relatedness"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, S - 0.1), "not be negative"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, 1 - np.eye(3)), "diagonal"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, S * np.nan), "holds nan"),
        (lambda: sd.AugmentedMultinomialLoss(X, Y, pd.DataFrame(S, columns=list("abc"))), "lacks the classes"),
        (lambda: top_k_error(Y, X[:, :3], 4), "k must"),
        (lambda: top_k_error(Y, X[:, 0]), "one score for each"),
        (lambda: top_k_error(Y, X), "Pass classes="),
        (lambda: top_k_error(Y, X[:, :3] * np.nan), "NaN"),
        (lambda: top_k_error(Y, X[:, :3], classes=[0, 1, 2]), "not among the classes"),
        (lambda: top_k_error(Y, X[:, :3], sample_weight=[1]), "sample_weight"),
        (lambda: hierarchical_error(CODES, X[:, :3], TREE), "no leaf"),
    ],
)
def test_mistakes(call, words):
    with pytest.raises(sd.ModelError, match=words):
        call()
