"""What is asked of a path, and its points as arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...form.form import Form

OnPause = Callable[[int, float, float], bool]


@dataclass(frozen=True)
class Stretch:
    """Points of one structure. `multiples` has a row a point, with the factors on the form's magnitudes, groups and
    squares; `form_at` applies them. Starts are extrapolated in `levels`.

    `on_pause(point, objective, bound)` is called after about `work_between_pauses`, with a bound of NaN, and after each
    check that leaves the point open. The objective is NaN during continuation. If it returns True, that point is given
    up as it stands.
    """

    form: Form
    multiples: Array
    levels: Array
    form_at: Callable[[int], Form]
    tolerances: tuple[float, float]  # relative and absolute
    feasibility: float  # the violation that is allowed
    most_steps: int  # for each point
    trusts_start: bool
    on_pause: OnPause
    work_between_pauses: float

    def part(self, start: int, stop: int) -> "Stretch":
        return replace(
            self,
            multiples=self.multiples[start:stop],
            levels=self.levels[start:stop],
            form_at=lambda point: self.form_at(start + point),
            on_pause=lambda point, *values: self.on_pause(start + point, *values),
        )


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
    violations: Array
    duals: Array  # of the couplings' rows, one after another

    @property
    def stop(self) -> int:
        return self.first + len(self.gaps)

    def point(self, number: int) -> Array:
        x = np.zeros((self.height, self.x.shape[2]))
        x[self.rows] = self.x[number]
        return x

    def leading(self, count: int) -> "Answers":
        return Answers(self.first, self.height, self.rows, *(own[:count] for own in self[3:]))

    def solved_from(self, place: int) -> "Answers | None":
        """Up to the next point that is not solved. None if that is this one."""
        start = place - self.first
        flags = self.is_solved[start:]
        stop = len(self.gaps) if flags.all() else start + int(flags.argmin())
        return Answers(place, self.height, self.rows, *(own[start:stop] for own in self[3:])) if stop > start else None
