"""The few products through which solvers reach a design matrix."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array
from ..errors import ModelError
from .columns import Columns, dense_deviations, join_columns, sparse_deviations, weighted_gram

# Some columns, a stretch of rows at a time, as float64 arrays that the caller may change.
RowBlocks = Iterator[tuple[slice, Array]]

_SMALL_COPY = 1 << 24  # entries: 128 MB
_PANEL = 1 << 20


@dataclass(frozen=True)
class Residence:
    """Where a matrix lies when it is not in this process's memory. Every view of the matrix shares it."""

    place: str  # completes "X is ..."
    room: int  # how many entries a solver may copy into memory
    remedy: str  # how to make more room, as a sentence without its full stop
    pass_cost: float  # of one product, where that of a float64 matrix in memory is 1
    is_operator: bool = False  # whether a column is a product, which only a solver that is named may ask for


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a device or a worker makes some columns: `matrix[:, sources] * factors + shifts`. Constants need none."""

    matrix: "Design | None"
    sources: Array
    factors: Array
    shifts: Array


def matrix_shape(shape: Sequence[int], what: str, as_column: str = "use .reshape(-1, 1)") -> tuple[int, int]:
    """The shape of something that is to be a design. `as_column` says how to make one of a vector."""
    if len(shape) != 2 or 0 in shape:
        hint = f" For one feature, {as_column}." if len(shape) == 1 else ""
        raise ModelError(
            f"{what} must be a matrix with at least one row and column, not of shape {tuple(shape)}.{hint}"
        )
    return int(shape[0]), int(shape[1])


def tightest(designs: Iterable["Design"]) -> Residence | None:
    return min((d.residence for d in designs if d.residence is not None), key=lambda own: own.room, default=None)


class Design(ABC):
    """An n x p matrix. Operands and results are two-dimensional float64 arrays, with one column an output."""

    shape: tuple[int, int]
    labels: Sequence[Any] | None = None  # of the columns, where the user gave some
    is_sparse = False
    precision = EPS  # of the entries as the user stored them
    residence: Residence | None = None

    @abstractmethod
    def times(self, W: Array) -> Array:
        """X @ W."""

    @abstractmethod
    def transposed_times(self, R: Array) -> Array:
        """X.T @ R."""

    @abstractmethod
    def columns(self, indices: Array) -> Columns:
        """A copy of some columns, which the caller may change."""

    def part(self, samples: Array, indices: Array) -> Columns:
        """A copy of some rows of some columns."""
        return join_columns([block[samples] for _, block in self.panels(indices)], self.is_sparse)

    def add_times(self, W: Array, out: Array) -> None:
        """out += X @ W."""
        out += self.times(W)

    @property
    def entries(self) -> int:
        """How many numbers one product reads."""
        return self.shape[0] * self.shape[1]

    @property
    def pass_cost(self) -> float:
        """Of one product, where that of a float64 matrix in memory with as many entries is 1."""
        return 1.0 if self.residence is None else self.residence.pass_cost

    @property
    def is_operator(self) -> bool:
        return self.residence is not None and self.residence.is_operator

    @property
    def most_held(self) -> int:
        """How many columns make a copy that is small, by itself or beside the whole matrix."""
        n, p = self.shape
        if self.residence is not None:
            return min(p, self.residence.room // max(n, 1))
        return p if self.is_sparse else min(p, max(_SMALL_COPY, self.entries // 4) // max(n, 1))

    def can_hold(self, count: int) -> bool:
        return count <= self.most_held

    def why_not_copied(self, entries: int | None = None) -> str | None:
        """Why so many entries, by default all, may not be brought into memory; and the remedy."""
        entries, home = self.shape[0] * self.shape[1] if entries is None else entries, self.residence
        if home is None or home.is_operator or entries <= home.room:
            return None
        return (
            f"it needs {entries:,} entries of X in memory at once, but X is {home.place} and there is room for "
            f"{home.room:,}. {home.remedy}"
        )

    def check_copy(self, purpose: str, entries: int | None = None) -> None:
        if reason := self.why_not_copied(entries):
            raise ModelError(f"{purpose} is not possible: {reason}.")

    def prefetch(self, indices: Array) -> None:  # noqa: B027
        """Says that these columns, at most `most_held`, are about to be asked for. One read can then serve all."""

    def panels(self, indices: Array) -> Iterator[tuple[slice, Columns]]:
        """Copies of the columns, a few at a time, each with its stretch of `indices`."""
        width = max(1, _PANEL * self.shape[1] // max(1, self.entries))
        fetched = max(1, len(indices) if self.residence is None else self.most_held)
        for first in range(0, len(indices), fetched):
            self.prefetch(indices[first : first + fetched])
            for start in range(first, min(first + fetched, len(indices)), width):
                span = slice(start, min(start + width, first + fetched))
                yield span, self.columns(indices[span])

    def magnitudes(self, rows: Array) -> Array:
        """Each column's least in a few rows, which shows a large mean; 0 where a look would cost a pass."""
        return np.zeros(self.shape[1])

    def row_blocks(self, indices: Array) -> RowBlocks | None:
        """For a storage that can go through any number of columns in one pass; else None."""
        return None

    def recipe(self, indices: Array) -> Recipe | None:
        """For columns that a device or a worker can make by itself; else None."""
        return None

    def gram(self, weights: Array) -> Array:
        """X.T @ diag(weights) @ X, for a design that can be held."""
        return weighted_gram(self.columns(np.arange(self.shape[1])), weights)

    def squares(self, weights: Array) -> Array:
        """`column_squares`, without copying columns where that can be done."""
        return column_squares(self, weights)

    def deviations(self, weights: Array) -> Array:
        """Each column's weighted standard deviation, and exactly 0 for a constant one. The weights add up to 1."""
        deviate = sparse_deviations if self.is_sparse else dense_deviations
        return np.concatenate([deviate(block, weights) for _, block in self.panels(np.arange(self.shape[1]))])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Each column's weighted mean, and `deviations`."""
        return self.transposed_times(weights[:, None])[:, 0], self.deviations(weights)


