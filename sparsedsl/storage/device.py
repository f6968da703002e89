"""An array on a GPU as a design. Every sum is taken on its device, in float64, over a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from .columns import Columns
from .design import Design, Recipe, Residence, matrix_shape
from .moments import RemembersMoments
from .tensors import TO_HOST, check_dense, detached, to_host

_PASS_COST = 0.1  # a GPU's memory is some thirty times as fast as the host's, and widening a tile triples the traffic
_TILE = 1 << 24  # entries: 128 MB in float64
_LEAST_TILES = 4
_ROOM = 1 << 27  # entries on the host: 1 GB in float64

Method = TypeVar("Method", bound=Callable[..., Any])


def _on_its_device(method: Method) -> Method:
    @wraps(method)
    def wrapped(self: "DeviceDesign", *arguments: Any) -> Any:
        with self.current():
            return method(self, *arguments)

    return cast(Method, wrapped)


class DeviceDesign(RemembersMoments):
    """A dense array of any real type and layout. It is only read."""

    residence: Residence

    def __init__(self, array: Any, what: str) -> None:
        from array_api_compat import device

        check_dense(array, what)
        self.array, self.device = detached(array), device(array)
        self.shape = n, p = matrix_shape(array.shape, what)
        xp = self.xp
        if not xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
            raise ModelError(f"{what} must hold real numbers, not {array.dtype}.")
        if "float64" not in xp.__array_namespace_info__().dtypes(device=self.device):
            raise ModelError(
                f"{what} is on the device {self.device}, which has no float64, and a true gap needs sums in float64. "
                f"Move it to a device that has, or to the host, {TO_HOST}."
            )
        remedy = f"The host never takes more than half of it or 1 GB, so move it there yourself, {TO_HOST}"
        self.residence = Residence(f"on the device {self.device}", min(_ROOM, n * (p // 2)), remedy, _PASS_COST)
        if xp.isdtype(array.dtype, "real floating"):
            self.precision = float(xp.finfo(array.dtype).eps)
            self._check_finite(what)

    @property
    def xp(self) -> Any:
        from array_api_compat import array_namespace

        return array_namespace(self.array)

    def current(self) -> AbstractContextManager[Any]:
        """CuPy computes on the current device, wherever the operands are."""
        from array_api_compat import is_cupy_array

        return self.array.device if is_cupy_array(self.array) else nullcontext()

    def sent(self, values: Array) -> Any:
        return self.xp.asarray(np.array(values, order="C"), device=self.device)

    def _stretches(self, width: int) -> Iterator[slice]:
        n = self.shape[0]
        height = max(1, min(_TILE, self.entries // _LEAST_TILES) // max(width, 1))
        return (slice(top, min(top + height, n)) for top in range(0, n, height))

    def _tiles(self, indices: Array | None = None) -> Iterator[tuple[slice, Any]]:
        """Some columns or all, in float64. A tile may be the user's own memory."""
        xp, picked = self.xp, None if indices is None else self.sent(indices)
        for rows in self._stretches(self.shape[1] if indices is None else len(indices)):
            tile = self.array[rows, :] if picked is None else xp.take(self.array[rows, :], picked, axis=1)
            yield rows, xp.astype(tile, xp.float64, copy=False)

    @_on_its_device
    def _check_finite(self, what: str) -> None:
        xp = self.xp
        flags = [xp.all(xp.isfinite(self.array[rows, :]), axis=1) for rows in self._stretches(self.shape[1])]
        for row in np.flatnonzero(~to_host(xp.concat(flags)))[:1].tolist():
            values = to_host(self.array[row, :])
            column = np.argmin(np.isfinite(values))
            raise ModelError(
                f"{what} holds {values[column]} in row {row}, column {column}. Drop or impute such entries."
            )

    def times(self, W: Array) -> Array:
        used = np.flatnonzero(W.any(axis=1))
        return self.times_on(used, W[used]) if 4 * len(used) < len(W) else self.times_on(None, W)

    def transposed_times(self, R: Array) -> Array:
        return self.transposed_times_on(None, R)

    @_on_its_device
    def times_on(self, indices: Array | None, W: Array) -> Array:
        """X[:, indices] @ W."""
        if not W.any():
            return np.zeros((self.shape[0], W.shape[1]))
        return to_host(self.times_there(indices, W))

    def times_there(self, indices: Array | None, W: Array) -> Any:
        """The same, left on the device, which must be `current`."""
        operand = self.sent(W)
        return self.xp.concat([tile @ operand for _, tile in self._tiles(indices)])

    @_on_its_device
    def transposed_times_on(self, indices: Array | None, R: Array) -> Array:
        """X[:, indices].T @ R."""
        return self.transposed_times_there(indices, self.sent(R))

    def transposed_times_there(self, indices: Array | None, R: Any) -> Array:
        """The same, of an R on the device, which must be `current`."""
        return to_host(_total(tile.T @ R[rows, :] for rows, tile in self._tiles(indices)))

    @_on_its_device
    def gram_of(self, recipe: Recipe, weights: Array, first: int) -> Array:
        """Columns are centred before they are multiplied, so large means cost no digits."""
        factors, shifts, roots = map(self.sent, (recipe.factors, recipe.shifts, np.sqrt(weights)[:, None]))
        tiles = ((tile * factors + shifts) * roots[rows, :] for rows, tile in self._tiles(recipe.sources))
        return to_host(_total(tile[:, first:].T @ tile for tile in tiles))

    @_on_its_device
    def columns(self, indices: Array) -> Columns:
        if len(indices) > 1:
            self.check_copy("This", len(indices) * self.shape[0])
        out = np.empty((self.shape[0], len(indices)), order="F")
        for rows, tile in self._tiles(indices) if len(indices) else ():
            out[rows] = to_host(tile)
        return out

    def recipe(self, indices: Array) -> Recipe:
        return Recipe(self, indices, np.ones(len(indices)), np.zeros(len(indices)))

    @_on_its_device
    def _find_moments(self, weights: Array) -> tuple[Array, Array]:
        """About a row that counts, so that a constant column gives exactly 0."""
        xp, shares = self.xp, self.sent(weights)
        reference = xp.astype(self.array[int(np.argmax(weights)), :], xp.float64)
        means = reference + _total(shares[rows] @ (tile - reference) for rows, tile in self._tiles())
        variances = _total(shares[rows] @ xp.square(tile - means) for rows, tile in self._tiles())
        return to_host(means), np.sqrt(to_host(variances))


