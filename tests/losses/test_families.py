"""Gamma, Tweedie, negative binomial, trials and ordered classes."""

import pickle

import cvxpy as cp
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.stats as st
from common import X4, close, regression
from oracle_losses import FAMILIES
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model, metrics

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseClassifierCV, SparseRegressor

LAM = sd.Parameter("lam")
X, SIGNAL = regression(120, 6)
RNG = np.random.default_rng(1)
AMOUNTS = RNG.gamma(2, np.exp(SIGNAL / 3))
GRADES = np.digitize(SIGNAL + RNG.logistic(size=120), [0, 1, 2.5])
LEVELS = ["poor", "fair", "good", "best"]
RATED = pd.Series(pd.Categorical.from_codes(GRADES, LEVELS, ordered=True))


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning", "ignore:Solution may be inaccurate")
@pytest.mark.parametrize("make", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_gap_is_true_at_every_stage(make, seed):
    rng = np.random.default_rng(seed)
    data = oracle.random_data(rng, [make])
    data.is_sparse = False
    loss, (n, p), k = data.loss(), data.X.shape, data.offset.shape[1]
    W, b = cp.Variable((p, k)), cp.Variable((1, k)) if data.options["intercept"] else np.zeros((1, k))
    total = data.mean_loss(data.X @ W + np.ones((n, 1)) @ b + data.offset)
    total += 0.03 * cp.sum(data.scale() @ cp.abs(W))
    optimum = cp.Problem(cp.Minimize(total)).solve("CLARABEL", tol_gap_rel=1e-9, tol_gap_abs=1e-9)
    for options in [{"tol": 0.1}, {"tol": 1e-3}, {"max_iter": 2}, {"solver": "proximal", "max_iter": 5}, {}]:
        fit = sd.solve(loss + 0.03 * sd.L1(), **options)
        assert fit.objective - optimum <= fit.gap + 1e-7 * optimum < np.inf
    assert fit.status == "optimal" and fit.plan.solver == "coordinate"
    assert fit.objective == pytest.approx(optimum, rel=2e-6) and fit.verify().ok


@pytest.mark.parametrize("power", [1.2, 1.8, 2])
def test_amounts_agree_with_scikit_learn(power):
    y = AMOUNTS * (1 if power == 2 else SIGNAL > 0)
    theirs = linear_model.TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    loss = sd.GammaLoss(X, y) if power == 2 else sd.TweedieLoss(X, y, power=power)
    fit = sd.solve(loss + 0.1 * sd.Ridge(), tol=1e-12)
    close(fit.predict(X), theirs.predict(X), 1e-4)
    deviance = metrics.mean_tweedie_deviance(y, fit.predict(X), power=power)
    assert fit.objective == pytest.approx(deviance / 2 + 0.05 * fit.coef @ fit.coef)
    sd.check_loss(loss, trials=5)


@pytest.mark.parametrize("theta", [0.2, 3.0, 1e7])
def test_negative_binomial_is_the_log_likelihood_ratio(theta):
    y, z = np.array([0.0, 1, 4, 900]), X4 @ [0.5, -1]
    likelihoods = [st.nbinom.logpmf(y, theta, theta / (theta + mean)) for mean in (y, np.exp(z))]
    loss = sd.NegativeBinomialLoss(X4, y, theta=theta)
    assert sd.value(loss, [0.5, -1]) == pytest.approx(np.mean(np.subtract(*likelihoods)), rel=1e-6)
    fit = sd.solve(loss + 0.1 * sd.L1(), tol=1e-9)
    assert fit.objective == pytest.approx(
        sd.value(loss + 0.1 * sd.L1(), {loss.coef: fit.coef, "intercept": fit.intercept})
    )


def test_trials_are_the_rows_written_out():
    trials, weights = np.arange(120) % 5, 1.0 + np.arange(120) % 3
    y = RNG.binomial(trials, expit(SIGNAL - 1))
    rows = np.repeat(np.arange(120), trials)
    outcomes = np.concatenate([np.arange(m) < k for m, k in zip(trials, y, strict=True)])
    short = sd.LogisticLoss(X, y, trials=trials, sample_weight=weights, standardize=True)
    long = sd.LogisticLoss(X[rows], outcomes, sample_weight=weights[rows], standardize=True)
    ours, theirs = (sd.path(loss + LAM * sd.L1(), LAM, num=6, tol=1e-11) for loss in (short, long))
    close(ours.values, theirs.values, 1e-8)
    close(ours.criterion("bic"), theirs.criterion("bic"), 1e-3)
    close(pickle.loads(pickle.dumps(ours[3])).predict(X), theirs[3].predict_proba(X)[:, 1], 1e-4)


@pytest.mark.parametrize("family", [sd.GammaLoss, sd.TweedieLoss])
def test_bic_does_not_depend_on_the_units_of_amounts(family):
    y = np.round(RNG.gamma(200, np.exp(X[:, 0] / 20)))  # whole numbers that vary far less than counts would
    fits = [sd.path(family(X, unit * y) + LAM * sd.L1(), LAM, num=15).select("bic") for unit in (1, 1e-3)]
    assert fits[0].support == fits[1].support and 0 in fits[0].support


def test_ordinal_maximises_the_likelihood():
    def chances(v):
        return np.diff(expit(v[6:] - (X @ v[:6])[:, None]), prepend=0, append=1)

    found = minimize(
        lambda v: -np.log(chances(v)[np.arange(120), GRADES].clip(1e-300)).mean(),
        np.r_[np.zeros(6), -1, 0, 1],
        tol=1e-9,
    )
    fit = pickle.loads(pickle.dumps(sd.solve(sd.OrdinalLoss(X, RATED), tol=1e-12)))
    close(np.r_[fit.coef, fit.cutpoints], found.x, 1e-4)
    close(fit.predict_proba(X), chances(found.x), 1e-4)
    assert list(fit.classes) == LEVELS and list(fit.predict(X)) == [LEVELS[k] for k in chances(found.x).argmax(axis=1)]


def test_ordinal_with_two_classes_is_logistic():
    ours, theirs = (kind(X, GRADES > 1) + LAM * sd.L1() for kind in (sd.OrdinalLoss, sd.LogisticLoss))
    paths = [sd.path(own, LAM, num=5, tol=1e-11) for own in (ours, theirs)]
    close(paths[0].coefs, paths[1].coefs, 1e-4)
    close(paths[0][2].cutpoints, -paths[1][2].intercept, 1e-4)
    close(paths[0].criterion("bic"), paths[1].criterion("bic"), 1e-3)
    for metric in (None, "misclassification"):
        results = [sd.cross_validate(own, LAM, values=[0.1, 0.01], metric=metric, tol=1e-11) for own in (ours, theirs)]
        close(results[0].losses, results[1].losses, 1e-5)
    tuned = [sd.tune(own, [LAM], params={LAM: 0.03}, cv=2, trials=7, tol=1e-11).losses for own in (ours, theirs)]
    close(*tuned, 1e-4)


class OwnOrdinal(sd.OrdinalLoss):
    pass


@pytest.mark.parametrize("loss", [OwnOrdinal, lambda X, y, intercept, **options: sd.OrdinalLoss(X, y, **options)])
def test_a_classifier_scores_with_an_ordinal_loss_however_it_is_made(loss):
    scores = SparseClassifier(alpha=0, loss=loss, tol=1e-12).fit(X, GRADES > 1).decision_function(X)
    close(scores, linear_model.LogisticRegression(C=1e12, tol=1e-10).fit(X, GRADES > 1).decision_function(X), 1e-3)


def test_an_ordinal_class_of_no_weight_gets_no_probability():
    fit = sd.solve(sd.OrdinalLoss(X, RATED, sample_weight=GRADES % 3 != 0) + 0.02 * sd.L1(), tol=1e-11)
    two = sd.solve(sd.LogisticLoss(X[GRADES % 3 != 0], GRADES[GRADES % 3 != 0]) + 0.02 * sd.L1(), tol=1e-11)
    close(fit.predict_proba(X), np.pad(two.predict_proba(X), [(0, 0), (1, 1)]), 1e-4)


@pytest.mark.parametrize("column", [GRADES == 3, GRADES + 0.3 * np.sin(np.arange(120))])
def test_separated_classes_have_no_minimiser(column):
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(sd.OrdinalLoss(np.c_[column, X], GRADES, unpenalized=[0]) + 0.1 * sd.L1())


def test_the_estimators_take_the_names():
    counts = np.round(AMOUNTS)
    for name, family, y in [
        ("gamma", sd.GammaLoss, AMOUNTS),
        ("tweedie", sd.TweedieLoss, counts),
        ("negative_binomial", sd.NegativeBinomialLoss, counts),
    ]:
        close(
            SparseRegressor(alpha=0.05, loss=name).fit(X, y).predict(X),
            sd.solve(family(X, y) + 0.05 * sd.L1()).predict(X),
        )
    fit = sd.solve(sd.OrdinalLoss(X, RATED) + 0.02 * sd.L1())
    model = pickle.loads(pickle.dumps(SparseClassifier(alpha=0.02, loss="ordinal").fit(X, RATED)))
    assert list(model.classes_) == sorted(LEVELS) and list(model.predict(X)) == list(fit.predict(X))
    close(model.predict_proba(X), fit.predict_proba(X)[:, np.argsort(LEVELS)])
    assert list(model.classes_[model.decision_function(X).argmax(axis=1)]) == list(fit.predict(X))
    simple = SparseClassifierCV(alphas=8, loss="ordinal", rule="one_se").fit(X, RATED)
    assert simple.alpha_ == simple.cross_validation_.one_se_value > simple.cross_validation_.best_value
    close(simple.coef_[0], sd.solve(sd.OrdinalLoss(X, RATED) + simple.alpha_ * sd.L1()).coef)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: sd.GammaLoss(X4, [1, 0, 2, 3]), "y is 0 in row 1"),
        (lambda: sd.TweedieLoss(X4, [1, 0, -2, 3]), "holds -2 in row 2"),
        (lambda: sd.TweedieLoss(X4, [1, 0, 2, 3], power=1), "PoissonLoss"),
        (lambda: sd.NegativeBinomialLoss(X4, [1, 0, 2, 3], theta=np.inf), "theta"),
        (lambda: sd.LogisticLoss(X4, [1, 0, 3, 2], trials=2), "row 2"),
        (lambda: sd.LogisticLoss(X4, [0.5, 0, 1, 1], trials=2), "sample_weight"),
        (lambda: sd.LogisticLoss(X4, [1, 0, 1, 1], trials=[2, 2]), "each of the 4 rows"),
        (lambda: sd.OrdinalLoss(X4, ["low", "high", "mid", "low"]), "ordered=True"),
        (lambda: sd.OrdinalLoss(X4, [0, 1, 2, 0], intercept=True), "cutpoints"),
        (lambda: sd.solve(sd.SquaredLoss(X4, [0, 1, 2, 0])).cutpoints, "OrdinalLoss"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(sd.ModelError, match=message):
        make()
