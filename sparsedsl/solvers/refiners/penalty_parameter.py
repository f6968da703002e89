"""A penalty parameter rho for each block of a term, in the method of multipliers.

One factor for all the blocks is enough where the columns have like sizes. Where they do not, a block may need 1e12
times its natural rho to move its dual at all, while its neighbour's dual would be lost in rounding.
"""

from dataclasses import replace

import numpy as np

from ...arrays import EPS, Array
from ..split import SplitTerm

# Limits on rho, over the ratio of a block's dual to its prox.
_FIRST = 1e2  # a larger start leaves Newton steps too narrow a valley
_ROUNDED = 1e7  # beyond it, rounding in the argument swamps the dual
_WALL = 1e11  # beyond it, a kink is too narrow for a line search to land in


class PenaltyParameters:
    """`term` has the present values."""

    def __init__(self, term: SplitTerm, argument: Array, dual: Array, level: float) -> None:
        self.term, self.labels = term, term.blocks[:: argument.shape[1]]
        self.residual, self.largest = np.zeros(argument.shape), np.zeros((len(argument), 1))
        dual, near = self.term.multiplier(argument, dual, 1.0)
        ratio = self._ratio(dual, near)
        self._set(
            np.minimum(term.rhos, np.where(ratio < np.inf, _FIRST * ratio, _ROUNDED * level / self._sums(near**2)))
        )

    def adapt(self, argument: Array, spread: Array, dual: Array, common: float, own: float, level: float) -> bool:
        """Multiply by `common`, or by `own` where the residual stays. Return whether any block did so.

        `dual` is the old one, and `spread` is the size of the numbers that add up to the argument.
        """
        new, near = self.term.multiplier(argument, dual, 1.0)
        before, old, self.residual = self.residual, self.term.rhos, argument - near
        lengths, kept = self._lengths(self.residual), self._sums(before * self.residual) / self._sums(before**2)
        self.largest = np.maximum(self.largest, lengths)
        is_real = lengths > EPS * (100 * self._lengths(spread) + self.largest)
        is_stuck = is_real & (kept > 0.2) & (lengths > 0.01 * lengths.max(initial=0, where=is_real))
        ratio = self._ratio(new, spread)
        limit = _WALL * np.maximum(np.where(ratio < np.inf, ratio, 0.0), level / self._sums(spread**2))
        is_stuck &= old < limit / 2
        most = np.maximum(_ROUNDED * ratio, old / np.where(is_real & (kept > 0), 1, 10))
        growth = np.where(np.abs(kept - 1) < 0.05, own**2, own)
        self._set(np.minimum(np.where(is_stuck, growth * old, np.minimum(common * old, most)), limit))
        return bool(is_stuck.any())

    def scale(self, factor: float) -> None:
        self._set(factor * self.term.rhos)

    def _set(self, rhos: Array) -> None:
        self.term = replace(self.term, rhos=rhos)

    def _lengths(self, values: Array) -> Array:
        return np.sqrt(self._sums(values**2))

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.labels, values.sum(axis=1))[self.labels][:, None]

    def _ratio(self, dual: Array, point: Array) -> Array:
        """Entries at zero, whose duals may be of any size, have no say. Infinite where the prox moves nothing."""
        ratio = self._sums(np.abs(dual * point)) / self._sums(point**2)
        return np.where(ratio > 1e-14 * self.term.rhos, ratio, np.inf)
