"""The warnings and errors of many solves: each given once, with the folds that it came from."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ..errors import ConvergenceWarning, ModelError, SolveError, diverted, some, warn

UNFINISHED = ("max_iter", "time_limit", "stalled", "interrupted")

_place: ContextVar[int | None] = ContextVar("place", default=None)


class WarningOnce:
    """Holds back our warnings from this thread and its jobs, and gives each once at the end.

    `summaries` stand in for the solves' own warnings that they stopped early. `places` has the folds or resamples
    of each warning, and None for the whole data. ConvergenceWarnings from `excused` ones have been explained already.
    """

    def __init__(self, unit: str = "fold") -> None:
        self.unit = unit
        self.summaries: list[str] = []
        self.excused: set[int] = set()
        self.places: dict[tuple[type[Warning], str], set[Any]] = {}

    def __enter__(self) -> "WarningOnce":
        self._diversion = diverted(self._note)
        self._diversion.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._diversion.__exit__(None, None, None)
        if error[0] is None:
            self._give()

    def _note(self, message: str, category: type[Warning]) -> None:
        self.places.setdefault((category, message), set()).add(_place.get())

    def _give(self) -> None:
        doubts = list(self.summaries)
        for (category, message), places in self.places.items():
            is_doubt = issubclass(category, ConvergenceWarning)
            places = places - self.excused if is_doubt else places
            if not places or (is_doubt and any(f"stopped ({status}) after" in message for status in UNFINISHED)):
                continue
            message = message if None in places else f"In {self.unit} {some(sorted(places))}: {message}"
            if is_doubt:
                doubts.append(message)
            else:
                warn(message, category)
        if doubts:
            warn(" ".join(doubts), ConvergenceWarning)


@contextlib.contextmanager
def located(unit: str, number: int) -> Iterator[None]:
    """Errors and warnings from inside name this fold or resample."""
    token = _place.set(number)
    try:
        yield
    except (ModelError, SolveError) as error:
        raise type(error)(f"In {unit} {number}: {error}") from error
    finally:
        _place.reset(token)


def unfinished(statuses: Sequence[str], total: int, where: str) -> str:
    return (
        f"{len(statuses):,} of {total:,} fits stopped early ({', '.join(sorted(set(statuses)))}): {where}. "
        "Raise max_iter or time_limit, or loosen tol."
    )
