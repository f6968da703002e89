"""Columns' weighted means and deviations, found in one reading of a matrix and then kept."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from .columns import centre
from .deferred import are_same_weights
from .design import Design


class Moments:
    """Tiles are centred one by one and then pooled, so large means cost no digits and a constant column gives 0."""

    def __init__(self, count: int) -> None:
        self.weights, self.means, self.squares = np.zeros((3, count))

    def add(self, columns: slice, tile: Array, weights: Array) -> None:
        """The tile is float64, and is overwritten."""
        if (total := weights.sum()) > 0:
            means = centre(tile, weights / total)
            self.pool(columns, total, means, weights @ np.square(tile, out=tile))

    def pool(self, columns: slice, total: Array | float, means: Array, squares: Array) -> None:
        """Take in more rows, by their positive weight, their means and their squares about those."""
        step, before = means - self.means[columns], self.weights[columns]
        share = total / (before + total)
        self.squares[columns] += squares + before * share * step * step
        self.means[columns] += share * step
        self.weights[columns] += total

    def __add__(self, later: "Moments") -> "Moments":
        both = Moments(len(self.means))
        for own in (self, later):
            if own.weights.any():
                both.pool(slice(None), own.weights, own.means, own.squares)
        return both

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
            if are_same_weights(known, weights):
                return means.copy(), deviations.copy()
        means, deviations = self._find_moments(weights)
        self._known_moments = (weights.copy(), means, deviations), *self._known_moments[:2]
        return means.copy(), deviations.copy()

    def deviations(self, weights: Array) -> Array:
        return self.moments(weights)[1]
