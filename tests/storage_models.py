"""Models that every storage of X must solve as an array in memory does."""

import functools

import networkx as nx
import numpy as np

import sparsedsl as sd

ROWS, COLUMNS = 240, 300
MODELS = ("lasso", "tree", "graph", "multinomial")


@functools.cache
def data():
    """Genotypes, which every type holds exactly, with a constant column; a response, labels and weights."""
    rng = np.random.default_rng(0)
    X = rng.binomial(2, rng.uniform(0.1, 0.5, COLUMNS), (ROWS, COLUMNS)).astype(float)
    X[:, 7] = 1
    y = X[:, :6] @ [2, 2, 2, -1.5, -1.5, 1] + X[:, -1] + 0.5 * rng.standard_normal(ROWS)
    labels = np.argmax(2 * X[:, [0, 3, -1]] + rng.gumbel(size=(ROWS, 3)), axis=1)
    weights = rng.uniform(0.5, 2, ROWS) * (np.arange(ROWS) >= 20)
    X.flags.writeable = False
    return X, y, labels, weights


def model(name, X):
    """One of MODELS, weighted and standardised, on `data()[0]` in some storage."""
    _, y, labels, weights = data()
    options = {"sample_weight": weights, "standardize": True}
    if name == "multinomial":
        return sd.MultinomialLoss(X, labels, **options) + 0.07 * sd.L21()
    loss = sd.SquaredLoss(X, y, **options)
    if name == "tree":
        nested = [range(start, start + size) for size in (1, 5, 50) for start in range(0, COLUMNS, size)]
        return loss + 0.06 * sd.GroupNorm([list(group) for group in nested])
    if name == "graph":
        return loss + 0.1 * sd.L1() + 0.05 * sd.Fused(nx.circulant_graph(COLUMNS, [1, 2]))
    return loss + 0.1 * sd.L1()


@functools.cache
def in_memory(name):
    return sd.solve(model(name, data()[0]), tol=1e-9)


def check_against_memory(name, X):
    fit, expected = sd.solve(model(name, X), tol=1e-9), in_memory(name)
    assert fit.status == expected.status == "optimal"
    assert abs(fit.objective - expected.objective) <= 2e-9 * expected.objective
    assert fit.support == expected.support
    assert 0 < len(fit.support) < COLUMNS // 4
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=0, atol=1e-3)
    return fit
