"""Checks of the options that several penalties share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ModelError, some


def checked_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if np.ndim(value) or value not in choices:
        raise ModelError(f"{name} must be one of {some(choices)}, not {value!r}.")
    return value


def checked_axis(axis: Any) -> int:
    return int(checked_choice("axis (0 for features, 1 for outputs)", axis, (0, 1)))
