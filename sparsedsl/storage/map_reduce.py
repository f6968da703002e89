"""One task for each block of a Dask array's rows, on whatever scheduler is current."""

import inspect
import uuid
from collections.abc import Callable, Sequence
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

_FAN_IN = 16  # results that one task, or the client, adds up
_MOST_REPEATED = 1 << 20  # bytes of an operand that each task carries; a larger one travels once to each worker


class Kept:
    """One value a block. A cluster's scheduler knows how each was made, and makes it again if its worker dies."""

    def __init__(self, collections: Sequence[Any], keys: Sequence[Any]) -> None:
        self.collections, self.keys = collections, keys  # a cluster forgets what the client no longer refers to
        self.graph = {key: task for own in collections for key, task in own.__dask_graph__().items()}


class MapReduce:
    """A pass is one graph and one round trip. Blocks with no rows are left out."""

    def __init__(self, array: Any) -> None:
        starts = offsets(array.chunks[0]).tolist()
        self.numbers = [number for number, height in enumerate(array.chunks[0]) if height]
        self.spans = [slice(top, end) for top, end in pairwise(starts) if end > top]
        self._read(dask.optimize(array)[0])

    def _read(self, array: Any) -> None:
        self.array, self.blocks = array, Kept([array], [(array.name, number, 0) for number in self.numbers])

    def persist_if_small(self, size: int) -> None:
        """Where a cluster has twice the memory for them, the blocks are made once and stay on the workers."""
        scheduler = get_scheduler(collections=[self.array])
        if inspect.ismethod(scheduler) and hasattr(client := scheduler.__self__, "scheduler_info"):
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
            if 2 * size <= sum(worker["memory_limit"] or 0 for worker in workers):
                self._read(self.array.persist())

    def keep(self, values: Sequence[Any]) -> Kept:
        """Send one value a block, for use in many passes. Unlike scattered data, they outlive a worker."""
        name = f"sparsedsl-rows-{uuid.uuid4().hex}"
        tasks = [
            Task((name, number), partial(_first, value), TaskRef(key))
            for number, (value, key) in enumerate(zip(values, self.blocks.keys, strict=True))
        ]
        graph = self.blocks.graph | {task.key: task for task in tasks}
        kept = dask.persist(*(Delayed(task.key, graph) for task in tasks), optimize_graph=False)
        return Kept(kept, [own.key for own in kept])

    def map(self, function: Callable[..., Any], each: Kept | Sequence[Any] | None = None, **operands: Any) -> list[Any]:
        """`function(block, its value in each, **operands)` for every block."""
        return self._run(function, each, operands, adds=False)

    def sum(self, function: Callable[..., Any], each: Kept | Sequence[Any] | None = None, **operands: Any) -> Any:
        """The sum of `map`, always in one order, so that it does not depend on which worker did what."""
        return _total(*self._run(function, each, operands, adds=True))

    def _run(self, function: Callable[..., Any], each: Any, operands: dict[str, Any], adds: bool) -> list[Any]:
        token, graph = uuid.uuid4().hex, self.blocks.graph | (each.graph if isinstance(each, Kept) else {})
        shared: dict[str, Any] = {name: DataNode(None, value) for name, value in operands.items()}
        for name, value in operands.items():
            if sizeof(value) > _MOST_REPEATED:
                label = f"sparsedsl-{name}-{token}"
                graph[label], shared[name] = Task(label, partial(_first, value)), TaskRef(label)
        keys = [(f"sparsedsl-{function.__name__}-{token}", number) for number in range(len(self.spans))]
        for number, (key, block) in enumerate(zip(keys, self.blocks.keys, strict=True)):
            own = () if each is None else (_value_for(each, number),)
            graph[key] = Task(key, function, TaskRef(block), *own, **shared)
        while adds and len(keys) > _FAN_IN:
            groups = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
            keys = [(f"sparsedsl-sum{len(groups)}-{token}", number) for number in range(len(groups))]
            graph |= {key: Task(key, _total, *map(TaskRef, group)) for key, group in zip(keys, groups, strict=True)}
        return list(get_scheduler(collections=[self.array])(graph, keys))


def _value_for(each: Kept | Sequence[Any], number: int) -> Any:
    return TaskRef(each.keys[number]) if isinstance(each, Kept) else DataNode(None, each[number])


def _first(value: Any, *beside: Any) -> Any:
    """Depending on a block puts the value on that block's worker."""
    return value


def _total(*terms: Any) -> Any:
    return reduce(add, terms)
