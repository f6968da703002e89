"""`unpenalized=`, against the penalty written out on the other columns."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from common import close, regression, same_optimum
from tables import dummies, patients

import sparsedsl as sd

X, Y = regression(40, 6)
KEPT = [0, 1, 3, 4]
LAM = sd.Parameter("lam")


class Lasso(sd.Penalty):
    is_norm = True

    def value(self, x):
        return np.arange(1, 7) @ np.abs(x)

    def prox(self, v, step):
        return np.sign(v) * np.maximum(np.abs(v) - step * np.arange(1, 7), 0)

    def to_cvxpy(self, x):
        return np.arange(1, 7) @ cp.abs(x)


def _latent(w):
    share = cp.Variable()
    return np.sqrt(2) * cp.norm(cp.hstack([w[0], share])) + np.sqrt(3) * cp.norm(cp.hstack([w[1] - share, w[3], w[4]]))


@pytest.mark.parametrize(
    "penalty, by_hand",
    [
        (
            sd.L1(weights=[1, 2, np.inf, 1, 1, 1]) + sd.Ridge(),
            lambda w: [1, 2, 1, 1] @ cp.abs(w[KEPT]) + cp.sum_squares(w[KEPT]) / 2,
        ),
        (
            sd.GroupNorm([0, 0, 0, 1, 1, 2], weights="sqrt_size"),
            lambda w: np.sqrt(2) * (cp.norm(w[:2]) + cp.norm(w[3:5])),
        ),
        (
            sd.GroupNorm(nx.DiGraph([(2, 0), (2, 1), (1, 5), (3, 4)])),
            lambda w: cp.norm(w[:2]) + cp.norm1(w[[0, 1, 4]]) + cp.norm(w[3:5]),
        ),
        (sd.Norm(2), lambda w: cp.norm(w[KEPT])),
        (sd.LatentGroupNorm([[0, 1, 2], [1, 3, 4]], weights="sqrt_size"), _latent),
        (sd.ExclusiveLasso(3), lambda w: (cp.norm1(w[:2]) ** 2 + cp.norm1(w[3:5]) ** 2) / 2),
        (sd.Fused(), lambda w: cp.abs(w[0] - w[1]) + cp.abs(w[3] - w[4])),
        (sd.Laplacian([(0, 2), (0, 4)]), lambda w: (w[0] - w[4]) ** 2 / 2),
        (sd.SortedL1([4, 3, 2, 1]), lambda w: cp.dotsort(cp.abs(w[KEPT]), np.array([4, 3, 2, 1]))),
        (Lasso(), lambda w: [1, 2, 4, 5] @ cp.abs(w[KEPT])),
    ],
)
def test_they_leave_every_group_and_edge(penalty, by_hand):
    fit, w, b = sd.solve(sd.SquaredLoss(X, Y, unpenalized=[2, 5]) + 0.2 * penalty), cp.Variable(6), cp.Variable()
    same_optimum(fit, cp.sum_squares(X @ w + b - Y) / 80 + 0.2 * by_hand(w))
    assert fit.verify().ok


@pytest.mark.parametrize("penalty", [sd.L1(), Lasso(), sd.MCP(sd.L1())])
def test_a_large_level_leaves_only_them(penalty):
    loss = sd.SquaredLoss(X, Y, feature_names=list("abcdef"), unpenalized=["c", "f"])
    assert sd.solve(loss + (sd.MCP(50 * sd.L1()) if isinstance(penalty, sd.MCP) else 50 * penalty)).support == [
        "c",
        "f",
    ]


def test_sets_and_penalties_with_an_expression_still_bind():
    loss = sd.SquaredLoss(X, Y, unpenalized=np.arange(6) == 2)
    assert sd.solve(loss + 50 * sd.L1() + sd.Box(-1e-3, 1e-3)).coef[2] in (-1e-3, 1e-3)
    assert not sd.solve(loss + 50 * sd.L1(loss.coef)).support
    assert len(sd.solve(sd.SquaredLoss(X, Y, unpenalized=5), [sd.L0() <= 2]).support) == 3


@pytest.mark.parametrize("penalty", [sd.NuclearNorm(), sd.L21(), sd.GroupNorm([[0, 1], [2]], axis=1)])
def test_whole_rows_of_a_matrix(penalty):
    X, Y = regression(40, 6, outputs=(3,))
    loss = sd.SquaredLoss(X, Y, unpenalized=[2, 5])
    W = np.random.default_rng(0).standard_normal((6, 3))
    assert sd.value(loss + penalty, W) == pytest.approx(sd.value(loss, W) + sd.value(penalty, W[KEPT]))


def test_factors_with_all_their_levels_are_proven_in_the_loop():
    table = patients()
    full = sd.PoissonLoss.from_formula("visits ~ age + dose + site + diet", table, unpenalized=["site", "diet"])
    X = dummies(table, ["age", "dose", "site", "diet"], drop_first=True)
    reduced = sd.PoissonLoss(X, table["visits"], standardize=True, unpenalized=list(X)[2:])
    ours, theirs = (sd.path(own + LAM * sd.L1(), LAM, num=5, tol=1e-11) for own in (full, reduced))
    close(ours[3].predict(table), theirs[3].predict(X), 1e-4)
    close(ours.coefs[:, 2:5] @ full.scale[2:5] ** 2, 0, 1e-12)  # no level is favoured
    assert all(fit.status == "optimal" and len(fit.history) == 1 for fit in ours)
