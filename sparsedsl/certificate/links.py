"""A coupling as the free entries of x see it."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..form.form import Coupling


class Link:
    """`matrix` is the coupling's transposed, on these flat entries. It is not asked of a coupling that has none."""

    def __init__(self, coupling: Coupling, entries: Array) -> None:
        self.coupling, self.entries = coupling, entries
        self.lengths = coupling.column_lengths[entries]

    @cached_property
    def matrix(self) -> Any:
        return self.coupling.transposed[self.entries]

    def pulled(self, dual: Array) -> Array:
        return self.coupling.pulled(dual).ravel()[self.entries]

    def pushed(self, move: Array) -> Array:
        x = np.zeros(len(self.coupling.column_lengths))
        x[self.entries] = move
        return self.coupling.times(x)
