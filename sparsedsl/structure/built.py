"""What a builder records in its graph about the variables that it was built for."""

from typing import Any

from ..storage.labels import Labels

# Other programs give `size` and `names` other meanings, so they count only in a graph that has this mark.
_MARK = "builder", "sparsedsl"


def record(graph: Any, size: int, names: Labels = None) -> Any:
    graph.graph.update([_MARK, ("size", size)])
    if names is not None:
        graph.graph["names"] = list(names)
    return graph


def recorded(graph: Any) -> tuple[int | None, tuple[Any, ...]]:
    """The count of the variables, and their names if they had any."""
    if graph.graph.get(_MARK[0]) != _MARK[1]:
        return None, ()
    return graph.graph.get("size"), tuple(graph.graph.get("names", ()))
