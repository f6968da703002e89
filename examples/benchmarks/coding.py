"""Sparse coding and dictionary learning on 8 x 8 patches, beside SPAMS and scikit-learn. Needs `spams-bin`."""

import sys
import tracemalloc
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp
import spams
from harness.measure import timed
from skimage import color, data
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.feature_extraction.image import extract_patches_2d

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning, sparse_encode

ATOMS, LAM, BATCH = 256, 0.15, 512


def patches(count: int) -> np.ndarray:
    """Centred and of unit length, from photographs that ship with scikit-image."""
    images = [data.camera() / 255, *(color.rgb2gray(load()) for load in (data.astronaut, data.coffee, data.chelsea))]
    rows = np.vstack([extract_patches_2d(image, (8, 8), max_patches=count // 3, random_state=0) for image in images])
    rows = rows.reshape(-1, 64) - rows.mean(axis=(1, 2))[:, None]
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.random.default_rng(0).permutation((rows / np.maximum(lengths, 1e-9))[lengths[:, 0] > 0.01])[:count]


def first_to_reach(
    goal: float, run: Callable[[Any], Any], efforts: Iterable[Any], score: Callable[..., float]
) -> float:
    """The seconds of the least effort whose result scores at most the goal."""
    for effort in efforts:
        if score(run(effort)) <= goal:
            return timed(partial(run, effort), 3)[0]
    return np.inf


def show(what: str, theirs: float, ours: float) -> None:
    print(f"{what:66} peer {theirs:7.3f} s   sparsedsl {ours:6.3f} s   {theirs / ours:5.1f} times as fast", flush=True)


def spams_lasso(X: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    return spams.lasso(np.asfortranarray(X.T), D=np.asfortranarray(atoms.T), lambda1=LAM, mode=2).T


def lasso_objective(X: np.ndarray, atoms: np.ndarray, codes: Any) -> float:
    return (np.square(X - codes @ atoms).sum() / 2 + LAM * abs(codes).sum()) / len(X)


def learning(train: np.ndarray, test: np.ndarray) -> None:
    def held_out(atoms: np.ndarray) -> float:
        return lasso_objective(test, atoms, spams_lasso(test, atoms))

    def ours(batches: int) -> np.ndarray:
        model, passes = DictionaryLearning(ATOMS, LAM * sd.L1(), random_state=0), batches * BATCH / len(train)
        for done in range(int(np.ceil(passes))):
            model.partial_fit(train[: round(min(1, passes - done) * len(train))])
        return model.components_

    def by_spams(batches: int) -> np.ndarray:
        return spams.trainDL(train.T, K=ATOMS, lambda1=LAM, batchsize=BATCH, iter=batches, verbose=False).T

    def by_sklearn(batches: int) -> np.ndarray:
        model = MiniBatchDictionaryLearning(ATOMS, alpha=LAM, max_iter=1, batch_size=BATCH, tol=0, random_state=0)
        return model.set_params(max_no_improvement=None).fit(train[: batches * BATCH]).components_

    efforts = np.unique(np.geomspace(5, 3000, 60).astype(int))
    for name, peer, batches in [*(("trainDL", by_spams, b) for b in (50, 200, 800)), ("scikit-learn", by_sklearn, 25)]:
        seconds, atoms = timed(partial(peer, batches), 3 if peer is by_spams else 1)
        goal = held_out(atoms)
        tried = efforts[efforts >= batches / 10]
        show(
            f"held-out {goal:.5f}, as {name} in {batches} batches", seconds, first_to_reach(goal, ours, tried, held_out)
        )


def lasso(train: np.ndarray, test: np.ndarray) -> None:
    atoms = DictionaryLearning(ATOMS, LAM * sd.L1(), random_state=0).fit(train).components_
    theirs, codes = timed(partial(spams_lasso, test, atoms), 5)
    goal, score = (1 + 1e-6) * lasso_objective(test, atoms, codes), partial(lasso_objective, test, atoms)
    ours = first_to_reach(goal, lambda tol: sparse_encode(test, atoms, LAM * sd.L1(), tol=tol), [1e-6], score)
    show(f"lasso codes of {len(test):,} patches, against SPAMS's lasso", theirs, ours)


def trees(train: np.ndarray, test: np.ndarray) -> None:
    # A root, then 15, 4 and 3 children a node: 256 atoms, numbered depth first as SPAMS needs.
    shape = nx.prefix_tree([(a, b, c) for a in range(15) for b in range(4) for c in range(3)])
    shape.remove_node(-1)
    tree = nx.DiGraph(nx.relabel_nodes(shape, {n: i for i, n in enumerate(nx.dfs_preorder_nodes(shape, 0))}).edges)
    ends = [1 + max([node, *nx.descendants(tree, node)]) for node in range(ATOMS)]
    described = {
        "own_variables": np.arange(ATOMS, dtype=np.int32),
        "N_own_variables": np.ones(ATOMS, np.int32),
        "eta_g": np.ones(ATOMS),
        "groups": sp.csc_matrix(nx.to_numpy_array(tree, range(ATOMS)).T, dtype=bool),
    }
    lam, X = 0.04, test[:1000]
    for order, name in ((2, "tree-l2"), (np.inf, "tree-linf")):
        penalty = lam * sd.GroupNorm(tree, ord=order)
        atoms = DictionaryLearning(ATOMS, penalty, max_iter=1, random_state=0).fit(train[:25_000]).components_

        def score(codes: np.ndarray, atoms: np.ndarray = atoms, order: float = order) -> float:
            norms = sum(np.linalg.norm(codes[:, node:end], order, axis=1).sum() for node, end in enumerate(ends))
            return np.square(X - codes @ atoms).sum() / 2 + lam * norms

        def by_spams(steps: int, atoms: np.ndarray = atoms, name: str = name) -> np.ndarray:
            start, options = np.zeros((ATOMS, len(X)), order="F"), {"loss": "square", "regul": name, "lambda1": lam}
            options |= {"max_it": int(steps), "it0": int(steps), "tol": 1e-15, "compute_gram": True, "L0": 1.0}
            return spams.fistaTree(np.asfortranarray(X.T), np.asfortranarray(atoms.T), start, described, **options).T

        ours = partial(lambda penalty, atoms, tol: sparse_encode(X, atoms, penalty, tol=tol), penalty, atoms)
        best = score(ours(1e-8))
        for excess in (1e-3, 1e-6):
            goal, tolerances = best * (1 + excess), np.geomspace(0.3, 3e-7, 13)
            theirs = first_to_reach(goal, by_spams, np.geomspace(20, 5000, 16), score)
            what = f"{name} codes of {len(X):,} patches within {excess:g}, against fistaTree"
            show(what, theirs, first_to_reach(goal, ours, tolerances, score))


def memory(train: np.ndarray, test: np.ndarray) -> None:
    model = DictionaryLearning(ATOMS, LAM * sd.L1(), random_state=0).partial_fit(test[:BATCH])
    tracemalloc.start()
    for passes in (1, 4):
        for start in np.tile(np.arange(0, len(train), BATCH), passes):
            model.partial_fit(train[start : start + BATCH])
        print(f"peak after {model.n_samples_seen_:,} rows: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
    tracemalloc.stop()


if __name__ == "__main__":
    rows = patches(120_000)
    for part in (lasso, learning, trees, memory):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(rows[20_000:], rows[:20_000])
