"""Least squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, inner
from ..errors import ModelError
from ..kernels.row_gradients import CLIPPED_RESIDUAL, RowGradient
from ..language.by_blocks import blockwise
from ..language.data_term import DataTerm, RowSum
from ..language.loss import Loss
from ..storage.labels import column_labels, in_order
from ..storage.reading import as_array, as_finite, as_real


class SquaredLoss(Loss):
    """(y - z)^2 / 2. `mask`, of y's shape, is True where y is observed; other entries may be NaN."""

    is_quadratic = is_nonnegative = True
    notation = "(y - <z>)^2 / 2", r"\tfrac12 \left(y - <z>\right)^2"

    def __init__(self, X: Any, y: Any, *, mask: Any = None, **options: Any) -> None:
        self.entry_mask = mask
        super().__init__(X, y, **options)

    def _aligned(self, X: Any, inputs: dict[str, Any]) -> Sequence[Any]:
        *items, mask = super()._aligned(X, inputs | {"mask": self.entry_mask})
        if mask is not None:
            mask = in_order(mask, "mask", columns=column_labels(inputs["y"], "y"), reference="y")
            self.entry_mask = as_array(mask, "mask").copy()
        return items

    @blockwise()
    def encode(self, y: Any) -> Array:
        if self.entry_mask is not None:
            y = as_real(np.ma.getdata(y) if np.ma.isMaskedArray(y) else y, "y")
            if self.entry_mask.shape != y.shape or not np.isin(self.entry_mask, (0, 1)).all():
                raise ModelError(f"mask must be True or False for each entry of y, in shape {y.shape}.")
            y = np.where(self.entry_mask, y, 0.0)
        return as_finite(y, "y", "Drop such rows, or leave the entries out with mask=~np.isnan(y).")

    def data_term(self) -> DataTerm:
        if self.entry_mask is None:
            is_plain = (
                self.given_weights is None and type(self) is SquaredLoss and isinstance(self.encoded_y, np.ndarray)
            )
            level = 1 / len(self.encoded_y) if self.takes_mean else 1.0
            return _Distance(self, self.encoded_y, level) if is_plain else super().data_term()
        return RowSum(
            self, self.encoded_y, self._row_weights() * self.entry_mask.reshape(self.encoded_y.shape).astype(bool)
        )

    def distance_term(self, targets: Array, level: float) -> RowSum | None:
        return _Distance(self, targets, level) if type(self) is SquaredLoss else None

    def value(self, z: Array, y: Array) -> Array:
        return np.square(z - y) / 2

    def gradient(self, z: Array, y: Array) -> Array:
        return z - y

    def best_shift(self, z: Array, weights: Array, y: Array) -> Array:
        totals = weights.sum(axis=0)
        return (weights * np.where(weights > 0, y - z, 0.0)).sum(axis=0) / np.where(totals > 0, totals, 1.0)

    def compiled_formula(self) -> RowGradient:
        return RowGradient(CLIPPED_RESIDUAL)

    def curvature(self, z: Array, y: Array) -> float:
        return 1.0

    def prox(self, v: Array, step: Array, y: Array) -> Array:
        return v + (y - v) * (step / (1 + step))

    def conjugate(self, u: Array, y: Array) -> Array:
        return u * (u / 2 + y)


class _Distance(RowSum):
    """Every entry has the weight `level`, which spares most passes over the data."""

    def __init__(self, loss: SquaredLoss, targets: Array, level: float) -> None:
        super().__init__(loss, targets, np.broadcast_to(level, (len(targets), 1)))
        self.level, self.distance, self.all_count = level, (level, targets), level > 0

    def scaled(self, factor: float) -> RowSum:
        return _Distance(self.loss, self.targets, factor * self.level) if factor > 0 else super().scaled(factor)

    def value(self, z: Array) -> float:
        residuals = z - self.targets
        return self.level * inner(residuals, residuals) / 2

    def gradient(self, z: Array) -> Array:
        residuals = z - self.targets
        residuals *= self.level
        return residuals

    def conjugate(self, theta: Array) -> float:
        if not self.all_count:
            return super().conjugate(theta)
        middle = theta / (2 * self.level)
        middle += self.targets
        return inner(theta, middle)
