"""Bounds on counts, placed in x."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..atoms.counts import Count
from ..errors import SolveError
from ..language.constraints import Budget
from ..language.scalars import Values


@dataclass(frozen=True, eq=False)
class Limit:
    """`count` is at most `most`. Each row of `positions` holds one unit's flat positions in x."""

    count: Count
    positions: Array
    source: Budget
    most: int = 1

    def at(self, values: Values) -> "Limit":
        bound = self.source.bound.evaluate(values)
        if not bound >= 0:
            raise SolveError(f"The model is infeasible: {self.source} bounds a count by {bound:g}. Use 0 or more.")
        return replace(self, most=math.floor(min(bound, 2.0**53)))

    def used(self, x: Array) -> Array:
        """Flags for the units that are non-zero."""
        return np.count_nonzero(np.take(x, self.positions), axis=1) > 0

    def holds(self, x: Array) -> bool:
        return self.count.of(self.used(x)) <= self.most

    def describe(self) -> str:
        return self.count.describe(self.source.bound.formula().text)
