"""What the library raises and warns with."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import Any

import numpy as np


class ModelError(ValueError):
    """A mistake in a model or its data. It is raised before any solving."""


class SolveError(RuntimeError):
    """A model has no solution: it is infeasible or unbounded."""


class Unbounded(SolveError):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message or "The model is unbounded: its objective falls without end. Add a penalty or a constraint."
        )


class ConvergenceWarning(UserWarning):
    """A solve stopped before it proved its point optimal, or the model has no minimiser."""


Listener = Callable[[str, type[Warning]], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that called into the package, unless the warning is `diverted`."""
    if (listener := _listener.get()) is not None:
        listener(message, category)
        return
    package, frame, level = os.path.dirname(__file__) + os.sep, inspect.currentframe(), 1
    while frame and frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def diverted(listener: Listener) -> Iterator[None]:
    """`warn` calls the listener instead, in this context and its copies. Warning filters would hold for all threads."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of an optional package, which may be missing or too old."""
    try:
        yield
    except ImportError as error:
        remedy = f"Install sparsedsl's `{extra}` extra: in a clone, pip install '.[{extra}]'."
        raise type(error)(f"{error}. {remedy}", name=error.name) from error


def plain(value: Any) -> Any:
    """The Python value of a NumPy scalar, which prints and pickles without NumPy's wrapper."""
    return value.item() if isinstance(value, np.generic) else value


def some(values: Iterable[Any], limit: int = 5) -> str:
    """The first few values, for a message."""
    shown = [repr(plain(value)) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def counted(count: Any, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def check_version(stored: Any, version: int, latest: int) -> None:
    """Of the state that an object is being unpickled from."""
    if version > latest:
        raise ModelError(
            f"This {type(stored).__name__} was stored by a later release of sparsedsl. Upgrade to open it."
        )
