"""Solving one compiled model at a sequence of parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..language.scalars import Values
from ..problem.fit import Fit
from ..problem.problem import Problem


def solve_sequence(
    problem: Problem, sequence: Iterable[Values], start: Any, options: Mapping[str, Any]
) -> Iterator[Fit]:
    """One fit for each set of values, each started from the one before. `options` are those of a solve."""
    for values in sequence:
        fit = problem.solve(params=values, warm_start=start, progress=False, **options)
        start = fit._solved("A path").point  # a Fit as the start would have its plan written out
        yield fit
