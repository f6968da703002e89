"""The level of an image's noise."""

import numpy as np
from scipy import ndimage

from ..arrays import EPS, Array

_RUN = 6  # so many details in a line do not vanish by chance, and a square of them is a fair sample


def noise_in(channel: Array) -> float:
    """From the median size of second differences along both axes, in which little of a natural image is left.

    A border, a background or a saturated area has no noise, so it and its rim are left out. If that leaves only thin
    lines, they are the edges of a drawing, and all the details count.
    """
    rounding = float(np.finfo(np.float32).eps) if channel.dtype == np.float32 else EPS
    detail, gain = channel.astype(float), 1.0
    sizes = ndimage.maximum_filter(np.abs(detail), 3, origin=-1)
    for axis in (0, 1):
        order = min(2, channel.shape[axis] - 1)
        detail, gain = np.diff(detail, order, axis), gain * (1, 2, 6)[order]
    detail = np.abs(detail)
    vanishes = detail <= 8 * rounding * sizes[: len(detail), : detail.shape[1]]
    detail[vanishes] = 0.0
    flat = _covered(vanishes, (1, _RUN)) | _covered(vanishes, (_RUN, 1))
    noisy = _covered(~ndimage.maximum_filter(flat, 5), (_RUN, _RUN))
    return float(np.median(detail[noisy] if noisy.any() else detail) / (0.6745 * np.sqrt(gain)))


def _covered(flags: Array, shape: tuple[int, int]) -> Array:
    """The flags that lie in a whole rectangle of flags."""
    return ndimage.binary_opening(flags, np.ones(shape, bool))
