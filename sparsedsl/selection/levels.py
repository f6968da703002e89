"""The parameter that varies, and the values that it takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.model import Model
from ..errors import ModelError
from ..language.data_term import DataTerm
from ..language.scalars import Parameter
from ..storage.reading import as_finite


def find_parameter(model: Model, key: Any, what: str, may_be_data: bool = False) -> Parameter:
    """One that can be varied along a path."""
    parameter = model.parameter(key, what)
    if parameter.shape or (parameter in model.data and not may_be_data):
        remedy = "Give its values to Problem.solve in a loop" if parameter.shape else "Use path with values="
        raise ModelError(f"{what} is {key!r}, which stands for data and so cannot be varied here. {remedy}.")
    return parameter


def fixed_values(model: Model, params: Any, varied: Sequence[Parameter]) -> dict[Any, Any]:
    """`params`, which must leave the varied parameters alone."""
    if not isinstance(params, Mapping | None):
        raise ModelError(f"params must be a mapping such as {{'alpha': 0.5}}, not {params!r}.")
    names = [parameter.name for parameter in model.parameters]
    for parameter in varied:
        if params and (parameter in params or (parameter.name in params and names.count(parameter.name) == 1)):
            raise ModelError(f"params fixes {parameter.name!r}, which is being varied. Leave it out of params.")
    return dict(params or {})


def checked_values(values: Any, what: str) -> Array:
    array = np.array(as_finite(values, what, "Give finite numbers."), ndmin=1)
    if array.ndim != 1 or not array.size:
        raise ModelError(f"{what} must be a sequence of at least one number, not of shape {array.shape}.")
    return array


def descending(values: Array) -> Array:
    """The order of solving: from the sparsest fit on."""
    return np.argsort(-values, kind="stable")


def simplest_first(model: Model, lam: Parameter, setting: Mapping[Any, Any], values: Array) -> Array:
    """The order of the values from the simplest model on.

    A model gets simpler as a penalty's multiplier or a bound on a loss grows, and as a loss's multiplier or a bound
    on a penalty shrinks. Where these disagree, the largest value comes first.
    """
    low, high = (model.values({**setting, lam: value}) for value in (values.min(), values.max()))
    budgets, votes = model.budgets | model.counts, set()
    for piece in model.pieces:
        growth = piece.multiplier.evaluate(high) - piece.multiplier.evaluate(low)
        if piece.price in budgets:
            bound = budgets[piece.price].bound
            growth = bound.evaluate(low) - bound.evaluate(high) or growth
        if not piece.is_set:
            votes.add(np.sign(-growth if isinstance(piece.function, DataTerm) else growth))
    return descending(-values if sum(votes) < 0 else values)
