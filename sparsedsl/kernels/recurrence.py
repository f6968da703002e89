"""Cumulative sums whose unit changes along the way."""

from ..arrays import Array
from .jit import kernel


@kernel
def discounted_sums(decay: Array, values: Array, backwards: bool) -> None:
    """Add to each row, in place, the finished one before it, or after it. `decay[i]` links rows i and i + 1."""
    for step in range(len(decay)):
        link = len(decay) - 1 - step if backwards else step
        source, target = (link + 1, link) if backwards else (link, link + 1)
        for column in range(values.shape[1]):
            values[target, column] += decay[link] * values[source, column]
