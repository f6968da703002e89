"""Akaike's and the Bayesian information criterion."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss, sample_weights
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..storage.columns import dense
from .scores import total_over

_MOST_FEATURES = 3000  # of a plain least-squares fit for the noise


def checked_criterion(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in ("aic", "bic"):
        raise ModelError(f"The criterion is 'aic' or 'bic', not {name!r}.")
    return name.lower()


def criterion(name: str, problem: Problem, fits: Iterable[Fit], freedom: Array) -> Array:
    """The deviance plus a price for each degree of freedom. A regression's deviance is over its noise's dispersion."""
    model = problem._compiled.model
    terms = [_total(loss) for loss in model.losses]
    count = sum(_observations(loss, term) for loss, term in zip(model.losses, terms, strict=True))
    has_units = [loss.is_quadratic or (loss.is_piecewise and loss.classes is None) for loss in model.losses]
    if any(has_units) and not all(has_units):
        raise ModelError("AIC and BIC have no noise level for a regression beside another loss. Use cross_validate.")
    deviance, spread = np.array([_deviance(model, terms, fit, all(has_units)) for fit in fits]).T
    if all(has_units):
        variance = _unpenalised_variance(problem, terms, count) if all(t.is_quadratic for t in terms) else None
        variance = _dispersion_on_path(spread, freedom, count) if variance is None else variance
        deviance /= max(variance, 1e-14 * deviance.max()) or 1.0
    return deviance + (2.0 if name == "aic" else np.log(count)) * freedom


def _total(loss: Loss) -> DataTerm:
    """The loss summed over its rows, with the positive sample weights brought to a mean of 1."""
    weights = sample_weights(loss)
    return total_over(loss, np.arange(len(weights))).scaled(np.count_nonzero(weights) / weights.sum())


def _observations(loss: Loss, term: DataTerm) -> int:
    if isinstance(term, RowSum) and not loss.couples_outputs:
        return int(np.count_nonzero(np.broadcast_to(term.weights, term.shape)))
    return int(np.count_nonzero(sample_weights(loss)))


def _deviance(model: Model, terms: list[DataTerm], fit: Fit, has_units: bool) -> tuple[float, float]:
    """And the spread: the residuals times the loss's slopes in them. For the squared loss both are sums of squares."""
    deviance = spread = 0.0
    for loss, term in zip(model.losses, terms, strict=True):
        z = np.reshape(fit[loss._z], term.shape)
        deviance += 2 * term.value(z)
        if has_units:
            stretch = 1e-3 * (z - loss._targets)
            spread += (term.value(z + stretch) - term.value(z - stretch)) / 2e-3
    return deviance, spread


def _unpenalised_variance(problem: Problem, terms: list[DataTerm], count: int) -> float | None:
    """From plain least squares, where that leaves a residual and is small enough to do."""
    layout, term = problem._compiled.layout, terms[0]
    (n, p), k = layout.design.shape, layout.shape[1]
    if len(terms) > 1 or count <= p * k or p > _MOST_FEATURES or n * p > 1 << 26:
        return None
    layout.design.check_copy("Estimating the noise by least squares")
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


def _dispersion_on_path(spread: Array, freedom: Array, count: int) -> float:
    """From the fit that generalised cross-validation picks, among those that use at most half the observations."""
    left = count - freedom
    usable = np.flatnonzero(left >= count / 2 - 1e-6)
    if not len(usable):
        raise ModelError("Every fit uses over half the observations, so none shows the noise. Add larger values=.")
    best = usable[np.argmin(spread[usable] / left[usable] ** 2)]
    return float(spread[best] / left[best])
