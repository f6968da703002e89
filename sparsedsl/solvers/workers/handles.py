"""Stand-ins for the n x k predictions and dual points, which the client never holds.

Each is a recipe, whose size is that of the coefficients. It takes the few array operations that the certificate
uses: sums and multiples change the recipe, and a reduction is a pass on the workers. A worker keeps nothing from one
pass to the next, so losing one loses nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Array
from . import tasks
from .tasks import Dual, Point, Summary

Reduce = Callable[..., Any]  # a task and its operands -> the sum over the blocks


@dataclass(frozen=True)
class _Sizes:
    """np.abs of a dual point, as far as it can be reduced."""

    largest: float
    total: float

    def max(self, initial: float = 0.0) -> float:
        return self.largest

    def sum(self) -> float:
        return self.total


class _Handle:
    size = 0  # entries on the client

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any) -> Any:
        if ufunc is np.multiply:  # by a NumPy scalar on the left
            return self * inputs[0]
        return abs(self) if ufunc is np.absolute else NotImplemented  # type: ignore[arg-type]


class Predictions(_Handle):
    def __init__(self, reduce: Reduce, point: Point) -> None:
        self.reduce, self.point = reduce, point
        self._known: dict[str, Any] = {}

    @property
    def gradient(self) -> "Slopes":
        return Slopes(self, Dual(), self._known)

    def any(self) -> bool:
        return bool(self.point.share or self.point.coef.any())

    def __add__(self, other: "Predictions | Array | float") -> "Predictions":
        """An array has one constant an output."""
        coef, share = self.point
        if isinstance(other, Predictions):
            return Predictions(self.reduce, Point(coef + other.point.coef, share + other.point.share))
        return Predictions(self.reduce, Point(np.vstack([coef[:-1], coef[-1] + other]), share))

    def __sub__(self, constants: Array) -> "Predictions":
        return self + -constants

    def __mul__(self, factor: float) -> "Predictions":
        return Predictions(self.reduce, Point(factor * self.point.coef, factor * self.point.share))


class Slopes(_Handle):
    """`factor` times a dual point at z. `known` has its reductions, without the factor."""

    def __init__(self, z: Predictions, dual: Dual, known: dict[str, Any], factor: float = 1.0) -> None:
        self.z, self.dual, self._known, self.factor = z, dual, known, factor

    def reduced(self, name: str) -> Any:
        """One pass finds them all. The product is left out only where that spares reading X."""
        assert self.factor == 1
        if name not in self._known:
            reads = name != "bends" and (self.dual.move is not None or self.z.point.coef[:-1].any())
            found: Summary = self.z.reduce(
                tasks.summary, point=self.z.point, dual=self.dual, with_product=bool(reads or name == "product")
            )
            self._known |= found.sums | found.maxima
        return self._known[name]

    def conjugate(self) -> float:
        return self.z.reduce(tasks.conjugate, point=self.z.point, dual=self.dual, factor=self.factor)

    def sum(self, axis: int) -> Array:
        assert axis == 0
        return self.reduced("totals")

    def __sub__(self, other: "Slopes") -> "Slopes":
        """`other` is a move in the metric at this z, or in one that is the same at every z."""
        assert self.factor == other.factor == 1 and other.dual.move is not None and not other.dual.slope
        move = (0.0 if self.dual.move is None else self.dual.move) - other.dual.move
        return Slopes(self.z, Dual(self.dual.slope, move), {})

    def __mul__(self, factor: float) -> "Slopes":
        return Slopes(self.z, self.dual, self._known, self.factor * factor)

    __rmul__ = __mul__

    def __abs__(self) -> _Sizes:
        return _Sizes(self.reduced("theta"), self.reduced("sizes"))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """The inner product with itself, or with the offset."""
        if function is not np.vdot:
            return NotImplemented
        if (other := arguments[1]) is self:
            return self.reduced("squares")
        assert not other.point.coef.any()
        return other.point.share * self.reduced("on_offset")
