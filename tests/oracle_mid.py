"""Seeded models of hundreds to tens of thousands of unknowns, each written in sparsedsl and by hand in cvxpy.

Each has two or three penalties, most have a constraint, and the columns of half are on unequal scales. The second of
each pair is a function, so that building the cvxpy model is timed with solving it.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from oracle_penalties import pick

import sparsedsl as sd


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def design(rng, shrink):
    """Its kind, X, and its number of columns, which is a multiple of 100."""
    kind = pick(rng, "tall", "wide", "sparse", "identity")
    low, high = {"tall": (200, 1000), "wide": (500, 8000), "sparse": (1000, 20_000), "identity": (1000, 40_000)}[kind]
    p = 100 * max(1, round(between(rng, low, high) / 100 / shrink))
    if kind == "identity":
        return kind, None, p
    if kind == "sparse":
        n = int(min(p * between(rng, 0.1, 2), 4000))
        places = np.repeat(np.arange(n), 12), rng.integers(p, size=12 * n)
        return kind, sp.csc_array((rng.standard_normal(12 * n), places), (n, p)), p
    X = rng.standard_normal((int(p * between(rng, 2, 4) if kind == "tall" else between(rng, 60, 250)), p))
    correlation = rng.uniform(0, 0.9)
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return kind, X, p


def some_loss(rng, signal):
    """Its name, class and targets; its sum in cvxpy; and its slopes at the best constant."""
    name = pick(rng, "squared", "squared", "squared", "logistic", "logistic", "poisson", "huber", "quantile", "hinge")
    y = signal + rng.standard_normal(len(signal))
    if name == "squared":
        return name, sd.SquaredLoss, y, lambda z: cp.sum_squares(z - y) / 2, y.mean() - y
    if name == "huber":
        return name, sd.HuberLoss, y, lambda z: cp.sum(cp.huber(z - y, 1.0)) / 2, np.clip(y.mean() - y, -1, 1)
    if name == "quantile":
        return name, sd.QuantileLoss, y, lambda z: cp.norm1(z - y) / 2, np.sign(np.median(y) - y) / 2
    if name == "poisson":
        y = rng.poisson(np.exp(np.clip(signal, -4, 4) / 2)).astype(float)
        constant = y[y > 0] @ (np.log(y[y > 0]) - 1)
        return name, sd.PoissonLoss, y, lambda z: cp.sum(cp.exp(z)) - y @ z + constant, y.mean() - y
    signs = np.where(y > np.median(y), 1.0, -1.0)
    if name == "hinge":
        return name, sd.HingeLoss, signs, lambda z: cp.sum(cp.pos(1 - cp.multiply(signs, z))), -signs
    return name, sd.LogisticLoss, signs, lambda z: cp.sum(cp.logistic(-cp.multiply(signs, z))), -signs / 2


def row_norms(w, table):
    return cp.sum(cp.norm(cp.reshape(w[table.ravel()], table.shape, order="C"), axis=1))


# Each gives a function of the coefficients in sparsedsl, one in cvxpy, and its level over that of L1.
def l1(rng, p):
    return sd.L1, cp.norm1, 1.0


def ridge(rng, p):
    return sd.Ridge, lambda w: cp.sum_squares(w) / 2, 1.0


def groups(rng, p):
    table = np.arange(p).reshape(-1, pick(rng, 5, 10, 25))
    return lambda w: sd.GroupNorm(table.shape[1], w), lambda w: row_norms(w, table), np.sqrt(table.shape[1]) / 2


def tree(rng, p):
    tables = [np.arange(p).reshape(-1, size) for size in (4, 20, 100)]
    members = [row for table in tables for row in table.tolist()]
    return lambda w: sd.GroupNorm(members, w), lambda w: sum(row_norms(w, table) for table in tables), 1.0


def overlapping(rng, p):
    table = np.arange(0, p - 5, 5)[:, None] + np.arange(10)
    return lambda w: sd.GroupNorm(table.tolist(), w), lambda w: row_norms(w, table), 1.0


def chain(rng, p):
    return lambda w: sd.Fused(x=w), lambda w: cp.norm1(cp.diff(w)), 3.0


def nearby_edges(rng, p):
    tails = rng.integers(p - 30, size=2 * p)
    return np.unique(np.c_[tails, tails + rng.integers(1, 30, 2 * p)], axis=0)


def graph(rng, p):
    edges = nearby_edges(rng, p)
    return lambda w: sd.Fused(edges, w), lambda w: cp.norm1(w[edges[:, 0]] - w[edges[:, 1]]), 0.5


def laplacian(rng, p):
    edges = nearby_edges(rng, p)
    return lambda w: sd.Laplacian(edges, w), lambda w: cp.sum_squares(w[edges[:, 0]] - w[edges[:, 1]]) / 2, 1.0


def trend(rng, p):
    order = pick(rng, 1, 1, 2)
    return lambda w: sd.TrendFilter(order, w), lambda w: cp.norm1(cp.diff(w, order + 1)), 10.0**order


def isotropic(rng, p):
    def by_hand(w):
        W = cp.reshape(w, (p // 50, 50), order="C")
        parts = (
            cp.vstack([W[1:] - W[:-1], np.zeros((1, 50))]),
            cp.hstack([W[:, 1:] - W[:, :-1], np.zeros((p // 50, 1))]),
        )
        return cp.sum(cp.norm(cp.vstack([cp.vec(part, order="C") for part in parts]), axis=0))

    return lambda w: sd.TotalVariation(w.reshape(-1, 50), isotropic=True), by_hand, 0.5


SPARSE = [l1, l1, groups, tree, overlapping]
OTHERS = [l1, ridge, groups, chain, graph, laplacian, trend, trend, isotropic]


def some_constraint(rng, truth):
    """Its name, and a function of the coefficients and the library's 1-norm."""
    p, size = len(truth), np.abs(truth).max()
    C, start = rng.standard_normal((pick(rng, 2, 5, 10), p)), int(rng.integers(p // 2))
    kinds = {
        "none": lambda w, _: [],
        "sum": lambda w, _: [np.ones(p) @ w == 0],
        "equalities": lambda w, _: [C @ w == C @ truth / 2],
        "inequalities": lambda w, _: [C @ w <= C @ truth / 2],
        "signs": lambda w, _: [w >= 0],
        "box": lambda w, _: [w >= -size / 5, w <= size / 4],
        "order": lambda w, _: [w[start : start + p // 4] <= w[start + 1 : start + p // 4 + 1]],
        "budget": lambda w, norm: [norm(w) <= np.abs(truth).sum() / 10],
    }
    return (name := pick(rng, *kinds)), kinds[name]


@dataclass
class MidModel:
    names: list
    ours: object  # it gives the objective and the constraints
    by_hand: object  # it gives a cvxpy problem


def mid_model(seed, shrink=1):
    """`shrink` divides the number of unknowns."""
    rng = np.random.default_rng([2, seed])
    kind, X, p = design(rng, shrink)
    knots = np.sort(rng.integers(p, size=30))
    truth = np.interp(np.arange(p), knots, rng.standard_normal(30) * (np.arange(30) % 6 < 2))
    truth *= 2 / ((truth if X is None else X @ truth).std() or 1.0)
    name, make_loss, y, loss_sum, slopes = some_loss(rng, truth if X is None else X @ truth)
    if is_scaled := X is not None and rng.random() < 0.5:
        X = X * 10 ** rng.uniform(-1.5, 1.5, p)
    top = np.quantile(np.abs(slopes if X is None else X.T @ slopes), 0.99)
    first = pick(rng, *SPARSE)
    makers = dict.fromkeys(
        [first, *(pick(rng, *(own for own in OTHERS if own is not first)) for _ in range(pick(rng, 1, 2)))]
    )
    terms = [(make(rng, p), top * between(rng, 0.02, 0.3)) for make in makers]
    constraint, constrain = some_constraint(rng, truth)

    def ours():
        loss = make_loss(X, y, reduction="sum", **({"delta": 1.0} if name == "huber" else {}))
        objective = sum((level * ratio * term(loss.coef) for (term, _, ratio), level in terms), loss)
        return objective, constrain(loss.coef, sd.L1)

    def by_hand():
        w = cp.Variable(p)
        total = sum(
            (level * ratio * term(w) for (_, term, ratio), level in terms),
            loss_sum(w if X is None else X @ w + cp.Variable()),
        )
        return cp.Problem(cp.Minimize(total), constrain(w, cp.norm1))

    shape = f"{kind} {len(y)}x{p}{' scaled' * is_scaled}"
    return MidModel([shape, name, *(make.__name__ for make in makers), constraint], ours, by_hand)
