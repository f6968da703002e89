"""Checks of the options of a solve."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ModelError, some
from ..options import checked_threads, count_or_none, non_negative
from ..solvers.base import Solver
from ..solvers.monitor import DEFAULT_MAX_ITER, Monitor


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
        self.max_iter = count_or_none("max_iter", max_iter) or DEFAULT_MAX_ITER
        self.has_default_limit = max_iter is None
        self.time_limit = np.inf if time_limit is None else non_negative("time_limit", time_limit)
        if callback is not None and not callable(callback):
            raise ModelError(f"callback must be a function that takes a Fit, not {callback!r}.")
        self.threads = checked_threads(n_threads)
        self.progress, self.callback, self.options = progress, callback, options

    def monitor(self, started: float) -> Monitor:
        deadline = started + self.time_limit
        return Monitor(self.tol, self.atol, self.max_iter, deadline, has_default_limit=self.has_default_limit)


def solver_options(solver: Solver, given: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in given if name not in solver.defaults]:
        known = some(solver.defaults) or "none"
        raise ModelError(f"Unknown option {some(unknown)}. The {solver.name} solver's own options are: {known}.")
    return solver.defaults | dict(given)