def column_squares(design: Design, weights: Array) -> Array:
    """Each column's weighted sum of squares."""
    if design.residence is not None and (total := weights.sum()) > 0:
        means, deviations = design.moments(weights / total)
        return total * (means**2 + deviations**2)
    out = np.empty(design.shape[1])
    for span, block in design.panels(np.arange(len(out))):
        out[span] = weights @ (block.multiply(block) if sp.issparse(block) else np.square(block, out=block))
    return out


class Identity(Design):
    is_sparse = True

    def __init__(self, size: int) -> None:
        self.shape = (size, size)

    @property
    def entries(self) -> int:
        return self.shape[0]

    def times(self, W: Array) -> Array:
        return W.copy()

    def transposed_times(self, R: Array) -> Array:
        return R.copy()

    def columns(self, indices: Array) -> Columns:
        count = len(indices)
        return sp.csc_array((np.ones(count), indices.copy(), np.arange(count + 1)), shape=(self.shape[0], count))


class Ones(Design):
    """The intercept's column."""

    def __init__(self, rows: int) -> None:
        self.shape = (rows, 1)

    def times(self, W: Array) -> Array:
        return np.repeat(W, self.shape[0], axis=0)

    def transposed_times(self, R: Array) -> Array:
        return R.sum(axis=0, keepdims=True)

    def columns(self, indices: Array) -> Columns:
        return np.ones((self.shape[0], len(indices)), order="F")

    def squares(self, weights: Array) -> Array:
        return weights.sum(keepdims=True)

    def recipe(self, indices: Array) -> Recipe:
        return Recipe(None, indices, np.zeros(len(indices)), np.ones(len(indices)))
