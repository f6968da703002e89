"""Removing the tiny entries that a method leaves where the answer has zeros."""

import numpy as np

from ...arrays import Array
from ...compiler.regulariser import Regulariser


def block_means(penalty: Regulariser, values: Array) -> Array:
    """One positive value a row, equal within each block, as a prox needs of its steps."""
    block = penalty.block_of
    means = np.bincount(block, values)[block] / np.bincount(block)[block]
    return np.where(means > 0, means, means.max() or 1.0)


def without_specks(penalty: Regulariser, x: Array, gradient: Array, curvatures: Array) -> Array:
    """Zero where a block's own proximal step would land on zero. `curvatures` are the loss's, one a row."""
    if penalty.ridge is not None:
        gradient, curvatures = gradient + penalty.ridge * x, curvatures + penalty.ridge.max(axis=1)
    steps = 1 / block_means(penalty, curvatures)[:, None]
    vanishes = penalty.prox(x - steps * gradient, steps) == 0
    # Zeroing a part of an opaque atom's argument could leave its domain.
    return np.where(vanishes & ~(penalty.opaque_entries & penalty.has_sets), 0.0, x)
