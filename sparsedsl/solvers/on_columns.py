"""Quadratic models that are reached through the working set's columns.

A pass is as fast as the columns can be read, so it reads them in single precision. The gradient at a restart is
exact, and the state is only the change since then. Rounding errors therefore shrink with the moves.
"""

from typing import Any

import numpy as np

from ..arrays import Array, inner, offsets
from ..kernels.descent import (
    CoupledResiduals,
    DenseColumns,
    Gram,
    InFours,
    Relative,
    Residuals,
    Scattered,
    block_grams,
    column_squares,
)
from ..language.data_term import Curvature
from .certificate import Evaluation
from .quadratic import PANEL, Quadratic, local_steps
from .working_set import WorkingSet


class _Single(Quadratic):
    """The state is the change of the loss's gradient, over `unit`. `diagonal` is the curvature's, over `top`."""

    precision = 1e-5

    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        super().__init__(working)
        (n, count), k = working.form.design.shape, working.form.shape[1]
        self.curvature, (self.columns, self.sizes) = curvature, working.singles.of(working.form.design)
        self.top, self.unit = curvature.diagonal.max() or 1.0, 1.0
        self.diagonal = np.ascontiguousarray(curvature.diagonal.T / self.top, np.float32)
        self.state, self.gradient = np.zeros((k, n), np.float32), np.zeros((count, k))
        self.units = np.zeros((count, 2))

    def restart(self, start: Evaluation) -> None:
        self.unit = max(np.abs(start.theta).max(), 1e-8 * self.top * np.abs(start.z).max()) or 1.0
        self.units[:, 0], self.units[:, 1] = self.unit * self.sizes, self.top / self.unit * self.sizes
        self.gradient[:] = start.gradient
        self.state[:] = 0.0 if start.refitted is None else (start.theta - start.refitted).T / self.unit

    def _image(self, move: Array) -> Array:
        """The change of the predictions, one row an output, times `top / unit`."""
        if not isinstance(self.columns, DenseColumns):
            return self.form.design.times(move * (self.top / self.unit)).T
        return (move * self.units[:, 1:]).astype(np.float32).T @ self.columns.values

    def _pushed(self, image: Array) -> Array:
        if self.curvature.shares is None:
            return image * self.diagonal
        return self.curvature.times(image.T / self.top).T

    def along(self, direction: Array) -> tuple[float, Array]:
        change = self._pushed(image := self._image(direction))
        bend = inner(image.astype(float), self.state + change / 2) * self.unit * (self.unit / self.top)
        return inner(direction, self.gradient) + bend, change


class OnColumns(_Single):
    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        super().__init__(working, curvature)
        design, penalty, (count, k), bound = working.form.design, working.form.penalty, self.form.shape, self.diagonal
        n, height = design.shape[0], design.entries / count
        self.work_per_row = k * (20 + height * (2.0 if design.is_sparse else 0.25))
        change: Any = Residuals(self.columns, self.diagonal, self.state)
        if curvature.shares is not None:
            shares = np.ascontiguousarray(curvature.shares.T, np.float32)
            change = CoupledResiduals(self.columns, self.diagonal, shares, np.zeros(n, np.float32), self.state)
            bound = 2 * self.diagonal * np.maximum(1 - shares, 1e-6)  # Gershgorin's discs
        self.kernel = Relative(change, self.gradient, self.units, np.zeros(k, np.float32))
        if penalty.has_groups and curvature.shares is None and not design.is_sparse:
            self.kernel = InFours(self.columns.values, self.diagonal, self.state, self.gradient, self.units)
        squares, heights, roots = np.zeros(count), penalty.heights, self.sizes * np.sqrt(self.top)
        column_squares(self.columns, bound, squares)
        matrices = np.zeros(np.sum(heights**2) if heights.max() > 1 else 0)
        if penalty.has_groups:
            spread = np.zeros((1, n), np.float32)
            block_grams(self.columns, roots, penalty.blocks, bound.max(axis=0), offsets(heights**2), matrices, spread)
        self.local = local_steps(working, squares * roots**2, matrices, height)


class Majorised(OnColumns):
    """A pass descends on the Hessian's diagonal bound, and one product with the Hessian then corrects the state."""

    def __init__(self, working: WorkingSet, exact: Curvature, floor: Array | float) -> None:
        super().__init__(working, Curvature(exact.diagonal + floor))
        self.exact, self.floor = exact, floor
        self.work_per_row += 30 * self.state.size / working.form.shape[0]

    def _pushed(self, image: Array) -> Array:
        moved = image.T.astype(float) / self.top
        return (self.exact.times(moved) + self.floor * moved).T

    def sweep(self, x: Array, order: Array) -> float:
        before, state = x.copy(), self.state.copy()
        moved = super().sweep(x, order)
        self.state[:] = state + self._pushed(self._image(x - before))
        return moved


class ColumnPanels(_Single):
    """With many outputs, a panel of rows gets its gradient from one matrix product, which BLAS does far faster.

    The panels are cut from a pass's order, so rows that it leaves out cost nothing.
    """

    def __init__(self, working: WorkingSet, curvature: Curvature) -> None:
        super().__init__(working, curvature)
        (n, count), k = working.form.design.shape, working.form.shape[1]
        self.is_even, self.work_per_row = self.diagonal.min() == 1, k * (30 + n / 24)
        self.moves, self.slots = np.zeros(k, np.float32), np.zeros(count, np.uint64)
        self.order: Array | None = None
        self.grams: dict[int, Array] = {}  # of that order's panels
        column_squares(self.columns, self.diagonal, squares := np.zeros(count))
        self.local = local_steps(working, squares * (self.sizes * np.sqrt(self.top)) ** 2, np.zeros(0), n)

    def _pushed(self, image: Array) -> Array:
        return image if self.is_even else image * self.diagonal

    def sweep(self, x: Array, order: Array) -> float:
        if order is not self.order:
            self.order, self.grams, self.slots[order] = order, {}, np.arange(len(order)) % PANEL
        moved = 0.0
        for top in range(0, len(order), PANEL):
            rows = order[top : top + PANEL]
            panel, before = self.columns.values[rows], x[rows]
            if top not in self.grams:
                self.grams[top] = self._pushed(panel) @ panel.T
            change = Scattered(Gram(self.grams[top], self.state @ panel.T, 0), self.slots)
            if distance := self._sweep(Relative(change, self.gradient, self.units, self.moves), x, rows):
                self.state += self._pushed(((x[rows] - before) * self.units[rows, 1:]).astype(np.float32).T @ panel)
                moved += distance
        return moved
