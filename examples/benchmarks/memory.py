"""The memory that a fit takes beyond its data, against the size of one dense float64 copy of X.

tracemalloc sees every array that NumPy and SciPy allocate, and so any copy of X. It does not see BLAS's buffers.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

import sparsedsl as sd

Maker = Callable[[np.random.Generator, int, int], Any]
DENSITY = 0.01
DESIGNS: dict[str, Maker] = {
    "float64, C order": lambda rng, n, p: rng.standard_normal((n, p)),
    "float64, F order": lambda rng, n, p: rng.standard_normal((p, n)).T,
    "float32, C order": lambda rng, n, p: rng.standard_normal((n, p), np.float32),
    "float32, F order": lambda rng, n, p: rng.standard_normal((p, n), np.float32).T,
    "sparse, CSC": lambda rng, n, p: sp.random_array((n, p), density=DENSITY, format="csc", random_state=rng),
    "sparse, CSR": lambda rng, n, p: sp.random_array((n, p), density=DENSITY, format="csr", random_state=rng),
}


def fit_of(X: Any, y: np.ndarray) -> sd.Fit:
    blocks = np.arange(X.shape[1]) // 10
    return sd.solve(sd.SquaredLoss(X, y, standardize=True) + 0.05 * (sd.L1() + sd.GroupNorm(blocks)))


def measure(make: Maker, n: int, p: int) -> tuple[sd.Fit, int]:
    """The fit, and the peak bytes allocated while building and solving its model."""
    rng = np.random.default_rng(0)
    X = make(rng, n, p)
    y = np.asarray(X[:, :30].sum(axis=1), float)
    y = y / y.std() + 0.3 * rng.standard_normal(n)
    fit_of(X, y)  # so that compiling and loading kernels are not counted
    tracemalloc.start()
    fit = fit_of(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return fit, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--columns", type=int, default=50_000)
    options = parser.parse_args()
    n, p = options.rows, options.columns
    print(f"A standardised sparse group lasso on {n:,} x {p:,}; a dense float64 copy is {8 * n * p / 1e6:,.0f} MB")
    for name, make in DESIGNS.items():
        fit, peak = measure(make, n, p)
        print(
            f"{name:18}peak {peak / 1e6:7.1f} MB, {peak / (8 * n * p):.3f} of a copy; "
            f"{fit.status}, {len(fit.support):,} non-zero"
        )


if __name__ == "__main__":
    main()
