"""Paths, their degrees of freedom, and the information criteria."""

import pickle
import tracemalloc

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from common import X4, Y4, close, regression
from sklearn.linear_model import LassoLarsIC, QuantileRegressor, lasso_path

import sparsedsl as sd

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy")
LAM = sd.Parameter("lam")
LASSO = sd.SquaredLoss(X4, Y4) + LAM * sd.L1()


@pytest.mark.parametrize(("n", "p", "ratio"), [(40, 10, 1e-3), (20, 90, 1e-2)])
def test_the_default_path_is_scikit_learns(n, p, ratio):
    X, y = regression(n, p)
    path = sd.path(sd.SquaredLoss(X, y) + LAM * sd.L1(), LAM, num=12, tol=1e-12)
    centred = X - X.mean(axis=0), y - y.mean()
    values = lasso_path(*centred, eps=ratio, tol=0.1)[0][::9]  # 12 of its 100, with both ends
    coefs = lasso_path(*centred, alphas=values, tol=1e-13, max_iter=10**5)[1]
    np.testing.assert_allclose(path.values, values, rtol=1e-6)
    close(path.coefs, coefs.T, 1e-5)
    assert not path.coefs[0].any() and (path.gaps < 1e-10).all()


def test_it_is_a_sequence_in_the_given_order():
    values = np.array([0.5, 2, 0, 2])
    path = sd.path(LASSO, LAM, values=values, tol=1e-12)
    values[0] = 9
    close([fit.coef for fit in path], [[2.5, 0.5], [1, 0], [3, 1], [1, 0]])
    assert path.values.tolist() == [0.5, 2, 0, 2] and path[1:3].values.tolist() == [2, 0]
    path[-1].coef[0] = 7
    close(path[-1].predict(X4), [11, 11, 9, 9])
    assert path[0].verify().ok and path[0].plan.solver == "coordinate"
    assert len(sd.path(LASSO, LAM, values=1.0)) == len(sd.path(LASSO, LAM, num=1)) == 1


def test_a_path_over_a_budget():
    close(
        sd.path(sd.SquaredLoss(X4, Y4), LAM, [sd.L1() <= LAM], values=[1, 3], tol=1e-9).coefs,
        [[1, 0], [2.5, 0.5]],
        1e-4,
    )


def test_a_constant_response():
    path = sd.path(sd.SquaredLoss(regression(9, 3)[0], np.full(9, 0.1)) + LAM * sd.L1(), LAM, num=4)
    assert not path.coefs.any() and path.select("bic").intercept == pytest.approx(0.1)


def test_unfinished_points_warn_once_at_the_callers_line():
    objective = sd.SquaredLoss(*regression(20, 60)) + LAM * sd.L1()
    with pytest.warns(sd.ConvergenceWarning, match="2 of 3 fits") as caught:
        sd.path(objective, LAM, values=[50, 1e-2, 1e-3], solver="proximal", max_iter=2)
    assert [warning.filename for warning in caught] == [__file__]


def test_points_are_held_sparsely():
    y = np.random.default_rng(0).standard_normal((5000, 8))
    objective, values = sd.SquaredLoss(None, y) + LAM * sd.L1(), np.linspace(4, 2.6, 40)
    sd.path(objective, LAM, values=values[:1])
    tracemalloc.start()
    path = sd.path(objective, LAM, values=values)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < path.coefs.nbytes / 8
    close(path.coefs[-1], y - y.clip(-2.6, 2.6))


def test_a_pickled_path_predicts_without_its_data():
    X, y = regression(2000, 6)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    path = sd.path(sd.SquaredLoss(frame, y) + LAM * sd.GroupNorm(2), LAM, num=4)
    stored = pickle.dumps(path)
    twin = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert len(stored) < X.nbytes / 4 and repr(twin) == repr(path)
    close(twin[2].predict(frame.iloc[:, ::-1]), X @ path.coefs[2] + path[2].intercept)
    assert (twin[2].support, twin[2].active_groups) == (path[2].support, path[2].active_groups)
    with pytest.raises(sd.ModelError, match="training data"):
        twin.select("aic")
    with pytest.raises(sd.ModelError, match="later release"):
        twin.__setstate__(path.__getstate__() | {"version": 99})


