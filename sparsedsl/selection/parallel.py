"""Running independent sequences of solves on threads that share the cores."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from ..compiler.layout import Layout
from ..errors import ModelError
from ..kernels.threads import limit_threads, thread_count
from ..options import is_position
from ..problem.progress import FitCounter

Job = Callable[[], Generator[Any, None, None]]

# In smaller models most time goes to Python itself, and threads only wait for each other.
_LEAST_SHARED = 2_000


def job_count(n_jobs: Any, n_threads: int | None, layout: Layout) -> int:
    """-1 is one job a core, -2 is one fewer, and so on. None is -1, unless the model is small.

    It is 1 too for X outside memory, where each job would spend the whole memory budget.
    """
    if n_jobs is None and (layout.design.residence or layout.design.entries * layout.shape[1] < _LEAST_SHARED):
        return 1
    cores, wanted = n_threads or thread_count(1e18), -1 if n_jobs is None else n_jobs
    if not is_position(wanted) or wanted == 0:
        raise ModelError(f"n_jobs must be a positive whole number, or None or -1 for every core, not {n_jobs!r}.")
    return min(wanted, n_threads or wanted) if wanted > 0 else max(1, cores + 1 + wanted)


def run_jobs(
    jobs: Sequence[Job],
    workers: int,
    n_threads: int | None,
    counter: FitCounter,
    size: Callable[[Any], int] = lambda item: 1,
) -> list[list[Any]]:
    """What each job yields. `size` says how many fits an item stands for."""
    workers, abandoned = min(workers, len(jobs)), threading.Event()

    def drain(job: Job) -> list[Any]:
        items = []
        with contextlib.closing(job()) as results:  # so that an abandoned job cleans up on its own thread
            for item in results:
                items.append(item)
                counter.count(size(item))
                if abandoned.is_set():
                    break
        return items

    if workers == 1:
        with limit_threads(n_threads), contextlib.closing(counter):
            return [drain(job) for job in jobs]
    pool = ThreadPoolExecutor(workers, "sparsedsl-fold")
    try:
        # BLAS's limit holds for the whole process, so it is set here, once. The kernels' travels with the context.
        with limit_threads(max(1, (n_threads or thread_count(1e18)) // workers)):
            futures = [pool.submit(contextvars.copy_context().run, drain, job) for job in jobs]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
    except Exception:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the solves under way
        counter.close()
