"""Orthonormalised groups, against their contributions written out in cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from common import close, same_optimum
from matplotlib.figure import Figure
from tables import dummies, patients

import sparsedsl as sd

LAM = sd.Parameter("lam")
TABLE = patients().assign(square=lambda t: t["age"] ** 2, ward=lambda t: t["ward"].astype(str))
X, Y = dummies(TABLE, ["age", "square", "dose", "site", "diet", "ward"]).to_numpy(), TABLE["y"].to_numpy()
GROUPS = {"age": [0, 1], "dose": [2], "site": [3, 4, 5], "diet": [6, 7], "ward": [8, 9, 10, 11]}
WEIGHTS = np.arange(150) % 3 / 2
PENALTY = sd.GroupNorm(GROUPS, orthonormalize=True)


def by_hand(X, groups, level, intercept=True):
    shares, w, b = WEIGHTS / WEIGHTS.sum(), cp.Variable(X.shape[1]), cp.Variable() if intercept else 0
    sizes = np.abs(X).max(axis=0)
    centred = np.sqrt(shares)[:, None] * (X - shares @ X) / sizes
    norms = [np.sqrt(np.linalg.matrix_rank(centred[:, g], 1e-9)) * cp.norm(centred[:, g] @ w[g]) for g in groups]
    return shares @ cp.square(X / sizes @ w + b - Y) / 2 + level * sum(norms), w / sizes


@pytest.mark.parametrize("form", [np.array, sp.csc_array])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"intercept": False}, {"unpenalized": [3, 4, 5]}])
def test_the_optimum_has_exact_zeros_and_the_least_norm(form, options):
    loss = sd.SquaredLoss(form(X), Y, sample_weight=WEIGHTS, **options)
    groups = [own for name, own in GROUPS.items() if name != "site" or "unpenalized" not in options]
    fit = sd.solve(loss + 0.12 * PENALTY, tol=1e-9)
    same_optimum(fit, by_hand(X, groups, 0.12, "intercept" not in options)[0])
    assert fit.verify().ok
    if "intercept" not in options:
        assert sd.value(loss + 0.12 * PENALTY, {"coef": fit.coef, "intercept": fit.intercept}) == pytest.approx(
            fit.objective
        )
        assert not fit.coef[[2, 8, 9, 10, 11]].any() and fit.plan.solver == "coordinate"
        assert sd.solve(loss + 0.12 * PENALTY, warm_start=fit).iterations == 0
    if not options:
        close(np.cov(X.T, aweights=WEIGHTS).diagonal()[3:6] @ fit.coef[3:6], 0, 1e-12)
        assert fit.active_groups == ["age", "site", "diet"] and list(fit.groups()["size"]) == [2, 1, 3, 2, 4]
        assert fit.refit().support == fit.support and fit.plot(Figure().subplots()).get_legend()
        close(pickle.loads(pickle.dumps(sd.Problem(loss + 0.12 * PENALTY))).solve(tol=1e-9).coef, fit.coef)


@pytest.mark.parametrize("form", [np.array, sp.csc_array])
def test_the_coding_does_not_matter(form):
    columns = np.delete(X, [3, 6, 8], axis=1)
    columns[:, :2] = columns[:, :2] @ [[1, 2], [0.01, -0.03]] + 7
    other = sd.SquaredLoss(form(columns), Y) + LAM * sd.GroupNorm([0, 0, 1, 2, 2, 3, 4, 4, 4], orthonormalize=True)
    ours, theirs = (sd.path(own, LAM, num=5, tol=1e-11) for own in (sd.SquaredLoss(X, Y) + LAM * PENALTY, other))
    close(ours.values, theirs.values)
    close(ours[3].predict(X), theirs[3].predict(columns), 1e-4)
    close(ours.degrees_of_freedom[1:], theirs.degrees_of_freedom[1:], 1e-3)


@pytest.mark.parametrize("form", [np.array, sp.csc_array])
def test_each_fold_is_orthonormalised_anew_even_where_it_lacks_a_level(form):
    train = (X[:, 5] == 0) & (np.arange(150) < 110)
    result = sd.cross_validate(
        sd.SquaredLoss(form(X), Y) + LAM * PENALTY, LAM, cv=[(train, ~train)], values=[0.05], tol=1e-12
    )
    alone = sd.solve(sd.SquaredLoss(X[train], Y[train]) + 0.05 * PENALTY, tol=1e-12)
    close(result.predictions[~train], alone.predict(X[~train]), 1e-4)
    assert alone.coef[5] == 0 != alone.coef[4]


@pytest.mark.parametrize("other, cost", [(sd.Ridge(), lambda w: cp.sum_squares(w) / 2), (sd.L1(), cp.norm1)])
def test_beside_another_penalty(other, cost):
    fit = sd.solve(sd.SquaredLoss(X, Y, sample_weight=WEIGHTS) + 0.12 * PENALTY + 0.01 * other)
    total, w = by_hand(X, GROUPS.values(), 0.12)
    same_optimum(fit, total + 0.01 * cost(w))
    assert not {"dose", "ward"} & set(fit.active_groups)


def test_overlapping_groups_and_given_weights():
    groups = [[0, 1, 2], [2, 3, 4, 5], [6, 7]]
    fit = sd.solve(sd.SquaredLoss(X, Y, sample_weight=WEIGHTS) + 0.1 * sd.GroupNorm(groups, orthonormalize=True))
    same_optimum(fit, by_hand(X, groups, 0.1)[0])
    fit = sd.solve(
        sd.SquaredLoss(X, Y) + 0.1 * sd.GroupNorm(GROUPS, weights={"site": np.inf, "ward": 0}, orthonormalize=True)
    )
    assert not fit.coef[3:6].any() and fit.coef[8:].all() and fit.plan.solver == "coordinate"


def test_several_outputs_and_concave_wrappers():
    both = sd.solve(
        sd.SquaredLoss(X, np.c_[Y, Y]) + 0.1 * np.sqrt(2) * sd.GroupNorm(GROUPS, joint=True, orthonormalize=True),
        tol=1e-11,
    )
    close(both.coef[:, 1], sd.solve(sd.SquaredLoss(X, Y) + 0.1 * PENALTY, tol=1e-11).coef, 1e-4)
    fit = sd.path(
        sd.SquaredLoss(X, Y) + sd.MCP(LAM * sd.GroupNorm({"site": [3, 4, 5]}, orthonormalize=True)),
        LAM,
        values=[1, 0.05],
        tol=1e-11,
    )[1]
    basis = np.c_[np.ones(150), X / np.abs(X).max(axis=0)]
    close(fit.predict(X), basis @ np.linalg.lstsq(basis, Y)[0], 1e-4)  # MCP leaves a large group unshrunk


def test_it_needs_a_data_matrix():
    with pytest.raises(sd.ModelError, match="needs the columns"):
        sd.solve(sd.SquaredLoss(None, Y[:12]) + PENALTY)
    with pytest.raises(sd.ModelError, match="2-norms"):
        sd.GroupNorm(GROUPS, ord=1, orthonormalize=True)
