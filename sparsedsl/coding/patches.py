"""An image's overlapping patches, and the image that their codes give back."""

import copy
from typing import Any, Self

import numpy as np
from scipy import ndimage
from sklearn.utils import check_random_state

from .. import ModelError
from ..arrays import EPS, Array
from ..options import positive_count
from .encode import sparse_encode

_PATCHES_PER_CALL = 8192
_BLUR = 0.7
_TOL = 1e-3


class Patches:
    """An image's patches, each less its mean in each channel. Missing pixels hold a first guess."""

    def __init__(self, pixels: Array, observed: Array | None, size: Any, stride: Any) -> None:
        sides = [size, size] if np.ndim(size) == 0 else list(size)
        self.size = tuple(positive_count("patch_size", side) for side in sides)
        if len(self.size) != 2 or self.size == (1, 1):
            raise ModelError(f"patch_size must be one side or (height, width), of two pixels or more, not {size!r}.")
        if pixels.shape[0] < self.size[0] or pixels.shape[1] < self.size[1]:
            hint = ", or put the channels last" * (pixels.ndim == 3)
            raise ModelError(
                f"An image of shape {pixels.shape} is smaller than a patch of {self.size}. Lower patch_size{hint}."
            )
        self.stride = positive_count("stride", stride)
        if self.stride > min(self.size):
            raise ModelError(f"A stride of {stride} leaves gaps between patches of {self.size}. Lower it.")
        self.pixels = np.atleast_3d(pixels).astype(float)
        self.observed = None if observed is None else np.atleast_3d(observed)
        self.corners = pixels.shape[0] - self.size[0] + 1, pixels.shape[1] - self.size[1] + 1
        if self.observed is not None:
            self.pixels = np.dstack(
                list(map(_guessed, self.pixels.transpose(2, 0, 1), self.observed.transpose(2, 0, 1)))
            )
        self.varies = self._varying()

    def _varying(self) -> Array:
        """For each patch's corner and each channel, whether the patch is more than flat."""
        high, low = (own(self.pixels, (*self.size, 1)) for own in (ndimage.maximum_filter, ndimage.minimum_filter))
        top, left = self.size[0] // 2, self.size[1] // 2
        varies = high - low > 64 * EPS * np.abs(high)  # the first guess is rounded
        return varies[top : top + self.corners[0], left : left + self.corners[1]]

    def contrasts(self) -> Array:
        """Each channel's standard deviation within its patches that are not flat."""
        channels = range(count := self.pixels.shape[2])
        alone = (self.in_units(np.array([channel]), np.ones(count)) for channel in channels)
        stds = [own.sample(_PATCHES_PER_CALL, check_random_state(0))[0].std() for own in alone]
        return np.array(stds) * self.varies.any(axis=(0, 1))

    def in_units(self, channels: Array, units: Array) -> Self:
        """Some of the channels, each divided by its unit."""
        part = copy.copy(self)
        part.pixels, part.varies = self.pixels[..., channels] / units[channels], self.varies[..., channels]
        part.observed = None if self.observed is None else self.observed[..., channels]
        return part

    def atoms_in_units(self, atoms: Any, channels: Array, units: Array) -> Any:
        """Atoms for the patches of `in_units`. They keep their lengths."""
        if not isinstance(atoms, np.ndarray):  # they are still to be learnt
            return atoms
        scaled = (atoms.reshape(len(atoms), -1, len(units))[..., channels] / units[channels]).reshape(len(atoms), -1)
        before, after = (np.linalg.norm(own, axis=1, keepdims=True) for own in (atoms, scaled))
        return scaled * (before / np.where(after > 0, after, 1.0))

    def sample(self, count: int, random: np.random.RandomState) -> tuple[Array, Array | None]:
        """Of the patches that are not flat, unless all are."""
        varies = self.varies.any(axis=2)
        chosen = random.permutation(np.flatnonzero(varies | (not varies.any())))[:count]
        return self._at(*np.unravel_index(chosen, self.corners))[:2]

    def restored(self, atoms: Array, penalty: Any, refit: bool) -> Array:
        """The mean of the patches' fits. With a mask, a patch weighs as much as the pixels that it has seen."""
        steps = (np.unique(np.r_[0 : count : self.stride, count - 1]) for count in self.corners)
        tops, lefts = (corners.ravel() for corners in np.meshgrid(*steps, indexing="ij"))
        if self.observed is not None:
            is_whole = ndimage.minimum_filter(self.observed.all(axis=2), self.size)[
                tops + self.size[0] // 2, lefts + self.size[1] // 2
            ]
            tops, lefts = tops[~is_whole], lefts[~is_whole]
        total, weight = np.zeros(self.pixels.shape), np.zeros((*self.pixels.shape[:2], 1))
        for first in range(0, len(tops), _PATCHES_PER_CALL):
            top, left = tops[first : first + _PATCHES_PER_CALL], lefts[first : first + _PATCHES_PER_CALL]
            rows, seen, means = self._at(top, left)
            codes = sparse_encode(rows, atoms, penalty, mask=seen, tol=_TOL)
            fitted = (_refitted(rows, atoms, codes) if refit else codes) @ atoms
            shares = np.ones((len(top), 1)) if seen is None else seen.sum(axis=1, keepdims=True) + 1e-3
            fitted = (fitted.reshape(len(top), *self.size, -1) + means) * shares[..., None, None]
            for down, across in np.ndindex(self.size):
                total[top + down, left + across] += fitted[:, down, across]
                weight[top + down, left + across] += shares
        return np.divide(total, weight, out=self.pixels.copy(), where=weight > 0)

    def _at(self, tops: Array, lefts: Array) -> tuple[Array, Array | None, Array]:
        """The centred patches as rows, which of their entries are observed, and their means."""
        down, across = np.indices(self.size)
        places = tops[:, None, None] + down, lefts[:, None, None] + across
        values = self.pixels[places]
        means = values.mean(axis=(1, 2), keepdims=True)
        seen = None if self.observed is None else self.observed[places].reshape(len(tops), -1)
        return (values - means).reshape(len(tops), -1), seen, means


def _guessed(pixels: Array, observed: Array) -> Array:
    """A missing pixel takes the nearest known one's value, blurred over the usual distance to that."""
    if observed.all():
        return pixels
    distances, nearest = ndimage.distance_transform_edt(~observed, return_indices=True)
    blurred = ndimage.gaussian_filter(pixels[tuple(nearest)], _BLUR * distances[~observed].mean())
    return np.where(observed, pixels, blurred)


def _refitted(rows: Array, atoms: Array, codes: Array) -> Array:
    """Least squares on each row's support. Rows with supports of one size are solved together."""
    gram, products, sizes = atoms @ atoms.T, rows @ atoms.T, np.count_nonzero(codes, axis=1)
    gram[np.diag_indices_from(gram)] *= 1 + 1e-10  # a support may hold dependent atoms
    gram[np.diag_indices_from(gram)] += 1e-300
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        for own in np.array_split(alike, 1 + len(alike) * size**2 // 4_000_000):
            support = np.nonzero(codes[own])[1].reshape(-1, size)
            blocks, right = gram[support[:, :, None], support[:, None]], products[own[:, None], support]
            codes[own[:, None], support] = np.linalg.solve(blocks, right[..., None])[..., 0]
    return codes
