"""The estimators give scikit-learn's own answers, and work inside its tools."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseClassifierCV, SparseRegressor, SparseRegressorCV

X, Y = regression(60, 8, outputs=(2,))
y = Y[:, 0]
NAMES = list("abcdefgh")
FRAME = pd.DataFrame(X, columns=NAMES)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X))
KINDS = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
TIGHT = {"tol": 1e-12, "max_iter": 100_000}


def same_model(ours, theirs, atol=1e-5):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        close(getattr(ours, name), getattr(theirs, name), atol)


@pytest.mark.parametrize(
    "estimator",
    [
        SparseRegressor(tol=1e-12),
        SparseClassifier(tol=1e-12),
        SparseRegressorCV(alphas=2, eps=0.02, cv=2, tol=1e-12),
        SparseClassifierCV(alphas=2, eps=0.05, cv=2, tol=1e-12),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_estimator_checks(estimator):
    statuses = [result["status"] for result in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") > 40


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.coo_array, pd.DataFrame, pl.DataFrame])
def test_the_weighted_lasso_from_any_input(form):
    ours, theirs = SparseRegressor(alpha=0.1, tol=1e-12), lm.Lasso(0.1, **TIGHT)
    same_model(ours.fit(form(X), y, WEIGHTS), theirs.fit(X, y, WEIGHTS))
    close(ours.predict(form(X)), theirs.predict(X), 1e-5)


def test_several_outputs():
    ours = SparseRegressor(sd.L21(), 0.1, tol=1e-12).fit(X, Y)
    same_model(ours, lm.MultiTaskLasso(0.1, **TIGHT).fit(X, Y))


@pytest.mark.parametrize("labels", [KINDS, KINDS == "low"], ids=["three", "two"])
def test_logistic_regression(labels):
    ours = SparseClassifier(sd.Ridge(), 0.1, tol=1e-12).fit(X, labels, WEIGHTS)
    theirs = lm.LogisticRegression(C=10 / WEIGHTS.sum(), **TIGHT).fit(X, labels, WEIGHTS)
    same_model(ours, theirs)
    close(ours.predict_proba(X), theirs.predict_proba(X), 1e-5)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_several_labels_a_row():
    on = (Y > 1).astype(int)
    ours = SparseClassifier(sd.Ridge(), 0.1, tol=1e-12).fit(X, on)
    theirs = [lm.LogisticRegression(C=10 / len(X), **TIGHT).fit(X, column) for column in on.T]
    close(ours.predict_proba(X).T, [model.predict_proba(X)[:, 1] for model in theirs], 1e-5)
    close(ours.predict(X).T, [model.predict(X) for model in theirs])


def test_other_losses():
    counts = np.round(np.abs(y))
    ours = SparseRegressor(sd.Ridge(), 0.1, loss="poisson", tol=1e-12).fit(X, counts)
    close(ours.predict(X), lm.PoissonRegressor(alpha=0.1, **TIGHT).fit(X, counts).predict(X), 1e-4)
    wide = SparseRegressor(loss=partial(sd.HuberLoss, delta=100), alpha=0.5, tol=1e-12)
    close(wide.fit(X4, Y4).coef_, [2.5, 0.5], 1e-5)
    assert not hasattr(SparseClassifier(loss="hinge"), "predict_proba")


def test_cross_validation_chooses_as_lasso_cv():
    groups = np.arange(len(X)) % 4
    ours = SparseRegressorCV(alphas=8, cv=GroupKFold(4), tol=1e-12).fit(X, y, groups=groups)
    theirs = lm.LassoCV(alphas=ours.alphas_, cv=list(GroupKFold(4).split(X, y, groups)), **TIGHT).fit(X, y)
    close(ours.alphas_[0], np.abs(X.T @ (y - y.mean())).max() / len(X), 1e-2)
    close(2 * ours.cross_validation_.losses.T, theirs.mse_path_, 1e-4)
    assert ours.alpha_ == theirs.alpha_
    same_model(ours, theirs)


def test_a_grid_over_a_parameter_of_the_penalty():
    penalty = sd.L1() + sd.Parameter("alpha") * sd.Ridge()
    model = clone(SparseRegressorCV(penalty, [0.1], grid={"alpha": [1e3, 0]}, tol=1e-12)).fit(X, y)
    assert model.cross_validation_.best_params["alpha"] == 0
    same_model(model, lm.Lasso(0.1, **TIGHT).fit(X, y))


def test_names_reach_the_penalty_through_a_pipeline():
    penalty = sd.GroupNorm({"signal": NAMES[:5], "noise": NAMES[5:]})
    steps = (
        StandardScaler().set_output(transform="pandas"),
        SelectFromModel(SparseRegressor(penalty, 0.3), threshold=1e-12),
    )
    pipeline = make_pipeline(*steps).fit(FRAME[NAMES[::-1]], y)
    assert sorted(pipeline.get_feature_names_out()) == NAMES[:5]
    assert pipeline[-1].estimator_.fit_.active_groups == ["signal"]


def test_a_search_over_penalties_in_worker_processes():
    penalties = [sd.Ridge(weights=100), sd.L1() + sd.Ridge()]
    search = GridSearchCV(SparseRegressor(alpha=0.05, tol=1e-12), {"penalty": penalties}, cv=3, n_jobs=2).fit(X, y)
    peers = lm.Ridge(5 * 40), lm.ElasticNet(0.1, **TIGHT)
    close(search.cv_results_["mean_test_score"], [cross_val_score(peer, X, y, cv=3).mean() for peer in peers], 1e-5)
    assert search.best_params_["penalty"] is penalties[1]


def test_a_pickle_predicts_holds_no_data_and_has_a_version():
    many, targets = regression(5000, 8)
    model = SparseClassifierCV(sd.GroupNorm(2), 3, cv=2).fit(many, targets > 1)
    stored = pickle.dumps(model)
    assert len(stored) < len(many) * 4
    close(pickle.loads(stored).predict_proba(X), model.predict_proba(X), 0)
    with pytest.raises(sd.ModelError, match="later release"):
        SparseClassifierCV().__setstate__(model.__getstate__() | {"_state_version": 99})


@pytest.mark.parametrize(
    "estimator, target, message",
    [
        (SparseRegressor("l1"), y, "sum of sparsedsl penalties"),
        (SparseRegressor(sd.L1(sd.Variable(8))), y, "without an expression"),
        (SparseRegressor(alpha=-1), y, "alpha"),
        (SparseRegressor(loss="hinge"), y, "loss must be one of"),
        (SparseRegressor(loss=sd.LogisticLoss), y > 1, "SparseClassifier"),
        (SparseRegressorCV(sd.Ridge()), y, "List the alphas"),
        (SparseRegressorCV(eps=0), y, "eps"),
        (SparseClassifier(), np.ones(len(X)), "one class"),
        (SparseClassifier(), np.c_[KINDS, KINDS], "MultiOutputClassifier"),
        (SparseClassifier(loss=sd.SquaredLoss), y > 1, "SparseRegressor"),
    ],
)
def test_a_mistake(estimator, target, message):
    with pytest.raises(sd.ModelError, match=message):
        estimator.fit(X, target)
