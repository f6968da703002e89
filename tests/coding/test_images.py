"""Denoising and inpainting."""

import cvxpy as cp
import numpy as np
import pytest
from common import close
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import sparsedsl as sd
from sparsedsl.coding import DictionaryLearning, denoise, inpaint

RNG = np.random.default_rng(0)
DOWN, ACROSS = np.indices((32, 36))
GREY = 120 + 60 * np.where(ACROSS < 18, np.sign(np.sin(DOWN + 0.5)), np.sin(0.8 * ACROSS))
COLOUR = np.dstack([GREY, 250 - GREY, GREY / 2])
SMALL = {"n_atoms": 24, "patch_size": 5, "random_state": 0}


def error(image, clean):
    return np.sqrt(np.mean((image - clean) ** 2))


@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3)])
@pytest.mark.parametrize("refit", [False, True])
def test_denoising_on_an_orthonormal_dictionary_thresholds_each_patch(shape, refit):
    image = RNG.standard_normal(shape)
    patches = extract_patches_2d(image, (3, 2))
    means = patches.mean(axis=(1, 2), keepdims=True)
    atoms = np.linalg.qr(RNG.standard_normal((patches[0].size,) * 2))[0]
    codes = (patches - means).reshape(len(patches), -1) @ atoms.T
    codes = np.where(abs(codes) > 0.5, codes - (not refit) * 0.5 * np.sign(codes), 0)
    expected = reconstruct_from_patches_2d((codes @ atoms).reshape(patches.shape) + means, shape)
    ours = denoise(image, 0.5 * sd.L1(), dictionary=atoms, patch_size=(3, 2), refit=refit)
    close(ours, np.clip(expected, image.min((0, 1)), image.max((0, 1))), 0.01)


def test_inpainting_one_patch_matches_cvxpy():
    image, mask = RNG.standard_normal((4, 3)), np.arange(12).reshape(4, 3) % 5 > 0
    atoms = np.r_[np.ones((1, 12)), RNG.standard_normal((5, 12))]  # a free constant makes the centring immaterial
    code = cp.Variable(6)
    goal = cp.sum_squares(image[mask] - code @ atoms[:, mask.ravel()]) / 2 + 0.8 * cp.norm1(code[1:])
    cp.Problem(cp.Minimize(goal)).solve(cp.CLARABEL)
    expected = np.clip((code.value @ atoms).reshape(4, 3), image[mask].min(), image[mask].max())
    penalty = 0.8 * sd.L1(weights=[0, 1, 1, 1, 1, 1])
    ours = inpaint(np.where(mask, image, np.nan), mask, penalty, dictionary=atoms, patch_size=(4, 3))
    close(ours, np.where(mask, image, expected), 0.01)


def test_every_patch_over_a_missing_pixel_has_its_say():
    image, mask = RNG.standard_normal((9, 9)), np.arange(81).reshape(9, 9) != 40
    atoms = np.ones((1, 12))  # unpenalised, so a patch's fit is the mean of its observed pixels
    patches = np.where(extract_patches_2d(1.0 * mask, (4, 3)), extract_patches_2d(image, (4, 3)), np.nan)
    expected = np.nanmean(patches[np.isnan(patches).any(axis=(1, 2))])
    close(inpaint(image, mask, 1e-9 * sd.L1(), dictionary=atoms, patch_size=(4, 3))[4, 4], expected)


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_the_defaults_restore_stripes(clean):
    rng = np.random.default_rng(1)
    assert error(denoise(clean + rng.normal(0, 15, clean.shape), **SMALL), clean) < 7.5
    for mask in (rng.random(GREY.shape) < 0.6, rng.random(clean.shape) < 0.6):
        damaged = clean.copy()
        damaged[~mask] = np.nan
        filled = inpaint(damaged, mask, **SMALL)
        assert error(filled[~mask], clean[~mask]) < 0.35 * GREY.std() and np.isnan(damaged[~mask]).all()
        close(filled[mask], clean[mask], 0)


