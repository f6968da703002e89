"""Orthogonal matching pursuit beside scikit-learn's. Our time includes building the model.

The columns are standardised, since scikit-learn does not normalise them when it picks one.
"""

import argparse
import timeit
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import OrthogonalMatchingPursuit

import sparsedsl as sd

# Rows, columns, non-zeros, and the correlation between any two columns.
CASES = [
    (100, 300, 10, 0.0),
    (442, 10, 5, 0.3),
    (500, 5000, 20, 0.0),
    (500, 5000, 20, 0.8),
    (1000, 10_000, 200, 0.0),
    (20_000, 500, 20, 0.3),
    (20_000, 500, 200, 0.3),
]


def ours(X: Any, y: Any, count: int) -> Any:
    return sd.solve(sd.SquaredLoss(X, y), [sd.L0() <= count], solver="omp", progress=False).coef


def theirs(X: Any, y: Any, count: int) -> Any:
    return OrthogonalMatchingPursuit(n_nonzero_coefs=count).fit(X, y).coef_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-entries", type=int, default=10**7, help="of X")
    most, rng = parser.parse_args().most_entries, np.random.default_rng(0)
    print("   rows columns count correlation  ours, ms  scikit-learn, ms  times faster  same support")
    for n, p, count, correlation in (case for case in CASES if case[0] * case[1] <= most):
        X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        y = X[:, rng.choice(p, count, replace=False)] @ rng.standard_normal(count) + rng.standard_normal(n)
        runs = [partial(method, X, y, count) for method in (ours, theirs)]
        is_same = np.array_equal(*(run() != 0 for run in runs))
        own, peer = (1e3 * min(timeit.repeat(run, number=1, repeat=5 if n * p > 10**6 else 100)) for run in runs)
        print(
            f"{n:7} {p:7} {count:5} {correlation:11} {own:9.2f} {peer:17.2f} {peer / own:13.1f}  {is_same}", flush=True
        )


if __name__ == "__main__":
    main()
