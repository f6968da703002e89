"""Running kernels on several cores.

Kernels release the GIL and run on a thread pool. numba's own `parallel=True` can hang after a fork and abort
under Python threads.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import Any

import numba

_limit: ContextVar[int] = ContextVar("thread_limit", default=numba.config.NUMBA_NUM_THREADS)
is_blas_serial: ContextVar[bool] = ContextVar("is_blas_serial", default=False)
_blas_lock = threading.Lock()
_blas_settings: list[dict[Any, int]] = []  # for each limit in force, what it found in the libraries that it lowered
# Waking a thread costs about as much as this many multiply-adds.
_WORK_PER_THREAD = 150_000


def thread_count(work: float) -> int:
    """How many threads to use for about this many multiply-adds."""
    return max(1, min(_limit.get(), int(work / _WORK_PER_THREAD)))


def in_parallel(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return `function(*arguments)` for each of the calls. The first runs on this thread.

    The others share its context, and so NumPy's error state.
    """
    pending = [_pool(os.getpid()).submit(copy_context().run, function, *arguments) for arguments in calls[1:]]
    return [function(*calls[0]), *(future.result() for future in pending)]


def in_turns(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> None:
    """Each thread takes the next call when it is free, so one that shares a core with BLAS's holds up no other."""
    waiting = iter(calls)

    def work() -> None:
        for arguments in waiting:
            function(*arguments)

    in_parallel(work, [()] * min(len(calls), _limit.get()))


def summed(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Any:
    """The sum of the results, in order. BLAS gets one thread a call: it shares a tall, thin product out poorly."""
    waiting, threads, total = iter(calls), _limit.get(), 0
    with limit_threads(1):
        while batch := list(islice(waiting, threads)):
            total = sum(in_parallel(function, batch), total)
    return total


@contextlib.contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Hold kernels and BLAS to at most `count` threads. A BLAS that has fewer keeps them, and None changes nothing."""
    if count is None:
        yield
        return
    with _blas_limit(count), _setting(_limit, count):
        yield


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, and leave the cores to the kernels' pool.

    NumPy and SciPy each bring a BLAS whose idle threads spin, so work that uses both in turn waits for a core.
    """
    with contextlib.nullcontext() if is_blas_serial.get() else _blas_limit(1), _setting(is_blas_serial, True):
        yield


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def _blas_limit(count: int) -> Iterator[None]:
    libraries = _blas().lib_controllers
    with _blas_lock:
        found = {library: threads for library in libraries if (threads := library.num_threads) > count}
        _set_blas(dict.fromkeys(found, count))
        _blas_settings.append(found)
    try:
        yield
    finally:
        with _blas_lock:  # the latest, whoever set it: solves on several threads end in any order
            _set_blas(_blas_settings.pop())


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(thread_name_prefix="sparsedsl")


def _set_blas(settings: dict[Any, int]) -> None:
    if not settings:
        return
    # threadpoolctl ignores all threads but the first that set OpenBLAS, until that one leaves a `with` block.
    with _no_libraries().limit():
        for library, threads in settings.items():
            library.set_num_threads(threads)


@functools.cache
def _no_libraries() -> Any:
    return _blas().select(filepath=[])


def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # it brings a BLAS of its own, which a solve would load when it is too late

    return _loaded_blas(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _loaded_blas(modules: int) -> Any:
    """The search takes milliseconds, so it is made again only after an import, which is how libraries arrive."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
