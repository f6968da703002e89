"""A LinearOperator is tested before it is believed."""

import numpy as np
import pytest
from common import close, regression
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import sparsedsl as sd

X, Y = regression(30, 30)
USES = [lambda A: sd.SquaredLoss(A, Y), lambda A: sd.matmul(A, sd.Variable(30))]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("adjoint", [X, 0.5 * X.T, 1.00001 * X.T, X.T * (np.arange(30) > 0)])
def test_a_wrong_adjoint_is_refused(use, unit, adjoint):
    with pytest.raises(sd.ModelError, match="not the adjoint"):
        use(LinearOperator(X.shape, lambda v: unit * X @ v, lambda u: unit * adjoint @ u))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (aslinearoperator(X * 1j), "real numbers"),
        (LinearOperator(X.shape, lambda v: np.fft.fft(v, axis=0), lambda u: u, dtype=float), "real numbers"),
        (aslinearoperator(np.where(X > 2, np.nan, X)), "NaN"),
        (LinearOperator(X.shape, lambda v: X @ v), "adjoint rmatvec"),
    ],
)
def test_so_is_an_operator_that_is_no_real_matrix(use, operator, cause):
    with pytest.raises(sd.ModelError, match=cause):
        use(operator)


def test_rounding_is_no_wrong_adjoint():
    single = X.astype(np.float32)
    operator = LinearOperator(X.shape, lambda v: single @ np.float32(v), lambda u: single.T @ np.float32(u))
    w = sd.Variable(30)
    close(sd.value(sd.L1(sd.matmul(operator, w)), {w: Y}), np.abs(X @ Y).sum(), 1e-2)
