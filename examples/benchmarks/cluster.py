"""An L1 logistic fit on two worker processes, beside dask-glm at the same objective; and the cost of one pass.

It needs `pip install dask-glm`. Both sides get X and y already on the workers. dask-glm penalises every column, so
the model has no intercept. Its two solvers for an L1 penalty are timed for about the fewest iterations that come
within `tol` of sparsedsl's objective, with no stopping test to pay for. sparsedsl's time includes its check of X and
its certificate.
"""

import argparse
import importlib
import pickle
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask_glm.algorithms import admm, proximal_grad
from distributed import Client, LocalCluster, wait
from harness.measure import timed

import sparsedsl as sd


def data(n: int, p: int, blocks: int, correlation: float) -> tuple[Any, Any]:
    """Columns of unit variance, each with this correlation to its neighbour. A tenth of them matter."""
    rng, chunks = da.random.default_rng(0), (-(-n // blocks), -1)
    mixing = np.linalg.cholesky(correlation ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))).T
    X = rng.standard_normal((n, p), chunks=chunks).map_blocks(np.dot, mixing, dtype=float)
    coef = np.random.default_rng(0).standard_normal(p) * (np.arange(p) % 10 == 0)
    y = (X.map_blocks(np.dot, coef, drop_axis=1, dtype=float) > rng.logistic(size=n, chunks=chunks[0])).astype(float)
    X, y = dask.persist(X, y)
    wait([X, y])
    return X, y


def objective(X: Any, y: Any, lam: float, coef: Any) -> float:
    z = X @ coef
    return float((da.logaddexp(0, z) - y * z).mean().compute() + lam * np.abs(coef).sum())


def race(solver: Callable[..., Any], X: Any, y: Any, lam: float, goal: float, limit: float, **options: Any) -> float:
    """The seconds of the shortest run that reaches the goal, or minus those of the longest run if none does."""

    def run(steps: int) -> tuple[float, float]:
        # Its scaling would change the penalty, and costs passes.
        seconds, coef = timed(lambda: solver(X, y, lamduh=lam * len(y), max_iter=steps, normalize=False, **options))
        return seconds, objective(X, y, lam, coef) / goal - 1

    low, high = 0, 8
    while (found := run(high))[1] > 0:
        if 2 * found[0] > limit:
            print(f"  {solver.__name__}: still {found[1]:.1e} above after {high} iterations and {found[0]:.2f} s")
            return -found[0]
        low, high = high, 2 * high
    for _ in range(2):
        if low < (middle := (low + high) // 2):
            low, high, found = (middle, high, found) if (trial := run(middle))[1] > 0 else (low, middle, trial)
    print(f"  {solver.__name__}: {found[0]:.2f} s for {high} iterations; {low} are too few")
    return found[0]


def print_passes(client: Client, problem: sd.Problem) -> None:
    """Of a second solve, for which y is already on the workers."""
    passes: dict[str, list[tuple[float, int]]] = {}

    def get(client: Client, graph: Any, keys: Any, **options: Any) -> Any:
        seconds, result = timed(lambda: client.get(graph, keys))
        size = len(cloudpickle.dumps(graph)) + len(pickle.dumps(result))
        name = next(own for own in ("summary", "hessian", "conjugate") if f"sparsedsl-{own}-" in str(list(graph)))
        passes.setdefault(name, []).append((seconds, size))
        return result

    problem.solve(progress=False)
    with dask.config.set(scheduler=MethodType(get, client)):
        problem.solve(progress=False)
    for name, found in passes.items():
        seconds, size = np.median(found, axis=0)
        print(f"  {len(found)} {name} passes: {seconds:.3f} s and {size:,.0f} bytes each")


def quiet_dask_glm() -> None:
    """On a worker, so that it is not timed importing. Its first trial steps overflow."""
    importlib.import_module("dask_glm.algorithms")
    warnings.filterwarnings("ignore", "overflow encountered")


def compare(client: Client, given: argparse.Namespace, correlation: float) -> None:
    X, y = data(given.rows, given.columns, given.blocks, correlation)
    lam = 0.01 * float(abs(X.T @ (y - 0.5)).max().compute()) / given.rows

    def model() -> Any:
        return sd.LogisticLoss(X, y, intercept=False) + lam * sd.L1()

    print(f"{given.rows:,} x {given.columns:,} in {given.blocks} blocks, {X.nbytes:,} bytes, correlation {correlation}")
    print_passes(client, sd.Problem(model()))  # the workers import sparsedsl, and the client loads its kernels
    ours, fit = timed(lambda: sd.solve(model(), tol=given.tol, progress=False))
    print(f"  {fit}")
    goal = objective(X, y, lam, fit.coef) * (1 + given.tol)
    # Its ADMM sums the loss, so rho must grow with a block's rows. This is about the loss's curvature.
    rho = 0.02 * given.rows / given.blocks
    theirs = [
        race(proximal_grad, X, y, lam, goal, given.limit, tol=0),
        race(admm, X, y, lam, goal, given.limit, rho=rho, abstol=0, reltol=0),
    ]
    best = min(theirs, key=abs)
    bound = "" if best > 0 else "over "
    print(f"  sparsedsl {ours:.2f} s, dask-glm {bound}{abs(best):.2f} s: {bound}{abs(best) / ours:.1f} times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--blocks", type=int, default=4)
    parser.add_argument("--correlations", type=float, nargs="+", default=[0.5, 0.9])
    parser.add_argument("--tol", type=float, default=1e-6)
    parser.add_argument("--limit", type=float, default=10.0, help="seconds in which a peer must reach the objective")
    given = parser.parse_args()
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        client.run(quiet_dask_glm)
        for correlation in given.correlations:
            compare(client, given, correlation)


if __name__ == "__main__":
    main()
