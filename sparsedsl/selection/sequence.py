"""Solving one compiled model at a sequence of parameters."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..language.scalars import Values
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..problem.routes import routes_along
from ..problem.settings import Settings


def solve_sequence(
    problem: Problem, sequence: Iterable[Values], start: Any, options: Mapping[str, Any]
) -> Iterator[Fit]:
    """One fit for each set of values, each started from the one before. `options` are those of a solve."""
    settings, started = Settings(progress=False, **options), time.perf_counter()
    for route in routes_along(problem._compiled, sequence, problem._solver):
        start = problem._solve(route, None if route.has_start else start, settings, started)
        yield start
        started = time.perf_counter()
