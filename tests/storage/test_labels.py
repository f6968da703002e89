"""Labelled inputs are matched by label: shuffling one changes a fit only as it should."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from common import close

import sparsedsl as sd
from sparsedsl.metrics import hierarchical_error
from sparsedsl.multitask import MTFLRegressor

rng = np.random.default_rng(0)
ROWS, NAMES = pd.Index(rng.permutation(30) + 100), list("abcd")
X = pd.DataFrame(rng.standard_normal((30, 4)), ROWS, NAMES)
y = X @ np.array([2.0, -1, 0, 1]) + 0.3 * rng.standard_normal(30)
Y = pd.DataFrame({"u": y, "v": X["c"] - y, "t": X["a"]})
BY_ROW, BY_NAME = pd.Series(rng.uniform(0.2, 2, 30), ROWS), pd.Series([1.0, 2, 3, 4], NAMES)
A, b, c = X.to_numpy(), y.to_numpy(), BY_NAME.to_numpy()
GRADES = pd.Series(np.array(["lo", "mid", "hi"])[np.digitize(y, [-1, 1])], ROWS)
FRAMES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "table": lambda frame: pa.table(frame.to_dict("list")),
    "batch": lambda frame: pa.record_batch(frame.to_dict("list")),
}


def shuffled(table, seed=1):
    """Along every axis."""
    table = table.sample(frac=1, random_state=seed)
    return table if table.ndim == 1 else table.sample(frac=1, axis=1, random_state=seed + 1)


def solve(*arguments, **options):
    return sd.solve(*arguments, tol=1e-11, **options)


def ridge(A, b, Q=None, centre=0.0):
    """Without an intercept, under the penalty (w - centre)' Q (w - centre) / 2."""
    Q = np.eye(A.shape[1]) if Q is None else Q
    return np.linalg.solve(A.T @ A / len(A) + Q, A.T @ b / len(A) + Q @ (centre + np.zeros(len(Q))))


LOSSES = {
    "squared": (sd.SquaredLoss, {"y": y, "mask": BY_ROW > 0.5}),
    "outputs": (sd.SquaredLoss, {"y": Y, "mask": Y > -1, "offset": Y.abs() / 3}),
    "huber": (sd.HuberLoss, {"y": y}),
    "poisson": (sd.PoissonLoss, {"y": y.abs().round()}),
    "logistic": (sd.LogisticLoss, {"y": y > 0}),
    "hinge": (sd.SquaredHingeLoss, {"y": y > 0}),
    "multinomial": (sd.MultinomialLoss, {"y": GRADES, "offset": X[list("abc")].set_axis(["hi", "lo", "mid"], axis=1)}),
    "cox": (sd.CoxLoss, {"time": np.exp(-y), "event": BY_ROW > 0.6}),
}


@pytest.mark.parametrize("seed", [1, 5])
@pytest.mark.parametrize("name", LOSSES)
def test_shuffling_every_input_of_a_loss_changes_no_path(name, seed):
    kind, inputs = LOSSES[name]
    inputs, lam = {"sample_weight": BY_ROW, "offset": BY_ROW / 2} | inputs, sd.Parameter("lam")

    def path(X, inputs, weights):
        objective = kind(X, **inputs, standardize=True) + lam * (sd.L1(weights=weights) + sd.Ridge())
        return sd.path(objective, lam, values=[0.2, 0.02], tol=1e-11)

    mixed = {key: shuffled(item, seed + 2 * place) for place, (key, item) in enumerate(inputs.items())}
    found = path(shuffled(X, seed + 20), mixed, shuffled(BY_NAME, seed))
    for fit, plain in zip(found, path(A, {key: item.to_numpy() for key, item in inputs.items()}, c), strict=True):
        coef = fit.to_pandas().loc[NAMES]
        close(coef[Y.columns] if name == "outputs" else coef, plain.coef, 1e-4)


