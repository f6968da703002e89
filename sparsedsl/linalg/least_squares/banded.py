"""The QR factorisation of sparse rows that are banded in some order of their columns, but for a few full columns."""

import numpy as np

from ...arrays import Array
from ...kernels.banded import Banded, divide_banded, factor_banded, solve_banded
from .rows import LeastSquares, Rows


class BandedQR(LeastSquares):
    """`order` lists the banded columns, and then the `full` ones. None leaves them as they are."""

    is_orthogonal = True

    def __init__(self, rows: Rows, order: Array | None, full: int) -> None:
        (starts, columns), size = rows.pattern, rows.sparse.shape[1]
        self.order = slice(None) if order is None else order
        self.columns = columns if order is None else np.argsort(order)[columns]
        counts, self.core = np.diff(starts), size - full
        self.filled = np.flatnonzero(counts)
        self.firsts = np.minimum.reduceat(self.columns, starts[self.filled])
        lasts = np.maximum.reduceat(np.where(self.columns < self.core, self.columns, 0), starts[self.filled])
        self.is_single = counts[self.filled] == 1
        self.band = int((lasts - self.firsts).max(initial=0)) + 1
        width, others = self.band + full, np.count_nonzero(~self.is_single)
        self.solve_cost = (width + 2) * size / 2
        self.cost = 30 * (len(counts) + size * width) + others * width * (40 + width)
        self.factors: Banded | None = None

    def factor(self, rows: Rows, ridge: Array) -> None:
        if self.factors is None:
            taken = np.argsort(np.where(self.is_single, -1, self.firsts), kind="stable")
            singles, width = int(self.is_single.sum()), self.band + len(ridge) - self.core
            arrays = np.empty((len(ridge), width)), np.empty((singles, 2)), np.empty((len(taken) - singles, width, 2))
            self.factors = Banded(self.filled[taken], self.firsts[taken], singles, self.core, self.band, *arrays)
            self.scratch = np.empty(max(len(ridge), width))
        ridge = np.maximum(ridge[self.order], 1e-280)
        factor_banded(self.factors, rows.pattern[0], self.columns, rows.sparse.data, ridge, self.scratch)

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        assert self.factors is not None
        direction, residual = gradient[self.order].copy(), shift.copy()
        solve_banded(self.factors, direction, residual, self.scratch)
        if isinstance(self.order, np.ndarray):
            direction[self.order] = direction.copy()
        return direction, residual

    def divided(self, columns: Array, is_whole: bool) -> Array:
        """By B' B + ridge, or by the first of its two factors. The columns are in C order, and may be overwritten."""
        assert self.factors is not None
        divide_banded(self.factors, ordered := columns[self.order], is_whole)
        if is_whole and isinstance(self.order, np.ndarray):
            columns[self.order] = ordered
        return columns if is_whole else ordered
