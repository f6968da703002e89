"""A penalty or a set on the image of a LinearOperator. The sizes of its rows and columns are estimates."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array, inner
from ..storage.in_memory import OperatorDesign
from .form import Coupling
from .regulariser import Regulariser

_PROBES = 8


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

    def adjoint(self, dual: Array) -> Array:
        return self.operator.rmatvec(dual.ravel())

    def terms(self, x: Array, probes: int = 2) -> Array:
        """Each row's size, were the entries of x multiplied by random numbers of about 1."""
        rng = np.random.default_rng(0)
        images = (self.times(x.ravel() * rng.uniform(-(3**0.5), 3**0.5, x.size))[:, 0] for _ in range(probes))
        return np.sqrt(sum(map(np.square, images)) / probes)

    @cached_property
    def row_lengths(self) -> Array:
        return self.terms(np.ones(self.operator.shape[1]), _PROBES)

    @cached_property
    def _probe(self) -> Array:
        return self.adjoint(np.random.default_rng(0).standard_normal(len(self.offset)))

    def slopes(self) -> Array:
        return np.zeros(self.operator.shape[1])

    def row_squares(self, weights: Array) -> Array:
        """Rows that differ by no more than the estimates' own noise get one value."""
        squares = self.terms(np.sqrt(weights), _PROBES) ** 2
        usual = float(np.median(squares[squares > 0])) if squares.any() else 0.0
        return np.where((usual / 10 < squares) & (squares < 10 * usual), usual, squares)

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
        if not self._has_only_norms_and_sets:
            return 0.0
        size = np.sqrt(inner(self._probe, self._probe) / len(self.offset)) * np.abs(x.ravel()[self.reached]).max(
            initial=0
        )
        return 8 * EPS * self.penalty.value(np.full(self.penalty.shape, size), ridge=False)
