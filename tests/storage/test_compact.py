"""Narrow types stay as they are, and give the products and answers of float64."""

import tracemalloc

import numpy as np
import pytest
from common import close
from storage_models import MODELS, check_against_memory, data

import sparsedsl as sd
from sparsedsl.kernels.threads import limit_threads
from sparsedsl.sklearn import SparseRegressor
from sparsedsl.storage import compact
from sparsedsl.storage.reading import as_design


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(compact, "_LEAST_ENTRIES", 0)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("dtype", "order"), [("int8", "C"), ("int8", "F"), ("float32", "C"), ("float32", "F")])
def test_the_answer_is_that_of_float64(at_any_size, dtype, order, name):
    check_against_memory(name, data()[0].astype(dtype, order))


@pytest.mark.parametrize("shape", [(1, 7), (7, 1), (35, 1100), (3001, 530), (5003, 131)])
@pytest.mark.parametrize(("dtype", "order"), [("int8", "C"), ("int8", "F"), ("float32", "C"), ("float32", "F")])
def test_products_have_the_precision_of_float64(at_any_size, monkeypatch, dtype, order, shape):
    monkeypatch.setattr(compact, "_WORK_PER_CALL", 2_000_000)
    rng = np.random.default_rng(0)
    X = rng.uniform(-128, 127, shape).astype(dtype, order)
    design, wide = as_design(X), X.astype(float)
    assert isinstance(design, compact.CompactDesign) and np.shares_memory(design.array, X)
    for k, density, threads in [(1, 1, 3), (1, 0.02, 1), (3, 0, 1), (5, 1, 3), (11, 1, 2), (19, 0.5, 2), (40, 0.9, 1)]:
        W = rng.standard_normal((shape[1], k)) * (rng.random((shape[1], 1)) < density)
        R = rng.standard_normal((k, shape[0])).T
        with limit_threads(threads):
            close(design.times(W), wide @ W, 1e-9)
            close(design.transposed_times(R), wide.T @ R, 1e-9)
    weights = rng.dirichlet(np.ones(shape[0]))
    close(design.deviations(weights), np.sqrt(weights @ (wide - weights @ wide) ** 2), 1e-11)


def test_flags_count_as_0_and_1(at_any_size):
    X = data()[0] > 0
    close(as_design(X).transposed_times(np.ones((len(X), 1)))[:, 0], X.sum(axis=0), 0)


def test_nan_is_named(at_any_size):
    X = data()[0].astype(np.float32)
    X[200, 17] = np.nan
    with pytest.raises(sd.ModelError, match="nan in row 200, column 17"):
        sd.SquaredLoss(X, data()[1])


def test_int8_is_never_widened_whole():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (1000, 30_000), np.int8)
    y = X[:, :10].sum(axis=1) + rng.standard_normal(1000)

    def predictions():
        return SparseRegressor(alpha=0.2, standardize=True).fit(X, y).predict(X)

    predictions()  # loading kernels is not counted
    tracemalloc.start()
    found, peak = predictions(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.corrcoef(found, y)[0, 1] > 0.9
    assert X.nbytes + peak < 8 * X.size / 4


@pytest.mark.parametrize("order", "CF")
def test_a_large_float64_array_times_a_few_columns(order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal((701, 1203)), order=order)
    for k, threads in [(2, 1), (3, 3), (10, 2), (11, 2)]:
        W, R = rng.standard_normal((1203, k)), rng.standard_normal((k, 701)).T
        with limit_threads(threads):
            close(as_design(X).times(W), X @ W, 1e-10)
            close(as_design(X).transposed_times(R), X.T @ R, 1e-10)
