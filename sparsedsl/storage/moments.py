"""Columns' weighted means and deviations, from one reading of a matrix in tiles."""

import numpy as np

from ..arrays import Array
from .columns import centre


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
