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
from .tasks import AffineMap, AffinePoint, Dual, Summary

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
    """X @ coef[:-1] + coef[-1] + share * offset."""

    def __init__(self, reduce: Reduce, coef: Array, share: float) -> None:
        self.reduce, self.width = reduce, len(coef) - 1
        self.point = AffinePoint(AffineMap.of(coef), share)
        self._known: dict[str, Any] = {}

    @property
    def coef(self) -> Array:
        used, values, constants = self.point.affine
        coef = np.zeros((self.width + 1, len(constants)))
        coef[used], coef[-1] = values, constants
        return coef

    @property
    def gradient(self) -> "DualHandle":
        return DualHandle(self, 1.0, None, self._known)

    def any(self) -> bool:
        return bool(self.point.share or len(self.point.affine.used) or self.point.affine.constants.any())

    def __add__(self, other: "Predictions | Array | float") -> "Predictions":
        """An array has one constant an output."""
        coef, share = self.coef, self.point.share
        if isinstance(other, Predictions):
            return Predictions(self.reduce, coef + other.coef, share + other.point.share)
        coef[-1] += other
        return Predictions(self.reduce, coef, share)

    def __sub__(self, constants: Array) -> "Predictions":
        return self + -constants

    def __mul__(self, factor: float) -> "Predictions":
        return Predictions(self.reduce, factor * self.coef, factor * self.point.share)


class DualHandle(_Handle):
    """`factor` times the dual point slope * gradient(z) + metric(z) @ move. `known` has its reductions, without it."""

    def __init__(
        self, z: Predictions, slope: float, move: Predictions | None, known: dict[str, Any], factor: float = 1.0
    ) -> None:
        self.z, self.slope, self.move, self._known, self.factor = z, slope, move, known, factor
        self.dual = Dual(slope, None if move is None else move.point.affine)

    def reduced(self, name: str) -> Any:
        """One pass finds them all. The product is left out only where that spares reading X."""
        if name not in self._known:
            reads = name != "curvatures" and (self.move is not None or len(self.z.point.affine.used) > 0)
            self._pass(reads or name == "product", None)
        return self._known[name]

    def product_on(self, indices: Array) -> Array:
        """X[:, indices].T @ theta. Its pass sends back these rows alone, and finds the other reductions too."""
        return self._known["product"][indices] if "product" in self._known else self._pass(True, indices)

    def _pass(self, with_product: bool, indices: Array | None) -> Any:
        assert self.factor == 1
        rows = 1 + with_product * (self.z.width if indices is None else len(indices))
        how = {"with_product": with_product, "indices": indices, "size": rows * len(self.z.point.affine.constants)}
        found: Summary = self.z.reduce(tasks.summary, point=self.z.point, dual=self.dual, **how)
        self._known |= {name: own for name, own in found.sums.items() if indices is None or name != "product"}
        self._known |= found.maxima
        return found.sums.get("product")

    def conjugate(self) -> float:
        return self.z.reduce(tasks.conjugate, point=self.z.point, dual=self.dual, factor=self.factor)

    def sum(self, axis: int) -> Array:
        assert axis == 0
        return self.reduced("totals")

    def __sub__(self, other: "DualHandle") -> "DualHandle":
        """`other` is a move in the metric at this z, or in one that is the same at every z."""
        assert self.factor == other.factor == 1 and other.move is not None and not other.slope
        return DualHandle(
            self.z, self.slope, other.move * -1.0 if self.move is None else self.move + other.move * -1.0, {}
        )

    def __mul__(self, factor: float) -> "DualHandle":
        return DualHandle(self.z, self.slope, self.move, self._known, self.factor * factor)

    __rmul__ = __mul__

    def __abs__(self) -> _Sizes:
        return _Sizes(self.reduced("theta"), self.reduced("sizes"))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """The inner product with itself, or with the offset."""
        if function is not np.vdot:
            return NotImplemented
        if (other := arguments[1]) is self:
            return self.reduced("squares")
        assert not other.coef.any()
        return other.point.share * self.reduced("on_offset")
