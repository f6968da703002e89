"""Carrying a pass through a cluster's faults, or saying which one ended it. Dask itself replaces a lost worker."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

_ATTEMPTS = 3
_RESUME = "To go on from where it stopped, keep the last fit with callback=, and pass it as warm_start=."

Result = TypeVar("Result")


def despite_outages(client: Any, run: Callable[[], Result], forget: Callable[[], None]) -> Result:
    """A client that loses its scheduler connects again, but its futures are gone, though some may not say so.

    After `forget`, `run` must make them anew.
    """
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    for _ in range(_ATTEMPTS):
        try:
            return run()
        except KilledWorker as error:
            raise RuntimeError(
                "Several workers in turn died on one task, most likely for want of memory. Give them more, or split X "
                f"into smaller blocks with X.rechunk. {_RESUME}"
            ) from error
        except (CancelledError, OSError) as error:
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise  # a task's own error
            cause = error
        while client.status == "connecting":  # Dask gives up after the client's timeout
            time.sleep(0.1)
        if client.status != "running":
            raise ConnectionError(
                "The client lost its scheduler during a pass over X, and did not reach it again. Connect a new Client, "
                f"with a longer timeout= if the network is unsteady, and solve again. {_RESUME}"
            ) from cause
        forget()
    raise ConnectionError(
        f"A pass over X was cancelled {_ATTEMPTS} times. Most likely its blocks are lost: scattered ones with their "
        "worker, or those that you persisted with the client's connection. Build X and the loss again, from tasks "
        f"that Dask can repeat. {_RESUME}"
    ) from cause
