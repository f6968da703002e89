"""The same fits on int8 genotypes and on their float64 copy: memory, X included, and time.

Each fit runs in a process of its own. Memory is how far loading X and fitting raise its peak resident set.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness.measure import apart, peak_memory

import sparsedsl as sd

LAM = sd.Parameter("lam")
TYPES = "int8", "float64"


def lasso(X: np.ndarray, y: np.ndarray) -> sd.Fit:
    return sd.solve(sd.SquaredLoss(X, y) + 0.05 * sd.L1(), progress=False)


def lasso_path(X: np.ndarray, y: np.ndarray) -> sd.Fit:
    return sd.path(sd.SquaredLoss(X, y, standardize=True) + LAM * sd.L1(), LAM, num=50, progress=False)[-1]


def logistic_groups(X: np.ndarray, y: np.ndarray) -> sd.Fit:
    return sd.solve(sd.LogisticLoss(X, y > np.median(y)) + 0.025 * sd.GroupNorm(5), progress=False)


def measure(task: Callable[..., sd.Fit], folder: Path, dtype: str, order: str) -> tuple[sd.Fit, int, float]:
    small, y = genotypes(600, 500)
    task(small.astype(dtype, order), y)  # so that compiling and loading kernels are not counted
    before = peak_memory()
    X, y = np.load(folder / f"{dtype}{order}.npy"), np.load(folder / "y.npy")
    started = time.perf_counter()
    fit = task(X, y)
    return fit, peak_memory() - before, time.perf_counter() - started


def write(folder: Path, n: int, p: int, order: str) -> None:
    X, y = genotypes(n, p)
    np.save(folder / "y.npy", y)
    for dtype in TYPES:
        np.save(folder / f"{dtype}{order}.npy", X.astype(dtype, order))


def compare(task: Callable[..., sd.Fit], folder: Path, order: str) -> str:
    (fit, size, seconds), (wide, wide_size, wide_seconds) = (apart(measure, task, folder, own, order) for own in TYPES)
    return (
        f"{task.__name__:16}{order} order: {size / 1e6:4.0f} / {wide_size / 1e6:4.0f} MB = {size / wide_size:.2f}, "
        f"{seconds:5.2f} / {wide_seconds:5.2f} s = {seconds / wide_seconds:.2f}; {fit.status}, {wide.status}, "
        f"objectives differ by {abs(fit.objective / wide.objective - 1):.0e}, {len(fit.support):,} non-zero"
    )


def genotypes(n: int, p: int) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    frequencies = rng.integers(13, 128, p, np.uint8)
    X = sum((rng.integers(0, 256, (n, p), np.uint8) < frequencies).view(np.int8) for _ in range(2))
    return X, X[:, :50] @ rng.standard_normal(50) + 0.5 * rng.standard_normal(n)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--columns", type=int, default=25_000)
    options = parser.parse_args()
    print(f"{options.rows:,} x {options.columns:,}; each pair is int8, then float64")
    for order in ("C", "F"):
        with tempfile.TemporaryDirectory() as folder:
            apart(write, Path(folder), options.rows, options.columns, order)
            for task in (lasso, lasso_path, logistic_groups):
                print(compare(task, Path(folder), order), flush=True)


if __name__ == "__main__":
    main()
