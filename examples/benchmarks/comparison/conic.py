"""A cvxpy model under each of cvxpy's solvers, in a process that can be stopped."""

import multiprocessing
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

SETTINGS = {"CLARABEL": {}, "SCS": {"eps_abs": 1e-6, "eps_rel": 1e-6}, "OSQP": {"eps_abs": 1e-6, "eps_rel": 1e-6}}


@dataclass
class Run:
    """The objective is that of the point returned, and `miss` is the most by which it misses a constraint."""

    solver: str
    seconds: float
    objective: float
    miss: float


def _solve(build: Callable[[], Any], solver: str, pipe: Any) -> None:
    warnings.simplefilter("ignore")
    started, problem = time.perf_counter(), build()
    try:
        problem.solve(solver, **SETTINGS[solver])
    except cp.SolverError:
        return
    seconds = time.perf_counter() - started
    if problem.status in cp.settings.SOLUTION_PRESENT:
        miss = max((np.max(own.violation()) for own in problem.constraints), default=0.0)
        pipe.send(Run(solver, seconds, float(problem.objective.value), float(miss)))


def run(build: Callable[[], Any], solver: str, cap: float) -> Run | None:
    """None if it fails, or takes more than `cap` seconds."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=_solve, args=(build, solver, theirs))).start()
    process.join(cap)
    process.kill()
    return ours.recv() if ours.poll() else None
