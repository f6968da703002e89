"""A penalty or a set on the image of a LinearOperator. The sizes of its rows and columns are estimates."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, inner
from ..storage.in_memory import OperatorDesign
from .form import Coupling
from .regulariser import Regulariser


class Applied(Coupling):
    is_operator, has_matrix = True, False

    def __init__(self, operator: Any, offset: Array, penalty: Regulariser, reason: str) -> None:
        self.operator, self.offset, self.penalty, self.reason = operator, offset, penalty, reason

    @cached_property
    def matrix(self) -> Any:
        design = OperatorDesign(self.operator)
        design.check_writing(design.shape[1])
        return sp.vstack([sp.csr_array(block.T) for _, block in design.panels(np.arange(design.shape[1]))]).T.tocsr()

    def times(self, x: Array) -> Array:
        return self.operator.matvec(x.ravel())[:, None]

    def pulled(self, dual: Array) -> Array:
        return self.operator.rmatvec(dual.ravel())

    def terms(self, x: Array) -> float:
        """The usual size of a row, were the signs of x random."""
        image = self.times(x.ravel() * self._signs)
        return float(np.sqrt(inner(image, image) / len(image)))

    @cached_property
    def _signs(self) -> Array:
        return np.random.default_rng(0).choice([-1.0, 1.0], self.operator.shape[1])

    @cached_property
    def _probe(self) -> Array:
        return self.pulled(np.random.default_rng(0).standard_normal(len(self.offset)))

    def row_squares(self, weights: Array) -> Array:
        return np.full(len(self.offset), self.terms(np.sqrt(weights)) ** 2)

    @cached_property
    def column_lengths(self) -> Array:
        """Their median, so that a few long ones excuse no error in the others."""
        sizes = np.abs(self._probe)
        return (sizes > 0) * np.median(sizes[sizes > 0]) if sizes.any() else sizes

    @property
    def reached(self) -> Array:
        return np.flatnonzero(self._probe)

    def pairs(self) -> tuple[Array, Array, Array, Array]:
        none = np.zeros(0, np.int64)
        return none, none, none, np.zeros(0)

    def rounding(self, x: Array) -> float:
        if not all(placed.atom.is_set or placed.atom.has("dual_norm") for placed in self.opaque):
            return 0.0
        size = np.sqrt(inner(self._probe, self._probe) / len(self.offset)) * np.abs(x.ravel()[self.reached]).max(
            initial=0
        )
        return 8 * EPS * self.penalty.value(np.full(self.penalty.shape, size), ridge=False)
