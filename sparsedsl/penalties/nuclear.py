"""The nuclear norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..atoms.base import Atom
from ..atoms.program import Program, Rows
from ..errors import ModelError
from ..language.penalty import Penalty
from ..linalg.spectrum import largest_value, sum_of_values, thresholded
from ..structure.axis import Domain


class NuclearNorm(Penalty):
    """The sum of a matrix's singular values, which lowers its rank."""

    notation = "|<x>|_*", r"\left\|<x>\right\|_*"
    is_nuclear = True

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        if len(domain.shape) != 2:
            raise ModelError(
                f"NuclearNorm needs a matrix, not shape {domain.shape}. Fit several outputs, or reshape its argument."
            )
        return super().atoms(domain)

    def value(self, x: Array) -> float:
        return sum_of_values(np.asarray(x, float))

    def prox(self, v: Array, step: float) -> Array:
        x = thresholded(v, step)
        if not v.all():
            x[~v.any(axis=1)] = x[:, ~v.any(axis=0)] = 0.0  # the factors leave rounding there
        return x

    def dual_norm(self, v: Array) -> float:
        return largest_value(v)

    def to_program(self, program: Program, x: Rows, shape: Shape, weight: float) -> None:
        """Twice the norm is the least trace(V) + sum(t), where [[V, row], [row', t]] is semidefinite for each row."""
        places = np.arange(x.shape[0]).reshape(shape)
        count, k = (places := places if shape[0] >= shape[1] else places.T).shape
        tables, upper = np.empty((count, k + 1, k + 1), int), np.triu_indices(k)
        shared, own = program.unknowns(len(upper[0])), program.unknowns(count)
        tables[:, :k, k] = tables[:, k, :k] = places
        tables[:, k, k] = places.size + np.arange(count)
        tables[:, *upper] = tables[:, *upper[::-1]] = places.size + count + np.arange(len(upper[0]))
        program.add_linear(shared, weight / 2 * np.equal(*upper))
        program.add_linear(own, weight / 2)
        program.require_semidefinite(sp.vstack([x, own, shared], format="csr")[tables.ravel()], k + 1)

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.normNuc(x)
