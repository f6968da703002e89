"""`partial_fit` approaches the optimum of all the rows, however they are cut into batches."""

import pickle
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close

import sparsedsl as sd
from sparsedsl.sklearn import SparseClassifier, SparseClassifierCV, SparseRegressor, SparseRegressorCV

N, P = 1000, 8
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, P))
Y = X[:, :4] @ [2, 2, -1, -1] + 3 + RNG.standard_normal(N)
CODES = np.argmax(2 * X[:, :3] + RNG.gumbel(size=(N, 3)), axis=1)
LABELS = np.array(["a", "b", "c"])[CODES]
WEIGHTS = RNG.integers(0, 4, N) * (1 + 3.0 * (Y > 4))


def streamed(model, X, y, weights=None, passes=8, **options):
    """In batches of 1 to 500 rows."""
    rng = np.random.default_rng(1)
    for _ in range(passes):
        for rows in np.split(rng.permutation(N), [1, 3, 40, 200, 500]):
            own = None if weights is None else weights[rows]
            if own is None or own.any() or hasattr(model, "coef_"):
                model.partial_fit(X[rows], y[rows], sample_weight=own, **options)
    return model


def excess(model, objective):
    """Over cvxpy's optimum, relative to it. `objective` takes coefficients with one row a feature, and intercepts."""
    w, b = cp.Variable(model.coef_.T.shape), cp.Variable((1,) * (model.coef_.ndim - 1) + model.intercept_.shape)
    optimum = cp.Problem(cp.Minimize(total := objective(w, b))).solve(cp.CLARABEL)
    w.value, b.value = model.coef_.T, np.reshape(model.intercept_, b.shape)
    return total.value / optimum - 1


def squares(w, b, X=X, y=Y):
    return cp.sum_squares(X @ w + b - y) / (2 * N)


@pytest.mark.parametrize("solver, within", [("auto", 2e-3), ("sgd", 1e-2)])
@pytest.mark.parametrize(
    "penalty, formula",
    [
        (sd.L1(), cp.norm1),
        (sd.GroupNorm(4) + sd.Ridge(), lambda w: cp.norm(w[:4]) + cp.norm(w[4:]) + cp.sum_squares(w) / 2),
        (sd.L1() + sd.Fused(), lambda w: cp.norm1(w) + cp.norm1(cp.diff(w))),
        (sd.GroupNorm([range(5), range(3, 8)]), lambda w: cp.norm(w[:5]) + cp.norm(w[3:])),
        (sd.SortedL1([2, 2, 1, 1, 1, 1, 1, 1]), lambda w: cp.norm1(w) + cp.sum_largest(cp.abs(w), 2)),
    ],
    ids=["lasso", "groups", "fused", "overlapping", "sorted"],
)
def test_penalties(penalty, formula, solver, within):
    model = streamed(SparseRegressor(penalty, 0.2, solver=solver), X, Y, passes=5)
    assert excess(model, lambda w, b: squares(w, b) + 0.2 * formula(w)) < within


def test_rda_finds_the_zeros_and_a_set_holds():
    assert np.flatnonzero(streamed(SparseRegressor(alpha=0.2), X, Y).coef_).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(streamed(SparseRegressor(sd.L1() + sd.NonNegative(), 0.2), X, Y).coef_).tolist() == [0, 1]
    latent = sd.LatentGroupNorm([range(4), range(3, 8)])
    model = streamed(SparseRegressor(latent, 0.3, standardize=True), X, Y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 2, 3]


def test_weights_and_standardising_on_columns_of_any_size():
    wild = (X + 50) * np.logspace(-3, 3, P)
    shares = WEIGHTS / WEIGHTS.sum()
    means = shares @ wild
    scale = np.sqrt(shares @ (wild - means) ** 2)
    model = streamed(SparseRegressor(alpha=0.2, standardize=True), wild, Y, WEIGHTS, passes=15)
    model.intercept_, model.coef_ = model.intercept_ + means @ model.coef_, scale * model.coef_
    Z = (wild - means) / scale
    assert excess(model, lambda w, b: shares @ cp.square(Z @ w + b - Y) / 2 + 0.2 * cp.norm1(w)) < 5e-3


@pytest.mark.parametrize("solver", ["rda", "sgd"])
def test_a_batch_counts_by_its_rows_and_their_weight(solver):
    """The mean of y is 10 * 2.5 / (2.5 + 10), where weighing batches alike gives 5, and rows alike 0.9."""
    model = SparseRegressor(solver=solver)
    for _ in range(200):
        model.partial_fit(np.zeros((10, 1)), np.zeros(10))
        model.partial_fit(np.zeros((1, 1)), [10.0], sample_weight=[2.5])
    assert 1.5 < model.intercept_ < 2.5


