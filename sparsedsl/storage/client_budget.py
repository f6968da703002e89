"""What the client may load of a Dask array."""

import math
from typing import Any

from ..arrays import Array
from ..errors import ModelError
from .columns import dense

_DEFAULT_MEMORY = 512_000_000
_PREDICTION_BYTES = 64  # an entry of z, beside the gradients and trial points that a solver makes of it
BY_ROW = ("y", "sample_weight", "offset", "mask")
RAISE_BUDGET = "raise the client's budget with dask.config.set({'sparsedsl.memory': '4GB'})"


def is_dask_array(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "numblocks")


def client_memory() -> int:
    """The bytes that a fit may spend on the client: on columns of X, and again on predictions."""
    import dask
    from dask.utils import parse_bytes

    given = dask.config.get("sparsedsl.memory", _DEFAULT_MEMORY)
    try:
        memory = parse_bytes(given)
    except (ValueError, AttributeError, OverflowError):
        memory = 0
    if memory <= 0:
        raise ModelError(f"Dask's setting sparsedsl.memory is a positive size, such as '4GB', not {given!r}.")
    return memory


def holds_predictions(rows: int, outputs: int, memory: int) -> bool:
    """One number a row is always allowed, as y is."""
    return outputs == 1 or _PREDICTION_BYTES * rows * outputs <= memory


def gathered(data: Any, what: str, memory: int | None = None) -> Array:
    """A Dask array that is a vector, or that goes with the rows of X and is within the budget."""
    if data.ndim > 1 and what not in BY_ROW:
        raise ModelError(f"{what} is a Dask array, and is needed in memory. Load it with .compute() first.")
    if math.prod(data.shape[1:]) != 1:
        check_chunks(data, what)
        if 8 * data.size > (memory or client_memory()):
            raise ModelError(
                f"{what} is held on the client, and its shape {data.shape} is too large for that. Fit a few outputs "
                f"at a time, or {RAISE_BUDGET}."
            )
    return dense(data.compute())


def check_chunks(array: Any, what: str) -> None:
    if any(math.isnan(size) for size in array.shape):
        raise ModelError(
            f"{what} is a Dask array with unknown chunk sizes. Call .compute_chunk_sizes() on it, or make it from a "
            "Dask frame with .to_dask_array(lengths=True)."
        )
