"""Convex multi-task feature learning (Argyriou, Evgeniou and Pontil 2008).

The best Omega is `(W @ W.T + eps * I)^(1/2)`, scaled to trace 1. That leaves the square of a smoothed nuclear norm,
whose prox and conjugate are known, so nothing alternates.
"""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import Variable, solve
from ..arrays import EPS, Array
from ..options import finite_non_negative, positive
from ..selection.notices import UNFINISHED
from ..size_limits import check_size
from ..sklearn.base import LossMaker
from .base import MultiTaskClassifier, MultiTaskModel, MultiTaskRegressor
from .squared_nuclear import SquaredNuclearNorm
from .tasks import Tasks


class _FeatureLearning(MultiTaskModel):
    gamma: float
    eps: float
    tol: float
    max_iter: int | None

    def _learn(self, data: Tasks, doubts: list[str]) -> tuple[Array, Array]:
        eps, W = finite_non_negative("eps", self.eps), Variable((self.n_features_in_, data.count), "W")
        objective = data.loss(W) + positive("gamma", self.gamma) * SquaredNuclearNorm(eps, W)
        fit = solve(objective, tol=self.tol, max_iter=self.max_iter)
        if fit.status in UNFINISHED:
            doubts.append(f"The fit stopped ({fit.status}) with the gap {fit.gap:.2g}. Raise max_iter or loosen tol.")
        self.objective_, self.dual_gap_, self.n_iter_ = fit.objective, fit.gap, fit.iterations
        self._keep_features(fit[W], eps)
        return fit[W], data.intercepts(fit, fit[W])

    def _keep_features(self, W: Array, eps: float) -> None:
        left, values, _ = np.linalg.svd(W, full_matrices=False)
        rank = np.count_nonzero(values > 10 * EPS * max(W.shape) * values[0])
        features, roots = left.T[:rank], np.sqrt(values[:rank] ** 2 + eps)
        rest = np.sqrt(eps) if rank or eps else 1.0  # every Omega suits W = 0
        trace = roots.sum() + rest * (len(W) - rank)
        signs = np.sign(features[np.arange(rank), np.abs(features).argmax(axis=1)])
        self.components_, self.component_weights_ = features * signs[:, None], roots / trace
        self._other_weight = rest / trace

    @property
    def omega_(self) -> Array:
        """The best Omega for `coef_`. It has a row and a column for each feature, so it is built on demand."""
        check_is_fitted(self, "coef_")
        check_size("memory", 8 * self.n_features_in_**2, "omega_", "Use components_ and component_weights_")
        learnt = (self.components_.T * (self.component_weights_ - self._other_weight)) @ self.components_
        learnt.flat[:: len(learnt) + 1] += self._other_weight
        return learnt


class MTFLRegressor(_FeatureLearning, MultiTaskRegressor):
    """Linear models of several tasks, on a few features that they learn together.

    Over W and a positive definite Omega of trace 1, it minimises the sum of the tasks' mean losses plus
    `gamma * trace(inv(Omega) @ (W @ W.T + eps * I))`.

    Args:
        eps: 0 gives the limit, in which W has an exact low rank and Omega may be singular.
        loss: "squared", "huber", "quantile" or "poisson"; or a `Loss` class, or a `functools.partial` of one.
        tol: the duality gap to reach, relative to the objective.

    Fitting sets `coef_` (W.T), `intercept_`, `tasks_`, `omega_`, `components_` (the shared features, one a row),
    `component_weights_` (their eigenvalues in Omega), `objective_`, `dual_gap_` and `n_iter_`.
    """

    def __init__(
        self,
        gamma: float = 0.01,
        *,
        eps: float = 0.0,
        loss: str | LossMaker = "squared",
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int | None = None,
    ) -> None:
        self.gamma, self.eps, self.loss = gamma, eps, loss
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter


class MTFLClassifier(_FeatureLearning, MultiTaskClassifier):
    """`MTFLRegressor` for labels. `loss` is "logistic", "hinge" or "squared_hinge"."""

    def __init__(
        self,
        gamma: float = 0.001,
        *,
        eps: float = 0.0,
        loss: str | LossMaker = "logistic",
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int | None = None,
    ) -> None:
        self.gamma, self.eps, self.loss = gamma, eps, loss
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter
