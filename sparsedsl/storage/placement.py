"""Keeping each block's tasks on one worker.

Dask moves a task to an idle worker, and its block with it, so over many passes much of X would cross the network.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from threading import Event, Thread
from typing import Any

import dask

_SECONDS_BETWEEN_LOOKS = 1.0


def homes_of(client: Any, futures: Sequence[Any], keys: Sequence[Any], threads: Mapping[str, int]) -> list[str | None]:
    """A worker that holds each block, up to its share of them. The rest move, as they do to a worker that joins."""
    for future in futures:
        if not future.done():
            future.exception()  # it waits, and leaves an error to the pass
    holders = client.who_has(futures)
    room = Counter({worker: math.ceil(len(keys) * own / sum(threads.values())) for worker, own in threads.items()})
    homes: dict[Any, str] = {}
    for must_hold in (True, False):
        for key in sorted(set(keys) - homes.keys(), key=lambda key: (len(holders.get(key, ())), key)):
            choices = sorted(holders.get(key, ()) if must_hold else threads)
            if choices and room[home := max(choices, key=room.__getitem__)] > 0:
                homes[key] = home
                room[home] -= 1
    return [homes.get(key) for key in keys]


def placing(homes: Mapping[Any, str | None], *, is_strict: bool) -> AbstractContextManager[None]:
    """For the tasks that are submitted within it."""
    workers = {key: (home,) for key, home in homes.items() if home is not None}
    return dask.annotate(workers=lambda key: workers.get(key, ()), allow_other_workers=not is_strict)


def run_at_home(client: Any, run: Callable[[], Any], keys: Sequence[Any], homes: Mapping[Any, str | None]) -> Any:
    """What `run` computes for the keys; or None if a home leaves or pauses, since its tasks would wait for ever."""
    from distributed import Future

    needed, is_over, is_given_up = set(homes.values()) - {None}, Event(), Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError):  # the caller hears of a lost scheduler too
                if client.status == "running" and not (
                    needed <= running(client, "nthreads").keys() or is_over.is_set()
                ):
                    is_given_up.set()
                    client.cancel([Future(key, client) for key in keys])

    Thread(target=watch, daemon=True).start()
    try:
        with placing(homes, is_strict=True):
            return run()
    except CancelledError:
        if not is_given_up.is_set() or client.status != "running":
            raise
    finally:
        is_over.set()
    return None


def running(client: Any, quantity: str) -> dict[str, int]:
    """The "nthreads" or the "memory_limit" of each worker that takes tasks."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {address: own[quantity] or 0 for address, own in workers.items() if own["status"] == "running"}
