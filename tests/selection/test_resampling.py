"""Cross-validation and stability selection."""

import pickle
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close, regression
from sklearn.linear_model import ElasticNetCV, Lasso, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from sklearn.preprocessing import StandardScaler

import sparsedsl as sd

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy")
LAM, MIX = sd.Parameter("lam"), sd.Parameter("mix")
X, Y = regression(31, 8)
LASSO = sd.SquaredLoss(X, Y) + LAM * sd.L1()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_grid_matches_scikit_learn(n_jobs):
    values, mixes = np.array([0.03, 1, 0.003, 0.1, 0.3]), [0.3, 0.9]
    theirs = ElasticNetCV(l1_ratio=mixes, alphas=values, cv=3, tol=1e-12, max_iter=10**5).fit(X, Y)
    objective = sd.SquaredLoss(X, Y) + LAM * (MIX * sd.L1() + (1 - MIX) * sd.Ridge())
    ours = sd.cross_validate(objective, LAM, cv=KFold(3), values=values, grid={"mix": mixes}, n_jobs=n_jobs, tol=1e-12)
    errors = theirs.mse_path_.transpose(2, 0, 1)
    close(2 * ours.losses[..., np.argsort(-values)], errors, 1e-5)
    assert (
        ours.best_params == {LAM: theirs.alpha_, MIX: theirs.l1_ratio_} and ours.best_params["lam"] == ours.best_value
    )
    close(ours.best.coef, theirs.coef_, 1e-5)
    curve = errors[:, mixes.index(theirs.l1_ratio_)]
    limit = curve.mean(axis=0).min() + curve[:, curve.mean(axis=0).argmin()].std(ddof=1) / np.sqrt(3)
    assert ours.one_se_value == np.sort(values)[::-1][curve.mean(axis=0) <= limit].max()


def test_each_setting_starts_at_its_lambda_max_or_else_at_the_largest():
    objective = sd.SquaredLoss(X, Y) + LAM * (MIX * sd.L1() + (1 - MIX) * sd.Ridge())
    result = sd.cross_validate(objective, LAM, cv=2, num=2, grid={MIX: [0, 0.5, 1]})
    assert result.all_values[:, 0] == pytest.approx(np.abs(X.T @ (Y - Y.mean())).max() / 31 * np.r_[2, 2, 1], rel=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
def test_folds_standardise_afresh_with_weights_and_offsets(kind):
    rng, data = np.random.default_rng(0), X * np.linspace(1, 9, 31)[:, None]
    data[5:, 7] = 0  # the first fold trains on an empty column
    weights, offset = rng.uniform(0.2, 2, 31), rng.standard_normal(31)
    loss = sd.SquaredLoss(kind(data), Y, sample_weight=weights, offset=offset, standardize=True)
    scale = loss.scale.copy()
    result = sd.cross_validate(loss + LAM * sd.L1(), LAM, cv=KFold(3), values=[0.1], tol=1e-13)
    for ours, (train, test) in zip(result.losses[:, 0], KFold(3).split(X), strict=True):
        Z = StandardScaler().fit(data[train], sample_weight=weights[train]).transform(data)
        theirs = Lasso(0.1, tol=1e-13, max_iter=10**5).fit(Z[train], (Y - offset)[train], weights[train])
        assert ours == pytest.approx(
            np.average((Y - offset - theirs.predict(Z))[test] ** 2, 0, weights[test]) / 2, 1e-5
        )
    assert (loss.scale == scale).all()


def test_a_classifier_is_scored_as_in_scikit_learn():
    labels = np.array(["b", "a", "c"])[np.digitize(Y, np.quantile(Y, [0.25, 0.7]))]
    objective = sd.MultinomialLoss(X, labels) + LAM * sd.Ridge()
    result = sd.cross_validate(objective, LAM, cv=StratifiedKFold(4), values=[0.1], tol=1e-12)
    for ours, (train, test) in zip(result.losses[:, 0], StratifiedKFold(4).split(X, labels), strict=True):
        theirs = LogisticRegression(C=10 / len(train), tol=1e-10, max_iter=1000).fit(X[train], labels[train])
        assert ours == pytest.approx(log_loss(labels[test], theirs.predict_proba(X[test])), rel=1e-4)
    scored = sd.cross_validate(
        objective,
        LAM,
        cv=StratifiedKFold(4),
        values=[0.1],
        tol=1e-12,
        metric=lambda fit, X, y: log_loss(y, fit.predict_proba(X)),
    )
    close(scored.losses, result.losses)


@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["count", "splitter"])
def test_groups_stay_together(cv):
    groups, held = np.arange(31) % 7, []

    def metric(fit, rows, y):
        held.append(groups[np.isin(Y, y)])
        return 0

    result = sd.cross_validate(LASSO, LAM, cv=cv, groups=groups.astype(str), values=[1], metric=metric)
    assert sum(len(set(fold)) for fold in held) == 7 and sum(map(len, held)) == 31 and result.best_value == 1


