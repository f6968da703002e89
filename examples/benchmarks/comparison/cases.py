"""The problems. Each builder's docstring is its title in the table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from harness.stored_data import Arrays, word_counts
from scipy.cluster.hierarchy import linkage
from scipy.sparse.linalg import norm
from scipy.spatial import KDTree

from .simulation import Simulation, levels
from .task import Blocks, Graph, Lattice, Overlaps, Task, Tree


@dataclass
class Case:
    build: Callable[..., Task]
    peers: tuple[str, ...]  # the fastest first
    start: float | None  # the first peer's first setting, best one step too loose; the search goes both ways
    data: str | None


KINDS: dict[str, Case] = {}
SHAPES: dict[str, Case] = {}


def case(table: dict[str, Case], *peers: str, start: float | None = None, data: str | None = None) -> Callable:
    def register(build: Callable[..., Task]) -> Callable[..., Task]:
        table[build.__name__] = Case(build, peers, start, data)
        return build

    return register


def lasso_on(draw: Simulation, X: np.ndarray, true: int, share: float, points: int = 1) -> Task:
    y = draw.observed(X @ draw.effects(X.shape[1], true))
    return Task(X, y, levels(X, y, share, points), l1=1, intercept=True)


def logistic_on(draw: Simulation, X: np.ndarray, true: int, share: float, points: int) -> Task:
    y = draw.labels(X @ draw.effects(X.shape[1], true) / 2)
    return Task(X, y, levels(X, y, share, points), l1=1, loss="logistic", intercept=True)


def group_lasso_on(draw: Simulation, X: np.ndarray, true: int, share: float, points: int = 1) -> Task:
    y = draw.observed(X @ draw.effects(X.shape[1], true, run=10))
    return Task(X, y, levels(X, y, share, points, block=10), Blocks(10), intercept=True)


def tree_on(draw: Simulation, X: np.ndarray, parent: np.ndarray, tips: np.ndarray, share: float) -> Task:
    """The true features are the tips and their ancestors."""
    is_used = np.zeros(len(parent), bool)
    while len(tips := tips[tips >= 0]):
        is_used[tips], tips = True, parent[tips]
    y = draw.observed(X @ draw.effects_on(is_used))
    return Task(X, y, levels(X, y, share), Tree(parent))


def with_unit_norms(X: sp.csr_array, axis: int) -> sp.csc_matrix:
    """Without its empty columns."""
    scaling = sp.diags(1 / np.maximum(norm(X, axis=axis), 1e-300))
    X = sp.csc_matrix(scaling @ X if axis else X @ scaling)
    X = X[:, X.getnnz(axis=0) > 0]
    return sp.csc_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape).sorted_indices()


def square(side: int) -> tuple[Lattice, np.ndarray]:
    return Lattice((side, side)), np.indices((side, side)).reshape(2, -1).T / side


@case(KINDS, "adelie", "sklearn", start=1e-10)
def lasso_path(draw: Simulation) -> Task:
    """Lasso path"""
    return lasso_on(draw, draw.design(1000, 10_000), 100, 0.01, 100)


@case(KINDS, "adelie", "sklearn", start=1e-9, data="mice_gwas")
def genotype_path(draw: Simulation, mice: Arrays) -> Task:
    """Lasso path on mouse genotypes"""
    rows = draw.rng.choice(np.flatnonzero(np.isfinite(mice["Y"][:, 0])), draw.size(1600), replace=False)
    X, y = mice["X"][rows, : draw.size(mice["X"].shape[1])], mice["Y"][rows, 0]
    X, y = (np.asfortranarray((a - a.mean(axis=0)) / a.std(axis=0)) for a in (X[:, np.ptp(X, axis=0) > 0], y))
    return Task(X, y, levels(X, y, 0.05, 100), l1=1, intercept=True)


@case(KINDS, "sklearn", "skglm", start=1e-2)
def sparse_lasso(draw: Simulation) -> Task:
    """Lasso on a sparse X"""
    n, p, entries = draw.size(20_000), draw.size(200_000), draw.size(3_000_000)
    places = draw.rng.integers(n, size=entries), (p * draw.rng.power(1 / 3, entries)).astype(int)
    X = with_unit_norms(sp.csr_array((draw.rng.random(entries), places), (n, p)), axis=0)
    y = draw.observed(X[:, : p // 10] @ draw.effects(p // 10, 1000))  # the first columns are the fullest
    return Task(X, y, levels(X, y, 0.05), l1=1)


@case(KINDS, "adelie", start=1e-6)
def logistic_path(draw: Simulation) -> Task:
    """Logistic path"""
    return logistic_on(draw, draw.design(2000, 5000), 50, 0.02, 50)


@case(KINDS, "liblinear", "adelie", start=1e-3, data="newsgroups20")
def text_logistic(draw: Simulation, news: Arrays) -> Task:
    """L1 logistic on 20 Newsgroups"""
    rows = draw.rng.choice(len(news["y"]), draw.size(18_000), replace=False)
    X = with_unit_norms(word_counts(news)[rows].log1p(), axis=1)
    y = np.array([name.startswith("comp.") for name in news["class_names"]], float)[news["y"][rows]]
    return Task(X, y, np.array([np.abs(X.T @ (y - 0.5)).max() / len(y) / 2000]), l1=1, loss="logistic")


@case(KINDS, "adelie", start=1e-10)
def group_path(draw: Simulation) -> Task:
    """Group lasso path"""
    return group_lasso_on(draw, draw.design(1000, 10_000, multiple=10), 20, 0.01, 100)


@case(KINDS, "skglm", start=1e-3)
def sparse_group(draw: Simulation) -> Task:
    """Sparse group lasso"""
    task = group_lasso_on(draw, draw.design(1000, 10_000, multiple=10), 20, 1 / 30)
    return Task(task.X, task.y, task.levels, task.structure, l1=0.3)


@case(KINDS, "sklearn", "adelie", start=1e-2)
def multitask(draw: Simulation) -> Task:
    """Multi-task lasso"""
    X = draw.design(500, 5000)
    Y = draw.observed(X @ draw.effects(X.shape[1], 50, 50))
    return Task(X, Y, levels(X, Y, 1 / 8, block=1), Blocks(1))


@case(KINDS, "adelie", start=1e-8)
def multinomial_path(draw: Simulation) -> Task:
    """Multinomial group path, 10 classes"""
    X = draw.design(2000, 1000)
    y = draw.rng.gumbel(X @ draw.effects(X.shape[1], 40, 10) / 2).argmax(axis=1)
    return Task(X, y, levels(X, np.eye(10)[y], 0.05, 30, block=1), Blocks(1), loss="multinomial", intercept=True)


@case(KINDS, "spams_tree", "fista_on_spams", start=80)
def feature_tree(draw: Simulation) -> Task:
    """Four-way tree on features"""
    X = draw.design(1000, 21_845)
    nodes = np.arange(X.shape[1])
    return tree_on(draw, X, (nodes - 1) // 4, draw.rng.choice(nodes, draw.size(30)), 0.1)


@case(KINDS, "fista_on_spams", start=20)
def output_tree(draw: Simulation) -> Task:
    """Clustering tree on outputs"""
    X, Y = draw.traits(1000, 2000, 200)
    merges, k = linkage(Y.T, "average", "correlation"), Y.shape[1]
    # Kim and Xing's weights: a node keeps one minus its height of what reaches it, and passes the rest down.
    parent, weights = np.full(2 * k - 1, -1), np.ones(2 * k - 1)
    for node, (left, right, distance, _) in reversed(list(enumerate(merges, k))):
        children, passed = [int(left), int(right)], weights[node] * distance / (1.05 * merges[-1, 2])
        parent[children], weights[children] = node, passed
        weights[node] -= passed
    return Task(X, Y, levels(X, Y, 0.2), Tree(parent, weights, axis=1))


@case(KINDS, "smoothing", "scs", "clarabel", start=18)
def output_graph(draw: Simulation) -> Task:
    """Signed graph on outputs"""
    X, Y = draw.traits(500, 100, 50)
    Y = np.where(draw.rng.random(Y.shape[1]) < 0.5, Y, -Y)
    r = np.triu(np.corrcoef(Y, rowvar=False), 1)
    is_edge = np.abs(r) > 0.3
    return Task(X, Y, levels(X, Y, 1 / 30), Graph(np.argwhere(is_edge), r[is_edge], axis=1), l1=1)


@case(KINDS, "scs", "clarabel", start=1e-4)
def overlapping_groups(draw: Simulation) -> Task:
    """Overlapping groups of 50"""
    members = 40 * np.arange(draw.size(50))[:, None] + np.arange(50)
    X = draw.design(500, 2400)[:, : members.max() + 1]
    is_used = np.ones(X.shape[1], bool)
    is_used[members[draw.rng.permutation(len(members)) >= draw.size(5)]] = False
    y = draw.observed(X @ draw.effects_on(is_used))
    return Task(X, y, levels(X, y, 1 / 3), Overlaps(members), l1=0.1)


@case(KINDS, "cut_pursuit", "scs", start=1e-8)
def feature_grid(draw: Simulation) -> Task:
    """Grid on features"""
    X = draw.design(500, 2500)
    lattice, points = square(int(np.sqrt(X.shape[1])))
    X = X[:, : len(points)]
    y = draw.observed(X @ draw.discs(points, 4), 10)
    return Task(X, y, levels(X, y, 1 / 30), Graph(lattice.edges), l1=0.5)


@case(KINDS, "prox_tv")
def chain_denoising(draw: Simulation) -> Task:
    """Denoising a chain"""
    y = draw.rng.normal(draw.rng.standard_normal(draw.size(1000)).repeat(1000))
    return Task(None, y, np.array([10.0]), Lattice(y.shape), reduction="sum")


@case(KINDS, "cut_pursuit", start=1e-3)
def image_denoising(draw: Simulation) -> Task:
    """Denoising a square image"""
    lattice, points = square(draw.size(512))
    return Task(None, draw.rng.normal(draw.discs(points, 30), 0.3), np.array([0.4]), lattice, reduction="sum")


@case(KINDS, "cut_pursuit", start=1e-2)
def graph_denoising(draw: Simulation) -> Task:
    """Denoising a geometric graph"""
    points = draw.rng.random((draw.size(50_000), 2))
    graph = Graph(KDTree(points).query_pairs(0.007 / np.sqrt(draw.scale), output_type="ndarray"))
    return Task(None, draw.rng.normal(draw.discs(points, 30), 0.3), np.array([0.2]), graph, reduction="sum")


@case(KINDS, "spams_lars")
def sparse_coding(draw: Simulation) -> Task:
    """Sparse coding"""
    atoms = draw.design(64, 256)
    atoms /= np.linalg.norm(atoms, axis=0)
    shape = atoms.shape[1], draw.size(20_000)
    Y = draw.observed(atoms @ (draw.rng.standard_normal(shape) * draw.rng.binomial(1, 0.03, shape)), 10)
    return Task(atoms, np.asfortranarray(Y) / np.linalg.norm(Y, axis=0).mean(), np.array([0.1]), l1=1, reduction="sum")


@case(SHAPES, "adelie_gram", "lars", "sklearn", "adelie", start=1e-5)
def tall_lasso_path(draw: Simulation) -> Task:
    """Tall lasso path"""
    return lasso_on(draw, draw.design(50_000, 500), 50, 0.001, 100)


@case(SHAPES, "adelie_gram", "adelie", start=1e-4)
def tall_group_path(draw: Simulation) -> Task:
    """Tall group lasso path"""
    return group_lasso_on(draw, draw.design(50_000, 500, multiple=10), 10, 0.001, 100)


@case(SHAPES, "adelie", start=1e-4)
def tall_logistic_path(draw: Simulation) -> Task:
    """Tall logistic path"""
    return logistic_on(draw, draw.design(50_000, 200), 30, 0.002, 30)


@case(SHAPES, "lars", "adelie", "sklearn")
def correlated_lasso_path(draw: Simulation) -> Task:
    """Lasso path, neighbours correlated at 0.99"""
    return lasso_on(draw, draw.design(500, 5000, 0.99), 50, 0.01, 50)


@case(SHAPES, "adelie", start=1e-9)
def correlated_group_path(draw: Simulation) -> Task:
    """Group lasso path, all pairs correlated at 0.8"""
    X = draw.design(500, 2000, 0.0, multiple=10)
    X += 2 * draw.rng.standard_normal((len(X), 1))
    return group_lasso_on(draw, X / np.sqrt(5), 10, 0.01, 30)


@case(SHAPES, "sklearn", "skglm", "adelie_gram", start=1e-3)
def dense_lasso(draw: Simulation) -> Task:
    """Lasso with a nearly dense answer"""
    return lasso_on(draw, draw.design(4000, 2000), 2000, 0.002)


@case(SHAPES, "adelie", "adelie_gram", start=1e-8)
def dense_group_lasso(draw: Simulation) -> Task:
    """Group lasso with a nearly dense answer"""
    return group_lasso_on(draw, draw.design(2000, 3000, multiple=10), 300, 0.05)


@case(SHAPES, "fista_on_spams", "spams_tree", start=150)
def deep_tree(draw: Simulation) -> Task:
    """Deep tree, with a level for every five features"""
    X = draw.design(1000, 5000)
    nodes = np.arange(X.shape[1])
    parent = np.r_[-1, np.maximum(nodes[1:] - draw.rng.integers(1, 10, len(nodes) - 1), 0)]
    return tree_on(draw, X, parent, draw.rng.integers(draw.size(500), size=10), 0.005)


@case(SHAPES, "fista_on_spams", "spams_tree", start=100)
def nested_chain(draw: Simulation) -> Task:
    """Deep tree, with a level for every feature"""
    X = draw.design(1000, 2000)
    return tree_on(draw, X, np.arange(X.shape[1]) - 1, np.array([draw.size(200)]), 0.002)


CASES = KINDS | SHAPES
