"""Seeded random penalties of a p x k matrix, each written twice: in sparsedsl, and by hand in cvxpy."""

from dataclasses import dataclass, field
from itertools import combinations, pairwise

import cvxpy as cp
import networkx as nx
import numpy as np
import scipy.sparse as sp

import sparsedsl as sd


@dataclass
class Twin:
    """A term in sparsedsl, and a function from a cvxpy matrix to the same value and constraints.

    A `term` that needs an expression is a function of the coefficients. `zeros` flags the entries that it can force
    to zero, and broadcasts to p x k. `ties` lists (i, j, sign) where it can force flat entry i to be sign * entry j.
    """

    term: object
    by_hand: object
    is_set: bool = False
    zeros: object = False
    ties: list = field(default_factory=list)

    def on(self, coef):
        return self.term(coef) if callable(self.term) else self.term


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
    return Twin(sd.L1(weights=d), lambda W: weighted_sum(d, [W[j] for j in range(p)], cp.norm1), zeros=d[:, None] > 0)


def ridge(rng, p, k):
    d = some_weights(rng, p) if rng.random() < 0.5 else np.ones(p)
    return Twin(
        sd.Ridge(weights=d),
        lambda W: weighted_sum(d, [W[j] for j in range(p)], lambda v: cp.sum_squares(v) / 2),
        zeros=np.isinf(d)[:, None],
    )


def l21(rng, p, k):
    d = some_weights(rng, p) if rng.random() < 0.5 else np.ones(p)
    return Twin(sd.L21(weights=d), lambda W: weighted_sum(d, [W[j] for j in range(p)], cp.norm), zeros=d[:, None] > 0)


def vector_norm(v, ord):
    return cp.pnorm(cp.vec(v, order="C"), ord)


def norm(rng, p, k):
    ord = pick(rng, 1, 1.5, 2, 2, 3, np.inf)
    return Twin(sd.Norm(ord), lambda W: (vector_norm(W, ord), []), zeros=ord == 1)


def flags(members, weights, axis, size):
    """The rows or columns that lie in a group with a weight."""
    inside = np.isin(np.arange(size), [j for group, d in zip(members, weights, strict=True) if d for j in group])
    return inside if axis else inside[:, None]


def group_twin(rng, groups, members, axis, size, ords=(1, 2, 2, 2, np.inf)):
    ord, d, joint = pick(rng, *ords), some_weights(rng, len(members)), bool(rng.random() < 0.5)

    def by_hand(W):
        V = W.T if axis else W
        norms = (
            (lambda B: vector_norm(B, ord))
            if joint
            else (lambda B: sum(vector_norm(B[:, c], ord) for c in range(B.shape[1])))
        )
        return weighted_sum(d, [V[list(m)] for m in members], norms)

    return Twin(
        sd.GroupNorm(groups, weights=d, ord=ord, axis=axis, joint=joint), by_hand, zeros=flags(members, d, axis, size)
    )


def some_axis(rng, p, k):
    return (1, k) if k > 1 and rng.random() < 0.5 else (0, p)


def disjoint_groups(rng, p, k):
    axis, size = some_axis(rng, p, k)
    used = rng.permutation(size)[: size - (size > 2 and rng.random() < 0.3)]
    members = [m.tolist() for m in np.array_split(used, rng.integers(1, min(len(used), 5) + 1))]
    return group_twin(rng, members, members, axis, size, (1, 1.5, 2, 2, 2, 4, np.inf))


def random_forest(rng, size):
    tree, labels = nx.DiGraph(), rng.permutation(size).tolist()
    tree.add_nodes_from(labels)
    tree.add_edges_from((labels[rng.integers(i)], labels[i]) for i in range(1, size) if rng.random() < 0.9)
    return tree


def tree(rng, p, k):
    axis, size = some_axis(rng, p, k)
    graph = random_forest(rng, size)
    return group_twin(rng, graph, [[node, *nx.descendants(graph, node)] for node in graph], axis, size)


def non_negative(rng, p, k):
    return Twin(sd.NonNegative(), lambda W: (0, [W >= 0]), is_set=True, zeros=True)


def box(rng, p, k):
    lower, upper = -rng.uniform(0, 1, p), rng.uniform(0.1, 1, p)
    return Twin(sd.Box(lower, upper), lambda W: (0, [lower[:, None] <= W, upper[:, None] >= W]), is_set=True)


PENALTIES = [l1, ridge, l21, norm, disjoint_groups, tree, non_negative, box]


