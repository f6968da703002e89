"""Values for a model's variables, as users give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError, some
from ..language.expressions import Variable
from ..storage.labels import Labels, labels_of, order_of
from ..storage.reading import as_finite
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
    array = as_finite(value, what)
    if array.shape != variable.shape:
        raise ModelError(f"{what} has shape {array.shape}, but {variable} has shape {variable.shape}.")
    return _by_name(model, variable, array, labels_of(value, what), what)


def _by_name(model: Model, variable: Variable, array: Array, labels: Sequence[Labels], what: str) -> Array:
    """An array of the variable's shape, in the order of its names. Any other is left to be refused."""
    for axis, own in enumerate(labels[: variable.ndim] if array.shape == variable.shape else ()):
        if own is not None and len(own) > 1:
            order = order_of(own, model.domain(variable).names(axis), what, str(variable))
            array = array if order is None else array.take(order, axis)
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
    point = {variable: fit[variable] for variable in model.variables if variable.uid in fit.arrays}
    if not point and model.main is not None:
        point[model.main] = fit.coef
        for loss in model.losses if fit.coef.shape == model.main.shape else ():
            if loss.own_coef is model.main and (b := loss.intercept) is not None:
                point[b] = _by_name(model, b, np.broadcast_to(fit.intercept, b.shape), fit.axis_labels[1:], "The fit")
    for variable, value in point.items():
        is_coef = variable.uid == fit.main_id or (variable.uid not in fit.arrays and variable is model.main)
        if fit.origin is not None and (labels := fit.origin.model.labels.get(variable)):
            point[variable] = _by_name(model, variable, value, labels, "The fit")
        elif is_coef:
            point[variable] = _by_name(model, variable, np.asarray(value), fit.axis_labels, "The fit")
    return point
