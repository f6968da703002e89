"""Poisson regression."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..kernels.row_gradients import EXPONENTIAL, LARGEST_LOG, RowGradient
from ..language.by_blocks import blockwise
from ..language.loss import Loss
from ..options import checked_choice
from .amounts import capped_exp, exponential_prox, log_or_zero, log_weighted, read_amounts
from .kinks import ROUNDING, within

_BELOW_ZERO = 1e-10  # of the largest count: how far rounding may take a mean that is held at 0


class PoissonLoss(Loss):
    """e^z - y z - (y - y log y), which is half the deviance, for counts or rates y >= 0. It predicts e^z.

    With `link="identity"` the mean is z itself, which is kept non-negative on the rows that count.
    """

    is_nonnegative = has_asymptotes = True
    notation = "exp(<z>) - y * <z> - (y - y * log(y))", r"e^{<z>} - y <z> - \left(y - y \log y\right)"

    def __new__(cls, *_: Any, link: str = "log", **__: Any) -> "PoissonLoss":
        is_identity = checked_choice("link", link, ("log", "identity")) == "identity"
        if is_identity and cls not in (PoissonLoss, IdentityPoissonLoss):
            raise ModelError(f"{cls.__name__} has formulas of its own, so it takes no link. Use PoissonLoss itself.")
        return super().__new__(IdentityPoissonLoss if is_identity else cls)

    def __init__(self, X: Any, y: Any, *, link: str = "log", **options: Any) -> None:
        super().__init__(X, y, **options)

    @blockwise()
    def encode(self, y: Any) -> Array:
        return read_amounts(y, "PoissonLoss")

    # The value and the conjugate go through the ratio of the mean to the count, so that huge counts lose no digits.
    def value(self, z: Array, y: Array) -> Array:
        ratio = z - log_or_zero(y)
        near = np.minimum(ratio, 1.0)
        with np.errstate(over="ignore"):
            return np.where((y > 0) & (ratio < 1), y * (np.expm1(near) - near), np.exp(z) - y * (1 + ratio))

    def gradient(self, z: Array, y: Array) -> Array:
        return self.curvature(z, y) - y

    def compiled_formula(self) -> RowGradient:
        return RowGradient(EXPONENTIAL, LARGEST_LOG)

    def curvature(self, z: Array, y: Array) -> Array:
        return capped_exp(z)

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        return exponential_prox(v + step * y, step)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return -y, np.full(y.shape, np.inf)

    def conjugate(self, u: Array, y: Array) -> Array:
        mean, near = u + y, np.abs(u) < y / 2
        ratio = np.where(near, np.log1p(u * near / np.where(near, y, 1.0)), log_or_zero(mean) - log_or_zero(y))
        return np.where(mean < -ROUNDING * y, np.inf, u * log_or_zero(y) + (mean * ratio - u))

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return log_weighted(weights * y, 0.0 * z) - log_weighted(weights, z)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        ratio = z - log_or_zero(y)  # near 0 in a good fit, where the cone is well scaled
        return cp.multiply(np.where(y > 0, y, 1.0), cp.exp(ratio)) - cp.multiply(y, ratio + 1)

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return np.exp(z)


class IdentityPoissonLoss(PoissonLoss):
    """What `PoissonLoss(..., link="identity")` makes. Its curvature has no bound, so solvers reach it by its prox."""

    has_asymptotes = False
    notation = "<z> - y * log(<z>) - (y - y * log(y))", r"<z> - y \log <z> - \left(y - y \log y\right)"
    gradient = curvature = None  # type: ignore[assignment]
    predict = staticmethod(Loss.predict)

    def value(self, z: Array, y: Array) -> Array:
        from scipy.special import kl_div

        rise = z / np.where(y > 0, y, 1.0) - 1
        near = np.clip(rise, -0.5, 0.5)
        far = kl_div(y, np.where(z >= -_BELOW_ZERO * (y.max() or 1.0), np.maximum(z, 0.0), z))
        return np.where((y > 0) & (rise == near), y * (near - np.log1p(near)), far)

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        larger = (np.abs(ahead := v - step) + np.sqrt(ahead**2 + 4 * step * y)) / 2
        return np.where(ahead > 0, larger, step * y / np.where(larger > 0, larger, 1.0))

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full(y.shape, -np.inf), np.ones(y.shape)

    def conjugate(self, u: Array, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return within(-y * np.log1p(-np.minimum(u, 1.0) * (y > 0)), u, -np.inf, 1.0)

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        mean, shift = (np.sum(weights * own, axis=0) / weights.sum(axis=0).clip(1e-300) for own in (y, y - z))
        return np.maximum(shift, mean / 2 - np.where(weights > 0, z, np.inf).min(axis=0))

    def to_program(self, program: Program, z: Rows, y: Array, weights: Array) -> None:
        used = np.flatnonzero(weights)
        program.add_logarithms(z[used], weights[used], (weights * y.ravel())[used], 0.0)

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        # Where the count is 0 the logarithm has no weight, and only holds z at or above 0.
        return z - cp.multiply(y, cp.log(z / np.where(y > 0, y, 1.0)) + 1)