@pytest.mark.parametrize("penalty", [sd.L0() <= 2, 15 * sd.GroupNorm(2), 20 * sd.L1() + sd.NonNegative()])
def test_any_penalty(penalty):
    noisy = GREY + np.random.default_rng(1).normal(0, 15, GREY.shape)
    assert error(denoise(noisy, penalty, stride=2, **SMALL), GREY) < 12


def test_a_learner_is_copied_if_it_is_not_fitted():
    learner, noisy = DictionaryLearning(24, 30 * sd.L1()), GREY + RNG.normal(0, 15, GREY.shape)
    close(denoise(noisy, dictionary=learner, **SMALL), denoise(noisy, 30 * sd.L1(), **SMALL), 0)
    assert not hasattr(learner, "components_") and learner.random_state is None
    atoms = learner.fit(RNG.standard_normal((30, 25)) * 50).components_
    close(denoise(noisy, dictionary=learner, **SMALL), denoise(noisy, 30 * sd.L1(), dictionary=atoms, **SMALL), 0)


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.uint16, np.int64, np.float32, bool])
def test_images_keep_their_type_and_range(kind):
    top = 1 if kind in (np.float32, bool) else np.iinfo(kind).max
    image = np.where(GREY > 120, *np.array([top, -top * (kind is np.int8)], kind))[::-1].T
    mask, atoms = RNG.random(image.shape) < 0.7, np.linalg.qr(RNG.standard_normal((25, 25)))[0]
    for restore in (denoise, lambda image, *given, **options: inpaint(image, mask, *given, **options)):
        ours, exact = (restore(x, 0.1 * top * sd.L1(), dictionary=atoms, patch_size=5) for x in (image, 1.0 * image))
        assert ours.dtype == kind and ours.shape == image.shape
        assert image.min() <= ours.min() and ours.max() <= image.max()
        close(ours / top, exact / top, 1e-6 if kind is np.float32 else 0.5 / top + 1e-12)


def test_the_defaults_do_not_depend_on_the_units():
    noisy, mask = GREY + RNG.normal(0, 15, GREY.shape), RNG.random(GREY.shape) < 0.6
    close(256 * denoise(noisy / 256, **SMALL), denoise(noisy, **SMALL))
    close(256 * inpaint(noisy / 256, mask, **SMALL), inpaint(noisy, mask, **SMALL))


def test_flat_images_wide_holes_and_strides_leave_no_gap():
    flat, hole = np.full((20, 21), 7, np.uint8), (abs(DOWN - 16) > 8) | (abs(ACROSS - 18) > 8)
    assert (denoise(flat) == 7).all() and (inpaint(flat * hole[:20, :21], hole[:20, :21]) == 7).all()
    ramp = 1.0 * DOWN + ACROSS
    assert error(inpaint(ramp * hole, hole, stride=5, **SMALL), ramp) < 3
    close(denoise(ramp, 1e-9 * sd.L1(), dictionary=np.eye(25), patch_size=5, stride=5), ramp)
    close(inpaint(ramp, np.ones(ramp.shape)), ramp, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: denoise(GREY[:7]), "smaller than a patch"),
        (lambda: inpaint(GREY[:, :3], GREY[:, :3] > 0), "smaller than a patch"),
        (lambda: denoise(COLOUR.T), "channels last"),
        (lambda: denoise(GREY[0]), "height, width"),
        (lambda: denoise(GREY * np.nan), "use inpaint"),
        (lambda: denoise(COLOUR, dictionary=np.eye(64)), "192 columns"),
        (lambda: denoise(GREY, stride=9), "leaves gaps"),
        (lambda: denoise(GREY, patch_size=1), "two pixels"),
        (lambda: denoise(GREY, sd.L1(), noise=3), "either noise or a penalty"),
        (lambda: denoise(GREY, 25), "sum of penalties"),
        (lambda: inpaint(GREY, GREY.T > 0), "mask has shape"),
        (lambda: inpaint(GREY, GREY), "True where"),
        (lambda: inpaint(GREY, GREY < 0), "no pixel"),
        (lambda: inpaint(GREY * np.nan, GREY > 0), "mask to False"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(sd.ModelError, match=message):
        call()
