"""Grouping and overlap in multi-task learning (Kumar and Daumé 2012)."""

import numpy as np

from .. import Variable
from ..arrays import Array
from ..language.terms import Term
from ..options import non_negative, positive, positive_count
from ..selection.notices import UNFINISHED
from ..sklearn.base import LossMaker
from .alternation import Alternation, Factors
from .base import MultiTaskClassifier, MultiTaskModel, MultiTaskRegressor
from .tasks import Tasks

_LOOSEST = 1e-3  # the relative gap of the roughest step


class _Grouping(MultiTaskModel):
    n_components: int | None
    mu: float
    lam: float
    tol: float
    max_iter: int

    def _learn(self, data: Tasks, doubts: list[str]) -> tuple[Array, Array]:
        most = min(data.count, self.n_features_in_)
        count = most if self.n_components is None else positive_count("n_components", self.n_components)
        S = Variable((count, data.count), "S")
        S.axis_labels = None, self.tasks_.tolist()
        steps = Alternation(data, S, positive("mu", self.mu) * self._checked_penalty(), positive("lam", self.lam))
        best = self._alternate(steps, non_negative("tol", self.tol), positive_count("max_iter", self.max_iter), doubts)
        self.components_, self.task_weights_, self.objective_ = best.L.T.copy(), best.S.T.copy(), best.objective
        return best.L @ best.S, data.intercepts(best.fit, best.L @ best.S)

    def _alternate(self, steps: Alternation, tol: float, max_iter: int, doubts: list[str]) -> Factors:
        """Rounds carry momentum in S. One that would raise the objective is dropped, and the next has none."""
        accuracy = loosest = max(tol, min(1000 * tol, _LOOSEST))
        best = steps.start(accuracy)
        before, streak, objectives = best.S, 0, [best.objective]
        for _ in range(max_iter):
            share = max(streak - 1, 0) / (streak + 2)
            L = steps.best_basis(
                best.S + share * (best.S - before), steps.data.offsets(best.fit), best.L, accuracy / 10
            )
            found = steps.best_weights(L, best.fit, accuracy)
            gain = (best.objective - found.objective) / (abs(best.objective) or 1.0)
            if gain >= 0:
                before, best = best.S, found
            objectives.append(best.objective)
            if gain > tol / 10:
                streak, accuracy = streak + 1, min(max(gain, tol), loosest)
            elif share or accuracy > tol:
                streak, accuracy = 0, accuracy if share else max(accuracy / 10, tol)
            else:
                if found.fit.status in UNFINISHED:
                    doubts.append(f"The last step in S stopped early ({found.fit.status}). Loosen tol.")
                break
        else:
            doubts.append(f"The objective was still falling after {max_iter:,} rounds. Raise max_iter or loosen tol.")
        self.objectives_, self.n_iter_ = np.array(objectives), len(objectives) - 1
        return best


class GOMTLRegressor(_Grouping, MultiTaskRegressor):
    """Linear models of several tasks, each a sparse mix of a few basis models: W = L @ S.

    It lowers the sum of the tasks' mean losses plus `mu * penalty(S) + lam * |L|_F^2`, by convex steps in L and in S.
    That is not convex, so the answer is a stationary point. The start is not random.

    Args:
        n_components: how many basis models. None is one a task, or one a feature if those are fewer.
        penalty: any sum of penalties without an expression, on S, with one row a component and one column a task.
            None is `L1()`.
        loss: "squared", "huber", "quantile" or "poisson"; or a `Loss` class, or a `functools.partial` of one.
        tol: it stops when a round, solved to this relative gap, gains less than a tenth of this share.
        max_iter: the most rounds.

    Fitting sets `coef_`, which is `task_weights_ @ components_`; `components_` (L.T), `task_weights_` (S.T),
    `intercept_`, `tasks_`, `objective_`, `objectives_` (at the start and after each round) and `n_iter_`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        penalty: Term | None = None,
        *,
        mu: float = 0.01,
        lam: float = 0.01,
        loss: str | LossMaker = "squared",
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = 1000,
    ) -> None:
        self.n_components, self.penalty, self.mu, self.lam, self.loss = n_components, penalty, mu, lam, loss
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter


class GOMTLClassifier(_Grouping, MultiTaskClassifier):
    """`GOMTLRegressor` for labels. `loss` is "logistic", "hinge" or "squared_hinge"."""

    def __init__(
        self,
        n_components: int | None = None,
        penalty: Term | None = None,
        *,
        mu: float = 0.01,
        lam: float = 0.01,
        loss: str | LossMaker = "logistic",
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = 1000,
    ) -> None:
        self.n_components, self.penalty, self.mu, self.lam, self.loss = n_components, penalty, mu, lam, loss
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter
