"""One task for each block of a Dask array's rows, on whatever scheduler is current."""

import inspect
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from ..arrays import offsets
from .connection import despite_outages

_FAN_IN, _LARGE_FAN_IN = 16, 3  # results that one task, or the client, holds at once to add them up
# Bytes of an operand or a result, times the blocks. Above this it crosses the network once a worker, not once a block.
_MOST_REPEATED = 1 << 20


class _Placed:
    """One value a block, for the tasks of one client, or of a local scheduler.

    A cluster's scheduler knows how each value was made, and makes it again if its worker dies.
    """

    def __init__(self, client: Any, collections: Sequence[Any], keys: Sequence[Any]) -> None:
        self.client, self.keys = client, keys
        # A cluster forgets what the client no longer refers to.
        self.futures = [] if client is None else client.futures_of(collections)
        self.graph = {key: task for own in collections for key, task in own.__dask_graph__().items()}

    def serves(self, client: Any) -> bool:
        """A restart cancels all futures."""
        return client is self.client and not any(future.cancelled() for future in self.futures)

    def homes(self) -> list[tuple[str, ...]]:
        """For each value, one worker that keeps it, or none."""
        found = {}
        if self.futures:
            from distributed import wait

            wait(self.futures)
            found = self.client.who_has(self.futures)
        return [tuple(sorted(found.get(key, ()))[:1]) for key in self.keys]


class Kept:
    """One value a block, for use in many passes. It is placed anew for each client, and so outlives them all."""

    def __init__(self, place: Callable[[Any], _Placed]) -> None:
        self._place = place
        self._placed: _Placed | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self._place,)

    def forget(self) -> None:
        self._placed = None

    def on(self, client: Any) -> _Placed:
        if (placed := self._placed) is None or not placed.serves(client):
            placed = self._placed = self._place(client)
        return placed


class MapReduce:
    """A pass is one graph and one round trip. Blocks with no rows are left out."""

    def __init__(self, array: Any) -> None:
        starts = offsets(array.chunks[0]).tolist()
        self.numbers = [number for number, height in enumerate(array.chunks[0]) if height]
        self.spans = [slice(top, end) for top, end in pairwise(starts) if end > top]
        self.array = dask.optimize(array)[0]
        self.blocks = Kept(partial(_place_blocks, self.array, self.numbers, math.inf))

    def persist_if_small(self, size: int) -> None:
        """Where a cluster has twice the memory for them, the blocks are made once and stay on the workers."""
        self.blocks = Kept(partial(_place_blocks, self.array, self.numbers, size))

    def keep(self, values: Sequence[Any]) -> Kept:
        """The values go to the workers once. Unlike scattered data, they outlive a worker."""
        return Kept(partial(_place_beside, self.blocks, values))

    def map(self, function: Callable[..., Any], each: Kept | Sequence[Any] | None = None, **operands: Any) -> list[Any]:
        """`function(block, its value in each, **operands)` for every block."""
        return self._run(function, each, operands, None)

    def sum(
        self, function: Callable[..., Any], each: Kept | Sequence[Any] | None = None, size: int = 1, **operands: Any
    ) -> Any:
        """The sum of `map`, whose terms have about `size` numbers.

        Small terms are added in one order, whichever worker did what. Each worker adds its own large ones first.
        """
        return _total(*self._run(function, each, operands, size))

    def _run(self, function: Callable[..., Any], each: Any, operands: dict[str, Any], size: int | None) -> list[Any]:
        scheduler = get_scheduler(collections=[self.array])
        client = _client_of(scheduler)

        def run() -> list[Any]:
            blocks, token = self.blocks.on(client), uuid.uuid4().hex
            graph, keys = _mapped(
                function, blocks, each.on(client) if isinstance(each, Kept) else each, operands, token
            )
            is_large = 8 * (size or 0) * len(keys) > _MOST_REPEATED
            homes: dict[Any, tuple[str, ...]] = defaultdict(tuple)
            if is_large or any(_is_shared(value, len(keys)) for value in operands.values()):
                homes.update(zip(keys, blocks.homes(), strict=True))
            if is_large:
                groups = defaultdict(list)
                for key in keys:
                    groups[homes[key]].append(key)
                keys = [key for own in groups.values() for key in _added(graph, own, _LARGE_FAN_IN, 1, token)]
                keys = _added(graph, keys, _LARGE_FAN_IN, 1, token)
            elif size is not None:
                keys = _added(graph, keys, _FAN_IN, _FAN_IN, token)
            # Else the scheduler may bring blocks to the worker that has a shared operand.
            hint = dask.annotate(workers=homes.__getitem__, allow_other_workers=True)
            with hint if any(homes.values()) else nullcontext():
                return list(scheduler(graph, keys))

        def forget() -> None:
            for kept in (self.blocks, each):
                if isinstance(kept, Kept):
                    kept.forget()

        return run() if client is None else despite_outages(client, run, forget)


