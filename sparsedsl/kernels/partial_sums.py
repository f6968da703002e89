"""Sums that build on each other, as a list of links in which each source is finished before it is used."""

from ..arrays import Array
from .jit import kernel


@kernel
def add_along(sources: Array, targets: Array, factors: Array, values: Array, backwards: bool) -> None:
    """Add to each target's row, in place, a multiple of its source's. `backwards` is the adjoint."""
    for step in range(len(factors)):
        link = len(factors) - 1 - step if backwards else step
        source, target = (targets[link], sources[link]) if backwards else (sources[link], targets[link])
        for column in range(values.shape[1]):
            values[target, column] += factors[link] * values[source, column]


@kernel
def maximise_along(sources: Array, targets: Array, values: Array) -> None:
    for link in range(len(sources)):
        values[targets[link]] = max(values[targets[link]], values[sources[link]])
