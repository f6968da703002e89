"""The few products through which solvers reach a design matrix, and the views built from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from ..errors import ModelError

# Columns in memory, as float64: a column-major array, or a scipy.sparse.csc_array.
Columns = Any
# Some columns, a stretch of rows at a time, as float64 arrays that the caller may change.
RowBlocks = Iterator[tuple[slice, Array]]

_SMALL_COPY = 1 << 24  # entries: 128 MB
_PANEL = 1 << 20
_TINY = 10_000


@dataclass(frozen=True)
class Residence:
    """Where a matrix lies when it is not in this process's memory. Every view of the matrix shares it."""

    place: str  # completes "X is ..."
    room: int  # how many entries a solver may copy into memory
    remedy: str  # how to make more room, as a sentence without its full stop
    pass_cost: float  # of one product, where that of a float64 matrix in memory is 1


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a device makes some columns: `matrix[:, sources] * factors + shifts`. Constants need no matrix."""

    matrix: "Design | None"
    sources: Array
    factors: Array
    shifts: Array


def tightest(designs: Iterable["Design"]) -> Residence | None:
    return min((d.residence for d in designs if d.residence is not None), key=lambda own: own.room, default=None)


class Design(ABC):
    """An n x p matrix. Operands and results are two-dimensional float64 arrays, with one column an output."""

    shape: tuple[int, int]
    labels: Sequence[Any] | None = None  # of the columns, where the user gave some
    is_sparse = False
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

    @property
    def entries(self) -> int:
        """How many numbers one product reads."""
        return self.shape[0] * self.shape[1]

    @property
    def pass_cost(self) -> float:
        """Of one product, where that of a float64 matrix in memory with as many entries is 1."""
        return 1.0 if self.residence is None else self.residence.pass_cost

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
        if home is None or entries <= home.room:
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

    def row_blocks(self, indices: Array) -> RowBlocks | None:
        """For a storage that can go through any number of columns in one pass; else None."""
        return None

    def recipe(self, indices: Array) -> Recipe | None:
        """For columns that a device can make by itself; else None."""
        return None

    def gram(self, weights: Array) -> Array:
        """X.T @ diag(weights) @ X, for a design that can be held."""
        return weighted_gram(self.columns(np.arange(self.shape[1])), weights)

    def squares(self, weights: Array) -> Array:
        """`column_squares`, without copying columns where that can be done."""
        return column_squares(self, weights)

    def deviations(self, weights: Array) -> Array:
        """Each column's weighted standard deviation, and exactly 0 for a constant one. The weights add up to 1."""
        deviate = _sparse_deviations if self.is_sparse else _dense_deviations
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


def centre(block: Array, weights: Array) -> Array:
    """Subtract each column's weighted mean in place, and return the means. The weights add up to 1."""
    reference = block[np.argmax(weights)].copy()
    block -= reference  # a constant column becomes exactly zero
    means = weights @ block
    block -= means
    return reference + means


def _dense_deviations(block: Array, weights: Array) -> Array:
    centre(block, weights)
    return np.sqrt(weights @ np.square(block, out=block))


def _sparse_deviations(block: Columns, weights: Array) -> Array:
    width = block.shape[1]
    column, weight = np.repeat(np.arange(width), np.diff(block.indptr)), weights[block.indices]
    reference = block[[np.argmax(weights)]].toarray()[0]
    has_gaps = np.bincount(column, weight > 0, width) < np.count_nonzero(weights)
    gap_weight = np.maximum(1 - np.bincount(column, weight, width), 0) * has_gaps
    shifted = block.data - reference[column]
    mean = np.bincount(column, weight * shifted, width) - gap_weight * reference
    stored = np.bincount(column, weight * (shifted - mean[column]) ** 2, width)
    return np.sqrt(stored + gap_weight * (reference + mean) ** 2)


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


class _View(Design):
    """Each column is made from one column of `base`, and a product costs one with all of `base`."""

    def __init__(self, base: Design, count: int) -> None:
        self.base, self.shape = base, (base.shape[0], count)
        self.is_sparse, self.residence = base.is_sparse, base.residence

    @property
    def entries(self) -> int:
        return self.base.entries

    @property
    def pass_cost(self) -> float:
        return self.base.pass_cost

    @abstractmethod
    def _sources(self, indices: Array) -> Array:
        """The base's columns."""

    def _converted(self, block: Array, indices: Array) -> Array:
        """Dense rows of those columns, as this view has them."""
        return block

    def recipe(self, indices: Array) -> Recipe | None:
        return self.base.recipe(self._sources(indices))

    def prefetch(self, indices: Array) -> None:
        self.base.prefetch(self._sources(indices))

    def row_blocks(self, indices: Array) -> RowBlocks | None:
        blocks = self.base.row_blocks(self._sources(indices))
        return None if blocks is None else ((rows, self._converted(block, indices)) for rows, block in blocks)