def test_rows_outside_a_split_take_no_part():
    splitter = ShuffleSplit(1, train_size=15, test_size=6, random_state=0)
    ((train, test),) = splitter.split(X)
    result = sd.cross_validate(LASSO, LAM, cv=splitter, values=[0.2], tol=1e-13)
    errors = Lasso(0.2, tol=1e-13).fit(X[train], Y[train]).predict(X[test]) - Y[test]
    close(result.losses, [[np.mean(errors**2) / 2]], 1e-5)
    assert result.one_se_value == 0.2


def test_denoising_with_a_mask():
    y, rows = np.array([1.0, 2, np.nan, 4, 8, 6]), np.arange(6)
    objective = sd.SquaredLoss(None, y, mask=~np.isnan(y)) + LAM * sd.Fused()
    result = sd.cross_validate(objective, LAM, cv=[(rows < 4, rows >= 4)], values=[100], tol=1e-10)
    close(result.losses, [[np.mean((y[4:] - 7 / 3) ** 2) / 2]], 1e-4)


def test_tasks_with_rows_of_their_own():
    w, (A, b) = sd.Variable((8, 2)), regression(20, 8, seed=1)
    objective = sd.SquaredLoss(X @ w[:, 0], Y) + sd.SquaredLoss(A @ w[:, 1], b) + LAM * sd.L1()
    apart = [sd.SquaredLoss(*data, intercept=False) + LAM * sd.L1() for data in ((X, Y), (A, b))]
    together, *each = (
        sd.cross_validate(o, LAM, cv=KFold(2), values=[0.3], tol=1e-13).losses for o in (objective, *apart)
    )
    close(together, sum(each), 1e-4)


def test_cox_scores_what_the_held_out_rows_add():
    time, event = np.exp(-Y), np.arange(31) % 4 > 0
    result = sd.cross_validate(sd.CoxLoss(X, time, event) + LAM * sd.L1(), LAM, cv=KFold(2), values=[0.1], tol=1e-12)

    def total(z, rows):
        return sum(np.log(np.exp(z[rows])[time[rows] >= time[i]].sum()) - z[i] for i in rows if event[i])

    for ours, (train, test) in zip(result.losses[:, 0], KFold(2).split(X), strict=True):
        z = X @ sd.solve(sd.CoxLoss(X[train], time[train], event[train]) + 0.1 * sd.L1(), tol=1e-12).coef
        assert ours == pytest.approx((total(z, np.arange(31)) - total(z, train)) / event[test].sum(), rel=1e-4)


def test_a_fold_that_loses_a_class():
    labels = np.r_[2, Y[1:] > 1]
    with pytest.warns(UserWarning, match="Fold 0 trains on no row of the class 2") as caught:
        result = sd.cross_validate(sd.MultinomialLoss(X, labels) + LAM * sd.L1(), LAM, cv=3, num=4, min_ratio=0.1)
    assert len(caught) == 1 and result.losses[0].max() < 1.5 and not result.unconverged
    with pytest.raises(sd.ModelError, match="Fold 0 trains on the class False alone"):
        sd.cross_validate(sd.LogisticLoss(X, labels == 2) + LAM * sd.L1(), LAM, cv=3)


def test_a_constant_response():
    result = sd.cross_validate(sd.SquaredLoss(X, np.full(31, 0.1)) + LAM * sd.L1(), LAM, num=3)
    assert result.losses.max() < 1e-20 and not result.best.coef.any() and result.best_value == result.values[0]


def test_unfinished_folds_are_listed_and_warned_about_once():
    with pytest.warns(sd.ConvergenceWarning, match="3 of 6 fits") as caught:
        result = sd.cross_validate(LASSO, LAM, cv=3, values=[1e-3, 50], solver="proximal", max_iter=2, n_jobs=2)
    assert len(caught) == 1 and "3 fits unconverged" in repr(result)
    twin = pickle.loads(pickle.dumps(result))
    assert twin.unconverged == [{"fold": i, "params": {LAM: 1e-3}, "status": "max_iter"} for i in range(3)]
    assert repr(twin) == repr(result) and twin.best_params["lam"] == 1e-3 and "<table>" in twin._repr_html_()


