"""Closed forms, exact zeros and mistakes for the penalties that are known by their methods."""

import numpy as np
import pytest
from common import close
from scipy.optimize import isotonic_regression

import sparsedsl as sd


def test_sorted_l1_pools_exactly():
    assert sd.prox(sd.SortedL1([3, 1, 1, 0.5]), [-4.5, 0.25, 5, 1.5]).tolist() == [-2.75, 0, 2.75, 0.5]


@pytest.mark.parametrize("size", [5, 30, 500, 3000])
@pytest.mark.parametrize("spread", [1e-13, 1, 100])
def test_sorted_l1_is_an_isotonic_regression_of_the_magnitudes(size, spread):
    rng = np.random.default_rng(size)
    v = np.exp(spread * rng.standard_normal(size).round(2)) * rng.choice([-1, 0, 1], size)
    weights, order, expected = np.linspace(0.9, 0.1, size), np.argsort(-np.abs(v)), np.zeros(size)
    expected[order] = isotonic_regression(np.abs(v[order]) - weights, increasing=False).x.clip(0)
    assert sd.prox(sd.SortedL1(weights), v) == pytest.approx(np.sign(v) * expected, rel=1e-11, abs=1e-12)
    assert sd.value(sd.SortedL1(weights), v) == pytest.approx(weights @ np.abs(v[order]), rel=1e-13)


@pytest.mark.parametrize(
    "weights, expected", [([2, 0, 0], [1.5, -1.5, 1]), ([0, 0, 0], [3, -2, 1]), ([np.inf, 1, 0], [0, 0, 0])]
)
def test_sorted_l1_with_extreme_weights(weights, expected):
    assert sd.prox(sd.SortedL1(weights), [3.0, -2, 1]).tolist() == expected


def test_the_nuclear_norm_shrinks_singular_values_and_keeps_empty_rows():
    left, right = (np.linalg.qr(np.random.default_rng(0).standard_normal((size, 3)))[0] for size in (5, 4))
    left = np.insert(left, 0, 0, axis=0)
    found = sd.prox(sd.NuclearNorm(), (left * [5, 2, 0.5]) @ right.T)
    close(found, (left * [4, 1, 0]) @ right.T, 1e-12)
    assert not found[0].any() and not sd.prox(sd.NuclearNorm(), found, 4.1).any()


def test_the_simplex_along_each_axis():
    V, expected = np.array([[1.0, 0.5, -3], [0, 0, 9]]), [[0.75, 0.25, 0], [0, 0, 1]]
    assert sd.prox(sd.Simplex(axis=1), V).tolist() == sd.prox(sd.Simplex(), V.T).T.tolist() == expected
    assert sd.Simplex().prox(V[0] + 2.0**50, 1.0).tolist() == expected[0]


def test_the_simplex_allows_for_rounding_alone():
    points = np.full(3, 1 / 3, np.float32), [0.5, 0.501], [1.001, -0.001]
    assert [sd.value(0 * sd.Simplex(), x) for x in points] == [0, np.inf, np.inf]


def test_tasks_compete_for_each_feature():
    found = sd.prox(sd.ExclusiveLasso([range(3)], axis=1), [[4.0, 1, -1], [3, -3, 0.5]])
    close(found, [[2, 0, 0], [1, -1, 0]], 1e-15)
    assert np.count_nonzero(found) == 3


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: sd.SortedL1([1, 2, 0]), "weight 0 is 1 and the next is 2"),
        (lambda: sd.SortedL1([2, 1]), "2 weights for 3 entries"),
        (lambda: sd.SortedL1([1, 0, -1]), "not be negative"),
        (lambda: sd.SortedL1([1, np.nan, 0]), "NaN"),
        (lambda: sd.SortedL1(0.1), "use L1"),
        (lambda: sd.SortedL1(sd.Variable(3)), r"SortedL1\(weights, x\)"),
        (sd.NuclearNorm, "needs a matrix"),
        (lambda: sd.Simplex(axis=1), "is a vector"),
        (lambda: sd.ExclusiveLasso([[0, 3]]), "position 3 is outside"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.value(make(), np.ones(3))
