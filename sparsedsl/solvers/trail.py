"""What a sequence of solves carries from each to the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.form import Form

_REMEMBERED = 3


class Trail:
    """Forms of one structure, each at its `place`. `levels` are the values of the parameter that changes.

    `points` has the latest answers, and `state` whatever the solver keeps.
    """

    def __init__(self, levels: Array, form_at: Callable[[int], Form]) -> None:
        self.levels, self._form_at, self.place = levels, form_at, 0
        self.state: Any = None
        self.points: dict[int, Array] = {}
        self._forms: dict[int, Form] = {}

    def form(self, place: int) -> Form:
        if place not in self._forms:
            self._forms[place] = self._form_at(place)
        return self._forms[place]

    def advance(self, x: Array) -> None:
        """Move on from a place, whose answer is x."""
        self.points[self.place] = x
        self.points.pop(self.place - _REMEMBERED, None)
        self._forms.pop(self.place, None)
        self.place += 1

    def shares(self, place: int, count: int) -> Array:
        """The weights that extrapolate the `count` places before this one, latest first, along a polynomial."""
        levels = self.levels[max(place - count, 0) : place + 1][::-1].tolist()
        here, *before = levels
        if len(set(before)) < len(before):
            return np.ones(1)
        shares = np.ones(len(before))
        for i, own in enumerate(before):
            for other in before[:i] + before[i + 1 :]:
                shares[i] *= (here - other) / (own - other)
        return shares if np.abs(shares).sum() < 4**count else np.ones(1)
