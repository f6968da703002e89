"""Chains of entries of x that must not fall, as a coupling whose matrix is seldom needed."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from .form import Coupling
from .regulariser import Regulariser


class Order(Coupling):
    """`entries` lists the chains one after another, and `ends` is where each ends in that list.

    There is a row for each link: its later entry less its earlier one.
    """

    reason = "ordered entries are not separable"
    is_smooth = is_void = False
    has_sets = is_constraint = True
    opaque = ()

    def __init__(self, entries: Array | slice, ends: Array, size: int) -> None:
        self.entries, self.ends, self.size = entries, ends, size
        self.offset = np.broadcast_to(0.0, ends[-1] - len(ends))

    @property
    def links(self) -> Array:
        """The place in the list of each one's earlier entry."""
        return np.delete(np.arange(self.ends[-1]), self.ends - 1)

    def slopes(self) -> Array:
        return np.zeros(self.size)

    @cached_property
    def matrix(self) -> Any:
        positions, links = np.arange(self.size)[self.entries], self.links
        columns, values = np.column_stack([positions[links], positions[links + 1]]), np.tile([-1.0, 1.0], len(links))
        matrix = sp.csr_array((values, columns.ravel(), 2 * np.arange(len(links) + 1)), (len(links), self.size))
        return matrix.sorted_indices()

    @cached_property
    def penalty(self) -> Regulariser:  # type: ignore[override]
        shape = len(self.offset), 1
        return Regulariser(shape, bounds=(np.broadcast_to(0.0, shape), np.broadcast_to(np.inf, shape)))

    def rounding(self, x: Array) -> float:
        return 0.0
