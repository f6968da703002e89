"""What a path saves over cold solves, what cross-validation costs in paths, and the memory that a path holds.

The cold solves share one compiled `Problem`, and all runs share one grid, so neither compiling nor `lambda_max`
counts in the path's favour. Each time is the best of `--repeats`.
"""

import argparse
import tracemalloc
from typing import Any

import networkx as nx
import numpy as np
from harness.measure import timed

import sparsedsl as sd

LAM = sd.Parameter("lam")
POINTS, FOLDS = 50, 5


def regression(rng: np.random.Generator, n: int, coef: np.ndarray) -> sd.SquaredLoss:
    X = rng.standard_normal((n, len(coef))) + 0.5 * rng.standard_normal((n, 1))
    signal = X @ coef
    return sd.SquaredLoss(X, signal + signal.std() / 3 * rng.standard_normal(n))


def tree_model(rng: np.random.Generator, n: int, p: int) -> Any:
    """One variable at each node of a ternary tree. The true ones form a few branches from the root."""
    tree, coef = nx.DiGraph(((node - 1) // 3, node) for node in range(1, p)), np.zeros(p)
    for node in rng.choice(p, 8, replace=False).tolist():
        branch = [node, *nx.ancestors(tree, node)]
        coef[branch] = rng.standard_normal(len(branch))
    return regression(rng, n, coef) + LAM * sd.GroupNorm(tree)


def graph_model(rng: np.random.Generator, n: int, p: int) -> Any:
    """A sparse fused lasso on a square grid. The true coefficients are two flat patches."""
    side = round(p**0.5)
    coef, patch = np.zeros((side, side)), max(2, side // 8)
    coef[:patch, :patch], coef[-2 * patch : -patch, -2 * patch : -patch] = 1, -1
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))
    return regression(rng, n, coef.ravel()) + LAM * (sd.L1() + sd.Fused(grid))


def compare(name: str, objective: Any, repeats: int) -> None:
    problem = sd.Problem(objective)
    values = sd.lambda_max(objective, LAM) * np.geomspace(1, 1e-2, POINTS)
    sd.cross_validate(objective, LAM, cv=2, values=values[::12])  # so that compiling kernels is not counted
    cold, fits = timed(lambda: [problem.solve(params={LAM: value}, progress=False) for value in values], repeats)
    warm, path = timed(lambda: sd.path(objective, LAM, values=values, progress=False), repeats)
    folds, result = timed(lambda: sd.cross_validate(objective, LAM, cv=FOLDS, values=values, progress=False), repeats)
    difference = max(abs(a.objective - b.objective) / b.objective for a, b in zip(path, fits, strict=True))
    unfinished = sum(fit.status != "optimal" for fit in [*fits, *path]) + len(result.unconverged)
    print(
        f"{name}: {POINTS} cold solves {cold:.2f} s; path {warm:.2f} s, {cold / warm:.1f} times as fast; "
        f"{FOLDS} folds {folds:.2f} s, or {folds / warm:.1f} paths\n"
        f"  the objectives differ by at most {difference:.0e} of their size; {unfinished} fits are not optimal"
    )


def path_memory(rng: np.random.Generator, rows: int, outputs: int = 20, points: int = 100) -> None:
    """Denoising, since the threshold then sets the share of non-zeros: from 1.1% down to 0.9%."""
    Y = rng.standard_normal((rows, outputs))
    objective = sd.SquaredLoss(None, Y) + LAM * sd.L1()
    values = np.quantile(np.abs(Y), np.linspace(0.991, 0.989, points))
    sd.path(objective, LAM, values=values[:1])
    tracemalloc.start()
    path = sd.path(objective, LAM, values=values, progress=False)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    share = np.mean([np.count_nonzero(fit.coef) / Y.size for fit in path])
    print(
        f"{points} points of a {rows:,} x {outputs} model with {share:.1%} non-zeros: the path holds "
        f"{held / 1e6:.0f} MB (peak {peak / 1e6:.0f} MB); coefs would take {points * Y.nbytes / 1e6:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--columns", type=int, default=900)
    parser.add_argument("--memory-features", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["tree", "graph", "memory"])
    options = parser.parse_args()
    for name, make in (("tree", tree_model), ("graph", graph_model)):
        if options.only in (None, name):
            objective = make(np.random.default_rng(0), options.rows, options.columns)
            compare(f"{name}, {options.rows:,} x {options.columns:,}", objective, options.repeats)
    if options.only in (None, "memory"):
        path_memory(np.random.default_rng(0), options.memory_features)


if __name__ == "__main__":
    main()
