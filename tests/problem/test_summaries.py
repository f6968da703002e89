"""A fit's groups, segments and refit."""

import pickle

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from common import X4, Y4, close, regression

import sparsedsl as sd

STEPS = np.array([0.0, 0.2, 5, 5.2, 0.1, -0.1])


def denoised(y, penalty, constraints=()):
    return sd.solve(sd.SquaredLoss(None, y) + penalty, constraints, tol=1e-10)


def least_squares(X, y, basis):
    """The coefficients of a fit with an intercept, within the span of the basis."""
    return basis @ np.linalg.lstsq(np.c_[X @ basis, np.ones(len(X))], y)[0][:-1]


def test_groups_are_listed_as_given():
    penalty = sd.GroupNorm({"b": [2, 3], "a": [0, 1], "c": [4]}, weights=[1, 2, np.inf])
    table = denoised([3.0, 4, 0.3, 0.4, 7], penalty).groups()
    assert table.columns.tolist() == ["name", "size", "weight", "norm"]
    assert table.iloc[:, :3].to_numpy().tolist() == [["b", 2, 1], ["a", 2, 2], ["c", 1, np.inf]]
    close(table["norm"], [0, 3, 0])


def test_a_tree_has_a_row_for_each_node():
    table = denoised([3.0, 4], 0 * sd.GroupNorm(nx.DiGraph([("all", 0), ("all", 1)]))).groups()
    assert table.to_numpy().tolist() == [["all", 2, 1, 5], [0, 1, 1, 3], [1, 1, 1, 4]]


def test_latent_groups_report_their_parts():
    fit = denoised([3.0, 4, 0], sd.LatentGroupNorm({"left": [0, 1], "right": [1, 2]}))
    assert fit.active_groups == ["left"]
    close(fit.groups()["norm"], [4, 0])


def test_exclusive_groups_report_their_sums():
    fit = denoised([4.0, 1, 1, 0, 0, 9], sd.ExclusiveLasso({"long": [0, 1, 2], "short": [3, 4]}))
    assert fit.coef.tolist() == [2, 0, 0, 0, 0, 9]
    assert (fit.active_groups, fit.groups()["norm"].tolist()) == (["long"], [2, 0])
    assert "unpenalised: 1 entry" in str(fit.plan) and "ExclusiveLasso" in str(fit.plan)


def test_several_penalties_with_groups():
    pairs, whole = sd.GroupNorm(2), 0.1 * sd.GroupNorm(6)
    fit = denoised(STEPS, pairs + whole + pairs)
    assert (fit.groups(pairs)["size"].tolist(), fit.groups(whole)["size"].tolist()) == ([2, 2, 2], [6])
    for call, message in (
        (fit.groups, "Several penalties"),
        (lambda: fit.groups(sd.GroupNorm(2)), "not a penalty of this model"),
        (fit.segments, "needs Fused"),
        (denoised(STEPS, sd.L1()).groups, "needs a penalty with groups"),
    ):
        with pytest.raises(sd.ModelError, match=message):
            call()


@pytest.mark.parametrize("penalty", [sd.Fused(), sd.TotalVariation(), sd.TrendFilter(0), sd.Fused(nx.path_graph(6))])
def test_segments_and_their_means(penalty):
    fit = denoised(STEPS, 0.5 * penalty)
    assert fit.segments().tolist() == [0, 0, 1, 1, 2, 2]
    refitted = fit.refit(tol=1e-10).coef
    close(refitted, [0.1, 0.1, 5.1, 5.1, 0, 0])
    assert (refitted[::2] == refitted[1::2]).all()


def test_equal_values_that_no_edge_joins_are_separate_segments():
    assert denoised(np.ones(4), sd.Fused(sd.chain_graph(list("aabb")))).segments().tolist() == [0, 0, 1, 1]
    assert denoised(np.ones(3), sd.Fused(nx.empty_graph(3))).segments().tolist() == [0, 1, 2]


def test_segments_of_a_matrix():
    Y = np.array([[0.0, 0.1, 9], [0, 9, 9.1]])
    assert denoised(Y, sd.Fused(axis=1)).segments().tolist() == [[0, 0, 1], [2, 3, 3]]
    assert denoised([[0, 0.1, 9], [0.2, 0, 9.1]], sd.TotalVariation()).segments().tolist() == [[0, 0, 1], [0, 0, 1]]
    assert denoised(np.c_[STEPS, -STEPS], sd.Fused(joint=True)).segments().tolist() == [0, 0, 1, 1, 2, 2]


