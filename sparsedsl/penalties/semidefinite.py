"""The positive semidefinite cone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..atoms.base import Atom
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..language.penalty import Penalty
from ..structure.axis import Domain

_ROUNDING, _TOLERANCE = 1e-11, 1e-6  # by which a dual point and a primal one may lie outside


class Semidefinite(Penalty):
    """The set of square matrices whose symmetric part has no negative eigenvalue."""

    is_set = is_cone = True
    notation = "[<x> >> 0]", r"\left[<x> \succeq 0\right]"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        if len(domain.shape) != 2 or domain.shape[0] != domain.shape[1]:
            raise ModelError(f"Semidefinite needs a square matrix, not shape {domain.shape}. Reshape its argument.")
        return super().atoms(domain)

    def value(self, x: Array) -> float:
        values = np.linalg.eigvalsh((x + x.T) / 2)
        return 0.0 if values[0] >= -_TOLERANCE * values[-1] else np.inf

    def prox(self, v: Array, step: float) -> Array:
        values, vectors = np.linalg.eigh((v + v.T) / 2)
        root = vectors[:, values > 0] * np.sqrt(values[values > 0])
        return v.copy() if values[0] >= 0 else root @ root.T + (v - v.T) / 2

    def conjugate(self, v: Array) -> float:
        if not np.isfinite(v).all():
            return np.inf
        values = np.linalg.eigvalsh((v + v.T) / 2)
        return 0.0 if max(values[-1], np.abs(v - v.T).max()) <= -_ROUNDING * values[0] else np.inf

    def lagrange_multiplier(self, dual: Array) -> Array:
        return -dual

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        program.require_semidefinite((x + x[np.arange(x.shape[0]).reshape(shape).T.ravel()]) / 2, shape[0])

    def to_cvxpy(self, x: Any) -> list[Any]:
        return [x >> 0]
