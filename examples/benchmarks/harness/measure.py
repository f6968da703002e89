"""Clocks and memory gauges for the benchmarks."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def timed(work: Callable[[], Any], repeats: int = 1, *, within: float = float("inf")) -> tuple[float, Any]:
    """The least seconds of some runs, and the last result. No further run starts if it would end past `within`."""
    seconds: list[float] = []
    while len(seconds) < repeats and (not seconds or sum(seconds) + min(seconds) <= within):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def timed_in_turn(
    works: dict[str, Callable[[], Any]], rounds: int, *, within: float = float("inf")
) -> dict[str, float]:
    """The least seconds of each. They take turns, so that a slow spell of the machine falls on all alike."""
    least, deadline = dict.fromkeys(works, float("inf")), time.perf_counter() + within
    for _ in range(rounds):
        least = {name: min(least[name], timed(work)[0]) for name, work in works.items()}
        if time.perf_counter() > deadline:
            break
    return least


def peak_memory() -> int:
    """Of this process's resident set, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a fresh process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
