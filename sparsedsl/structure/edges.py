"""A graph's edges as arrays."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape


@dataclass(frozen=True, eq=False)
class Edges:
    """Edges between the nodes 0..size-1, none from a node to itself. `listed` is their tails and their heads.

    None stands for the chain 0-1-2-..., which then takes no memory. `weights` has one entry an edge, or one for all;
    none is zero, and a negative one compares the tail with minus the head.
    """

    size: int
    listed: tuple[Array, Array] | None
    weights: Array

    @classmethod
    def chain(cls, size: int) -> "Edges":
        return cls(size, None, np.ones(1))

    @classmethod
    def grid(cls, shape: Shape, skipped: int | None = None) -> "Edges":
        """From each entry of an array to the next one along each axis but the `skipped`, one axis after another."""
        size, axes = math.prod(shape), [axis for axis in range(len(shape)) if axis != skipped]
        if max((shape[axis] for axis in axes), default=1) == size:
            return cls.chain(size)
        positions = np.arange(size).reshape(shape)
        tails, heads = (
            np.concatenate([positions[:0], *(positions[(slice(None),) * axis + (part,)] for axis in axes)], axis=None)
            for part in (slice(None, -1), slice(1, None))
        )
        return cls(size, (tails, heads), np.ones(1))

    def __len__(self) -> int:
        return self.size - 1 if self.listed is None else len(self.listed[0])

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        return (np.arange(self.size - 1), np.arange(1, self.size)) if self.listed is None else self.listed

    @property
    def magnitudes(self) -> Array:
        return np.broadcast_to(np.abs(self.weights), len(self))

    @property
    def signs(self) -> Array:
        return np.broadcast_to(np.sign(self.weights), len(self))

    def matrix(self) -> Any:
        """One row an edge: 1 at the tail, and minus the weight's sign at the head."""
        count = len(self)
        values, columns = np.column_stack([np.ones(count), -self.signs]), np.column_stack(self.ends)
        return sp.csr_array((values.ravel(), columns.ravel(), 2 * np.arange(count + 1)), shape=(count, self.size))
