"""Named metrics, held-out predictions, relaxed fits and short paths, against scikit-learn."""

import pickle

import numpy as np
import pytest
from common import X4, Y4, close, regression
from sklearn import linear_model, metrics

import sparsedsl as sd
from sparsedsl.selection import cross_validation

LAM = sd.Parameter("lam")
X, Y = regression(60, 8)
ROWS, WEIGHTS = np.arange(60), 1.0 + np.arange(60) % 4
FOLDS = [(ROWS[k != ROWS % 3], ROWS[k == ROWS % 3]) for k in range(3)]
NOISY = Y + np.random.default_rng(0).standard_normal(60)


@pytest.mark.parametrize(
    "name, family, y, score, method",
    [
        ("mse", sd.SquaredLoss, Y, metrics.mean_squared_error, "predict"),
        ("mae", sd.PoissonLoss, np.abs(Y), metrics.mean_absolute_error, "predict"),
        ("mse", sd.LogisticLoss, NOISY > 1, metrics.brier_score_loss, "predict_proba"),
        ("misclassification", sd.SquaredHingeLoss, NOISY > 1, metrics.zero_one_loss, "predict"),
        ("misclassification", sd.MultinomialLoss, np.digitize(NOISY, [0, 2]), metrics.zero_one_loss, "predict"),
        (
            "auc",
            sd.LogisticLoss,
            NOISY > 1,
            lambda *given, **more: 1 - metrics.roc_auc_score(*given, **more),
            "decision_function",
        ),
    ],
)
def test_a_name_is_scikit_learns_metric(name, family, y, score, method):
    def function(fit, X, y, sample_weight):
        found = getattr(fit, method)(X)
        return score(y, found[:, 1] if method == "predict_proba" else found, sample_weight=sample_weight)

    objective = family(X, y, sample_weight=WEIGHTS) + LAM * sd.L1()
    ours, theirs = (
        sd.cross_validate(objective, LAM, cv=FOLDS, values=[9, 0.1, 0.01], metric=own) for own in (name, function)
    )
    close(ours.losses, theirs.losses, 1e-12)
    close(ours.weights, theirs.weights)


@pytest.mark.parametrize("name, message", [("auc", "does not suit SquaredLoss"), ("r2", "must be one of")])
def test_a_metric_that_does_not_apply(name, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.cross_validate(sd.SquaredLoss(X, Y) + LAM * sd.L1(), LAM, metric=name, num=2)


@pytest.mark.parametrize("room", [0, 1 << 23])
def test_predictions_folds_and_the_simplest_fit(room, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MOST_KEPT", room)
    folds, offset = [(ROWS[20:], ROWS[:20]), (ROWS[30:], ROWS[10:30])], np.sin(ROWS)
    objective = sd.SquaredLoss(X, NOISY, offset=offset) + LAM * sd.L1()
    result = pickle.loads(pickle.dumps(sd.cross_validate(objective, LAM, cv=folds, num=12, tol=1e-12)))
    best, simple = (linear_model.Lasso(own, tol=1e-12) for own in (result.best_value, result.one_se_value))
    first, second = (best.fit(X[train], (NOISY - offset)[train]).predict(X) + offset for train, _ in folds)
    close(result.predictions, np.r_[first[:10], (first + second)[10:20] / 2, second[20:30], np.full(30, np.nan)], 1e-4)
    close(result.one_se.coef, simple.fit(X, NOISY - offset).coef_, 1e-4)
    assert [[list(side) for side in fold] for fold in result.folds] == [[list(side) for side in fold] for fold in folds]
    close(result.to_pandas().reset_index().to_numpy(), np.c_[result.values, result.mean, result.std_error])


def test_folds_of_entries_serve_again():
    table = X[:12, :2] @ X[:2] + 0.1 * X[12:24]
    objective = sd.SquaredLoss(None, table) + LAM * sd.NuclearNorm()
    result = sd.cross_validate(objective, LAM, cv=3, values=[2, 0.5])
    close(sd.cross_validate(objective, LAM, cv=result.folds, values=[2, 0.5]).losses, result.losses)
    assert np.mean((result.predictions - table) ** 2) / 2 == pytest.approx(result.mean.min())


@pytest.mark.parametrize("metric", [None, lambda fit, X, y: np.mean((y - fit.predict(X)) ** 2) / 2])
def test_relaxing_blends_each_fit_with_least_squares_on_its_support(metric):
    def blended(train, level, share):
        lasso = linear_model.Lasso(level, tol=1e-12).fit(X[train], Y[train])
        used = lasso.coef_ != 0
        return share * lasso.predict(X) + (1 - share) * linear_model.LinearRegression().fit(
            X[train][:, used], Y[train]
        ).predict(X[:, used])

    values, shares = [0.5, 0.3], [0, 0.25, 0.5, 0.75, 1]
    result = sd.cross_validate(
        sd.SquaredLoss(X, Y) + LAM * sd.L1(), LAM, cv=FOLDS, values=values, relax=True, metric=metric, tol=1e-12
    )
    errors = [
        [[np.mean((blended(train, v, t) - Y)[test] ** 2) / 2 for v in values] for t in shares] for train, test in FOLDS
    ]
    close(result.losses, errors, 1e-5)
    assert result.best_blend == shares[np.mean(errors, axis=0).min(axis=1).argmin()] < 1 and "blend" in repr(result)
    close(result.best.predict(X), blended(ROWS, result.best_value, result.best_blend), 1e-4)
    assert np.mean((result.predictions - Y) ** 2) / 2 == pytest.approx(result.mean.min())
    assert (result.best.status, result.best.gap) == ("blended", np.inf)
    with pytest.raises(sd.ModelError, match="blend"):
        result.best.verify()


def test_max_support_ends_a_path_and_a_search():
    objective = sd.SquaredLoss(X4, Y4, feature_names=["a", "b"]) + LAM * sd.L1()
    table = sd.path(objective, LAM, values=[0.5, 2, 4, 1.5], max_support=1, tol=1e-10).to_pandas()
    assert list(table.index) == [2, 4, 1.5] and list(table) == ["a", "b"]
    close(table, [[1, 0], [0, 0], [1.5, 0]])
    assert not len(sd.path(objective, LAM, values=[0.5], max_support=0).to_pandas())
    result = sd.cross_validate(sd.SquaredLoss(X, Y) + LAM * sd.L1(), LAM, num=20, max_support=2)
    assert len(result.values) < 20 and len(result.best.support) == 2