@pytest.mark.parametrize("container", FRAMES)
def test_columns_are_matched_in_every_container(container):
    make, w = FRAMES[container], sd.Variable(4)
    top, bottom = make(X[:15]), make(X[15:][list("cadb")])
    losses = sd.SquaredLoss(sd.matmul(top, w), b[:15]) + sd.SquaredLoss(sd.matmul(bottom, w), b[15:])
    fit = solve(0.5 * losses + sd.Ridge(w, weights=shuffled(BY_NAME)))
    close(fit[w], ridge(A, b, np.diag(c)), 1e-5)
    assert fit.support == NAMES
    offset = make(Y[["t", "u", "v"]] / 2)
    fit = solve(sd.SquaredLoss(top, make(Y[:15]), offset=offset[:15], intercept=False) + sd.Ridge())
    close(fit.coef.T, [ridge(A[:15], Y[name][:15].to_numpy() / 2) for name in Y], 1e-5)


def test_rows_that_x_lacks_are_left_out_and_its_repeats_are_looked_up():
    rows = [3, 3, 7, *range(10, 25)]
    close(solve(sd.SquaredLoss(X.iloc[rows], y, intercept=False) + sd.Ridge()).coef, ridge(A[rows], b[rows]), 1e-5)


def test_a_default_index_pairs_by_position_with_other_labels():
    weights = shuffled(BY_ROW)
    fit = solve(sd.SquaredLoss(X.reset_index(drop=True), y, sample_weight=weights, intercept=False) + sd.Ridge())
    root = np.sqrt(BY_ROW / BY_ROW.mean()).to_numpy()
    close(fit.coef, ridge(A * root[:, None], b * root), 1e-5)


PLAIN_X, PLAIN_Y = X.reset_index(drop=True), y.reset_index(drop=True)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sd.SquaredLoss(X[1:], y[:-1]), "y lacks the labels"),
        (lambda: sd.SquaredLoss(PLAIN_X[1:], PLAIN_Y[:-1]), "default index"),
        (lambda: sd.SquaredLoss(shuffled(PLAIN_X), PLAIN_Y), "default index"),
        (lambda: sd.SquaredLoss(X[1:], y[1:], offset=BY_ROW[:-1]), "offset lacks"),
        (lambda: sd.SquaredLoss(X, pd.concat([y, y])), "repeats the labels"),
        (lambda: sd.SquaredLoss(X, shuffled(y), sample_weight=np.ones(30)), "sample_weight has no labels"),
        (lambda: sd.CoxLoss(X, shuffled(y), np.ones(30)), "event has no labels"),
        (lambda: sd.SquaredLoss(X, Y, mask=(Y > 0).add_prefix("has_")), "mask lacks"),
        (lambda: sd.SquaredLoss(X, y).coef - BY_NAME.rename({"a": "e"}), "lacks the labels 'a'"),
        (lambda: sd.matmul(X, w := sd.Variable(4)) - sd.matmul(X.add_prefix("old_"), w), "lacks the labels"),
        (lambda: sd.value(sd.Fused(sd.correlation_graph(X.add_prefix("z"), 0.1)), BY_NAME), "lacks the labels"),
        (
            lambda: sd.value(sd.GroupNorm([[0, 1]]), BY_NAME.set_axis([2, 0, 1, 3])),
            "positions or the variables' labels",
        ),
        (lambda: sd.value(sd.L1(weights=pd.Series(c)), BY_NAME.set_axis([1, 2, 3, 4])), "no variable has the label 0"),
    ],
)
def test_a_mismatch_is_refused(build, cause):
    with pytest.raises(sd.ModelError, match=cause):
        build()


