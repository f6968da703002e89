"""Each rule of docs/reference/conversions.md, against scikit-learn live and the answers that peers/record.* store."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from common import close
from sklearn import linear_model as lm

import sparsedsl as sd

PEERS = Path(__file__).parent / "peers"
DATA = np.loadtxt(PEERS / "data.csv", delimiter=",", skiprows=1)
X, Y, y, label, kind, weight = DATA[:, :6], DATA[:, 6:8], DATA[:, 6], *DATA[:, 8:].T
N = len(X)
GROUPS = np.array([0, 0, 0, 1, 1, 2])
GROUP_WEIGHTS = np.array([1, 0.5, 3])
FACTORS = np.array([1, 2, 0, 1, 3, 0.5])


def net(lam, alpha, weights=1, ridge_divisor=1):
    return lam * (alpha * sd.L1(weights=weights) + (1 - alpha) / ridge_divisor * sd.Ridge(weights=weights))


def glmnet():
    squared = sd.SquaredLoss(X, y, standardize=True)
    return {
        "lasso": squared + 0.2 * sd.L1(),
        "weighted_rows": sd.SquaredLoss(X, y, standardize=True, sample_weight=weight) + 0.2 * sd.L1(),
        "unstandardised": sd.SquaredLoss(X, y) + 0.2 * sd.L1(),
        "elastic_net": squared + net(0.2, 0.4, ridge_divisor=y.std()),
        "penalty_factor": squared + net(0.2, 0.4, FACTORS / FACTORS.mean(), y.std()),
        "binomial": sd.LogisticLoss(X, label, standardize=True) + net(0.05, 0.4),
        "multinomial": sd.MultinomialLoss(X, kind, standardize=True) + 0.05 * sd.L1(),
        "grouped_multinomial": sd.MultinomialLoss(X, kind, standardize=True) + 0.05 * sd.L21(),
        "mgaussian": sd.SquaredLoss(X, Y, standardize=True) + 0.2 * sd.L21(),
    }


AMOUNT = np.exp(y / 3)
COUNT, TIME = np.floor(AMOUNT), 4 + np.ceil(4 / AMOUNT)


def glmnet_families():
    lasso, options = 0.05 * sd.L1(), {"standardize": True}
    return {
        "poisson": sd.PoissonLoss(X, COUNT, **options) + lasso,
        "gamma": sd.GammaLoss(X, AMOUNT, **options) + lasso,
        "tweedie": sd.TweedieLoss(X, COUNT, power=1.3, **options) + net(0.05, 0.4),
        "negative_binomial": sd.NegativeBinomialLoss(X, COUNT, theta=2, **options) + lasso,
        "trials": sd.LogisticLoss(X, kind % 3, trials=2, **options) + lasso,
        "cox": sd.CoxLoss(X, TIME, kind > 0, entry=TIME - 3.5, strata=label, ties="efron", **options) + lasso,
    }


def glum():
    return {
        "gamma": sd.GammaLoss(X, AMOUNT) + net(0.05, 0.4),
        "tweedie": sd.TweedieLoss(X, COUNT, power=1.3, standardize=True) + net(0.05, 0.4),
        "negative_binomial": sd.NegativeBinomialLoss(X, COUNT, theta=2) + net(0.05, 0.4),
    }


def adelie():
    by_size, weighted = (
        sd.GroupNorm(GROUPS, weights="sqrt_size", joint=True),
        sd.GroupNorm(GROUPS, weights=GROUP_WEIGHTS),
    )
    return {
        "group_lasso": sd.SquaredLoss(X, y) + 0.2 * by_size,
        "elastic_net": sd.SquaredLoss(X, y) + 0.2 * (0.4 * weighted + 0.6 * sd.Ridge(weights=GROUP_WEIGHTS[GROUPS])),
        "binomial": sd.LogisticLoss(X, label) + 0.03 * by_size,
        "multigaussian": sd.SquaredLoss(X, Y) + 2**1.5 * 0.1 * by_size,
        "multinomial": sd.MultinomialLoss(X, kind) + 3**1.5 * 0.01 * sd.L21(),
    }


def skglm():
    sparse_group = sd.GroupNorm(GROUPS, weights=GROUP_WEIGHTS) + sd.L1(weights=0.5)
    return {
        "weighted_lasso": sd.SquaredLoss(X, y) + 0.2 * sd.L1(weights=FACTORS),
        "elastic_net": sd.SquaredLoss(X, y) + net(0.2, 0.4),
        "group_lasso": sd.SquaredLoss(X, y) + 0.2 * sd.GroupNorm(GROUPS),
        "sparse_group": sd.SquaredLoss(X, y, intercept=False) + 0.1 * sparse_group,
        "logistic": sd.LogisticLoss(X, label) + 0.05 * sd.L1(),
        "multi_task": sd.SquaredLoss(X, Y) + 0.2 * sd.L21(),
    }


def spams():
    squared, tree = sd.SquaredLoss(X, y, intercept=False), nx.path_graph(3, nx.DiGraph)
    nx.set_node_attributes(tree, {0: [0, 1, 2], 1: [3, 4], 2: [5]}, "members")
    return {
        "elastic_net": squared + (8 * sd.L1() + 4 * sd.Ridge()) / N,
        "sparse_group": squared + (8 * sd.GroupNorm(2) + 4 * sd.L1()) / N,
        "tree_l2": squared + 8 / N * sd.GroupNorm(tree, weights=GROUP_WEIGHTS),
        "tree_linf": squared + 8 / N * sd.GroupNorm(tree, weights=GROUP_WEIGHTS, ord=np.inf),
        "logistic": sd.LogisticLoss(X, label, intercept=False) + 0.05 * sd.L1(),
    }


def stored(peer):
    return json.loads((PEERS / f"{peer}.json").read_text())["answers"]


@pytest.mark.parametrize(
    "peer, case",
    [(peer, case) for peer in (glmnet, glmnet_families, glum, adelie, skglm, spams) for case in stored(peer.__name__)],
)
def test_a_stored_answer(peer, case):
    expected = stored(peer.__name__)[case]
    assert np.any(expected)
    close(sd.solve(peer()[case], tol=1e-12).coef, expected, 1e-4)


@pytest.mark.parametrize(
    "case, loss, target, lam, weights",
    [
        ("group_lasso", sd.SquaredLoss, y, 0.2, None),
        ("multiplier", sd.SquaredLoss, y, 0.2, GROUP_WEIGHTS),
        ("binomial", sd.LogisticLoss, label, 0.03, None),
    ],
)
def test_grpreg_orthonormalises_each_group(case, loss, target, lam, weights):
    fit = sd.solve(loss(X, target) + lam * sd.GroupNorm(GROUPS, weights=weights, orthonormalize=True), tol=1e-12)
    close(fit.coef, stored("grpreg")[case], 2e-5)


TIGHT = {"tol": 1e-12, "max_iter": 100_000}
MIXED = {"penalty": "elasticnet"} if lm.LogisticRegression().l1_ratio is None else {}  # before scikit-learn 1.8


@pytest.mark.parametrize(
    "estimator, loss, target, penalty",
    [
        (lm.Lasso(0.2, **TIGHT), sd.SquaredLoss, y, 0.2 * sd.L1()),
        (lm.ElasticNet(0.2, l1_ratio=0.4, **TIGHT), sd.SquaredLoss, y, net(0.2, 0.4)),
        (lm.MultiTaskLasso(0.2, **TIGHT), sd.SquaredLoss, Y, 0.2 * sd.L21()),
        (lm.Ridge(5.0), sd.SquaredLoss, y, 5 / weight.sum() * sd.Ridge()),
        *[
            (
                lm.LogisticRegression(C=0.5, l1_ratio=0.4, solver="saga", random_state=0, **TIGHT, **MIXED),
                loss,
                target,
                net(1 / (0.5 * weight.sum()), 0.4),
            )
            for loss, target in [(sd.LogisticLoss, label), (sd.MultinomialLoss, kind)]
        ],
    ],
)
def test_scikit_learn(estimator, loss, target, penalty):
    weights = {} if isinstance(estimator, lm.MultiTaskLasso) else {"sample_weight": weight}
    fit = sd.solve(loss(X, target, **weights) + penalty, tol=1e-12)
    close(fit.coef, estimator.fit(X, target, **weights).coef_.T.squeeze(), 2e-5)
