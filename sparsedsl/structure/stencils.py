"""Differences between an array's neighbouring entries. They are applied by slices, and written out only on demand."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets


class LazyMatrix(ABC):
    """A linear map of flat arrays, whose sparse `matrix` is made only if it is asked for."""

    array_shape: Shape
    matrix: Any

    @property
    @abstractmethod
    def image_shape(self) -> Shape: ...

    @abstractmethod
    def __matmul__(self, x: Array) -> Array: ...

    def reached(self, flags: Array) -> Array:
        """The rows that hold a flagged entry."""
        return abs(self.matrix) @ flags > 0


class Stencil(LazyMatrix):
    """Each row is an entry less the one before it, or is empty."""

    @abstractmethod
    def pairs(self) -> tuple[Array, Array, Array]:
        """The rows that are not empty, in order, with their earlier and their later entries."""

    @cached_property
    def matrix(self) -> Any:
        (rows, earlier, later), shape = self.pairs(), (math.prod(self.image_shape), math.prod(self.array_shape))
        starts = offsets(2 * np.bincount(rows, minlength=shape[0]))
        return sp.csr_array((np.tile([-1.0, 1.0], len(rows)), np.column_stack([earlier, later]).ravel(), starts), shape)


def _ends(axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Without the last slice along an axis, and without the first."""
    return (*[slice(None)] * axis, slice(None, -1)), (*[slice(None)] * axis, slice(1, None))


@dataclass(frozen=True, eq=False)
class Rises(Stencil):
    """`np.diff` along one axis."""

    array_shape: Shape
    axis: int

    @property
    def image_shape(self) -> Shape:
        return tuple(size - (axis == self.axis) for axis, size in enumerate(self.array_shape))

    def __matmul__(self, x: Array) -> Array:
        return np.diff(x.reshape(self.array_shape), axis=self.axis).ravel()

    def pairs(self) -> tuple[Array, Array, Array]:
        positions = np.arange(math.prod(self.array_shape)).reshape(self.array_shape)
        earlier, later = (positions[end].ravel() for end in _ends(self.axis))
        return np.arange(len(earlier)), earlier, later


@dataclass(frozen=True, eq=False)
class Gradient(Stencil):
    """Forward differences, with 0 past the edge. The image has a column a pixel, and a row a channel and axis."""

    array_shape: Shape
    channel_axis: int | None = None

    @property
    def pixel_shape(self) -> Shape:
        """Without axes of length 1."""
        return tuple(size for axis, size in enumerate(self.array_shape) if axis != self.channel_axis and size > 1)

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.array_shape[self.channel_axis]

    @property
    def image_shape(self) -> Shape:
        return self.channels * len(self.pixel_shape), math.prod(self.pixel_shape)

    def planes(self, x: Array) -> Array:
        """By channel, and then by the pixels' axes."""
        x = x if self.channel_axis is None else np.moveaxis(x.reshape(self.array_shape), self.channel_axis, 0)
        return x.reshape(self.channels, *self.pixel_shape)

    def from_planes(self, planes: Array) -> Array:
        if self.channel_axis is None:
            return planes.ravel()
        others = [size for axis, size in enumerate(self.array_shape) if axis != self.channel_axis]
        return np.moveaxis(planes.reshape(self.channels, *others), 0, self.channel_axis).ravel()

    def __matmul__(self, x: Array) -> Array:
        planes, out = self.planes(x), np.zeros((self.channels, len(self.pixel_shape), *self.pixel_shape))
        for axis in range(len(self.pixel_shape)):
            earlier, later = _ends(axis + 1)
            np.subtract(planes[later], planes[earlier], out=out[:, axis][earlier])
        return out.ravel()

    def adjoint(self, y: Array) -> Array:
        parts, out = y.reshape(self.channels, -1, *self.pixel_shape), np.zeros((self.channels, *self.pixel_shape))
        for axis in range(len(self.pixel_shape)):
            earlier, later = _ends(axis + 1)
            out[later] += parts[:, axis][earlier]
            out[earlier] -= parts[:, axis][earlier]
        return self.from_planes(out)

    def pairs(self) -> tuple[Array, Array, Array]:
        positions = np.arange(math.prod(self.array_shape))
        steps = (self @ positions).astype(np.int64)
        planes = self.planes(positions).reshape(self.channels, 1, -1)
        rows, earlier = np.flatnonzero(steps), np.repeat(planes, len(self.pixel_shape), axis=1).ravel()
        return rows, earlier[rows], earlier[rows] + steps[rows]

    def least_preimage(self, target: Array) -> Array:
        """The shortest y whose adjoint is `target` less each channel's mean, by the cosine transform."""
        from scipy.fft import dctn, idctn

        axes = range(1, 1 + len(self.pixel_shape))
        spectrum = sum(np.ix_(*((2 * np.sin(np.pi * np.arange(size) / (2 * size))) ** 2 for size in self.pixel_shape)))
        spectrum.flat[0] = np.inf  # type: ignore[attr-defined]
        return self @ self.from_planes(idctn(dctn(self.planes(target), axes=axes) / spectrum, axes=axes))
