"""Offsets, labels and levels when a fit meets new rows, and the classifier's default level."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from common import close, regression
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import get_scorer

import sparsedsl as sd
from sparsedsl.metrics import top_k_error
from sparsedsl.sklearn import SparseClassifier, SparseRegressor

LAM = sd.Parameter("lam")
X, Y = regression(30, 3)
EXPOSURE = np.linspace(5, 50, 30)
COUNTS = np.random.default_rng(0).poisson(0.2 * EXPOSURE)


def exposed(form, **options):
    if form == "short":
        return sd.PoissonLoss(X, COUNTS, offset=np.log(EXPOSURE), **options) + LAM * sd.L1()
    w, b = sd.Variable(3), sd.Variable(())
    return sd.PoissonLoss(X @ w + b + np.log(EXPOSURE), COUNTS, **options) + LAM * sd.L1(w)


@pytest.mark.parametrize("form", ["short", "explicit"])
def test_predicting_needs_the_offset(form):
    fit = sd.solve(exposed(form), params={LAM: 99}, tol=1e-12)
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        close(own.predict(X, np.log(EXPOSURE)), EXPOSURE * COUNTS.sum() / EXPOSURE.sum(), 1e-4)
        close(own.predict(X, offset=0), np.full(30, COUNTS.sum() / EXPOSURE.sum()))
        for method in (own.predict, own.decision_function, own.predict_proba):
            with pytest.raises(sd.ModelError, match="offset="):
                method(X)


def test_the_zero_of_a_sum_is_no_offset():
    w = sd.Variable(3)
    close(sd.solve(sd.SquaredLoss(sum([X @ w]), Y), tol=1e-12).predict(X), X @ np.linalg.lstsq(X, Y)[0])


def test_an_estimator_does_not_lose_its_losss_offset():
    model = SparseRegressor(loss=partial(sd.PoissonLoss, offset=np.log(EXPOSURE))).fit(X, COUNTS)
    with pytest.raises(sd.ModelError, match="offset="):
        model.predict(X)


@pytest.mark.parametrize("form", ["short", "explicit"])
def test_a_metric_is_given_the_offset_and_the_weights(form):
    weights, test = np.linspace(1, 3, 30), np.arange(30) % 3 == 0
    run = partial(
        sd.cross_validate, exposed(form, sample_weight=weights), LAM, cv=[(~test, test)], values=[99], tol=1e-12
    )

    def metric(fit, X, y, offset, sample_weight):
        return sample_weight @ np.abs(y - fit.predict(X, offset))

    rate = (weights * COUNTS)[~test].sum() / (weights * EXPOSURE)[~test].sum()
    for own in (metric, lambda *data, **options: metric(*data, **options)):
        close(run(metric=own).losses, [[(weights * np.abs(COUNTS - rate * EXPOSURE))[test].sum()]], 1e-3)
    with pytest.raises(sd.ModelError, match=r"metric\(fit, X, y, offset\)"):
        run(metric=lambda fit, X, y: fit.predict(X).sum())
    with pytest.warns(UserWarning, match="no argument sample_weight"):
        run(metric=lambda fit, X, y, offset: 0)


def test_new_rows_and_their_offset_are_matched_by_label():
    frame = pd.DataFrame(X, range(100, 130), [7, 5, 6])
    outputs = pd.DataFrame({"u": Y, "v": -Y}, frame.index)
    offset = outputs / 2
    fit = sd.solve(sd.SquaredLoss(frame, outputs, offset=offset) + 0.1 * sd.L1())
    close(fit.predict(frame[[5, 6, 7]], offset.iloc[::-1, ::-1]), X @ fit.coef + fit.intercept + offset.to_numpy())


def test_an_unseen_level_is_not_scored_in_silence():
    old, new = pd.DataFrame({"site": ["a", "b", "c"] * 10}), pd.DataFrame({"site": ["a", "b", "c", "new_york"]})
    fit = sd.solve(sd.SquaredLoss(pd.get_dummies(old), Y) + 0.01 * sd.L1())
    with pytest.warns(UserWarning, match="site_new_york"):
        fit.predict(pd.get_dummies(new))
    fit = sd.solve(sd.SquaredLoss(pd.get_dummies(old, prefix_sep="="), Y) + 0.01 * sd.L1())
    with pytest.warns(UserWarning, match="site=new_york"):
        fit.predict(pd.get_dummies(new, prefix_sep="="))
    codes = pd.DataFrame({"site": np.arange(30) % 3})
    for model in (sd.solve(sd.SquaredLoss(codes, Y) + sd.L1()), SparseRegressor().fit(codes, Y)):
        with pytest.raises(sd.ModelError, match="site"):
            model.predict(pd.DataFrame({"site": pd.Categorical([99])}))
    with pytest.raises(sd.ModelError, match="site"):
        SparseRegressor().fit(codes.astype("category"), Y)


def test_top_k_error_matches_labels():
    y = pd.Series(pd.Categorical(["low", "high", "high"], ["low", "high"], ordered=True), list("abc"))
    scores = pd.DataFrame({"low": [1.0, 0, 0], "high": [0.0, 1, 1]}, y.index)
    assert top_k_error(y, scores.to_numpy()) == 0 == top_k_error(y, scores.iloc[::-1, ::-1], classes=["low", "high"])


def test_scikit_learn_scores_an_ordered_categorical_the_right_way_round():
    y = pd.Series(pd.Categorical.from_codes(1 * (X[:, 0] > 0), ["low", "high"], ordered=True))
    assert get_scorer("roc_auc")(SparseClassifier().fit(X, y), X, y) > 0.95


def test_the_classifiers_default_level_follows_the_data():
    rng, topic = np.random.default_rng(1), np.arange(200) % 2
    words = TfidfTransformer().fit_transform(rng.poisson(0.2 + 0.2 * (np.arange(600) % 2 == topic[:, None])))
    top = np.abs(words.T @ (topic - 0.5)).max() / 200
    model = SparseClassifier().fit(words, topic)
    assert model.alpha_ == pytest.approx(top / 100, rel=1e-3) and top < 0.01 and model.score(words, topic) > 0.95
    stream = SparseClassifier().partial_fit(words[:1], topic[:1], classes=[0, 1]).partial_fit(words, topic)
    assert stream.alpha_ == model.alpha_ == stream.partial_fit(words[:9], topic[:9]).alpha_
    assert SparseClassifier(sd.Ridge()).fit(words, topic).alpha_ == 0.01
