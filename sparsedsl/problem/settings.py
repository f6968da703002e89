"""Checks of the options of a solve."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ModelError, some
from ..solvers.base import Solver
from ..solvers.monitor import DEFAULT_MAX_ITER, Monitor
from ..storage.reading import as_number


class Settings:
    """The checked options of `solve`. Those that are left are the solver's own."""

    def __init__(
        self,
        *,
        tol: float = 1e-6,
        atol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_threads: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        self.tol, self.atol = non_negative("tol", tol), None if atol is None else non_negative("atol", atol)
        self.max_iter = DEFAULT_MAX_ITER if max_iter is None else positive_count("max_iter", max_iter)
        self.has_default_limit = max_iter is None
        self.time_limit = np.inf if time_limit is None else non_negative("time_limit", time_limit)
        if callback is not None and not callable(callback):
            raise ModelError(f"callback must be a function that takes a Fit, not {callback!r}.")
        self.threads = checked_threads(n_threads)
        self.progress, self.callback, self.options = progress, callback, options

    def monitor(self, started: float) -> Monitor:
        deadline = started + self.time_limit
        return Monitor(self.tol, self.atol, self.max_iter, deadline, has_default_limit=self.has_default_limit)


def checked_threads(n_threads: Any) -> int | None:
    return None if n_threads is None else positive_count("n_threads", n_threads)


def non_negative(name: str, value: Any) -> float:
    number = as_number(value)
    if number is None or not number >= 0:
        raise ModelError(f"{name} must be a non-negative number, not {value!r}.")
    return number


def positive_count(name: str, value: Any) -> int:
    number = as_number(value)
    if number is None or not (number >= 1 and number.is_integer()):
        raise ModelError(f"{name} must be a whole number of at least 1, or None, not {value!r}.")
    return int(number)


def solver_options(solver: Solver, given: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in given if name not in solver.defaults]:
        known = some(solver.defaults) or "none"
        raise ModelError(f"Unknown option {some(unknown)}. The {solver.name} solver's own options are: {known}.")
    return solver.defaults | dict(given)
