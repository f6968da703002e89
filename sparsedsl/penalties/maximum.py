"""A base for users' penalties that are given as a maximum over a set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Shape
from ..atoms import Composed
from ..atoms.base import Atom
from ..atoms.calls import call_named
from ..atoms.support import Support
from ..errors import ModelError
from ..language.penalty import Penalty
from ..structure.axis import Domain


class MaxPenalty(Penalty):
    """The maximum of `a @ (C @ x.ravel())` over the vectors a of a closed, bounded, convex set.

    A subclass defines `project(a)`, the nearest point of the set, and may add:

    - `matrix(shape)`, which gives C for an argument of that shape. By default C is the identity;
    - for a duality gap and `lambda_max`, `radius` or `maximum(u)`, the maximum of `a @ u` in closed form, which also
      gives a cheaper value;
    - `maximum_to_cvxpy(u)`, for `verify` and the fallback.
    """

    radius: float | None = None
    """At least the 2-norm of every point of the set."""

    def __init_subclass__(cls) -> None:
        for method in {"value", "prox", "conjugate", "dual_norm", "to_cvxpy"} & set(vars(cls)):
            raise TypeError(
                f"{cls.__name__} is given by its set, so solvers would ignore its {method}. "
                "Define project, and if you can maximum and maximum_to_cvxpy."
            )

    def matrix(self, shape: Shape) -> Any:
        """A NumPy or scipy.sparse matrix with one column for each entry of the argument. None is the identity."""
        return None

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        name = type(self).__name__
        if getattr(self, "project", None) is None:
            raise ModelError(f"{name} must define project(self, a).")
        if (given := call_named(self, "matrix", domain.shape)) is None:
            return [Support(self, domain.size)]
        try:
            matrix = sp.csr_array(given if sp.issparse(given) else np.asarray(given, float), dtype=float, copy=True)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{name}.matrix must return a NumPy or scipy.sparse matrix: {error}") from error
        if matrix.shape[1:] != (domain.size,):
            raise ModelError(f"{name}.matrix returned shape {matrix.shape}, but it needs {domain.size} columns.")
        if not np.isfinite(matrix.data).all():
            raise ModelError(f"{name}.matrix returned NaN or inf. It must return finite numbers.")
        matrix.sum_duplicates()
        return [Composed(Support(self, matrix.shape[0]), matrix, matrix.shape[:1])] if matrix.shape[0] else []
