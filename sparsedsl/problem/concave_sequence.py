"""Solving a model with concave penalties at each level of a parameter."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..certificate.separation import warn_if_unattained
from ..compiler.reweighting import Reweighting
from ..kernels.concave import GAP, OBJECTIVE, ROUNDS
from ..kernels.threads import limit_threads, serial_blas
from ..language.scalars import Sweep
from ..solvers.path.answers import Answers
from .fit import Fit
from .problem import Problem
from .proven import Proven, count_of
from .reductions.concave_path import ConcavePath
from .reductions.reweighted import ReweightedRoute
from .routes import route_for
from .settings import Settings


def reweighted_sequence(
    problem: Problem, sweep: Sweep, start: Any, settings: Settings, convex: Iterator[Fit | Proven], is_plain: bool
) -> Iterator[Fit | Proven]:
    """Each point starts from the last, or from the unwrapped model's `convex` path where that is better.

    A kernel may take the steps if the solve `is_plain`, with no solver, callback or limit asked for.
    """
    compiled, route, place, convex_route = problem.compiled, None, 0, partial(route_for, asked=problem.solver_name)
    path = ConcavePath.of(compiled, sweep) if is_plain else None
    if path and start is not None:
        path.restart(compiled.pack(problem.start_from(start, settings.monitor(np.inf))))
    for found in convex:
        stop = place + count_of(found)
        while place < stop:
            if path and (proven := _descended(problem, path, sweep, found, range(place, stop), settings)):
                yield proven
                place += len(proven)
            if place < stop:
                fit = found.fit(place - stop) if isinstance(found, Proven) else found
                solved = fit.origin_for("A path").point if fit.violation <= settings.tol else None
                route = ReweightedRoute(compiled, sweep[place], convex_route, solved, None if path else route)
                start = problem.solve_by(
                    route, compiled.point(path.point) if path else start, settings, time.perf_counter()
                )
                if path:
                    path.restart(compiled.pack(start.origin_for("A path").point))
                yield start
                place += 1


def _descended(
    problem: Problem, path: ConcavePath, sweep: Sweep, convex: Fit | Proven, places: range, settings: Settings
) -> Proven | None:
    """The leading points that the kernel proves stationary. `convex` ends with these places' unwrapped solutions."""
    started, points, reports, compiled = time.perf_counter(), [], [], problem.compiled
    with limit_threads(settings.threads), serial_blas(), np.errstate(all="ignore"):
        for place in places:
            rival = (
                convex.answers.point(place - places.stop)
                if isinstance(convex, Proven)
                else compiled.pack(convex.origin_for("A path").point)
            )
            report = path.advance(sweep[place], rival, settings.tol, settings.atol)
            if not report[GAP] < np.inf:
                break
            points.append(path.point)
            reports.append(report)
        if not points:
            return None
        if places.start + len(points) == len(sweep) and path.form.loss.has_asymptotes:
            reweighting = Reweighting(compiled)
            position, values = reweighting.at(compiled.point(points[-1])), sweep[len(sweep) - 1]
            last = reweighting.convex(position, reweighting.slopes(position, values), values)
            warn_if_unattained(last.form(values), points[-1])
    x, table, zeros = np.array(points), np.array(reports), np.zeros(len(points))
    rows, iterations = np.flatnonzero(x.any(axis=(0, 2))), table[:, ROUNDS].astype(np.int64)
    own = x[:, rows], table[:, OBJECTIVE], zeros + np.inf, zeros, iterations, zeros == 0, zeros, zeros[:, None][:, :0]
    tolerances = settings.tol, path.least_atol if settings.atol is None else settings.atol
    seconds = (time.perf_counter() - started) / len(points)
    return Proven(
        problem, sweep, Answers(places.start, x.shape[1], rows, *own), "coordinate", tolerances, seconds, "stationary"
    )
