"""Checks of the numbers and choices that users pass as options."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import ModelError, some


def as_number(value: Any) -> float | None:
    """The value of a real scalar of any type, or None for anything else."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    return float(value) if isinstance(value, numbers.Real | np.bool_) else None


def is_position(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def checked_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if np.ndim(value) or value not in choices:
        raise ModelError(f"{name} must be one of {some(choices)}, not {value!r}.")
    return value


def non_negative(name: str, value: Any) -> float:
    number = as_number(value)
    if number is None or not number >= 0:
        raise ModelError(f"{name} must be a non-negative number, not {value!r}.")
    return number


def finite_non_negative(name: str, value: Any) -> float:
    number = as_number(value)
    if number is None or not 0 <= number < np.inf:
        raise ModelError(f"{name} must be a non-negative, finite number, not {value!r}.")
    return number


def positive(name: str, value: Any, alternative: str = "") -> float:
    number = as_number(value)
    if number is None or not 0 < number < np.inf:
        raise ModelError(f"{name} must be a positive, finite number{alternative}, not {value!r}.")
    return number


def positive_count(name: str, value: Any, alternative: str = "") -> int:
    number = as_number(value)
    if number is None or not (number >= 1 and number.is_integer()):
        raise ModelError(f"{name} must be a whole number of at least 1{alternative}, not {value!r}.")
    return int(number)


def positive_or_none(name: str, value: Any) -> float | None:
    return None if value is None else positive(name, value, ", or None to have it chosen")


def count_or_none(name: str, value: Any) -> int | None:
    return None if value is None else positive_count(name, value, ", or None to have it chosen")


def checked_threads(n_threads: Any) -> int | None:
    return count_or_none("n_threads", n_threads)


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(
            f"seed must be a non-negative whole number, a NumPy Generator or None, not {seed!r}."
        ) from None
