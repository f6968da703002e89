"""A seeded study of concave penalties, tuned weights and intervals, each beside the plain alternative.

It takes about five minutes. A first argument scales the numbers of draws.
"""

import sys
from collections.abc import Callable
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import expit

import sparsedsl as sd

LAM, TREE = sd.Parameter("lam"), nx.bfs_tree(nx.balanced_tree(2, 4), 0)
# An objective; and for a fit, the targets and the textbook standard errors.
Model = tuple[Any, Callable[[Any], np.ndarray], Callable[[Any], np.ndarray]]
STEPS = np.repeat([0.0, 1, -1, 0.5], 40)


def draws(count: int, share: float) -> list[np.random.Generator]:
    return np.random.default_rng(0).spawn(max(2, round(share * count)))


def on_a_tree(rng: np.random.Generator, signal: float, wrap: Callable[..., Any]) -> list[float]:
    truth, X = np.zeros(31), rng.standard_normal((80, 31))
    truth[[0, 1, 3, 4, 7]] = signal
    loss = sd.SquaredLoss(X, X @ truth + rng.standard_normal(80))
    coef = sd.path(loss + wrap(LAM * sd.GroupNorm(TREE)), LAM, num=20, min_ratio=0.01).select("bic").coef
    return [coef[truth != 0].mean() / signal - 1, np.count_nonzero(coef[truth == 0]), np.sum((coef - truth) ** 2)]


def on_a_chain(rng: np.random.Generator, signal: float, wrap: Callable[..., Any]) -> list[float]:
    """gamma = 10 keeps the wrapped model convex."""
    loss, jumps = sd.SquaredLoss(None, signal * STEPS + rng.standard_normal(len(STEPS))), signal * np.diff(STEPS)
    norm = LAM * sd.Fused()
    path = sd.path(loss + (sd.MCP(norm, 10) if wrap is sd.MCP else norm), LAM, values=np.geomspace(12, 0.5, 10))
    coef = path.select("bic").coef
    found = np.diff(coef)
    bias = np.mean(found[jumps != 0] / jumps[jumps != 0]) - 1
    return [bias, np.count_nonzero(found[jumps == 0]), np.sum((coef - signal * STEPS) ** 2)]


def concave_penalties(share: float) -> None:
    print("| Model | Signal | Penalty | Bias | False selections | Squared error |\n|---|---|---|---|---|---|")
    for name, trial, signals in (("Tree", on_a_tree, (1.0, 0.25)), ("Chain", on_a_chain, (10.0, 1.0))):
        for signal in signals:
            for penalty, wrap in (("Convex", lambda term: term), ("MCP", sd.MCP)):
                bias, false, error = np.mean([trial(rng, signal, wrap) for rng in draws(40, share)], axis=0)
                print(f"| {name} | {signal:g} | {penalty} | {bias:+.0%} | {false:.1f} | {error:.3g} |", flush=True)


def tuned_weights(share: float) -> None:
    print("\n| Groups with signal, of 10 | Test error, one level | With ten tuned weights |\n|---|---|---|")
    for used in (2, 10):
        errors, truth = [], np.repeat(np.arange(10) < used, 5) * 0.7
        for rng in draws(20, share):
            X, weights = rng.standard_normal((100, 50)), sd.Parameter("weights", np.full(10, 0.2), shape=10)
            loss = sd.SquaredLoss(X, X @ truth + 1.5 * rng.standard_normal(100))
            results = (
                sd.cross_validate(loss + LAM * sd.GroupNorm(5), LAM, num=30),
                sd.tune(loss + sd.GroupNorm(5, weights=weights), [weights]),
            )
            errors.append([np.sum((own.best.coef - truth) ** 2) + own.best.intercept**2 + 1.5**2 for own in results])
        print(f"| {used} | " + " | ".join(f"{error:.2f}" for error in np.mean(errors, axis=0)) + " |", flush=True)


def regression(rng: np.random.Generator, is_logistic: bool, penalty: Any) -> Model:
    """The columns are independent, so the target is the truth. For labels that needs both true features selected."""
    X, truth = rng.standard_normal((400 if is_logistic else 200, 40)), np.r_[1.0, -1, np.zeros(38)]
    y = rng.random(len(X)) < expit(X @ truth) if is_logistic else X @ truth + rng.standard_normal(len(X))

    def plain_errors(fit: Any) -> np.ndarray:
        A, errors = np.c_[np.ones(len(X)), X[:, fit.support]], np.zeros(40)
        weights = np.prod(fit.predict_proba(X), axis=1) if is_logistic else np.ones(len(X))
        errors[fit.support] = np.sqrt(np.diag(np.linalg.inv(A.T * weights @ A)))[1:]
        return errors

    return (sd.LogisticLoss if is_logistic else sd.SquaredLoss)(X, y) + penalty, lambda fit: truth, plain_errors


def denoising(rng: np.random.Generator) -> Model:
    def means(fit: Any) -> np.ndarray:
        return (np.bincount(labels := pieces(fit), 3 * STEPS) / np.bincount(labels))[labels]

    def pieces(fit: Any) -> np.ndarray:
        return np.cumsum(np.r_[0, np.abs(np.diff(fit.coef)) > 1e-9])

    def plain_errors(fit: Any) -> np.ndarray:
        return np.bincount(pieces(fit))[pieces(fit)] ** -0.5

    return sd.SquaredLoss(None, 3 * STEPS + rng.standard_normal(len(STEPS))) + 3 * sd.Fused(), means, plain_errors


def intervals(share: float) -> None:
    """The plain alternative selects and refits on all the data, with textbook intervals."""
    models = {
        "Lasso": lambda rng: regression(rng, False, 0.15 * sd.L1()),
        "Logistic lasso": lambda rng: regression(rng, True, 0.05 * sd.L1()),
        "Group lasso": lambda rng: regression(rng, False, 0.25 * sd.GroupNorm(4)),
        "Fused denoising": denoising,
    }
    print("\n| Model | Plain coverage | Its length | `infer`'s coverage | Its length |\n|---|---|---|---|---|")
    for name, model in models.items():
        tallies = []
        for seed, rng in enumerate(draws(1000, share)):
            objective, target, plain_errors = model(rng)
            plain, result = sd.solve(objective).refit(), sd.infer(objective, level=0.9, seed=seed)
            pairs = (
                (plain, plain.coef, 1.645 * plain_errors(plain)),
                (result.fit, result.estimate, result.upper - result.estimate),
            )
            tallies.append([tally(fit.coef, np.abs(centre - target(fit)), reach) for fit, centre, reach in pairs])
        cells = []
        for hits, counts, lengths in np.transpose(tallies, (1, 2, 0)):
            coverage = hits.sum() / counts.sum()
            error = np.linalg.norm(hits - coverage * counts) / counts.sum()
            cells += [f"{coverage:.1%} ± {error:.1%}", f"{lengths.sum() / counts.sum():.2f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def tally(coef: np.ndarray, misses: np.ndarray, reach: np.ndarray) -> tuple[int, int, float]:
    """Tied coefficients count once."""
    own = np.unique(coef.round(8), return_index=True)[1]
    own = own[coef[own] != 0]
    return np.sum(misses[own] <= reach[own]), len(own), 2 * reach[own].sum()


def main(share: float = 1.0) -> None:
    concave_penalties(share)
    tuned_weights(share)
    intervals(share)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
