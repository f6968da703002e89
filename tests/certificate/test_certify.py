"""Gaps for points from elsewhere, against scikit-learn, closed forms and hand-written cvxpy."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from common import X4, Y4, close, regression
from sklearn.linear_model import Lasso, LogisticRegression, MultiTaskLasso

import sparsedsl as sd

LASSO = sd.SquaredLoss(X4, Y4) + 0.5 * sd.L1()  # its minimum is 1.75, at (2.5, 0.5) and the intercept 10


def test_scikit_learns_converged_lasso_has_a_small_gap():
    X, y = regression(60, 100)
    theirs = Lasso(0.05, tol=1e-12, max_iter=100_000).fit(X, y)
    fit = sd.certify(sd.SquaredLoss(X, y) + 0.05 * sd.L1(), (theirs.coef_, theirs.intercept_))
    assert fit.status == "optimal" and fit.gap < 1e-9 * fit.objective
    assert (fit.coef == theirs.coef_).all() and fit.intercept == theirs.intercept_
    close(fit.predict(X), theirs.predict(X), 1e-12)
    assert fit.verify().ok


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("passes", [1, 5, 20])
def test_the_gap_of_a_lasso_stopped_early_just_covers_its_error(passes):
    X, y = regression(60, 100)
    early, late = (Lasso(0.05, tol=1e-14, max_iter=count).fit(X, y) for count in (passes, 100_000))
    values = [np.mean((y - m.predict(X)) ** 2) / 2 + 0.05 * np.abs(m.coef_).sum() for m in (early, late)]
    fit = sd.certify(sd.SquaredLoss(X, y) + 0.05 * sd.L1(), (early.coef_, early.intercept_))
    assert fit.status == "suboptimal" and fit.objective == pytest.approx(values[0], rel=1e-13)
    assert values[0] - values[1] <= fit.gap <= 1.02 * (values[0] - values[1])


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning", "ignore:Solving with cvxpy")
@pytest.mark.parametrize("seed", range(5, 17))
def test_the_gap_is_true_and_tight_for_any_convex_model(seed):
    model = oracle.random_model(seed, **oracle.EVERYTHING)
    if (optimum := model.optimum()) is None:
        pytest.skip("cvxpy finds no minimiser")
    coef, intercept = model.coef.value, getattr(model.intercept, "value", 0.0)
    for noise in (0.0, 0.1):
        moved = coef + noise * np.random.default_rng(seed).standard_normal(coef.shape)
        fit = sd.certify(model.objective, (moved, intercept), model.constraints)
        assert (fit.coef.ravel() == moved.ravel()).all()
        error = fit.objective - optimum
        assert error - 1e-7 * optimum <= fit.gap <= 1.02 * max(error, 0) + 2e-6 * optimum
        assert noise or fit.status == "optimal"


def test_every_form_of_the_point():
    w, b = sd.Variable(2, "w"), sd.Variable((), "b")
    explicit = sd.SquaredLoss(X4 @ w + b, Y4) + 0.5 * sd.L1(w)
    for objective, x in [
        (LASSO, ([2.5, 0.5], 10)),
        (LASSO, [np.array([[2.5, 0.5]]), np.array([10.0])]),
        (LASSO, {"coef": [2.5, 0.5], "intercept": 10}),
        (LASSO, sd.solve(LASSO)),
        (LASSO, (2.5, 0.5)),
        (explicit, [2.5, 0.5]),
        (explicit, ([2.5, 0.5], 10)),
        (explicit, {w: [2.5, 0.5], b: 10}),
    ]:
        fit = sd.certify(objective, x)
        assert fit.status == "optimal" and fit.objective == pytest.approx(1.75)
    without_intercept = sd.certify(LASSO, ([2.5, 0.5], 0))
    assert without_intercept.intercept == 0 and without_intercept.gap == pytest.approx(50, rel=0.011)


@pytest.mark.parametrize("penalty", [sd.L1(), sd.Fused(), sd.GroupNorm([[0, 1], [1]])], ids=str)
def test_coefficients_alone_get_their_best_intercept(penalty):
    counts, coef = np.array([3, 0, 7, 1]), np.array([0.3, -0.8])
    fit = sd.certify(sd.PoissonLoss(X4, counts, standardize=True) + 0.1 * penalty, coef)
    assert fit.intercept == pytest.approx(np.log(counts.sum() / np.exp(X4 @ coef).sum()), abs=1e-5)
    assert (fit.coef == coef).all()


def test_a_series_is_matched_by_name():
    objective = sd.SquaredLoss(pd.DataFrame(X4, columns=["a", "b"]), Y4) + 0.5 * sd.L1()
    assert sd.certify(objective, (pd.Series({"b": 0.5, "a": 2.5}), 10)).status == "optimal"


def test_coefficients_are_on_the_original_scale():
    objective = sd.SquaredLoss(X4 * [10, 0.1], Y4, standardize=True) + sd.Parameter("lam") * sd.L1()
    fit = sd.certify(objective, ([0.25, 5], 10), params={"lam": 0.5})
    assert fit.status == "optimal" and fit.objective == pytest.approx(1.75) and fit.coef.tolist() == [0.25, 5]


def test_scikit_learns_orientation():
    X, Y = regression(40, 6, outputs=(3,))
    theirs, objective = MultiTaskLasso(0.1, tol=1e-12).fit(X, Y), sd.SquaredLoss(X, Y) + 0.1 * sd.L21()
    with pytest.raises(sd.ModelError, match=r"pass coef_\.T"):
        sd.certify(objective, (theirs.coef_, theirs.intercept_))
    assert sd.certify(objective, (theirs.coef_.T, theirs.intercept_)).status == "optimal"
    labels = Y[:, 0] > 1
    theirs = LogisticRegression(tol=1e-10).fit(X, labels)
    objective = sd.LogisticLoss(X, labels, reduction="sum") + sd.Ridge()
    assert sd.certify(objective, (theirs.coef_, theirs.intercept_)).status == "optimal"


def test_an_infeasible_point_is_never_optimal():
    loss = sd.SquaredLoss(X4, Y4)
    fit = sd.certify(loss, ([3, 1], 10), [sd.L1() <= 2])
    assert (fit.status, fit.objective, fit.violation) == ("infeasible", 0, 1)
    fit = sd.certify(loss + sd.NonNegative(), ([3, -1], 10))
    assert (fit.status, fit.objective) == ("infeasible", 2) and fit.coef[1] == -1
    assert fit.violation == pytest.approx(1 / np.sqrt(5))  # over the coefficients' root mean square
    assert sd.certify(loss, ([2, 0], 10), [sd.L1() <= 2]).status == "optimal"
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.certify(loss, ([3, 1], 10), [loss.coef >= 2, loss.coef.sum() <= 1])


def test_independent_blocks():
    u, v = sd.Variable(2), sd.Variable(2)
    objective = sum(sd.SquaredLoss(X4 @ w, Y4 - 10) + 0.5 * sd.L1(w) for w in (u, v))
    assert sd.certify(objective, {u: [2.5, 0.5], v: [2.5, 0.5]}).status == "optimal"
    assert sd.certify(objective, {u: [2.5, 0.5], v: [3.5, 0.5]}).gap == pytest.approx(0.5, rel=0.011)


def test_a_penalty_with_no_dual_gives_no_gap():
    class Magnitudes(sd.Penalty):
        def value(self, x):
            return np.abs(x).sum()

        def prox(self, v, step):
            return v - np.clip(v, -step, step)

    objective = sd.SquaredLoss(X4, Y4) + 0.5 * Magnitudes()
    good, bad = (sd.certify(objective, (coef, 10)) for coef in ([2.5, 0.5], [3, 1]))
    assert (good.status, bad.status, good.gap, bad.gap) == ("converged", "suboptimal", np.inf, np.inf)


def test_a_wild_point_and_a_search_cut_short():
    X, y = regression(40, 30)
    objective = sd.PoissonLoss(X, np.abs(y).round()) + 0.01 * sd.L1()
    assert sd.certify(objective, np.full(30, 1e4)).status == "suboptimal"
    best, short = sd.solve(objective), sd.certify(objective, np.zeros(30), max_iter=1)
    assert short.iterations <= 1 and short.objective - best.objective <= short.gap < np.inf


def test_the_fit_keeps_its_own_copy_and_pickles():
    coef = np.array([2.5, 0.5])
    fit = sd.certify(LASSO, (coef, 10))
    coef[:] = 0
    assert pickle.loads(pickle.dumps(fit)).coef.tolist() == [2.5, 0.5]


@pytest.mark.parametrize(
    ("x", "message"),
    [([1, 2, 3], "shape"), ([1, np.nan], "nan"), (([1, 2], [1, 2]), "intercept has shape"), ({}, "no value")],
)
def test_mistakes(x, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.certify(LASSO, x)


def test_an_intercept_that_the_model_lacks():
    objective = sd.SquaredLoss(X4, Y4, intercept=False) + 0.5 * sd.L1()
    assert sd.certify(objective, ([2.5, 0.5], 0.0)).status == "optimal"
    with pytest.raises(sd.ModelError, match="has none"):
        sd.certify(objective, ([2.5, 0.5], 10))