BACK = BY_NAME[::-1]
EXPRESSIONS = {
    "minus": (lambda w: w - BACK, np.eye(4), c),
    "from": (lambda w: BACK - 1.0 * w, np.eye(4), c),
    "times": (lambda w: BACK * w, np.diag(c), 0),
    "over": (lambda w: (w - BY_NAME) / shuffled(BY_NAME), np.diag(1 / c), c),
    "slice": (lambda w: w[:2] * BACK[2:], np.diag(c)[:2], 0),
    "frame": (lambda w: sd.matmul(BACK.to_frame().T, w), c[None], 0),
    "series": (lambda w: sd.matmul(BACK, w), c[None], 0),
    "right": (lambda w: w @ BACK.to_frame(), c[None], 0),
    "mask": (lambda w: w[BACK > 1], np.eye(4)[1:], 0),
    "average": (lambda w: np.average(w, weights=BACK), c[None] / 10, 0),
    "stack": (lambda w: sd.vstack([BACK * w, w * shuffled(BY_NAME)]), np.vstack([np.diag(c)] * 2), 0),
}


@pytest.mark.parametrize("form", ["short", "explicit"])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_labels_inside_an_expression(name, form):
    write, D, centre = EXPRESSIONS[name]
    loss = sd.SquaredLoss(X, y, intercept=False)
    w = loss.coef if form == "short" else sd.Variable(4)
    loss = loss if form == "short" else sd.SquaredLoss(sd.matmul(X, w), shuffled(y))
    penalty = sd.Ridge(write(w))
    expected = ridge(A, b, D.T @ D, centre)
    close(solve(penalty + loss)[w], expected, 1e-4)
    close(solve(pickle.loads(pickle.dumps(loss + penalty))).coef, expected, 1e-4)


@pytest.mark.parametrize("form", ["short", "explicit"])
def test_bounds_and_positional_weights_follow_the_variables(form):
    loss = sd.SquaredLoss(None, 0 * BY_NAME + 2.5)
    w = loss.coef if form == "short" else sd.Variable(4)
    loss = loss if form == "short" else sd.SquaredLoss(w, 0 * BY_NAME + 2.5, reduction="sum")
    close(solve(loss, [w <= BACK])[w], np.minimum(c, 2.5), 1e-6)
    close(solve(loss + sd.Ridge(w - BACK, weights=[1, 0, 0, 0]))[w], [1.75, 2.5, 2.5, 2.5], 1e-5)


def test_sums_and_stacks_of_predictions():
    w, half = sd.Variable(4), shuffled(X / 2)
    z = sd.matmul(X / 2, w) + sd.matmul(half, w) + shuffled(BY_ROW, 3)
    close(solve(sd.SquaredLoss(z, shuffled(y, 4)) + sd.Ridge(w))[w], ridge(A, b - BY_ROW.to_numpy()), 1e-5)
    z = sd.hstack([sd.matmul(X[20:], w), sd.matmul(shuffled(X[:20]), w)])
    close(solve(sd.SquaredLoss(z, y) + sd.Ridge(w))[w], ridge(A, b), 1e-5)


def test_tasks_that_take_slices_of_one_variable():
    W, targets = sd.Variable((4, 2)), Y.to_numpy()
    first = sd.SquaredLoss(sd.matmul(X, W[:, 0]), Y["u"])
    for other in (X[list("dcba")], X.add_prefix("own_")):
        fit = solve(first + sd.SquaredLoss(sd.matmul(other, W[:, 1]), Y["v"]) + sd.Ridge(W))
        close(fit[W].T, [ridge(A, targets[:, 0]), ridge(A, targets[:, 1])], 1e-5)


def test_two_losses_with_their_outputs_in_different_orders():
    W = sd.Variable((4, 3))
    losses = sd.SquaredLoss(A @ W, Y) + sd.SquaredLoss(A @ W, Y[["t", "u", "v"]])
    close(solve(0.5 * losses + sd.Ridge(W))[W].T, [ridge(A, Y[name].to_numpy()) for name in Y], 1e-5)


def test_a_variable_keeps_nothing_from_an_earlier_model():
    w = sd.Variable(4)
    for order in (slice(None), slice(None, None, -1)):
        close(solve(sd.SquaredLoss(sd.matmul(X.iloc[:, order], w), y) + sd.Ridge(w))[w], ridge(A, b)[order], 1e-5)


