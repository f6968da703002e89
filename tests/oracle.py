"""Seeded random models, each written twice: in sparsedsl, and by hand in cvxpy."""

import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import networkx as nx
import numpy as np
import scipy.sparse as sp

import sparsedsl as sd


@dataclass
class Twin:
    """A term in sparsedsl, and a function from a cvxpy matrix to the same value and constraints."""

    term: object
    by_hand: object
    is_set: bool = False


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def some_weights(rng, size, infinite=True):
    weights = rng.uniform(0.5, 2, size)
    if rng.random() < 0.4:
        weights[rng.integers(size)] = 0
    if infinite and rng.random() < 0.2:
        weights[rng.integers(size)] = np.inf
    return weights


def weighted_sum(weights, parts, size):
    """`size(part)` for each part with a finite weight; the others are fixed at zero."""
    pairs = list(zip(weights, parts, strict=True))
    return sum(w * size(part) for w, part in pairs if 0 < w < np.inf), [part == 0 for w, part in pairs if w == np.inf]


def l1(rng, p, k):
    d = some_weights(rng, p) if rng.random() < 0.6 else np.ones(p)
    return Twin(sd.L1(weights=d), lambda W: weighted_sum(d, [W[j] for j in range(p)], lambda v: cp.sum(cp.abs(v))))


def ridge(rng, p, k):
    d = some_weights(rng, p) if rng.random() < 0.5 else np.ones(p)
    return Twin(
        sd.Ridge(weights=d), lambda W: weighted_sum(d, [W[j] for j in range(p)], lambda v: cp.sum_squares(v) / 2)
    )


def l21(rng, p, k):
    d = some_weights(rng, p) if rng.random() < 0.5 else np.ones(p)
    return Twin(sd.L21(weights=d), lambda W: weighted_sum(d, [W[j] for j in range(p)], cp.norm))


def vector_norm(v, ord):
    return cp.pnorm(cp.vec(v, order="C"), ord)


def norm(rng, p, k):
    ord = pick(rng, 1, 1.5, 2, 2, 3, np.inf)
    return Twin(sd.Norm(ord), lambda W: (vector_norm(W, ord), []))


def group_twin(rng, groups, members, axis, k, ords=(1, 2, 2, 2, np.inf)):
    ord, d, joint = pick(rng, *ords), some_weights(rng, len(members)), bool(rng.random() < 0.5)

    def by_hand(W):
        V = W.T if axis else W
        size = (
            (lambda B: vector_norm(B, ord))
            if joint
            else (lambda B: sum(vector_norm(B[:, c], ord) for c in range(B.shape[1])))
        )
        return weighted_sum(d, [V[list(m)] for m in members], size)

    return Twin(sd.GroupNorm(groups, weights=d, ord=ord, axis=axis, joint=joint), by_hand)


def some_axis(rng, p, k):
    return (1, k) if k > 1 and rng.random() < 0.5 else (0, p)


def disjoint_groups(rng, p, k):
    axis, size = some_axis(rng, p, k)
    used = rng.permutation(size)[: size - (size > 2 and rng.random() < 0.3)]
    members = [m.tolist() for m in np.array_split(used, rng.integers(1, min(len(used), 5) + 1))]
    return group_twin(rng, members, members, axis, k, (1, 1.5, 2, 2, 2, 4, np.inf))


def random_forest(rng, size):
    tree, labels = nx.DiGraph(), rng.permutation(size).tolist()
    tree.add_nodes_from(labels)
    tree.add_edges_from((labels[rng.integers(i)], labels[i]) for i in range(1, size) if rng.random() < 0.9)
    return tree


def tree(rng, p, k):
    axis, size = some_axis(rng, p, k)
    graph = random_forest(rng, size)
    return group_twin(rng, graph, [[node, *nx.descendants(graph, node)] for node in graph], axis, k)


def non_negative(rng, p, k):
    return Twin(sd.NonNegative(), lambda W: (0, [W >= 0]), is_set=True)


def box(rng, p, k):
    lower, upper = -rng.uniform(0, 1, p), rng.uniform(0.1, 1, p)
    return Twin(sd.Box(lower, upper), lambda W: (0, [lower[:, None] <= W, upper[:, None] >= W]), is_set=True)


PENALTIES = [l1, ridge, l21, norm, disjoint_groups, tree, non_negative, box]


def squared(rng, signal):
    Y = signal + rng.standard_normal(signal.shape)
    if rng.random() < 0.25:
        mask = rng.random(Y.shape) < 0.8
        options = {"mask": mask if Y.shape[1] > 1 else mask[:, 0]}
        return sd.SquaredLoss, np.where(mask, Y, np.nan), options, lambda Z: cp.multiply(mask, cp.square(Z - Y)) / 2
    return sd.SquaredLoss, Y, {}, lambda Z: cp.square(Z - Y) / 2


