"""The positions and names along one axis of a penalty's argument."""

import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..arrays import Array, Shape
from ..errors import ModelError, plain, some
from ..options import is_position
from ..storage.design import Design
from ..storage.labels import order_of

UNKNOWN = -1
_AMBIGUOUS = -2

# How integers were given: as a pandas index, as other labels, in a list that may hold either, or as positions.
Reading = Literal["index", "labels", "either", "positions"]


@dataclass
class Axis:
    """A key is a label. An integer is a position too, unless other integers are the labels."""

    size: int
    labels: Sequence[Any] | None = None
    spared: Array | None = None  # flags for the positions that groups leave out

    @cached_property
    def _by_name(self) -> dict[Any, int]:
        found: dict[Any, int] = {}
        for position, label in enumerate(self.labels or ()):
            if not is_position(label):
                found[label] = _AMBIGUOUS if label in found else position
        return found

    @cached_property
    def by_number(self) -> dict[int, int]:
        """The integer labels' positions. It is empty if they are the positions."""
        found: dict[int, int] = {}
        for position, label in enumerate(self.labels or ()):
            if is_position(label):
                found[label] = _AMBIGUOUS if label in found else position
        return found if any(label != position for label, position in found.items()) else {}

    def find(self, keys: Sequence[Any] | Array, reading: Reading = "labels") -> Array:
        """The position that each key means, or UNKNOWN."""
        numbers = self.by_number if reading != "positions" and self.are_labels(keys, reading) else None
        if numbers is None and isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
            positions = keys.astype(np.int64)
            return np.where((positions >= 0) & (positions < self.size), positions, UNKNOWN)
        name, size = self._by_name.get, self.size
        if numbers is None:
            found = [(key if 0 <= key < size else UNKNOWN) if is_position(key) else name(key, UNKNOWN) for key in keys]
        else:
            found = [numbers.get(key, UNKNOWN) if is_position(key) else name(key, UNKNOWN) for key in keys]
        if _AMBIGUOUS in found:
            key = plain(keys[found.index(_AMBIGUOUS)])
            raise ModelError(f"Several variables are named {key!r}. Give each its own name, or use positions.")
        return np.array(found, np.int64)

    def required(self, keys: Sequence[Any], what: str) -> Array:
        positions = self.find(keys, "either")
        for place in np.flatnonzero(positions == UNKNOWN)[:1]:
            raise ModelError(f"In {what}, {self.why_unknown(keys[place])}")
        return positions

    def are_labels(self, keys: Sequence[Any] | Array, reading: Reading) -> bool:
        """Whether the integers among the keys are labels. They are positions if none is one, or they count all."""
        if not self.by_number:
            return False
        numbers = {int(key) for key in keys if is_position(key)}
        known, fit_positions = numbers & self.by_number.keys(), all(0 <= key < self.size for key in numbers)
        if known != numbers:
            return not fit_positions or (bool(known) and (reading == "index" or len(numbers) < self.size))
        if reading == "either" and fit_positions and any(self.by_number[key] != key for key in numbers):
            raise ModelError(
                f"The integers {some(sorted(numbers))} may be positions or the variables' labels, which are "
                f"{some(self.labels or ())}. For labels, make them strings; for positions, pass the data as arrays."
            )
        return True

    def find_built(self, keys: Sequence[Any] | Array, names: Sequence[Any] | None, what: str) -> Array:
        """For a builder's keys, which are positions in its input. That input had these names, if any."""
        if any(is_position(key) and not 0 <= key < self.size for key in keys):  # they have been relabelled
            return self.find(keys)
        positions = self.find(keys, "positions")
        if (order := order_of(names or None, self.labels, what, "the variables")) is None:
            return positions
        return np.where([is_position(key) for key in keys], np.argsort(order)[positions], positions)

    def why_unknown(self, key: Any) -> str:
        key = plain(key)
        if is_position(key) and self.by_number:
            return f"no variable has the label {key}. The labels are {some(self.labels or ())}."
        if is_position(key):
            return f"position {key} is outside 0..{self.size - 1}. Positions count from 0; check the axis too."
        if not isinstance(key, str):
            return f"{key!r} is neither a position (an integer) nor a name (a string)."
        if not self._by_name:
            return (
                f"{key!r} is a name, but these variables have none. Pass a data frame or feature_names=, "
                "or give positions, as in index.get_indexer(names)."
            )
        close = difflib.get_close_matches(key, [name for name in self._by_name if isinstance(name, str)], n=1)
        return f"no variable is named {key!r}." + (f" Did you mean {plain(close[0])!r}?" if close else "")

    def name(self, position: Any) -> Any:
        label = None if self.labels is None else self.labels[position]
        return plain(label) if isinstance(label, str) else int(position)


@dataclass(frozen=True)
class Domain:
    """What a penalty applies to: the `shape` of its argument, and the names along each axis."""

    shape: Shape
    _labels: Callable[[int], Sequence[Any] | None] = field(default=lambda axis: None, repr=False)
    unpenalized: Array | None = None
    """Flags for the rows that the penalty is to leave alone, or None. The compiler takes them out of its atoms."""
    _data: Callable[[], tuple[Design, Array] | None] = field(default=lambda: None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def names(self, axis: int) -> Sequence[Any] | None:
        """The labels along an axis, or None."""
        return self._labels(axis)

    def data(self) -> tuple[Design, Array] | None:
        """The columns of X that the argument's rows multiply, and the sample weights; None unless one loss has them."""
        return self._data()


def axis_of(domain: Domain, axis: int, who: str) -> Axis:
    if len(domain.shape) not in (1, 2):
        raise ModelError(f"{who} needs a vector or a matrix, not shape {domain.shape}. Reshape its argument.")
    if axis >= len(domain.shape):
        raise ModelError(f"{who} has axis={axis}, but its argument is a vector. Use axis=0, or several outputs.")
    return Axis(domain.shape[axis], domain.names(axis), None if axis else domain.unpenalized)