class Scaled(_View):
    """A design with each column multiplied by a factor."""

    def __init__(self, base: Design, factors: Array) -> None:
        super().__init__(base, base.shape[1])
        self.factors = factors

    def _sources(self, indices: Array) -> Array:
        return indices

    def _converted(self, block: Array, indices: Array) -> Array:
        return np.multiply(block, self.factors[indices], out=block)

    def recipe(self, indices: Array) -> Recipe | None:
        own, factors = super().recipe(indices), self.factors[indices]
        return own and replace(own, factors=own.factors * factors, shifts=own.shifts * factors)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        means, deviations = self.base.moments(weights)
        return means * self.factors, deviations * np.abs(self.factors)

    def times(self, W: Array) -> Array:
        return self.base.times(W * self.factors[:, None])

    def transposed_times(self, R: Array) -> Array:
        return self.base.transposed_times(R) * self.factors[:, None]

    def squares(self, weights: Array) -> Array:
        return self.base.squares(weights) * self.factors**2

    def columns(self, indices: Array) -> Columns:
        block = self.base.columns(indices)
        if sp.issparse(block):
            block.data *= np.repeat(self.factors[indices], np.diff(block.indptr))
        else:
            block *= self.factors[indices]
        return block


class Subset(_View):
    """Some columns of a design, less their `means`, without a copy."""

    def __init__(self, base: Design, indices: Array, means: Array | None = None) -> None:
        super().__init__(base, len(indices))
        self.indices, self.means = indices, np.zeros(len(indices)) if means is None else means

    def _sources(self, indices: Array) -> Array:
        return self.indices[indices]

    def _converted(self, block: Array, indices: Array) -> Array:
        return np.subtract(block, self.means[indices], out=block)

    def recipe(self, indices: Array) -> Recipe | None:
        own = super().recipe(indices)
        return own and replace(own, shifts=own.shifts - self.means[indices])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        means, deviations = self.base.moments(weights)
        return means[self.indices] - self.means, deviations[self.indices]

    def times(self, W: Array) -> Array:
        padded = np.zeros((self.base.shape[1], W.shape[1]))
        padded[self.indices] = W
        return self.base.times(padded) - self.means @ W

    def transposed_times(self, R: Array) -> Array:
        return self.base.transposed_times(R)[self.indices] - np.outer(self.means, R.sum(axis=0))

    def columns(self, indices: Array) -> Columns:
        block = self.base.columns(self.indices[indices])
        return np.asfortranarray(dense(block) - self.means[indices]) if self.means.any() else block


class Repeated(_View):
    """The columns `indices` of a design, which may repeat, without a copy."""

    def __init__(self, base: Design, indices: Array) -> None:
        super().__init__(base, count := len(indices))
        self.indices = indices
        self.adding = sp.csc_array((np.ones(count), indices, np.arange(count + 1)), shape=(base.shape[1], count))

    def _sources(self, indices: Array) -> Array:
        return self.indices[indices]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        means, deviations = self.base.moments(weights)
        return means[self.indices], deviations[self.indices]

    def times(self, W: Array) -> Array:
        return self.base.times(self.adding @ W)

    def transposed_times(self, R: Array) -> Array:
        return self.base.transposed_times(R)[self.indices]

    def columns(self, indices: Array) -> Columns:
        return self.base.columns(self.indices[indices])


