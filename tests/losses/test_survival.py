"""Cox regression with ties, strata and entry times, against sums over each risk set written out."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from common import X4, close, same_optimum
from oracle_losses import cox_by_hand

import sparsedsl as sd

LAM = sd.Parameter("lam")


def cohort(n=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    time = np.ceil(8 * rng.exponential(np.exp(-X[:, 0])))
    options = {"strata": rng.choice(["a", "b", "c"], n), "entry": time - rng.integers(1, 9, n), "ties": "efron"}
    return X, time, rng.random(n) < 0.7, rng.integers(0, 4, n) / 2, options


@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("left_out", [(), ("ties",), ("entry",), ("strata",), ("ties", "entry")])
def test_the_value_for_any_range_of_z(spread, left_out):
    X, time, event, weights, options = cohort()
    options, z = {name: own for name, own in options.items() if name not in left_out}, spread * X[:, 1]
    loss = sd.CoxLoss(None, time, event, sample_weight=weights, **options)
    assert sd.value(loss, z) == pytest.approx(
        cox_by_hand(time, event, weights, cp.Constant(z), **options).value, rel=1e-12
    )


def test_a_small_risk_set_keeps_its_digits_after_a_huge_risk_has_left():
    z = np.array([100.0, 0, 1, 0])
    loss = sd.CoxLoss(None, [9, 9, 2, 3], [1, 0, 1, 0], entry=[5, 0, 0, 0])
    assert sd.value(loss, z) == pytest.approx(np.log(2 + np.e) - 1)
    fit = sd.solve(sd.CoxLoss(X4, [9, 9, 2, 3], [1, 0, 1, 0], entry=[5, 0, 0, 0], offset=z) + 0.3 * sd.L1())
    assert fit.status == "optimal" and fit.objective == pytest.approx((np.log(2 + np.e) - 1) / 4) and not fit.support


@pytest.mark.parametrize("penalty, by_hand", [(sd.L1(), cp.norm1), (sd.Fused(), lambda w: cp.norm1(cp.diff(w)))])
def test_the_optimum(penalty, by_hand):
    X, time, event, weights, options = cohort()
    fit, w = sd.solve(sd.CoxLoss(X, time, event, sample_weight=weights, **options) + 0.03 * penalty), cp.Variable(4)
    same_optimum(fit, cox_by_hand(time, event, weights, X @ w, **options) / weights.sum() + 0.03 * by_hand(w))
    assert fit.verify().ok


def test_splitting_a_row_in_time_changes_nothing():
    X, time, event, _, options = cohort()
    middle, twice = (time + options["entry"]) / 2, np.tile(np.arange(60), 2)
    whole = sd.CoxLoss(X, time, event, reduction="sum", **options)
    options |= {"entry": np.r_[options["entry"], middle], "strata": options["strata"][twice]}
    split = sd.CoxLoss(X[twice], np.r_[middle, time], np.r_[0 * event, event], reduction="sum", **options)
    close(*(sd.path(own + LAM * sd.L1(), LAM, num=5, tol=1e-11).coefs for own in (whole, split)), 1e-4)


def test_a_column_that_is_constant_in_each_stratum_does_no_harm():
    X, time, event, _, options = cohort()
    fit = sd.solve(
        sd.CoxLoss(np.c_[options["strata"] == "a", X], time, event, unpenalized=[0], **options) + 0.03 * sd.L1()
    )
    plain = sd.solve(sd.CoxLoss(X, time, event, **options) + 0.03 * sd.L1())
    assert fit.status == "optimal" and fit.objective == pytest.approx(plain.objective, rel=2e-6)


def test_survival_is_from_breslows_baseline():
    X, time, event, weights, options = cohort()
    offset, times = 600 + X[:, 3], [-1, 1, 2.5, 7, 1000]
    fit = sd.solve(sd.CoxLoss(X, time, event, sample_weight=weights, offset=offset, **options) + 0.02 * sd.L1())
    risks, strata = np.exp(X @ fit.coef + X[:, 3]), options["strata"]
    at_risk = (time >= time[:, None]) & (options["entry"] < time[:, None]) & (strata == strata[:, None])
    steps = event * weights / np.maximum(at_risk @ (weights * risks), 1e-300)
    hazards = np.array([(strata == strata[:, None]) @ (steps * (time <= own)) for own in times]).T
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        close(own.survival(X, times, strata, offset), np.exp(-hazards * risks[:, None]), 1e-10)
    close(
        fit.survival(X[strata == "b"], 7, "b", offset[strata == "b"])[:, 0],
        np.exp(-hazards[:, 3] * risks)[strata == "b"],
    )
    for wrong, message in [(None, "with strata"), (["z"] * 60, "never saw")]:
        with pytest.raises(sd.ModelError, match=message):
            fit.survival(X, times, wrong, offset)


def test_labelled_strata_and_entries_are_matched_by_label():
    X, time, event, _, options = cohort()
    index = [f"case {i}" for i in range(60)]
    columns = pd.DataFrame({"site": options["strata"], "sex": X[:, 3] > 0}, index)
    entry = pd.Series(pd.to_timedelta(options["entry"], "D"), index)
    loss = sd.CoxLoss(
        pd.DataFrame(X, index), pd.to_timedelta(time, "D"), event, strata=columns[::-1], entry=entry[::-1]
    )
    plain = sd.CoxLoss(X, time, event, strata=[f"{a}{b}" for a, b in columns.to_numpy()], entry=options["entry"])
    assert sd.value(loss, np.ones(4)) == pytest.approx(sd.value(plain, np.ones(4)))


def test_a_group_with_no_event_has_no_minimiser():
    X, time, event, _, options = cohort()
    with pytest.warns(sd.ConvergenceWarning, match="no minimiser"):
        sd.solve(sd.CoxLoss(np.c_[~event & (X[:, 3] > 0), X], time, event, unpenalized=[0], **options) + 0.1 * sd.L1())


def test_concordance_is_harrells_within_strata():
    X, time, event, weights, options = cohort(90)
    train, test = np.arange(40), np.arange(40, 90)
    loss = sd.CoxLoss(X, time, event, sample_weight=weights, **options)
    result = sd.cross_validate(loss + LAM * sd.L1(), LAM, cv=[(train, test)], values=[0.02], metric="concordance")
    z, t, d, strata, entry = (
        own[test] for own in (result.predictions, time, event, options["strata"], options["entry"])
    )
    pairs = (
        d[:, None] & (strata == strata[:, None]) & (entry < t[:, None]) & ((t > t[:, None]) | ((t == t[:, None]) & ~d))
    )
    share = np.average((1 + np.sign(z[:, None] - z)) / 2, weights=pairs * np.outer(weights[test], weights[test]))
    assert result.losses[0, 0] == pytest.approx(1 - share) and pairs.sum() > 10


@pytest.mark.parametrize(
    "options, message",
    [
        ({"ties": "exact"}, "efron"),
        ({"entry": [0, 2, 0, 0]}, "row 1"),
        ({"strata": ["a", None, "a", "b"]}, "row 1"),
        ({"strata": [1, 2]}, "one label a row"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.CoxLoss(X4, [1, 2, 3, 4], [1, 1, 0, 1], **options)
