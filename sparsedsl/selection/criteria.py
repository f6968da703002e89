"""Akaike's and the Bayesian information criterion."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss, observations, sample_weights
from ..problem.fit import Fit, Solvable
from ..storage.columns import dense
from .strata import events, is_of_counts
from .variants import total_over

_MOST_FEATURES = 3000  # of a plain least-squares fit for the noise
_ENOUGH_RESIDUALS = 30  # degrees of freedom, with which that fit shows the noise by itself
_CAUTION = 1.4  # what a degree of freedom costs in generalised cross-validation, which at 1 overfits small samples
_RARE = 1e-3  # the tail of a chi-squared distribution that is not put down to chance


def checked_criterion(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in ("aic", "bic", "loo"):
        raise ModelError(f"The criterion is 'aic', 'bic' or 'loo', not {name!r}.")
    return name.lower()


def criterion(name: str, problem: Solvable, fits: Iterable[Fit], freedom: Array) -> Array:
    """The deviance over its dispersion, plus a price for each degree of freedom.

    Neither criterion holds near saturation, where the deviance collapses. So a fit that uses over half the
    observations gets inf, unless least squares has shown the noise.
    """
    model = problem.compiled.model
    terms = [_total(loss) for loss in model.losses]
    count = sum(_observations(loss, term) for loss, term in zip(model.losses, terms, strict=True))
    has_units = [loss.is_quadratic or (loss.is_piecewise and loss.classes is None) for loss in model.losses]
    is_scaled = [own or loss.has_dispersion for own, loss in zip(has_units, model.losses, strict=True)]
    if any(is_scaled) and not (all(has_units) or all(loss.has_dispersion for loss in model.losses)):
        raise ModelError("AIC and BIC have no noise level for a regression beside another loss. Use cross_validate.")
    deviance, spread = np.array([_deviance(model, terms, fit, all(has_units)) for fit in fits]).T
    price = (2.0 if name == "aic" else np.log(count)) * freedom
    squares, residuals = _least_squares(problem, terms, count) if all(t.is_quadratic for t in terms) else (0.0, 0)
    if residuals >= min(count / 2, _ENOUGH_RESIDUALS):
        return _over(deviance, squares / residuals) + price
    is_allowed = freedom <= sum(map(_informative, model.losses, terms)) / 2 + 1e-6
    dispersion = 1.0
    if all(has_units) or all(map(_may_be_dispersed, model.losses)):
        estimate, left = _dispersion_on_path(deviance[is_allowed], spread[is_allowed], freedom[is_allowed], count)
        if residuals and (most := squares / _chi_squared(residuals, _RARE)) < estimate:
            return _over(deviance, most) + price  # even a few residuals show that the estimate is mostly signal
        is_counted = not any(loss.has_dispersion or (loss.encoded_y % 1).any() for loss in model.losses)  # in ones
        if all(has_units) or not is_counted or estimate * left > _chi_squared(left, 1 - _RARE):
            dispersion = estimate
    if not is_allowed.any():
        raise ModelError("Every fit uses over half the observations, so none can be judged. Add larger values=.")
    return np.where(is_allowed, _over(deviance, dispersion) + price, np.inf)


def _may_be_dispersed(loss: Loss) -> bool:
    """Trials count as their rows written out, which are labels."""
    return loss.has_dispersion or (is_of_counts(loss) and loss.row_trials is None)


def _dispersion_on_path(deviance: Array, spread: Array, freedom: Array, count: int) -> tuple[float, float]:
    """With its residual degrees of freedom; inf if there is no fit.

    It starts at the fit that generalised cross-validation picks, and rises while the fit that BIC then picks shows
    more. Else a fit that has taken up noise would vouch for itself.
    """
    if not len(freedom):
        return np.inf, 1.0
    estimates = spread / (count - freedom)
    pick = np.argmin(deviance / (count - _CAUTION * freedom) ** 2)
    while estimates[other := np.argmin(_over(deviance, estimates[pick]) + np.log(count) * freedom)] > estimates[pick]:
        pick = other
    return float(estimates[pick]), float(count - freedom[pick])


def _over(deviance: Array, dispersion: float) -> Array:
    return deviance / (max(dispersion, 1e-14 * deviance.max()) or 1.0)


def _chi_squared(freedom: float, below: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(freedom, 1 - below))


def _informative(loss: Loss, term: DataTerm) -> int:
    """The observations that a fit can use up: for survival, the events."""
    flags = events(loss)
    return _observations(loss, term) if flags is None else int(np.count_nonzero(flags * sample_weights(loss)))


def _total(loss: Loss) -> DataTerm:
    """The loss summed over its rows, with the positive sample weights brought to a mean of 1."""
    weights = sample_weights(loss)
    return total_over(loss, np.ones(len(weights))).scaled(observations(loss).sum() / weights.sum())


def _observations(loss: Loss, term: DataTerm) -> int:
    if isinstance(term, RowSum) and not loss.couples_outputs:
        return int(observations(loss) @ np.count_nonzero(np.broadcast_to(term.weights, term.shape), axis=1))
    return int(np.count_nonzero(sample_weights(loss)))


def _deviance(model: Model, terms: list[DataTerm], fit: Fit, has_units: bool) -> tuple[float, float]:
    """And the spread: the residuals times the loss's slopes in them, or for counts Pearson's statistic.

    For the squared loss both are sums of squares.
    """
    deviance = spread = 0.0
    for loss, term in zip(model.losses, terms, strict=True):
        z = np.reshape(fit[loss.linear_predictor], term.shape)
        deviance += 2 * term.value(z)
        if is_of_counts(loss) and loss.classes is not None:  # a perfect fit to proportions has their entropy
            deviance += 2 * term.conjugate(np.zeros(term.shape))
        if has_units:
            stretch = 1e-3 * (z - loss.encoded_y)
            spread += (term.value(z + stretch) - term.value(z - stretch)) / 2e-3
        elif _may_be_dispersed(loss) and term.has("curvature"):
            spread += _pearson(term, z)
    return deviance, spread


def _pearson(term: DataTerm, z: Array) -> float:
    """Pooled, so that each row weighs by its mean, as it does in the test of a column that has no effect."""
    slopes, variances = term.gradient(z), np.broadcast_to(term.curvature(z).diagonal, z.shape)
    return float(np.count_nonzero(variances) * np.square(slopes).sum() / (variances.sum() or 1.0))


def _least_squares(problem: Solvable, terms: list[DataTerm], count: int) -> tuple[float, int]:
    """The unpenalised fit's sum of squares and residual degrees of freedom; zeros where it has none or is too large."""
    layout, term = problem.compiled.layout, terms[0]
    (n, p), k = layout.design.shape, layout.shape[1]
    if len(terms) > 1 or count <= p * k or p > _MOST_FEATURES or n * p > 1 << 26:
        return 0.0, 0
    layout.design.check_copy("Estimating the noise by least squares")
    zero = np.zeros(term.shape)
    weights = np.broadcast_to(term.curvature(zero).diagonal, term.shape).reshape(n, k)
    y = -term.gradient(zero).reshape(n, k) / np.where(weights > 0, weights, 1.0)
    X, y = dense(layout.design.columns(np.arange(p))), y if layout.offset is None else y - layout.offset
    X, y, weights = (own[weights.any(axis=1)] for own in (X, y, weights))
    if layout.ones is not None:
        X -= X.mean(axis=0) * (np.arange(p) != layout.ones)
    X /= np.where(X.any(axis=0), np.linalg.norm(X, axis=0), 1.0)
    squares, spent = 0.0, 0
    for outputs in [list(range(k))] if (weights == weights[:, :1]).all() else [[j] for j in range(k)]:
        root = np.sqrt(weights[:, outputs[:1]])
        solution, _, rank, _ = np.linalg.lstsq(root * X, root * y[:, outputs])
        squares += float(np.sum(np.square(root * (X @ solution - y[:, outputs]))))
        spent += int(rank) * len(outputs)
    return squares, count - spent
