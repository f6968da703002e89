"""Weights and bounds for entries and for groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError, some
from ..storage.labels import column_labels, row_index
from ..storage.reading import as_real
from .axis import UNKNOWN, Axis, Domain, Reading
from .groups import Groups


def checked_numbers(values: Any, what: str, signed: bool = False) -> Array:
    array = as_real(values, what).astype(float)
    if np.isnan(array).any():
        raise ModelError(f"{what} must not be NaN or missing.")
    if not signed and (array < 0).any():
        raise ModelError(f"{what} must not be negative, but one is {array.min():g}. 0 frees, and inf fixes at zero.")
    return array


def _keyed(values: Any) -> tuple[list[Any] | None, Any]:
    if isinstance(values, Mapping):
        return list(values), list(values.values())
    index = row_index(values)
    return None if index is None else list(index), values


def _is_deferred(values: Any) -> bool:
    """Whether they are parameters, or an expression that holds nothing else."""
    return hasattr(values, "data_value") and getattr(values, "is_data", True)


class EntryValues:
    """A scalar, an array of the argument's shape, one value a row, or a mapping or Series by name.

    Variables that a mapping leaves out get the default.
    """

    reading: Reading = "labels"
    source: Any = None  # the parameters that stand for the values

    def __init__(self, values: Any, what: str, default: float, *, signed: bool = False) -> None:
        self.what, self.default = what, default
        if _is_deferred(values):
            self.source, self.signed, values = values, signed, values.data_value({}, default)
        self.columns = column_labels(values, what)
        self.reading = "labels" if isinstance(values, Mapping) else "index"
        self.keys, values = _keyed(values)
        self.values = checked_numbers(values, what, signed)

    def at(self, parameters: Mapping[Any, Any]) -> "EntryValues":
        values = self.source.data_value(parameters, self.default)
        return EntryValues(values, self.what, self.default, signed=self.signed)

    @property
    def scalar(self) -> float | None:
        return float(self.values) if self.values.ndim == 0 and self.source is None else None

    def match(self, domain: Domain) -> Array:
        """An array that broadcasts to the domain's shape."""
        values, shape = self.values, domain.shape
        if values.ndim == 0:
            return values
        if self.keys is not None and shape:
            values = self._by_key(values, self.keys, Axis(shape[0], domain.names(0)))
        if self.columns is not None and len(shape) == 2 and domain.names(1) is not None:
            values = self._by_key(values.T, self.columns, Axis(shape[1], domain.names(1))).T
        if values.shape == shape:
            return values
        if values.shape == shape[:1]:
            return values.reshape(-1, *[1] * (len(shape) - 1))
        raise ModelError(
            f"{self.what} have shape {values.shape}, but they apply to shape {shape}. "
            "Give a scalar, an array of that shape, or one value a row."
        )

    def _by_key(self, values: Array, keys: list[Any], axis: Axis) -> Array:
        positions = axis.find(keys, self.reading)
        for place in np.flatnonzero(positions == UNKNOWN)[:1]:
            raise ModelError(f"{self.what} have an unknown key: {axis.why_unknown(keys[place])}")
        for position in np.flatnonzero(np.bincount(positions) > 1)[:1]:
            raise ModelError(f"{self.what} give {axis.name(position)!r} twice. Give each variable one value.")
        out = np.full((axis.size, *values.shape[1:]), self.default)
        out[positions] = values
        return out


class GroupWeights:
    """None, a scalar, "sqrt_size", a mapping by group name, or an array in the order of the groups.

    Groups that a mapping leaves out keep the graph's weight, or 1.
    """

    source: Any = None

    def __init__(self, weights: Any) -> None:
        if _is_deferred(weights):
            self.source, weights = weights, weights.data_value({}, 1.0)
        self.by_size = isinstance(weights, str)
        if self.by_size and weights != "sqrt_size":
            raise ModelError(f"Unknown group weights {weights!r}. Use 'sqrt_size', a number, a mapping or an array.")
        self.keys, values = _keyed(weights)
        self.values = None if weights is None or self.by_size else checked_numbers(values, "Group weights")

    def at(self, parameters: Mapping[Any, Any]) -> "GroupWeights":
        return GroupWeights(self.source.data_value(parameters, 1.0))

    def match(self, groups: Groups) -> Array:
        """One weight for each of `groups.sets`."""
        if self.by_size:
            return np.sqrt(groups.sets.sizes)
        count = len(groups.names)
        if self.values is not None and self.keys is None:
            if self.values.shape not in ((), (count,)):
                raise ModelError(f"Group weights have shape {self.values.shape}, but there are {count} groups.")
            return np.broadcast_to(self.values, count)[groups.source]
        weights = np.ones(count) if groups.weights is None else checked_numbers(groups.weights, "Node weights")
        if self.keys is not None and self.values is not None:
            number = {name: place for place, name in enumerate(groups.names)}
            if unknown := [key for key in self.keys if key not in number]:
                raise ModelError(f"Group weights name no group: {some(unknown)}. The groups are {some(number)}.")
            if self.values.ndim != 1 or len(set(self.keys)) < len(self.keys):
                raise ModelError("Group weights must give each group's name one number.")
            weights[[number[key] for key in self.keys]] = self.values
        return weights[groups.source]
