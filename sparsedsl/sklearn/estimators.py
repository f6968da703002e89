"""Regression and classification, at a given alpha or at a cross-validated one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import clone

from .. import Loss, ModelError, Parameter, cross_validate, lambda_max, solve
from ..errors import diverted
from ..language.penalty import at_level
from ..language.terms import Term
from ..options import as_number, checked_choice, is_position, non_negative, positive_count
from ..selection.levels import checked_values
from ..selection.threshold import NoLambdaMax
from ..storage.labels import aligned, as_frame
from .base import Classifier, LinearModel, LossMaker, Regressor
from .streaming import Streaming, StreamingLabels

_DEFAULT_SHARE = 0.01  # of lambda_max, and the level itself where there is none


class _AtAlpha(Streaming):
    tol: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the mean loss plus `alpha * penalty`."""
        penalty, loss = self._checked_penalty(), self.loss_of(X, y, sample_weight)
        alpha = self._level(loss)
        self._keep(solve(loss + at_level(penalty, alpha), solver=self.solver, tol=self.tol), loss)
        self._start_stream(loss)
        self.alpha_ = alpha
        return self

    def _level(self, loss: Loss) -> float:
        return non_negative("alpha", self.alpha)

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Any, alpha: Any) -> Self:
        self._partial_fit(X, y, sample_weight, classes, alpha)
        self.alpha_ = float(alpha)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["_state_version"] < 3 and "coef_" in state:
            self.alpha_ = state["alpha"]


class _CrossValidated(LinearModel):
    alphas: Any
    __metadata_request__fit: ClassVar = {"groups": True}  # with routing on, groups arrive unasked, as at a splitter
    eps: float | None
    cv: Any
    seed: Any = 0
    rule = "best"
    grid: Mapping[str, Any] | None
    solver: str
    tol: float
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose alpha by the held-out mean loss, and refit on all rows. Rows of one group are held out together."""
        is_best = checked_choice("rule", self.rule, ("best", "one_se")) == "best"
        is_taken = isinstance(self.grid, Mapping) and "alpha" in self.grid  # a common name for a mixing ratio
        alpha, penalty, levels = Parameter("alpha_" if is_taken else "alpha"), self._checked_penalty(), self._levels()
        X, y, sample_weight, groups = aligned({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
        loss, cv = self.loss_of(X, y, sample_weight, least_rows=2), 5 if self.cv is None else self.cv
        if hasattr(cv, "split") and not isinstance(cv, str) and as_frame(X, "X") is not None:
            cv, groups = cv.split(X, y, groups), None  # the loss has only the frame's numbers
        try:
            result = cross_validate(
                loss + at_level(penalty, alpha),
                alpha,
                cv=cv,
                groups=groups,
                seed=self.seed,
                grid=self.grid,
                n_jobs=1 if self.n_jobs is None else self.n_jobs,
                solver=self.solver,
                tol=self.tol,
                **levels,
            )
        except NoLambdaMax as error:
            raise ModelError(f"No alpha brings {penalty} to zero, so a grid has no start. List the alphas.") from error
        # A fitted estimator is passed around, so it keeps nothing of single rows.
        self.cross_validation_, self.alphas_ = replace(result, predictions=None, _splits=None), result.values
        self.alpha_, fit = (result.best_value, result.best) if is_best else (result.one_se_value, result.one_se)
        return self._keep(fit, loss)

    def _levels(self) -> dict[str, Any]:
        if not is_position(self.alphas):
            return {"values": checked_values(self.alphas, "alphas")}
        if self.eps is not None and not 0 < (as_number(self.eps) or 0) <= 1:
            raise ModelError(f"eps is the least alpha over the greatest, above 0 and at most 1, not {self.eps!r}.")
        return {"num": positive_count("alphas", self.alphas), "min_ratio": self.eps}


class SparseRegressor(_AtAlpha, Regressor):
    """A linear model that minimises the mean loss plus `alpha * penalty`.

    Args:
        penalty: any sum of penalties without an expression. None is `L1()`.
        loss: "squared", "huber", "quantile", "poisson", "gamma", "tweedie" or "negative_binomial"; or a `Loss` class,
            or a `functools.partial` of one.
        standardize: whether the penalty sees the coefficients of standardised columns. `coef_` keeps X's scale.
        solver: as in `sparsedsl.solve`.
        tol: the duality gap to reach, relative to the objective.

    Fitting sets `coef_`, `intercept_`, `alpha_`, `dual_gap_`, `n_iter_`, and `fit_`, which is the `sparsedsl.Fit`.
    """

    def __init__(
        self,
        penalty: Term | None = None,
        alpha: float = 1.0,
        *,
        loss: str | LossMaker = "squared",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
    ) -> None:
        self.penalty, self.alpha, self.loss = penalty, alpha, loss
        self.fit_intercept, self.standardize, self.solver, self.tol = fit_intercept, standardize, solver, tol

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one pass of stochastic steps over these rows, by RDA or with `solver="sgd"`, and forget them.

        It goes on from the last `fit` or `partial_fit`, towards the optimum for all the rows so far. No gap is
        known, so `dual_gap_` is inf and there is no `fit_`.
        """
        return self._learn(X, y, sample_weight, None, self.alpha)


