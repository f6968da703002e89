"""Conjugate gradients on a design's rows, which are what makes a factor costly.

The preconditioner keeps all the other rows, and the diagonal of the design's Gram matrix. In an interior-point method
the barriers' rows hold the ill conditioning, so a smooth loss needs only a few steps.
"""

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from .rows import LeastSquares, Rows, Selection

USUAL_STEPS = 12  # over the solves with one factor
_MOST_STEPS = 400
_ROUGH, _FINEST = 1e-4, 1e-14  # shares of the first gain: where any error is allowed, and where none is


class Iterative(LeastSquares):
    """It gives way to the `exact` method, if there is one, once a solve would cost as much as that."""

    def __init__(self, data: Selection, others: Selection, first: LeastSquares, exact: LeastSquares | None) -> None:
        self.data, self.others, self.first, self.exact = data, others, first, exact
        step_cost = first.cost / 3 + product_cost(data.rows)
        self.cost, self.is_exact = first.cost + USUAL_STEPS * step_cost, False
        self.fallback_cost = 0.0 if exact is None else exact.cost
        self.most_steps = _MOST_STEPS if exact is None else int(exact.cost / step_cost / 2)
        self.is_orthogonal = first.is_orthogonal and (exact or first).is_orthogonal
        self.is_bordered = first.is_bordered or (exact or first).is_bordered

    def factor(self, rows: Rows, ridge: Array) -> None:
        self.given = rows, ridge
        if self.exact is not None and self.is_exact:
            self.exact.factor(rows, ridge)
            return
        self.design = self.data.of(rows)
        self.squares = self.design.column_squares()
        self.first.factor(self.others.of(rows), ridge + self.squares)

    def solve(self, gradient: Array, shift: Array, error: float) -> tuple[Array, Array]:
        if not self.is_exact:
            found, has_converged = self._iterate(gradient, shift, error)
            if has_converged or self.exact is None:
                return found
            self.is_exact, self.cost = True, self.exact.cost
            self.factor(*self.given)
        assert self.exact is not None
        found, self.is_lost = self.exact.solve(gradient, shift, error), self.exact.is_lost
        return found

    def _excess(self, move: Array) -> Array:
        """What the preconditioner leaves out of the matrix, times a move."""
        return self.design.transposed_times(self.design.times(move)) - self.squares * move

    def _iterate(self, gradient: Array, shift: Array, error: float) -> tuple[tuple[Array, Array], bool]:
        """The other rows' products follow by recurrence, since multiplying by stiff ones would lose the digits."""
        data, others = self.data.numbers, self.others.numbers
        gradient, nothing = gradient + self.design.transposed_times(shift[data]), np.zeros(len(others))
        direction, residual = self.first.solve(gradient, shift[others], error)
        is_first_lost, right = self.first.is_lost, -self._excess(direction)
        step, pushed, image, last, goal = 0 * right, 0 * right, nothing, np.inf, np.inf
        for number in range(self.most_steps):
            solved, moved = self.first.solve(-right, nothing, np.inf)
            gain = inner(right, solved)
            if not number:
                goal = _ROUGH * gain if error == np.inf else max(error, _FINEST * gain)
            if not gain > goal:
                break
            share, last = gain / last, gain
            step, pushed, image = solved + share * step, right + share * pushed, moved + share * image
            length = gain / inner(step, whole := pushed + self._excess(step))
            direction, residual, right = direction + length * step, residual + length * image, right - length * whole
        self.is_lost, both = is_first_lost or not gain <= goal, np.empty(len(shift))
        both[data], both[others] = shift[data] + self.design.times(direction), residual
        return (direction, both), gain <= goal


def product_cost(rows: Rows) -> float:
    """Of one with the rows and one with their transpose."""
    return 5e4 + 3 * rows.sparse.nnz + (3 * rows.dense.nnz if sp.issparse(rows.dense) else rows.dense.size / 2)
