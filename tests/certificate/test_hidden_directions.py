"""No gap is claimed that leaves out a direction in the last digits. The optima come from exact arithmetic."""

import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedsl as sd

INF = np.inf


def least_squares_in_a_box(X, y, lower, upper):
    """With an intercept, over all the faces."""
    table = np.vectorize(Fraction)(np.c_[X, y])
    table -= table.sum(axis=0) / len(y)
    gram, least = table.T @ table, INF
    sides = [[None, *(Fraction(end) for end in ends if np.isfinite(end))] for ends in zip(lower, upper, strict=True)]
    for face in product(*sides):
        free, w = [j for j, end in enumerate(face) if end is None], np.array([end or Fraction(0) for end in face])
        system = np.c_[gram[np.ix_(free, free)], gram[free, -1] - gram[free, :-1] @ w]
        for j in range(len(free)):
            pivot = system[j] / system[j, j]
            system -= np.outer(system[:, j], pivot)
            system[j] = pivot
        w[free] = system[:, -1]
        if all(low <= own <= high for low, own, high in zip(lower, w, upper, strict=True)):
            least = min(least, float(np.append(w, -1) @ gram @ np.append(w, -1)) / (2 * len(y)))
    return least


FREE, ALL = [-INF] * 3, [INF] * 3
CASES = {
    "a rounded difference": lambda a, c, e: ([a, b := a + 1e-2 * c, b / 3 - a / 3], FREE, ALL),
    "a scaled difference": lambda a, c, e: ([a, b := a + 1e-3 * c, (b - a) / 1e-3 + 1e-10 * e], FREE, ALL),
    "a signed difference": lambda a, c, e: ([a, b := a + 1e-2 * c, b / 3 - a / 3], [-INF, -INF, 0], ALL),
    "a boxed difference": lambda a, c, e: (
        [a, b := a + 1e-4 * c, (b - a) / 1e-4 + 1e-8 * e],
        [-INF, -INF, -1e4],
        [INF, INF, 1e4],
    ),
    "an opposite at its bound": lambda a, c, e: ([a, 1e-13 * e - a, c], [0, 0, 0], ALL),
    "a signed copy": lambda a, c, e: ([a, a + 1e-14 * e, c], [-INF, 0, 0], ALL),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", [1, 3, 4])
@pytest.mark.parametrize(("kind", "outputs"), [(np.array, 1), (sp.csc_array, 1), (np.array, 2), (np.array, 9)])
def test_the_gap_covers_the_true_error(name, seed, kind, outputs):
    a, c, e, noise = np.random.default_rng(seed).standard_normal((4, 30))
    columns, lower, upper = CASES[name](a, c, e)
    X, y = np.column_stack(columns), a + c / 2 + noise
    optimum = least_squares_in_a_box(X, y, lower, upper)
    if outputs > 1:
        optimum += (outputs - 1) * least_squares_in_a_box(X, -y, lower, upper)
        y = np.outer(y, [1] + [-1] * (outputs - 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sd.ConvergenceWarning)
        fit = sd.solve(sd.SquaredLoss(kind(X), y) + sd.Box(lower, upper), max_iter=2000)
    assert fit.objective - optimum <= fit.gap + 1e-14
