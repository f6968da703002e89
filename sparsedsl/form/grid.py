"""Isotropic total variation of some entries of x, as a coupling whose matrix is seldom needed."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..structure.forest import Forest
from ..structure.stencils import Gradient
from .form import Coupling
from .layers import Layer
from .regulariser import Regulariser


class PixelNorms(Regulariser):
    """The 2-norms of the columns of a matrix, all with one weight. It needs none of the kernels' tables."""

    def _lengths(self, values: Array) -> tuple[Array, Array]:
        table = values.reshape(-1, len(self.layers[0].weights))
        return table, np.sqrt(np.einsum("ij,ij->j", table, table))

    def prox(self, V: Array, steps: float | Array) -> Array:
        table, lengths = self._lengths(V)
        thresholds = self.layers[0].weights * np.ravel(steps)[: len(lengths)]
        return (table * (1 - thresholds / np.maximum(lengths, thresholds))).reshape(V.shape)

    def value(self, x: Array, ridge: bool = True) -> float:
        return float(self.layers[0].weights[0] * self._lengths(x)[1].sum())

    def dual_norm(self, V: Array, floor: float) -> float:
        return float(np.max([floor, self._lengths(V)[1].max() / self.layers[0].weights[0]]))

    @cached_property
    def block_of(self) -> Array:
        return self.layers[0].forest.owner


class Grid(Coupling):
    """`entries` are where the array lies in the flat x, which has this `size`."""

    reason = "neighbouring pixels are not separable"
    has_sets = has_matrix = False
    opaque = ()

    def __init__(self, stencil: Gradient, entries: Array | slice, size: int, weight: float) -> None:
        self.stencil, self.entries, self.size, self.weight = stencil, entries, size, weight
        self.offset = np.broadcast_to(0.0, int(np.prod(stencil.image_shape)))

    @cached_property
    def positions(self) -> Array:
        return np.arange(self.size)[self.entries]

    @property
    def is_all_of_x(self) -> bool:
        return isinstance(self.entries, slice) and self.entries.stop - self.entries.start == self.size

    @cached_property
    def matrix(self) -> Any:
        own = self.stencil.matrix
        return sp.csr_array(
            (own.data, self.positions[own.indices], own.indptr), (own.shape[0], self.size)
        ).sorted_indices()

    @cached_property
    def penalty(self) -> Regulariser:  # type: ignore[override]
        (height, count), shape = self.stencil.image_shape, (len(self.offset), 1)
        if self.is_void:
            return Regulariser(shape)
        forest = Forest(np.tile(np.arange(count), height), np.full(count, -1))
        return PixelNorms(shape, layers=[Layer(2.0, forest, np.full(count, self.weight))])

    @property
    def is_void(self) -> bool:
        return not self.weight

    is_smooth = is_void

    @property
    def reached(self) -> Array:
        return self.positions

    @cached_property
    def column_lengths(self) -> Array:
        lengths = np.zeros(self.size)
        lengths[self.entries] = np.sqrt(len(self.stencil.pixel_shape))  # a corner's, which is the least
        return lengths

    def slopes(self) -> Array:
        return 2 * self.weight * self.column_lengths

    def times(self, x: Array) -> Array:
        return (self.stencil @ x.ravel()[self.entries])[:, None]

    argument = times

    def adjoint(self, dual: Array) -> Array:
        out = np.zeros(self.size)
        out[self.entries] = self.stencil.adjoint(dual)
        return out

    def row_squares(self, weights: Array) -> Array:
        if self.is_all_of_x and weights.min() == weights.max():
            return np.full(len(self.offset), 2 * weights[0])
        return super().row_squares(weights)

    def pairs(self) -> tuple[Array, Array, Array, Array]:
        rows, earlier, later = self.stencil.pairs()
        return rows, self.positions[earlier], self.positions[later], np.ones(len(rows))

    def rounding(self, x: Array) -> float:
        """A difference of two numbers has a small relative error."""
        return 0.0
