"""Akaike's and the Bayesian information criterion."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..storage.design import dense
from .freedom import MOST_FREE
from .scores import total_over
from .variants import sample_weights


def checked_criterion(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in ("aic", "bic"):
        raise ModelError(f"The criterion is 'aic' or 'bic', not {name!r}.")
    return name.lower()


def criterion(name: str, problem: Problem, fits: Iterable[Fit], freedom: Array) -> Array:
    """The deviance plus a price for each degree of freedom. A squared loss's deviance is over the noise variance."""
    model = problem._compiled.model
    terms = [_total(loss) for loss in model.losses]
    count = sum(_observations(loss, term) for loss, term in zip(model.losses, terms, strict=True))
    deviance = np.array([_deviance(model, terms, fit) for fit in fits])
    if all(term.is_quadratic for term in terms):
        variance = _unpenalised_variance(problem, terms, count)
        variance = _variance_on_path(deviance, freedom, count) if variance is None else variance
        deviance /= max(variance, 1e-14 * deviance.max()) or 1.0
    elif any(term.is_quadratic for term in terms):
        raise ModelError("AIC and BIC have no noise variance for a squared loss beside another. Use cross_validate.")
    return deviance + (2.0 if name == "aic" else np.log(count)) * freedom


def _total(loss: Loss) -> DataTerm:
    """The loss summed over its rows, with the positive sample weights brought to a mean of 1."""
    weights = sample_weights(loss)
    return total_over(loss, np.arange(len(weights))).scaled(np.count_nonzero(weights) / weights.sum())


def _observations(loss: Loss, term: DataTerm) -> int:
    if isinstance(term, RowSum) and not loss.couples_outputs:
        return int(np.count_nonzero(np.broadcast_to(term.weights, term.shape)))
    return int(np.count_nonzero(sample_weights(loss)))


def _deviance(model: Model, terms: list[DataTerm], fit: Fit) -> float:
    return 2 * sum(t.value(np.reshape(fit[loss._z], t.shape)) for loss, t in zip(model.losses, terms, strict=True))


def _unpenalised_variance(problem: Problem, terms: list[DataTerm], count: int) -> float | None:
    """From plain least squares, where that leaves a residual and is small enough to do."""
    layout, term = problem._compiled.layout, terms[0]
    (n, p), k = layout.design.shape, layout.shape[1]
    if len(terms) > 1 or count <= p * k or p > MOST_FREE or n * p > 1 << 26:
        return None
    zero = np.zeros(term.shape)
    weights = np.broadcast_to(term.curvature(zero).diagonal, term.shape).reshape(n, k)
    y = -term.gradient(zero).reshape(n, k) / np.where(weights > 0, weights, 1.0)
    X, y = dense(layout.design.columns(np.arange(p))), y if layout.offset is None else y - layout.offset
    if layout.ones is not None:
        X -= X.mean(axis=0) * (np.arange(p) != layout.ones)
    X /= np.where(X.any(axis=0), np.linalg.norm(X, axis=0), 1.0)
    squares, spent = 0.0, 0
    for outputs in [list(range(k))] if (weights == weights[:, :1]).all() else [[j] for j in range(k)]:
        root = np.sqrt(weights[:, outputs[:1]])
        solution, _, rank, _ = np.linalg.lstsq(root * X, root * y[:, outputs])
        squares += float(np.sum(np.square(root * (X @ solution - y[:, outputs]))))
        spent += int(rank) * len(outputs)
    return squares / (count - spent)


def _variance_on_path(squares: Array, freedom: Array, count: int) -> float:
    """From the fit that generalised cross-validation picks, among those that use at most half the observations."""
    left = count - freedom
    usable = np.flatnonzero(left >= count / 2 - 1e-6)
    if not len(usable):
        raise ModelError("Every fit uses over half the observations, so none shows the noise. Add larger values=.")
    best = usable[np.argmin(squares[usable] / left[usable] ** 2)]
    return float(squares[best] / left[best])