def test_a_signed_tie_is_kept():
    fit = denoised([3.0, -2, 9], sd.Fused([(0, 1, -2.0), (1, 2, 0.1)]))
    assert fit.segments().tolist() == [0, 0, 1]
    close(fit.refit(tol=1e-10).coef, [2.5, -2.5, 9])


def test_a_cycle_of_odd_sign_keeps_its_nodes_at_zero():
    fit = denoised([1.0, 2, 1, 5], 9 * sd.Fused([(0, 1, 1.0), (1, 2, 1.0), (0, 2, -1.0)]))
    close(fit.refit(tol=1e-10).coef, [0, 0, 0, 5])


def test_a_zero_by_coincidence_is_not_kept():
    close(denoised([-1.0, -1, 3], 2 * sd.Fused()).refit(tol=1e-10).coef, [-1, -1, 3])


def test_the_refitted_lasso_is_least_squares_on_the_support():
    lam = sd.Parameter("lam")
    refitted = sd.solve(sd.SquaredLoss(X4, Y4) + lam * sd.L1() + sd.Ridge(), params={lam: 2}).refit(tol=1e-12)
    close([*refitted.coef, refitted.intercept, refitted.objective], [3, 0, 10, 0.5])
    assert refitted.coef[1] == 0


def test_standardised_ties():
    X, y = regression(40, 8)
    X, loss = (scaled := X * np.arange(1, 9)), sd.SquaredLoss(scaled, y, standardize=True)
    fit = sd.solve(loss + 0.05 * sd.L1() + 0.15 * sd.Fused(), tol=1e-10)
    levels = np.round(fit.coef * X.std(axis=0), 9)
    labels = np.r_[0, np.cumsum(np.diff(levels) != 0)]
    assert fit.segments().tolist() == labels.tolist() and labels[-1] < 7
    basis = (labels[:, None] == np.unique(labels[levels != 0])) / X.std(axis=0)[:, None]
    close(fit.refit(tol=1e-12).coef, least_squares(X, y, basis), 1e-5)


def test_refit_keeps_knots():
    t = np.arange(21.0)
    y = np.abs(t - 10) + 0.01 * np.cos(3 * t)
    fit = denoised(y, 5 * sd.TrendFilter(1))
    knots = 1 + np.flatnonzero(abs(np.diff(fit.coef, 2)) > 1e-5)
    basis = np.c_[np.ones(21), t, np.maximum(t[:, None] - knots, 0)]
    assert len(knots) < 4
    close(fit.refit(tol=1e-10).coef, basis @ np.linalg.lstsq(basis, y)[0], 1e-5)


def test_refit_keeps_clusters_of_magnitudes():
    close(denoised([5.0, -4.5, 0.1], sd.SortedL1([3, 1, 1])).refit(tol=1e-10).coef, [4.75, -4.75, 0])


def test_refit_keeps_sets_and_constraints_and_drops_budgets():
    X, y = regression(30, 8)
    loss = sd.SquaredLoss(X, y, intercept=False)
    fit = sd.solve(loss + 0.1 * sd.L1() + sd.Box(-0.3, 1), [loss.coef[:3].sum() == 0.2, sd.Ridge() <= 0.2])
    w = cp.Variable(8)
    kept = [w >= -0.3, w <= 1, cp.sum(w[:3]) == 0.2, cp.multiply(fit.coef == 0, w) == 0]
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 60), kept).solve("CLARABEL")
    assert fit.refit().objective == pytest.approx(optimum, rel=1e-5)


def test_refit_of_a_bounded_loss_minimises_it():
    close(sd.solve(sd.L1(), [sd.SquaredLoss(X4, Y4) <= 0.25]).refit(tol=1e-12).coef, [3, 1])


def test_refit_says_when_it_cannot():
    w = sd.Variable(2)
    with pytest.raises(sd.ModelError, match="no loss"):
        sd.solve(sd.L1(w), [w >= 1]).refit()
    with pytest.warns(UserWarning, match="none to keep"):
        sd.solve(sd.SquaredLoss(X4, Y4) + sd.L1(), solver="cvxpy").refit()


def test_a_pickled_fit_keeps_its_groups_and_segments():
    fit = denoised(STEPS, 0.5 * sd.Fused() + 0.01 * sd.GroupNorm(6))
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
    assert again.segments().tolist() == [0, 0, 1, 1, 2, 2]
    assert again.groups().equals(fit.groups())
    with pytest.raises(sd.ModelError, match="pickled Fit leaves out"):
        again.refit()
    with pytest.raises(sd.ModelError, match="takes no argument"):
        again.segments(sd.Fused())
