"""A matrix's columns, for kernels that read them entry by entry."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import dispatched


@dispatched
def length(self: Any, column: Any) -> Any:
    """How many entries a column stores."""


@dispatched
def entry(self: Any, column: Any, place: int) -> Any:
    """The sample and the value of a column's stored entry."""


class DenseColumns(NamedTuple):
    values: Array  # one column of the design a row

    def length(self, column: Any) -> int:
        return self.values.shape[1]

    def entry(self, column: Any, place: int) -> Any:
        return index(place), self.values[column, index(place)]


class SparseColumns(NamedTuple):
    starts: Array
    rows: Array
    values: Array

    def length(self, column: Any) -> Any:
        return np.int64(self.starts[column + index(1)] - self.starts[column])

    def entry(self, column: Any, place: int) -> Any:
        stored = self.starts[column] + index(place)
        return self.rows[stored], self.values[stored]
