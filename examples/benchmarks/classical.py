"""`lars` and `saga` beside scikit-learn's. Our times include building the model and the certificate.

For `lars`, both sides find every knot down to the same level, and scikit-learn is timed with and without its Gram
matrix. For `saga`, each side gets the fewest passes after which its objective is within `--accuracy` of the optimum.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from harness.measure import timed
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, lars_path

import sparsedsl as sd

SHAPES = [(442, 10), (500, 100), (2000, 500), (20_000, 100), (100, 1000), (200, 5000), (500, 5000)]
LAST_LEVEL = 1e-3  # over the first
MOST_PASSES = 4000


def our_knots(X: Any, y: Any, level: float) -> tuple[Any, Any]:
    knots = sd.solve(sd.SquaredLoss(X, y) + level * sd.L1(), solver="lars").knots
    return knots.values, knots.coefs


def their_knots(X: Any, y: Any, level: float, gram: str | None) -> tuple[Any, Any]:
    options = {"method": "lasso", "alpha_min": level, "max_iter": 100_000, "Gram": gram, "copy_X": False}
    values, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), **options)
    return values, coefs.T


def compare_lars(n: int, p: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    y = X[:, :10] @ rng.standard_normal(10) + 2 * rng.standard_normal(n)
    level, repeats = LAST_LEVEL * np.abs(X.T @ (y - y.mean())).max() / n, 20 if n * p < 200_000 else 2
    ours, (values, coefs) = timed(partial(our_knots, X, y, level), repeats + 1)
    plain, (theirs, their_coefs) = timed(partial(their_knots, X, y, level, None), repeats)
    best = min(plain, timed(partial(their_knots, X, y, level, "auto"), repeats)[0]) if n > p else plain
    shared = min(len(values), len(theirs)) - 1
    apart = max(np.abs(values[:shared] - theirs[:shared]).max(), np.abs(coefs[:shared] - their_coefs[:shared]).max())
    times = f"{1e3 * ours:9.1f} {1e3 * plain:9.1f} {1e3 * best:9.1f} {ours / plain:8.2f} {ours / best:8.2f}"
    print(f"{n:6} {p:5} {len(values):5} {len(theirs):6} {apart:8.0e} {times}", flush=True)


def simulated_counts(n: int, p: int) -> tuple[Any, Any]:
    """Documents of uneven length, whose words follow Zipf's law and depend a little on one of two classes."""
    rng = np.random.default_rng(0)
    labels, lengths = rng.random(n) < 0.5, 5 + rng.lognormal(4.5, 0.8, n).astype(int)
    rows, words = np.repeat(np.arange(n), lengths), np.empty(lengths.sum(), np.int32)
    tilt = rng.standard_normal(p) * (rng.random(p) < 0.05)
    for label, sign in ((False, -1), (True, 1)):
        odds, own = np.exp(sign * tilt) / (np.arange(p) + 10) ** 1.1, labels[rows] == label
        words[own] = rng.choice(p, own.sum(), p=odds / odds.sum())
    return sp.csr_array((np.ones(len(rows)), (rows.astype(np.int32), words)), shape=(n, p)), labels


def stored_counts(path: str) -> tuple[Any, Any]:
    """The lower half of the classes against the upper half."""
    data = np.load(path)
    counts = sp.csr_array((data["X_data"].astype(float), data["X_indices"], data["X_indptr"]), tuple(data["X_shape"]))
    return counts, data["y"] > np.median(np.unique(data["y"]))


def fewest_passes(is_accurate: Callable[[int], bool], most: int) -> int | None:
    """To within about a tenth."""
    low, high = 0, 8
    while not is_accurate(high):
        if high >= most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > max(1, high // 8):
        middle = (low + high) // 2
        low, high = (low, middle) if is_accurate(middle) else (middle, high)
    return high


def compare_saga(X: Any, y: Any, share: float | None, accuracy: float, most: int) -> None:
    """L1 at a share of the level that leaves nothing; with no share, scikit-learn's default ridge."""
    level = 1 / len(y) if share is None else share * np.abs(X.T @ (y - y.mean())).max() / len(y)
    penalty = level * (sd.Ridge() if share is None else sd.L1())
    loss = sd.LogisticLoss(X, y)
    objective = loss + penalty
    optimum = sd.solve(objective, tol=accuracy / 1000).objective

    def ours(passes: int | None) -> sd.Fit:
        return sd.solve(sd.LogisticLoss(X, y) + penalty, solver="saga", tol=accuracy, max_iter=passes)

    def theirs(passes: int) -> Any:
        options = {"solver": "saga", "l1_ratio": float(share is not None), "tol": 0.0, "random_state": 0}
        return LogisticRegression(C=1 / (level * len(y)), max_iter=passes, **options).fit(X, y)

    runs: dict[int, tuple[float, float]] = {}

    def they_are_accurate(passes: int) -> bool:
        seconds, model = timed(partial(theirs, passes), 1)
        point = {loss.coef: model.coef_[0], loss.intercept: model.intercept_[0]}
        runs[passes] = seconds, sd.value(objective, point) / optimum - 1
        return runs[passes][1] <= accuracy

    proving, proved = timed(partial(ours, None), 2)
    own = fewest_passes(lambda passes: ours(passes).objective / optimum - 1 <= accuracy, MOST_PASSES)
    seconds, other = timed(partial(ours, own), 2)[0], fewest_passes(they_are_accurate, most)
    peer, error = runs[other or most]
    print(
        f"{share or 'ridge':>5} {np.count_nonzero(proved.coef):8} {own:6} {seconds:7.3f} "
        f"{proved.iterations:6} {proving:7.3f} {other or most:6} {peer:7.3f} "
        f"{seconds / peer:6.2f} {proving / peer:6.2f}" + ("" if other else f"  scikit-learn is still {error:.0e} away"),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="an .npz of word counts: X_data, X_indices, X_indptr, X_shape and y")
    parser.add_argument("--rows", type=int, default=4000, help="documents; stored ones are drawn at random")
    parser.add_argument("--accuracy", type=float, default=1e-4, help="relative, in the objective")
    parser.add_argument("--most-passes", type=int, default=128, help="for scikit-learn's saga")
    parser.add_argument("--shapes", type=int, default=len(SHAPES), help="how many to run lars on")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # both sides are stopped early on purpose
    print("lars            knots                         time, ms              ours over")
    print("     n     p  ours theirs    apart      ours   default      best  default     best")
    for n, p in SHAPES[: options.shapes]:
        compare_lars(n, p)
    counts, y = stored_counts(options.data) if options.data else simulated_counts(options.rows, 5 * options.rows)
    rows = np.random.default_rng(0).permutation(len(y))[: options.rows]
    X, y = TfidfTransformer().fit_transform(counts[rows]), y[rows]
    print(f"\nsaga, logistic regression on tf-idf: {X.shape[0]:,} x {X.shape[1]:,}, {X.nnz:,} non-zeros")
    print("L1                   ours        ours, proved   scikit-learn    ours over theirs")
    print("/ max non-zero passes seconds passes seconds passes seconds  equal proved")
    for share in (0.1, 0.02, None):
        compare_saga(X, y, share, options.accuracy, options.most_passes)


if __name__ == "__main__":
    main()
