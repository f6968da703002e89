"""Each factor of the interior-point method, against NumPy's dense least squares."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparsedsl.linalg.fill import elimination
from sparsedsl.linalg.least_squares.banded import BandedQR
from sparsedsl.linalg.least_squares.bordered import DualNormal
from sparsedsl.linalg.least_squares.choice import cheapest, least_preimage
from sparsedsl.linalg.least_squares.rows import Rows
from sparsedsl.linalg.least_squares.sparse import SparseCholesky

WIDTH = 400
BAND = sp.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(WIDTH - 2, WIDTH))
STEPS = sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(19, 20))
PATTERNS = {
    "band": BAND,
    "shuffled band": sp.csr_array(BAND)[:, np.random.default_rng(0).permutation(WIDTH)],
    "band and a full column": sp.hstack([sp.csr_array(BAND)[:, 1:], np.ones((WIDTH - 2, 1))]),
    "grid": sp.vstack([sp.kron(STEPS, sp.eye_array(20)), sp.kron(sp.eye_array(20), STEPS)]),
    "random": sp.random_array((900, WIDTH), density=0.02, rng=np.random.default_rng(0)),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dense_rows", [0, 15, 500])
def test_the_cheapest_method_finds_the_minimum(pattern, dense_rows):
    rng = np.random.default_rng(1)
    sparse = sp.vstack([sp.csr_array((dense_rows, WIDTH)), PATTERNS[pattern], sp.eye_array(WIDTH)], "csr")
    sparse.data *= 10 ** rng.uniform(-2, 2, sparse.nnz)
    given = Rows(sparse.sorted_indices(), rng.standard_normal((dense_rows, WIDTH)), np.arange(dense_rows))
    none = np.zeros(sparse.shape[0], bool)
    rows, method = cheapest(given, none, none, none)
    ridge, gradient, shift = np.full(WIDTH, 1e-3), rng.standard_normal(WIDTH), rng.standard_normal(len(none))
    method.factor(rows, ridge)
    step, residual = method.solve(gradient, shift, 1e-16)
    whole, right = np.vstack([given.toarray(), np.diag(ridge**0.5)]), -np.r_[shift, gradient / ridge**0.5]
    expected = np.linalg.lstsq(whole, right)[0]
    np.testing.assert_allclose(step, expected, atol=1e-6 * np.abs(expected).max())
    np.testing.assert_allclose(residual, given.toarray() @ expected + shift, atol=1e-4)


@pytest.mark.parametrize("density", [0.01, 1.0])
@pytest.mark.parametrize("constraints", [0, 3])
@pytest.mark.parametrize("spread", [0, 6])
def test_a_large_design_takes_conjugate_gradients_until_they_are_slow(density, constraints, spread):
    """`spread` is the orders of magnitude of its rows' weights, which a kinked loss sets apart."""
    rng, height, width = np.random.default_rng(2), 1000, 1500
    X = sp.random_array((height, width), density=density, rng=rng, data_sampler=rng.standard_normal)
    X = sp.csr_array(X.multiply(10 ** rng.uniform(0, spread, (height, 1))))
    band = sp.diags_array([1e3, -2e3, 1e3], offsets=[0, 1, 2], shape=(width - 2, width))
    sparse = sp.vstack([sp.csr_array((constraints, width)), X, band, 3 * sp.eye_array(width)], "csr").sorted_indices()
    given = Rows(sparse, 1e3 * rng.standard_normal((constraints, width)), np.arange(constraints))
    of_data = np.isin(np.arange(sparse.shape[0]), constraints + np.arange(height))
    rows, method = cheapest(given, np.zeros(len(of_data), bool), np.ones(len(of_data), bool), of_data)
    gradient, shift = rng.standard_normal(width), rng.standard_normal(len(of_data))
    method.factor(rows, np.zeros(width))
    step, residual = method.solve(gradient, shift, 1e-12)
    whole = given.toarray()
    Q, R = np.linalg.qr(whole)
    expected = -np.linalg.solve(R, Q.T @ shift + np.linalg.solve(R.T, gradient))
    assert method.is_exact == bool(spread)
    np.testing.assert_allclose(step, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(residual, whole @ expected + shift, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_factor_by_fronts_inverts_any_pattern(seed):
    """With empty rows and columns, repeated columns, long rows and a full column."""
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 30, 700]), rng.choice([2, 25, 150])
    B = rng.standard_normal((height, width)) * (
        rng.random((height, width)) < rng.choice([0.01, 0.05, 0.6], (height, 1))
    )
    B[:, 0], B[:, -1] = B[:, width // 2], seed % 2
    rows, ridge, right = Rows.of(sp.csr_array(B)), rng.uniform(0.1, 1, width), rng.standard_normal(width)
    (method := SparseCholesky(rows, elimination(rows.sparse))).factor(rows, ridge)
    np.testing.assert_allclose(method.inverse(right), np.linalg.solve(B.T @ B + np.diag(ridge), right), atol=1e-9)


def test_nan_in_a_band_stays_within_the_factor():
    rows = Rows.of(BAND)
    rows.sparse.data[-9] = np.nan
    (method := BandedQR(rows, None, 0)).factor(rows, np.ones(WIDTH))
    divided = method.divided(np.ones((WIDTH, 2)), False)
    lower = np.linalg.cholesky((BAND.T @ BAND).toarray() + np.eye(WIDTH))
    assert np.allclose(divided[:50, 0], np.linalg.solve(lower, np.ones(WIDTH))[:50]) and np.isnan(divided[-1]).all()


@pytest.mark.parametrize("has_full_column", [False, True])
def test_a_few_sparse_sums_over_many_columns_are_solved_on_the_dual(has_full_column):
    rng, count, width = np.random.default_rng(3), 300, 1500
    sums = sp.random_array((count, width), density=0.015, rng=rng).tolil()
    sums[:, 0] = float(has_full_column)
    given = Rows.of(sp.vstack([sums, sp.eye_array(width)]))
    none, roots = np.zeros(count + width, bool), 10 ** rng.uniform(-1, 3, count + width)
    rows, method = cheapest(given, none, ~none, none)
    gradient, shift = rng.standard_normal(width), rng.standard_normal(count + width)
    method.factor(rows.scaled(roots), np.zeros(width))
    Q, R = np.linalg.qr(roots[:, None] * given.toarray())
    expected = -np.linalg.solve(R, Q.T @ shift + np.linalg.solve(R.T, gradient))
    assert isinstance(method, DualNormal)
    np.testing.assert_allclose(method.solve(gradient, shift, 1e-14)[0], expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(30, 10), (10, 30)])
@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_the_least_preimage_is_the_pseudoinverses(shape, kind):
    rng = np.random.default_rng(4)
    matrix = rng.standard_normal(shape) * 10 ** rng.uniform(-3, 3, shape[1])
    u = matrix @ np.linalg.lstsq(matrix, rng.standard_normal(shape[0]))[0]
    np.testing.assert_allclose(least_preimage(kind(matrix), matrix.T @ u), u, atol=1e-9)
