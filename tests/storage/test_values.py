"""Values are read as what they are: categories, proportions, durations, keys, and expressions inside NumPy."""

import tracemalloc

import array_api_strict as xp
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from common import close
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression

import sparsedsl as sd
from sparsedsl.multitask import MTFLClassifier

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 3))
y = X[:, 0] + 0.5 * rng.standard_normal(40)
CODES = np.arange(40) % 3
IS_HIGH = y > 0
RISK = np.where(IS_HIGH, "high", "low").tolist()
ORDERED = {
    "series": pd.Series(pd.Categorical(RISK, ["none", "low", "high"], ordered=True)),
    "bare": pd.Categorical(RISK, ["low", "high"], ordered=True),
    "polars": pl.Series(RISK, dtype=pl.Enum(["low", "high"])),
    "arrow": pa.DictionaryArray.from_arrays(IS_HIGH.astype(int), ["low", "high"], ordered=True),
}


@pytest.mark.parametrize(
    "build",
    [
        lambda: sd.SquaredLoss(pd.DataFrame({"x": y, "site": pd.Categorical(CODES)}), y),
        lambda: sd.SquaredLoss(pa.record_batch({"site": pa.array(CODES).dictionary_encode()}), y),
        lambda: sd.matmul(pd.DataFrame({"site": pd.Categorical(CODES)}), sd.Variable(1)),
        lambda: sd.PoissonLoss(X, pd.Series(CODES, dtype="category")),
        lambda: sd.solve(sd.SquaredLoss(X[:, :1], y)).predict(pd.DataFrame({"site": pd.Categorical([99])})),
    ],
)
def test_a_category_is_no_number(build):
    with pytest.raises(sd.ModelError, match="categorical"):
        build()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ORDERED)
def test_an_ordered_categorical_keeps_its_order(container):
    fit = sd.solve(sd.LogisticLoss(X, ORDERED[container], reduction="sum") + sd.Ridge(), tol=1e-11)
    peer = LogisticRegression(tol=1e-10).fit(X, IS_HIGH)
    close(fit.coef, peer.coef_[0], 1e-4)
    assert fit.classes.tolist() == ["low", "high"] and ((fit.predict(X) == "high") == peer.predict(X)).all()


def test_the_order_holds_for_classes_tasks_and_groups():
    sizes = pd.Categorical.from_codes(CODES, ["small", "medium", "large"], ordered=True)
    assert sd.MultinomialLoss(X, sizes).classes.tolist() == ["small", "medium", "large"]
    assert MTFLClassifier().fit(X, ORDERED["series"]).classes_.tolist() == ["low", "high"]
    assert sd.value(sd.GroupNorm(sizes[:3], weights=[1, 10, 100]), np.array([1.0, 2, 3])) == 321
    related, W = np.array([[1, 0.5, 0], [0.5, 1, 0.1], [0, 0.1, 1]]), X[:3]
    own, alphabetical = (sd.AugmentedMultinomialLoss(X, labels, related) for labels in (sizes, list(sizes)))
    assert sd.value(own, W) == pytest.approx(sd.value(alphabetical, W[:, ::-1]))


@pytest.mark.parametrize("solver", ["auto", "proximal", "cvxpy"])
def test_proportions_are_fitted_as_their_trials(solver):
    trials = 1 + CODES * 2
    wins = np.random.default_rng(1).binomial(trials, expit(y))
    peer = LogisticRegression(tol=1e-10).fit(np.r_[X, X], np.repeat([1, 0], 40), np.r_[wins, trials - wins])
    loss = sd.LogisticLoss(X, wins / trials, sample_weight=trials, reduction="sum")
    fit = sd.solve(loss + sd.Ridge(), solver=solver, tol=1e-8)
    close(fit.predict_proba(X), peer.predict_proba(X), 1e-3)
    assert fit.status == "optimal" or solver == "cvxpy"


def test_two_proportions_are_not_two_labels():
    dose, shares = np.repeat([[0.0], [1.0]], 5, axis=0), np.repeat([0.2, 0.7], 5)
    close(sd.solve(sd.LogisticLoss(dose, shares), tol=1e-10).predict_proba(dose)[:, 1], shares, 1e-4)
    with pytest.raises(sd.ModelError, match="proportions"):
        sd.HingeLoss(dose, shares)


def test_survival_times_may_be_durations():
    hours, event = np.ceil(50 * np.exp(-y)), CODES > 0
    spans = pd.to_timedelta(hours, unit="h")
    at_risk = np.exp(X[:, 0]) @ (hours[:, None] >= hours)
    for time in (
        pd.Series(spans),
        spans.to_numpy(),
        spans.to_pytimedelta().tolist(),
        pa.array(spans),
        pl.Series(spans),
    ):
        assert sd.value(sd.CoxLoss(X, time, event), [1, 0, 0]) == pytest.approx(
            event @ (np.log(at_risk) - X[:, 0]) / 40
        )
    with pytest.raises(sd.ModelError, match="time holds nan"):
        sd.CoxLoss(X, pd.Series(spans).mask(~event), event)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_is_constant_up_to_rounding_is_not_scaled_up(dtype, store):
    total = np.random.default_rng(0).dirichlet(np.ones(5), 40).astype(dtype).sum(axis=1)
    assert np.ptp(total) > 0
    loss = sd.SquaredLoss(store(np.c_[X, 1e6 * total].astype(dtype)), y, standardize=True)
    expected = Lasso(0.01, tol=1e-10).fit(X / X.std(axis=0), y).coef_ / X.std(axis=0)
    assert loss.scale[-1] == 1
    loss = sd.SquaredLoss(store(np.c_[X, total].astype(dtype)), y, standardize=True)
    close(sd.solve(loss + 0.01 * sd.L1(), tol=1e-10).coef, [*expected, 0], 1e-4)


