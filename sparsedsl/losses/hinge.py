"""Support vector machines."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.program import Program, Rows
from ..kernels.row_gradients import CLASS_SHORTFALLS, SHORTFALL, RowGradient
from ..language.by_blocks import blockwise
from ..language.curvature import row_sums
from ..language.loss import Loss
from .kinks import lowest_kink, within
from .labels import labels_in, one_hot, read_labels


class _MarginLoss(Loss):
    """A function of each shortfall: 1 - y z for two labels, and 1 - z[y] + z[r] for each wrong one of more labels.

    y is encoded as -1 and +1, or one-hot. A pull is the function's slope at a shortfall.
    """

    is_nonnegative = is_piecewise = True
    _power: int
    _most_pull: float

    @blockwise(labels_in)
    def encode(self, y: Any) -> Array:
        self.classes, codes = read_labels(y)
        self.couples_outputs = len(self.classes) > 2
        power = "^2" if self._power == 2 else ""
        if not self.couples_outputs:
            self.notation = f"max(0, 1 - y * <z>){power}", rf"\max\left(0, 1 - y <z>\right){power}"
            return 2.0 * codes - 1
        self.notation = (
            f"sum(max(0, 1 - <z>[y] + <z>[r]){power} for r != y)",
            rf"\sum_{{r \ne y}} \max\left(0, 1 - <z>_y + <z>_r\right){power}",
        )
        return one_hot(self.classes, codes)

    def _shortfalls(self, z: Array, y: Array) -> Array:
        """0 where the margin is met, and for the true class."""
        return np.maximum((1 + z - row_sums(z * y)) * (1 - y) if self.couples_outputs else 1 - y * z, 0)

    def _on_z(self, pulls: Array, y: Array) -> Array:
        return pulls - y * row_sums(pulls) if self.couples_outputs else -y * pulls

    def _pulls(self, u: Array, y: Array) -> Array:
        return u * (1 - y) if self.couples_outputs else -y * u

    def _by_row(self, values: Array) -> Array:
        return row_sums(values)[:, 0] if self.couples_outputs else values

    def value(self, z: Array, y: Array) -> Array:
        return self._by_row(self._shortfalls(z, y) ** self._power)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        steepest = np.inf if self.couples_outputs else self._most_pull
        return np.where(y > 0, -steepest, 0.0), np.where(y > 0, 0.0, self._most_pull)

    def conjugate(self, u: Array, y: Array) -> Array:
        pulls = self._pulls(u, y)
        values = self._by_row(
            within(pulls * (pulls / 4 - 1) if self._power == 2 else -pulls, pulls, 0, self._most_pull)
        )
        if not self.couples_outputs:
            return values
        return np.where((np.abs(row_sums(u)) > 1e-13 * (1 + row_sums(pulls)))[:, 0], np.inf, values)

    def to_program(self, program: Program, z: Rows, y: Array, weights: Array) -> None:
        if self.couples_outputs:
            wrong = np.flatnonzero(1 - y)
            margins, weights = z[np.repeat(np.flatnonzero(y), y.shape[1] - 1)] - z[wrong], weights[wrong]
        else:
            margins = z.multiply(y.reshape(-1, 1)).tocsr()
        shortfalls = program.constants(np.ones(len(weights))) - margins
        program.add_kinks(shortfalls, 0.0, *((weights,) if self._power == 1 else (np.inf, 0.5 / weights)))

    def to_cvxpy(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        if self.couples_outputs:
            flat, (n, k) = cp.vec(z, order="C"), y.shape
            margins = flat[np.repeat(np.flatnonzero(y), k - 1)] - flat[np.flatnonzero(1 - y)]
        else:
            margins = cp.multiply(y, z)
        values = cp.square(cp.pos(1 - margins)) if self._power == 2 else cp.pos(1 - margins)
        return cp.sum(cp.reshape(values, (n, k - 1), order="C"), axis=1) if self.couples_outputs else values

    @staticmethod
    def predict(z: Array, classes: Any) -> Array:
        return classes[z.argmax(axis=1) if len(classes) > 2 else (z > 0).astype(int)]


class HingeLoss(_MarginLoss):
    """max(0, 1 - y z), where the greater of two labels is y = +1 and the other -1. A 2-D y is one task a column.

    With more labels, z has one column a class, and the loss is the sum of max(0, 1 - z[y] + z[r]) over r != y.
    """

    _power, _most_pull = 1, 1.0

    def kink_positions(self, y: Array) -> Array:
        return y

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        shortfalls = self._shortfalls(v, y)
        if self.couples_outputs:
            shortfalls = shortfalls - _rise_of_true_class(shortfalls, step)
        return v - self._on_z(np.clip(shortfalls, 0, step), y)

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        return np.zeros(y.shape[1]) if self.couples_outputs else lowest_kink(y - z, weights, *self.slopes(y))


def _rise_of_true_class(shortfalls: Array, step: Array) -> Array:
    """Each row's root of s = sum(clip(shortfalls - s, 0, step)), which is linear between sorted corners."""
    corners = np.hstack([shortfalls, np.maximum(shortfalls - step, 0)])
    order = np.argsort(-corners, axis=1)
    corners, signs = np.take_along_axis(corners, order, 1), np.where(order < shortfalls.shape[1], 1.0, -1.0)
    totals, slopes = np.cumsum(signs * corners, axis=1), 1 + np.cumsum(signs, axis=1)
    last = np.maximum(np.count_nonzero(totals < slopes * corners, axis=1, keepdims=True) - 1, 0)
    return np.take_along_axis(totals, last, 1) / np.maximum(np.take_along_axis(slopes, last, 1), 1)


class SquaredHingeLoss(_MarginLoss):
    """As `HingeLoss`, with each maximum squared."""

    _power, _most_pull = 2, np.inf

    def gradient(self, z: Array, y: Array) -> Array:
        return self._on_z(2 * self._shortfalls(z, y), y)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(CLASS_SHORTFALLS if self.couples_outputs else SHORTFALL)

    def curvature(self, z: Array, y: Array) -> Any:
        second = 2.0 * (self._shortfalls(z, y) > 0)
        return (second, y) if self.couples_outputs else second

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        shortfalls, share = self._shortfalls(v, y), 2 * step / (1 + 2 * step)
        if self.couples_outputs:  # the true class rises by the root of s = share * sum(max(shortfalls - s, 0))
            totals = np.cumsum(np.sort(shortfalls, axis=1)[:, ::-1], axis=1)
            rise = (share * totals / (1 + share * np.arange(1, y.shape[1] + 1))).max(axis=1, keepdims=True)
            shortfalls = np.maximum(shortfalls - rise, 0)
        return v - self._on_z(share * shortfalls, y)
