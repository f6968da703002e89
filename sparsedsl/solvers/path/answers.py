"""Points of a path as arrays."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array


class Answers(NamedTuple):
    """Of consecutive points from `first`. `x` is by point, row of `rows` and output; the other rows are zero.

    A gap includes its rounding error, and is inf where the loop has no proof.
    """

    first: int
    height: int  # of a whole x
    rows: Array
    x: Array
    objectives: Array
    gaps: Array
    roundings: Array
    iterations: Array
    is_solved: Array

    @property
    def stop(self) -> int:
        return self.first + len(self.gaps)

    def point(self, number: int) -> Array:
        x = np.zeros((self.height, self.x.shape[2]))
        x[self.rows] = self.x[number]
        return x

    def solved_from(self, place: int) -> "Answers | None":
        """Up to the next point that is not solved. None if that is this one."""
        start = place - self.first
        flags = self.is_solved[start:]
        stop = len(self.gaps) if flags.all() else start + int(flags.argmin())
        return Answers(place, self.height, self.rows, *(own[start:stop] for own in self[3:])) if stop > start else None
