"""How the time and the memory of each step grow when one axis of a model grows tenfold.

Time is the CPU time of one thread. As in timeit, the garbage collector is off: its rare full passes would be charged
to whichever step they fell in. Memory is the peak that tracemalloc sees in a second run, which leaves out the scratch
space of BLAS and SuperLU. Making the data is not measured.
"""

import argparse
import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import networkx as nx
import numpy as np
import scipy.sparse as sp

import sparsedsl as sd

Builder = Callable[[], Any]  # of an objective, from data that is already made
STEPS = "build", "compile", "solve", "report"


def signal(size: int) -> np.ndarray:
    """Noise around a level that jumps every 50 entries."""
    rng = np.random.default_rng(0)
    return np.repeat(rng.standard_normal(size // 50 + 1), 50)[:size] + 0.3 * rng.standard_normal(size)


def regression(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(n)


def rows(size: int) -> Builder:
    X, y = regression(size, 50)
    return lambda: sd.LogisticLoss(X, y > 0) + 0.02 * sd.L1()


def sparse_rows(size: int) -> Builder:
    rng = np.random.default_rng(0)
    X = sp.random_array((size, 1000), density=0.01, format="csr", random_state=rng)
    y = X @ (np.arange(1000) < 50) + 0.1 * rng.standard_normal(size)
    return lambda: sd.SquaredLoss(X, y) + 1e-3 * sd.L1()


def columns(size: int) -> Builder:
    X, y = regression(200, size)
    return lambda: sd.SquaredLoss(X, y) + 0.5 * sd.L1()


def disjoint_groups(size: int) -> Builder:
    (X, y), groups = regression(100, 5 * size), np.arange(5 * size).reshape(-1, 5).tolist()
    return lambda: sd.SquaredLoss(X, y) + sd.GroupNorm(groups)


def overlapping_groups(size: int) -> Builder:
    (X, y), groups = regression(100, 3 * size + 2), [list(range(3 * g, 3 * g + 5)) for g in range(size)]
    return lambda: sd.SquaredLoss(X, y) + 0.6 * sd.GroupNorm(groups)


def chain_edges(size: int) -> Builder:
    v = signal(size + 1)
    return lambda: sd.SquaredLoss(None, v) + sd.Fused()


def grid_edges(size: int) -> Builder:
    """A strip of an image, 50 pixels wide."""
    pixels = np.arange(size // 100 * 50).reshape(-1, 50)
    edges = np.vstack([np.stack([part[:-1].ravel(), part[1:].ravel()], axis=1) for part in (pixels, pixels.T)])
    v = signal(pixels.size)
    return lambda: sd.SquaredLoss(None, v) + 0.2 * sd.Fused(edges)


def tree_depth(size: int) -> Builder:
    v, tree = signal(size), nx.path_graph(size, nx.DiGraph)
    return lambda: sd.SquaredLoss(None, v) + 1e-3 * sd.GroupNorm(tree)


def terms(size: int) -> Builder:
    """Each entry has a penalty of its own."""
    w, v = sd.Variable(size), signal(size)
    return lambda: sum((0.5 * sd.L1(w[i]) for i in range(size)), sd.SquaredLoss(w, v, reduction="sum"))


AXES: dict[str, tuple[Callable[[int], Builder], int]] = {
    "rows": (rows, 30_000),
    "sparse rows": (sparse_rows, 30_000),
    "columns": (columns, 10_000),
    "disjoint groups": (disjoint_groups, 5000),
    "overlapping groups": (overlapping_groups, 2000),
    "chain edges": (chain_edges, 100_000),
    "grid edges": (grid_edges, 50_000),
    "tree depth": (tree_depth, 10_000),
    "terms": (terms, 3000),
}


def steps(build: Builder) -> Iterator[Any]:
    """It pauses after each of STEPS."""
    yield (objective := build())
    yield (problem := sd.Problem(objective))
    yield (fit := problem.solve(n_threads=1))
    assert fit.status == "optimal"
    yield str(fit), str(fit.plan), fit.support


def seconds(build: Builder) -> tuple[list[float], int]:
    """Each step's time, and the solver's iterations."""
    gc.collect()
    gc.disable()
    times, results, started = [], [], time.process_time()
    for result in steps(build):
        times.append(time.process_time() - started)
        results.append(result)
        started = time.process_time()
    gc.enable()
    return times, results[STEPS.index("solve")].iterations


def megabytes(build: Builder) -> list[float]:
    """Each step's peak, with what the earlier steps hold."""
    peaks = []
    tracemalloc.start()
    for _ in steps(build):
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.reset_peak()
    tracemalloc.stop()
    return peaks


def growth(small: float, large: float, least: float) -> str:
    """The larger figure and its ratio to the smaller, unless it is too small for a ratio to mean anything."""
    return f"{large:8.3f} {f'x{large / small:.1f}' if large >= least else '':6}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", default=list(AXES), help=f"any of: {', '.join(AXES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every size")
    options = parser.parse_args()
    if unknown := set(options.axes) - set(AXES):
        parser.error(f"there is no axis {unknown.pop()!r}")
    print("Each cell is the larger model's figure, and its ratio to that of the model ten times smaller.")
    print(f"{'':24}" + "".join(f"{step:>8}{'':7}" for step in (*STEPS, "all")))
    for name in options.axes:
        make, size = AXES[name]
        size = round(size * options.scale)
        small, large = make(size), make(10 * size)
        seconds(small)  # so that compiling and loading kernels are not counted
        (before, few), (after, many) = seconds(small), seconds(large)
        print(f"{name}: {size:,} to {10 * size:,}; iterations: {few:,} to {many:,}")
        pairs = zip([*before, sum(before)], [*after, sum(after)], strict=True)
        print(f"{'  seconds':24}" + "".join(growth(*pair, 0.01) for pair in pairs))
        before, after = megabytes(small), megabytes(large)
        pairs = zip([*before, max(before)], [*after, max(after)], strict=True)
        print(f"{'  peak MB':24}" + "".join(growth(*pair, 0.1) for pair in pairs), flush=True)


if __name__ == "__main__":
    main()