def _is_shared(operand: Any, blocks: int) -> bool:
    return sizeof(operand) * blocks > _MOST_REPEATED


def _mapped(
    function: Callable[..., Any], blocks: _Placed, each: Any, operands: dict[str, Any], token: str
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph, and its key for each block."""
    graph = blocks.graph | (each.graph if isinstance(each, _Placed) else {})
    shared: dict[str, Any] = {name: DataNode(None, value) for name, value in operands.items()}
    for name, value in operands.items():
        if _is_shared(value, len(blocks.keys)):
            label = f"sparsedsl-{name}-{token}"
            graph[label], shared[name] = Task(label, partial(_first, value)), TaskRef(label)
    keys = [(f"sparsedsl-{function.__name__}-{token}", number) for number in range(len(blocks.keys))]
    for number, (key, block) in enumerate(zip(keys, blocks.keys, strict=True)):
        own = () if each is None else (_value_for(each, number),)
        graph[key] = Task(key, function, TaskRef(block), *own, **shared)
    return graph, keys


def _added(graph: dict[Any, Any], keys: list[Any], fan_in: int, most: int, token: str) -> list[Any]:
    """At `most` so many keys with the same sum. The graph gains their tasks."""
    while len(keys) > most:
        groups = [keys[first : first + fan_in] for first in range(0, len(keys), fan_in)]
        keys = [(f"sparsedsl-sum-{token}", len(graph) + number) for number in range(len(groups))]
        graph |= {key: Task(key, _total, *map(TaskRef, group)) for key, group in zip(keys, groups, strict=True)}
    return keys


def _client_of(scheduler: Any) -> Any:
    """None for a local scheduler."""
    is_cluster = inspect.ismethod(scheduler) and hasattr(scheduler.__self__, "scheduler_info")
    return scheduler.__self__ if is_cluster else None


def _place_blocks(array: Any, numbers: Sequence[int], size: float, client: Any) -> _Placed:
    if client is not None and size < math.inf:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if 2 * size <= sum(worker["memory_limit"] or 0 for worker in workers):
            array = array.persist()
    return _Placed(client, [array], [(array.name, number, 0) for number in numbers])


def _place_beside(blocks: Kept, values: Sequence[Any], client: Any) -> _Placed:
    name, placed = f"sparsedsl-rows-{uuid.uuid4().hex}", blocks.on(client)
    tasks = [
        Task((name, number), partial(_first, value), TaskRef(key))
        for number, (value, key) in enumerate(zip(values, placed.keys, strict=True))
    ]
    graph = placed.graph | {task.key: task for task in tasks}
    kept = dask.persist(*(Delayed(task.key, graph) for task in tasks), optimize_graph=False)
    return _Placed(client, kept, [own.key for own in kept])


def _value_for(each: _Placed | Sequence[Any], number: int) -> Any:
    return TaskRef(each.keys[number]) if isinstance(each, _Placed) else DataNode(None, each[number])


def _first(value: Any, *beside: Any) -> Any:
    """Depending on a block puts the value on that block's worker."""
    return value


def _total(*terms: Any) -> Any:
    return reduce(add, terms)
