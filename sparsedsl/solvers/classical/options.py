"""Checks of the classical solvers' own options."""

from typing import Any

import numpy as np

from ...errors import ModelError
from ...storage.reading import as_number


def positive_or_none(name: str, value: Any) -> float | None:
    number = as_number(value)
    if value is not None and (number is None or not 0 < number < np.inf):
        raise ModelError(f"{name} must be a positive, finite number, or None to have it chosen, not {value!r}.")
    return number


def count_or_none(name: str, value: Any) -> int | None:
    number = as_number(value)
    if value is not None and (number is None or not (number >= 1 and number.is_integer())):
        raise ModelError(f"{name} must be a whole number of at least 1, or None to have it chosen, not {value!r}.")
    return None if number is None else int(number)


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed must be a non-negative integer, a NumPy Generator or None, not {seed!r}.") from None
