"""The group lasso written outside the package, against the built-in `GroupNorm`: one solve, and a path.

Both are certified to the same gap. The target is a ratio of at most 1.2.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sparsedsl as sd


class GroupLasso(sd.GroupPenalty):
    is_norm = True

    @staticmethod
    def group_value(x: NDArray[Any]) -> float:
        return np.sqrt(np.dot(x, x))

    @staticmethod
    def group_prox(v: NDArray[Any], step: float) -> NDArray[Any]:
        v *= 1 - step / max(np.sqrt(np.dot(v, v)), step)
        return v


def least_squares(n: int, p: int, size: int) -> sd.SquaredLoss:
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1)))
    coef = np.repeat(rng.permutation(p // size) < 10, size) * rng.standard_normal(p)
    return sd.SquaredLoss(X, X @ coef + rng.standard_normal(n))


def race(name: str, ours: Callable[[], list[sd.Fit]], built_in: Callable[[], list[sd.Fit]], repeats: int) -> None:
    """The two take turns. The first round compiles, and is not timed."""
    pairs = list(zip(ours(), built_in(), strict=True))
    assert all(a.status == b.status == "optimal" and abs(a.objective - b.objective) <= a.gap + b.gap for a, b in pairs)
    seconds = np.zeros((repeats, 2))
    for repeat, side in np.ndindex(seconds.shape):
        started = time.perf_counter()
        (ours, built_in)[side]()
        seconds[repeat, side] = time.perf_counter() - started
    own, twin = seconds.min(axis=0)
    print(f"{name:32}{own:10.4f}{twin:10.4f}{own / twin:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--repeats", type=int, default=5)
    options, lam = parser.parse_args(), sd.Parameter("lam")
    print(f"{'seconds':32}{'own':>10}{'built-in':>10}{'ratio':>8}")
    for n, p, size in ((500, 5000, 5), (2000, 2000, 10), (1000, 10_000, 20)):
        n, p = n // options.shrink, p // options.shrink // size * size
        loss = least_squares(n, p, size)
        objectives = [loss + lam * kind(size) for kind in (GroupLasso, sd.GroupNorm)]
        level = 0.05 * sd.lambda_max(objectives[1], lam)

        def solve(objective: Any, level: float = level) -> list[sd.Fit]:
            return [sd.solve(objective, params={lam: level}, progress=False)]

        def path(objective: Any) -> list[sd.Fit]:
            return list(sd.path(objective, lam, num=50, min_ratio=0.01, progress=False))

        for task in (solve, path):
            ours, built_in = (partial(task, objective) for objective in objectives)
            race(f"{task.__name__}, {n} x {p}, groups of {size}", ours, built_in, options.repeats)


if __name__ == "__main__":
    main()