def two_classes(rng, signal):
    Y = (signal + 2 * rng.logistic(size=signal.shape) > 0).astype(float)
    Y[0], Y[1] = 0, 1
    return Y


def logistic(rng, signal):
    Y = two_classes(rng, signal)
    return sd.LogisticLoss, Y, {}, lambda Z: cp.logistic(Z) - cp.multiply(Y, Z)


def several_classes(rng, signal):
    k = signal.shape[1]
    y = np.argmax(signal + 2 * rng.gumbel(size=signal.shape), axis=1)
    y[:k] = np.arange(k)
    return y, np.eye(k)[y]


def multinomial(rng, signal):
    y, onehot = several_classes(rng, signal)
    return sd.MultinomialLoss, y, {}, lambda Z: cp.log_sum_exp(Z, axis=1) - cp.sum(cp.multiply(onehot, Z), axis=1)


LOSSES = [squared, squared, logistic, multinomial]
OUTPUTS = {multinomial: (3, 4)}


@dataclass
class RandomModel:
    objective: object
    constraints: list
    reference: cp.Problem
    coef: cp.Variable
    intercept: object
    names: list = field(default_factory=list)

    def optimum(self):
        """None where cvxpy is unsure, or where there seems to be no minimiser."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for accuracy in (1e-10, 1e-8):
                try:
                    self.reference.solve("CLARABEL", tol_gap_abs=accuracy, tol_gap_rel=accuracy, tol_feas=accuracy)
                except cp.SolverError:
                    continue
                if self.reference.status == "optimal":
                    return (
                        self.reference.value
                        if self.reference.value > 1e-6 and abs(self.coef.value).max() < 15
                        else None
                    )
        return None


def random_model(seed, losses=LOSSES, penalties=PENALTIES, constraints=(), most_terms=3):
    rng = np.random.default_rng(seed)
    make_loss = pick(rng, *losses)
    n, p, k = pick(rng, 12, 30, 60), pick(rng, 4, 9, 20), pick(rng, *OUTPUTS.get(make_loss, (1, 1, 3)))
    X = (rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))) * rng.uniform(0.3, 3, p) + pick(rng, 0, 0, 2)
    if is_sparse := rng.random() < 0.3:
        X *= rng.random((n, p)) < rng.uniform(0.2, 0.9, p)
    signal = (X - X.mean(axis=0)) @ (rng.standard_normal((p, k)) * (rng.random((p, 1)) < 0.4)) / 2
    kind, y, options, pointwise = make_loss(rng, signal)
    weights = np.ones(n)
    if rng.random() < 0.4:
        options["sample_weight"] = weights = rng.uniform(0.2, 2, n) * np.r_[np.ones(n - 1), rng.integers(2)]
    offset = rng.standard_normal((n, k)) * (rng.random() < 0.2)
    if offset.any():
        options["offset"] = offset if k > 1 else offset[:, 0]
    options = {"intercept": rng.random() < 0.7, "standardize": rng.random() < 0.3, **options}
    y = y[:, 0] if k == 1 and y.ndim == 2 else y
    loss = kind(sp.csr_array(X) if is_sparse else X, y, **options)

    W, b = cp.Variable((p, k)), cp.Variable((1, k)) if options["intercept"] else np.zeros((1, k))
    values = pointwise(X @ W + np.ones((n, 1)) @ b + offset)
    total, sets = cp.sum(weights @ values) / weights.sum(), []
    deviation = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    scaled = cp.multiply(np.where(deviation > 1e-12, deviation, 1)[:, None], W) if options["standardize"] else W
    objective, names = loss, [make_loss.__name__, (n, p, k), {k: v for k, v in options.items() if np.ndim(v) == 0}]
    for _ in range(rng.integers(1, most_terms + 1)):
        make = pick(rng, *penalties)
        twin, level = make(rng, p, k), 10 ** rng.uniform(-2.3, -0.3)
        value, own = twin.by_hand(W if twin.is_set else scaled)
        objective, total, sets = objective + level * twin.term, total + level * value, sets + own
        names.append(make.__name__)
    written = []
    if constraints and rng.random() < 0.4:
        make = pick(rng, *constraints)
        written, own = make(rng, loss, W, scaled)
        sets += own
        names.append(make.__name__)
    return RandomModel(objective, written, cp.Problem(cp.Minimize(total), sets), W, b, names)


EVERYTHING = {"losses": LOSSES, "penalties": PENALTIES}
