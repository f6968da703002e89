"""Carrying a pass through a cluster's faults, or saying which one ended it. Dask itself replaces a lost worker."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

_ATTEMPTS = 3
_RESUME = "To go on from where it stopped, keep the last fit with callback=, and pass it as warm_start=."

Result = TypeVar("Result")


def despite_outages(client: Any, run: Callable[[], Result]) -> Result:
    """A client that loses its scheduler connects again, but all its futures are gone. `run` must make them anew."""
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
            is_lost = isinstance(error, CommClosedError) or getattr(error, "reason", "") == "scheduler-connection-lost"
            if client.status == "running" and not is_lost:  # a task's own error, or the user's wish
                raise
            cause = error
        while client.status == "connecting":  # Dask gives up after the client's timeout
            time.sleep(0.1)
        if client.status != "running":
            raise ConnectionError(
                "The client lost its scheduler during a pass over X, and did not reach it again. Connect a new Client, "
                f"with a longer timeout= if the network is unsteady, and solve again. {_RESUME}"
            ) from cause
    raise ConnectionError(
        f"A pass over X failed {_ATTEMPTS} times after the client lost its scheduler. Blocks that you persisted or "
        f"scattered went with that connection, so build X and the loss again. {_RESUME}"
    ) from cause
