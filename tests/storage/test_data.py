"""Data as people hold it gives the clean data's answer, and is left as it was."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from sklearn.linear_model import Lasso, LogisticRegression

import sparsedsl as sd


def lasso(X, y, lam, **options):
    return sd.solve(sd.SquaredLoss(X, y, **options) + lam * sd.L1(), tol=1e-12)


def frozen(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def with_repeats(a):
    once = sp.csc_array(a / 2)
    return sp.csc_array((np.repeat(once.data, 2), np.repeat(once.indices, 2), 2 * once.indptr), shape=a.shape)


STORES = [
    np.asfortranarray,
    np.ndarray.tolist,
    frozen,
    lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    lambda a: a[::-1].copy()[::-1],
    *(lambda a, kind=kind: a.astype(kind) for kind in (np.float32, np.float16, np.int8, np.uint8, ">f8", object)),
    pd.DataFrame,
    lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "float32"}),
    lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    pl.DataFrame,
    sp.csr_matrix,
    sp.coo_array,
    sp.lil_array,
    lambda a: sp.csc_array(a.astype(np.int8)),
    with_repeats,
]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("store", STORES)
def test_every_way_to_store_x(store, standardize):
    X = store(3 * (X4 + 1))
    fit = lasso(X, Y4, 0.5 if standardize else 1.5, standardize=standardize)
    close([*fit.coef, fit.intercept], [2.5 / 3, 0.5 / 3, 7])
    close(fit.predict(X), 10 + X4 @ [2.5, 0.5])


def test_data_is_not_changed():
    X, y, weights = with_repeats(X4 + 1), Y4.copy(), np.arange(1.0, 5)
    arrays = [X.data, X.indices, X.indptr, y, weights]
    before = [array.copy() for array in arrays]
    lasso(X, y, 0.1, sample_weight=weights, standardize=True)
    assert all(np.array_equal(a, b) and a.flags.writeable for a, b in zip(arrays, before, strict=True))


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("standardize", [False, True])
def test_empty_and_constant_columns(store, standardize):
    fit = lasso(store(np.c_[X4, np.zeros(4), np.full(4, 0.7)]), Y4, 0.5, standardize=standardize)
    close([*fit.coef, fit.intercept], [2.5, 0.5, 0, 0, 10])


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_standardising_uses_weighted_deviations(store):
    X, y = regression(40, 6)
    X = X * (X > 0) * [1, 10, 100, 1e-3, 1, 1] + [0, 0, 0, 0, 0, 1e6]
    weights = np.arange(40.0)
    deviations = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    loss = sd.SquaredLoss(store(X), y, sample_weight=weights, standardize=True)
    theirs = Lasso(0.05, tol=1e-13).fit((X - X.mean(axis=0)) / deviations, y, sample_weight=weights)
    np.testing.assert_allclose(loss.scale, deviations, rtol=1e-9)
    close(sd.solve(loss + 0.05 * sd.L1(), tol=1e-9).coef * deviations, theirs.coef_, 1e-4)


def test_sets_see_the_original_scale_and_hold_exactly():
    loss = sd.SquaredLoss(X4 * [0.3, 7], Y4, standardize=True)
    fit = sd.solve(loss + 0.5 * sd.L1() + sd.Box(0.1, 0.7))
    assert fit.coef.tolist() == [0.7, 0.1]


def test_sample_weights_equal_repeated_rows():
    repeated = lasso(X4[[0, 1, 2, 3, 3]], Y4[[0, 1, 2, 3, 3]], 0.5)
    weighted = lasso(np.r_[X4, [[9, 9]]], np.r_[Y4, 100], 0.5, sample_weight=[1, 1, 1, 2, 0])
    close([*weighted.coef, weighted.objective], [*repeated.coef, repeated.objective])


def test_offset_mask_and_reduction():
    close(lasso(X4, Y4 + X4[:, 0], 2, offset=X4[:, 0], reduction="sum").coef, [2.5, 0.5])
    y = np.array([3.0, np.nan, -2])
    fit = sd.solve(sd.SquaredLoss(None, y, mask=~np.isnan(y), reduction="mean") + sd.L1() / 3, tol=1e-12)
    close(fit.coef, [2, 0, -1])


def test_one_column_of_y_gives_one_column_of_coef():
    fit = lasso(X4, Y4[:, None], 0.5)
    assert fit.coef.shape == (2, 1) and fit.intercept.shape == (1,) and fit.predict(X4).shape == (4, 1)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("no", "yes"), (2.5, 7.0)])
@pytest.mark.parametrize("store", [np.asarray, list, pd.Series, pd.Categorical, pl.Series])
def test_any_two_labels(labels, store):
    X, signal = regression(50, 4)
    y = np.array(labels)[(signal > 1).astype(int)]
    fit = sd.solve(sd.LogisticLoss(X, store(y.tolist()), reduction="sum") + sd.Ridge(), tol=1e-12)
    theirs = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(X, signal > 1)
    close(fit.predict_proba(X), theirs.predict_proba(X))
    assert fit.classes.tolist() == list(labels) and ((fit.predict(X) == labels[1]) == theirs.predict(X)).all()


def test_multinomial_matches_scikit_learn():
    X, signal = regression(80, 5)
    y = np.array(["c", "a", "b"])[np.digitize(signal, [0.5, 1.5])]
    fit = sd.solve(sd.MultinomialLoss(X, y, reduction="sum") + sd.Ridge(), tol=1e-12)
    theirs = LogisticRegression(tol=1e-12, solver="newton-cg").fit(X, y)
    close(fit.coef, theirs.coef_.T, 1e-5)
    close(fit.intercept, theirs.intercept_ - theirs.intercept_.mean(), 1e-5)
    assert (fit.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_stopping_ignores_the_units_of_y(scale):
    close(sd.solve(sd.SquaredLoss(X4, scale * Y4) + 0.5 * scale * sd.L1()).coef / scale, [2.5, 0.5], 1e-2)


@pytest.mark.parametrize("level", [0.0, 0.1, 5e9])
def test_constant_response(level):
    fit = lasso(regression(7, 3)[0], np.full(7, level), 0.5)
    assert fit.status == "optimal" and not fit.coef.any()


@pytest.mark.parametrize("store", [np.ascontiguousarray, np.asfortranarray, np.float32, sp.csc_array])
def test_x_is_not_copied_or_densified(store):
    rng = np.random.default_rng(0)
    X = store(rng.standard_normal((500, 20_000)) * (rng.random((500, 20_000)) < 0.02))
    y = X @ np.r_[np.full(5, 3.0), np.zeros(19_995)]
    lasso(X[:, :200], y, 0.05, standardize=True)
    tracemalloc.start()
    fit = lasso(X, y, 0.05, standardize=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and peak < 0.45 * 8 * 500 * 20_000


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("mean", [1e10, 1e13, 1e14])
def test_a_free_column_with_a_huge_mean_is_not_taken_for_the_intercept(mean):
    X, y = regression(40, 4)
    shifted = X + mean * np.eye(4)[0]
    least = np.linalg.lstsq(np.c_[np.ones(40), shifted[:, 0] - mean], y)[1][0] / 80
    fit = sd.solve(sd.SquaredLoss(shifted, y) + 9 * sd.L1(weights=[0, 1, 1, 1]))
    assert fit.objective - least <= fit.gap + 1e-12
