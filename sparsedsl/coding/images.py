"""Denoising and inpainting, by coding overlapping patches and averaging them."""

from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.base import clone
from sklearn.utils import check_random_state

from .. import L1, ModelError
from ..arrays import Array
from ..options import finite_non_negative, positive_count
from ..storage.reading import as_array, as_finite, as_real
from .dictionary import DictionaryLearning
from .encode import sparse_encode

_PATCHES_PER_CALL = 8192
_PATCHES_PER_ATOM = 100  # to learn from
_NOISE_LEVELS = 3.5  # the default weight of L1, in standard deviations of the noise
_CODING_SHARE, _LEARNING_SHARE = 0.1, 0.7  # and for inpainting, as shares of the patches' standard deviation
_LEAST_SHARE_SEEN = 1 / 3  # with less, atoms learnt under the mask do worse than those of the first guess
_BLUR = 0.7
_TOL = 1e-3


def denoise(
    image: Any,
    penalty: Any = None,
    *,
    noise: float | None = None,
    dictionary: Any = None,
    n_atoms: int = 256,
    patch_size: int | tuple[int, int] = 8,
    stride: int = 1,
    refit: bool | None = None,
    random_state: Any = None,
) -> Array:
    """An image without its noise, of the same shape and type, and within its range.

    Args:
        image: `(height, width)`, or `(height, width, channels)`.
        penalty: as for `sparse_encode`, in the image's own units. By default it is that of a `DictionaryLearning`
            given as `dictionary`, or else `3.5 * noise * L1()`.
        noise: its standard deviation, for the default penalty. If None, it is estimated from the finest details.
        dictionary: atoms as rows, each a patch in C order; or a `DictionaryLearning`, of which a copy is fitted to the
            image unless it is fitted already. By default, `n_atoms` atoms are learnt from the image.
        stride: the pixels between one patch and the next. The work falls with its square.
        refit: whether to fit the atoms that each patch uses again by least squares, which undoes the shrinkage. By
            default, only the default penalty is refitted.
    """
    given = _checked_image(image)
    patches = _Patches(as_finite(given, "image", "To fill in such pixels, use inpaint."), None, patch_size, stride)
    penalty = getattr(dictionary, "penalty", None) if penalty is None else penalty
    refit = penalty is None if refit is None else refit
    if penalty is None:
        level = _noise_in(patches.pixels) if noise is None else finite_non_negative("noise", noise)
        penalty = _NOISE_LEVELS * level * L1() if level else None
    elif noise is not None:
        raise ModelError("noise only sets the default penalty. Give either noise or a penalty.")
    atoms = _atoms(dictionary, patches, penalty, n_atoms, random_state)
    return given.copy() if atoms is None else _like(patches.restored(atoms, penalty, refit), given, given)


def inpaint(
    image: Any,
    mask: Any,
    penalty: Any = None,
    *,
    dictionary: Any = None,
    n_atoms: int = 256,
    patch_size: int | tuple[int, int] = 8,
    stride: int = 1,
    random_state: Any = None,
) -> Array:
    """The image with its missing pixels filled in, within the range of the others, which stay as they are.

    Args:
        mask: True where a pixel is observed, of the image's shape or of its height and width. Others may be NaN.
        penalty: by default that of a `DictionaryLearning` given as `dictionary`, or else `L1()` times a tenth of the
            patches' standard deviation.

    The other arguments are those of `denoise`.
    """
    given = _checked_image(np.ma.getdata(image) if np.ma.isMaskedArray(image) else image)
    observed = _checked_mask(mask, given.shape)
    known = as_finite(np.where(observed, given, 0), "image", "Set the mask to False at such pixels.")
    patches = _Patches(known, observed, patch_size, stride)
    penalty = getattr(dictionary, "penalty", None) if penalty is None else penalty
    if penalty is None:
        contrast = patches.sample(_PATCHES_PER_CALL, check_random_state(0))[0].std() if np.ptp(known[observed]) else 0
        penalty = _CODING_SHARE * contrast * L1() if contrast else None
        dictionary = (
            DictionaryLearning(n_atoms, _LEARNING_SHARE * contrast * L1()) if dictionary is None else dictionary
        )
    atoms = _atoms(dictionary, patches, None if observed.all() else penalty, n_atoms, random_state)
    restored = patches.pixels if atoms is None else patches.restored(atoms, penalty, refit=False)
    return np.where(observed, given, _like(restored, given, given[observed]))


