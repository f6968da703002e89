"""Solving one compiled model at each level of a parameter."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.separation import warn_if_unattained
from ..compiler.blocks import independent_blocks
from ..compiler.compiled import Compiled, Instance
from ..form.form import Form
from ..kernels.threads import limit_threads
from ..language.expressions import Point
from ..language.scalars import Sweep
from ..losses.length import Length
from ..solvers import tuning
from ..solvers.monitor import Monitor, WarmStart
from ..solvers.path.answers import Answers, Stretch
from ..solvers.path.follower import blas_threads_for
from .concave_sequence import reweighted_sequence
from .fit import Fit
from .problem import Problem
from .proven import Proven
from .reductions.budget_path import BudgetPath, has_priced_path
from .reductions.compression import compressed, compression_pays
from .reductions.majorisation import MajorisedRoute
from .routes import AnyRoute, Options, Route, route_for
from .settings import Settings, solver_options


def solve_sequence(problem: Problem, sweep: Sweep, start: Any, options: Mapping[str, Any]) -> Iterator[Fit | Proven]:
    """The points in order, each started from the one before. `options` are those of a solve."""
    settings, started = Settings(progress=False, **options), time.perf_counter()
    if sweep.parameter in problem.compiled.model.data:
        for place in range(len(sweep)):
            yield (start := problem.solve(params=sweep[place], warm_start=start, progress=False, **options))
        return
    if problem.compiled.model.concave:
        is_plain = problem.solver_name == "auto" and all(
            options.get(own) is None for own in ("callback", "max_iter", "time_limit")
        )
        convex = solve_sequence(problem.unwrapped(), sweep, None, {**options, "callback": None})
        yield from reweighted_sequence(problem, sweep, start, settings, convex, is_plain)
        return
    for route, count in _routes_along(problem, sweep, settings):
        if isinstance(route, Proven):
            yield (start := route)
            continue
        start = start.fit(-1) if isinstance(start, Proven) else start
        while count:
            given, found = None if route.has_start else start, None
            if isinstance(route, StretchRoute) and route.is_followed and settings.callback is None:
                found = _proven(problem, route, given, settings, started)
            start = found or problem.solve_by(route, given, settings, started)
            yield start
            count, started = count - len(found or [start]), time.perf_counter()


def _proven(problem: Problem, route: "StretchRoute", given: Any, settings: Settings, started: float) -> Proven | None:
    monitor = settings.monitor(np.inf)
    with limit_threads(settings.threads), np.errstate(all="ignore"):
        answers = route.proven(problem.start_from(given, monitor), monitor, settings)
    if answers is None:
        return None
    tolerances = monitor.tol, route.least_atol if monitor.atol is None else monitor.atol
    seconds = (time.perf_counter() - started) / len(answers.gaps)
    return Proven(problem, route.sweep, answers, route.name, tolerances, seconds)


def _along_a_bound(problem: Problem, sweep: Sweep, settings: Settings) -> Iterator[tuple[AnyRoute | Proven, int]]:
    """The points that paths in a budget's price have solved, and a route for each of the others."""
    compiled, started, answers, place = problem.compiled, time.perf_counter(), None, 0
    route, monitor = route_for(compiled, sweep[0], problem.solver_name), settings.monitor(np.inf)
    is_plain = isinstance(route, Route) and route.name == "coordinate" and settings.callback is None and len(sweep) > 2
    if isinstance(route, Route) and is_plain and has_priced_path(route.instance, sweep):
        solver_options(route.solver, settings.options)
        (budget,), deadline = compiled.budgets.values(), started + settings.time_limit
        with limit_threads(settings.threads), blas_threads_for(route.form), np.errstate(all="ignore"):
            search = BudgetPath(route.instance, monitor, lambda: time.perf_counter() >= deadline)
            answers = search.solve(sweep.of(budget.bound), route.start({}, monitor))
    seconds = (time.perf_counter() - started) / len(sweep)
    while place < len(sweep):
        if answers and (own := answers.solved_from(place)):
            yield Proven(problem, sweep, own, route.name, monitor.tolerances, seconds), len(own.gaps)
            place = own.stop
        else:
            yield route_for(compiled, sweep[place], problem.solver_name) if place else route, 1
            place += 1


def _routes_along(problem: Problem, sweep: Sweep, settings: Settings) -> Iterator[tuple[AnyRoute | Proven, int]]:
    """Each with the number of points that it solves."""
    compiled, asked, places = problem.compiled, problem.solver_name, range(len(sweep))
    if compiled.model.nonconvex:
        route = None
        for place in places:
            yield (route := MajorisedRoute(compiled, sweep[place], partial(route_for, asked=asked), route)), 1
    elif compiled.budgets:
        yield from _along_a_bound(problem, sweep, settings)
    elif compiled.limits or _has_length(compiled) or (asked == "auto" and independent_blocks(compiled)):
        yield from ((route_for(compiled, sweep[place], asked), 1) for place in places)
    else:
        yield from ((StretchRoute(compiled, stretch, asked), len(stretch)) for stretch in compiled.stretches(sweep))


