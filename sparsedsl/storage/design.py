"""The few products through which solvers reach a design matrix, and the views built from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, offsets

# Columns in memory, as float64: a column-major array, or a scipy.sparse.csc_array.
Columns = Any

_SMALL_COPY = 1 << 24  # entries: 128 MB
_PANEL = 1 << 20
_TINY = 10_000


class Design(ABC):
    """An n x p matrix. Operands and results are two-dimensional float64 arrays, with one column an output."""

    shape: tuple[int, int]
    labels: Sequence[Any] | None = None  # of the columns, where the user gave some
    is_sparse = False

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
    def most_held(self) -> int:
        """How many columns make a copy that is small, by itself or beside the whole matrix."""
        n, p = self.shape
        return p if self.is_sparse else min(p, max(_SMALL_COPY, self.entries // 4) // max(n, 1))

    def can_hold(self, count: int) -> bool:
        return count <= self.most_held

    def panels(self, indices: Array) -> Iterator[tuple[slice, Columns]]:
        """Copies of the columns, a few at a time, each with its stretch of `indices`."""
        width = max(1, _PANEL * self.shape[1] // max(1, self.entries))
        for start in range(0, len(indices), width):
            yield slice(start, start + width), self.columns(indices[start : start + width])

    def squares(self, weights: Array) -> Array:
        """`column_squares`, without copying columns where that can be done."""
        return column_squares(self, weights)

    def deviations(self, weights: Array) -> Array:
        """Each column's weighted standard deviation, and exactly 0 for a constant one. The weights add up to 1."""
        deviate = _sparse_deviations if self.is_sparse else _dense_deviations
        return np.concatenate([deviate(block, weights) for _, block in self.panels(np.arange(self.shape[1]))])


def column_squares(design: Design, weights: Array) -> Array:
    """Each column's weighted sum of squares."""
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


class Scaled(Design):
    """A design with each column multiplied by a factor."""

    def __init__(self, base: Design, factors: Array) -> None:
        self.base, self.factors = base, factors
        self.shape, self.is_sparse = base.shape, base.is_sparse

    @property
    def entries(self) -> int:
        return self.base.entries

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


class Subset(Design):
    """Some columns of a design, less their `means`, without a copy."""

    def __init__(self, base: Design, indices: Array, means: Array | None = None) -> None:
        self.base, self.indices = base, indices
        self.means = np.zeros(len(indices)) if means is None else means
        self.shape, self.is_sparse = (base.shape[0], len(indices)), base.is_sparse

    @property
    def entries(self) -> int:
        return self.base.entries

    def times(self, W: Array) -> Array:
        padded = np.zeros((self.base.shape[1], W.shape[1]))
        padded[self.indices] = W
        return self.base.times(padded) - self.means @ W

    def transposed_times(self, R: Array) -> Array:
        return self.base.transposed_times(R)[self.indices] - np.outer(self.means, R.sum(axis=0))

    def columns(self, indices: Array) -> Columns:
        block = self.base.columns(self.indices[indices])
        return np.asfortranarray(dense(block) - self.means[indices]) if self.means.any() else block


class Repeated(Design):
    """The columns `indices` of a design, which may repeat, without a copy."""

    def __init__(self, base: Design, indices: Array) -> None:
        self.base, self.indices, count = base, indices, len(indices)
        self.shape, self.is_sparse = (base.shape[0], count), base.is_sparse
        self.adding = sp.csc_array((np.ones(count), indices, np.arange(count + 1)), shape=(base.shape[1], count))

    @property
    def entries(self) -> int:
        return self.base.entries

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
        self.is_sparse = any(part.is_sparse for part in parts)

    @property
    def entries(self) -> int:
        return sum(part.entries for part in self.parts)

    def times(self, W: Array) -> Array:
        first, *rest = (part.times(W[self.starts[i] : self.starts[i + 1]]) for i, part in enumerate(self.parts))
        return sum(rest, first)

    def transposed_times(self, R: Array) -> Array:
        return np.concatenate([part.transposed_times(R) for part in self.parts])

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
