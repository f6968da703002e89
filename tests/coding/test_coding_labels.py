"""Frames in any order of rows and columns give the codes and the streams of the plain arrays."""

import numpy as np
import pandas as pd
import pytest
from common import close

import sparsedsl as sd
from sparsedsl import coding
from sparsedsl.sklearn import SparseRegressor

RNG = np.random.default_rng(0)
X, ATOMS, MASK = RNG.poisson(3, (40, 5)) * 1.0, RNG.standard_normal((3, 5)), RNG.random((40, 5)) < 0.8
ROWS, COLUMNS, L1 = RNG.permutation(40), [3, 0, 4, 2, 1], 0.1 * sd.L1()

pytestmark = pytest.mark.parametrize("names", [list("abcde"), [10, 20, 30, 40, 50]], ids=["text", "numbers"])


def frame(values, names):
    return pd.DataFrame(values, range(100, 100 + len(values)), names)


def mixed(values, names):
    return frame(values, names).iloc[:, COLUMNS]


def test_dictionaries_masks_and_positions_follow_the_signals(names):
    signals, atoms, mask = frame(X, names), mixed(ATOMS, names), mixed(MASK, names).iloc[ROWS]
    close(coding.sparse_encode(signals, atoms, L1, mask=mask), coding.sparse_encode(X, ATOMS, L1, mask=MASK))
    close(coding.locality_encode(signals, atoms), coding.locality_encode(X, ATOMS))
    options = {"n_atoms": 4, "patch_size": 3, "random_state": 0}
    close(coding.inpaint(signals, mask, **options), coding.inpaint(X, MASK, **options))
    places = np.argwhere(np.ones((8, 5)))
    pooled = coding.pyramid_pool(signals, frame(places, ["row", "column"]).iloc[ROWS], (8, 5))
    close(pooled, coding.pyramid_pool(X, places, (8, 5)))
    with pytest.raises(sd.ModelError, match="dictionary lacks"):
        coding.sparse_encode(signals, atoms.rename(columns={names[0]: names[0] * 7}), L1)


def test_later_batches_follow_the_first(names):
    plain = coding.DictionaryLearning(3, L1, initial=ATOMS).partial_fit(X).partial_fit(X).partial_fit(X, mask=MASK)
    model = coding.DictionaryLearning(3, L1, initial=mixed(ATOMS, names)).partial_fit(frame(X, names))
    model.partial_fit(mixed(X, names)).partial_fit(mixed(X, names), mask=MASK[:, COLUMNS])
    close(model.components_, plain.components_)
    codes = model.set_output(transform="pandas").transform(mixed(X, names))
    close(model.inverse_transform(codes.iloc[:, ::-1]), plain.transform(X) @ plain.components_)
    with pytest.raises(sd.ModelError, match="lacks"):
        model.partial_fit(frame(X, names).iloc[:, 1:])
    with pytest.raises(sd.ModelError, match="not numeric"):
        model.transform(frame(X, names).astype({names[0]: "category"}))


def test_the_other_learners(names):
    for model in coding.SparseTopicalCoding(2, random_state=0), coding.LocalityCoding(4, random_state=0):
        close(model.fit(frame(X, names)).transform(mixed(X, names)), model.fit(X).transform(X))
    windows, model = X.reshape(10, 4, 5), coding.EventDetector(3, L1, smoothness=0, random_state=0)
    listed = [(mixed if place % 2 else frame)(window, names) for place, window in enumerate(windows)]
    close(model.fit(listed).watch(listed[1:]), model.fit(windows).watch(windows[1:]))


def test_a_stream_does_not_scale_up_rounding(names):
    totals = np.random.default_rng(1).dirichlet(np.ones(3), 40).sum(axis=1)
    model = SparseRegressor(alpha=0.01, standardize=True).partial_fit(frame(np.c_[X[:, :4], totals], names), X[:, 4])
    assert np.ptp(totals) > 0 and model.coef_[4] == 0


def test_a_stream_of_frames(names):
    Y, weights, plain, model = X @ ATOMS.T, np.arange(1.0, 41), SparseRegressor(), SparseRegressor()
    model.partial_fit(frame(X, names), frame(Y, list("pqr")))
    later, own = frame(Y, list("pqr")).iloc[ROWS, ::-1], frame(weights, ["w"])["w"].iloc[::-1]
    close(
        model.partial_fit(mixed(X, names), later, own).coef_, plain.partial_fit(X, Y).partial_fit(X, Y, weights).coef_
    )
