"""A cvxpy objective as a flat sum: functions of single entries, norms, linear terms and a constant."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..language.scalars import Scalar
from ..language.terms import Term
from .affine import Affine, added, compact
from .slopes import Slopes


@dataclass(eq=False)
class Entrywise:
    """The sum of `heights * function(z - centre) + slopes * (z - centre)`. The arrays are flat.

    The function is "square", "pos", "logistic", "exp", "log" for minus the logarithm, "huber" of the width `option`, or
    "log_sum_exp" over rows of `option` entries, along which its height repeats. "pos squared" has no linear term: its
    `slopes` give the side on which it rises, by their signs.
    """

    function: str
    option: float
    z: Affine
    centre: Array
    heights: Array
    slopes: Array
    node: Any  # for messages


class Summands:
    """Those that share one multiplier: some arithmetic on parameters, or None for 1."""

    def __init__(self, symbol: Scalar | None) -> None:
        self.symbol, self.constant, self.slopes = symbol, 0.0, Slopes()
        self.terms: list[Term] = []
        self.log_dets: list[tuple[Affine, float]] = []  # with the weights of their negatives
        self.has_slopes = False
        self._entrywise: dict[Hashable, list[Entrywise]] = defaultdict(list)

    @property
    def entrywise(self) -> list[Entrywise]:
        return [item for alike in self._entrywise.values() for item in alike]

    def add_linear(self, x: Affine, weights: Array) -> None:
        self.constant += float(np.sum(weights * x.constant))
        self.slopes.add(x, weights)
        self.has_slopes |= bool(x.parts)

    def add_square(self, x: Affine, weights: Array, node: Any) -> None:
        factor, z, centre, weights = self._factored(x, weights, np.square)
        self._add("square", z, centre, weights * factor**2, 0.0, node)

    def add_positive_part(self, x: Affine, weights: Array, node: Any, base: Affine | None = None) -> None:
        """`weights @ (pos(x) + base)`."""
        factor, z, centre, own = self._factored(x, weights, lambda c: np.maximum(c, 0))
        slopes = own * np.minimum(factor, 0)
        if base is not None and base.parts and (found := base.factored())[1].key == z.key:
            slopes = slopes + weights * found[0]
            self.constant += float(np.sum(weights * (found[0] * centre + base.constant)))
        elif base is not None:
            self.add_linear(base, weights)
        self._add("pos", z, centre, own * np.abs(factor), slopes, node)

    def add_maximum(self, a: Affine, b: Affine, weights: Array, node: Any) -> None:
        a, b = (b, a) if not a.parts else (a, b)
        self.add_positive_part(added([a, b.scaled(-1.0)], a.shape), weights, node, b)

    def add_squared_positive_part(self, x: Affine, weights: Array, node: Any) -> None:
        factor, z, centre, weights = self._factored(x, weights, lambda c: np.maximum(c, 0) ** 2)
        self._add("pos squared", z, centre, weights * factor**2, np.sign(factor), node)

    def add_logistic(self, x: Affine, weights: Array, node: Any) -> None:
        factor, z, centre, weights = self._factored(x, weights, lambda c: np.logaddexp(0, c))
        size = _magnitudes(factor)
        self._add("logistic", z.scaled(size), centre * size, weights, -weights * (factor < 0), node)

    def add_exp(self, x: Affine, weights: Array, node: Any) -> None:
        self._add("exp", Affine(x.shape, x.parts), -x.constant, weights, 0.0, node)
        self.constant += 0.0 if x.parts else float(np.sum(weights * np.exp(x.constant)))

    def add_log(self, x: Affine, weights: Array, node: Any) -> None:
        self._add("log", Affine(x.shape, x.parts), -x.constant, weights, 0.0, node)

    def add_huber(self, x: Affine, width: float, weights: Array, node: Any) -> None:
        """cvxpy's, which is twice ours."""
        factor, z, centre, weights = self._factored(x, weights, lambda c: c**2 - np.maximum(np.abs(c) - width, 0) ** 2)
        if (size := _magnitudes(factor)).ndim:
            self._add("huber", z.scaled(size), centre * size, 2 * weights, 0.0, node, width)
        else:
            self._add("huber", z, centre, 2 * weights * size**2, 0.0, node, width / float(size))

    def add_log_sum_exp(self, rows: Affine, weights: Array, node: Any) -> None:
        count = rows.shape[1]
        centre, heights, slopes = _flat(rows, -rows.constant, np.repeat(weights, count), 0.0)
        self._merge(Entrywise("log_sum_exp", count, Affine(rows.shape, rows.parts), centre, heights, slopes, node))

    def _factored(self, x: Affine, weights: Array, function: Any) -> tuple[Array, Affine, Array, Array]:
        """f, z and t with x = f * (z - t), and the weights. Entries where f is 0 join the constant."""
        factor, z = x.factored() if x.parts else (np.zeros(()), x)
        if not (varies := factor != 0).all():
            self.constant += float(np.sum(weights * np.where(varies, 0.0, function(x.constant))))
        return factor, z, -x.constant * varies / np.where(varies, factor, 1.0), weights * varies

    def _add(
        self, function: str, z: Affine, centre: Any, heights: Any, slopes: Any, node: Any, option: float = 0
    ) -> None:
        if z.parts:
            arrays = _flat(z, centre, heights, slopes)
            if (order := z.natural_order()) is not None:
                z, arrays = z.gathered(order), [values[order.ravel()] for values in arrays]
            self._merge(Entrywise(function, option, z, arrays[0], arrays[1], arrays[2], node))

    def _merge(self, new: Entrywise) -> None:
        """`pos(r)` and `neg(r)`, or `logistic(z)` and `logistic(-z)`, differ by a slope, and are one loss."""
        alike = self._entrywise[new.function, new.option, new.z.key]
        for old in alike[:2] if new.function in ("pos", "logistic") else ():
            if np.array_equal(old.centre, new.centre):
                old.heights, old.slopes = old.heights + new.heights, old.slopes + new.slopes
                return
        alike.append(new)


def _flat(z: Affine, *arrays: Any) -> list[Array]:
    return [np.full(z.size, values, float) for values in arrays]


def _magnitudes(factor: Array) -> Array:
    """Where the factor is 0 any will do, and one number keeps the design plain."""
    return compact(np.where(factor, np.abs(factor), np.abs(factor).max() or 1.0))
