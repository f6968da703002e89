import cvxpy as cp
import numpy as np

# An orthogonal design: the lasso has intercept 10 and coefficients (3, 1), soft-thresholded by lam.
X4 = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
Y4 = np.array([14.0, 12, 8, 6])


def close(actual, expected, atol=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def regression(n, p, seed=0, correlation=0.5, outputs=()):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    coef = np.zeros((p, *outputs))
    coef[:5] = rng.standard_normal((min(p, 5), *outputs))
    return X, X @ coef + 1 + 0.5 * rng.standard_normal((n, *outputs))


def same_optimum(fit, total, constraints=(), rel=2e-6):
    """The fit is optimal, at Clarabel's objective, and its bound does not pass that."""
    least = cp.Problem(cp.Minimize(total), list(constraints)).solve(cp.CLARABEL)
    assert fit.status == "optimal"
    assert abs(fit.objective - least) <= rel * abs(least)
    assert fit.objective - fit.gap <= least + 1e-7 * abs(least)
