"""The search for a solver's quickest setting that is accurate enough. Every solver gets the same one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from .measure import timed

ACCURACY = 1e-6
REPEATS, REPEAT_SECONDS = 4, 1.5


@dataclass
class Run:
    setting: Any
    seconds: float
    excess: float  # the worst over the levels, relative to the best known objective

    @property
    def is_accurate(self) -> bool:
        return self.excess <= ACCURACY


def decades(first: int, last: int) -> list[float]:
    return [float(f"1e-{power}") for power in range(first, last + 1)]


def attempt(solve: Callable[[Any], Any], excess: Callable[[Any], float], setting: Any) -> Run:
    seconds, result = timed(lambda: solve(setting))
    return Run(setting, seconds, excess(result))


def worst_excess(objectives: np.ndarray, best: np.ndarray) -> float:
    return float(np.max(objectives / best - 1))


def loosest_accurate(run_at: Callable[[Any], Run], settings: Sequence[Any], start: Any = None) -> Run:
    """An accurate run whose next looser setting misses, or the tightest run if all miss."""
    run = cache(lambda place: run_at(settings[place]))
    place = 0 if start is None else int(np.abs(np.log(np.divide(settings, start))).argmin())
    while place > 0 and run(place).is_accurate:
        place -= 1
    while place < len(settings) - 1 and not run(place).is_accurate:
        place += 1
    return run(place)


def repeated(solve: Callable[[Any], Any], run: Run) -> Run:
    """With its best time of several, if it is quick."""
    if run.seconds > 2 * REPEAT_SECONDS:
        return run
    again, _ = timed(lambda: solve(run.setting), REPEATS, within=REPEAT_SECONDS)
    return replace(run, seconds=min(run.seconds, again))