def test_points_are_matched_by_label():
    objective = sd.SquaredLoss(X, Y) + sd.Ridge()
    other, plain = (
        solve(sd.SquaredLoss(shuffled(X), shuffled(Y)) + sd.Ridge()),
        solve(sd.SquaredLoss(A, Y) + sd.Ridge()),
    )
    table = other.to_pandas()
    for point in (other, {"coef": table, "intercept": pd.Series(other.intercept, table.columns)}):
        certified = sd.certify(objective, point)
        close(np.vstack([certified.coef, certified.intercept]), np.vstack([plain.coef, plain.intercept]), 1e-5)
    loss = sd.SquaredLoss(X.set_axis([3, 2, 1, 0], axis=1), y)
    assert sd.value(loss, pd.Series(c[::-1])) == pytest.approx(np.mean((A @ c - b) ** 2) / 2)


@pytest.mark.parametrize("labels", [NAMES, [10, 20, 30, 40], [3, 2, 1, 0], [1, 2, 3, 4]])
def test_structures_are_matched_by_label(labels):
    Z, w = X.assign(b=X["a"] + 0.2 * X["b"]).set_axis(labels, axis=1), pd.Series([3.0, 4, 12, 0], labels)
    p, q, r, s = labels
    ranks = pd.DataFrame({"kingdom": list("xxyy")}, labels)
    expected = [
        (sd.L1(weights={p: 2}), 22),
        (sd.L1(weights=shuffled(pd.Series(c, labels))), 47),
        (sd.GroupNorm(shuffled(pd.Series(list("xxyy"), labels))), 17),
        (sd.GroupNorm(nx.DiGraph({"x": [p, q], "y": [r, s]})), 17 + 19),
        (sd.GroupNorm(sd.taxonomy_tree(shuffled(ranks))), 17 + 19),
        (sd.GroupNorm(sd.cluster_tree(shuffled(Z))), sd.value(sd.GroupNorm(sd.cluster_tree(Z.to_numpy())), w.values)),
        (sd.Fused(nx.Graph([(p, r)])), 9),
        (sd.Fused(pd.DataFrame({"from": [p], "to": [r]})), 9),
        (sd.Fused(sd.correlation_graph(shuffled(Z), 0.8)), Z[p].corr(Z[q])),
        (sd.Fused(sd.chain_graph(pd.Series(list("xxyy"), [p, r, q, s]))), 9 + 4),
    ]
    for seed in (1, 2):
        close([sd.value(term, shuffled(w, seed)) for term, _ in expected], [value for _, value in expected], 1e-12)
    assert sd.value(sd.Fused(sd.chain_graph(list("xxyz"))), w) == 1  # built from no labels, so by position


def test_a_taxonomy_from_a_frame_knows_its_classes():
    tree = sd.taxonomy_tree(pd.DataFrame({"side": ["low", "low", "up"]}, ["lo", "mid", "hi"]))
    named = nx.DiGraph({"low": ["lo", "mid"]})
    named.add_node("hi")
    losses = [sd.AugmentedMultinomialLoss(A, GRADES, sd.semantic_relatedness(own, 2)) for own in (tree, named)]
    assert sd.value(losses[0], A[:4, :3]) == pytest.approx(sd.value(losses[1], A[:4, :3]))
    assert hierarchical_error(["lo"], [[0, 0, 1]], tree, classes=["hi", "lo", "mid"]) == 1


def test_multitask_inputs_are_matched():
    tasks, make = (BY_ROW > 1).astype(int), lambda: MTFLRegressor(0.1, tol=1e-9)
    plain = make().fit(A, b, BY_ROW.to_numpy(), tasks.to_numpy())
    model = make().fit(X, shuffled(y), shuffled(BY_ROW, 2), shuffled(tasks, 3))
    close(model.coef_, plain.coef_, 1e-4)
    assert model.score(X, shuffled(y), tasks=shuffled(tasks, 3)) == pytest.approx(plain.score(A, b, tasks=tasks.values))
    designs = [X[tasks == 0], shuffled(X[tasks == 1])]
    close(make().fit(designs, [y, shuffled(y)], [BY_ROW, BY_ROW]).coef_, plain.coef_, 1e-4)
