"""Coordinate descent on a quadratic with lower bounds."""

from ...arrays import Array
from ..jit import kernel


@kernel
def descend_above(gram: Array, diagonal: Array, pulls: Array, lowest: Array, x: Array) -> None:
    """From x = 0, until a sweep moves a hundredth as far as the first. `pulls` follows the negative gradient."""
    first = 0.0
    for number in range(100):
        moved = 0.0
        for j in range(len(x)):
            new = max(x[j] + pulls[j] / diagonal[j], lowest[j])
            move, x[j] = new - x[j], new
            moved += diagonal[j] * move * move
            for i in range(len(x) if move else 0):
                pulls[i] -= move * gram[j, i]
        first = first if number else moved
        if not moved > 1e-4 * first:
            break
