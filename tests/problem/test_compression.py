"""A path on tall data is solved on a few rows with the same moments."""

import networkx as nx
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import sparsedsl as sd
from sparsedsl.problem.reductions.compression import compressed
from sparsedsl.problem.sequence import StretchRoute

LAM = sd.Parameter("lam")
rng = np.random.default_rng(0)
X = rng.standard_normal((2500, 12)) + rng.standard_normal((2500, 1)) + 30 * rng.standard_normal(12)
Y = X[:, :4] @ rng.standard_normal((4, 3)) + rng.standard_normal((2500, 3))
WEIGHTS = rng.uniform(0, 2, 2500) * (rng.random(2500) < 0.9)


@pytest.fixture
def is_compressed(monkeypatch):
    """Whether the last point was solved on fewer rows."""
    rows, start = [], StretchRoute.start

    def spy(route, *arguments):
        x = start(route, *arguments)
        rows.append(route.base.design.shape[0])
        return x

    monkeypatch.setattr(StretchRoute, "start", spy)
    monkeypatch.setattr("sparsedsl.problem.sequence.compression_pays", lambda form, solves: True)
    return lambda: rows[-1] < len(X)


@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(np.float32)])
def test_a_weighted_lasso_path_is_scikit_learns(stored, is_compressed):
    path = sd.path(sd.SquaredLoss(stored, Y[:, 0], sample_weight=WEIGHTS) + LAM * sd.L1(), LAM, num=8)
    assert is_compressed() and not path[0].coef.any()
    for level, fit in zip(path.values[1:], path[1:], strict=True):
        peer = Lasso(level, tol=1e-13, max_iter=10**5).fit(stored.astype(float), Y[:, 0], sample_weight=WEIGHTS)
        np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[peer.coef_, peer.intercept_], atol=1e-5)


@pytest.mark.parametrize(
    "y, options, penalty",
    [
        (Y[:, 0], {"standardize": True}, sd.GroupNorm(3)),
        (Y[:, 0], {"intercept": False, "reduction": "sum"}, sd.L1() + sd.Fused(nx.cycle_graph(12))),
        (Y, {"offset": np.cos(X[:, :3])}, sd.L21()),
    ],
)
def test_objectives_and_gaps_are_those_of_all_the_rows(y, options, penalty, is_compressed):
    objective = sd.SquaredLoss(X, y, **options) + LAM * penalty
    path = sd.path(objective, LAM, values=[1, 0.3, 0.1, 0.01])
    assert is_compressed()
    for level, fit in zip(path.values, path, strict=True):
        checked = sd.certify(objective, (fit.coef, fit.intercept), params={LAM: level})
        assert fit.status == "optimal" and fit.objective == pytest.approx(checked.objective, rel=1e-11)
        assert fit.objective - fit.gap <= sd.solve(objective, params={LAM: level}, tol=1e-11).objective


@pytest.mark.parametrize("closeness", [1, 1e-3, 1e-5])
def test_the_stated_share_covers_the_difference_everywhere(closeness):
    close = np.c_[X, X[:, 0] + closeness * np.sin(X[:, 1])]
    form = sd.Problem(sd.SquaredLoss(close, Y[:, 0]) + sd.L1()).compiled.form({})
    small, share = compressed(form)
    wide = np.c_[close, np.ones(len(X))].astype(np.longdouble)
    fitted, weakest = np.linalg.lstsq(wide.astype(float), Y[:, :1])[0], np.eye(14, 1) - np.eye(14, 1, -12)
    for x in (fitted, fitted + weakest / closeness, 0 * fitted):
        exact = np.mean(np.square(wide @ x - Y[:, :1])) / 2
        assert abs(small.loss.value(small.predictions(x)) - exact) <= share * exact < np.inf


@pytest.mark.parametrize("columns, tol", [(np.c_[X, X[:, 0]], 1e-6), (np.c_[X, 0 * X[:, 0] + 3], 1e-6), (X, 1e-12)])
def test_dependent_columns_and_tight_tolerances_keep_all_the_rows(columns, tol, is_compressed):
    path = sd.path(sd.SquaredLoss(columns, Y[:, 0]) + LAM * sd.L1(), LAM, num=5, tol=tol)
    assert not is_compressed() and all(fit.status == "optimal" for fit in path)
