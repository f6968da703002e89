"""Arrays that are linear in the multipliers, so that a model is merged once and solved at any parameters."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..language.scalars import Multiplier, Values
from .layout import Placement


class Weighted:
    """A sum of arrays, each times one symbol."""

    def __init__(self) -> None:
        self.terms: dict[Hashable, tuple[Multiplier, Array]] = {}

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __iter__(self) -> Iterator[tuple[Multiplier, Array]]:
        return iter(self.terms.values())

    def add(self, multiplier: Multiplier, array: Array) -> None:
        _, total = self.terms.get(multiplier.key, (None, 0.0))
        self.terms[multiplier.key] = Multiplier(1.0, multiplier.symbol), total + multiplier.factor * array

    def add_at(self, multiplier: Multiplier, shape: tuple[int, int], placement: Placement, values: Any) -> None:
        """Add to the entries of an array of x's shape, in time that depends only on their number."""
        unit, total = self.terms.get(multiplier.key) or (Multiplier(1.0, multiplier.symbol), np.zeros((shape[0], 1)))
        self.terms[multiplier.key] = unit, combined(np.add, total, placement, multiplier.factor * np.asarray(values))

    def mapped(self, function: Callable[[Array], Array]) -> "Weighted":
        result = Weighted()
        result.terms = {key: (unit, function(array)) for key, (unit, array) in self.terms.items()}
        return result

    def reach(self) -> Any:
        """Where some symbol has a weight."""
        return sum(array != 0 for _, array in self) > 0

    def evaluate(self, values: Values) -> Array | None:
        """The array, or None if it is all zero."""
        total = np.asarray(sum(unit.evaluate(values) * array for unit, array in self))
        return total if total.any() else None


def combined(operation: np.ufunc, total: Array, placement: Placement, values: Array) -> Array:
    """Combine values into an array with x's rows, in place. It keeps one column for as long as it can."""
    by_row = values.size == 1 or (placement.is_aligned and values.shape[1:] == (1,) * (len(placement.shape) - 1))
    if placement.rows is not None and by_row:
        total[placement.rows] = operation(total[placement.rows], values.reshape(-1, 1))
        return total
    if total.shape[1] < placement.width:
        total = np.repeat(total, placement.width, axis=1)
    flat = total.reshape(-1)
    flat[placement.positions] = operation(flat[placement.positions], values)
    return total
