"""`solver="auto"` against each named solver that applies, and against cvxpy, on twelve analyses of real data.

A time covers compiling the model, solving it and proving the default gap. A named solver counts only if it ends
"optimal" within a multiple of auto's time. cvxpy counts whether or not its answer is proven. Only quick runs repeat.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

from harness.analyses import ANALYSES, Analysis, Model
from harness.measure import timed, timed_in_turn
from harness.report import figure, print_head, print_machine, print_row
from harness.stored_data import add_data_option, left_out, load

import sparsedsl as sd

LEAST_LIMIT = 0.1  # seconds


@dataclass
class Ratios:
    to_best: float | None  # auto's time over the best named solver's
    of_cvxpy: float | None  # cvxpy's time over auto's
    is_cvxpy_cut_off: bool


def applicable(model: Model) -> list[str]:
    plan, names = sd.explain(model[0], model[1:]), []
    for name in (plan.solver, *plan.rejected):
        try:
            sd.Problem(model[0], model[1:], solver=name)
        except sd.ModelError:
            continue
        names.append(name)
    return names


def finishes(solve: Callable[..., sd.Fit], reference: sd.Fit, limit: float) -> bool:
    """It gets two tries, since compiling kernels may take up the first."""
    solve(max_iter=2, time_limit=limit)
    for _ in range(2):
        if (fit := solve(time_limit=limit)).status != "time_limit":
            break
    if fit.status == "optimal" and abs(fit.objective - reference.objective) > 2e-6 * reference.objective:
        raise RuntimeError(f"{fit.plan.solver} reaches {fit.objective}, but auto reaches {reference.objective}.")
    return fit.status == "optimal"


def compare(analysis: Analysis, model: Model, options: argparse.Namespace) -> Ratios:
    solve = partial(sd.solve, model[0], model[1:], progress=False)
    if (reference := solve()).status != "optimal":
        raise RuntimeError(f"{analysis.title}: auto ends {reference.status!r}.")
    limit = max(options.patience * timed(solve, 3, within=1)[0], LEAST_LIMIT)
    named = {name: partial(solve, solver=name) for name in applicable(model) if name != "cvxpy"}
    finishers = {name: work for name, work in named.items() if finishes(work, reference, limit)}
    seconds = timed_in_turn({"auto": solve} | finishers, 7, within=3)
    auto, ranked = seconds["auto"], sorted(finishers, key=seconds.__getitem__)
    ratios = Ratios(auto / seconds[ranked[0]] if ranked else None, None, False)
    cells = [f"{reference.plan.solver} {figure(auto)}", ", ".join(f"{name} {figure(seconds[name])}" for name in ranked)]
    cells += [", ".join(name for name in named if name not in finishers), f"{ratios.to_best:.2f}" if ranked else ""]
    if options.cvxpy:
        theirs, fit = timed(partial(solve, solver="cvxpy", time_limit=options.cvxpy), 3, within=1)
        ratios.of_cvxpy, ratios.is_cvxpy_cut_off = theirs / auto, fit.status == "time_limit"
        cells += ["over " * ratios.is_cvxpy_cut_off + text for text in (figure(theirs), figure(theirs / auto, 2))]
    print_row(analysis.title, *cells)
    return ratios


def print_summary(rows: list[Ratios]) -> None:
    print()
    if to_best := [row.to_best for row in rows if row.to_best]:
        print(f"auto takes at most {max(to_best):.2f} times as long as the best named solver.")
    if of_cvxpy := [row.of_cvxpy for row in rows if row.of_cvxpy]:
        mean = "over " * any(row.is_cvxpy_cut_off for row in rows) + figure(geometric_mean(of_cvxpy), 2)
        print(f"It is {mean} times as fast as cvxpy in geometric mean, and {figure(min(of_cvxpy), 2)} at the least.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ANALYSIS", help=f"any of {', '.join(ANALYSES)}")
    add_data_option(parser, required=True)
    parser.add_argument("--patience", type=float, default=3, help="a named solver's limit, in multiples of auto's time")
    parser.add_argument("--cvxpy", type=float, default=10, metavar="SECONDS", help="limit after set-up; 0 omits it")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ANALYSES):
        parser.error(f"There is no analysis {', '.join(sorted(unknown))}. --help lists them.")
    if not (options.patience >= 1 and options.cvxpy >= 0):
        parser.error("--patience must be at least 1, and --cvxpy at least 0.")
    warnings.simplefilter("ignore", sd.ConvergenceWarning)  # slow solvers are cut off on purpose
    sd.solve(sd.SquaredLoss(None, [1.0, 2.0]) + sd.L1(), solver="cvxpy")  # so that importing cvxpy is not timed
    print_machine("cvxpy", "clarabel")
    titles = ["auto, s", "Named, s", f"Not optimal in {options.patience:g} times auto's time", "auto over the best"]
    print_head("Analysis", *titles, *(["cvxpy, s", "cvxpy over auto"] if options.cvxpy else []))
    rows, missing = [], []
    for name in options.names or ANALYSES:
        analysis = ANALYSES[name]
        if (arrays := load(options.data, analysis.file)) is None:
            missing.append(left_out(name, analysis.file))
        else:
            rows.append(compare(analysis, analysis.model(arrays), options))
    print_summary(rows)
    sys.exit("\n".join(missing) or 0)


if __name__ == "__main__":
    main()
