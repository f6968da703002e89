"""A 50-point lasso path and a tree fit on a file, with their passes, peak memory and seconds.

Each runs in a process of its own. Its peak is the resident set's, so it counts Python, the libraries and any pages of
the file that stay mapped. A pass is quick here if the file fits in the system's cache.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness.measure import apart, peak_memory

import sparsedsl as sd

SIGNALS = 100
BLOCK = 500  # rows or columns written at a time


def opened(folder: Path, storage: str, mode: str, shape: Any = None, dtype: Any = None) -> Any:
    path, creates = folder / "X", mode == "w"
    if storage == "zarr":
        import zarr

        return zarr.create_array(path, shape=shape, dtype=dtype, chunks=(BLOCK, BLOCK)) if creates else zarr.open(path)
    if storage == "hdf5":
        import h5py

        file = h5py.File(path, mode)
        return file.create_dataset("X", shape, dtype, chunks=(BLOCK, BLOCK)) if creates else file["X"]
    return np.lib.format.open_memmap(path, "w+" if creates else "r", dtype, shape, fortran_order=storage == "columns")


def write(folder: Path, storage: str, n: int, p: int, dtype: str) -> None:
    """Neighbouring columns correlate at 0.5. The signals lie in runs of five.

    The noise grows with the root of n, so at any size the path's last points take in some false features.
    """
    rng, X = np.random.default_rng(0), opened(folder, storage, "w", (n, p), dtype)
    used = (5 * rng.choice(p // 5, SIGNALS // 5, replace=False)[:, None] + np.arange(5)).ravel()
    coef, signal = rng.standard_normal(SIGNALS), np.empty(n)
    for top in range(0, n, BLOCK):
        noise = rng.standard_normal((min(BLOCK, n - top), p + 1), np.float32)
        X[top : top + BLOCK] = block = noise[:, 1:] + noise[:, :-1]
        signal[top : top + BLOCK] = block[:, used] @ coef
    np.save(folder / "y.npy", signal + np.sqrt(n) / 50 * rng.standard_normal(n))


def run(folder: Path, storage: str, task: str, memory: float) -> str:
    X, y, lam = sd.OnDisk(opened(folder, storage, "r"), memory), np.load(folder / "y.npy"), sd.Parameter("lam")
    p, started = X.shape[1], time.perf_counter()
    loss = sd.SquaredLoss(X, y, standardize=True)
    if task == "path":
        fits = list(sd.path(loss + lam * sd.L1(), lam, num=50, min_ratio=0.01, progress=False))
    else:
        groups = [range(start, min(start + size, p)) for size in (1, 5, 25, 125) for start in range(0, p, size)]
        objective = loss + lam * sd.GroupNorm(groups)
        fits = [sd.solve(objective, params={lam: 0.05 * sd.lambda_max(objective, lam)}, progress=False)]
    seconds, passes = time.perf_counter() - started, X.passes
    peak, started = peak_memory(), time.perf_counter()
    sd.value(loss, np.ones(p))
    one_pass = time.perf_counter() - started
    return (
        f"{task:5}{passes:5.1f} passes, peak {peak / 1e6:4.0f} MB, {seconds:6.1f} s, one pass {one_pass:.1f} s; "
        f"{sum(fit.status == 'optimal' for fit in fits)} of {len(fits)} optimal, largest relative gap "
        f"{max(fit.gap / fit.objective for fit in fits):.0e}, {len(fits[-1].support):,} non-zero at the end"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--rows", type=int, help="by default, a fifth of the columns")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--storage", choices=["rows", "columns", "zarr", "hdf5"], default="rows")
    parser.add_argument("--memory", type=float, default=6e8, help="the budget, in bytes")
    options = parser.parse_args()
    entries = options.gigabytes * 1e9 / np.dtype(options.dtype).itemsize
    n = options.rows or round(np.sqrt(entries / 5))
    p = round(entries / n)
    print(f"{n:,} x {p:,} {options.dtype}, {options.gigabytes:g} GB, stored as {options.storage}")
    with tempfile.TemporaryDirectory() as folder:
        apart(write, Path(folder), options.storage, n, p, options.dtype)
        for task in ("path", "tree"):
            print(apart(run, Path(folder), options.storage, task, options.memory), flush=True)


if __name__ == "__main__":
    main()
