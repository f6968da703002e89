"""The probability simplex."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..atoms.base import Atom
from ..atoms.program import Program, Rows
from ..language.expressions import Expression
from ..language.penalty import Penalty
from ..structure.axis import Domain, axis_of
from .options import checked_axis

# No sum in floating point is exactly 1. This is a solve's default tolerance, and covers float32's rounding.
_TOLERANCE = 1e-6


class Simplex(Penalty):
    """The set of non-negative x whose sums along `axis` are 1: with axis=0, each column is a distribution."""

    is_set = True

    def __init__(self, x: Expression | None = None, *, axis: int = 0) -> None:
        super().__init__(x)
        self._axis = checked_axis(axis)
        index = ":,j" if axis else "j"
        self.notation = (
            f"[<x> >= 0, sum_j <x>[{index}] = 1]",
            rf"\left[<x> \ge 0,\ \textstyle\sum_j <x>_{{{index}}} = 1\right]",
        )

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        axis_of(domain, self._axis, "Simplex")
        return super().atoms(domain)

    def value(self, x: Array) -> float:
        inside = np.min(x) >= -_TOLERANCE and np.abs(np.sum(x, self._axis) - 1).max() <= _TOLERANCE
        return 0.0 if inside else np.inf

    def prox(self, v: Array, step: float) -> Array:
        v = v if self._axis else v.T
        v = v - v.max(axis=-1, keepdims=True)  # or a large common part would swamp the 1
        sums = np.cumsum(np.sort(v)[..., ::-1], axis=-1)
        x = np.maximum(v - np.max((sums - 1) / np.arange(1, v.shape[-1] + 1), axis=-1, keepdims=True), 0.0)
        return x if self._axis else x.T

    def conjugate(self, v: Array) -> float:
        return float(np.sum(v.max(axis=self._axis)))

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        totals = np.zeros(shape).sum(self._axis, keepdims=True)
        of = np.broadcast_to(np.arange(totals.size).reshape(totals.shape), shape).ravel()
        sums = sp.csr_array((np.ones(len(of)), (of, np.arange(len(of)))))
        program.add_kinks(x, -np.inf, 0.0)
        program.add_kinks(sums @ x - program.constants(np.ones(totals.size)), -np.inf, np.inf)

    def to_cvxpy(self, x: Any) -> list[Any]:
        import cvxpy as cp

        return [x >= 0, cp.sum(x, axis=self._axis) == 1]
