"""Many small lassos, built from scratch and through one `Problem` each, beside scikit-learn's `Lasso.fit`.

Every solve starts cold, at another level than the solve before it. At equal accuracy, each side gets its loosest
tolerance at which every objective is within 1e-6, relative, of LARS's. A time is the mean over the solves, in the best
of some rounds.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness.measure import timed_in_turn
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, attempt, decades, loosest_accurate, worst_excess
from sklearn.linear_model import Lasso, LassoLars

import sparsedsl as sd

SHARES = (0.3, 0.1, 0.01)  # of the least level that zeroes every coefficient
NUDGES = np.linspace(0.9, 1.1, 5)
LAM = sd.Parameter("lam")

Answer = tuple[np.ndarray, float]


class Sample:
    """One simulated data set. A method that takes a level is a way to solve its lasso."""

    def __init__(self, rng: np.random.Generator, rows: int, columns: int) -> None:
        self.X = rng.standard_normal((rows, columns))
        self.y = rng.normal(self.X[:, :5].sum(axis=1))
        self.top = np.abs(self.X.T @ (self.y - self.y.mean())).max() / rows
        self.problem = sd.Problem(sd.SquaredLoss(self.X, self.y) + LAM * sd.L1())

    def by_estimator(self, level: float, kind: Any = Lasso, **options: float) -> Answer:
        model = kind(level, **options).fit(self.X, self.y)
        return model.coef_, model.intercept_

    def from_scratch(self, level: float, **options: float) -> Answer:
        fit = sd.solve(sd.SquaredLoss(self.X, self.y) + level * sd.L1(), **options)
        return fit.coef, fit.intercept

    def again(self, level: float, **options: float) -> Answer:
        fit = self.problem.solve(params={LAM: level}, **options)
        return fit.coef, fit.intercept

    def objective(self, level: float, coef: np.ndarray, intercept: float) -> float:
        return np.mean((self.X @ coef + intercept - self.y) ** 2) / 2 + level * np.abs(coef).sum()


WAYS = {"Lasso.fit": Sample.by_estimator, "From scratch": Sample.from_scratch, "Solved again": Sample.again}


def compare(samples: list[Sample], share: float, rounds: int) -> None:
    lassos = [(sample, float(share * nudge * sample.top)) for sample in samples for nudge in NUDGES]

    def solve_all(way: Callable[..., Answer], **options: Any) -> list[Answer]:
        return [way(*lasso, **options) for lasso in lassos]

    def objectives(answers: list[Answer]) -> np.ndarray:
        return np.array([s.objective(level, *answer) for (s, level), answer in zip(lassos, answers, strict=True)])

    def loosest_tol(way: Callable[..., Answer]) -> float:
        run_at = partial(attempt, lambda tol: solve_all(way, tol=tol), lambda a: worst_excess(objectives(a), best))
        if not (run := loosest_accurate(run_at, decades(1, 10), 1e-3)).is_accurate:
            raise RuntimeError(f"{way.__name__} is never within {ACCURACY:g} of the optimum.")
        return run.setting

    exact = solve_all(Sample.by_estimator, kind=LassoLars)
    best, kept = objectives(exact), np.mean([np.count_nonzero(coef) for coef, _ in exact])
    equal = {name: {"tol": loosest_tol(way)} for name, way in WAYS.items()}  # this also compiles the kernels
    for title, options in (("Equal accuracy", equal), ("Defaults", {name: {} for name in WAYS})):
        works = {name: partial(solve_all, way, **options[name]) for name, way in WAYS.items()}
        theirs, *ours = (1e3 * seconds / len(lassos) for seconds in timed_in_turn(works, rounds).values())
        print_row(
            f"{share:g}", f"{kept:.0f}", title, figure(theirs), *(f"{figure(t)} ({t / theirs:.2f})" for t in ours)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--samples", type=int, default=10, help=f"data sets, each solved at {len(NUDGES)} levels")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.rows - 1, options.columns, options.samples, options.rounds) < 1:
        parser.error("--rows must be at least 2, and --columns, --samples and --rounds at least 1.")
    rng = np.random.default_rng(options.seed)
    samples = [Sample(rng, options.rows, options.columns) for _ in range(options.samples)]
    print_machine("scikit-learn")
    print(f"X is {options.rows:,} x {options.columns:,}. In brackets is the time over scikit-learn's.")
    print_head("Level over lambda_max", "Non-zeros", "Tolerances", *(f"{name}, ms" for name in WAYS))
    for share in SHARES:
        compare(samples, share, options.rounds)


if __name__ == "__main__":
    main()
