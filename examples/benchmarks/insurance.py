"""From a table of a million policies with a 2,000-level factor to a Tweedie lasso path of 50 levels, beside glum.

Each package runs in a fresh process, from a pandas frame with categorical columns, at its loosest tolerance at which
every level is within 1e-6, relative, of the optimum. The memory is how far the fit raises the peak resident set.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness.interpreters import add_interpreter_options
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, decades, worst_excess

FACTORS = {"postcode": 2000, "make": 60, "driver": 12, "cover": 4, "fuel": 3}
NUMBERS = "power", "density", "bonus"
FORMULA, POINTS = "cost ~ " + " + ".join([*NUMBERS, *FACTORS]), 50


def policies(rows: int) -> pd.DataFrame:
    """Levels have uneven sizes, and a third of them matter. About one policy in eight has a claim."""
    rng, table, z = np.random.default_rng(0), {}, 0.0
    for name in NUMBERS:
        table[name] = rng.standard_normal(rows)
        z = z + rng.normal(0, 0.15) * table[name]
    for name, count in FACTORS.items():
        shares = rng.lognormal(0, 0.7, count)
        codes = rng.permutation(np.r_[np.arange(count), rng.choice(count, rows - count, p=shares / shares.sum())])
        table[name] = pd.Categorical.from_codes(codes, [f"{name} {level}" for level in range(count)])
        z = z + (rng.normal(0, 0.4, count) * (rng.random(count) < 1 / 3))[codes]
    exposure = rng.uniform(0.2, 1, rows)
    cost = rng.gamma(rng.poisson(0.2 * exposure * np.exp(z / 2)), np.exp(z / 2)) / exposure
    return pd.DataFrame(table | {"exposure": exposure, "cost": cost})


def ours(table: pd.DataFrame, levels: np.ndarray, tol: float) -> np.ndarray:
    import sparsedsl as sd

    loss, lam = sd.TweedieLoss.from_formula(FORMULA, table, sample_weight="exposure"), sd.Parameter("lam")
    return np.array(
        [np.r_[fit.intercept, fit.coef] for fit in sd.path(loss + lam * sd.L1(), lam, values=levels, tol=tol)]
    )


def theirs(table: pd.DataFrame, levels: np.ndarray, tol: float) -> np.ndarray:
    import glum

    options = {
        "alpha_search": True,
        "alpha": list(levels),
        "l1_ratio": 1,
        "gradient_tol": tol,
        "scale_predictors": True,
    }
    model = glum.GeneralizedLinearRegressor(family=glum.TweedieDistribution(1.5), link="log", **options)
    model.fit(table[[*NUMBERS, *FACTORS]], table["cost"], sample_weight=table["exposure"])
    return np.column_stack([model.intercept_path_, model.coef_path_])


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def work(name: str, folder: str, rows: int, tol: float) -> None:
    """A small fit comes first, so that imports and loading kernels are not counted."""
    fit, levels, table = {"sparsedsl": ours, "glum": theirs}[name], np.load(f"{folder}/levels.npy"), policies(rows)
    fit(policies(20_000), levels[:3], 1e-3)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, started = resident("VmRSS"), time.perf_counter()
    path = fit(table, levels, tol)
    print(time.perf_counter() - started, resident("VmHWM") - before)
    np.save(f"{folder}/path.npy", path)


def race(rows: int, pythons: dict[str, str]) -> None:
    import sparsedsl as sd

    table, lam = policies(rows), sd.Parameter("lam")
    loss = sd.TweedieLoss.from_formula(FORMULA, table, sample_weight="exposure")
    levels = sd.lambda_max(loss + lam * sd.L1(), lam) * np.geomspace(1, 1e-3, POINTS)

    def objectives(path: np.ndarray) -> np.ndarray:
        values = [sd.value(loss, {loss.coef: row[1:], loss.intercept: row[0]}) for row in path]
        return values + levels * (np.abs(path[:, 1:]) @ loss.scale)

    best = objectives(ours(table, levels, 1e-9))
    print_machine("formulaic")
    print_head("Package", "Tolerance", "Seconds", "Memory, MB")
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/levels.npy", levels)
        for name, python in pythons.items():
            for tol in decades(3, 9):
                command = [python, __file__, f"--rows={rows}", "--work", name, folder, str(tol)]
                seconds, memory = map(float, subprocess.check_output(command, text=True).split())
                if worst_excess(objectives(np.load(f"{folder}/path.npy")), best) <= ACCURACY:
                    print_row(name, f"{tol:g}", figure(seconds), figure(memory / 1e6))
                    break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_interpreter_options(parser)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work[0], options.work[1], options.rows, float(options.work[2]))
    else:
        race(options.rows, {"sparsedsl": sys.executable, "glum": options.peer_python or sys.executable})


if __name__ == "__main__":
    main()
