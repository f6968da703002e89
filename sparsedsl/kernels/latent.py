"""Coordinate descent on the multipliers of a latent group norm."""

import numpy as np

from ..arrays import Array
from .jit import kernel


@kernel
def sweep_multipliers(
    starts: Array, members: Array, weights: Array, sizes: Array, step: float, multipliers: Array, sweeps: int
) -> float:
    """Lower sum(sizes^2 / (step + s)) + sum(weights^2 * multipliers), where s[j] adds the multipliers of j's groups.

    Return the largest relative change of any step + s in the last sweep.
    """
    totals, holders, change = np.empty(len(sizes)), np.empty(len(sizes), np.int64), 0.0
    for _ in range(sweeps):
        totals[:], holders[:], change = 0.0, 0, 0.0
        for g in range(len(weights)):
            for j in members[starts[g] : starts[g + 1]]:
                totals[j] += multipliers[g]
                holders[j] += multipliers[g] > 0
        for g in range(len(weights)):
            own, old, new = members[starts[g] : starts[g + 1]], multipliers[g], 0.0
            for j in own:
                holders[j] -= old > 0
                totals[j] = max(totals[j] - old, 0.0) if holders[j] else 0.0
                new = max(new, sizes[j] / weights[g] - step - totals[j])
            for _ in range(50):  # Newton's method on one over the dual's norm rises to the root
                square, slope = 0.0, 0.0
                for j in own:
                    if sizes[j] > 0:
                        reach = step + totals[j] + new
                        square += (sizes[j] / reach) ** 2
                        slope += (sizes[j] / reach) ** 2 / reach
                excess = np.sqrt(square) / weights[g] - 1
                if not excess > 4e-16:
                    break
                new += excess * square / slope
            multipliers[g] = new
            for j in own:
                holders[j] += new > 0
                totals[j] += new
                if sizes[j] > 0:
                    change = max(change, abs(new - old) / (step + totals[j]))
        if change <= 4e-15:
            break
    return change
