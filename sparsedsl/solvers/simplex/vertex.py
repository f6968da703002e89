"""The best vertex of f(x) + g(A x), where f and g are sums of piecewise linear functions of one entry each."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.simplex import Tableau, pivot

_WALL = 1e6  # the slope that stands for a constraint, over the other slopes
_NUDGE = 1e-10  # of the usual distance to a knot: the noise that breaks ties
_NOISE = 1e-12


class Polygons(NamedTuple):
    """A row for each function, with one slope more than knots. Both may be infinite at the ends."""

    knots: Array
    slopes: Array

    def conjugate(self) -> "Polygons":
        """It swaps knots and slopes. For functions whose end slopes are infinite."""
        return Polygons(self.slopes[:, 1:-1], self.knots)

    def in_units(self, units: Array) -> "Polygons":
        return Polygons(self.knots / units[:, None], self.slopes * units[:, None])


def _usual(values: Array) -> float:
    values = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(values.mean()) if len(values) else 1.0


class Vertex:
    """The entries of x come first among the variables, and then those of A x."""

    def __init__(self, A: Array, polygons: Polygons, start: Array) -> None:
        (height, width), (knots, slopes) = A.shape, polygons
        self.A, values = A, np.r_[start, A @ start]
        self.size, self.steepness = _usual(knots - values[:, None]), _usual(slopes)
        values[width:] += _NUDGE * self.size * np.random.default_rng(0).uniform(-1, 1, height)
        slopes = np.ascontiguousarray(np.nan_to_num(slopes / self.steepness, posinf=_WALL, neginf=-_WALL))
        pieces, numbers = (knots < values[:, None]).sum(axis=1), np.arange(width + height)
        self.tableau = Tableau(
            np.array(A.T, order="C"),
            np.ascontiguousarray(knots),
            slopes,
            values,
            pieces,
            numbers[width:],
            numbers[:width],
        )

    def advance(self, steps: int) -> tuple[int, int]:
        return pivot(self.tableau, steps)

    def answer(self) -> tuple[Array, Array]:
        """Each variable's value and its slope there, found afresh from the basis and without the noise."""
        from scipy.linalg.lapack import dgetrf, dgetrs

        own, A, width = self.tableau, self.A, self.A.shape[1]
        free, held = own.basic[own.basic < width], own.others[own.others >= width] - width
        values, slopes = own.values.copy(), np.zeros(len(own.values))
        slopes[own.basic] = self.steepness * own.slopes[own.basic, own.pieces[own.basic]]
        if len(free):
            values[free], (factor, order, _) = 0.0, dgetrf(A[np.ix_(held, free)])
            values[free] = dgetrs(factor, order, values[width + held] - A[held] @ values[:width])[0]
            slopes[width + held] = dgetrs(factor, order, -slopes[free] - (slopes[width:] @ A)[free], trans=1)[0]
        values[width:], slopes[:width] = A @ values[:width], -slopes[width:] @ A
        return values, slopes


def on_knots(values: Array, knots: Array, size: float) -> Array:
    """At a degenerate vertex, rounding leaves some of the values beside their knots."""
    nearest = np.take_along_axis(knots, np.abs(knots - values[:, None]).argmin(axis=1)[:, None], axis=1)[:, 0]
    return np.where(np.abs(values - nearest) <= _NOISE * size, nearest, values)
