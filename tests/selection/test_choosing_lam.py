"""The range of lam that is searched, BIC where it could mislead, and what stability selection counts."""

import numpy as np
import pytest
from common import close, regression
from sklearn.linear_model import ElasticNetCV, lasso_path
from sklearn.model_selection import KFold

import sparsedsl as sd
from sparsedsl.sklearn import SparseRegressorCV

LAM, MIX = sd.Parameter("lam"), sd.Parameter("mix")


def planted(rows, columns, seed):
    """X, the sum of its first three columns with alternating signs, and the generator."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, X[:, :3] @ [1.0, -1, 1], rng


def test_each_mix_has_scikit_learns_range():
    (X, y), mixes = regression(30, 6), [0.02, 1]
    objective = sd.SquaredLoss(X, y) + LAM * (MIX * sd.L1() + (1 - MIX) * sd.Ridge())
    ours = sd.cross_validate(objective, LAM, cv=KFold(3), num=5, min_ratio=0.01, grid={MIX: mixes}, tol=1e-12)
    tops = np.abs(X.T @ (y - y.mean())).max() / 30 / np.array(mixes)
    np.testing.assert_allclose(ours.all_values, np.outer(tops, np.geomspace(1, 0.01, 5)), rtol=1e-3)
    for mix, values, mean in zip(mixes, ours.all_values, ours.mean, strict=True):
        theirs = ElasticNetCV(l1_ratio=mix, alphas=values, cv=3, tol=1e-12).fit(X, y)
        close(2 * mean, theirs.mse_path_.mean(axis=1), 1e-5)
    assert (ours.values == ours.all_values[mixes.index(ours.best_params[MIX])]).all()


def test_the_default_grid_goes_on_to_the_minimum():
    """One column is in large units, so the others enter only below a thousandth of lambda_max."""
    X, signal, rng = planted(40, 20, 0)
    X[:, 19] *= 1e4
    y = signal + 1e-4 * X[:, 19] + rng.standard_normal(40)
    objective = sd.SquaredLoss(X, y) + LAM * sd.L1()
    result = sd.cross_validate(objective, LAM, cv=KFold(4), num=7, tol=1e-12)
    assert result.values[-1] < result.best_value < 1e-3 * result.values[0] and {0, 1, 2} <= set(result.best.support)
    close(np.diff(np.log10(result.values)), np.full(len(result.values) - 1, -0.5))
    train, test = next(KFold(4).split(X))
    centred = X - X[train].mean(axis=0)
    coefs = lasso_path(centred[train], y[train] - y[train].mean(), alphas=result.values, tol=1e-10, max_iter=10**5)[1]
    close(result.losses[0], np.mean((centred[test] @ coefs + (y[train].mean() - y[test])[:, None]) ** 2, 0) / 2, 1e-3)
    assert len(sd.cross_validate(objective, LAM, num=7, min_ratio=1e-3).values) == 7
    assert SparseRegressorCV(alphas=7, cv=KFold(4)).fit(X, y).alpha_ == pytest.approx(result.best_value)


def test_a_shorter_range_repeats_its_end():
    X, signal, rng = planted(40, 60, 0)
    objective = sd.SquaredLoss(X, signal + rng.standard_normal(40)) + LAM * (MIX * sd.L1() + (1 - MIX) * sd.Ridge())
    result = sd.cross_validate(objective, LAM, cv=3, num=5, grid={MIX: [1e-4, 1]})
    assert (np.diff(result.all_values[0]) < 0).all() and result.all_values.shape[1] > 5
    assert np.ptp(result.all_values[1, 4:]) == 0 == np.ptp(result.mean[1, 4:])


def test_the_grid_ends_where_the_loss_falls_for_ever():
    X, signal, _ = planted(30, 3, 0)
    result = sd.cross_validate(sd.SquaredLoss(X, signal) + LAM * sd.L1(), LAM, num=4)
    close(result.best.coef, [1, -1, 1], 1e-4)
    assert len(result.values) < 10 and not result.unconverged


def bic_support(loss):
    return set(sd.path(loss + LAM * sd.L1(), LAM, num=15, tol=1e-4).select("bic").support)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["square", "cox", "overdispersed"])
def test_bic_stays_sparse(kind, seed):
    X, signal, rng = planted(*{"square": (50, 48), "cox": (60, 90), "overdispersed": (200, 40)}[kind], seed)
    loss = {
        "square": lambda: sd.SquaredLoss(X, 2 * signal + rng.standard_normal(50)),
        "cox": lambda: sd.CoxLoss(X, rng.exponential(np.exp(-1.5 * signal)), rng.random(60) < 0.8),
        "overdispersed": lambda: sd.PoissonLoss(X, rng.poisson(np.exp(3 + signal / 2) * rng.gamma(2, 0.5, 200))),
    }[kind]()
    assert {0, 1, 2} <= (support := bic_support(loss)) and len(support) <= 15


@pytest.mark.parametrize("seed", range(3))
def test_bic_of_proportions_counts_their_trials(seed):
    """Were each row one trial, effects this small would not show."""
    X, signal, rng = planted(60, 20, seed)
    trials = rng.integers(200, 800, 60)
    shares = rng.binomial(trials, 1 / (1 + np.exp(1 - signal / 5))) / trials
    assert {0, 1, 2} <= (support := bic_support(sd.LogisticLoss(X, shares, sample_weight=trials))) and len(support) <= 8


def test_bic_keeps_many_real_columns_where_the_residuals_show_them():
    X, _, rng = planted(45, 30, 0)
    assert len(bic_support(sd.SquaredLoss(X, X.sum(axis=1) + 0.2 * rng.standard_normal(45)))) == 30


def test_bic_of_poisson_counts_is_the_textbooks_and_that_of_rates_has_no_units():
    from scipy.stats import poisson

    X, signal, rng = planted(80, 6, 0)
    counts, values = rng.poisson(np.exp(1 + signal / 2)), np.array([2, 0.5, 0.1])
    path = sd.path(sd.PoissonLoss(X, counts) + LAM * sd.L1(), LAM, values=values)
    expected = [np.log(80) * len(fit.support) - 2 * poisson.logpmf(counts, fit.predict(X)).sum() for fit in path]
    close(np.diff(path.criterion("bic")), np.diff(expected))
    paths = [
        sd.path(sd.PoissonLoss(X, counts / unit) + LAM * sd.L1(), LAM, values=values / unit, tol=1e-12)
        for unit in (7, 7000)
    ]
    close(*(own.criterion("bic") for own in paths), 1e-3)


def test_stability_names_every_latent_group():
    X, signal, _ = planted(40, 7, 0)
    penalty = sd.LatentGroupNorm({"real": [0, 1, 2], "inside": [2, 3], "last": [2, 3, 4, 5, 6]}, weights=[1, 1.2, 1.2])
    result = sd.stability(sd.SquaredLoss(X, signal) + 0.1 * penalty, resamples=4, seed=0)
    assert list(result.groups.items()) == [("real", 1), ("inside", 0), ("last", 0)]


@pytest.mark.parametrize("kind", ["cox", "poisson"])
def test_every_resample_has_an_event(kind):
    """Column 0 marks the two events, so a resample with either of them selects it."""
    event = np.arange(30) < 2
    X = np.c_[event, np.zeros(30)]
    loss = sd.CoxLoss(X, np.arange(30.0), event) if kind == "cox" else sd.PoissonLoss(X, 1.0 * event)
    assert sd.stability(loss + 0.01 * sd.L1(), resamples=12, seed=0).features.tolist() == [1, 0]


def test_a_resample_that_stops_early_is_no_vote():
    """Without row 0 the response is constant, and zero is proved optimal at once."""
    X, y = regression(20, 30)[0], 1.0 * (np.arange(20) == 0)
    objective, options = (
        sd.SquaredLoss(X, y) + 1e-4 * sd.L1(),
        {"resamples": 8, "seed": 0, "solver": "proximal", "max_iter": 1},
    )
    with pytest.warns(sd.ConvergenceWarning, match="leave out"):
        some, none = sd.stability(objective, **options), sd.stability(objective, fraction=1, **options)
    assert 0 < len(some.unconverged) < 8 and not some.features.any() and np.isnan(none.features).all()


@pytest.mark.parametrize("fill", [1e9, 1e20])
def test_bic_ignores_a_row_of_no_weight(fill):
    X, z, rng = planted(60, 8, 0)
    y, values = z + rng.standard_normal(60), np.geomspace(1, 0.01, 6)
    X[0] = fill
    kept = sd.path(sd.SquaredLoss(X, y, sample_weight=np.arange(60) > 0) + LAM * sd.L1(), LAM, values=values)
    dropped = sd.path(sd.SquaredLoss(X[1:], y[1:]) + LAM * sd.L1(), LAM, values=values)
    close(kept.degrees_of_freedom, [1 + len(fit.support) for fit in dropped])
    assert np.diff(kept.criterion("bic")) == pytest.approx(np.diff(dropped.criterion("bic")), abs=1e-2)


def test_the_grid_ends_soon_on_classes_that_can_be_separated():
    labels = np.arange(40) % 2
    X = np.random.default_rng(0).standard_normal((40, 3)) + 10 * labels[:, None]
    result = sd.cross_validate(sd.LogisticLoss(X, labels) + LAM * sd.L1(), LAM, num=10)
    assert result.values[-1] > 1e-6 * result.values[0] and result.mean.min() < 0.01
