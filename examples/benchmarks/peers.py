"""sparsedsl beside the fastest other package for each problem, at equal accuracy.

Each solver gets its loosest setting at which the objective is within 1e-6, relative, of the best known at every level.
The peers run in interpreters of their own, which README.md in this folder shows how to make.
"""

import argparse
import json
import pickle
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse as sp
from comparison import ours
from comparison.cases import CASES, KINDS, SHAPES, Case
from comparison.roster import PEERS
from comparison.simulation import Simulation
from comparison.task import Task
from harness.interpreters import add_interpreter_options
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, Run, attempt, decades, loosest_accurate, repeated, worst_excess
from harness.stored_data import add_data_option, left_out, load

REFERENCE_TOL, ROUNDING = 1e-8, 1e-11


@dataclass
class Outcome:
    """The verdict is "accurate", "over" (the seconds are a lower bound), "inaccurate", "unknown" or "failed"."""

    title: str
    verdict: str
    seconds: float
    runs: list[list[Any]]
    lowest: Any


def run_peer(name: str, task: Task, start: Any, best: np.ndarray, options: argparse.Namespace) -> Outcome:
    job = {"task": task, "name": name, "start": start, "best": best, "cap": options.cap}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.pickle").write_bytes(pickle.dumps(job, protocol=4))  # NumPy 1 cannot read 2's protocol 5
        python = (options.numpy1_python if PEERS[name].needs_numpy1 else options.peer_python) or sys.executable
        command = [python, "-m", "comparison.worker", folder]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        if done.returncode in (0, -signal.SIGALRM):
            return Outcome(**json.loads(Path(folder, "outcome.json").read_text()))
    flag = "--numpy1-python" if PEERS[name].needs_numpy1 else "--peer-python"
    print(f"{name} failed in {python}, which {flag} sets:\n{done.stderr[-1000:]}", file=sys.stderr)
    return Outcome(name, "failed", np.inf, [], best)


def run_ours(task: Task, best: np.ndarray, runs: list[Run]) -> Run:
    fit = ours.fitter(task)

    def solve(tol: float) -> Any:
        return ours.answers(fit(tol))

    def run_at(tol: float) -> Run:
        runs.append(attempt(solve, lambda answers: worst_excess(task.objectives(answers), best), tol))
        return runs[-1]

    return repeated(solve, loosest_accurate(run_at, decades(1, 8), 1e-4))


def described(case: Case, task: Task) -> str:
    parts = [case.build.__doc__, f"{task.features:,} nodes" if task.X is None else "{:,} x {:,}".format(*task.X.shape)]
    parts += [f"{task.X.nnz:,} entries"] if sp.issparse(task.X) else []
    parts += [f"{task.y.shape[1]:,} outputs"] if task.y.ndim == 2 else []
    parts += [f"{len(task.levels)} points"] if len(task.levels) > 1 else []
    return ", ".join(parts)


def compare(case: Case, task: Task, options: argparse.Namespace) -> tuple[float, bool] | None:
    """Print a row. Return the ratio of the times and whether it is only a lower bound, if there is a ratio."""
    reference = ours.fitter(task)(REFERENCE_TOL)  # it also compiles the kernels
    best = task.objectives(ours.answers(reference))
    if not np.allclose(best, [fit.objective for fit in reference], rtol=1e-9, atol=0):
        raise RuntimeError(f"{case.build.__name__}: sparsedsl's objective is not the task's.")
    names = () if options.alone else case.peers if options.all_peers else case.peers[:1]
    outcomes = [run_peer(name, task, case.start if name == names[0] else None, best, options) for name in names]
    best = np.min([best, *(outcome.lowest for outcome in outcomes)], axis=0)
    if any(fit.objective - fit.gap > value * (1 + ROUNDING) for fit, value in zip(reference, best, strict=True)):
        raise RuntimeError(f"{case.build.__name__}: an answer lies below sparsedsl's proven lower bound.")
    own = run_ours(task, best, runs := [])
    if options.verbose:
        for title, tried in [*((o.title, [Run(*run) for run in o.runs]) for o in outcomes), ("sparsedsl", runs)]:
            steps = "; ".join(f"{run.setting} is {run.excess:.0e} above in {run.seconds:.3f} s" for run in tried)
            print(f"  {title}: {steps}", file=sys.stderr)

    problem = described(case, task), f"{figure(100 * np.mean(reference[-1].coef != 0), 2)}%"
    own_cell = figure(own.seconds) if own.is_accurate else f"never within {ACCURACY:g}"
    if not outcomes:
        print_row(*problem, "", "", own_cell, "")
        return None
    peer = min(outcomes, key=lambda outcome: (outcome.verdict not in ("accurate", "over"), outcome.seconds))
    over = "over " * (peer.verdict == "over")
    excuses = {"inaccurate": f"never within {ACCURACY:g}", "unknown": "no run ended; raise --cap", "failed": "failed"}
    ratio = peer.seconds / own.seconds if own.is_accurate and peer.verdict not in excuses else None
    peer_cell = excuses.get(peer.verdict) or over + figure(peer.seconds)
    print_row(*problem, peer.title, peer_cell, own_cell, over + figure(ratio, 2) if ratio else "")
    return (ratio, bool(over)) if ratio else None


def print_table(cases: dict[str, Case], options: argparse.Namespace) -> bool:
    """Whether every row has its ratio."""
    print_head("Problem", "Non-zero", "Peer", "Peer, s", "sparsedsl, s", "Times as fast")
    rows, notes = {}, []
    for name, case in cases.items():
        stored = [load(options.data, case.data)] if case.data else []
        if None in stored:
            notes.append(left_out(name, case.data))
        else:
            rows[name] = compare(case, case.build(Simulation(options.seed, options.scale), *stored), options)
    if found := {name: row for name, row in rows.items() if row}:
        ratios, are_bounds = zip(*found.values(), strict=True)
        mean = "over " * any(are_bounds) + figure(geometric_mean(ratios), 2)
        slower = [name for name, (ratio, is_bound) in found.items() if ratio < 1 and not is_bound]
        notes.insert(
            0, f"The geometric mean of {len(ratios)} is {mean}. Slower than the peer: {', '.join(slower) or 'none'}."
        )
    print("", *notes, sep="\n")
    return options.alone or all(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"kinds, shapes, or any of {', '.join(CASES)}")
    add_data_option(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes; from 0.05 to 1")
    parser.add_argument("--cap", type=float, default=60.0, help="seconds for all of a peer's tries at one problem")
    add_interpreter_options(parser)
    parser.add_argument("--all-peers", action="store_true", help="try each peer of a case, and show the fastest")
    parser.add_argument("--alone", action="store_true", help="run no peer")
    parser.add_argument("--verbose", action="store_true", help="show every setting tried")
    options = parser.parse_args()
    if unknown := set(options.names) - {"kinds", "shapes", *CASES}:
        parser.error(f"There is no case {', '.join(sorted(unknown))}. --help lists them.")
    if not 0.05 <= options.scale <= 1 or not 0 < options.cap < 1e6:
        parser.error("--scale must be from 0.05 to 1, and --cap a positive number of seconds.")
    print_machine()
    print(f"Seed {options.seed}, scale {options.scale:g}, a cap of {options.cap:g} s.")
    is_complete = True
    for title, table in (("kinds", KINDS), ("shapes", SHAPES)):
        chosen = {name: case for name, case in table.items() if not options.names or {name, title} & {*options.names}}
        is_complete &= not chosen or print_table(chosen, options)
    sys.exit(0 if is_complete else "Some rows have no ratio.")


if __name__ == "__main__":
    main()
