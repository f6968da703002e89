"""The solvers, the options of a solve, and the fit."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from common import X4, Y4, close, regression
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import sparsedsl as sd
from sparsedsl.storage import design

X, Y = regression(60, 400)
HARD = sd.SquaredLoss(X, Y) + 0.003 * sd.L1()


@pytest.mark.parametrize("solver", ["coordinate", "proximal"])
@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
def test_lasso_on_a_working_set_matches_scikit_learn(solver, store):
    theirs = linear_model.LassoLars(0.003).fit(X, Y)
    fit = sd.solve(sd.SquaredLoss(store(X), Y) + 0.003 * sd.L1(), solver=solver, tol=1e-10)
    close(fit.coef, theirs.coef_)
    assert fit.support == np.flatnonzero(theirs.coef_).tolist()


@pytest.mark.parametrize("solver", ["coordinate", "proximal"])
def test_published_diabetes_lasso(solver):
    """A knot of the lasso path of Efron, Hastie, Johnstone and Tibshirani (2004), as R's lars prints it."""
    loss = sd.SquaredLoss(*load_diabetes(return_X_y=True), reduction="sum")
    fit = sd.solve(loss + 19.9812546781 * sd.L1(), solver=solver, tol=1e-10)
    close(fit.coef, [0, -197.7565, 522.2648, 297.1597, -103.9462, 0, -223.9260, 0, 514.7495, 54.7677], 0.05)


def test_multitask_lasso_matches_scikit_learn():
    X, Y = regression(50, 200, outputs=(4,))
    theirs = linear_model.MultiTaskLasso(0.2, tol=1e-12, max_iter=100_000).fit(X, Y)
    for penalty in (sd.L21(), sd.GroupNorm([range(4)], axis=1), sd.GroupNorm(1, joint=True)):
        close(sd.solve(sd.SquaredLoss(X, Y) + 0.2 * penalty, tol=1e-11).coef, theirs.coef_.T)


@pytest.mark.parametrize("ord", [2, np.inf])
def test_a_large_tree_gets_whole_subtrees_of_zeros(ord):
    tree = nx.balanced_tree(3, 5, nx.DiGraph)
    fit = sd.solve(sd.LogisticLoss(X[:, :364], Y > 1) + 0.01 * sd.GroupNorm(tree, ord=ord))
    assert fit.plan.solver == "coordinate" and fit.status == "optimal" and fit.verify().ok
    assert 0 < len(fit.support) < 364 and all(fit.coef[parent] for parent, child in tree.edges if fit.coef[child])


@pytest.mark.parametrize("store", [np.asarray, lambda a: sp.csc_array(a * (a > 0.5))])
@pytest.mark.parametrize("columns", [20, 400])
def test_ridge_is_one_linear_solve(columns, store):
    A, weights = store(X[:, :columns]), np.arange(60) % 3
    fit = sd.solve(sd.SquaredLoss(A, Y, sample_weight=weights, reduction="sum") + 2 * sd.Ridge())
    theirs = linear_model.Ridge(2).fit(A.toarray() if sp.issparse(A) else A, Y, sample_weight=weights)
    assert fit.plan.solver == "direct" and fit.iterations == 1
    close([*fit.coef, fit.intercept], [*theirs.coef_, theirs.intercept_])


@pytest.mark.parametrize("columns", [10, 400])
def test_least_squares_with_duplicates_and_more_columns_than_rows(columns):
    A = np.c_[X[:, :columns], X[:, 0]]
    fit = sd.solve(sd.SquaredLoss(A, Y))
    assert fit.status == "optimal"
    close(fit.predict(A), linear_model.LinearRegression().fit(A, Y).predict(A))


def test_non_negative_least_squares():
    loss = sd.SquaredLoss(X[:, :90], Y, intercept=False, reduction="sum")
    fit = sd.solve(loss, [loss.coef >= 0], tol=1e-10)
    assert fit.status == "optimal" and fit.plan.solver == "coordinate"
    close(fit.coef, nnls(X[:, :90], Y)[0])


