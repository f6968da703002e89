"""Checks of the options of a solve."""

from collections.abc import Mapping
from typing import Any

from ..errors import ModelError, some
from ..solvers.base import Solver
from ..storage.reading import as_number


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
