"""The smoothing solver's step and whole solve, beside an interior-point solver, as samples and outputs grow.

The model is a graph-guided fused lasso whose outputs come in cliques of five. A step's cost is the extra time of a
longer run with a fixed `mu`, so it includes the occasional check of the gap.
"""

import argparse
import itertools
import time
import warnings
from typing import Any

import numpy as np

import sparsedsl as sd

FEATURES, CLIQUE, STEPS = 50, 5, (200, 2200)


def model(n: int, outputs: int) -> Any:
    rng = np.random.default_rng(0)
    shape = FEATURES, outputs // CLIQUE
    coef = np.repeat(rng.standard_normal(shape) * (rng.random(shape) < 0.1), CLIQUE, axis=1)
    X = rng.standard_normal((n, FEATURES)) + rng.standard_normal((n, 1))
    Y = X @ coef + rng.standard_normal((n, outputs))
    cliques = np.arange(outputs).reshape(-1, CLIQUE).tolist()
    edges = np.array([pair for clique in cliques for pair in itertools.combinations(clique, 2)])
    return sd.SquaredLoss(X, Y) + 0.05 * sd.L1() + 0.02 * sd.Fused(edges, axis=1)


def timed(objective: Any, repeats: int, **options: Any) -> tuple[float, sd.Fit]:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        fit = sd.solve(objective, progress=False, **options)
        seconds.append(time.perf_counter() - started)
    return min(seconds), fit


def step_cost(objective: Any) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sd.ConvergenceWarning)
        (short, first), (long, last) = (timed(objective, 3, solver="smoothing", mu=1e-6, max_iter=s) for s in STEPS)
    return (long - short) / (last.iterations - first.iterations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-entries", type=int, default=50_000, help="of Y, for the interior-point solver")
    options = parser.parse_args()
    sd.solve(model(100, CLIQUE), solver="cvxpy")  # so that importing cvxpy is not counted
    print("samples outputs   step, us  smoothing, s   auto, s  interior point, s")
    for n, outputs in [(500, 20), (2500, 20), (12_500, 20), (500, 40), (500, 80), (500, 160), (500, 320)]:
        objective = model(n, outputs)
        fits = [timed(objective, 3, solver=solver) for solver in ("smoothing", "auto")]
        fits += [timed(objective, 1, solver="cvxpy")] if n * outputs <= options.most_entries else []
        times = "".join(f"{seconds:12.3f}{' ' if fit.status == 'optimal' else '*'}" for seconds, fit in fits)
        print(f"{n:7} {outputs:7} {1e6 * step_cost(objective):10.0f} {times}", flush=True)
    print("* marks a solve that did not end optimal")


if __name__ == "__main__":
    main()
