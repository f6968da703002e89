"""What the library finds out about a user's term from its values: that it is not convex, and which ties it holds."""

import numpy as np
import pytest
from common import close, regression
from scipy.optimize import isotonic_regression

import sparsedsl as sd

X, Y = regression(40, 5)
ORTHOGONAL = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


class ByValue(sd.Penalty):
    def __init__(self, value, prox=lambda v, step: v):
        super().__init__()
        self.function, self.prox = value, prox

    def value(self, x):
        return self.function(x)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "value",
    [
        np.count_nonzero,
        lambda x: np.minimum(np.abs(x), 1).sum(),
        lambda x: np.log1p(np.abs(x)).sum(),
        lambda x: np.sqrt(np.abs(x)).sum(),
        lambda x: np.abs(x).sum() - np.linalg.norm(x),
    ],
    ids=["count", "capped", "log", "root", "difference"],
)
def test_a_penalty_that_is_not_convex_is_refused(value, unit):
    with pytest.raises(sd.ModelError, match="ByValue is not convex"):
        sd.solve(sd.SquaredLoss(X, Y) + ByValue(lambda x: unit * value(x / unit)))


@pytest.mark.parametrize(
    "value",
    [
        lambda x: (np.sqrt(1 + x**2) - 1).sum(),
        lambda x: np.log(np.cosh(x)).sum(),
        lambda x: np.abs(x.astype(np.float32)).sum(),
        lambda x: -np.log(x).sum(),
        lambda x: np.exp(x).sum() - 1e6,
    ],
)
def test_rounding_and_overflow_are_not_taken_for_it(value):
    assert sd.explain(sd.SquaredLoss(X, Y) + ByValue(value)).solver == "proximal"


def test_a_set_that_is_not_convex_is_refused():
    class OneEntry(ByValue):
        is_set = True

    own = OneEntry(lambda x: 0 if np.count_nonzero(x) < 2 else np.inf, lambda v, _: v * (abs(v) == abs(v).max()))
    with pytest.raises(sd.ModelError, match="OneEntry is not convex"):
        sd.solve(sd.SquaredLoss(X, Y) + own)


def test_so_is_a_loss():
    class Cauchy(sd.Loss):
        def value(self, z, y):
            return np.log1p((z - y) ** 2)

        def gradient(self, z, y):
            return 2 * (z - y) / (1 + (z - y) ** 2)

    with pytest.raises(sd.ModelError, match="Cauchy is not convex"):
        sd.solve(Cauchy(X, Y) + sd.L1())


def ranked(levels):
    def prox(v, step):
        order, sizes = np.argsort(-np.abs(v)), np.empty(len(v))
        sizes[order] = isotonic_regression(np.abs(v)[order] - step * np.array(levels), increasing=False).x
        return np.sign(v) * sizes.clip(0)

    return ByValue(lambda x: np.sort(np.abs(x))[::-1] @ levels, prox)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("sign", [1, -1])
def test_refit_keeps_the_ties_of_an_own_penalty(unit, sign):
    loss = sd.SquaredLoss(ORTHOGONAL, unit * ORTHOGONAL @ [3, 2.8 * sign, 0.1])
    fit = sd.solve(loss + unit * ranked([1.5, 1, 0.5]), tol=1e-10)
    close(fit.refit(tol=1e-10).coef / unit, [2.9, 2.9 * sign, 0])


def test_entries_that_rest_on_one_kink_are_not_tied():
    beyond_two = ByValue(
        lambda x: np.maximum(np.abs(x) - 2, 0).sum(), lambda v, step: v - np.sign(v) * np.clip(abs(v) - 2, 0, step)
    )
    fit = sd.solve(sd.SquaredLoss(ORTHOGONAL, ORTHOGONAL @ [2.7, 2.3, 1]) + beyond_two, tol=1e-10)
    close(fit.coef, [2, 2, 1])
    close(fit.refit(tol=1e-10).coef, [2.7, 2.3, 1])
