"""Shuffled labels, other units and a shifted response change a path and a cross-validation only as they should."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseRegressor, SparseRegressorCV

LAM = sd.Parameter("lam")
NAMES = list("abcdef")
PENALTIES = {
    "lasso": sd.L1(),
    "groups": sd.GroupNorm({"first": ["a", "d"], "second": ["b", "c"], "third": ["e", "f"]}),
}
pytestmark = pytest.mark.parametrize("seed", range(2))


def table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((45, 6)), rng.permutation(45) + 100, NAMES)
    return X, X["a"] - X["b"] + rng.standard_normal(45), rng


def outcome(objective, **options):
    """What a user would read off a path and a cross-validation."""
    path = sd.path(objective, LAM, num=5, min_ratio=0.02, tol=1e-13)
    result = sd.cross_validate(objective, LAM, cv=3, num=5, tol=1e-13, **options)
    return {
        "levels": np.r_[path.values, result.values, result.best_value, result.one_se_value],
        "coefs": np.array([fit.to_pandas().sort_index() for fit in (*path, path.select("bic"), result.best)]),
        "losses": np.vstack([result.losses, result.mean, result.std_error]),
    }


def assert_same(found, expected, **factors):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name] / factors.get(name, 1), values, rtol=2e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("loss", [sd.SquaredLoss, sd.LogisticLoss, sd.PoissonLoss])
def test_shuffling_labelled_rows_and_columns(loss, seed):
    X, y, rng = table(seed)
    y = {sd.SquaredLoss: y, sd.LogisticLoss: y > 0, sd.PoissonLoss: np.exp(y / 2).round()}[loss]
    extras = [
        pd.Series(values, X.index) for values in (rng.uniform(1, 2, 45), rng.random(45), rng.integers(9, size=45))
    ]

    def run(X, y, weights, offset, groups):
        return outcome(loss(X, y, sample_weight=weights, offset=offset) + LAM * PENALTIES["groups"], groups=groups)

    shuffled = (own.iloc[rng.permutation(45)] for own in (y, *extras))
    assert_same(run(X[rng.permutation(NAMES)], *shuffled), run(X, y, *extras))


@pytest.mark.parametrize("kind", ["squared", "cox"])
def test_shuffling_the_rows_of_x(kind, seed):
    """Each fold is one group, so the folds stay the same, in some order."""
    X, y, rng = table(seed)
    event, groups = (pd.Series(rng.integers(count, size=45), X.index) for count in (2, 3))

    def run(X):
        loss = sd.SquaredLoss(X, y) if kind == "squared" else sd.CoxLoss(X, -y, event)
        found = outcome(loss + LAM * sd.L1(), groups=groups)
        return found | {"losses": np.sort(found["losses"], axis=0)}

    assert_same(run(X.iloc[rng.permutation(45)]), run(X))


@pytest.mark.parametrize("penalty", PENALTIES)
def test_changing_units(penalty, seed):
    X, y, rng = table(seed)
    columns, unit, weights = 10.0 ** rng.integers(-6, 7, 6), 1e7 if seed else 1e-7, rng.uniform(1, 2, 45)

    def run(X, y, weights):
        return outcome(sd.SquaredLoss(X, y, sample_weight=weights, standardize=True) + LAM * PENALTIES[penalty])

    found = run(X * columns, y * unit, weights / unit)
    assert_same(found, run(X, y, weights), levels=unit, coefs=unit / columns, losses=unit**2)


@pytest.mark.parametrize("loss", [sd.LogisticLoss, sd.PoissonLoss, sd.CoxLoss])
def test_changing_the_units_of_x_and_of_the_weights_alone(loss, seed):
    X, y, rng = table(seed)
    data = {sd.LogisticLoss: [y > 0], sd.PoissonLoss: [np.exp(y / 2).round()], sd.CoxLoss: [-y, rng.random(45) < 0.8]}
    unit, weights = 1e6 if seed else 1e-6, rng.uniform(1, 2, 45)

    def run(unit):
        return outcome(loss(X * unit, *data[loss], sample_weight=weights * unit) + LAM * sd.L1())

    assert_same(run(unit), run(1), levels=unit, coefs=1 / unit)


@pytest.mark.parametrize("model", ["squared", "huber", "signal"])
def test_adding_a_constant_to_y(model, seed):
    X, y, _ = table(seed)

    def run(shift):
        if model != "signal":
            return outcome((sd.SquaredLoss if model == "squared" else sd.HuberLoss)(X, y + shift) + LAM * sd.L1())
        found = outcome(sd.SquaredLoss(None, y.to_numpy() + 4 * (np.arange(45) > 20) + shift) + LAM * sd.Fused())
        return found | {"coefs": found["coefs"] - shift}

    assert_same(run(1e3), run(0))


@pytest.mark.parametrize(
    "model", [SparseRegressor(alpha=0.1), SparseClassifier(), SparseRegressorCV(alphas=4)], ids=repr
)
def test_the_estimators_match_labels(model, seed):
    X, y, rng = table(seed)
    X.columns, y = [9, 3, 4, 8, 7, 5], y > 0 if isinstance(model, SparseClassifier) else y
    weights, order = pd.Series(rng.uniform(1, 2, 45), X.index), rng.permutation(45)
    for method in {"fit", "partial_fit"} & set(dir(model)):
        classes = {"classes": [False, True]} if method == "partial_fit" and y.dtype == bool else {}
        plain = getattr(clone(model), method)(X.to_numpy(), y.to_numpy(), sample_weight=weights.to_numpy(), **classes)
        ours = getattr(clone(model), method)(X, y.iloc[order], sample_weight=weights.iloc[::-1], **classes)
        np.testing.assert_allclose(ours.coef_, plain.coef_, atol=1e-5)
        assert ours.score(X.iloc[:, ::-1], y.iloc[order]) == pytest.approx(
            plain.score(X.to_numpy(), y.to_numpy()), 1e-4
        )
