"""The two convex steps of GO-MTL, and the start that they go from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from .. import Fit, Ridge, SquaredLoss, Variable, solve, value
from ..arrays import EPS, Array, inner
from ..language.penalty import applied_to
from ..language.terms import Term
from ..size_limits import check_size
from .tasks import SharedDesign, Tasks


@dataclass(frozen=True)
class Factors:
    """`fit` is the solve that found S for this L."""

    L: Array
    S: Array
    objective: float
    fit: Fit


class Alternation:
    """For the sum of the tasks' losses at W = L @ S, plus `penalty(S) + lam * |L|^2`."""

    def __init__(self, data: Tasks, S: Variable, penalty: Term, lam: float) -> None:
        self.data, self.S, self.penalty, self.lam = data, S, applied_to(penalty, S), lam
        self.is_rotatable = isinstance(data, SharedDesign) and data.make is SquaredLoss
        entries = (data.X.nnz if sp.issparse(data.X) else data.X.size) * (data.y.size // len(data.y)) * S.shape[0]
        if not self.is_rotatable:
            what = f"The step in L, on a design of {entries:,} entries,"
            check_size("memory", 32 * entries, what, "Use fewer components, features or rows")

    def start(self, tol: float) -> Factors:
        """The basis is made of the tasks that differ most when each is fitted alone."""
        data, count = self.data, self.S.shape[0]
        variable = Variable((data.X.shape[1], data.count))
        alone = solve(data.loss(variable) + 2 * self.lam * Ridge(variable), tol=tol, progress=False)[variable]
        L, chosen = np.zeros((len(alone), count)), qr(alone, mode="r", pivoting=True)[1][:count]
        L[:, : len(chosen)] = alone[:, chosen]
        S = np.abs(np.linalg.lstsq(L, alone, rcond=1e-3)[0])
        # L * c and S / c give the same W. Under a norm, this c gives the least penalty.
        cost, size = value(self.penalty, {self.S: S}), self.lam * inner(L, L)
        return self.best_weights(L * (cost / (2 * size)) ** (1 / 3) if 0 < cost < np.inf and size else L, None, tol)

    def best_weights(self, L: Array, start: Fit | None, tol: float) -> Factors:
        """The step in S and the intercepts."""
        fit = solve(self.data.loss(self.S, L) + self.penalty, tol=tol, warm_start=start, progress=False)
        return Factors(L, fit[self.S], fit.objective + self.lam * inner(L, L), fit)

    def best_basis(self, S: Array, offsets: Array, start: Array, tol: float) -> Array:
        """The step in L: a ridge regression on the products of each row's features with its task's weights."""
        data = self.data
        if self.is_rotatable:
            return self._by_rotation(S, offsets, tol)
        rows, tasks = data.pairs()
        options: dict[str, Any] = {"sample_weight": data.weights[rows], "offset": offsets[tasks], "reduction": "sum"}
        loss = data.make(_row_products(S.T[tasks], data.X[rows]), data.y.ravel(), intercept=False, **options)
        fit = solve(loss + 2 * self.lam * Ridge(), tol=tol, warm_start=start.T.ravel(), progress=False)
        return fit.coef.reshape(len(S), -1).T

    def _by_rotation(self, S: Array, offsets: Array, tol: float) -> Array:
        """In the singular vectors of S, a shared design's squares part into one ridge regression a component."""
        data, (left, values, right) = self.data, np.linalg.svd(S, full_matrices=False)
        if not (rank := np.count_nonzero(values > EPS * max(S.shape) * values[0])):
            return np.zeros((data.X.shape[1], len(S)))
        loss = SquaredLoss(data.X, (data.y - offsets) @ right[:rank].T, sample_weight=data.weights, intercept=False)
        ridge = Ridge(weights=np.broadcast_to(2 * self.lam / values[:rank] ** 2, loss.coef.shape))
        return solve(loss + ridge, tol=tol, progress=False).coef / values[:rank] @ left[:, :rank].T


def _row_products(weights: Array, X: Any) -> Any:
    """Row i is kron(weights[i], X[i])."""
    if sp.issparse(X):
        return sp.hstack([sp.diags_array(column) @ X for column in weights.T], format="csc")
    return (weights[:, :, None] * X[:, None, :]).reshape(len(X), -1)
