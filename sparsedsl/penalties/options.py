"""Checks of the options that several penalties share."""

from typing import Any

from ..options import checked_choice


def checked_axis(axis: Any) -> int:
    return int(checked_choice("axis (0 for features, 1 for outputs)", axis, (0, 1)))
