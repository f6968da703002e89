"""The gradient of smoothed magnitudes and 2-norms of a sparse linear map."""

import numpy as np

from ..arrays import Array
from .jit import kernel


@kernel
def smoothed_gradient(
    rows: tuple[Array, Array, Array, Array],
    balls: tuple[Array, Array],
    rates: Array,
    centres: Array,
    x: Array,
    duals: Array,
    gradient: Array,
) -> None:
    """Set the duals to the projections of `centres + rates * (M x + offset)`, and add M' duals to the gradient.

    `rows` is M in compressed rows, then the offset. `balls` has the row at which each ball starts, and its radius.
    """
    (starts, columns, values, offset), (firsts, radii) = rows, balls
    for ball in range(len(radii)):
        total, radius = 0.0, radii[ball]
        for row in range(firsts[ball], firsts[ball + 1]):
            argument = offset[row]
            for q in range(starts[row], starts[row + 1]):
                argument += values[q] * x[columns[q]]
            duals[row] = centres[row] + rates[row] * argument
            total += duals[row] ** 2
        factor = radius / np.sqrt(total) if total > radius**2 else 1.0
        for row in range(firsts[ball], firsts[ball + 1]):
            dual = duals[row] = factor * duals[row]
            for q in range(starts[row], starts[row + 1]):
                gradient[columns[q]] += values[q] * dual
