"""How many measurements it takes to recover a connected signal and a tree-shaped one, with and without that knowledge.

The data are simulated. A signal has 32 non-zeros among 256 variables, of random sign and a size between 1 and 2. It is
measured by Gaussian rows, with noise. It counts as recovered if the error is under 5% of its length. The greedy
solvers are told the number of non-zeros, and the lasso is given the best point of its path.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

import sparsedsl as sd

SIZE, COUNT, NOISE, TOLERANCE = 256, 32, 0.05, 0.05
GRID = nx.convert_node_labels_to_integers(nx.grid_2d_graph(16, 16))
TREE = nx.DiGraph((node // 2, node) for node in range(1, SIZE))  # as of wavelets: node 0 is above a binary tree
SIGNALS = {
    "connected": (GRID, sd.GraphL0(GRID), {"Graph-CoSaMP": {"solver": "cosamp"}}),
    "tree": (TREE, sd.GroupL0(TREE), {"StructOMP": {"solver": "omp"}, "  unpruned": {"solver": "omp", "prune": False}}),
}


def signal(graph: Any, rng: np.random.Generator) -> NDArray[np.float64]:
    """The support grows by random neighbours, from the tree's root or from anywhere on the grid."""
    support = [0 if graph.is_directed() else int(rng.integers(SIZE))]
    while len(support) < COUNT:
        support.append(int(rng.choice(sorted(nx.node_boundary(graph, support)))))
    coef = np.zeros(SIZE)
    coef[support] = rng.choice([-1, 1], COUNT) * rng.uniform(1, 2, COUNT)
    return coef


def recovered(kind: str, measurements: int, seed: int) -> dict[str, bool]:
    (graph, count, methods), rng, lam = SIGNALS[kind], np.random.default_rng(seed), sd.Parameter("lam")
    truth, X = signal(graph, rng), rng.standard_normal((measurements, SIZE))
    loss = sd.SquaredLoss(X, X @ truth + NOISE * rng.standard_normal(measurements), intercept=False)
    estimates = {
        **{name: [sd.solve(loss, [count <= COUNT], **options).coef] for name, options in methods.items()},
        "OMP": [sd.solve(loss, [sd.L0() <= COUNT], solver="omp").coef],
        "CoSaMP": [sd.solve(loss, [sd.L0() <= COUNT], solver="cosamp").coef],
        "lasso": sd.path(loss + lam * sd.L1(), lam, num=20, min_ratio=1e-4, tol=1e-4, progress=False).coefs,
    }
    errors = {method: np.linalg.norm(coefs - truth, axis=1).min() for method, coefs in estimates.items()}
    return {method: error < TOLERANCE * np.linalg.norm(truth) for method, error in errors.items()}


def rates(kind: str, measurements: int, seeds: int) -> dict[str, float]:
    trials = [recovered(kind, measurements, seed) for seed in range(seeds)]
    return {method: float(np.mean([trial[method] for trial in trials])) for method in trials[0]}


def report(measurements: Sequence[int], seeds: int) -> None:
    for kind in SIGNALS:
        columns = [rates(kind, count, seeds) for count in measurements]
        print(f"\n{kind} signal: the share of {seeds} seeds recovered")
        print(f"{'measurements':14}" + "".join(f"{count:6}" for count in measurements))
        for method in columns[0]:
            print(f"{method:14}" + "".join(f"{column[method]:6.2f}" for column in columns), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--measurements", type=int, nargs="+", default=[56, 64, 72, 80, 88, 96, 112, 128, 160])
    options = parser.parse_args()
    report(options.measurements, options.seeds)
