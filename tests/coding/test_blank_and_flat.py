"""Blank rows teach nothing, flat areas hide nothing, and each channel has its own units."""

import copy

import numpy as np
import pytest
from common import close

import sparsedsl as sd
from sparsedsl.coding import (
    DictionaryLearning,
    EventDetector,
    HierarchicalCoding,
    SparseTopicalCoding,
    denoise,
    inpaint,
)
from sparsedsl.coding.noise import noise_in

RNG = np.random.default_rng(0)
ATOMS = np.linalg.qr(RNG.standard_normal((12, 8)))[0].T
CODES = RNG.standard_normal((600, 4)) * (np.arange(4) == RNG.integers(0, 4, (600, 1)))
X, OTHERS, BLANK = CODES @ ATOMS[:4], CODES @ ATOMS[4:], np.zeros((600, 12))

DOWN, ACROSS = np.indices((28, 30))
WAVES = 120 + 60 * np.sin(DOWN / 2 + ACROSS / 4)
RIPPLES = 120 + 60 * np.cos(DOWN / 4 - ACROSS / 2)
NOISE = RNG.normal(0, 15, (*WAVES.shape, 2))
SMALL = {"n_atoms": 24, "patch_size": 6, "random_state": 0}


def match(model, atoms):
    return np.abs(model.components_ @ atoms.T).max(axis=0).min()


def error(image, clean):
    return np.sqrt(np.mean((image - clean) ** 2))


def learner(**options):
    return DictionaryLearning(4, 0.1 * sd.L1(), batch_size=100, random_state=0, **options)


@pytest.mark.parametrize("rows, mask", [(BLANK, None), (OTHERS, BLANK > 0)], ids=["zero", "masked"])
def test_blank_batches_change_neither_the_dictionary_nor_what_it_learns_next(rows, mask):
    plain, paused = learner().partial_fit(X), learner().partial_fit(rows, mask=mask).partial_fit(X)
    close(paused.partial_fit(rows, mask=mask).components_, plain.components_, 0)
    close(paused.partial_fit(OTHERS[:50]).components_, plain.partial_fit(OTHERS[:50]).components_, 0)


@pytest.mark.parametrize("method", ["online", "batch"])
def test_blank_rows_among_others_change_no_fit(method):
    plain, padded = (learner(method=method).fit(rows) for rows in (X, np.insert(X, np.arange(600), 0, axis=0)))
    close(padded.components_, plain.components_, 0)
    close(padded.objectives_, plain.objectives_ / 2)
    close(learner(method=method, initial=ATOMS[:4]).fit(BLANK).components_, ATOMS[:4])


def test_faint_rows_replace_no_atom_but_new_signals_do():
    model, faint = learner().fit(X), 1e-3 * np.random.default_rng(1).standard_normal((2000, 12))
    faint[::500] = X[:4]
    assert match(model.partial_fit(faint), ATOMS[:4]) > 0.99
    for _ in range(8):
        model.partial_fit(OTHERS)
    assert match(model, ATOMS[4:]) > 0.99


def test_a_detector_sits_out_blank_windows():
    windows, blank = X[:60].reshape(30, 2, 12), np.zeros((100, 2, 12))
    plain = EventDetector(4, 0.1 * sd.L1(), smoothness=0, random_state=0)
    paused = copy.copy(plain).partial_fit(blank).partial_fit(np.r_[blank, windows])
    assert not paused.watch(blank).any()
    close(paused.components_, plain.fit(windows).components_, 0)
    close(paused.offset_, plain.offset_)


def test_blank_images_and_empty_documents_change_no_atom_or_topic():
    images, model = X[:120].reshape(30, 4, 12), HierarchicalCoding(4, 0.1 * sd.L1(), max_iter=3, random_state=0)
    close(model.fit(np.r_[np.zeros((300, 4, 12)), images]).components_.copy(), model.fit(images).components_)
    counts, model = np.rint(20 * X[:60] ** 2), SparseTopicalCoding(4, random_state=0)
    close(model.fit(np.r_[BLANK, counts]).components_, model.fit(counts).components_)