@pytest.mark.parametrize("loss, y", [(sd.SquaredLoss, Y), (sd.LogisticLoss, Y > 1)])
def test_a_working_set_too_large_to_copy_gives_the_same_answer(monkeypatch, loss, y):
    objective = loss(X[:, :100], y) + 0.003 * sd.L1() + 0.1 * sd.Ridge()
    monkeypatch.setattr(design, "_SMALL_COPY", 0)
    fit = sd.solve(objective)
    assert fit.status == "optimal" and fit.verify().ok


@pytest.mark.parametrize(
    "options, status",
    [({"max_iter": 3}, "max_iter"), ({"time_limit": 0}, "time_limit"), ({"tol": 0, "atol": 0}, "stalled")],
)
@pytest.mark.parametrize("solver", ["coordinate", "proximal"])
def test_stopping_early_warns_and_keeps_a_true_gap(solver, options, status):
    optimum = sd.solve(HARD, tol=1e-12).objective
    with pytest.warns(sd.ConvergenceWarning, match=status) as caught:
        fit = sd.solve(HARD, solver=solver, **options)
    assert fit.status == status and caught[0].filename == __file__
    assert fit.objective - optimum <= fit.gap < np.inf
    assert fit.objective == min(record["objective"] for record in fit.history)


def test_a_callback_sees_fits_and_can_interrupt():
    seen = []
    fit = sd.solve(HARD, callback=lambda fit: seen.append(fit) or len(seen) == 2)
    assert fit.status == "interrupted" and [f.objective for f in seen] == [r["objective"] for r in fit.history]
    assert seen[0].objective > seen[1].objective and seen[1].coef.any()


def test_warm_starts():
    fit = sd.solve(HARD, tol=1e-9)
    rebuilt = sd.SquaredLoss(X, Y) + 0.003 * sd.L1()
    assert sd.solve(HARD, warm_start=fit).iterations == 0
    assert sd.solve(rebuilt, warm_start=pickle.loads(pickle.dumps(fit))).iterations == 0
    for start in (fit.coef, {"coef": fit.coef + 1e-13, "intercept": fit.intercept}):
        again = sd.solve(rebuilt, warm_start=start)
        assert again.iterations < fit.iterations / 3 and again.support == fit.support


def test_thread_limit_and_progress(capsys):
    assert sd.solve(HARD, n_threads=1, progress=True).status == "optimal"
    assert "gap=" in capsys.readouterr().err


def test_one_problem_from_several_threads():
    problem = sd.Problem(sd.SquaredLoss(X4, Y4) + sd.Parameter("lam") * sd.GroupNorm([[0, 1]]))
    levels = np.linspace(0.1, 3, 40)
    with ThreadPoolExecutor(4) as pool:
        coefs = list(pool.map(lambda lam: problem.solve(params={"lam": lam}, tol=1e-12).coef, levels))
    close(coefs, np.outer(1 - levels / np.sqrt(10), [3, 1]))


def test_the_plan_gives_a_reason_for_every_other_solver():
    plan = sd.explain(sd.LogisticLoss(X4, [0, 1, 0, 1]) + sd.Parameter("lam") * sd.L1())
    assert plan.solver == "coordinate" and "not quadratic" in plan.rejected["direct"]
    assert {"direct", "proximal", "cvxpy"} <= set(plan.rejected) and all(plan.rejected.values())


def named_fit():
    frame = pd.DataFrame(np.c_[X4, np.zeros(4)], columns=["a", "b", "c"])
    return frame, sd.solve(
        sd.SquaredLoss(frame, Y4) + 0.5 * sd.GroupNorm({"ab": ["a"], "b": ["b"], "c": ["c"]}), tol=1e-12
    )


def assert_is_named_fit(fit, frame):
    assert fit.support == ["a", "b"] and fit.active_groups == ["ab", "b"] and fit.status == "optimal"
    assert fit.to_pandas().to_dict() == pytest.approx({"a": 2.5, "b": 0.5, "c": 0})
    for shuffled in (frame[["c", "b", "a"]].assign(extra="text"), pl.DataFrame(frame[["b", "c", "a"]].to_dict("list"))):
        close(fit.predict(shuffled), 10 + X4 @ [2.5, 0.5])
    assert fit.plan.solver in repr(fit) and fit.history


