"""One vector for an image, from the codes of its parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ModelError
from ..arrays import Array
from ..options import positive_count
from ..storage.labels import aligned
from ..storage.reading import as_finite


def pyramid_pool(
    codes: Any, positions: Any, shape: Sequence[float], *, levels: Sequence[int] = (1, 2, 4), normalize: bool = True
) -> Array:
    """Each atom's largest magnitude in each cell of a spatial pyramid.

    The result runs over the levels, then their cells in C order, then the atoms. An empty cell gives zeros.

    Args:
        codes: `(parts, atoms)`; or `(images, parts, atoms)` for images that share their positions, one row an image.
        positions: `(parts, 2)`, each part's row and column in the image, from 0 and below `shape`.
        shape: the image's height and width. Signals and volumes have one or three coordinates.
        levels: the cells along each side, for each level.
        normalize: whether to scale the result to length 1.
    """
    codes, positions = aligned({"codes": codes, "positions": positions})
    codes, positions, sides = as_finite(codes, "codes"), as_finite(positions, "positions"), as_finite(shape, "shape")
    if codes.ndim not in (2, 3) or sides.ndim != 1 or positions.shape != (codes.shape[-2], len(sides)):
        raise ModelError(
            f"codes have shape {codes.shape}, positions {positions.shape}, and the image's shape is {shape}. "
            "Give one position for each row of codes, with one coordinate for each side of the image."
        )
    for part in np.flatnonzero(((positions < 0) | (positions >= sides)).any(axis=1))[:1]:
        raise ModelError(
            f"Position {positions[part].tolist()} is outside an image of shape {shape}. Give the row, then the column."
        )
    if np.ndim(levels) != 1 or not len(levels):
        raise ModelError(f"levels must list the cells along a side for each level, such as (1, 2, 4), not {levels!r}.")
    magnitudes, pooled = np.abs(codes), []
    for level in (positive_count("A level", level) for level in levels):
        cells = np.ravel_multi_index(tuple((positions * level // sides).astype(int).T), (level,) * len(sides), "clip")
        pooled += [magnitudes[..., cells == cell, :].max(axis=-2, initial=0) for cell in range(level ** len(sides))]
    features = np.concatenate(pooled, axis=-1)
    if normalize:
        length = np.linalg.norm(features, axis=-1, keepdims=True)
        np.divide(features, length, out=features, where=length > 0)
    return features
