"""Hessians of a loss in its predictions, kept as a few arrays of the predictions' shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..storage.columns import Columns, cheapest, dense, pick_columns, weighted_gram

_PANEL = 1 << 20  # entries that are made dense at a time


def row_sums(values: Array) -> Array:
    """As a column."""
    return np.einsum("ik->i", values)[:, None]  # several times faster than .sum along short rows


@dataclass
class Curvature:
    """The Hessian in z: row i has diag(d) - outer(d, s), for row i of `diagonal` and of `shares`.

    A `diagonal` of one column holds for every output.
    """

    diagonal: Array
    shares: Array | None = None

    @property
    def is_diagonal(self) -> bool:
        """If not, `diagonal` still bounds the Hessian from above."""
        return self.shares is None

    @property
    def is_shared(self) -> bool:
        """Whether the outputs are independent and alike, so that one Gram matrix serves them all."""
        return self.is_diagonal and self.diagonal.shape[1] == 1

    def times(self, change: Array) -> Array:
        if self.shares is not None:
            change = change - np.einsum("ik,ik->i", self.shares, change)[:, None]
        return self.diagonal * change

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        """The Hessian in the coefficients (rows[i], outputs[i]), where row j multiplies `columns[:, j]`."""
        if self.is_shared:
            gram = weighted_gram(columns, self.diagonal[:, 0])
            return gram[np.ix_(rows, rows)] * (outputs[:, None] == outputs)
        hessian, columns = np.zeros((len(rows), len(rows))), cheapest(columns)
        for output in np.unique(outputs):
            chosen = np.flatnonzero(outputs == output)
            block = pick_columns(columns, rows[chosen])
            hessian[np.ix_(chosen, chosen)] = weighted_gram(block, self.diagonal[:, output])
        if self.shares is not None:
            block = pick_columns(columns, rows)
            root = np.sqrt(self.diagonal * self.shares)
            if sp.issparse(block):
                block.data *= root[block.indices, np.repeat(outputs, np.diff(block.indptr))]
            else:
                block *= root.T[outputs].T
            hessian -= dense(block.T @ block)
        return hessian

    def without_columns(self, rows: Array, outputs: Array) -> Array | None:
        """`on_entries` for rows of x, from a curvature that lies beside the design's columns; else None."""
        return None

    def on_basis(self, columns: Columns, rows: Array, outputs: Array, basis: Any, k: int) -> Array:
        """`on_entries` in the columns of a sparse basis. With one output, `rows` must list each column in turn."""
        if k > 1:
            return basis.T @ (basis.T @ self.on_entries(columns, rows, outputs)).T
        summed = sp.csc_array(columns @ basis) if sp.issparse(columns) else np.asfortranarray(columns @ basis)
        return self.on_entries(summed, np.arange(basis.shape[1]), np.zeros(basis.shape[1], np.int64))

    def solve_shifted(self, steps: Array, right: Array) -> Array:
        """The x with x + steps * times(x) = right. `steps` is a column."""
        damped = 1 + steps * self.diagonal
        if self.shares is None:
            return right / damped
        shares = self.shares / damped
        total = row_sums(shares) + (1 - row_sums(self.shares) > 0.5)  # a row's shares add up to 1, or are all 0
        return (right + (damped - 1) * row_sums(shares * right) / total) / damped


class ImplicitCurvature(Curvature):
    """A Hessian that is known through `times` and `on_entries`. `diagonal` bounds it from above."""

    is_diagonal = False

    def solve_shifted(self, steps: Array, right: Array) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg

        def apply(flat: Array) -> Array:
            x = flat.reshape(right.shape)
            return (x / steps + self.times(x)).ravel()

        inverse = sp.diags_array(np.broadcast_to(1 / (1 / steps + self.diagonal), right.shape).ravel())
        matrix = LinearOperator(inverse.shape, apply, dtype=float)
        return cg(matrix, (right / steps).ravel(), rtol=1e-8, maxiter=500, M=inverse)[0].reshape(right.shape)


class AcrossRows(ImplicitCurvature):
    """Of one output, whose rows are coupled. `times` takes any number of columns."""

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        block, width = pick_columns(columns, rows), max(1, _PANEL // columns.shape[0])
        hessian = np.empty((len(rows), len(rows)))
        for start in range(0, len(rows), width):
            hessian[:, start : start + width] = block.T @ self.times(dense(block[:, start : start + width]))
        return (hessian + hessian.T) / 2


class ContrastCurvature(ImplicitCurvature):
    """Row i is the Hessian of sum(d * (z - s @ z)^2) / 2, for row i of `weights` and of `centre`."""

    def __init__(self, weights: Array, centre: Array) -> None:
        super().__init__(2 * (weights + centre * row_sums(weights)))
        self.weights, self.centre = weights, centre

    def times(self, change: Array) -> Array:
        pulls = self.weights * (change - row_sums(self.centre * change))
        return pulls - self.centre * row_sums(pulls)

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        block = pick_columns(columns, rows)
        if sp.issparse(block):
            places = block.indices, np.repeat(outputs, np.diff(block.indptr))

        def weighted(values: Array) -> Columns:
            if sp.issparse(block):
                return sp.csc_array((block.data * values[places], block.indices, block.indptr), shape=block.shape)
            return block * values.T[outputs].T

        half = self.weights - self.centre * row_sums(self.weights) / 2
        across = dense(weighted(half).T @ weighted(self.centre))
        return Curvature(self.weights).on_entries(columns, rows, outputs) - across - across.T
