"""A lasso path on a float32 design on a GPU, against the same path on this machine's CPU, at the same gap.

It needs PyTorch or CuPy. `--library strict` runs the device's code on the CPU, to check the script.
"""

import argparse
import time
from typing import Any

import numpy as np

import sparsedsl as sd


def on_device(X: np.ndarray, library: str) -> Any:
    if library == "torch":
        import torch

        return torch.asarray(X, device="cuda")
    if library == "cupy":
        import cupy

        return cupy.asarray(X)
    import array_api_strict as xp

    return xp.asarray(X, device=xp.Device("device1"))


def timed_path(X: Any, y: np.ndarray, points: int, min_ratio: float) -> tuple[float, sd.Path]:
    """Checking X is timed too. Results come back to the host, so the device has finished when it returns."""
    lam, started = sd.Parameter("lam"), time.perf_counter()
    path = sd.path(sd.SquaredLoss(X, y) + lam * sd.L1(), lam, num=points, min_ratio=min_ratio, progress=False)
    return time.perf_counter() - started, path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=100_000)
    parser.add_argument("--points", type=int, default=50)
    parser.add_argument("--min-ratio", type=float, default=0.01)
    parser.add_argument("--library", choices=["torch", "cupy", "strict"], default="torch")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    X = rng.standard_normal((options.rows, options.columns), np.float32)
    signal = max(1, options.columns // 500)
    y = X[:, :signal] @ rng.standard_normal(signal) + rng.standard_normal(options.rows)
    seconds = {}
    for place, matrix in (("device", on_device(X, options.library)), ("CPU", X)):
        timed_path(matrix, y, 3, 0.5)  # compiles the kernels on both sides
        seconds[place], path = timed_path(matrix, y, options.points, options.min_ratio)
        gap = max(fit.gap / fit.objective for fit in path)
        print(
            f"{place}: {seconds[place]:.2f} s, largest relative gap {gap:.1e}, "
            f"last objective {path[-1].objective:.8g} with {len(path[-1].support):,} features"
        )
    print(f"CPU / device: {seconds['CPU'] / seconds['device']:.1f}")


if __name__ == "__main__":
    main()
