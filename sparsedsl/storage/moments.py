"""Columns' weighted means and deviations, found in one reading of a matrix and then kept."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from .columns import centre
from .design import Design


class Moments:
    """Tiles are centred one by one and then pooled, so large means cost no digits and a constant column gives 0."""

    def __init__(self, count: int) -> None:
        self.weights, self.means, self.squares = np.zeros((3, count))

    def add(self, columns: slice, tile: Array, weights: Array) -> None:
        """The tile is float64, and is overwritten."""
        if not (total := weights.sum()) > 0:
            return
        step = centre(tile, weights / total) - self.means[columns]
        before = self.weights[columns]
        share = total / (before + total)
        self.squares[columns] += weights @ np.square(tile, out=tile) + before * share * step * step
        self.means[columns] += share * step
        self.weights[columns] += total

    @property
    def deviations(self) -> Array:
        return np.sqrt(self.squares / self.weights)


class RemembersMoments(Design):
    """A design whose moments cost a pass that is worth sparing. It keeps those of the last three weightings."""

    _known_moments: Sequence[tuple[Array, Array, Array]] = ()

    @abstractmethod
    def _find_moments(self, weights: Array) -> tuple[Array, Array]: ...

    def moments(self, weights: Array) -> tuple[Array, Array]:
        for known, means, deviations in self._known_moments:
            if np.allclose(known, weights, rtol=1e-14, atol=0):
                return means.copy(), deviations.copy()
        means, deviations = self._find_moments(weights)
        self._known_moments = (weights.copy(), means, deviations), *self._known_moments[:2]
        return means.copy(), deviations.copy()

    def deviations(self, weights: Array) -> Array:
        return self.moments(weights)[1]
