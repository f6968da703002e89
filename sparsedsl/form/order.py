"""Chains of entries of x that must not fall, as a coupling whose matrix is seldom needed."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..structure.edges import Edges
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
        return Edges(self.size, (positions[links + 1], positions[links]), np.ones(1)).matrix().sorted_indices()

    @cached_property
    def penalty(self) -> Regulariser:  # type: ignore[override]
        shape = len(self.offset), 1
        return Regulariser(shape, bounds=(np.broadcast_to(0.0, shape), np.broadcast_to(np.inf, shape)))
