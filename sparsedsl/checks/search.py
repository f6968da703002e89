"""Looking for inputs that break a law, and making them simple enough to check by hand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, diverted

Case = dict[str, Any]
# Given a case's entries by keyword, a law returns None, or what is wrong and the figures that show it.
Law = Callable[..., tuple[str, Case] | None]

_MOST_TRIES = 400


def uphold(law: Law, cases: Iterable[Case], context: Case) -> None:
    """Raise an AssertionError at the first case that breaks the law. `context` is shown with it."""
    for case in cases:
        if (broken := _outcome(law, case)) is not None:
            case, (verdict, figures) = _shrunk(law, case, broken)
            lines = [f"    {name} = {shown(value)}" for name, value in (context | case | figures).items()]
            raise AssertionError("\n".join([verdict, *lines]))


def _outcome(law: Law, case: Case) -> tuple[str, Case] | None:
    try:
        with np.errstate(all="ignore"), diverted(lambda *_: None):
            return law(**case)
    except ModelError as error:
        return str(error), {}


def _shrunk(law: Law, case: Case, broken: tuple[str, Case]) -> tuple[Case, tuple[str, Case]]:
    """Keep each simplification under which the law fails in the same way."""
    tries, before = 0, None
    while before is not case:
        before = case
        for name in case:
            while tries < _MOST_TRIES:
                for value in _simpler(case[name]):
                    tries += 1
                    if (found := _outcome(law, case | {name: value})) is not None and found[0] == broken[0]:
                        case, broken = case | {name: value}, found
                        break
                    if tries >= _MOST_TRIES:
                        break
                else:
                    break
    return case, broken


def _simpler(value: Array | float) -> Iterator[Any]:
    """Boldest first. A number is a step or a factor, and stays positive."""
    if not isinstance(value, np.ndarray):
        for simple in (1.0, 2.0, 0.5, *(float(_rounded(np.array(value), digits)) for digits in (1, 2, 3))):
            if simple == value:
                return
            yield simple
        return
    used = np.flatnonzero(value)
    count = 1
    while len(used) and count < 2 * len(used):
        for part in np.array_split(used, min(count, len(used))):
            yield np.where(np.isin(np.arange(value.size), part).reshape(value.shape), 0.0, value)
        count *= 2
    if np.abs(value).max() > 5:
        yield from (value / 10, value / 2)
    for digits in (0, 1, 2, 3, 4):
        if np.array_equal(rounded := _rounded(value, digits) if digits else np.round(value), value):
            return
        yield rounded


def _rounded(value: Array, digits: int) -> Array:
    return np.array([float(f"{number:.{digits}g}") for number in value.flat]).reshape(value.shape)


def shown(value: Any) -> str:
    if not np.ndim(value):
        return f"{float(value) + 0.0:.10g}"
    value = value + 0.0
    if value.size > 24 and np.count_nonzero(value) <= 8:
        entries = [f"{place.tolist()}: {value[tuple(place)]:.6g}" for place in np.argwhere(value)]
        return f"zeros of shape {value.shape}" + (", but for " + ", ".join(entries)) * bool(entries)
    text = np.array2string(value, 10**6, separator=", ", formatter={"all": "{:.6g}".format})
    return text.replace("\n", "")
