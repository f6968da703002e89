"""One task for each block of a Dask array's rows, on whatever scheduler is current."""

import inspect
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import dask
import dask.array as da
from dask.base import get_scheduler
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from ..arrays import offsets
from .connection import despite_outages
from .placement import homes_of, placing, run_at_home, running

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
        self.is_held = set(keys) <= {future.key for future in self.futures}
        lean = collections if self.is_held else dask.optimize(*collections)
        self.graph = {key: task for own in lean for key, task in own.__dask_graph__().items()}
        self._homes: tuple[dict[str, int], list[str | None]] = {}, [None] * len(keys)  # with the workers they are for

    def serves(self, client: Any) -> bool:
        """A restart cancels all futures."""
        return client is self.client and not any(future.cancelled() for future in self.futures)

    def homes(self) -> list[str | None]:
        """For each value the worker that is to use it, or None if the cluster does not keep them."""
        if self.is_held and (threads := running(self.client, "nthreads")) != self._homes[0]:
            self._homes = threads, homes_of(self.client, self.futures, self.keys, threads)
        return self._homes[1]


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
        self.array = array  # an optimised copy would not keep the blocks that the user has persisted
        self.blocks = Kept(partial(_place_blocks, self.array, self.numbers, math.inf))

    def persist_if_small(self, size: int) -> None:
        """Where a cluster has twice the memory for them, the blocks are made once and stay on the workers."""
        self.blocks = Kept(partial(_place_blocks, self.array, self.numbers, size))

    def keep(self, make: Callable[..., Any], *inputs: Any) -> Kept:
        """`make(*its parts)` for every block, run once on its worker. Unlike scattered data, it outlives that worker.

        An input is a list with one part a block, or a Dask array whose rows are cut alike.
        """
        return Kept(partial(_place_beside, self.blocks, self.numbers, make, inputs))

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

        def run(is_pinned: bool = True) -> list[Any]:
            blocks = self.blocks.on(client)
            graph, keys = _mapped(function, blocks, each.on(client) if isinstance(each, Kept) else each, operands)
            homes = dict(zip(keys, blocks.homes(), strict=True))
            if 8 * (size or 0) * len(keys) > _MOST_REPEATED:
                groups, keys = defaultdict(list), []
                for key, home in homes.items():
                    groups[home].append(key)
                for home, own in groups.items():
                    total, sums = _added(own, _LARGE_FAN_IN, 1)
                    keys += total
                    graph |= sums
                    homes |= dict.fromkeys(sums, home)
                keys, sums = _added(keys, _LARGE_FAN_IN, 1)
            else:
                keys, sums = _added(keys, _FAN_IN, math.inf if size is None else _FAN_IN)
            graph |= sums
            if not (is_pinned and blocks.is_held):
                return list(scheduler(graph, keys))
            # Dask itself replaces a lost worker, but only for tasks that may move.
            return list(run_at_home(client, partial(scheduler, graph, keys), keys, homes) or run(is_pinned=False))

        def forget() -> None:
            for kept in (self.blocks, each):
                if isinstance(kept, Kept):
                    kept.forget()

        return run() if client is None else despite_outages(client, run, forget)


def _mapped(
    function: Callable[..., Any], blocks: _Placed, each: Any, operands: dict[str, Any]
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph, and its key for each block."""
    graph, token = blocks.graph | (each.graph if isinstance(each, _Placed) else {}), uuid.uuid4().hex
    shared: dict[str, Any] = {name: DataNode(None, value) for name, value in operands.items()}
    for name, value in operands.items():
        if sizeof(value) * len(blocks.keys) > _MOST_REPEATED:
            label = f"sparsedsl-{name}-{token}"
            graph[label], shared[name] = Task(label, partial(_given, value)), TaskRef(label)
    keys = [(f"sparsedsl-{function.__name__}-{token}", number) for number in range(len(blocks.keys))]
    for number, (key, block) in enumerate(zip(keys, blocks.keys, strict=True)):
        own = () if each is None else (_value_for(each, number),)
        graph[key] = Task(key, function, TaskRef(block), *own, **shared)
    return graph, keys


def _added(keys: list[Any], fan_in: int, most: float) -> tuple[list[Any], dict[Any, Any]]:
    """At `most` so many keys with the same sum, and the tasks that add up to them."""
    name, sums = f"sparsedsl-sum-{uuid.uuid4().hex}", dict[Any, Any]()
    while len(keys) > most:
        groups = [keys[first : first + fan_in] for first in range(0, len(keys), fan_in)]
        keys = [(name, len(sums) + number) for number in range(len(groups))]
        sums |= {key: Task(key, _total, *map(TaskRef, group)) for key, group in zip(keys, groups, strict=True)}
    return keys, sums


def _client_of(scheduler: Any) -> Any:
    """None for a local scheduler."""
    is_cluster = inspect.ismethod(scheduler) and hasattr(scheduler.__self__, "scheduler_info")
    return scheduler.__self__ if is_cluster else None


def _place_blocks(array: Any, numbers: Sequence[int], size: float, client: Any) -> _Placed:
    if client is not None and size < math.inf and 2 * size <= sum(running(client, "memory_limit").values()):
        array = array.persist()
    return _Placed(client, [array], [(array.name, number, 0)[: 1 + array.ndim] for number in numbers])


def _place_beside(
    blocks: Kept, numbers: Sequence[int], make: Callable[..., Any], inputs: Sequence[Any], client: Any
) -> _Placed:
    inputs = [own if isinstance(own, list) else _place_blocks(own, numbers, math.inf, client) for own in inputs]
    arrays, name = [own for own in inputs if isinstance(own, _Placed)], f"sparsedsl-rows-{uuid.uuid4().hex}"
    keys, homes = [(name, number) for number in range(len(numbers))], blocks.on(client).homes()
    graph = {key: task for own in arrays for key, task in own.graph.items()}
    graph |= {key: Task(key, make, *(_value_for(own, key[1]) for own in inputs)) for key in keys}
    wanted = {key: home for own in (keys, *(own.keys for own in arrays)) for key, home in zip(own, homes, strict=True)}
    whole = da.Array(graph, name, ((1,) * len(keys),), object)  # one collection a block would each bring the graph
    with placing(wanted, is_strict=False):
        return _Placed(client, [whole.persist(optimize_graph=False)], keys)


def _value_for(each: _Placed | Sequence[Any], number: int) -> Any:
    return TaskRef(each.keys[number]) if isinstance(each, _Placed) else DataNode(None, each[number])


def _given(value: Any) -> Any:
    return value


def _total(*terms: Any) -> Any:
    return reduce(add, terms)