def test_x_is_not_copied():
    data, y = regression(400, 12000)
    objective = sd.SquaredLoss(data, y) + LAM * sd.L1()
    sd.cross_validate(LASSO, LAM, cv=2, values=[1])
    tracemalloc.start()
    sd.cross_validate(objective, LAM, cv=2, values=[50], n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": 32}, "31 rows"),
        ({"cv": "5"}, "whole number"),
        ({"cv": []}, "at least one fold"),
        ({"cv": [([0, 1], [31])]}, "Fold 0's held-out rows"),
        ({"cv": [([0, 1], [2]), ([], [2])]}, "Fold 1 has no training rows"),
        ({"groups": np.arange(30)}, "each of the 31 rows"),
        ({"groups": np.arange(31) % 2}, "2 groups"),
        ({"metric": "r2"}, "must be one of"),
        ({"metric": lambda fit, X, y: np.nan}, "In fold .: metric must return"),
        ({"grid": {LAM: [1]}}, "values="),
        ({"grid": {"other": [1]}}, "key of grid"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.cross_validate(LASSO, LAM, values=[1], **options)


def test_stability_counts_the_subsets_that_hold_a_row():
    # Entry j survives exactly when row j is drawn and is large, and each draw takes 2 of the 8 rows.
    y = pd.Series([5.0] * 6 + [0.1] * 2, ["<i>", *"bcdefgh"])
    objective = (
        sd.SquaredLoss(None, y) + sd.GroupNorm({"big": y.index[:6].tolist(), "small": ["g", "h"]}) + 0.2 * sd.L1()
    )
    result = sd.stability(objective, resamples=120, fraction=0.25, seed=0)
    close(result.features, [0.25] * 6 + [0] * 2, 0.13)
    assert result.groups == {"big": pytest.approx(27 / 28, abs=0.06), "small": 0} and result.feature_names[1] == "b"
    assert "<i>" not in result._repr_html_() and repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_stability_follows_the_seed_and_keeps_every_class():
    objective = sd.LogisticLoss(X, np.sort(Y)[-2] <= Y) + 0.05 * sd.L1()
    one, two, other = (sd.stability(objective, resamples=12, seed=s, n_jobs=n) for s, n in ((0, 1), (0, 2), (1, 2)))
    assert (one.features == two.features).all() and (one.features != other.features).any() and not one.unconverged


def test_stability_on_all_rows_is_the_support():
    loss = sd.SquaredLoss(X, Y)
    support = Lasso(0.2, positive=True).fit(X, Y).coef_ > 0
    for solver in ("auto", "cvxpy"):
        result = sd.stability(loss + 0.2 * sd.L1(), [loss.coef >= 0], resamples=2, fraction=1, solver=solver)
        assert (result.features == support).all()


@pytest.mark.parametrize("options", [{"fraction": 0}, {"fraction": 2}, {"resamples": 0}, {"seed": "x"}], ids=str)
def test_stability_mistakes(options):
    with pytest.raises(sd.ModelError, match=next(iter(options))):
        sd.stability(LASSO, params={LAM: 1}, **options)


def test_a_warning_names_the_fold_that_caused_it():
    # The free column separates the labels, but for two rows of the first fold.
    labels = np.arange(31) % 2 == 0
    marker = np.where(labels, 1.0, -1.0) * np.r_[-1, -1, np.ones(29)]
    objective = sd.LogisticLoss(np.c_[marker, X], labels) + LAM * sd.L1(weights=np.r_[0, np.ones(8)])
    folds = [(np.arange(2, 31), np.arange(2)), (np.arange(29), np.arange(29, 31))]
    with pytest.warns(sd.ConvergenceWarning, match="In fold 0: The model has no minimiser") as caught:
        sd.cross_validate(objective, LAM, cv=folds, values=[1, 0.5])
    assert len(caught) == 1


def test_overlapping_calls_leave_the_warning_filters_as_they_were():
    before, inside, first_done = (list(warnings.filters), warnings.showwarning), threading.Barrier(2), threading.Event()

    def run(pause):
        return sd.cross_validate(LASSO, LAM, cv=[(range(20), range(20, 31))], values=[1], metric=lambda *_: pause() * 0)

    with ThreadPoolExecutor(1) as pool:
        entered = threading.Event()
        first = pool.submit(run, lambda: entered.set() or inside.wait(60))
        first.add_done_callback(lambda _: first_done.set())
        entered.wait(60)
        run(lambda: inside.wait(60) + first_done.wait(60))
    assert first.result().best_value == 1 and (warnings.filters, warnings.showwarning) == before


def test_stability_with_several_variables():
    w, shifts, b = sd.Variable(8, "w"), sd.Variable(31, "shifts"), sd.Variable((), "b")
    y = Y + 50 * (np.arange(31) == 4)
    objective = sd.SquaredLoss(X @ w + shifts + b, y) + 0.1 * (sd.L1(w) + sd.L1(shifts))
    result = sd.stability(objective, resamples=2, fraction=1)
    theirs = Lasso(0.1, tol=1e-10).fit(np.c_[X, np.eye(31)], y).coef_ != 0
    assert (result.features == theirs).all() and theirs[8 + 4] and result.feature_names[8 + 4] == "shifts[4]"


@pytest.mark.parametrize("option", ["shuffle", "random_state"])
def test_an_attempt_to_shuffle_is_shown_the_way(option):
    with pytest.raises(sd.ModelError, match="shuffled by seed="):
        sd.cross_validate(LASSO, LAM, **{option: 1})


def test_the_table_says_when_the_best_value_is_the_least():
    assert "least value tried" in repr(sd.cross_validate(LASSO, LAM, values=[100.0, 0.1]))
    assert "least value tried" not in repr(sd.cross_validate(LASSO, LAM, values=[100.0, 200.0]))
