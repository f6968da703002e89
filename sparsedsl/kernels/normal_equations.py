"""B' B for a sparse B whose rows are sorted."""

from ..arrays import Array
from .blocks import index
from .jit import kernel


@kernel
def add_to_dense(starts: Array, columns: Array, values: Array, out: Array) -> None:
    """To the lower half."""
    for row in range(len(starts) - 1):
        for one in range(starts[row], starts[row + 1]):
            j, value = index(columns[index(one)]), values[index(one)]
            for other in range(starts[row], one + 1):
                out[j, index(columns[index(other)])] += value * values[index(other)]
