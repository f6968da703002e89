"""Matrices of about 32 digits, each the sum of two in float64."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array

_BITS = 20  # of a slice. Sums of 8,192 products of two slices are then exact (Ozaki, Ogita, Oishi and Rump 2012)
_SLICES = 3
_CHUNK = 1 << 17  # entries


class Twofold(NamedTuple):
    high: Array
    low: Array

    @classmethod
    def of(cls, values: Array) -> "Twofold":
        return cls(values, np.zeros(values.shape))

    def columns(self, which: Array) -> "Twofold":
        return Twofold(self.high[:, which], self.low[:, which])

    def beside(self, other: "Twofold") -> "Twofold":
        return Twofold(np.hstack([self.high, other.high]), np.hstack([self.low, other.low]))

    def add_product(self, matrix: "Twofold", factors: Array) -> Array:
        """Add `matrix` times the leading digits of the factors, in place, and return those."""
        units = _power_above(matrix.high)
        factors = factors * units[:, None]
        factors = _rounded(factors, _power_above(factors) / 2**_BITS)
        height = max(1, _CHUNK // max(*factors.shape, 1))
        for rows in (slice(top, top + height) for top in range(0, len(self.high), height)):
            rest, high, low = matrix.high[rows] / units, self.high[rows], self.low[rows]
            for place in range(1, _SLICES + 1):
                rest -= (piece := _rounded(rest, 2.0 ** (-_BITS * place)))
                high, error = _two_sum(high, piece @ factors)
                low = low + error
            self.high[rows], self.low[rows] = _two_sum(high, low + (rest + matrix.low[rows] / units) @ factors)
        return factors / units[:, None]

    def times(self, factors: Array) -> "Twofold":
        product = Twofold.of(np.zeros((len(self.high), factors.shape[1])))
        for _ in range(5):
            factors = factors - product.add_product(self, factors)
        return product


def _power_above(matrix: Array) -> Array:
    """A power of 2 for each column, that its entries do not exceed."""
    return np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis=0, initial=0))[1])


def _rounded(values: Array, unit: Array | float) -> Array:
    return np.rint(values / unit) * unit


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)
