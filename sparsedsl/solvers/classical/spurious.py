"""Removing the tiny entries that a method leaves where the answer has zeros."""

import numpy as np

from ...arrays import Array
from ...form.regulariser import Regulariser


def without_spurious(penalty: Regulariser, x: Array, gradient: Array, curvatures: Array) -> Array:
    """Zero where a block's own proximal step would land on zero. `curvatures` are the loss's, one a row."""
    if penalty.ridge is not None:
        gradient, curvatures = gradient + penalty.ridge * x, curvatures + penalty.ridge.max(axis=1)
    steps = 1 / penalty.block_scales(curvatures)[:, None]
    vanishes = penalty.prox(x - steps * gradient, steps) == 0
    # Zeroing a part of an opaque atom's argument could leave its domain.
    return np.where(vanishes & ~(penalty.opaque_entries & penalty.has_sets), 0.0, x)
