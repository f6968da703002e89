"""Derivatives and leave-one-out, against differences of solves and against leaving rows out."""

import networkx as nx
import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut

import sparsedsl as sd

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 7)) + 3
Y = X[:, :3].sum(axis=1) - 9 + rng.standard_normal(60)
LOSS, LAM, CLASSES = sd.SquaredLoss(X, Y), sd.Parameter("lam", 0.2), np.digitize(Y, [-1, 1])
W, SEVEN = LOSS.coef, sd.Parameter("seven", np.linspace(0.1, 0.4, 7), shape=7)
RESPONSE = sd.Parameter("y", Y[:12], shape=12)
MODELS = {
    "tree": (LAM, LOSS + LAM * sd.GroupNorm(nx.bfs_tree(nx.balanced_tree(2, 2), 0)), []),
    "chain and ridge": (LAM, LOSS + LAM * sd.Fused() + LAM**2 * sd.Ridge(), []),
    "trend": (LAM, LOSS + LAM * sd.TrendFilter(1), []),
    "latent groups": (LAM, LOSS + LAM * sd.LatentGroupNorm([[0, 1, 2], [2, 3, 4], [4, 5, 6]]), []),
    "sorted": (LAM, LOSS + LAM * sd.SortedL1(np.linspace(2, 0.5, 7)), []),
    "the loss's multiplier": (LAM, 5 * LAM * LOSS + 0.2 * sd.L1(), []),
    "a budget": (LAM, LOSS, [sd.L1() <= 10 * LAM]),
    "a sum": (LAM, LOSS + 0.1 * sd.L1(), [W.sum() == LAM]),
    "bounds": (SEVEN, LOSS, [W <= SEVEN]),
    "standardised, with signs": (LAM, sd.SquaredLoss(X, Y, standardize=True) + LAM * sd.L1() + sd.NonNegative(), []),
    "weights": (SEVEN, LOSS + sd.L1(weights=SEVEN), []),
    "a centre": (SEVEN, LOSS + 0.3 * sd.GroupNorm([[0, 1, 2], [3, 4, 5, 6]], W - SEVEN), []),
    "a linear term": (SEVEN, LOSS + 0.3 * sd.L1() + SEVEN @ W, []),
    "the response": (RESPONSE, sd.SquaredLoss(X[:12], RESPONSE) + 0.2 * sd.L1(), []),
    "MCP": (LAM, LOSS + sd.MCP(2 * LAM * sd.L1(), 5), []),
    "classes": (LAM, sd.MultinomialLoss(X, CLASSES) + LAM / 4 * sd.L21(), []),
    "survival": (LAM, sd.CoxLoss(X, np.exp(-Y), Y > -2) + LAM * sd.L1(), []),
    "hinge": (LAM, sd.HingeLoss(X, Y > 0) + LAM * sd.Ridge(), []),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_derivative_matches_central_differences(name):
    parameter, *model = MODELS[name]
    problem, direction = sd.Problem(*model), np.random.default_rng(1).uniform(0.5, 1, parameter.shape)
    values = (parameter.value + 2e-4 * step * direction for step in (-1, 0, 1))
    below, fit, above = (problem.solve(params={parameter: value}, tol=1e-13, atol=1e-13) for value in values)
    found, expected = (
        np.tensordot(fit.derivative(parameter), direction, direction.ndim),
        (above.coef - below.coef) / 4e-4,
    )
    assert expected.any() and np.allclose(found, expected, atol=3e-3 * np.abs(expected).max())


def test_a_fit_that_is_not_unique_has_no_derivative():
    fit = sd.solve(sd.SquaredLoss(X[:, [0, 0, 1]], Y) + LAM * sd.L1(weights=[0, 0, 1]))
    with pytest.raises(sd.ModelError, match="not unique"):
        fit.derivative("lam")


@pytest.mark.parametrize(
    ("loss", "penalty", "error"),
    [
        (
            sd.SquaredLoss(X, np.c_[Y, X[::-1, 0]], reduction="sum", sample_weight=1 + np.arange(60) % 3),
            sd.Ridge(),
            1e-6,
        ),
        (sd.LogisticLoss(X, Y > 0, reduction="sum"), 5 * sd.Ridge(), 0.01),
        (sd.MultinomialLoss(X, CLASSES, reduction="sum"), 5 * sd.Ridge(), 0.01),
        (sd.SquaredLoss(X, Y, reduction="sum"), 5 * sd.GroupNorm([[0, 1, 2], [3, 4, 5, 6]]), 0.02),
    ],
)
def test_leave_one_out(loss, penalty, error):
    exact = sd.cross_validate(loss + LAM * penalty, LAM, values=[3, 0.5], cv=LeaveOneOut(), tol=1e-12).mean
    assert sd.path(loss + LAM * penalty, LAM, values=[3, 0.5], tol=1e-12).criterion("loo") == pytest.approx(
        exact, error
    )


def test_leave_one_out_refuses_a_loss_that_is_no_smooth_sum():
    with pytest.raises(sd.ModelError, match="smooth sum"):
        sd.path(sd.QuantileLoss(X, Y) + LAM * sd.L1(), LAM, values=[0.1]).select("loo")


def test_tuning_a_ridge_finds_the_least_of_a_fine_grid():
    objective = sd.SquaredLoss(X[:20], Y[:20]) + LAM * sd.Ridge()
    grid, result = sd.cross_validate(objective, LAM, values=np.geomspace(10, 1e-3, 200)), sd.tune(objective, [LAM])
    assert result.best_loss == pytest.approx(grid.mean.min(), 1e-3)
    assert result.best_params["lam"] == pytest.approx(grid.best_value, 0.2)


def test_tuning_goes_on_from_a_far_start_and_keeps_to_its_trials():
    objective = sd.SquaredLoss(X[:20], Y[:20]) + LAM * sd.Ridge()
    grid = sd.cross_validate(objective, LAM, values=np.geomspace(10, 1e-3, 200))
    assert sd.tune(objective, [LAM], params={LAM: 1e5}).best_loss == pytest.approx(grid.mean.min(), 1e-3)
    assert len(sd.tune(objective, [LAM], params={LAM: 1e5}, trials=2).losses) == 2


def test_tuning_takes_the_options_of_a_solve():
    objective = LOSS + LAM * sd.Ridge()
    result = sd.tune(objective, [LAM], trials=3, progress=False, warm_start=np.ones(7), tol=1e-12)
    centred = X - X.mean(axis=0)
    best = np.linalg.solve(centred.T @ centred + 60 * result.best_params["lam"] * np.eye(7), centred.T @ Y)
    np.testing.assert_allclose(result.best.coef, best, atol=1e-5)


def test_tuning_refuses_what_it_cannot_move():
    with pytest.raises(sd.ModelError, match="positive"):
        sd.tune(LOSS + LAM * sd.L1(), [LAM], params={LAM: 0})
    with pytest.raises(sd.ModelError, match="changes a loss"):
        sd.tune(LAM * LOSS + sd.L1(), [LAM])


@pytest.mark.parametrize("columns", [range(7), [0, 0, 1, 2]])
def test_leave_one_out_of_a_lasso_is_the_press_on_its_support(columns):
    path = sd.path(sd.SquaredLoss(A := X[:, columns], Y) + LAM * sd.L1(), LAM, num=8)
    for fit, found in zip(path, path.criterion("loo"), strict=True):
        own = np.c_[A[:, fit.support], np.ones(60)]
        leverages = np.diag(own @ np.linalg.pinv(own))
        assert found == pytest.approx(np.mean(((Y - fit.predict(A)) / (1 - leverages)) ** 2) / 2)
