"""A coupling as the free entries of x see it."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, inner
from ..form.form import Coupling

_SLACK = 100.0


class Link:
    """`matrix` is the coupling's transposed, on these flat entries. It is not asked of a coupling that has none."""

    def __init__(self, coupling: Coupling, entries: Array) -> None:
        self.coupling, self.entries = coupling, entries
        self.lengths = coupling.column_lengths[entries]

    @cached_property
    def matrix(self) -> Any:
        return self.coupling.transposed[self.entries]

    def reach(self, dual: Array) -> Array:
        """A bound on the terms of `adjoint`. A constraint's dual may be huge in a row that is tiny, or empty."""
        plain = self.lengths * np.sqrt(inner(dual, dual))
        if not (self.coupling.has_sets and self.coupling.has_matrix):
            return plain
        rows, lengths = self._evened
        return np.minimum(plain, _SLACK * lengths * np.sqrt(inner(own := rows * dual.ravel(), own)))

    @cached_property
    def _evened(self) -> tuple[Array, Array]:
        """The rows' lengths, and the columns' once the rows have the length 1."""
        squares = (magnitudes := self.coupling.magnitudes) * magnitudes
        rows = squares @ np.ones(squares.shape[1])
        return np.sqrt(rows), np.sqrt(squares.T @ (1 / np.where(rows > 0, rows, 1.0)))[self.entries]

    def adjoint(self, dual: Array) -> Array:
        return self.coupling.adjoint(dual).ravel()[self.entries]

    def times(self, move: Array) -> Array:
        x = np.zeros(len(self.coupling.column_lengths))
        x[self.entries] = move
        return self.coupling.times(x)
