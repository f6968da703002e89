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
        if coupling.has_matrix:
            self.lengths = np.sqrt(self.matrix.multiply(self.matrix).sum(axis=1))
        else:
            self.lengths = coupling.column_lengths[entries]

    @cached_property
    def matrix(self) -> Any:
        return self.coupling.transposed[self.entries]

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T

    def pulled(self, dual: Array) -> Array:
        return (
            self.matrix @ dual[:, 0] if self.coupling.has_matrix else self.coupling.pulled(dual).ravel()[self.entries]
        )

    def pushed(self, move: Array) -> Array:
        if self.coupling.has_matrix:
            return (self._transposed @ move)[:, None]
        x = np.zeros(len(self.coupling.column_lengths))
        x[self.entries] = move
        return self.coupling.times(x)
