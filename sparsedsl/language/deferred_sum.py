"""A sum over rows whose targets stay on the workers until something on the client asks for them."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..storage.deferred import Deferred, kept_beside
from .data_term import RowSum

_TILE = 1 << 16  # entries


class DeferredSum(RowSum):
    """`targets` and `weights` are plain arrays, as kernels and users' formulas expect. Reading one loads it."""

    is_deferred = True

    def __init__(self, loss: Any, targets: Deferred, weights: Any) -> None:
        super().__init__(loss, targets, weights)  # type: ignore[arg-type]
        self._given = vars(self).pop("targets"), vars(self).pop("weights")

    @property
    def unloaded(self) -> tuple[Any, Any]:
        return self._given

    @cached_property
    def targets(self) -> Array:  # type: ignore[override]
        return np.asarray(self._given[0])

    @cached_property
    def weights(self) -> Array:  # type: ignore[override]
        return np.asarray(self._given[1])

    def scaled(self, factor: float) -> RowSum:
        return self if factor == 1 else DeferredSum(self.loss, self._given[0], self._given[1] * factor)

    def excerpt(self) -> RowSum:
        head = self._given[0].head
        return RowSum(self.loss, head, np.full((len(head), 1), 1 / len(head)))

    @cached_property
    def holds_intercepts(self) -> bool:
        from ..storage.map_reduce import MapReduce

        blocks = MapReduce(self._given[0].source)
        terms = kept_beside(blocks, partial(RowSum, self.loss.without_data()), *self._given)
        return bool(blocks.sum(_signs, terms, 2 * self.shape[1]).all())


def _signs(_: Any, term: RowSum) -> Array:
    """For each output, whether some row's slope can be negative, and whether some row's can be positive."""
    found, height = np.zeros((2, term.shape[1]), bool), 1 + _TILE // term.shape[1]
    for top in range(0, term.shape[0], height):
        tile = RowSum(term.loss, term.targets[top : top + height], term.weights[top : top + height])
        lower, upper = tile.dual_limits if tile.has("slopes") else [tile.gradient(np.zeros(tile.shape))] * 2
        found[0] |= (lower < 0).any(axis=0)
        found[1] |= (upper > 0).any(axis=0)
    return found
