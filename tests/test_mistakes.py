"""Each mistake is a ModelError that names its cause."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from common import X4, Y4

import sparsedsl as sd

LOSS = sd.SquaredLoss(X4, Y4, feature_names=["age", "bmi"])
TASKS = sd.SquaredLoss(X4, np.c_[Y4, Y4, -Y4])
W, LAM = sd.Variable(2), sd.Parameter("lam")
HOLED = np.where(np.arange(8).reshape(4, 2) == 5, np.nan, X4)

MODELS = {
    "X has 4 rows": lambda: sd.SquaredLoss(X4, Y4[:3]),
    "reshape": lambda: sd.SquaredLoss(Y4, Y4),
    r"y holds nan at \[2\].*mask": lambda: sd.SquaredLoss(X4, [1, 2, np.nan, 4]),
    "nan in row 2, column 1": lambda: sd.SquaredLoss(HOLED, Y4),
    "nan in row 2, column 1.": lambda: sd.SquaredLoss(sp.csr_array(HOLED), Y4),
    "nan in row 2, column 'b'": lambda: sd.SquaredLoss(pd.DataFrame(HOLED, columns=["a", "b"]).astype("Float64"), Y4),
    "not numeric: 'city'": lambda: sd.SquaredLoss(pd.DataFrame({"a": Y4, "city": list("1234")}), Y4),
    "not numeric: 'day'": lambda: sd.SquaredLoss(
        pl.DataFrame({"a": Y4, "day": pl.Series([1, 2, 3, 4]).cast(pl.Date)}), Y4
    ),
    "collect": lambda: sd.SquaredLoss(pl.DataFrame(X4).lazy(), Y4),
    "repeats a column": lambda: sd.SquaredLoss(pd.DataFrame(X4, columns=["a", "a"]), Y4),
    "another order": lambda: sd.SquaredLoss(pd.DataFrame(X4), pd.Series(Y4)[::-1]),
    "real numbers": lambda: sd.SquaredLoss(X4 * 1j, Y4),
    "masked": lambda: sd.SquaredLoss(np.ma.masked_invalid(HOLED), Y4),
    "rectangular": lambda: sd.SquaredLoss([[1, 2], [3]], [1, 2]),
    "must not be negative, and": lambda: sd.SquaredLoss(X4, Y4, sample_weight=[1, 1, 1, -1]),
    "offset has shape": lambda: sd.SquaredLoss(X4, Y4, offset=[1, 2]),
    "mask must": lambda: sd.SquaredLoss(X4, Y4, mask=[True]),
    "'mean' or 'sum'": lambda: sd.SquaredLoss(X4, Y4, reduction="max"),
    "2 different strings": lambda: sd.SquaredLoss(X4, Y4, feature_names=["a"]),
    "needs a data matrix": lambda: sd.SquaredLoss(X4 @ W, Y4, standardize=True),
    "needs predictions of shape": lambda: sd.SquaredLoss(X4 @ W, Y4[:, None]),
    "at least two classes": lambda: sd.LogisticLoss(X4, [1, 1, 1, 1]),
    "use MultinomialLoss": lambda: sd.LogisticLoss(X4, ["a", "b", "c", "a"]),
    "no label in row 1": lambda: sd.MultinomialLoss(X4, ["a", np.nan, "b", "a"]),
    "argmax": lambda: sd.MultinomialLoss(X4, np.eye(4)),
    "non-negative": lambda: LOSS + -1 * sd.L1(),
    "must be finite": lambda: LOSS + np.inf * sd.L1(),
    "Subtracting": lambda: LOSS - sd.L1(),
    "use weights=": lambda: LOSS + np.ones(2) * sd.L1(),
    r"L1\(\)": lambda: LOSS + sd.L1,
    r"write 0.1 \* L1": lambda: LOSS + sd.L1(0.1),
    r"GroupNorm\(groups, x\)": lambda: sd.GroupNorm(W),
    "'lam' has no value": lambda: LOSS + LAM * sd.L1(),
    "1 - a is -1": lambda: LOSS + (1 - sd.Parameter("a", 2)) * sd.L1(),
    "names no expression": lambda: LOSS + TASKS + sd.L1(),
    "no variable": lambda: sd.L1(),
    "not affine": lambda: W * W,
    "do not broadcast": lambda: W + np.ones(3),
    "Cannot multiply a matrix": lambda: X4.T @ W,
    "Cannot index": lambda: W[2],
    "scales a whole term": lambda: LAM * W,
    "from above": lambda: sd.L1() >= 1,
    "ord must": lambda: sd.Norm(0.5),
    "weights have shape": lambda: LOSS + sd.L1(weights=[1, 2, 3]),
    "must not be negative, but": lambda: sd.L1(weights=[1, -2]),
    "no number lies between": lambda: LOSS + sd.Box(1, 0),
    "position 2 is outside": lambda: LOSS + sd.GroupNorm([[1, 2]]),
    "position -1 is outside": lambda: LOSS + sd.GroupNorm([[-1]], missing="drop"),
    "Did you mean 'bmi'": lambda: LOSS + sd.GroupNorm([["age", "bmii"]]),
    "is empty": lambda: sd.GroupNorm([[0], []]),
    "lists 'age' twice": lambda: LOSS + sd.GroupNorm([[0, "age"]]),
    "no group label": lambda: sd.GroupNorm(["a", None]),
    "none or several: 'bmi'": lambda: LOSS + sd.GroupNorm(pd.Series({"age": 1})),
    "3 group labels for 2": lambda: LOSS + sd.GroupNorm([0, 1, 2]),
    "do not divide": lambda: LOSS + sd.GroupNorm(3),
    "name no group": lambda: LOSS + sd.GroupNorm(["a", "b"], weights={"c": 1}),
    "cycle: 0 -> 1 -> 0": lambda: sd.GroupNorm(nx.DiGraph([(0, 1), (1, 0)])),
    "directed graph": lambda: sd.GroupNorm(nx.path_graph(2)),
    "A leaf.*'typo'": lambda: LOSS + sd.GroupNorm(nx.DiGraph([("all", 0), ("all", "typo")])),
    "joint=True": lambda: TASKS + sd.GroupNorm([[0, 1]]),
    "is a vector": lambda: LOSS + sd.GroupNorm([[0]], axis=1),
    "built for 3 variables": lambda: TASKS + sd.GroupNorm(sd.cluster_tree(np.c_[X4, Y4]), joint=True),
    "constant column": lambda: sd.cluster_tree(np.c_[X4, np.ones(4)]),
    "not a linkage": lambda: sd.linkage_tree([[0, 0, 1, 2]]),
}
OPTIONS = {
    "There is no solver": {"solver": "fast"},
    "direct solver cannot": {"solver": "direct"},
    "Unknown option 'tolerance'": {"tolerance": 1e-3},
    "tol must": {"tol": -1},
    "max_iter must": {"max_iter": 0.5},
    "parameters are: none": {"params": {"lam": 1}},
    "warm_start has shape": {"warm_start": np.ones(3)},
    "not a constraint": {"constraints": [sd.NonNegative()]},
}


@pytest.mark.parametrize("message", MODELS)
def test_mistakes_in_a_model(message):
    with pytest.raises(sd.ModelError, match=message):
        sd.solve(MODELS[message]())


@pytest.mark.parametrize("message", OPTIONS)
def test_mistakes_in_the_options(message):
    with pytest.raises(sd.ModelError, match=message):
        sd.solve(LOSS + sd.L1(), **OPTIONS[message])


def test_mistakes_in_predicting():
    fit = sd.solve(LOSS + sd.L1())
    with pytest.raises(sd.ModelError, match="X lacks the labels 'bmi'"):
        fit.predict(pd.DataFrame(X4, columns=["age", "weight"]))
    with pytest.raises(sd.ModelError, match="fitted on 2"):
        fit.predict(np.ones((3, 3)))
    with pytest.raises(sd.ModelError, match="no probabilities"):
        fit.predict_proba(X4)


@pytest.mark.parametrize("constraint", [LOSS.coef[0] <= -1, LOSS.coef.sum() == -1])
@pytest.mark.filterwarnings("ignore:Solving with cvxpy")
def test_an_infeasible_model(constraint):
    with pytest.raises(sd.SolveError, match="infeasible"):
        sd.solve(LOSS + sd.NonNegative(), [constraint])
