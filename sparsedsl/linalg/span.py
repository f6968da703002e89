"""The span of nearly dependent columns, by Gram-Schmidt in twice the precision.

What a column adds to the others may lie in its last digits. It is found for the floats as they are, so that a column
which adds nothing is told from one which adds only its own rounding errors.
"""

from functools import cached_property

import numpy as np

from ..arrays import Array
from .twofold import Twofold

# Shares of the terms that cancel in a remainder.
_ROUNDING = 5e-15  # coefficients in float64 could not be set finely enough to use so little
_NOTHING = 1e-28
_APART = 1e-3  # the sine of an angle that a Gram matrix shows well
_MOST_SWEEPS = 12


class Span:
    """With `keeps_first`, the first column is the first direction.

    `kept` lists the columns that add a direction, and `faintness` is the least that one adds, as a share of the terms
    that cancel. `blurred` lists those that add only rounding error. The others add exactly nothing.
    """

    def __init__(self, columns: Array, keeps_first: bool) -> None:
        self.columns, count = Twofold.of(columns), columns.shape[1]
        self.lengths = np.linalg.norm(columns, axis=0)
        self.kept, self.faintness = np.arange(int(keeps_first)), 1.0
        self.directions, self.recipes = self.columns.columns(self.kept), np.eye(count)[:, self.kept]
        self.blurred = np.arange(int(keeps_first), count)
        rest, recipes = self.columns.columns(self.blurred), np.eye(count)[:, self.blurred]
        while True:
            recipes -= self.recipes @ _reduce(rest, self.directions, _NOTHING * self.lengths @ np.abs(recipes))
            terms = self.lengths @ np.abs(recipes)
            left = np.flatnonzero(np.linalg.norm(rest.high, axis=0) > _NOTHING * terms)
            chosen, added = _clearest(rest.high[:, left] / terms[left])
            chosen, left = left[chosen], np.delete(left, chosen)
            self.kept, self.blurred = np.r_[self.kept, self.blurred[chosen]], self.blurred[left]
            if not len(chosen):
                return
            self.faintness = min(self.faintness, added)
            self.directions = self.directions.beside(rest.columns(chosen))
            self.recipes = np.hstack([self.recipes, recipes[:, chosen]])
            rest, recipes = rest.columns(left), recipes[:, left]

    @cached_property
    def basis(self) -> tuple[Twofold, Array]:
        """Nearly orthogonal columns of about the length that ones have, and their coefficients on the given ones."""
        high = self.directions.high
        factors = np.linalg.inv(np.linalg.qr(high, "r"))
        factors *= np.sqrt(len(high)) * np.sign(factors.diagonal())
        if np.isin(high[:, 0], (0, 1)).all():
            factors[0, 0] = 1.0  # an intercept's column stays as it is
        return self.directions.times(factors), self.recipes @ factors

    def coordinates(self, coefficients: Array) -> Array:
        """In the basis, of the columns' combination with these coefficients, however much of it cancels."""
        combined, basis = self.columns.times(coefficients), self.basis[0]
        return _reduce(combined, basis, _NOTHING * self.lengths @ np.abs(coefficients))


def _reduce(rest: Twofold, directions: Twofold, nothing: Array) -> Array:
    """Take the directions out of each column in place, and return their multiples."""
    from scipy.linalg import solve_triangular

    high, taken = directions.high, np.zeros((directions.high.shape[1], rest.high.shape[1]))
    if not taken.size:
        return taken
    upper = np.linalg.qr(high, "r")
    for _ in range(_MOST_SWEEPS):
        along, lengths = solve_triangular(upper, high.T @ rest.high, trans="T"), np.linalg.norm(rest.high, axis=0)
        if ((np.linalg.norm(along, axis=0) <= 0.01 * _APART * lengths) | (lengths <= nothing)).all():
            break
        taken -= rest.add_product(directions, -solve_triangular(upper, along))
    return taken


def _clearest(shares: Array) -> tuple[Array, float]:
    """The columns that add most to each other, for as long as that is plain to see; and the least that they add."""
    from scipy.linalg.lapack import dpstrf

    if not shares.size:
        return np.zeros(0, int), 1.0
    gram = shares.T @ shares
    factor, order, rank, _ = dpstrf(gram, tol=0.0)
    order, added = order[:rank] - 1, factor.diagonal()[:rank]
    count = int(np.cumprod((added > _ROUNDING) & (added > _APART * np.sqrt(gram.diagonal()[order]))).sum())
    return order[:count], float(added[:count].min(initial=1.0))
