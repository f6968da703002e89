"""A loss's sums over one block of rows. Predictions and dual points are made a tile at a time, and never stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import starmap
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...language.curvature import Curvature
from ...language.data_term import RowSum
from ...storage.columns import Columns, cheapest, weighted_gram
from ...storage.row_blocks import tiles, times, transposed_times

_PICKING = 32  # multiply-adds that cost as much as copying one entry of a column
_HESSIAN_HEIGHT = 1024  # rows at least, since each tile costs a loop over the outputs


class BlockData(NamedTuple):
    """What a block needs beside X. `loss` has the formulas, and no data."""

    loss: Any
    targets: Any
    weights: Array
    offset: Array | None


class AffineMap(NamedTuple):
    """X[:, used] @ coef + constants. Rows of zeros are left out, so that they are neither sent nor multiplied."""

    used: Array
    coef: Array
    constants: Array

    @classmethod
    def of(cls, coef: Array) -> "AffineMap":
        """The last row has the constants."""
        used = np.flatnonzero(coef[:-1].any(axis=1))
        return cls(used, coef[used], coef[-1].copy())

    def suited_to(self, block: Any) -> "AffineMap":
        """With all the rows, where picking columns would cost more than it saves."""
        width, k = block.shape[1], len(self.constants)
        if not len(self.used) or _pays_to_pick(block, len(self.used), k):
            return self
        coef = np.zeros((width, k))
        coef[self.used] = self.coef
        return AffineMap(np.arange(width), coef, self.constants)

    def at(self, matrix: Any) -> Array:
        if not len(self.used):
            return np.tile(self.constants, (matrix.shape[0], 1))
        z = times(matrix if len(self.used) == matrix.shape[1] else matrix[:, self.used], self.coef)
        z += self.constants
        return z


def _pays_to_pick(block: Any, count: int, outputs: int) -> bool:
    is_cheap = isinstance(block, np.ndarray) or outputs >= _PICKING
    return is_cheap and count * (_PICKING + outputs) < block.shape[1] * outputs


class AffinePoint(NamedTuple):
    """z = affine + share * offset."""

    affine: AffineMap
    share: float


class Dual(NamedTuple):
    """theta = slope * gradient(z) + metric(z) @ move."""

    slope: float
    move: AffineMap | None

    def suited_to(self, block: Any) -> "Dual":
        return Dual(self.slope, self.move and self.move.suited_to(block))


@dataclass(frozen=True)
class Summary:
    """Of z and theta: all that the certificate asks of them, but for the conjugate."""

    sums: dict[str, Any]
    maxima: dict[str, float]

    def __sizeof__(self) -> int:
        """By this the scheduler sees that a sum is best taken where its terms lie."""
        return sum(np.asarray(value).nbytes for value in self.sums.values())

    def __add__(self, other: "Summary") -> "Summary":
        with np.errstate(all="ignore"):
            sums = {name: value + other.sums[name] for name, value in self.sums.items()}
        return Summary(sums, {name: np.maximum(value, other.maxima[name]) for name, value in self.maxima.items()})


class _Tile:
    def __init__(self, matrix: Any, rows: BlockData, span: slice, point: AffinePoint) -> None:
        self.matrix, self.term = matrix, RowSum(rows.loss, rows.targets[span], rows.weights[span])
        self.z = point.affine.at(matrix)
        self.offset = None if rows.offset is None else np.broadcast_to(rows.offset[span], self.z.shape)
        if self.offset is not None and point.share:
            self.z += point.share * self.offset

    def metric(self) -> Curvature:
        return self.term.metric(self.z, self.term.gradient(self.z))

    def theta(self, dual: Dual) -> Array:
        gradient = self.term.gradient(self.z)
        if dual.move is None:
            return dual.slope * gradient
        return dual.slope * gradient + self.term.metric(self.z, gradient).times(dual.move.at(self.matrix))

    def product(self, theta: Array, indices: Array | None) -> Array:
        """X.T @ theta, in some columns or all."""
        if indices is not None and _pays_to_pick(self.matrix, len(indices), theta.shape[1]):
            return transposed_times(self.matrix[:, indices], theta)
        return transposed_times(self.matrix, theta)[slice(None) if indices is None else indices]

    def columns(self, indices: Array, means: Array) -> Columns:
        """One past the last column is the ones."""
        is_ones = indices == self.matrix.shape[1]
        if sp.issparse(self.matrix):
            ones = sp.csr_array(np.ones((self.matrix.shape[0], 1)))
            picked = sp.hstack([self.matrix, ones], format="csr")[:, indices]
            return cheapest(sp.csc_array(picked - ones @ sp.csr_array(means[None])))
        picked = self.matrix.take(np.where(is_ones, 0, indices), axis=1).astype(float, copy=False)
        picked -= means
        picked[:, is_ones] = 1.0
        return picked


def _tiles(block: Any, rows: BlockData, point: AffinePoint) -> Iterator[_Tile]:
    point = AffinePoint(point.affine.suited_to(block), point.share)
    return (_Tile(matrix, rows, span, point) for span, matrix in tiles(block, len(point.affine.constants)))


@np.errstate(all="ignore")
def summary(
    block: Any, rows: BlockData, point: AffinePoint, dual: Dual, with_product: bool, indices: Array | None
) -> Summary:
    """Without the product, X.T @ theta, it has the curvature's totals, which fitting the intercept alone needs."""
    dual = dual.suited_to(block)

    def of(tile: _Tile) -> Summary:
        term, theta = tile.term, tile.theta(dual)
        sizes = np.abs(theta)
        sums: dict[str, Any] = {"totals": theta.sum(axis=0), "sizes": sizes.sum(), "squares": inner(theta, theta)}
        sums["on_offset"] = 0.0 if tile.offset is None else inner(theta, tile.offset)
        if dual.move is None:
            sums["value"] = term.value(tile.z)
        if with_product:
            sums["product"] = tile.product(theta, indices)
        elif term.has("curvature"):
            sums["curvatures"] = term.curvature(tile.z).diagonal.sum(axis=0)
        gauge = 1.0 if dual.move is None else term.gauge(theta)  # a gradient is within the loss's slopes
        return Summary(sums, {"z": term.largest(tile.z), "theta": sizes.max(), "gauge": gauge})

    return reduce(add, map(of, _tiles(block, rows, point)))


