"""Each factor of the interior-point method, against NumPy's dense least squares."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparsedsl.linalg.least_squares.choice import cheapest
from sparsedsl.linalg.least_squares.rows import Rows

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