def overlapping_members(rng, size):
    """Sometimes a group is listed twice."""
    count = rng.integers(2, 6)
    members = [rng.permutation(size)[: rng.integers(2, max(3, size // 2 + 2))].tolist() for _ in range(count)]
    return members + [members[0][::-1]] * (rng.random() < 0.3)


def overlapping_groups(rng, p, k):
    axis, size = some_axis(rng, p, k)
    members = overlapping_members(rng, size)
    return group_twin(rng, members, members, axis, size, (1.5, 2, 2, 2, 2, np.inf))


def dag(rng, p, k):
    axis, size = some_axis(rng, p, k)
    graph = random_forest(rng, size)
    nodes = list(graph)
    graph.add_edges_from((nodes[rng.integers(i)], nodes[i]) for i in range(2, size) if rng.random() < 0.5)
    return group_twin(rng, graph, [[node, *nx.descendants(graph, node)] for node in graph], axis, size)


def chain_edges(rng, size):
    """A path in any order, which may have a break."""
    nodes = rng.permutation(size).tolist() if rng.random() < 0.5 else range(size)
    return [edge for place, edge in enumerate(pairwise(nodes)) if not place or rng.random() < 0.9]


def forest_edges(rng, size):
    return list(random_forest(rng, size).edges) or [(0, 1)]


def general_edges(rng, size):
    """With a triangle, and sometimes with an isolated node."""
    nodes = rng.permutation(size).tolist()[: size - (size > 3 and rng.random() < 0.4)]
    pairs = combinations(enumerate(nodes), 2)
    return [(u, v) for (_, u), (place, v) in pairs if place < 3 or rng.random() < 2.5 / size]


def some_graph(rng, pairs, size):
    """A graph in one of its spellings, and its (u, v, weight)."""
    weights = rng.uniform(0.3, 1.5, len(pairs)) if rng.random() < 0.7 else np.ones(len(pairs))
    if rng.random() < 0.4:
        weights *= rng.choice([-1, 1], len(pairs))
    edges = [(u, v, r) for (u, v), r in zip(pairs, weights.tolist(), strict=True)]
    graph = nx.empty_graph(size)
    graph.add_weighted_edges_from(edges)
    return pick(rng, graph, nx.to_scipy_sparse_array(graph), np.array(pairs) if (weights == 1).all() else edges), edges


def tied(edges, axis, p, k):
    entries = np.arange(p * k).reshape(p, k)
    entries = (entries.T if axis else entries).tolist()
    return [(i, j, np.sign(r)) for u, v, r in edges for i, j in zip(entries[u], entries[v], strict=True)]


def over_edges(edges, axis, size):
    def by_hand(W):
        V = W.T if axis else W
        return sum(abs(r) * size(V[u] - np.sign(r) * V[v]) for u, v, r in edges), []

    return by_hand


def graph_on_some_axis(rng, p, k, make_edges):
    axis, size = some_axis(rng, p, k)
    if make_edges is None:
        return axis, None, [(j, j + 1, 1.0) for j in range(size - 1)]
    return axis, *some_graph(rng, make_edges(rng, size), size)


def fused_twin(rng, p, k, make_edges):
    (axis, graph, edges), joint = graph_on_some_axis(rng, p, k, make_edges), bool(rng.random() < 0.3)
    by_hand = over_edges(edges, axis, cp.norm if joint else cp.norm1)
    return Twin(sd.Fused(graph, axis=axis, joint=joint), by_hand, ties=tied(edges, axis, p, k))


def fused_chain(rng, p, k):
    return fused_twin(rng, p, k, pick(rng, None, chain_edges))


def fused_forest(rng, p, k):
    return fused_twin(rng, p, k, forest_edges)


def fused_graph(rng, p, k):
    return fused_twin(rng, p, k, general_edges)


def laplacian(rng, p, k):
    axis, graph, edges = graph_on_some_axis(rng, p, k, pick(rng, None, forest_edges, general_edges))
    return Twin(sd.Laplacian(graph, axis=axis), over_edges(edges, axis, lambda d: cp.sum_squares(d) / 2))


def total_variation(rng, p, k):
    isotropic = bool(rng.random() < 0.5)
    down, across = (np.diff(np.eye(size), axis=0, append=np.eye(size)[-1:]) for size in (p, k))

    def by_hand(W):
        gradients = cp.vstack([cp.vec(down @ W, order="C"), cp.vec(W @ across.T, order="C")])
        return cp.sum(cp.norm(gradients, 2 if isotropic else 1, axis=0)), []

    ties = [
        tie for axis, size in enumerate((p, k)) for tie in tied([(j, j + 1, 1) for j in range(size - 1)], axis, p, k)
    ]
    return Twin(sd.TotalVariation(isotropic=isotropic), by_hand, ties=[] if isotropic and k > 1 else ties)


def trend_filter(rng, p, k):
    axis, size = some_axis(rng, p, k)
    order = int(rng.integers(min(3, size - 1)))
    D = np.diff(np.eye(size), order + 1, axis=0)
    ties = [] if order else tied([(j, j + 1, 1) for j in range(size - 1)], axis, p, k)
    return Twin(sd.TrendFilter(order, axis=axis), lambda W: (cp.sum(cp.abs(D @ (W.T if axis else W))), []), ties=ties)


def some_matrix(rng, rows, p):
    """Dense or sparse, with no row of zeros."""
    D = rng.standard_normal((rows, p)) * (rng.random((rows, p)) < pick(rng, 0.3, 1))
    D[np.arange(rows), rng.integers(p, size=rows)] = 1
    return pick(rng, D, sp.csr_array(D))


def generalised_lasso(rng, p, k):
    D = some_matrix(rng, pick(rng, 2, p - 1, p + 3), p)
    return Twin(lambda coef: sd.L1(D @ coef), lambda W: (cp.sum(cp.abs(D @ W)), []))


def written_differences(rng, p, k):
    """A graph, written as a matrix."""
    _, edges = some_graph(rng, pick(rng, chain_edges, forest_edges, general_edges)(rng, p), p)
    D = np.array([abs(r) * np.eye(p)[u] - r * np.eye(p)[v] for u, v, r in edges])
    return Twin(lambda coef: sd.L1(D @ coef), lambda W: (cp.sum(cp.abs(D @ W)), []), ties=tied(edges, 0, p, k))


def of_affine(rng, p, k):
    """Another penalty or a set, of A @ coef + c. The sets hold coef = 0."""
    A, c = some_matrix(rng, 4, p), rng.uniform(0, 0.3, (4, k)) * (rng.random() < 0.5)
    kind, by_hand = pick(
        rng,
        (sd.L1, lambda V: (cp.sum(cp.abs(V)), [])),
        (sd.Ridge, lambda V: (cp.sum_squares(V) / 2, [])),
        (sd.L21, lambda V: (cp.sum(cp.norm(V, axis=1)), [])),
        (lambda x: sd.Norm(np.inf, x), lambda V: (cp.max(cp.abs(V)), [])),
        (
            lambda x: sd.GroupNorm([[0, 1, 2], [2, 3]], x, joint=True),
            lambda V: (vector_norm(V[:3], 2) + vector_norm(V[2:], 2), []),
        ),
        (lambda x: sd.Fused(x=x), lambda V: (cp.sum(cp.abs(V[1:] - V[:-1])), [])),
        (sd.NonNegative, lambda V: (0, [V >= 0])),
    )
    return Twin(
        lambda coef: kind(A @ coef + c.reshape(4, *coef.shape[1:])),
        lambda W: by_hand(A @ W + c),
        kind is sd.NonNegative,
    )


def some_members(rng, size):
    if rng.random() < 0.35:
        return overlapping_members(rng, size)
    used = rng.permutation(size)[: size - (rng.random() < 0.3)]
    return [m.tolist() for m in np.array_split(used, rng.integers(1, len(used) // 2 + 1))]


def exclusive(rng, p, k):
    axis, size = some_axis(rng, p, k)
    members = some_members(rng, size)

    def by_hand(W):
        return sum(cp.sum(cp.square(cp.sum(cp.abs((W.T if axis else W)[m]), axis=0))) for m in members) / 2, []

    return Twin(sd.ExclusiveLasso(members, axis=axis), by_hand, zeros=flags(members, [1] * len(members), axis, size))


def latent_groups(rng, p, k):
    axis, size = some_axis(rng, p, k)
    members = overlapping_members(rng, size)
    members += [[j] for j in range(size) if not any(j in m for m in members)]
    d = some_weights(rng, len(members))

    def by_hand(W):
        V = W.T if axis else W
        parts = [cp.Variable((len(m), V.shape[1])) for m in members]
        value, fixed = weighted_sum(d, parts, lambda part: cp.sum(cp.norm(part, axis=0)))
        return value, [*fixed, sum(np.eye(size)[:, m] @ part for m, part in zip(members, parts, strict=True)) == V]

    free = flags(members, d == 0, axis, size)
    return Twin(sd.LatentGroupNorm(members, weights=d, axis=axis), by_hand, zeros=~free)


def nuclear(rng, p, k):
    return Twin(lambda coef: sd.NuclearNorm(coef if coef.ndim == 2 else coef[:, None]), lambda W: (cp.normNuc(W), []))


def sorted_l1(rng, p, k):
    """Sometimes the weights repeat, or end in zeros."""
    d = np.sort(np.round(rng.uniform(0.2, 2, p * k), pick(rng, 0, 3)))[::-1]
    drops = d - np.r_[d[1:], 0]

    def by_hand(W):
        return sum(drops[j] * cp.sum_largest(cp.abs(W), j + 1) for j in np.flatnonzero(drops).tolist()), []

    return Twin(sd.SortedL1(d), by_hand, zeros=d[-1] > 0)


def simplex(rng, p, k):
    axis, _ = some_axis(rng, p, k)
    return Twin(sd.Simplex(axis=axis), lambda W: (0, [W >= 0, cp.sum(W, axis=axis) == 1]), is_set=True, zeros=True)


BY_METHODS = [exclusive, latent_groups, nuclear, sorted_l1, simplex]
COUPLED = [overlapping_groups, dag, fused_chain, fused_forest, fused_graph, laplacian, total_variation, trend_filter]
COUPLED += [generalised_lasso, written_differences, of_affine]
