"""The passes over all the entries in an orthant-wise step. `table` has the magnitudes' weights, and the two bounds."""

from ..arrays import Array
from .blocks import index
from .jit import kernel


@kernel
def least_slopes(table: Array, x: Array, gradient: Array, free: Array, slopes: Array) -> int:
    """List the entries that are at no kink or would leave it, with their least subgradients. Return their count."""
    count = 0
    for j in range(len(x)):
        l1, own = table[0, j], x[j]
        if own == 0.0 and abs(gradient[j]) < l1:
            continue
        slope = gradient[j] + (l1 if own > 0 or (own == 0 and gradient[j] < 0) else -l1)
        free[index(count)], slopes[index(count)] = j, slope
        count += (own > table[1, j] or slope < 0) and (own < table[2, j] or slope > 0)
    return count


@kernel
def gather_pairs(points: Array, gradients: Array, slots: Array, free: Array, moves: Array, changes: Array) -> None:
    """The differences between each slot and the next, on the free entries."""
    for pair in range(len(moves)):
        later, earlier = index(slots[pair]), index(slots[pair + 1])
        for number in range(len(free)):
            j = index(free[number])
            moves[pair, number] = points[later, j] - points[earlier, j]
            changes[pair, number] = gradients[later, j] - gradients[earlier, j]


@kernel
def step_in_orthant(table: Array, free: Array, slopes: Array, direction: Array, x: Array) -> float:
    """Move x, stopping each entry at its first kink. Return the fall that the slopes foretell."""
    fall = 0.0
    for number in range(len(free)):
        j = index(free[number])
        new = min(max(x[j] + direction[number], table[1, j]), table[2, j])
        if table[0, j] > 0 and new * (x[j] if x[j] else -slopes[number]) <= 0:
            new = 0.0
        fall, x[j] = fall - slopes[number] * (new - x[j]), new
    return fall
