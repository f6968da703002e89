"""The memory that cvxpy and its cone solver would take, foreseen from the problem as it is written."""

from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...form.form import Form
from ...linalg.fill import dense_core

# In bytes, from the peak memory of cvxpy with Clarabel.
_PER_COEFFICIENT = 270  # of a constant matrix
_PER_UNKNOWN = 1500  # a variable's entry, or that of a nonlinear atom's argument
_PER_DENSE_ENTRY = 55  # of a semidefinite cone's Hessian
_PER_FILLED_ENTRY = 16  # of the factor that a sparse matrix fills in
_PER_SORTED_ENTRY = 27  # of the matrix that `dotsort` makes


def least_bytes(form: Form) -> float:
    """For the design alone, which need not be copied to tell."""
    return _PER_COEFFICIENT * float(form.design.entries) * form.shape[1]


def conic_bytes(problem: Any) -> float:
    total, seen, stack = 0.0, set(), [problem.objective.expr, *problem.constraints]
    while stack:
        if id(node := stack.pop()) not in seen:
            seen.add(id(node))
            total += _own_bytes(node)
            stack += node.args
    return total


@cache
def _product_class() -> Any:
    """Not every release of cvxpy exports it."""
    import cvxpy as cp

    return type(np.ones((2, 2)) @ cp.Variable(2))


def _own_bytes(node: Any) -> float:
    import cvxpy as cp

    if isinstance(node, cp.Variable):
        return _PER_UNKNOWN * node.size
    if type(node) is _product_class():
        left, right = node.args
        if isinstance(left, cp.Constant):
            return _matrix_bytes(left.value) * (right.shape[1] if right.ndim == 2 else 1)
    if isinstance(node, cp.normNuc | cp.sigma_max):
        side = float(sum(node.args[0].shape))
        return _PER_DENSE_ENTRY * (side * (side + 1) / 2) ** 2
    if isinstance(node, cp.dotsort):  # cvxpy spreads the entries over the distinct weights with a dense matrix
        size, levels = float(node.args[0].size), len(np.unique(node.args[1].value))
        return _PER_SORTED_ENTRY * size**2 * levels
    is_curved = isinstance(node, cp.atoms.atom.Atom) and not node.is_atom_affine()
    return _PER_UNKNOWN * node.args[0].size if is_curved else 0.0


def _matrix_bytes(matrix: Any) -> float:
    if not sp.issparse(matrix):
        return _PER_COEFFICIENT * float(np.count_nonzero(matrix))
    core = dense_core(sp.block_array([[None, matrix], [matrix.T, None]])) if min(matrix.shape) > 10_000 else 0
    return _PER_COEFFICIENT * float(matrix.nnz) + _PER_FILLED_ENTRY * float(core) ** 2
