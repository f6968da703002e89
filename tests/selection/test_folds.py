"""What cross-validation holds out by default, and how the folds are added up."""

import pickle
import tracemalloc

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from common import close, regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit
from sklearn.pipeline import make_pipeline

import sparsedsl as sd
from sparsedsl.sklearn import SparseRegressorCV

LAM = sd.Parameter("lam")
X, Y = regression(40, 4)
LASSO = sd.SquaredLoss(X, Y) + LAM * sd.L1()


def held_out(loss, **options):
    """The rows of X that each fold holds out."""
    folds = []

    def metric(fit, rows, y, sample_weight):
        folds.append(np.flatnonzero(np.isin(X[:, 0], rows[:, 0])))
        return 0

    sd.cross_validate(loss + LAM * sd.L1(), LAM, values=[100], metric=metric, n_jobs=1, **options)
    return folds


def test_rows_sorted_by_site_give_a_good_model():
    site = np.repeat(np.arange(5), 12)
    dummies, means = np.eye(5)[site], np.array([3.0, -3, 1, -1, 5])[site]
    y = means + 0.3 * np.random.default_rng(1).standard_normal(60)
    result = sd.cross_validate(sd.SquaredLoss(dummies, y) + LAM * sd.L1(), LAM, num=8)
    for model in (result.best, SparseRegressorCV(alphas=8).fit(dummies, y)):
        assert np.mean((model.predict(dummies) - means) ** 2) < 0.05  # the sites' means have 0.0075 on average


def test_the_seed_decides_the_folds():
    def losses(**seed):
        return sd.cross_validate(LASSO, LAM, values=[0.1], **seed).losses.ravel().tolist()

    assert losses() == losses(seed=0) != losses(seed=1) and losses(seed=None) != losses(seed=None)
    close(SparseRegressorCV(alphas=[0.1], seed=1).fit(X, Y).cross_validation_.losses.ravel(), losses(seed=1))


