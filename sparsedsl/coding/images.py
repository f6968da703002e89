"""Denoising and inpainting, by coding overlapping patches and averaging them.

Atoms are learnt from the patches that are not flat. `inpaint` starts from a blurred nearest-pixel guess, which gives
the patches' means and the first dictionary. If enough pixels are observed, it goes on learning from those alone.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from .. import L1, ModelError
from ..arrays import Array
from ..options import finite_non_negative, positive_count
from ..storage.labels import in_order, labels_of
from ..storage.reading import as_array, as_finite, as_real
from .dictionary import DictionaryLearning
from .noise import noise_in
from .patches import Patches

_PATCHES_PER_ATOM = 100  # to learn from
_NOISE_LEVELS = 3.5  # the default weight of L1, in standard deviations of the noise
_CODING_SHARE, _LEARNING_SHARE = 0.1, 0.7  # and for inpainting, as shares of the patches' standard deviation
_LEAST_SHARE_SEEN = 1 / 3  # with less, atoms learnt under the mask do worse than those of the first guess
_MOST_CLARITY = 8  # channels are coded together while their ratios of contrast to noise are within this factor


def denoise(
    image: Any,
    penalty: Any = None,
    *,
    noise: Any = None,
    dictionary: Any = None,
    n_atoms: int = 256,
    patch_size: int | tuple[int, int] = 8,
    stride: int = 1,
    refit: bool | None = None,
    random_state: Any = None,
) -> Array:
    """An image without its noise, of the same shape and type, and within each channel's range.

    Args:
        image: `(height, width)`, or `(height, width, channels)`.
        penalty: as for `sparse_encode`, in the image's own units. By default it is that of a `DictionaryLearning`
            given as `dictionary`, or else `3.5 * L1()`, with each channel in units of its noise.
        noise: its standard deviation, or one for each channel, for the default penalty. If None, each channel's is
            estimated from its finest details, outside the flat areas.
        dictionary: atoms as rows, each a patch in C order, as from scikit-learn's `extract_patches_2d`; or a
            `DictionaryLearning`, of which a copy is fitted to the image unless it is fitted already. By default,
            `n_atoms` atoms are learnt from the image.
        patch_size: one side, or `(height, width)`.
        stride: the pixels between one patch and the next. The work falls with its square.
        refit: whether to fit the atoms that each patch uses again by least squares, which undoes the shrinkage. That
            fit is free of the penalty and its sets. By default, only the default penalty is refitted.
    """
    given = _checked_image(image)
    patches = Patches(as_finite(given, "image", "To fill in such pixels, use inpaint."), None, patch_size, stride)
    penalty = getattr(dictionary, "penalty", None) if penalty is None else penalty
    refit = penalty is None if refit is None else refit
    dictionary, learning = _checked_dictionary(dictionary, patches), (n_atoms, random_state)
    if penalty is not None:
        if noise is not None:
            raise ModelError("noise only sets the default penalty. Give either noise or a penalty.")
        restored = patches.restored(_atoms(dictionary, patches, penalty, *learning), penalty, refit)
        return _like(restored, given, None)
    levels, restored = _noise_levels(noise, given), patches.pixels.astype(float)
    for channels in _alike(patches.contrasts(), levels):
        scaled, penalty = patches.in_units(channels, levels), _NOISE_LEVELS * L1()
        atoms = _atoms(patches.atoms_in_units(dictionary, channels, levels), scaled, penalty, *learning)
        restored[..., channels] = scaled.restored(atoms, penalty, refit) * levels[channels]
    return _like(restored, given, None)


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
    """The image with its missing pixels filled in, within the range of a channel's others, which stay as they are.

    Args:
        mask: True where a pixel is observed, of the image's shape or of its height and width. Others may be NaN.
        penalty: by default that of a `DictionaryLearning` given as `dictionary`, or else `0.1 * L1()`, with each
            channel in units of its patches' standard deviation.

    The other arguments are those of `denoise`. In both, each patch is solved to a relative gap of 1e-3.
    """
    given = _checked_image(np.ma.getdata(image) if np.ma.isMaskedArray(image) else image)
    observed = _checked_mask(in_order(mask, "mask", *labels_of(image, "image"), reference="image"), given.shape)
    known = as_finite(np.where(observed, given, 0), "image", "Set the mask to False at such pixels.")
    patches = Patches(known, observed, patch_size, stride)
    penalty = getattr(dictionary, "penalty", None) if penalty is None else penalty
    dictionary, restored = _checked_dictionary(dictionary, patches), patches.pixels.astype(float)
    if observed.all():
        return given.copy()
    if penalty is not None:
        restored = patches.restored(_atoms(dictionary, patches, penalty, n_atoms, random_state), penalty, refit=False)
    elif len(channels := np.flatnonzero(contrasts := patches.contrasts())):
        scaled, penalty = patches.in_units(channels, contrasts), _CODING_SHARE * L1()
        atoms = patches.atoms_in_units(dictionary, channels, contrasts)
        source = DictionaryLearning(n_atoms, _LEARNING_SHARE * L1()) if atoms is None else atoms
        atoms = _atoms(source, scaled, penalty, n_atoms, random_state)
        restored[..., channels] = scaled.restored(atoms, penalty, refit=False) * contrasts[channels]
    return np.where(observed, given, _like(restored, given, observed))


def _noise_levels(noise: Any, image: Array) -> Array:
    """One standard deviation a channel."""
    channels = np.atleast_3d(image).transpose(2, 0, 1)
    if noise is None:
        return np.array([noise_in(channel) for channel in channels])
    if np.shape(noise) not in ((), (len(channels),)):
        raise ModelError(f"noise has shape {np.shape(noise)}. Give one number, or {len(channels)}: one a channel.")
    return np.array([finite_non_negative("noise", level) for level in np.broadcast_to(noise, len(channels)).tolist()])


def _alike(contrasts: Array, levels: Array) -> Iterator[Array]:
    """The noisy channels, in sets to code together. A far clearer one would take all the atoms for itself."""
    left = np.flatnonzero((levels > 0) & (contrasts > 0))
    while len(left):
        clarity = np.maximum(contrasts[left] / levels[left], 1)
        is_near = clarity <= _MOST_CLARITY * clarity.min()
        yield left[is_near]
        left = left[~is_near]


def _checked_dictionary(dictionary: Any, patches: Patches) -> Any:
    """The atoms, unless they are still to be learnt."""
    if dictionary is None or (isinstance(dictionary, DictionaryLearning) and not hasattr(dictionary, "components_")):
        return dictionary
    atoms = as_finite(getattr(dictionary, "components_", dictionary), "dictionary")
    shape = (*patches.size, patches.pixels.shape[2])
    if atoms.ndim != 2 or atoms.shape[1] != math.prod(shape) or not len(atoms):
        raise ModelError(
            f"dictionary has shape {atoms.shape}, but patches of shape {shape} need "
            f"one row an atom and {math.prod(shape)} columns. Set patch_size to that of the dictionary."
        )
    return atoms


def _atoms(dictionary: Any, patches: Patches, penalty: Any, n_atoms: Any, random_state: Any) -> Array:
    if isinstance(dictionary, np.ndarray):
        return dictionary
    random = check_random_state(random_state)
    learner = DictionaryLearning(n_atoms, penalty) if dictionary is None else clone(dictionary)
    learner.random_state = random if learner.random_state is None else learner.random_state
    rows, seen = patches.sample(_PATCHES_PER_ATOM * positive_count("n_atoms", learner.n_atoms), random)
    learner.fit(rows)  # on the first guess: atoms that have seen only a few pixels stay full of holes
    if seen is not None and seen.mean() >= _LEAST_SHARE_SEEN:
        learner.set_params(initial=learner.components_).fit(rows, mask=seen)
    return learner.components_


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


def _like(pixels: Array, image: Array, observed: Array | None) -> Array:
    """In the image's shape and type, and within the range of each channel's known values."""
    known = np.ma.masked_array(image, False if observed is None else ~observed).reshape(-1, *image.shape[2:])
    least, most = np.asarray(known.min(axis=0)), np.asarray(known.max(axis=0))
    values = (pixels if image.dtype.kind == "f" else np.rint(pixels)).reshape(image.shape)
    inside = (values > least) & (values < most)  # the ends of a long integer's range are not floats
    return np.where(inside, np.where(inside, values, 0).astype(image.dtype), np.where(values <= least, least, most))