@np.errstate(all="ignore")
def conjugate(block: Any, rows: BlockData, point: AffinePoint, dual: Dual, factor: float) -> float:
    dual = dual.suited_to(block)
    return sum(tile.term.conjugate(factor * tile.theta(dual)) for tile in _tiles(block, rows, point))


@np.errstate(all="ignore")
def shift(block: Any, rows: BlockData, point: AffinePoint) -> Any:
    return sum(tile.term.best_shift(tile.z) * tile.term.weights.sum() for tile in _tiles(block, rows, point))


@np.errstate(all="ignore")
def hessian(
    block: Any,
    rows: BlockData,
    point: AffinePoint,
    indices: Array,
    means: Array,
    entries: Any,
    of_metric: bool,
    stride: int,
) -> Array:
    """In some columns less their `means`: in their `entries`, or for None the one matrix that the outputs share.

    With a `stride` above 1 it is an estimate, from one row in so many.
    """
    point = AffinePoint(point.affine.suited_to(block), point.share)

    def of(span: slice, matrix: Any) -> Array:
        tile = _Tile(matrix[::stride] if stride > 1 else matrix, rows, slice(span.start, span.stop, stride), point)
        curvature, columns = tile.metric() if of_metric else tile.term.curvature(tile.z), tile.columns(indices, means)
        shared = entries is None
        found = weighted_gram(columns, curvature.diagonal[:, 0]) if shared else curvature.on_entries(columns, *entries)
        return found if stride == 1 else found * (matrix.shape[0] / len(tile.z))

    return reduce(add, starmap(of, tiles(block, len(point.affine.constants), height=_HESSIAN_HEIGHT)))
