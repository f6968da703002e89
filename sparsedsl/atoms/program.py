"""Terms written as kinks and cones, which is the form that the interior-point method takes."""

from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..structure.index_sets import IndexSets

Rows = Any


class NotWritable(Exception):
    """A term has no such form, or it would be too large."""


class Program:
    """A sum of kinks, cones and logarithms of *rows*: sparse matrices whose rows are affine functions.

    Their first column is the constant, the next are the terms' arguments, and the rest are extra unknowns that are
    minimised over. Rows may be indexed, added and multiplied from the left. Past `spare` extra unknowns or `most_rows`
    rows, another method takes the model. The certificate judges the answer, so a wrong program costs only time.
    """

    def __init__(self, size: int, spare: int, most_rows: int) -> None:
        self.width, self.used, self.rows_left = 1 + size + spare, 1, most_rows
        self.cost = np.zeros(self.width)
        self.kinks: list[tuple[Rows, Array]] = []  # with the lower slopes, the upper ones and the softnesses
        self.norms: list[tuple[Rows, Array, Array]] = []  # cones with their sizes, and their first rows' own costs
        self.logarithms: list[tuple[Rows, Array]] = []  # with the three arrays of `add_logarithms`
        self.cones: list[tuple[Rows, Array]] = []  # with their sizes
        self.matrices: list[tuple[Rows, int]] = []  # with their order
        self.smooth: list[tuple[Rows, Any]] = []  # with their loss
        self.arguments = self.unknowns(size)

    def unknowns(self, count: int) -> Rows:
        """New ones, which are minimised over."""
        self.used += count
        if self.used > self.width:
            raise NotWritable
        return sp.eye_array(count, self.width, k=self.used - count, format="csr")

    def constants(self, values: Array) -> Rows:
        """One row for each."""
        return sp.csr_array(values.reshape(-1, 1)) @ sp.eye_array(1, self.width, format="csr")

    def expect(self, count: int) -> None:
        """Give up before so many rows are built, if they would be too many."""
        if count > self.rows_left:
            raise NotWritable

    def reserve(self, count: int) -> None:
        self.expect(count)
        self.rows_left -= count

    def add_linear(self, rows: Rows, weights: Any) -> None:
        """The weighted sum of the rows."""
        self.cost += rows.T @ np.broadcast_to(weights, rows.shape[0])

    def add_kinks(self, rows: Rows, lower: Any, upper: Any, softness: Any = 0.0) -> None:
        """For each row r, the greatest u r - softness u^2 / 2 over lower <= u <= upper.

        A magnitude has the slopes -1 and 1, the constraint r <= 0 has 0 and inf, and a square has no limits.
        """
        table = np.array([np.broadcast_to(values, rows.shape[0]) for values in (lower, upper, softness)], float)
        if len(kept := np.flatnonzero((table[0] < table[1]) & (table[2] < np.inf))):
            self.reserve(len(kept))
            self.kinks.append((rows, table) if len(kept) == rows.shape[0] else (rows[kept], table[:, kept]))

    def add_logarithms(self, rows: Rows, linear: Any, counts: Any, entropies: Any) -> None:
        """For each row r >= 0, the function whose slope is linear - counts / r + entropies * log(r)."""
        if rows.shape[0]:
            self.reserve(rows.shape[0])
            self.logarithms.append(
                (rows, np.array([np.broadcast_to(own, rows.shape[0]) for own in (linear, counts, entropies)]))
            )

    def add_smooth(self, rows: Rows, loss: Any) -> None:
        self.reserve(rows.shape[0])
        self.smooth.append((rows, loss))

    def require_semidefinite(self, rows: Rows, order: int) -> None:
        """Of symmetric matrices, which lie one after another."""
        self.reserve(rows.shape[0])
        self.matrices.append((rows, order))

    def above_magnitudes(self, rows: Rows, bounds: Rows | None = None) -> Rows:
        """Rows that are held at or above the magnitudes of these."""
        bounds = self.unknowns(rows.shape[0]) if bounds is None else bounds
        self.add_kinks(sp.vstack([rows - bounds, -rows - bounds], format="csr"), 0.0, np.inf)
        return bounds

    def add_norms(self, rows: Rows, sets: IndexSets, weights: Array, ord: float) -> None:
        """The weighted sum of the norms of sets of the rows."""
        self.expect(sets.sizes.sum())
        sets, norms = sets.in_full(), self.unknowns(len(sets))
        members, bounds = rows[sets.members], norms[sets.holder]
        self.add_linear(norms, weights)
        if ord == 2:
            order = np.argsort(np.r_[np.arange(len(sets)), sets.holder], kind="stable")
            balls = sp.vstack([norms, members], format="csr")[order]
            self.reserve(len(order))
            if weights.all():
                self.norms.append((balls, sets.sizes + 1, weights))
            else:
                self.cones.append((balls, sets.sizes + 1))
        elif ord == np.inf:
            self.above_magnitudes(members, bounds)
        else:  # each magnitude is at most share^(1 / ord) * norm^(1 - 1 / ord), and the shares add up to the norm
            shares, count = self.unknowns(len(sets.members)), len(sets.members)
            self._require_below_mean(self.above_magnitudes(members), shares, bounds, 1 / ord)
            self.add_kinks(sp.csr_array((np.ones(count), np.arange(count), sets.starts)) @ shares - norms, 0.0, np.inf)

    def require_balls(self, rows: Rows, sizes: Array) -> None:
        """Runs of rows, in which the first bounds the length of the others."""
        self.reserve(rows.shape[0])
        self.cones.append((rows, sizes))

    def _require_below_mean(self, rows: Rows, first: Rows, second: Rows, power: float) -> None:
        """rows <= first^power * second^(1 - power). Each binary digit of the power is one square root."""
        count, exact = rows.shape[0], Fraction(power).limit_denominator(20)
        if abs(exact - power) > 1e-15:
            raise NotWritable
        means = {Fraction(0): second, exact: rows}
        roots: list[Rows] = []
        while len(roots) < len(means) - 1:
            digit, rest = divmod(2 * exact, 1)
            if rest not in means:
                means[rest] = self.unknowns(count)
            factor = first if digit else second
            roots.append(sp.vstack([factor + means[rest], factor - means[rest], 2 * means[exact]], format="csr"))
            exact = rest
        order = np.arange(3 * count).reshape(3, count).T.ravel()
        self.require_balls(sp.vstack([root[order] for root in roots], format="csr"), np.full(count * len(roots), 3))
