"""Locality-constrained coding and pyramid pooling."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from common import close
from sklearn.utils.estimator_checks import check_estimator

import sparsedsl as sd
from sparsedsl.coding import LocalityCoding, locality_encode, pyramid_pool

RNG = np.random.default_rng(0)
X, ATOMS = RNG.standard_normal((4, 5)), RNG.standard_normal((30, 5))


def reference(x, atoms, lam, sigma):
    c, d = cp.Variable(len(atoms)), np.exp(np.linalg.norm(atoms - x, axis=1) / sigma)
    objective = cp.sum_squares(x - c @ atoms) + lam * cp.sum_squares(cp.multiply(d, c))
    cp.Problem(cp.Minimize(objective / lam if lam else objective), [cp.sum(c) == 1]).solve(cp.CLARABEL)
    return c.value


@pytest.mark.parametrize(("size", "lam", "sigma"), [(8, 0.1, 2.0), (30, 0.1, 1.0), (30, 1e-4, 0.7), (30, 1, np.inf)])
def test_the_full_form_matches_cvxpy(size, lam, sigma):
    codes = locality_encode(X, ATOMS[:size], lam=lam, sigma=sigma)
    close(codes, [reference(x, ATOMS[:size], lam, sigma) for x in X])


@pytest.mark.parametrize("lam", [0, 0.01])
def test_the_nearest_neighbour_form_matches_cvxpy(lam):
    for x, code in zip(X, locality_encode(X, ATOMS, lam=lam, sigma=2, n_neighbors=4), strict=True):
        nearest = np.sort(np.argsort(np.linalg.norm(ATOMS - x, axis=1))[:4])
        assert np.flatnonzero(code).tolist() == nearest.tolist()
        close(code[nearest], reference(x, ATOMS[nearest], lam, 2))


def test_the_limits_of_locality():
    nearest = np.linalg.norm(ATOMS - X[:, None], axis=2).argmin(axis=1)
    close(locality_encode(X, ATOMS, sigma=1e-6), np.eye(30)[nearest])
    close(locality_encode(ATOMS, ATOMS, lam=0, n_neighbors=3), np.eye(30))
    close(locality_encode(ATOMS[:1], ATOMS[[0, 0]], lam=0, n_neighbors=5), [[0.5, 0.5]])
    # With almost no penalty, it is the exact fit whose weighted code is shortest.
    d = np.exp(np.linalg.norm(ATOMS - X[0], axis=1))
    shortest = np.linalg.pinv(np.c_[ATOMS, np.ones(30)].T / d) @ np.r_[X[0], 1] / d
    close(locality_encode(X[:1], ATOMS, lam=1e-14, sigma=1)[0], shortest, 1e-5)


def test_codes_ignore_a_shift_and_the_form_of_the_data():
    codes = locality_encode(X, ATOMS, n_neighbors=4)
    close(locality_encode(X + 1e6, ATOMS + 1e6, n_neighbors=4), codes)
    close(locality_encode(pd.DataFrame(X), sp.csr_array(ATOMS), n_neighbors=4), codes)


def test_the_estimator_checks():
    results = check_estimator(LocalityCoding(4, n_neighbors=2), on_skip=None)
    assert [result["status"] for result in results].count("passed") > 40


def test_pooling_by_hand():
    codes, positions = [[1, 0], [-3, 1], [0, 2], [2, 0]], [[0, 0], [1, 1], [0, 5], [3, 2]]
    expected = np.array([3, 2, 3, 1, 0, 2, 2, 0, 0, 0])
    close(pyramid_pool(codes, positions, (4, 6), levels=(1, 2), normalize=False), expected)
    both = pyramid_pool([codes, np.zeros((4, 2))], positions, (4, 6), levels=(1, 2))
    close(both, [expected / np.linalg.norm(expected), np.zeros(10)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: locality_encode(X, ATOMS.T), "one width"),
        (lambda: locality_encode(X * np.nan, ATOMS), "nan"),
        (lambda: locality_encode(X, ATOMS, lam=0), "lam must"),
        (lambda: locality_encode(X, ATOMS, sigma=-1), "sigma must"),
        (lambda: locality_encode(X, ATOMS, n_neighbors=0), "n_neighbors must"),
        (lambda: LocalityCoding(5).fit(X), "too few"),
        (lambda: pyramid_pool(X, np.zeros((3, 2)), (4, 4)), "one position"),
        (lambda: pyramid_pool(X, np.full((4, 2), 4), (4, 4)), "outside"),
        (lambda: pyramid_pool(X, np.zeros((4, 2)), (4, 4), levels=3), "levels must"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(sd.ModelError, match=message):
        call()
