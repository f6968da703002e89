"""Values for a model's variables, as users give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, some
from ..language.expressions import Variable
from ..storage.reading import as_finite, row_index
from ..structure.weights import EntryValues
from .fit import Fit


def read_point(model: Model, given: Any, what: str) -> dict[Variable, Array]:
    """From an array for the model's coefficients, or a mapping from variables or their names to arrays."""
    if not isinstance(given, Mapping):
        given = {model.default(f"{what} is one array"): given}
    point: dict[Variable, Array] = {}
    known: dict[Any, list[Variable]] = {}
    for variable in model.variables:
        for label in (variable.name, hash(variable)):
            known.setdefault(label, []).append(variable)
    for key, value in given.items():
        matches = known.get(key if isinstance(key, str) else hash(key), [])
        if len(matches) > 1 or (not matches and not isinstance(key, Variable)):
            raise ModelError(f"{what} gives {key!r}, which does not pick one of the variables {some(model.variables)}.")
        point |= {variable: _shaped(model, variable, value, what) for variable in matches}
    return point


def _shaped(model: Model, variable: Variable, value: Any, what: str) -> Array:
    array, domain, index = as_finite(value, what), model.domain(variable), row_index(value)
    if array.shape != variable.shape:
        raise ModelError(f"{what} has shape {array.shape}, but {variable} has shape {variable.shape}.")
    if index is not None and domain.names(0) is not None and all(isinstance(key, str) for key in index):
        return EntryValues(value, f"The entries of {what}", 0.0, signed=True).match(domain)
    return array


def completed(model: Model, point: dict[Variable, Array]) -> dict[Variable, Array]:
    """The point with zeros for missing intercepts. Any other missing variable is an error."""
    intercepts = {loss.intercept: np.zeros(loss.intercept.shape) for loss in model.losses if loss.intercept is not None}
    point = intercepts | point
    if missing := [variable for variable in model.variables if variable not in point]:
        raise ModelError(f"x gives no value for {some(missing)}. Pass a mapping from each variable to its array.")
    return point


def point_of_fit(model: Model, fit: Fit) -> dict[Any, Array]:
    """A fit's values for the same variables, or else for this model's coefficients and intercept."""
    point = {variable: fit[variable] for variable in model.variables if variable._id in fit._values}
    if point or model.main is None:
        return point
    intercepts = [loss.intercept for loss in model.losses if loss._coef is model.main and loss.intercept is not None]
    return {model.main: fit.coef} | {
        b: np.broadcast_to(fit.intercept, b.shape) for b in intercepts if fit.coef.shape == model.main.shape
    }
