"""A sparse Cholesky factor of the normal equations."""

import numpy as np

from ...arrays import Array, offsets
from ...kernels import blas
from ...kernels.multifrontal import Fronts, arrange, divide_fronts, factor_fronts, lay_out, solve_fronts
from ..fill import Elimination
from .normal import DAMPINGS, Refined
from .rows import Rows


class SparseCholesky(Refined):
    """Of the sparse rows alone."""

    def __init__(self, rows: Rows, elimination: Elimination) -> None:
        width, entries = rows.sparse.shape[1], elimination.entries
        products = np.square(np.minimum(np.diff(rows.sparse.indptr), 12), dtype=float).sum() + 10 * rows.sparse.nnz
        self.elimination, self.solve_cost = elimination, entries / 3 + 2 * width
        self.cost = 2e5 + elimination.flops / 25 + 4 * entries + products + 60 * width + 10 * self.solve_cost
        self.fronts: Fronts | None = None

    def _lay_out(self, rows: Rows) -> Fronts:
        found, (starts, columns) = self.elimination, rows.pattern
        ranks = np.empty(len(found.parents), np.int64)
        count = arrange(found.parents, found.own.copy(), found.others, ranks)
        of_columns, of_rows = ranks[found.of_columns], ranks[found.of_rows]
        self.order, numbers = np.argsort(of_columns, kind="stable"), np.empty(len(of_columns), np.int64)
        numbers[self.order] = np.arange(len(numbers))
        children = np.bincount(ranks[found.parents][ranks[found.parents] != ranks], minlength=count)
        own, row_tops = (offsets(np.bincount(of, minlength=count)) for of in (of_columns, of_rows))
        tops, panels = np.zeros((2, count + 1), np.int64)
        members, relative = np.empty((2, len(numbers) + found.others.sum() + found.own[-1] * count), np.int64)
        in_order, local = np.argsort(of_rows, kind="stable"), np.empty(len(columns), np.int64)
        fronts = Fronts(own, tops, row_tops, panels, children, in_order, members, relative, local)
        self.stack = np.empty(lay_out(fronts, starts, numbers[columns]))
        largest = int(np.diff(tops).max())
        self.lower, self.square = np.empty(panels[-1]), np.empty(largest * (largest + 128))
        blas.link()
        return fronts

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.fronts = fronts = self.fronts or self._lay_out(rows)
        self.rows, self.ridge, starts, values = rows, ridge, rows.pattern[0], rows.sparse.data
        for damping in DAMPINGS:
            if factor_fronts(
                fronts, starts, values, ridge[self.order] + 1e-280, damping, self.lower, self.square, self.stack
            ):
                return
        raise np.linalg.LinAlgError

    def inverse(self, right: Array) -> Array:
        assert self.fronts is not None
        solve_fronts(self.fronts, self.lower, ordered := right[self.order], self.square)
        out = np.empty(len(right))
        out[self.order] = ordered
        return out

    def divided(self, columns: Array, is_whole: bool) -> Array:
        """As `BandedQR.divided`."""
        assert self.fronts is not None
        divide_fronts(self.fronts, self.lower, ordered := columns[self.order], is_whole)
        if is_whole:
            columns[self.order] = ordered
        return columns if is_whole else ordered
