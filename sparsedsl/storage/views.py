"""Designs made of other designs, without a copy: scaled, picked, repeated, mixed, replaced or side by side."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets
from .columns import Columns, dense, join_columns, pick_columns
from .design import Design, Recipe, RowBlocks, tightest


class _Derived(Design):
    """Its columns are made from those of `base`, and a product costs one with all of `base`."""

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

    def prefetch(self, indices: Array) -> None:
        if self.base.can_hold(len(sources := self._sources(indices))):
            self.base.prefetch(sources)


class _View(_Derived):
    """Each column is made from one column of `base`."""

    def magnitudes(self, rows: Array) -> Array:
        return self.base.magnitudes(rows)[self._sources(np.arange(self.shape[1]))]

    def _converted(self, block: Array, indices: Array) -> Array:
        """Dense rows of those columns, as this view has them."""
        return block

    def recipe(self, indices: Array) -> Recipe | None:
        return self.base.recipe(self._sources(indices))

    def row_blocks(self, indices: Array) -> RowBlocks | None:
        blocks = self.base.row_blocks(self._sources(indices))
        return None if blocks is None else ((rows, self._converted(block, indices)) for rows, block in blocks)


class Scaled(_View):
    """A design with each column multiplied by a factor."""

    def __init__(self, base: Design, factors: Array) -> None:
        super().__init__(base, base.shape[1])
        self.factors = factors

    def magnitudes(self, rows: Array) -> Array:
        return self.base.magnitudes(rows) * np.abs(self.factors)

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


class Mixed(_Derived):
    """`base @ matrix + ones`, for a sparse matrix and one constant for each of its columns."""

    def __init__(self, base: Design, matrix: Any, ones: Array) -> None:
        super().__init__(base, matrix.shape[1])
        self.matrix, self.ones = matrix, ones

    def _sources(self, indices: Array) -> Array:
        return np.unique(self.matrix[:, indices].indices)

    def times(self, W: Array) -> Array:
        return self.base.times(self.matrix @ W) + self.ones @ W

    def transposed_times(self, R: Array) -> Array:
        return self.matrix.T @ self.base.transposed_times(R) + np.outer(self.ones, R.sum(axis=0))

    def columns(self, indices: Array) -> Columns:
        sources, ones = self._sources(indices), self.ones[indices]
        mixing = self.matrix[:, indices][sources]
        if self.residence is None or self.base.can_hold(len(sources)):
            block = self.base.columns(sources) @ mixing
        else:  # there may be room for these columns, and not for all that they are made of
            self.check_copy("This", len(indices) * self.shape[0])
            block = sum(panel @ mixing[span] for span, panel in self.base.panels(sources))
        if not sp.issparse(block):
            return np.asfortranarray(block + ones)
        if ones.any():
            block = block + sp.csc_array(np.ones((self.shape[0], 1))) @ sp.csc_array(ones[None])
        return sp.csc_array(block).sorted_indices()


class Replaced(Design):
    """A design with other columns in some places, and zeros in those of them that are left over."""

    def __init__(self, base: Design, places: Array, columns: Array) -> None:
        self.base, self.places, self.own = base, places, np.pad(columns, [(0, 0), (0, len(places) - columns.shape[1])])
        self.shape, self.is_sparse, self.residence = base.shape, base.is_sparse, base.residence
        self.number = np.full(base.shape[1], -1)
        self.number[places] = np.arange(len(places))

    @property
    def entries(self) -> int:
        return self.base.entries

    def times(self, W: Array) -> Array:
        return self.base.times(W * (self.number < 0)[:, None]) + self.own @ W[self.places]

    def transposed_times(self, R: Array) -> Array:
        out = self.base.transposed_times(R)
        out[self.places] = self.own.T @ R
        return out

    def magnitudes(self, rows: Array) -> Array:
        return self.base.magnitudes(rows) * (self.number < 0)

    def prefetch(self, indices: Array) -> None:
        self.base.prefetch(indices[self.number[indices] < 0])

    def columns(self, indices: Array) -> Columns:
        is_own = self.number[indices] >= 0
        blocks = [self.base.columns(indices[~is_own]), self.own[:, self.number[indices[is_own]]]]
        return pick_columns(join_columns(blocks, self.is_sparse), np.argsort(np.argsort(is_own, kind="stable")))


class SideBySide(Design):
    """The columns of several designs, one after another."""

    def __init__(self, parts: Sequence[Design]) -> None:
        self.parts, self.starts = parts, offsets([part.shape[1] for part in parts])
        self.shape = (parts[0].shape[0], int(self.starts[-1]))
        self.is_sparse, self.residence = any(part.is_sparse for part in parts), tightest(parts)

    @cached_property
    def entries(self) -> int:
        return sum(part.entries for part in self.parts)

    @property
    def pass_cost(self) -> float:
        return max(self.parts, key=lambda part: part.entries * part.pass_cost).pass_cost

    def magnitudes(self, rows: Array) -> Array:
        return np.concatenate([part.magnitudes(rows) for part in self.parts])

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
        if not others:
            return blocks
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
        first, *rest = (part.times(W[self.starts[i] : self.starts[i + 1]]) for i, part in enumerate(self.parts[:2]))
        out = sum(rest, first)
        for i, part in enumerate(self.parts[2:], 2):
            part.add_times(W[self.starts[i] : self.starts[i + 1]], out)
        return out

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
        source = self.starts.searchsorted(indices, side="right") - 1
        if (source[1:] < source[:-1]).any():
            order = np.argsort(source, kind="stable")
            return pick_columns(self.columns(indices[order]), np.argsort(order))
        cuts = source.searchsorted(np.arange(len(self.starts)))
        used = (cuts[1:] > cuts[:-1]).nonzero()[0].tolist() or [0]
        blocks = [self.parts[i].columns(indices[cuts[i] : cuts[i + 1]] - self.starts[i]) for i in used]
        return join_columns(blocks, self.is_sparse)


class Picks(Design):
    """Each row has a single 1, in the column that `positions` gives."""

    is_sparse = True

    def __init__(self, positions: Array, width: int) -> None:
        self.positions, self.shape = positions, (len(positions), width)

    @property
    def entries(self) -> int:
        return self.shape[0]

    def times(self, W: Array) -> Array:
        return W.take(self.positions, axis=0)

    def transposed_times(self, R: Array) -> Array:
        return np.column_stack([np.bincount(self.positions, column, self.shape[1]) for column in R.T])

    def squares(self, weights: Array) -> Array:
        return np.bincount(self.positions, weights, self.shape[1])

    def columns(self, indices: Array) -> Columns:
        return self._matrix[:, indices]

    @cached_property
    def _matrix(self) -> Columns:
        count = self.shape[0]
        return sp.csr_array((np.ones(count), self.positions, np.arange(count + 1)), self.shape).tocsc()

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether the rows are the entries of a symmetric matrix, and every column is picked."""
        table = self.positions.reshape(math.isqrt(self.shape[0]), -1)
        return np.array_equal(table, table.T) and bool(np.bincount(self.positions, minlength=self.shape[1]).all())