@pytest.mark.parametrize("kind", [float, np.float32, np.int16])
@pytest.mark.parametrize(
    "surround",
    [
        lambda image: np.pad(image, 30, constant_values=0.1),
        lambda image: np.pad(image, 4),
        lambda image: np.pad(image, 20, "edge"),
        lambda image: np.where((DOWN - 14) ** 2 + (ACROSS - 15) ** 2 < 130, image, 255),
        lambda image: np.r_[image, np.tile(np.arange(30) / 7, (60, 1)) + np.arange(60)[:, None] // 3],
    ],
    ids=["border", "thin border", "repeated edge", "disc", "gradient"],
)
def test_the_noise_is_measured_where_there_is_some(surround, kind):
    assert noise_in(surround(WAVES + NOISE[..., 0]).astype(kind)) == pytest.approx(15, rel=0.2)


def test_a_small_picture_on_a_wide_background_is_restored():
    inside = slice(60, -60), slice(60, -60)
    assert error(denoise(np.pad(WAVES + NOISE[..., 0], 60), stride=2, **SMALL)[inside], WAVES) < 7.5
    mask = np.pad(NOISE[..., 1] > 0, 60, constant_values=True)
    assert error(inpaint(np.pad(WAVES, 60), mask, **SMALL)[inside][2:-2, 2:-2], WAVES[2:-2, 2:-2]) < 5


def test_a_clean_drawing_is_left_as_it_is():
    drawing = 200.0 * ((DOWN - 14) ** 2 + (ACROSS - 15) ** 2 < 80) + 50 * (DOWN == ACROSS)
    close(denoise(drawing, **SMALL), drawing, 0)


@pytest.mark.parametrize("seed", range(2))
def test_each_channel_may_have_its_own_units(seed):
    rng, clean = np.random.default_rng(seed), np.dstack([WAVES, RIPPLES])
    units, origins, mask = 10 ** rng.uniform([-4, 1], [-1, 4]), rng.normal(0, 100, 2), rng.random(WAVES.shape) < 0.6
    for restore in (lambda x: denoise(x, **SMALL), lambda x: inpaint(x, mask, **SMALL)):
        close((restore((clean + NOISE) * units + origins) - origins) / units, restore(clean + NOISE), 0.01)
    restored = denoise((clean + NOISE) * units, noise=15 * units, **SMALL) / units
    assert all(error(restored[..., c], clean[..., c]) < 7.5 for c in range(2))


def test_clean_and_constant_channels_neither_suffer_nor_harm():
    image = np.dstack([WAVES + NOISE[..., 0], RIPPLES + NOISE[..., 1] / 1000, np.full(WAVES.shape, 0.3)])
    restored = denoise(image, **SMALL)
    assert error(restored[..., 0], WAVES) < 7.5 and error(restored[..., 1], RIPPLES) < 0.2
    close(restored[..., 2], 0.3, 0)
    close(inpaint(image, NOISE[..., 0] > 0, **SMALL)[..., 2], 0.3, 0)


def test_each_channel_keeps_its_own_range():
    """The atom ties the channels, so its fits leave the second one's range."""
    image, atoms = np.dstack([WAVES, RIPPLES / 100]), np.repeat(np.eye(4), 2, axis=1)
    options = {"penalty": sd.L1(), "dictionary": atoms, "patch_size": 2}
    for restored in denoise(image, **options), inpaint(image, NOISE[..., 0] > 0, **options):
        assert restored[..., 1].min() >= 0.6 and restored[..., 1].max() <= 1.8


def test_a_wrong_count_of_noise_levels():
    with pytest.raises(sd.ModelError, match="one a channel"):
        denoise(NOISE, noise=[1, 2, 3])