def test_small_real_differences_are_scaled():
    columns = np.c_[1e9 + 1e-3 * y, 1e-30 * y]
    np.testing.assert_allclose(sd.SquaredLoss(columns, y, standardize=True).scale, columns.std(axis=0), rtol=1e-4)
    with pytest.raises(sd.ModelError, match="constant column"):
        sd.correlation_graph(np.c_[X, (y + 1) - y], 0.5)


def test_a_multigraphs_keys_are_no_weights():
    graph, x = nx.MultiGraph([(0, 1), (1, 2), (1, 2)]), np.array([0.0, 1, 3])
    for edges in (graph, graph.edges, graph.edges([0, 1], keys=True), graph.edges(keys=True, data=True)):
        assert sd.value(sd.Fused(edges), x) == 3
    with pytest.raises(sd.ModelError, match="multigraph"):
        sd.Fused(list(graph.edges))


@pytest.mark.parametrize("size", [2, "7.5,10"])
def test_a_graph_may_have_attributes_of_its_own(size):
    x, edges = np.array([3.0, 4, 0]), [(2, 0), (2, 1)]
    assert sd.value(sd.Fused(nx.Graph(edges, size=size)), x) == 7
    assert sd.value(sd.GroupNorm(nx.DiGraph(edges, size=size, names=7)), x) == 12


@pytest.mark.parametrize("make", [xp.asarray, pa.array, pl.Series, lambda items: pa.chunked_array([items])])
def test_structures_in_tensors_and_columns(make):
    x = np.array([3.0, 4, 5, 12])
    assert sd.value(sd.GroupNorm(make([0, 0, 1, 1]), weights=make([1, 2])), x) == 31
    assert sd.value(sd.GroupNorm(make([[0, 1], [2, 3]])), x) == 18
    assert sd.value(sd.GroupNorm({"p": make([0, 1]), "q": make([2, 3])}), x) == 18
    assert sd.value(sd.Fused(make([[0, 1], [2, 3]])), x) == 8
    assert sd.value(sd.Fused([make([0, 1]), make([2, 3])]), x) == 8
    assert sd.value(sd.Fused(sd.chain_graph(make([7, 7, 8, 8]))), x) == 8
    assert sd.value(sd.GroupNorm(sd.taxonomy_tree(make([[7], [7], [8], [8]]))), x) == 18 + 24


@pytest.mark.parametrize(
    "make",
    [pa.array, pl.Series, pd.Categorical, lambda items: pa.chunked_array([pa.array(items).dictionary_encode()])],
)
@pytest.mark.parametrize("read", [sd.GroupNorm, sd.chain_graph, lambda labels: sd.LogisticLoss(X[:4], labels)])
def test_a_null_is_no_label(make, read):
    with pytest.raises(sd.ModelError, match=r"has no (group )?label"):
        read(make(["p", "q", None, "q"]))


@pytest.mark.parametrize(("sparse", "copies"), [(True, 0.5), (False, 2.5)])
def test_dummies_beside_a_number_take_little_memory(sparse, copies):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"site": draw.integers(0, 60, 3000).astype(str), "x": draw.standard_normal(3000)})
    frame, w = pd.get_dummies(table, sparse=sparse).iloc[:, ::-1], draw.standard_normal(61)
    target = pd.get_dummies(table).to_numpy(float)[:, ::-1] @ w
    assert sd.value(sd.SquaredLoss(frame, target), w) < 1e-25
    tracemalloc.start()
    sd.SquaredLoss(frame, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < copies * 8 * frame.size


def test_a_small_memory_map_is_an_array(tmp_path):
    np.save(tmp_path / "X.npy", X)
    fit = sd.solve(sd.SquaredLoss(np.load(tmp_path / "X.npy", mmap_mode="r"), y) + 0.1 * sd.L1(), tol=1e-10)
    close(fit.coef, Lasso(0.1, tol=1e-10).fit(X, y).coef_, 1e-5)
    assert fit.plan.solver == sd.explain(sd.SquaredLoss(X, y) + 0.1 * sd.L1()).solver


@pytest.mark.parametrize(
    "function",
    [
        *(np.mean, np.average, np.sum, np.cumsum, np.diff, np.ravel, np.transpose, np.flip, np.trace),
        lambda W: np.mean(W, axis=0, keepdims=True),
        lambda W: np.sum(W, axis=(0, 1)),
        lambda W: np.average(W, 0, [1, 2]),
        lambda W: np.average(W, 1, X[:2] ** 2),
        lambda W: np.cumsum(W, axis=0),
        lambda W: np.dot(X[:4, :2], W),
        lambda W: np.dot(W, X[0]),
        lambda W: np.dot(2, W),
        lambda W: np.roll(W, 1, axis=1),
        lambda W: np.concatenate([W, X[:2]], axis=1),
        lambda W: np.stack([W, 2 * W], axis=-1),
        lambda W: np.column_stack([W[:, 0], W]),
    ],
)
def test_numpys_linear_functions(function):
    W, values = sd.Variable((2, 3)), X[5:7]
    result, expected = function(W), function(values)
    assert result.shape == np.shape(expected)
    assert sd.value(sd.L1(result - expected), {W: values}) < 1e-14


@pytest.mark.parametrize("function", [np.median, np.max, np.linalg.norm, np.std, lambda w: np.dot(w, w)])
def test_numpys_other_functions_are_refused(function):
    with pytest.raises(sd.ModelError, match="affine"):
        function(sd.Variable(3))