@pytest.mark.parametrize("groups", [None, np.arange(40) // 2], ids=["rows", "groups"])
@pytest.mark.parametrize("kind", ["class", "event", "count", "label"])
def test_rare_outcomes_are_spread_over_the_folds(kind, groups):
    rare = np.arange(40) % 8 == 2
    loss = {
        "class": lambda: sd.LogisticLoss(X, rare),
        "event": lambda: sd.CoxLoss(X, np.exp(Y), rare),
        "count": lambda: sd.PoissonLoss(X, 3.0 * rare),
        "label": lambda: sd.LogisticLoss(X, np.c_[np.median(Y) < Y, rare]),
    }[kind]()
    for seed in range(3):
        folds = held_out(loss, seed=seed, groups=groups)
        assert [(rare[rows].sum(), len(rows)) for rows in folds] == [(1, 8)] * 5


def test_rows_of_no_weight_are_as_good_as_absent():
    kept = np.arange(40) % 3 > 0
    losses = (
        sd.SquaredLoss(X[kept], Y[kept]),
        sd.SquaredLoss(X, Y, sample_weight=kept),
        40 / kept.sum() * sd.SquaredLoss(X, Y, mask=kept),
    )
    absent, weighted, masked = (
        sd.cross_validate(loss + LAM * sd.L1(), LAM, values=[0.1, 99], tol=1e-12) for loss in losses
    )
    close(weighted.losses, absent.losses, 1e-5)
    close(masked.losses[:, 1], absent.losses[:, 1], 1e-5)


def test_folds_count_by_their_weight():
    weights, splitter = np.geomspace(0.01, 5, 40), PredefinedSplit(np.digitize(np.arange(40), [3, 15]))
    objective = sd.SquaredLoss(X, Y, sample_weight=weights) + LAM * sd.L1()
    result = sd.cross_validate(objective, LAM, cv=splitter, values=[0.2], tol=1e-13)
    errors, means, totals = np.zeros(40), [], []
    for train, test in splitter.split():
        errors[test] = (
            Lasso(0.2, tol=1e-13).fit(X[train], Y[train], weights[train]).predict(X[test]) - Y[test]
        ) ** 2 / 2
        means.append(np.average(errors[test], weights=weights[test]))
        totals.append(weights[test].sum())
    close(result.mean, [np.average(errors, weights=weights)], 1e-5)
    close(result.std_error, [np.sqrt(np.cov(means, aweights=totals, ddof=0) / 2)], 1e-5)
    close(pickle.loads(pickle.dumps(result)).weights, totals)


def test_a_cox_fold_counts_by_its_events():
    event = (np.arange(40) % 4 > 0) & (np.arange(40) < 25)
    result = sd.cross_validate(sd.CoxLoss(X, np.exp(-Y), event) + LAM * sd.L1(), LAM, cv=KFold(4), values=[0.1])
    assert result.weights.tolist() == [7, 8, 3, 0] and np.isnan(result.losses[3, 0])
    close(result.mean, [result.losses[:3, 0] @ [7, 8, 3] / 18])


def test_the_one_standard_error_rule_keeps_a_clear_hazard():
    rng = np.random.default_rng(3)
    data = rng.standard_normal((250, 4))
    objective = sd.CoxLoss(data, rng.exponential(np.exp(-data[:, 0])), rng.random(250) < 0.3) + LAM * sd.L1()
    result = sd.cross_validate(objective, LAM, num=8, min_ratio=0.05)
    assert 0 in sd.solve(objective, params={LAM: result.one_se_value}).support


@pytest.mark.parametrize("form", ["bound", "count", "loss", "inverse"])
def test_the_one_standard_error_rule_takes_the_simplest_model(form):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((60, 6))
    loss = sd.SquaredLoss(data, data @ [2, 0.4, 0.3, 0, 0, 0] + rng.standard_normal(60))
    objective, constraints, values = {
        "bound": (loss, [sd.L1() <= LAM], [0.5, 2, 2.5, 3, 9]),
        "count": (loss, [sd.L0() <= LAM], [0, 1, 2, 3, 6]),
        "loss": (LAM * loss + sd.L1(), [], [0.5, 5, 10, 30, 1000]),
        "inverse": (loss + sd.L1() / LAM, [], [0.5, 5, 10, 30, 1000]),
    }[form]
    result = sd.cross_validate(objective, LAM, constraints, values=values)
    means = result.losses.mean(axis=0)
    limit = means.min() + result.losses[:, means.argmin()].std(ddof=1) / np.sqrt(5)
    assert result.one_se_value == result.values[means <= limit].min() < result.values[means <= limit].max()


def low_rank():
    rng = np.random.default_rng(2)
    return rng.standard_normal((14, 1)) @ rng.standard_normal((1, 10)), rng.random((14, 10)) < 0.8


def test_matrix_completion_holds_out_entries():
    truth, seen = low_rank()
    result = sd.cross_validate(
        sd.SquaredLoss(None, truth, mask=seen) + LAM * sd.NuclearNorm(), LAM, cv=3, values=[20, 0.3]
    )
    assert result.weights.sum() == seen.sum() and np.mean((result.best.coef - truth)[~seen] ** 2) < 0.1 * truth.var()


def test_listed_entries_are_scored_as_by_hand():
    (truth, seen), test = low_rank(), np.arange(140).reshape(14, 10) % 7 == 0
    W = cp.Variable(truth.shape)
    cp.Problem(cp.Minimize(cp.sum_squares(cp.multiply(seen & ~test, W - truth)) / 2 + cp.normNuc(W))).solve("CLARABEL")
    objective = sd.SquaredLoss(None, truth, mask=seen) + LAM * sd.NuclearNorm()
    for metric in (None, lambda fit, entries, y: np.mean((fit.coef[entries] - y) ** 2) / 2):
        result = sd.cross_validate(objective, LAM, cv=[(~test, test)], values=[1], metric=metric, tol=1e-11)
        close(result.losses, [[np.mean((W.value - truth)[seen & test] ** 2) / 2]], 1e-3)


@pytest.mark.parametrize(
    ("penalty", "cv"),
    [(sd.NuclearNorm(), KFold(3)), (sd.L1(), 3), (sd.L21() + sd.Ridge(), 3), (sd.Fused(axis=1), KFold(3))],
)
def test_a_model_that_cannot_predict_is_refused(penalty, cv):
    with pytest.raises(sd.ModelError, match="cannot predict what is held out"):
        sd.cross_validate(sd.SquaredLoss(None, low_rank()[0]) + LAM * penalty, LAM, cv=cv, values=[1, 2])


@pytest.mark.parametrize("penalty", [sd.Fused, sd.Laplacian])
@pytest.mark.parametrize("design", [None, sp.eye_array(23)], ids=["signal", "dummies"])
def test_a_component_with_no_training_row_is_not_scored(design, penalty):
    """Node 20 has no edge, and the first fold holds out both ends of the edge from 21 to 22."""
    graph, folds = nx.path_graph(20), np.r_[np.arange(20) % 2, 1, 0, 0]
    graph.add_nodes_from([20]), graph.add_edge(21, 22)
    loss = sd.SquaredLoss(design, 100 + Y[:23], intercept=False, reduction="sum")
    whole = sd.cross_validate(loss + LAM * penalty(graph), LAM, cv=PredefinedSplit(folds), values=[50], tol=1e-12)
    chain = sd.SquaredLoss(None, Y[:20]) + LAM * penalty(nx.path_graph(20))
    close(
        whole.losses, sd.cross_validate(chain, LAM, cv=PredefinedSplit(folds[:20]), values=[50], tol=1e-12).losses, 1e-3
    )


def test_a_splitter_sees_the_data():
    class Upper:
        def split(self, data, y, groups):
            flags = np.asarray(data["a"] if isinstance(data, pd.DataFrame) else data[:, 0]) > 0
            seen.append(type(data))
            yield ~flags, flags

    seen, test = [], X[:, 0] > 0
    expected = np.mean((Ridge(np.sum(~test)).fit(X[~test], Y[~test]).predict(X[test]) - Y[test]) ** 2) / 2
    result = sd.cross_validate(sd.SquaredLoss(X, Y) + LAM * sd.Ridge(), LAM, cv=Upper(), values=[1], tol=1e-12)
    model = SparseRegressorCV(sd.Ridge(), [1], cv=Upper(), tol=1e-12).fit(pd.DataFrame(X, columns=list("abcd")), Y)
    close([result.losses.item(), model.cross_validation_.losses.item()], [expected] * 2, 1e-5)
    assert seen == [np.ndarray, pd.DataFrame]


def test_groups_are_routed():
    groups, model = np.arange(40) // 5, SparseRegressorCV(alphas=[0.1], cv=GroupKFold(4))
    expected = sd.cross_validate(LASSO, LAM, cv=list(GroupKFold(4).split(X, Y, groups)), values=[0.1]).losses
    with sklearn.config_context(enable_metadata_routing=True):
        close(make_pipeline(model).fit(X, Y, groups=groups)[-1].cross_validation_.losses, expected)


def test_leave_one_out_does_not_list_its_training_rows():
    def stop(*_):
        raise KeyError

    data, y = regression(4000, 2)
    objective = sd.SquaredLoss(data, y) + LAM * sd.L1()
    sd.solve(objective, params={LAM: 1})
    tracemalloc.start()
    with pytest.raises(KeyError):
        sd.cross_validate(objective, LAM, cv=4000, values=[1], metric=stop, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2  # an eighth of such lists


def test_groups_and_listed_flags_are_matched_by_label():
    site = pd.Series(np.arange(40) // 10, np.arange(100, 140))
    loss, shuffled = sd.SquaredLoss(pd.DataFrame(X, site.index), Y), site.sample(frac=1, random_state=0)
    listed = [(shuffled != k, shuffled == k) for k in range(4)]
    for options in ({"cv": 4, "groups": shuffled}, {"cv": GroupKFold(4), "groups": shuffled}, {"cv": listed}):
        assert sorted(fold.tolist() for fold in held_out(loss, **options)) == np.arange(40).reshape(4, 10).tolist()
    with pytest.raises(sd.ModelError, match="groups lacks the labels 100"):
        held_out(loss, cv=4, groups=site.iloc[1:])


def test_proportions_are_held_out_as_they_are():
    """All are under a half, and at this level each fold predicts their mean in training."""
    shares, folds = np.linspace(0, 0.3, 40), list(KFold(4).split(X))
    objective = sd.LogisticLoss(X, shares) + LAM * sd.L1()

    def squared_error(fit, X, y):
        return np.mean((fit.predict_proba(X)[:, 1] - y) ** 2)

    result = sd.cross_validate(objective, LAM, cv=folds, values=[10], metric=squared_error, tol=1e-12)
    close(result.losses[:, 0], [np.mean((shares[train].mean() - shares[test]) ** 2) for train, test in folds], 1e-6)
    assert [shares[fold].min() for fold in held_out(sd.LogisticLoss(X, shares))].count(0) == 1
