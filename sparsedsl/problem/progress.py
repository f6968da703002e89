"""Progress lines for long work."""

import functools
import threading
import time
from typing import Any

_QUIET_SECONDS = 2.0


@functools.cache
def _bar_class() -> Any:
    """tqdm's own starts a thread that never ends, and its lock fixes multiprocessing's start method."""
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    return Bar


class ProgressLine:
    """`wanted=None` shows it once the work is long, and only in a terminal or a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self.wanted = wanted
        self.bar: Any = None

    def show(self, record: dict[str, Any]) -> None:
        if self._is_shown(record["seconds"], desc="solving"):
            self.bar.set_postfix(objective=record["objective"], gap=record["gap"], refresh=False)
            self.bar.update(record["iterations"] - self.bar.n)

    def _is_shown(self, seconds: float, **look: Any) -> bool:
        if self.bar is None and (self.wanted or (self.wanted is None and seconds > _QUIET_SECONDS)):
            self.bar = _bar_class()(disable=False if self.wanted else None, leave=bool(self.wanted), miniters=1, **look)
        return self.bar is not None

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


class FitCounter(ProgressLine):
    """Counts the fits that any number of threads finish."""

    def __init__(self, wanted: bool | None, title: str, total: int) -> None:
        super().__init__(wanted)
        self.title, self.total, self.done = title, total, 0
        self.started, self.lock = time.perf_counter(), threading.Lock()

    def count(self, fits: int = 1) -> None:
        with self.lock:
            seconds = time.perf_counter() - self.started
            if self._is_shown(seconds, desc=self.title, total=self.total, initial=self.done, unit="fit"):
                self.bar.update(fits)
            self.done += fits
