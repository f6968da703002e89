"""The positions and names along one axis of a penalty's argument."""

import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..errors import ModelError, plain
from ..options import is_position

UNKNOWN = -1
_AMBIGUOUS = -2


@dataclass
class Axis:
    """An integer always means a position, and a string a name."""

    size: int
    labels: Sequence[Any] | None = None

    @cached_property
    def _by_name(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, label in enumerate(self.labels or ()):
            if isinstance(label, str):
                found[label] = _AMBIGUOUS if label in found else position
        return found

    def find(self, keys: Sequence[Any] | Array) -> Array:
        """The position that each key means, or UNKNOWN."""
        if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
            positions = keys.astype(np.int64)
            return np.where((positions >= 0) & (positions < self.size), positions, UNKNOWN)
        name, size = self._by_name.get, self.size
        found = [(key if 0 <= key < size else UNKNOWN) if is_position(key) else name(key, UNKNOWN) for key in keys]
        if _AMBIGUOUS in found:
            key = plain(keys[found.index(_AMBIGUOUS)])
            raise ModelError(f"Several variables are named {key!r}. Give each its own name, or use positions.")
        return np.array(found, np.int64)

    def why_unknown(self, key: Any) -> str:
        key = plain(key)
        if is_position(key):
            return f"position {key} is outside 0..{self.size - 1}. Positions count from 0; check the axis too."
        if not isinstance(key, str):
            return f"{key!r} is neither a position (an integer) nor a name (a string)."
        if not self._by_name:
            return (
                f"{key!r} is a name, but these variables have none. Pass a data frame or feature_names=, "
                "or give positions, as in index.get_indexer(names)."
            )
        close = difflib.get_close_matches(key, self._by_name, n=1)
        return f"no variable is named {key!r}." + (f" Did you mean {plain(close[0])!r}?" if close else "")

    def name(self, position: Any) -> Any:
        label = None if self.labels is None else self.labels[position]
        return plain(label) if isinstance(label, str) else int(position)


@dataclass(frozen=True)
class Domain:
    """What a penalty applies to: the `shape` of its argument, and the names along each axis."""

    shape: Shape
    _labels: Callable[[int], Sequence[Any] | None] = field(default=lambda axis: None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def names(self, axis: int) -> Sequence[Any] | None:
        """The labels along an axis, or None."""
        return self._labels(axis)


def axis_of(domain: Domain, axis: int, who: str) -> Axis:
    if len(domain.shape) not in (1, 2):
        raise ModelError(f"{who} needs a vector or a matrix, not shape {domain.shape}. Reshape its argument.")
    if axis >= len(domain.shape):
        raise ModelError(f"{who} has axis={axis}, but its argument is a vector. Use axis=0, or several outputs.")
    return Axis(domain.shape[axis], domain.names(axis))