def test_a_fit_keeps_its_names_through_pickling():
    frame, fit = named_fit()
    again = pickle.loads(pickle.dumps(fit))
    assert_is_named_fit(fit, frame)
    assert_is_named_fit(again, frame)
    with pytest.raises(sd.ModelError, match="pickled Fit leaves out"):
        again.verify()


def test_a_fit_stored_in_format_1_opens():
    assert_is_named_fit(
        pickle.loads((Path(__file__).parents[1] / "stored" / "fit_1.pickle").read_bytes()), named_fit()[0]
    )


def test_a_pickled_fit_leaves_the_data_out():
    X, y = regression(20_000, 3)
    assert len(pickle.dumps(sd.solve(sd.SquaredLoss(X, y, sample_weight=np.ones(20_000)) + 0.1 * sd.L1()))) < 5000


def test_verify_disagrees_with_an_unfinished_fit():
    with pytest.warns(sd.ConvergenceWarning):
        check = sd.solve(HARD, max_iter=2).verify()
    assert not check.ok and check.objective_difference > 1e-3 and check.reference.plan.solver == "cvxpy"


@pytest.mark.parametrize("bound", [sd.NonNegative(), sd.Box(0.0, 1.5)])
def test_the_cvxpy_solver_proves_a_fit_that_rests_on_its_bounds(bound):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 10))
    y = X @ np.repeat([0, 1, -1, 2, 0], 2) + rng.standard_normal(40)
    fit, w, b = (
        sd.solve(sd.SquaredLoss(X, y) + 0.1 * sd.Fused() + bound, solver="cvxpy"),
        cp.Variable(10),
        cp.Variable(),
    )
    limits = [w >= 0, w <= 1.5] if type(bound) is sd.Box else [w >= 0]
    best = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / 80 + 0.1 * cp.tv(w)), limits).solve(solver="CLARABEL")
    assert fit.status == "optimal" and fit.objective - fit.gap <= best + 1e-8


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize("mean", [2e3, 1e5])
def test_a_start_at_which_the_loss_is_vast_gives_no_false_bound(mean):
    rng = np.random.default_rng(0)
    X, y, w, b = rng.standard_normal((25, 4)), rng.poisson(2, 25), cp.Variable(4), cp.Variable()
    deviances = cp.exp(X @ w + b) - cp.multiply(y, X @ w + b) - y + y * np.log(np.maximum(y, 1))
    best = cp.Problem(cp.Minimize(cp.mean(deviances) + 0.1 * cp.norm1(w)), [w >= 0.05]).solve(solver="CLARABEL")
    model = sd.PoissonLoss(X + mean, y) + 0.1 * sd.L1() + sd.Box(0.05, np.inf)
    cold, far = sd.solve(model), sd.solve(model, warm_start=np.full(4, 0.05), max_iter=20)
    assert cold.status == "optimal" and cold.objective == pytest.approx(best, rel=1e-5)
    assert far.status != "optimal" or far.objective == pytest.approx(best, rel=1e-5)
    assert not far.objective - far.gap > best + 1e-7


def test_a_loss_that_is_written_twice_counts_twice():
    loss, theirs = sd.SquaredLoss(X, Y), linear_model.LassoLars(0.1).fit(X, Y)
    fit = sd.solve(loss + 0.3 * sd.L1() + 2 * loss, tol=1e-12)
    close(fit.coef, theirs.coef_, 1e-6)


def test_an_offset_without_an_intercept_does_not_loosen_the_tolerance():
    """The optimum is a median: that of y - offset, over a column of twos."""
    y, offset = np.random.default_rng(0).normal(5, 1, (2, 41)) * [[2], [1]]
    fit = sd.solve(sd.QuantileLoss(np.full((41, 1), 2.0), y, offset=offset, intercept=False) + 1e-3 * sd.L1())
    assert fit.gap <= 1e-6 * fit.objective
    close(fit.coef, np.median(y - offset) / 2, 1e-4)
