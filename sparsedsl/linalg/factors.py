"""Solving positive semidefinite systems that may be singular and badly scaled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..kernels.triangular import cholesky_solve, walk_in_box
from ..size_limits import limits
from .fill import dense_core, factor_size

Solve = Callable[[Array], Array]

# A solver that has a choice factorises a dense matrix of at most this many rows: 200 MB, and about a second.
DENSE_LIMIT = 5000
_SHORT_ROW, _MOST_PRECONDITIONED = 30, 5_000_000  # entries
_SMALL_PIVOT = 1e-5
_SECOND_DAMPING = 1e-7  # times the first


def fill(matrix: Any) -> float:
    """How many products make M' M, given M'."""
    matrix = matrix.tocsr()
    return float(np.sum(np.bincount(matrix.indices) ** 2.0))


def sparse_hessian(columns: Any, diagonal: Array, k: int, entries: Array | slice = slice(None)) -> Any:
    """In some flat entries of x, for sparse columns and a diagonal curvature."""
    spread = (columns if k == 1 else sp.kron(columns, sp.eye_array(k), format="csc"))[:, entries]
    return spread.T @ spread.multiply(np.broadcast_to(diagonal, (columns.shape[0], k)).reshape(-1, 1))


def unit_scales(diagonal: Array) -> Array:
    """Factors that give a matrix a unit diagonal; 0 for a zero row."""
    return np.where(diagonal > 0, 1 / np.sqrt(np.maximum(diagonal, 1e-300)), 0.0)


def scaled_cholesky(matrix: Array, damping: float = 1e-13) -> tuple[Array, Array]:
    """`scales`, and the lower factor of the scaled matrix, with the least damping that makes it definite."""
    scales = unit_scales(matrix.diagonal())
    scaled = matrix * scales[:, None]
    scaled *= scales
    while True:
        np.fill_diagonal(scaled, 1 + damping)
        try:
            return scales, np.linalg.cholesky(scaled)
        except np.linalg.LinAlgError:
            # Beside a diagonal entry that is only rounding, others can be past 1. Within 1, enough damping must do.
            np.clip(np.nan_to_num(scaled, copy=False), -1, 1, out=scaled)
            damping *= 100


def factorised(matrix: Any, damping: float = 1e-13, in_basis: Solve | None = None) -> Solve:
    """A solver for columns of right sides. It is slightly damped, so refine its answer where digits matter.

    A Gram matrix loses the directions that are 1e-7 of its columns. `in_basis` brings them back: given a basis B, it
    computes `B.T @ matrix @ B` from the columns themselves. It is called only if a pivot is small.
    """
    if sp.issparse(matrix):
        from scipy.sparse.linalg import splu

        scales = unit_scales(matrix.diagonal())[:, None]
        if matrix.nnz == np.count_nonzero(matrix.diagonal()):
            return lambda B: scales**2 * B
        scaled = matrix.multiply(scales).multiply(scales.T) + sp.diags_array(damping + (scales[:, 0] == 0))
        if matrix.shape[0] > 4 * limits.factor_rows and dense_core(scaled) > limits.factor_rows / 2:
            iterate = conjugate_gradients(scaled.tocsr().dot, np.copy, 1e-10, 1000)
            return lambda B: scales * iterate(scales * B)
        factor = splu(scaled.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda B: scales * factor.solve(scales * B)
    if len(matrix) == 1:
        return lambda B: B / matrix[0, 0] if matrix[0, 0] > 0 else 0 * B
    row_scales, lower = scaled_cholesky(matrix, damping)
    if in_basis is not None and lower.diagonal().min() < _SMALL_PIVOT:
        basis = np.linalg.inv(lower).T * row_scales[:, None]
        if np.isfinite(within := in_basis(basis)).all():
            values, vectors = np.linalg.eigh(within)  # errors in a matrix from differences may leave some negative
            root = basis @ vectors / np.sqrt(np.abs(values) + _SECOND_DAMPING)
            return lambda B: root @ (root.T @ B)

    def solve(B: Array) -> Array:
        rows = np.ascontiguousarray(B.T * row_scales)
        cholesky_solve(lower, rows)
        return (rows * row_scales).T

    return solve


def jacobi(diagonal: Array) -> Solve:
    weights = unit_scales(diagonal) ** 2
    return lambda right: weights * right


def conjugate_gradients(apply: Solve, precondition: Solve, tolerance: float, steps: int) -> Solve:
    """A solver that needs only products with the matrix."""

    def solve(right: Array) -> Array:
        x, residual = np.zeros(right.shape), right.copy()
        direction = precondition(residual)
        size = start = inner(residual, direction)
        for _ in range(steps):
            if size <= tolerance**2 * start or not (curvature := inner(direction, pushed := apply(direction))) > 0:
                break
            x += size / curvature * direction
            residual -= size / curvature * pushed
            scaled = precondition(residual)
            size, previous = inner(residual, scaled), size
            direction = scaled + size / previous * direction
        return x

    return solve


class ShortRows:
    """A preconditioner for a dense Gram matrix plus those of some sparse matrices, under weights that change.

    It is a factor of the first's diagonal and of the others' short rows, such as a trend filter's, which are what slows
    conjugate gradients. If that factor would fill in, it is the diagonal of the whole.
    """

    def __init__(self, matrices: Sequence[Any]) -> None:
        self.matrices = [sp.csr_array(matrix) for matrix in matrices]
        self.short = [np.diff(matrix.indptr) <= _SHORT_ROW for matrix in self.matrices]
        pattern = (
            abs(sp.vstack([m[flags] for m, flags in zip(self.matrices, self.short, strict=True)])) if matrices else None
        )
        is_small = pattern is not None and 0 < pattern.nnz < _MOST_PRECONDITIONED
        self.factorises = is_small and factor_size(pattern)[1] < 20 * _MOST_PRECONDITIONED

    def __call__(self, diagonal: Array, weights: Sequence[Array]) -> Solve:
        """For right sides of any shape, which are taken flat."""
        triples = list(zip(self.matrices, weights, self.short, strict=True))
        if self.factorises:
            parts = (matrix[flags].T @ matrix[flags].multiply(own[flags, None]) for matrix, own, flags in triples)
            solve = factorised(sum(parts, sp.diags_array(diagonal)))
        else:
            solve = jacobi(sum((matrix.power(2).T @ own for matrix, own, _ in triples), diagonal)[:, None])
        return lambda right: solve(right.reshape(-1, 1)).reshape(right.shape)


def boxed_newton(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """A move that lowers the quadratic within a box about zero."""
    if not np.isfinite(hessian).all():
        return np.zeros(len(gradient))
    scales, factor = scaled_cholesky(np.ascontiguousarray(hessian), 1e-11)
    target, step, units = -(gradient * scales)[None], np.zeros(len(scales)), np.where(scales > 0, scales, 1.0)
    cholesky_solve(factor, target)
    low, high = lower / units, upper / units
    walk_in_box(factor, target[0], low, high, step, np.empty((min(len(step), 50 + len(step) // 8), len(step))))
    return np.where(step <= low, lower, np.where(step >= high, upper, step * scales))
