"""Intervals after selection: against the textbook on the second half, and by their coverage."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import sparsedsl as sd
from sparsedsl.selection.halves import RowHalves

rng = np.random.default_rng(0)
X = rng.standard_normal((120, 8))
Y = 1 + 2 * X[:, 0] - X[:, 1] + (1 + np.abs(X[:, 0])) * rng.standard_normal(120)


def second_half(loss, seed=0):
    return RowHalves(loss, np.random.default_rng(seed).spawn(1)[0]).rows


def test_least_squares_on_the_other_rows_with_the_jackknifes_errors():
    loss = sd.SquaredLoss(pd.DataFrame(X, columns=list("abcdefgh")), Y)
    result, rows = sd.infer(loss + 0.4 * sd.L1(), level=0.9), second_half(loss)
    kept = np.flatnonzero(result.fit.coef)
    A, y = np.c_[X[rows][:, kept], np.ones(60)], Y[rows]
    whole = np.linalg.lstsq(A, y)[0]
    moves = [np.linalg.lstsq(np.delete(A, i, 0), np.delete(y, i))[0] - whole for i in range(60)]
    errors, table = np.linalg.norm(moves, axis=0)[:-1], result.to_pandas()
    assert list(table.index) == ["abcdefgh"[j] for j in kept] and np.allclose(table["estimate"], whole[:-1], atol=1e-4)
    assert np.allclose(table["upper"] - table["estimate"], stats.t.ppf(0.95, 60 - len(whole)) * errors, rtol=1e-3)
    assert "within the selected zeros and ties" in repr(pickle.loads(pickle.dumps(result)))
    assert np.allclose(result.plot(Figure().subplots()).lines[0].get_xdata(), table["estimate"])


def test_the_second_half_has_no_say_in_the_selection():
    lam, other = sd.Parameter("lam"), Y.copy()
    other[second_half(sd.SquaredLoss(X, Y))] += 50 * X[second_half(sd.SquaredLoss(X, Y)), 5]
    fits = [sd.infer(sd.SquaredLoss(X, y) + lam * sd.L1(), lam, num=10).fit for y in (Y, other)]
    assert np.allclose(fits[0].coef, fits[1].coef)


def test_fission_gives_a_segments_mean_twice_the_variance():
    y = np.repeat([0.0, 30], 50) + rng.standard_normal(100)
    result = sd.infer(sd.SquaredLoss(None, y) + 40 * sd.Fused(), sigma=1.0)
    sizes = np.bincount(result.fit.segments())[result.fit.segments()]
    assert np.allclose(result.upper - result.estimate, stats.norm.ppf(0.975) * np.sqrt(2 / sizes))


def test_an_active_constraint_holds_in_the_estimate():
    loss = sd.SquaredLoss(X, Y)
    assert np.nansum(sd.infer(loss + 0.3 * sd.L1(), constraints=[loss.coef.sum() == 2]).estimate) == pytest.approx(2)


@pytest.mark.parametrize("family", ["quantile", "survival"])
def test_resampled_errors_are_near_the_asymptotic_ones(family):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((600, 2))
    if family == "quantile":
        loss, expected = sd.QuantileLoss(X, rng.standard_normal(600)), np.sqrt(np.pi / 2 / 300)
    else:
        loss, expected = sd.CoxLoss(X, rng.exponential(size=600), np.ones(600)), np.sqrt(1 / 300)
    result = sd.infer(loss + 1e-6 * sd.L1())
    assert (result.upper - result.estimate) / 1.96 == pytest.approx([expected] * 2, 0.35)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (sd.SquaredLoss(X[:30], Y[:30]) + 1e-3 * sd.L1(), "Too few rows"),
        (sd.LogisticLoss(X, X[:, 0] > 0) + 0.1 * sd.L1(), "separate"),
        (sd.SquaredLoss(X[:, [0, 0]], Y) + sd.Ridge(), "does not determine"),
        (sd.PoissonLoss(None, np.arange(30)) + sd.Fused(), "fission needs"),
        (sd.SquaredLoss(X, X) + sd.NuclearNorm(), "zeros and ties"),
        (sd.SquaredLoss(None, np.arange(9.0)) + sd.Fused(), "sigma="),
        (sd.SquaredLoss(None, Y, sample_weight=1 + np.arange(120) % 2) + sd.Fused(), "sample weights"),
        (sd.QuantileLoss(X, Y, quantile=0.97) + 0.01 * sd.L1(), "rarest"),
    ],
)
def test_no_number_where_no_method_is_valid(objective, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.infer(objective)


def test_the_stability_threshold():
    shares = np.r_[1.0, 0.9, 0.7, 0.4, np.zeros(16)]  # q = 3 of 20, so the threshold is 0.725 for one false feature
    result = sd.Stability(shares, list(range(20)), {}, 10, [], 0.5)
    assert result.selected() == [0, 1] and result.selected(2) == [0, 1, 2]
    with pytest.raises(sd.ModelError, match="no share bounds"):
        result.selected(0.4)
    with pytest.raises(sd.ModelError, match="fraction"):
        sd.stability(sd.SquaredLoss(X, Y) + sd.L1(), resamples=2, fraction=0.7).selected()


def test_each_output_has_its_own_noise():
    y = 20 + np.random.default_rng(2).standard_normal((2000, 2)) * [1, 5]
    result = sd.infer(sd.SquaredLoss(None, y) + 1e4 * sd.Fused())
    assert (result.upper - result.estimate)[0] == pytest.approx(1.96 * np.sqrt(2 / 2000) * np.array([1, 5]), 0.06)


def test_standardising_changes_no_interval_of_the_same_selection():
    results = [
        sd.infer(sd.SquaredLoss(X[:, :1], Y, standardize=own) + 0.1 * sd.L1() + sd.NonNegative())
        for own in (True, False)
    ]
    assert np.allclose(results[0].lower, results[1].lower) and np.allclose(results[0].upper, results[1].upper)
