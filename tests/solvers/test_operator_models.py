"""Models through a LinearOperator, which is only ever applied."""

import cvxpy as cp
import numpy as np
import pytest
from common import same_optimum
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import sparsedsl as sd

RNG = np.random.default_rng(0)
A, D = RNG.standard_normal((30, 48)), RNG.standard_normal((20, 48))
Y = A @ np.repeat([0, 1.0, 0, -1], 12) + RNG.standard_normal(30)
LOSSES = {
    "squared": (sd.SquaredLoss, Y, lambda z: cp.sum_squares(z - Y) / 60),
    "logistic": (sd.LogisticLoss, Y > 0, lambda z: cp.sum(cp.logistic(-cp.multiply(np.sign(Y), z))) / 30),
    "quantile": (sd.QuantileLoss, Y, lambda z: cp.norm1(z - Y) / 60),
}
TERMS = {
    "l1": (lambda w: (sd.L1(w), []), lambda w: (cp.norm1(w), [])),
    "signs": (lambda w: (sd.L1(w), [w >= 0]), lambda w: (cp.norm1(w), [w >= 0])),
    "sum": (lambda w: (sd.L1(w), [w.sum() == 1]), lambda w: (cp.norm1(w), [w.sum() == 1])),
    "fused": (lambda w: (sd.Fused(x=w), []), lambda w: (cp.norm1(cp.diff(w)), [])),
    "trend": (lambda w: (sd.TrendFilter(1, w), []), lambda w: (cp.norm1(cp.diff(w, 2)), [])),
    "analysis": (
        lambda w: (sd.L1(w) + sd.L1(sd.matmul(aslinearoperator(D), w)), []),
        lambda w: (cp.norm1(w) + cp.norm1(D @ w), []),
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("term", TERMS)
def test_against_the_written_matrix(loss, term):
    (make, y, by_hand), w = LOSSES[loss], cp.Variable(48)
    ours = make(aslinearoperator(A), y)
    (penalty, constraints), (their_penalty, their_constraints) = TERMS[term][0](ours.coef), TERMS[term][1](w)
    fit = sd.solve(ours + 0.05 * penalty, constraints)
    same_optimum(fit, by_hand(A @ w + cp.Variable()) + 0.05 * their_penalty, their_constraints)


def test_basis_pursuit_recovers_a_sparse_vector():
    w = sd.Variable(48)
    fit = sd.solve(sd.L1(w), [sd.matmul(aslinearoperator(A), w) == A[:, 3] - 2 * A[:, 7]])
    assert fit.status == "optimal" and fit.support == [3, 7]


@pytest.mark.parametrize("isotropic", [False, True])
def test_deblurring_takes_fewer_products_than_the_operator_has_columns(isotropic):
    products, image = [], np.pad(np.ones((40, 40)), 20)

    def blur(v):
        products.append(1)
        return gaussian_filter(v.reshape(80, 80), 1.0, mode="wrap").ravel()

    operator, w = LinearOperator((6400, 6400), blur, blur, dtype=float), sd.Variable((80, 80))
    y = blur(image) + np.random.default_rng(1).normal(0, 0.05, 6400)
    loss = sd.SquaredLoss(sd.matmul(operator, w.reshape(-1)), y, reduction="sum")
    fit = sd.solve(loss + 0.02 * sd.TotalVariation(w, isotropic=isotropic), tol=1e-4)
    assert fit.status == "optimal" and len(products) < 3200
    assert np.abs(fit[w] - image).mean() < 0.01


def test_an_operator_cannot_be_standardised():
    with pytest.raises(sd.ModelError, match="standardize"):
        sd.solve(sd.SquaredLoss(aslinearoperator(A), Y, standardize=True) + sd.L1())


def test_a_row_in_large_units_excuses_no_other():
    loss, rows, sides = sd.SquaredLoss(A, Y), D[:2] * [[1e7], [1]], np.array([1e7, 1])
    fit = sd.solve(loss + 0.1 * sd.L1(), [sd.matmul(aslinearoperator(rows), loss.coef) == sides])
    np.testing.assert_allclose(rows @ fit.coef, sides, rtol=1e-5)