def test_sparse_rows_and_several_outputs():
    thin = sp.csr_array(X * (np.abs(X) > 1))
    both = np.c_[Y, X[:, 0] - Y]
    model = streamed(SparseRegressor(alpha=0.1), thin, Y)
    assert excess(model, lambda w, b: squares(w, b, thin) + 0.1 * cp.norm1(w)) < 3e-3
    model = streamed(SparseRegressor(sd.L21(), 0.1), thin, both)
    rows = np.ones((N, 1))
    assert excess(model, lambda w, b: squares(w, rows @ b, thin, both) + 0.1 * cp.sum(cp.norm(w, axis=1))) < 3e-3


def test_classes_from_batches_that_lack_some():
    def objective(w, b):
        z = X @ w + np.ones((N, 1)) @ b
        return cp.mean(cp.log_sum_exp(z, axis=1) - z[np.arange(N), CODES]) + 0.02 * cp.norm1(cp.vec(w, order="C"))

    model = streamed(SparseClassifier(alpha=0.02), X, LABELS, classes=["c", "a", "b"])
    assert excess(model, objective) < 3e-3
    assert model.predict(5 * np.eye(3, P)).tolist() == model.classes_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("loss, formula", [("logistic", lambda m: cp.logistic(-m)), ("hinge", lambda m: cp.pos(1 - m))])
def test_two_classes(loss, formula):
    signs = np.where(CODES > 0, 1, -1)[:, None]
    model = streamed(SparseClassifier(alpha=0.02, loss=loss), X, signs[:, 0], classes=[-1, 1])
    assert excess(model, lambda w, b: cp.mean(formula(cp.multiply(signs, X @ w + b))) + 0.02 * cp.norm1(w)) < 1e-2


def test_several_labels_a_row():
    on = (X[:, :3] > 0).astype(int)
    model = streamed(SparseClassifier(), X, on, passes=2, classes=[0, 1, 2])
    assert (model.predict(X) == on).mean() > 0.95


def test_a_pickle_resumes_and_does_not_grow():
    model = SparseRegressor(alpha=0.2, standardize=True).partial_fit(X[:300], Y[:300])
    stored = pickle.dumps(model)
    close(streamed(pickle.loads(stored), X, Y, passes=2).coef_, streamed(model, X, Y, passes=2).coef_, 0)
    assert len(pickle.dumps(model)) < len(stored) + 20 < 5000


def test_an_estimator_of_the_first_release_opens_and_goes_on():
    model = pickle.loads((Path(__file__).parents[1] / "stored" / "classifier_1.pickle").read_bytes())
    rows = np.array([[-3.0, 0], [3, 1]])
    assert model.predict(rows).tolist() == ["no", "yes"]
    assert model.partial_fit(rows, ["no", "yes"]).predict(rows).tolist() == ["no", "yes"]


@pytest.mark.parametrize("standardize", [False, True])
def test_it_goes_on_from_fit_and_fit_starts_again(standardize):
    model = SparseRegressor(alpha=0.2, standardize=standardize)
    fitted = model.fit(3 * X, Y).coef_
    for row in range(10):
        model.partial_fit(3 * X[[row]], Y[[row]])
    assert 0 < np.abs(model.coef_ - fitted).max() < 0.05
    assert np.array_equal(model.coef_ != 0, fitted != 0)
    assert model.dual_gap_ == np.inf
    assert not hasattr(model, "fit_")
    close(model.fit(3 * X, Y).coef_, fitted, 0)


def test_alpha_may_change_and_names_reach_the_penalty():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = SparseRegressor(sd.GroupNorm({"signal": list("abcd"), "noise": list("efgh")}), 100).partial_fit(frame, Y)
    assert not model.coef_.any()
    assert np.flatnonzero(model.set_params(alpha=0.5).partial_fit(frame, Y).coef_).tolist() == [0, 1, 2, 3]


def test_a_refused_batch_changes_nothing():
    model = SparseClassifier().partial_fit(X, LABELS, classes=["a", "b", "c"])
    stored = pickle.dumps(model)
    for batch, message in [
        ((X[:1], ["d"]), "y holds 'd'"),
        ((X, LABELS, ["a", "b"]), "was 'a', 'b', 'c' before"),
        ((X[:, :3], LABELS), "3 features"),
        ((X * np.nan, LABELS), "NaN"),
        ((X, (X > 0).astype(int)), "number of outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*batch)
    assert pickle.dumps(model.partial_fit(X, LABELS, sample_weight=np.zeros(N))) == stored


@pytest.mark.parametrize(
    "model, y, message",
    [
        (SparseClassifier(), LABELS, "classes must be passed"),
        (SparseRegressor(solver="coordinate"), Y, "solver='rda'"),
        (SparseRegressor(loss=partial(sd.SquaredLoss, reduction="sum")), Y, "not a mean"),
    ],
)
def test_a_mistake(model, y, message):
    with pytest.raises(sd.ModelError, match=message):
        model.partial_fit(X, y)


def test_the_cross_validated_estimators_take_no_stream():
    assert not any(hasattr(kind(), "partial_fit") for kind in (SparseRegressorCV, SparseClassifierCV))