class SparseClassifier(_AtAlpha, StreamingLabels, Classifier):
    """`SparseRegressor` for labels. `loss` is "logistic" (multinomial past two), "hinge", "squared_hinge" or "ordinal".

    The last sets `cutpoints_`, in the order of `fit_.classes`.
    With no `alpha`, the level `alpha_` is a hundredth of `lambda_max`, or 0.01 where there is none, as for a ridge.
    """

    def __init__(
        self,
        penalty: Term | None = None,
        alpha: float | None = None,
        *,
        loss: str | LossMaker = "logistic",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
    ) -> None:
        self.penalty, self.alpha, self.loss = penalty, alpha, loss
        self.fit_intercept, self.standardize, self.solver, self.tol = fit_intercept, standardize, solver, tol

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """As `SparseRegressor.partial_fit`. The first call needs `classes`: every label that will come.

        With no `alpha`, the level comes from the last `fit`, or else from the first batch that has two classes.
        """
        alpha = getattr(self, "alpha_", None) if self.alpha is None else self.alpha
        if alpha is None:
            twin = clone(self)
            try:
                alpha = twin._level(twin.loss_of(X, y, sample_weight))
            except ModelError:  # the batch cannot be fitted by itself; any other fault is raised again
                return self._partial_fit(X, y, sample_weight, classes, _DEFAULT_SHARE)
        return self._learn(X, y, sample_weight, classes, alpha)

    def _level(self, loss: Loss) -> float:
        if self.alpha is not None:
            return super()._level(loss)
        level = Parameter("alpha")
        try:
            with diverted(lambda *_: None):  # a rough value serves, and the fit gives its own warnings
                return _DEFAULT_SHARE * (lambda_max(loss + at_level(self._checked_penalty(), level), level) or 1.0)
        except ModelError:  # there is none, or the loss is not convex
            return _DEFAULT_SHARE


class SparseRegressorCV(_CrossValidated, Regressor):
    """`SparseRegressor`, with alpha chosen by cross-validation along a path.

    Args:
        alphas: the values to try, or how many, falling geometrically from the least that gives zero.
        eps: the last such value over the first. By default the grid is `cross_validate`'s, which goes on downwards
            while the least loss is at its end.
        cv: a count of shuffled folds, a splitter, or a list of (train, test).
        seed: for the shuffle. None draws afresh.
        rule: "best" takes the least held-out loss, and "one_se" the simplest model within one standard error of it.
        grid: values to try for each `Parameter` in the penalty, by its name.
        n_jobs: how many folds run at once, on threads. None is one, and -1 one a core.

    Fitting also sets `alphas_`, and `cross_validation_`: what `sparsedsl.cross_validate` returns, without its
    `predictions` and `folds`.
    """

    def __init__(
        self,
        penalty: Term | None = None,
        alphas: Any = 100,
        *,
        eps: float | None = None,
        cv: Any = 5,
        seed: Any = 0,
        rule: str = "best",
        grid: Mapping[str, Any] | None = None,
        loss: str | LossMaker = "squared",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.eps, self.cv, self.grid, self.loss = penalty, alphas, eps, cv, grid, loss
        self.fit_intercept, self.standardize, self.solver, self.tol = fit_intercept, standardize, solver, tol
        self.seed, self.rule, self.n_jobs = seed, rule, n_jobs


class SparseClassifierCV(_CrossValidated, Classifier):
    """`SparseClassifier`, with alpha chosen as `SparseRegressorCV` does. A count of folds is stratified."""

    def __init__(
        self,
        penalty: Term | None = None,
        alphas: Any = 100,
        *,
        eps: float | None = None,
        cv: Any = 5,
        seed: Any = 0,
        rule: str = "best",
        grid: Mapping[str, Any] | None = None,
        loss: str | LossMaker = "logistic",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.eps, self.cv, self.grid, self.loss = penalty, alphas, eps, cv, grid, loss
        self.fit_intercept, self.standardize, self.solver, self.tol = fit_intercept, standardize, solver, tol
        self.seed, self.rule, self.n_jobs = seed, rule, n_jobs
