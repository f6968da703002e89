"""Cox's partial likelihood in the loop, on the slots of `losses/risk_sets.py`.

A row that leaves the risk sets is subtracted from a running sum. The digits that this can cost are counted in `size`.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blocks import index
from ..elementary import exp
from ..jit import helper
from .losses import OFFSET, OUTLYING, TARGET, WEIGHT
from .space import CURVATURE, PREDICTION, THETA

# The rows of `sums`. What a slot gives each row that joins there is OWN, and each earlier one FULL.
_JOINING, _LEAVING, _OWN, _FULL = range(4)


class Slots(NamedTuple):
    """Row i is at risk from the slot `firsts[i]` until `stops[i]`. The curvature's shares are the rows' risks.

    `curvatures`, for the model and then for the last evaluation, has each slot's sums over its draws of
    deaths / size^2, times the powers 0, 1 and 2 of the share that its joining rows have in the draw.
    """

    firsts: Array
    stops: Array
    draws: Array  # -1 ends a stratum
    deaths: Array
    has_entry: bool
    sums: Array
    curvatures: Array

    def centre(self, curvature: Array, at: int, image: Array, n: int, k: int) -> None:
        firsts, stops, draws, _, has_entry, sums, curvatures = self
        which, running = index(at > 0), 0.0
        for t in range(len(draws)):
            sums[_JOINING, t] = 0.0
        for i in range(len(firsts)):
            sums[_JOINING, firsts[i]] += curvature[at + 1, i] * image[i]
            if has_entry:
                sums[_JOINING, stops[i]] -= curvature[at + 1, i] * image[i]
        for t in range(len(draws)):
            joining = sums[_JOINING, t]
            sums[_FULL, t] = curvatures[which, 0, t] * running + curvatures[which, 1, t] * joining
            sums[_OWN, t] = curvatures[which, 1, t] * running + curvatures[which, 2, t] * joining
            running = running + joining if draws[t] >= 0 else 0.0
        _accumulate(draws, sums)
        for i in range(len(firsts)):
            image[index(n + i)] = sums[_OWN, firsts[i]] - (sums[_OWN, stops[i]] if has_entry else 0.0)
        for i in range(n):
            total = image[index(n + i)] if i < len(firsts) else 0.0
            image[index(n + i)] = total * (curvature[at + 1, i] / (curvature[at, i] + 1e-300))

    def hold(self) -> None:
        curvatures = self.curvatures
        for power in range(3):
            for t in range(curvatures.shape[2]):
                curvatures[0, power, t] = curvatures[1, power, t]

    def is_coupled(self) -> bool:
        return True

    def follows_moves(self) -> bool:
        return False


@helper
def _accumulate(draws: Array, sums: Array) -> None:
    """OWN becomes all that a row gets from its first slot to the end of the stratum."""
    later = 0.0
    for back in range(len(draws)):
        t = index(len(draws) - 1 - back)
        later = later if draws[t] >= 0 else 0.0
        sums[_OWN, t] += later
        later += sums[_FULL, t]


class Cox(NamedTuple):
    """The targets are the events' weights in the loss, and the weights those in the risk sets."""

    coupling: Slots
    data: Array

    def evaluate(self, samples: Array, state: Any) -> None:
        (firsts, stops, draws, deaths, has_entry, sums, curvatures), data = self
        shares, top, lowest = CURVATURE + 1, -np.inf, 0.0
        for i in range(len(firsts)):
            top = max(top, samples[PREDICTION, i] + data[OFFSET, i] if data[WEIGHT, i] > 0 else -np.inf)
        total = size = 0.0
        for i in range(state.samples):
            below = min(samples[PREDICTION, i] + data[OFFSET, i] - top, 0.0)
            samples[shares, i] = data[WEIGHT, i] * exp(below)
            total -= data[TARGET, i] * below
            size += data[TARGET, i] * (1 - below)
            lowest += (below < -300) & (data[TARGET, i] > 0)
        for t in range(len(draws)):
            sums[_JOINING, t] = sums[_LEAVING, t] = 0.0
        for i in range(len(firsts)):
            sums[_JOINING, firsts[i]] += samples[shares, i]
            if has_entry:
                sums[_LEAVING, stops[i]] += samples[shares, i]
        running = joined = spread = 0.0
        for t in range(len(draws)):
            before, joining = max(running - sums[_LEAVING, t], 0.0), sums[_JOINING, t]
            running, joined = (before + joining, joined + joining) if draws[t] >= 0 else (0.0, 0.0)
            full = own = plain = mixed = squared = crowd = 0.0
            for draw in range(1, draws[t] + 1):
                share, amount = draw / draws[t], deaths[t] / draws[t]
                risks = before + share * joining
                hazard = amount / risks
                curvature = hazard / risks
                total += amount * np.log(risks)
                full, own, crowd = full + hazard, own + share * hazard, crowd + risks / draw
                plain, mixed, squared = (
                    plain + curvature,
                    mixed + share * curvature,
                    squared + share * share * curvature,
                )
            sums[_FULL, t], sums[_OWN, t], sums[_JOINING, t] = full, own, crowd
            curvatures[1, 0, t], curvatures[1, 1, t], curvatures[1, 2, t] = plain, mixed, squared
            spread += full * joined
        _accumulate(draws, sums)
        squares = linear = 0.0
        for i in range(len(firsts)):
            hazard = max(sums[_OWN, firsts[i]] - sums[_OWN, stops[i]], 0.0)
            samples[CURVATURE, i] = expected = samples[shares, i] * hazard
            samples[THETA, i] = expected - data[TARGET, i]
            if data[TARGET, i] > 0:
                odds = sums[_JOINING, firsts[i]] / samples[shares, i]
                squares += data[TARGET, i] * (odds - 1) if odds < OUTLYING else 0.0
                linear += 0.0 if odds < OUTLYING else data[TARGET, i] * np.log(odds)
        state.loss, state.squares, state.linear, state.room = total, squares, linear, 0.25
        state.size = np.inf if lowest else abs(total) + (size + spread * has_entry) * np.sqrt(len(firsts))
