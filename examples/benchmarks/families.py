"""Lasso paths of 50 levels for Gamma, Tweedie and stratified start-stop Cox, beside glmnet, glum and adelie.

Each package gets its loosest tolerance at which every level is within 1e-6, relative, of the optimum. glmnet needs
`Rscript` with glmnet 5, statmod and survival. A peer is given up once a run that is still too rough has taken longer
than the best one so far, or a minute.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from harness.interpreters import add_interpreter_options
from harness.measure import timed
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, decades, worst_excess

import sparsedsl as sd

LAM, POINTS, POWER, PATIENCE = sd.Parameter("lam"), 50, 1.5, 60.0
SHAPES = (500, 50), (300, 2000), (20_000, 100), (5000, 1000)


class Case:
    """Neighbouring columns have the correlation 0.5, and ten of them matter."""

    def __init__(self, family: str, n: int, p: int, seed: int) -> None:
        rng, self.family = np.random.default_rng(seed), family
        X = rng.standard_normal((p, n))
        for j in range(1, p):
            X[j] = 0.5 * X[j - 1] + 0.75**0.5 * X[j]
        mean = np.exp(rng.normal(0, 0.25, 10) @ X[rng.choice(p, 10, replace=False)])
        self.data = {"X": X.T, "y": rng.gamma(2, mean / 2)}
        if family == "tweedie":
            self.data["y"] = rng.gamma(rng.poisson(mean**0.5), mean**0.5)
        elif family == "cox":  # in whole days, so that there are ties
            entry, wait, end = rng.integers(0, 365, n), rng.exponential(400 / mean), rng.uniform(0, 1000, n)
            self.data |= {"y": entry + np.ceil(np.minimum(wait, end)), "event": wait < end, "entry": entry}
            self.data["strata"] = rng.integers(0, 5, n)
        self.data["levels"] = sd.lambda_max(self.model(), LAM) * np.geomspace(1, 0.05 if n < p else 0.01, POINTS)
        self.best = self.objectives(self.rows(self.path(1e-10)))

    def loss(self) -> sd.Loss:
        data = self.data
        if self.family == "cox":
            return sd.CoxLoss(data["X"], data["y"], data["event"], entry=data["entry"], strata=data["strata"])
        return (
            sd.GammaLoss(data["X"], data["y"])
            if self.family == "gamma"
            else sd.TweedieLoss(data["X"], data["y"], power=POWER)
        )

    def model(self) -> Any:
        return self.loss() + LAM * sd.L1()

    def path(self, tol: float) -> sd.Path:
        return sd.path(self.model(), LAM, values=self.data["levels"], tol=tol)

    @staticmethod
    def rows(path: sd.Path) -> np.ndarray:
        return np.array([np.r_[fit.intercept, fit.coef] for fit in path])

    def objectives(self, rows: np.ndarray) -> np.ndarray:
        loss = self.loss()
        points = [{loss.coef: row[1:]} | ({} if loss.intercept is None else {loss.intercept: row[0]}) for row in rows]
        return np.array([sd.value(loss, point) for point in points]) + self.data["levels"] * np.abs(rows[:, 1:]).sum(
            axis=1
        )

    def is_accurate(self, rows: np.ndarray) -> bool:
        return (
            len(rows) == POINTS
            and np.isfinite(rows).all()
            and worst_excess(self.objectives(rows), self.best) <= ACCURACY
        )


def peer_seconds(case: Case, command: list[str], tolerances: list[float], patience: float) -> float:
    """The worker says when it is ready, then reads a tolerance a line and answers with the seconds."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as reader:
        for name, values in case.data.items():
            values.astype(float).ravel("F").tofile(Path(folder, name))
        with subprocess.Popen(
            [*command, folder, case.family], text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as worker:

            def ask(tol: float) -> float:
                print(tol, file=worker.stdin, flush=True)
                return float(reader.submit(worker.stdout.readline).result(patience + 1))

            try:
                worker.stdout.readline()
                for tol in tolerances:
                    first = ask(tol)
                    if case.is_accurate(np.fromfile(Path(folder, "path")).reshape(-1, 1 + case.data["X"].shape[1])):
                        return min([first, *(ask(tol) for _ in range(2 * (first < 1)))])
                    if first > patience:
                        break
            except TimeoutError:
                worker.kill()
    return np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_interpreter_options(parser)
    parser.add_argument("--seed", type=int, default=0)
    options, workers, ratios = parser.parse_args(), Path(__file__).parent / "comparison", []
    glmnet = ["Rscript", str(workers / "families_glmnet.R")], decades(6, 14)
    glum = [options.peer_python or sys.executable, str(workers / "families_peers.py")], decades(1, 9)
    adelie = [options.numpy1_python or sys.executable, str(workers / "families_peers.py")], decades(3, 14)
    print_machine()
    print_head("Family", "Shape", "Fastest peer", "Peer, ms", "sparsedsl, ms", "Times as fast")
    for family in "gamma", "tweedie", "cox":
        for n, p in SHAPES:
            case, times = Case(family, n, p, options.seed), {}
            tol = next(tol for tol in decades(1, 9) if case.is_accurate(case.rows(case.path(tol))))
            ours = timed(lambda: case.path(tol), 5, within=5)[0]  # noqa: B023
            for name, peer in (
                ({"adelie": adelie} if family == "cox" else {"glum": glum}) | {"glmnet": glmnet}
            ).items():
                times[name] = peer_seconds(case, *peer, min([PATIENCE, *times.values()]))
            best = min(times, key=times.__getitem__)
            ratios.append(min(times[best], PATIENCE) / ours)
            peer = figure(1e3 * times[best]) if times[best] < np.inf else f"over {PATIENCE:g} s"
            print_row(family.capitalize(), f"{n:,} x {p:,}", best, peer, figure(1e3 * ours), figure(ratios[-1], 2))
    print(f"\nThe geometric mean is {figure(geometric_mean(ratios), 2)}.")


if __name__ == "__main__":
    main()
