"""What the losses with a log link share."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels.row_gradients import LARGEST_LOG
from ..storage.reading import as_finite


def read_amounts(y: Any, who: str, noun: str = "counts") -> Array:
    amounts = as_finite(y, "y")
    for place in np.argwhere(np.atleast_1d(amounts) < 0)[:1]:
        raise ModelError(
            f"{who} needs {noun}, but y holds {np.atleast_1d(amounts)[tuple(place)]:g} in row {place[0]}. "
            f"Pass the {noun} themselves, not centred or logged ones."
        )
    return amounts


def log_or_zero(y: Array) -> Array:
    return np.log(np.where(y > 0, y, 1.0))


def capped_exp(z: Array) -> Array:
    return np.exp(np.minimum(z, LARGEST_LOG))  # derivatives stop growing there; the values do not


def exponential_prox(v: Array, step: Array) -> Array:
    """The z with z + step e^z = v."""
    from scipy.special import wrightomega

    pull = wrightomega(v + np.log(step))  # step * e^z
    return np.where(pull > 1, np.log(np.maximum(pull, 1) / step), v - pull)


def log_weighted(weights: Array, z: Array) -> Array:
    """Of each column, the logarithm of the weighted sum of e^z; 0 where nothing has weight."""
    z = np.where(weights > 0, z, -np.inf)
    top = np.nan_to_num(z.max(axis=0), neginf=0.0)
    return log_or_zero((weights * np.exp(z - top)).sum(axis=0)) + top
