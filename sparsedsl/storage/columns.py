"""Columns that are in memory, dense or sparse: joining, picking, centring and multiplying them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, offsets

# Columns in memory, as float64: a column-major array, or a scipy.sparse.csc_array.
Columns = Any
_TINY = 10_000
_SWAMPING = 1e4
_SINGLE = float(np.finfo(np.float32).eps)  # in a shorter float, real differences are as small as the spacing
_SAMPLE = 32  # rows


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


def centre(block: Array, weights: Array) -> Array:
    """Subtract each column's weighted mean in place, and return the means. The weights add up to 1."""
    reference = block[np.argmax(weights)].copy()
    block -= reference  # a constant column becomes exactly zero
    means = weights @ block
    block -= means
    return reference + means


def are_swamped(block: Array, centres: Array) -> Array:
    """Flags for the columns in which subtracting a centre would blur the differences between far smaller entries."""
    small = _SWAMPING * np.abs(block) < np.abs(centres)
    return block.max(axis=0, where=small, initial=-np.inf) > block.min(axis=0, where=small, initial=np.inf)


def sampled_rows(block: Array, rows: Array) -> tuple[Array, Array]:
    """Some of these rows, and an entry from the middle of each of their columns."""
    sample = block[rows[:: 1 + len(rows) // _SAMPLE]]
    return sample, np.sort(sample, axis=0)[len(sample) // 2]


def centre_sparing_digits(block: Array, weights: Array) -> Array:
    """As `centre`. But where huge entries make a mean that would swamp the others, a median or 0 is subtracted."""
    (sample, middle), means = sampled_rows(block, np.flatnonzero(weights)), weights @ block
    spread = np.sort(np.abs(sample - middle), axis=0)[len(sample) // 2]
    spared = np.flatnonzero((spread > 0) & (np.abs(means - middle) > _SWAMPING * spread) | are_swamped(sample, means))
    middle = middle[spared] * ~are_swamped(sample[:, spared], middle[spared])
    kept, centres = block[:, spared] - middle, centre(block, weights)
    block[:, spared], centres[spared] = kept, middle
    return centres


def precision_of(dtype: Any) -> float:
    """The relative spacing of a type's values, once they are float64."""
    return max(EPS, float(np.finfo(dtype).eps)) if np.dtype(dtype).kind == "f" else EPS


def are_constant(means: Array | float, deviations: Array, precision: float) -> Array:
    """Flags for the columns that differ by rounding alone: that of some arithmetic, or of storing a shorter float."""
    return deviations <= np.clip(precision, 32 * EPS, _SINGLE) * np.abs(means)


def centre_filled(
    block: Columns,
    weights: Array,
    is_allowed: Any = True,
    centred: Callable[[Array, Array], Array] = centre_sparing_digits,
) -> tuple[Columns, Array]:
    """A sparse block, and what was subtracted. Weights of 0 leave it as it is.

    Only a column that is mostly filled can lie close to the ones, and centring it at most doubles it.
    """
    means, filled = np.zeros(block.shape[1]), is_allowed & (2 * np.diff(block.indptr) > block.shape[0])
    if not (filled.any() and weights.any()):
        return block, means
    n, counts = block.shape[0], np.diff(block.indptr)
    part, moves = dense(block[:, filled]), np.repeat(filled, counts)
    means[filled], counts = centred(part, weights / weights.sum()), np.where(filled, n, counts)
    stays, starts = np.repeat(~filled, counts), offsets(counts)
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    values, rows = np.empty(len(stays)), np.empty(len(stays), starts.dtype)
    values[stays], rows[stays] = block.data[~moves], block.indices[~moves]
    values[~stays], rows[~stays] = part.ravel("F"), np.tile(np.arange(n), part.shape[1])
    return sp.csc_array((values, rows, starts), block.shape), means


def dense_deviations(block: Array, weights: Array) -> Array:
    centre(block, weights)
    return np.sqrt(weights @ np.square(block, out=block))


def sparse_deviations(block: Columns, weights: Array) -> Array:
    width = block.shape[1]
    column, weight = np.repeat(np.arange(width), np.diff(block.indptr)), weights[block.indices]
    reference = block[[np.argmax(weights)]].toarray()[0]
    has_gaps = np.bincount(column, weight > 0, width) < np.count_nonzero(weights)
    gap_weight = np.maximum(1 - np.bincount(column, weight, width), 0) * has_gaps
    shifted = block.data - reference[column]
    mean = np.bincount(column, weight * shifted, width) - gap_weight * reference
    stored = np.bincount(column, weight * (shifted - mean[column]) ** 2, width)
    return np.sqrt(stored + gap_weight * (reference + mean) ** 2)
