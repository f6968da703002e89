"""The nuclear norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms.base import Atom
from ..errors import ModelError
from ..language.penalty import Penalty
from ..structure.axis import Domain


class NuclearNorm(Penalty):
    """The sum of a matrix's singular values, which lowers its rank."""

    notation = "|<x>|_*", r"\left\|<x>\right\|_*"

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        if len(domain.shape) != 2:
            raise ModelError(
                f"NuclearNorm needs a matrix, not shape {domain.shape}. Fit several outputs, or reshape its argument."
            )
        return super().atoms(domain)

    def value(self, x: Array) -> float:
        return float(np.linalg.norm(x, "nuc"))

    def prox(self, v: Array, step: float) -> Array:
        left, values, right = np.linalg.svd(v, full_matrices=False)
        rank = np.count_nonzero(values > step)
        x = (left[:, :rank] * (values[:rank] - step)) @ right[:rank]
        x[~v.any(axis=1)] = x[:, ~v.any(axis=0)] = 0.0  # the factors leave rounding there
        return x

    def dual_norm(self, v: Array) -> float:
        return float(np.linalg.norm(v, 2))

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.normNuc(x)