def _has_length(compiled: Compiled) -> bool:
    return any(isinstance(uses[0].function, Length) for uses in compiled.losses)


class StretchRoute(Route):
    """For levels of one structure. `solve_path` proves as many as it can, and `run` solves the next one."""

    def __init__(self, compiled: Compiled, sweep: Sweep, asked: str) -> None:
        super().__init__(compiled, sweep[0], asked)
        self.sweep, self.place, self.warm, self.base = sweep, 0, WarmStart(), self.form
        self.least_atol = self.distortion = 0.0
        self._x: Array | None = None
        self._batches: Iterator[Answers] | None = None
        self._batch: Answers | None = None
        self.is_followed, self._late = True, set[int]()

    def start(self, given: Point, monitor: Monitor) -> Array:
        if self._x is None:
            self._x, self.least_atol = super().start(given, monitor), monitor.least_atol
            self._compress(monitor.tol)
        monitor.least_atol, monitor.distortion = self.least_atol, self.distortion
        monitor.trusts_start &= not self.place
        return self._x

    def _compress(self, tol: float) -> None:
        if (
            self.asked == "auto"
            and self.name not in ("cvxpy", "workers")
            and not self.form.is_tilted
            and compression_pays(self.form, len(self.sweep))
        ):
            with blas_threads_for(self.form):
                form, distortion = compressed(self.form)
            if distortion < min(tol / 30, 1e-8):
                self.base, self.distortion = form, distortion

    def proven(self, given: Point, monitor: Monitor, settings: Settings) -> Answers | None:
        """As many of the next points as are solved already, or by one more batch."""
        if self._batches is None:
            self._batches = self._follow(given, monitor, settings)
        if self._batch is None or self.place == self._batch.stop:
            with blas_threads_for(self.base):
                self._batch = next(self._batches, None)
        self.is_followed = self._batch is not None
        if self._batch is None or (answers := self._batch.solved_from(self.place)) is None:
            return None
        self.place, self._x, self.has_start = answers.stop, answers.point(-1), True
        if self.place == len(self.sweep):
            warn_if_unattained(self.form, self._x)
        return answers._replace(gaps=answers.gaps + 3 * self.distortion * answers.objectives)

    def _follow(self, given: Point, monitor: Monitor, settings: Settings) -> Iterator[Answers]:
        solver_options(self.solver, settings.options)
        x, multiples = self.start(given, monitor), self.compiled.merged.multiples(self.sweep)
        if multiples is None or not self.free_columns.are_clear:
            return iter(())
        # The closures must not name self: a cycle would keep the columns alive until the collector runs.
        spent, latest, late = np.zeros(len(self.sweep)), time.perf_counter(), self._late

        def is_late(point: int, *_: float) -> bool:
            nonlocal latest
            before, latest = latest, time.perf_counter()
            spent[point] += latest - before
            if spent[point] >= settings.time_limit:
                late.add(point)
            return point in late

        def timed(batches: Iterator[Answers]) -> Iterator[Answers]:
            nonlocal latest
            for answers in batches:
                yield answers
                latest = time.perf_counter()

        form_at = partial(_form_at, self.compiled, self.sweep, self.base)
        limits = monitor.tolerances, monitor.tol, monitor.steps_left, monitor.trusts_start
        work = min(tuning.STEP_WORK, 1e8 * settings.time_limit)
        stretch = Stretch(self.base, multiples, self.sweep.levels, form_at, *limits, is_late, work)
        return timed(self.solver.solve_path(stretch, x))

    def run(self, given: Point, monitor: Monitor, options: Options) -> None:
        self.start(given, monitor)
        monitor.warm, self.values = self.warm, self.sweep[self.place]
        form = _form_at(self.compiled, self.sweep, self.base, self.place)
        self.instance = Instance(self.compiled, self.values, form)
        if self._batch is not None:
            number = self.place - self._batch.first
            self._x, monitor.iterations = self._batch.point(number), int(self._batch.iterations[number])
            monitor.deadline = -np.inf if self.place in self._late else monitor.deadline
        super().run(given, monitor, options)
        self.place, self._x, self.has_start = self.place + 1, monitor.best.x, True

    def _run_solver(self, form: Form, x: Array, monitor: Monitor, options: Options) -> None:
        if self._batch is None:
            self.solver.run(form, x, monitor, **options)
        else:
            self.solver.finish(form, x, self._batch.duals[self.place - self._batch.first], monitor)


def _form_at(compiled: Compiled, sweep: Sweep, base: Form, place: int) -> Form:
    return compiled.form_like(sweep[place], sweep[0], base) if place else base