class _Patches:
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
        self.pixels, self.observed = np.atleast_3d(pixels), None if observed is None else np.atleast_3d(observed)
        self.width = self.size[0] * self.size[1] * self.pixels.shape[2]
        self.corners = pixels.shape[0] - self.size[0] + 1, pixels.shape[1] - self.size[1] + 1
        if self.observed is not None:
            self.pixels = np.dstack(
                list(map(_guessed, self.pixels.transpose(2, 0, 1), self.observed.transpose(2, 0, 1)))
            )

    @property
    def is_mostly_missing(self) -> bool:
        return self.observed is not None and self.observed.mean() < _LEAST_SHARE_SEEN

    def sample(self, count: int, random: np.random.RandomState) -> tuple[Array, Array | None]:
        chosen = random.permutation(self.corners[0] * self.corners[1])[:count]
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


def _atoms(dictionary: Any, patches: _Patches, penalty: Any, n_atoms: Any, random_state: Any) -> Array | None:
    """With no penalty there is nothing to restore, and a given dictionary is only checked."""
    if dictionary is None or (isinstance(dictionary, DictionaryLearning) and not hasattr(dictionary, "components_")):
        if penalty is None:
            return None
        random = check_random_state(random_state)
        learner = DictionaryLearning(n_atoms, penalty) if dictionary is None else clone(dictionary)
        learner.random_state = random if learner.random_state is None else learner.random_state
        rows, seen = patches.sample(_PATCHES_PER_ATOM * positive_count("n_atoms", learner.n_atoms), random)
        learner.fit(rows)  # on the first guess: atoms that have seen only a few pixels stay full of holes
        if seen is not None and not patches.is_mostly_missing:
            learner.set_params(initial=learner.components_).fit(rows, mask=seen)
        return learner.components_
    atoms = as_finite(getattr(dictionary, "components_", dictionary), "dictionary")
    if atoms.ndim != 2 or atoms.shape[1] != patches.width or not len(atoms):
        raise ModelError(
            f"dictionary has shape {atoms.shape}, but patches of shape {(*patches.size, patches.pixels.shape[2])} need "
            f"one row an atom and {patches.width} columns. Set patch_size to that of the dictionary."
        )
    return None if penalty is None else atoms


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


def _noise_in(pixels: Array) -> float:
    """From the median size of second differences along both axes, in which little of a natural image is left."""
    detail, gain = pixels, 1.0
    for axis in (0, 1):
        order = min(2, pixels.shape[axis] - 1)
        detail, gain = np.diff(detail, order, axis), gain * (1, 2, 6)[order]
    return float(np.median(np.abs(detail)) / (0.6745 * np.sqrt(gain)))


def _checked_image(image: Any) -> Array:
    array = as_real(image, "image")
    if array.ndim not in (2, 3) or not array.size:
        raise ModelError(f"image must be (height, width) or (height, width, channels), not of shape {array.shape}.")
    return array


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    flags = as_array(mask, "mask")
    if flags.shape not in (shape, shape[:2]):
        raise ModelError(f"mask has shape {flags.shape}, but the image has shape {shape}. Give one flag a pixel.")
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise ModelError(
            "mask must be True where a pixel is observed, and False elsewhere. Pass mask > 0 or mask == 0."
        )
    observed = np.broadcast_to(flags.astype(bool).reshape(flags.shape + (1,) * (len(shape) - flags.ndim)), shape)
    if not observed.any(axis=(0, 1)).all():
        raise ModelError("mask leaves no pixel of the image, or of one channel. It is True where a pixel is observed.")
    return observed


def _like(pixels: Array, image: Array, known: Array) -> Array:
    """In the image's shape and type, and within the range of the known values."""
    least, most = known.min(), known.max()
    values = (pixels if image.dtype.kind == "f" else np.rint(pixels)).reshape(image.shape)
    inside = (values > least) & (values < most)  # the ends of a long integer's range are not floats
    return np.where(inside, np.where(inside, values, 0).astype(image.dtype), np.where(values <= least, least, most))
