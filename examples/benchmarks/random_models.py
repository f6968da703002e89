"""Count how many seeded random models end optimal, and compare each with hand-written cvxpy.

The small tier is ill-conditioned. The mid-size tier has up to 40,000 unknowns, and is timed too.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

from comparison import conic
from harness.measure import timed

import sparsedsl as sd

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import oracle_hard
import oracle_mid


def small_tier(seeds: range, time_limit: float) -> None:
    outcomes: Counter[tuple[str, str]] = Counter()
    faults, matched = Counter(dict.fromkeys(["crash", "false gap", "false objective"], 0)), 0
    for seed in seeds:
        model = oracle_hard.hard_model(seed)
        trial = oracle_hard.trial(model, time_limit=time_limit)
        outcomes[trial.kind, trial.status] += 1
        faults.update(trial.faults.keys())
        matched += trial.is_matched
        fit = trial.fit
        effort = f"{fit.plan.solver}, {fit.iterations} steps, {fit.objective:.6e}, gap {fit.gap:.0e}" if fit else ""
        print(seed, f"{trial.kind}: {trial.status}", effort, model.names, trial.faults or "", flush=True)
    for (kind, status), count in sorted(outcomes.items()):
        print(f"{count:5} {kind}: {status}")
    print(f"cvxpy came within 1e-5 of the objective in {matched}. Faults: {dict(faults)}")


def against_cvxpy(model: oracle_mid.MidModel, fit: sd.Fit, cap: float) -> tuple[float, str, bool]:
    """The seconds of the fastest solver that comes within 1e-5, or else `cap`; its name; and if our gap is false."""
    name, is_false = "none", False
    for solver in conic.SETTINGS:
        if (run := conic.run(model.by_hand, solver, cap)) is None:
            continue
        is_false |= run.miss <= 1e-9 and run.objective < fit.objective - fit.gap - 1e-8 * abs(run.objective)
        if run.miss <= 1e-5 and run.objective <= fit.objective + 1e-5 * abs(fit.objective):
            cap, name = run.seconds, solver
    return cap, name, is_false


def mid_tier(seeds: range, time_limit: float, raced: int, cap: float) -> None:
    warnings.simplefilter("ignore", sd.ConvergenceWarning)
    statuses, times, ratios, peers, false_gaps = Counter(), [], [], Counter(), 0
    for seed in seeds:
        model = oracle_mid.mid_model(seed)
        seconds, fit = timed(lambda model=model: sd.solve(*model.ours(), time_limit=time_limit), 2, within=4.0)
        statuses[fit.status] += 1
        times.append(seconds)
        line = f"{seed} {' '.join(model.names)}: {fit.status} by {fit.plan.solver} in {seconds:.3f} s"
        if len(ratios) < raced:
            theirs, peer, is_false = against_cvxpy(model, fit, cap)
            ratios.append(theirs / seconds)
            peers[peer] += 1
            false_gaps += is_false
            line += f"; {peer} {theirs:.2f} s" + "; FALSE GAP" * is_false
        print(line, flush=True)
    print(f"{dict(statuses)}, in {geometric_mean(times):.3f} s in geometric mean")
    if ratios:
        print(f"{geometric_mean(ratios):.1f} times as fast as the best of {dict(peers)}. False gaps: {false_gaps}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", nargs="+", choices=["small", "mid"], default=["small", "mid"])
    parser.add_argument("--count", type=int, help="by default 2,000 small models and 200 of mid size")
    parser.add_argument("--first", type=int, default=30_000, help="the first seed")
    parser.add_argument("--time-limit", type=float, default=20.0, help="seconds for each model")
    parser.add_argument("--raced", type=int, default=200, help="the mid-size models that cvxpy solves too")
    parser.add_argument("--cap", type=float, default=20.0, help="seconds for each of cvxpy's solvers")
    asked = parser.parse_args()
    if "small" in asked.tier:
        small_tier(range(asked.first, asked.first + (asked.count or 2000)), asked.time_limit)
    if "mid" in asked.tier:
        mid_tier(range(asked.first, asked.first + (asked.count or 200)), asked.time_limit, asked.raced, asked.cap)


if __name__ == "__main__":
    main()
