"""Running kernels on several cores.

Kernels release the GIL and run on a thread pool. numba's own `parallel=True` can hang after a fork and abort
under Python threads.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import numba

_limit: ContextVar[int] = ContextVar("thread_limit", default=numba.config.NUMBA_NUM_THREADS)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
# Waking a thread costs about as much as this many multiply-adds.
_WORK_PER_THREAD = 150_000


def thread_count(work: float) -> int:
    """How many threads to use for about this many multiply-adds."""
    return max(1, min(_limit.get(), int(work / _WORK_PER_THREAD)))


def in_parallel(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return `function(*arguments)` for each of the calls. The first runs on this thread."""
    pending = [_pool(os.getpid()).submit(function, *arguments) for arguments in calls[1:]]
    return [function(*calls[0]), *(future.result() for future in pending)]


@contextlib.contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Hold kernels and BLAS to `count` threads; None changes nothing."""
    if count is None:
        yield
        return
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=count))
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)
        with _blas_lock:  # the latest, whoever set it: solves on several threads end in any order
            _blas_limits.pop().restore_original_limits()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(thread_name_prefix="sparsedsl")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
