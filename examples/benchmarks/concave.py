"""MCP paths on real data beside skglm, and what leave-one-out and tuning cost.

Both packages descend from the last point of the same 100 levels, on standardised columns. skglm has no grouped MCP,
and its prox-Newton solver takes minutes on the logistic case.
"""

import argparse
import warnings

import numpy as np
from harness.measure import timed
from harness.report import figure, print_head, print_machine, print_row
from harness.stored_data import add_data_option, load
from skglm import MCPRegression

import sparsedsl as sd

LAM = sd.Parameter("lam")
# For each data set: its X, whether y is a label, whether it has groups, and the last level over the first.
CASES = {
    "diabetes": ("X2", False, False, 0.01),
    "riboflavin": ("X", False, False, 0.05),
    "mice_gwas": ("X", False, False, 0.2),
    "splice": ("X", True, False, 0.25),
    "birthwt": ("X", False, True, 0.01),
    "bardet": ("X", False, True, 0.05),
}


def race(name: str, arrays: dict[str, np.ndarray]) -> None:
    key, is_label, has_groups, ratio = CASES[name]
    X, y = arrays[key].astype(float), arrays["y"] if "y" in arrays else arrays["Y"][:, 0]
    X, y = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), 1.0 * (y == y.max()) if is_label else y / y.std()
    loss = (sd.LogisticLoss if is_label else sd.SquaredLoss)(X, y)
    norm = LAM * (sd.GroupNorm(list(arrays["groups"])) if has_groups else sd.L1())
    levels = sd.lambda_max(loss + norm, LAM) * np.geomspace(1, ratio, 100)
    convex, plain = timed(lambda: sd.path(loss + norm, LAM, values=levels), 3)
    ours, path = timed(lambda: sd.path(loss + sd.MCP(norm), LAM, values=levels), 3)
    assert all(fit.status == "stationary" for fit in path)
    beside = ["", "", ""]
    if not (has_groups or is_label):
        theirs, rows = timed(lambda: MCPRegression(gamma=3, tol=1e-4).path(X, y, levels)[1].T, 3, within=60)
        objectives = [
            sd.value(loss + sd.MCP(norm), {loss.coef: row[:-1], loss.intercept: row[-1]}, params={LAM: level})
            for row, level in zip(rows, levels, strict=True)
        ]
        change = np.mean([fit.objective for fit in path] / np.array(objectives)) - 1
        beside = [figure(1e3 * theirs), figure(theirs / ours), f"{change:+.2%}"]
    left_out = timed(lambda: plain.criterion("loo"))[0]
    print_row(
        f"{name}, {len(X):,} x {X.shape[1]:,}",
        figure(1e3 * convex),
        figure(1e3 * ours),
        *beside,
        figure(1e3 * left_out),
    )


def tuning() -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 100))
    loss = sd.SquaredLoss(X, X[:, :20].sum(axis=1) / 2 + rng.standard_normal(200))
    weights, other, levels = (
        sd.Parameter("weights", np.full(20, 0.1), shape=20),
        sd.Parameter("other"),
        np.geomspace(1, 1e-3, 10),
    )
    two = loss + LAM * sd.GroupNorm(5) + other * sd.L1()
    grid = timed(lambda: sd.cross_validate(two, LAM, values=levels, grid={other: levels}), 3)[0]
    tuned = timed(lambda: sd.tune(loss + sd.GroupNorm(5, weights=weights), [weights]), 2)[0]
    print(f"\nOn 200 x 100, tuning 20 weights takes {tuned:.2f} s, and a 10 x 10 grid over two levels {grid:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser, required=True)
    folder = parser.parse_args().data
    warnings.filterwarnings("ignore", module="skglm")
    print_machine()
    print_head("Data", "Convex path, ms", "MCP path, ms", "skglm, ms", "Times as fast", "Our objective", '"loo", ms')
    for name in CASES:
        if (arrays := load(folder, name)) is not None:
            race(name, arrays)
    tuning()


if __name__ == "__main__":
    main()