def _total(parts: Iterator[Any]) -> Any:
    total = next(parts)
    for part in parts:
        total += part
    return total


class DeviceColumns(Design):
    """Columns that are made on a device whenever they are needed. A product reads only them."""

    def __init__(self, matrix: DeviceDesign, recipe: Recipe) -> None:
        self.matrix, self.own, self.residence = matrix, recipe, matrix.residence
        self.shape = (matrix.shape[0], len(recipe.sources))

    def recipe(self, indices: Array) -> Recipe:
        return Recipe(self.matrix, self.own.sources[indices], self.own.factors[indices], self.own.shifts[indices])

    def times(self, W: Array) -> Array:
        return self.matrix.times_on(self.own.sources, W * self.own.factors[:, None]) + self.own.shifts @ W

    def transposed_times(self, R: Array) -> Array:
        products = self.matrix.transposed_times_on(self.own.sources, R)
        return products * self.own.factors[:, None] + np.outer(self.own.shifts, R.sum(axis=0))

    def times_there(self, W: Array) -> Any:
        """`times`, left on the device."""
        matrix, own = self.matrix, self.own
        return matrix.times_there(own.sources, W * own.factors[:, None]) + matrix.sent(own.shifts @ W)

    def transposed_times_there(self, R: Any) -> Array:
        """`transposed_times`, of an R on the device."""
        products, totals = self.matrix.transposed_times_there(self.own.sources, R), self.matrix.xp.sum(R, axis=0)
        return products * self.own.factors[:, None] + np.outer(self.own.shifts, to_host(totals))

    def inner(self, a: Any, b: Any) -> float:
        """Of two arrays on the device."""
        return float(self.matrix.xp.sum(a * b))

    def gram(self, weights: Array, first: int = 0) -> Array:
        """The rows from `first` on of the weighted Gram matrix."""
        return self.matrix.gram_of(self.own, weights, first)

    def columns(self, indices: Array) -> Columns:
        recipe = self.recipe(indices)
        out, varies = np.zeros((self.shape[0], len(indices)), order="F"), recipe.factors != 0
        out[:, varies] = self.matrix.columns(recipe.sources[varies]) * recipe.factors[varies]
        return np.add(out, recipe.shifts, out=out)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        (means, deviations), own = self.matrix.moments(weights), self.own
        return means[own.sources] * own.factors + own.shifts, deviations[own.sources] * np.abs(own.factors)


def device_columns(design: Design, indices: Array, means: Array | None = None) -> DeviceColumns | None:
    """Some columns of a design, less their `means`, if one device can make them all."""
    recipe = design.recipe(indices) if design.residence else None
    if recipe is None or not isinstance(recipe.matrix, DeviceDesign):
        return None
    return DeviceColumns(recipe.matrix, recipe if means is None else replace(recipe, shifts=recipe.shifts - means))