class SideBySide(Design):
    """The columns of several designs, one after another."""

    def __init__(self, parts: Sequence[Design]) -> None:
        self.parts, self.starts = parts, offsets([part.shape[1] for part in parts])
        self.shape = (parts[0].shape[0], int(self.starts[-1]))
        self.is_sparse, self.residence = any(part.is_sparse for part in parts), tightest(parts)

    @property
    def entries(self) -> int:
        return sum(part.entries for part in self.parts)

    @property
    def pass_cost(self) -> float:
        return max(self.parts, key=lambda part: part.entries * part.pass_cost).pass_cost

    def _shares(self, indices: Array) -> list[tuple[Design, Array, Array]]:
        """Each part that has some of the columns, with flags for those and their indices in it."""
        source = np.searchsorted(self.starts, indices, side="right") - 1
        return [(self.parts[i], source == i, indices[source == i] - self.starts[i]) for i in np.unique(source)]

    def prefetch(self, indices: Array) -> None:
        for part, _, own in self._shares(indices) if self.residence else ():
            part.prefetch(own)

    def recipe(self, indices: Array) -> Recipe | None:
        """If the columns that are not constant come from one matrix."""
        matrix, sources, (factors, shifts) = None, np.zeros(len(indices), np.int64), np.zeros((2, len(indices)))
        for part, flags, wanted in self._shares(indices):
            if (own := part.recipe(wanted)) is None or (matrix and own.matrix and own.matrix is not matrix):
                return None
            matrix = matrix or own.matrix
            sources[flags], factors[flags], shifts[flags] = own.sources, own.factors, own.shifts
        return Recipe(matrix, sources, factors, shifts)

    def row_blocks(self, indices: Array) -> RowBlocks | None:
        """If the columns of all parts but one are few enough to hold."""
        if not len(indices):
            return None
        (part, flags, own), *others = sorted(self._shares(indices), key=lambda s: (not s[0].residence, -len(s[2])))
        if not self.can_hold(len(indices) - len(own)) or (blocks := part.row_blocks(own)) is None:
            return None
        rest = [(places, dense(other.columns(wanted))) for other, places, wanted in others]

        def joined(rows: slice, block: Array) -> Array:
            out = np.empty((len(block), len(indices)))
            for places, values in [(flags, block), *((places, columns[rows]) for places, columns in rest)]:
                out[:, places] = values
            return out

        return ((rows, joined(rows, block)) for rows, block in blocks)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        means, deviations = zip(*(part.moments(weights) for part in self.parts), strict=True)
        return np.concatenate(means), np.concatenate(deviations)

    def times(self, W: Array) -> Array:
        first, *rest = (part.times(W[self.starts[i] : self.starts[i + 1]]) for i, part in enumerate(self.parts))
        return sum(rest, first)

    def transposed_times(self, R: Array) -> Array:
        return np.concatenate([part.transposed_times(R) for part in self.parts])

    def gram(self, weights: Array) -> Array:
        widest = int(np.diff(self.starts).argmax())
        own, out = slice(*self.starts[widest : widest + 2]), np.empty((self.shape[1], self.shape[1]))
        others = np.delete(np.arange(self.shape[1]), own)
        out[:, others] = self.transposed_times(weights[:, None] * dense(self.columns(others)))
        out[others, own], out[own, own] = out[own, others].T, self.parts[widest].gram(weights)
        return out

    def squares(self, weights: Array) -> Array:
        return np.concatenate([part.squares(weights) for part in self.parts])

    def columns(self, indices: Array) -> Columns:
        source = np.searchsorted(self.starts, indices, side="right") - 1
        used = np.unique(source) if len(indices) else [0]
        blocks = [self.parts[i].columns(indices[source == i] - self.starts[i]) for i in used]
        joined = join_columns(blocks, self.is_sparse)
        if (np.diff(source) >= 0).all():
            return joined
        return pick_columns(joined, np.argsort(np.argsort(source, kind="stable")))


def join_columns(blocks: Sequence[Columns], sparse: bool) -> Columns:
    if sparse:
        blocks = [block if sp.issparse(block) else sp.csc_array(block) for block in blocks]
        return blocks[0] if len(blocks) == 1 else sp.hstack(blocks, format="csc")
    blocks = [dense(block) for block in blocks]
    return blocks[0] if len(blocks) == 1 else np.concatenate([block.T for block in blocks]).T


def pick_columns(block: Columns, indices: Array) -> Columns:
    return block[:, indices] if sp.issparse(block) else np.ascontiguousarray(block.T[indices]).T


def dense(block: Columns) -> Array:
    return block.toarray(order="F") if sp.issparse(block) else block


def cheapest(block: Columns) -> Columns:
    """Dense, if it is so small or so full that sparsity saves less than SciPy's calls cost."""
    return dense(block) if sp.issparse(block) and np.prod(block.shape) <= max(_TINY, 2 * block.nnz) else block


def weighted_gram(block: Columns, weights: Array) -> Array:
    """block.T @ diag(weights) @ block, for non-negative weights."""
    if sp.issparse(block := cheapest(block)):
        return (block.T @ block.multiply(weights[:, None]).tocsc()).toarray(order="C")
    if len(weights) and weights.min() == weights.max():
        return block.T @ block * weights[0]
    scaled = block * np.sqrt(weights)[:, None]
    return scaled.T @ scaled  # NumPy sees that both sides are one array, and computes half