def test_it_prints_briefly_and_names_stay_text(capsys):
    lam = sd.Parameter("<b>$x$")
    path = sd.path(sd.SquaredLoss(X4, Y4) + lam * sd.L1(), lam)
    assert capsys.readouterr().out == ""
    assert len(repr(path).splitlines()) == 8 and "100 optimal" in repr(path)
    assert "&lt;b&gt;" in path._repr_html_() and "$x$" not in path._repr_html_()
    sd.path(LASSO, LAM, num=7, progress=True)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": 0.1}, "must be a Parameter"),
        ({"lam": sd.Parameter("lam")}, "same Parameter"),
        ({"values": []}, "at least one"),
        ({"values": [1, np.nan]}, "finite"),
        ({"values": [1, -1]}, "non-negative"),
        ({"num": 0}, "num"),
        ({"min_ratio": 0}, "min_ratio"),
        ({"params": {"lam": 1}}, "being varied"),
        ({"tolerance": 1}, "Unknown option"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.path(LASSO, **{"lam": LAM} | options)


SIGNED = nx.Graph([(0, 1, {"weight": -1}), (1, 2), (2, 3), (3, 1), (4, 5)])
MODELS = {
    "lasso": lambda w: (sd.L1(), []),
    "elastic net": lambda w: (sd.L1() + sd.Ridge(), []),
    "groups": lambda w: (sd.GroupNorm(2, joint=True) + 0.3 * sd.L1(), []),
    "3-norms": lambda w: (sd.GroupNorm(3, ord=3, joint=False), []),
    "maxima": lambda w: (3 * sd.GroupNorm(3, ord=np.inf, joint=True), []),
    "tree": lambda w: (sd.GroupNorm(nx.DiGraph([(0, 1), (0, 2), (2, 3), (3, 4), (3, 5)]), joint=False), []),
    "latent": lambda w: (sd.LatentGroupNorm([[0, 1, 2], [2, 3, 4], [4, 5]]), []),
    "box": lambda w: (sd.Ridge() + sd.Box(-0.3, 0.2), []),
    "signed graph": lambda w: (2 * sd.Fused(SIGNED), []),
    "trend": lambda w: (sd.TrendFilter(1), []),
    "sorted": lambda w: (sd.SortedL1([6, 4, 3, 1, 0.5, 0.1]), []),
    "exclusive": lambda w: (sd.ExclusiveLasso(3), []),
    "nuclear": lambda w: (3 * sd.NuclearNorm(w.reshape((3, 2))), []),
    "simplex": lambda w: (sd.Ridge() + sd.Simplex(), []),
    "budget": lambda w: (sd.L1(), [sd.GroupNorm(2) <= 0.7]),
    "sum to zero": lambda w: (sd.L1(), [w.sum() == 0]),
}


@pytest.mark.filterwarnings("ignore::sparsedsl.ConvergenceWarning")
@pytest.mark.parametrize(("name", "outputs"), [*((name, ()) for name in MODELS), ("groups", (2,)), ("trend", (2,))])
def test_degrees_of_freedom_are_the_divergence(name, outputs):
    X, y = regression(9, 6, seed=3, outputs=outputs)

    def path_for(y):
        loss = sd.SquaredLoss(X, y, standardize=name == "groups", sample_weight=np.arange(1, 10))
        penalty, constraints = MODELS[name](loss.coef)
        return sd.path(loss + LAM * penalty, LAM, constraints, values=[0.1], tol=1e-13)

    path, steps = path_for(y), 1e-3 * np.eye(y.size).reshape(-1, *y.shape)
    moves = [np.sum(step * (path_for(y + step)[0].predict(X) - path[0].predict(X))) for step in steps]
    assert path.degrees_of_freedom[0] == pytest.approx(sum(moves) / 1e-6, abs=0.03)


def test_a_fused_signal_has_one_degree_a_piece():
    path = sd.path(sd.SquaredLoss(None, [0, 0.1, 5, 5.1, 5, -3]) + LAM * sd.Fused(), LAM, values=[99, 0.5, 1e-3])
    close(path.degrees_of_freedom, [1, 3, 6])


@pytest.mark.parametrize("name", ["aic", "bic"])
def test_criteria_are_scikit_learns(name):
    X, y = regression(50, 12)
    theirs = LassoLarsIC(name).fit(X, y)
    path = sd.path(sd.SquaredLoss(X, y) + LAM * sd.L1(), LAM, values=theirs.alphas_ * (1 + 1e-6), tol=1e-14)
    ours = path.criterion(name)
    close(ours - ours[0], theirs.criterion_ - theirs.criterion_[0], 1e-2)
    close(path.select(name).coef, theirs.coef_, 1e-5)


def test_bic_with_more_features_than_rows():
    X, noise = regression(60, 200, correlation=0)[0], np.random.default_rng(1).standard_normal(60)
    support = (
        sd.path(sd.SquaredLoss(X, X[:, :3] @ [3, -3, 3] + noise) + LAM * sd.L1(), LAM, num=30).select("bic").support
    )
    assert support[:3] == [0, 1, 2] and len(support) < 12


def test_the_aic_of_a_logistic_lasso():
    X, y = regression(60, 8)
    path = sd.path(sd.LogisticLoss(X, y > 1) + LAM * sd.L1(), LAM, num=4, min_ratio=0.1)
    likelihoods = [np.log(fit.predict_proba(X)[np.arange(60), (y > 1) * 1]).sum() for fit in path]
    close(path.criterion("aic"), -2 * np.array(likelihoods) + 2 * (np.count_nonzero(path.coefs, axis=1) + 1))


def test_a_lasso_budget_costs_one_degree_while_it_binds():
    path = sd.path(sd.SquaredLoss(X4, Y4), LAM, [sd.L1() <= LAM], values=[0, 1, 3, 9])
    close(path.degrees_of_freedom, [1, 1, 2, 3])


def test_a_quantile_fit_has_one_degree_for_each_point_that_it_meets():
    X, y = regression(41, 6)
    path = sd.path(sd.QuantileLoss(X, y, quantile=0.3) + LAM * sd.L1(), LAM, values=[9, 0.1, 0.01])
    fits = [QuantileRegressor(quantile=0.3, alpha=value).fit(X, y) for value in path.values]
    close(path.degrees_of_freedom, [np.sum(np.abs(fit.predict(X) - y) < 1e-9) for fit in fits])


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_robust_criteria_do_not_depend_on_the_units(unit):
    X, y = regression(41, 6)

    def criteria(unit):
        huber, quantile = sd.HuberLoss(X, unit * y, delta=unit), sd.QuantileLoss(X, unit * y)
        objectives = huber + unit * LAM * sd.L1(), quantile + LAM * sd.L1()
        return [sd.path(objective, LAM, values=[0.2, 0.02], tol=1e-9).criterion("bic") for objective in objectives]

    close(criteria(unit), criteria(1), 1e-3)


def test_unknown_degrees_of_freedom():
    loss = sd.SquaredLoss(X4, Y4)
    for objective, constraints in ((LAM * sd.L1(), [loss <= 1]), (loss + LAM * sd.SortedL1([2, 1]) + sd.Fused(), [])):
        with pytest.raises(sd.ModelError, match="cross_validate"):
            sd.path(objective, LAM, constraints, values=[1]).select("bic")
    with pytest.raises(sd.ModelError, match="'aic', 'bic' or 'loo'"):
        sd.path(LASSO, LAM, num=2).select("cp")


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_path_on_a_signed_graph_with_more_features_than_samples(outputs, bounded):
    (X, Y), rng, lam = regression(20, 36, outputs=(outputs,)), np.random.default_rng(1), sd.Parameter("lam")
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 6))
    tails, heads = np.array(graph.edges).T
    signs = rng.choice([-1.0, 1, 1, 1], len(tails)) if outputs > 1 else np.ones(len(tails))
    nx.set_edge_attributes(graph, dict(zip(graph.edges, signs, strict=True)), "weight")
    model = sd.SquaredLoss(X, Y, intercept=False) + lam * (sd.L1() + sd.Fused(graph))
    path = sd.path(model + sd.Box(-0.1, 0.5) if bounded else model, lam, values=np.geomspace(0.3, 0.003, 6))
    V, level = cp.Variable((36, outputs)), cp.Parameter(nonneg=True)
    penalty = cp.sum(cp.abs(V)) + cp.sum(cp.abs(V[tails] - cp.multiply(signs[:, None], V[heads])))
    by_hand = cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ V) / 40 + level * penalty), [V >= -0.1, V <= 0.5] * bounded)
    for level.value, fit in zip(path.values, path, strict=True):
        assert fit.status == "optimal"
        assert -1e-7 <= fit.objective - by_hand.solve("CLARABEL") <= fit.gap + 1e-7
