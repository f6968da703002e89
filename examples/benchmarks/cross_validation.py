"""Ten-fold cross-validation over 100 levels on real data, beside cv.glmnet and adelie's cv_grpnet.

Each package gets its loosest tolerance at which its path on all the rows is within 1e-6, relative, of the optimum at
every level. cv.glmnet needs `Rscript` with glmnet, and has no groups. adelie's does not refit on all the rows.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from harness.interpreters import add_interpreter_options
from harness.measure import timed
from harness.report import figure, print_head, print_machine, print_row
from harness.search import ACCURACY, decades, worst_excess
from harness.stored_data import add_data_option, left_out, load

import sparsedsl as sd

LAM, FOLDS, POINTS = sd.Parameter("lam"), 10, 100
# For each data set: its X, its family, and whether it has groups.
CASES = {
    "diabetes": ("X2", "gaussian", False),
    "riboflavin": ("X", "gaussian", False),
    "p53_pathways": ("X", "binomial", False),
    "birthwt": ("X", "gaussian", True),
    "bardet": ("X", "gaussian", True),
    "colon": ("X", "binomial", True),
}


class Case:
    def __init__(self, arrays: dict[str, np.ndarray], key: str, family: str, has_groups: bool) -> None:
        labels = arrays["groups"] if has_groups else np.arange(arrays[key].shape[1])
        X, y = arrays[key][:, np.argsort(labels, kind="stable")].astype(float), arrays["y"]
        self.X, self.labels = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), np.sort(labels)
        self.y = 1.0 * (y == y.max()) if family == "binomial" else (y - y.mean()) / y.std()
        self.family, self.starts = family, np.unique(self.labels, return_index=True)[1]
        self.groups = np.split(np.arange(len(labels)), self.starts[1:]) if has_groups else None
        ratio = 1e-3 if family == "gaussian" and len(y) > len(labels) else 1e-2
        self.levels = sd.lambda_max(self.model(), LAM) * np.geomspace(1, ratio, POINTS)
        self.best = self.objectives(self.path(1e-10))

    def model(self) -> Any:
        loss = (sd.LogisticLoss if self.family == "binomial" else sd.SquaredLoss)(self.X, self.y)
        return loss + LAM * (sd.L1() if self.groups is None else sd.GroupNorm(self.groups))

    def path(self, tol: float) -> np.ndarray:
        """A row a level, with the intercept first."""
        fits = sd.path(self.model(), LAM, values=self.levels, tol=tol)
        return np.array([np.r_[fit.intercept, fit.coef] for fit in fits])

    def objectives(self, path: np.ndarray) -> np.ndarray:
        z = path[:, :1] + path[:, 1:] @ self.X.T
        losses = np.logaddexp(0, z) - self.y * z if self.family == "binomial" else (z - self.y) ** 2 / 2
        norms = np.sqrt(np.add.reduceat(path[:, 1:] ** 2, self.starts, axis=1))
        return losses.mean(axis=1) + self.levels * norms.sum(axis=1)

    def is_accurate(self, path: np.ndarray) -> bool:
        return len(path) == POINTS and worst_excess(self.objectives(path), self.best) <= ACCURACY


def our_seconds(case: Case, tol: float, **options: int) -> float:
    return timed(lambda: sd.cross_validate(case.model(), LAM, values=case.levels, cv=FOLDS, tol=tol, **options), 5)[0]


def peer_seconds(case: Case, command: list[str]) -> float:
    """The worker reads a line with a tolerance and what to do, and answers with one that has the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "X", "y", "levels", "starts":
            getattr(case, name).astype(float).ravel("F").tofile(Path(folder, name))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, folder, case.family], text=True, **pipes) as worker:

            def ask(tol: float, job: str) -> float:
                print(tol, job, file=worker.stdin, flush=True)
                return float(worker.stdout.readline())

            for tol in decades(5, 16):
                ask(tol, "path")
                if case.is_accurate(np.fromfile(Path(folder, "path")).reshape(-1, 1 + case.X.shape[1])):
                    first = ask(tol, "folds")
                    return min([first, *(ask(tol, "folds") for _ in range(2 * (first < 1)))])
    return np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser, required=True)
    add_interpreter_options(parser)
    options, workers, ratios = parser.parse_args(), Path(__file__).parent / "comparison", []
    peers = {
        "cv.glmnet": ["Rscript", str(workers / "folds_glmnet.R")],
        "adelie": [options.numpy1_python or sys.executable, str(workers / "folds_adelie.py")],
    }
    print_machine()
    print_head("Data", "Model", "Peer", "Peer, ms", "sparsedsl, ms", "On one core, ms", "Times as fast")
    for name, description in CASES.items():
        if (arrays := load(options.data, name)) is None:
            print(left_out(name, name), file=sys.stderr)
            continue
        case = Case(arrays, *description)
        tol = next(tol for tol in decades(2, 9) if case.is_accurate(case.path(tol)))
        ours = our_seconds(case, tol), our_seconds(case, tol, n_jobs=1)
        times = {peer: peer_seconds(case, own) for peer, own in peers.items() if peer == "adelie" or not case.groups}
        peer = min(times, key=times.__getitem__)
        ratios.append(times[peer] / ours[0])
        model = ("logistic " * (case.family == "binomial") + "group " * bool(case.groups) + "lasso").capitalize()
        data = "{}, {:,} x {:,}".format(name, *case.X.shape)
        print_row(data, model, peer, *(figure(1e3 * own) for own in (times[peer], *ours)), figure(ratios[-1], 2))
    print(f"\nThe geometric mean is {figure(geometric_mean(ratios), 2)}.")


if __name__ == "__main__":
    main()
