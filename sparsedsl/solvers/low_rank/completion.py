"""Matrix completion by alternating least squares, on factors whose rank grows and shrinks (Hastie et al. 2015)."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...kernels import blas
from ...kernels.observed import Observed, find_residuals, ridge_rows, value_system
from ...kernels.threads import in_parallel, thread_count

_LEAST_SPARE = 8  # directions that are followed outside the factors


def _observed(weights: Array, targets: Array) -> Observed:
    rows, columns = np.nonzero(weights)
    starts = rows.searchsorted(np.arange(len(weights) + 1))
    return Observed(starts, np.ascontiguousarray(columns), weights[rows, columns], targets[rows, columns])


def _shares(observed: Observed, rank: int) -> list[tuple[int, int]]:
    ends = np.linspace(0, len(observed.starts) - 1, thread_count(len(observed.columns) * rank) + 1).astype(int)
    return list(zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True))


def _ridge_rows(observed: Observed, other: Array, lam: float) -> Array:
    own, other = np.empty((len(observed.starts) - 1, other.shape[1])), np.ascontiguousarray(other)
    in_parallel(ridge_rows, [(observed, other, lam, *share, own) for share in _shares(observed, other.shape[1])])
    return own


class Completion:
    """The point is (left * values) @ right.T. `spare` follows the gradient's leading directions outside it."""

    def __init__(self, weights: Array, targets: Array) -> None:
        self.rows, self.columns = _observed(weights, targets), _observed(weights.T, targets.T)
        self.shape = m, n = weights.shape
        self.left, self.values = np.zeros((m, 0)), np.zeros(0)
        self.right = self.spare = np.zeros((n, 0))
        self.residuals = sp.csr_array(
            (np.zeros(len(self.rows.columns)), self.rows.columns, self.rows.starts), self.shape
        )
        self.rng = np.random.default_rng(0)
        blas.link()

    @property
    def step_cost(self) -> float:
        """As a share of a proximal step's, which decomposes the whole matrix."""
        (m, n), rank = self.shape, len(self.values) + 1
        own = 6e5 + self.residuals.nnz * rank * (12 + 0.2 * rank) + (m + n) * (1000 + 10 * rank**2)
        return own / (1e5 + m * n * (60 + 0.02 * min(m, n)) + 0.1 * min(m, n) ** 3 + 30 * min(m, n) ** 2)

    def step(self, lam: float) -> tuple[float, float]:
        """Return the objective, and an estimate of the gap."""
        if len(self.values):
            left = _ridge_rows(self.rows, self.right * np.sqrt(self.values), lam)
            (left, own), (right, other) = map(np.linalg.qr, (left, _ridge_rows(self.columns, left, lam)))
            turn, self.values, back = np.linalg.svd(own @ other.T)
            self.left, self.right = left @ turn, right @ back.T
        loss = find_residuals(self.rows, self.left * self.values, np.ascontiguousarray(self.right), self.residuals.data)
        objective, (left, values) = loss + lam * self.values.sum(), self._outside()
        inside = self.residuals @ self.right
        shrink = lam / max(lam, values[0], np.sqrt(np.linalg.eigvalsh(inside.T @ inside).max(initial=0.0)))
        bound = shrink * inner(self.residuals.data, self.rows.targets) - shrink**2 * loss
        # What stands far below the top is often noise from sampling, which goes when the top has been fitted.
        count = min(int(np.sum(values - lam > max(values[0] - lam, 0.0) / 2)), min(self.shape) - len(self.values))
        self._next = np.hstack([self.left, left[:, :count]]), np.hstack([self.right, self.spare[:, :count]])
        self.spare = self.spare[:, count:]
        return objective, objective - bound

    def _outside(self) -> tuple[Array, Array]:
        """Subspace iteration on the part of the gradient that is orthogonal to both factors."""
        count = max(min(max(_LEAST_SPARE, len(self.values) // 2), min(self.shape) - len(self.values)), 1)
        fresh = self.rng.standard_normal((self.shape[1], max(count - self.spare.shape[1], 0)))
        spare = np.hstack([self.spare[:, :count], fresh - self.right @ (self.right.T @ fresh)])
        for _ in range(3 if fresh.size else 1):
            left = self.residuals @ spare
            left = np.linalg.qr(left - self.left @ (self.left.T @ left)).Q
            spare = self.residuals.T @ left
            spare, values, turn = np.linalg.svd(spare - self.right @ (self.right.T @ spare), full_matrices=False)
        self.spare = spare
        return left @ turn.T, values

    def reweigh(self, lam: float) -> None:
        """The best singular values for the directions, old and new. Alternation alone would never make one zero."""
        from scipy.linalg import solve_triangular
        from scipy.optimize import nnls

        left, right = self._next
        if not (rank := left.shape[1]):
            return
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
        total: Any = sum(
            in_parallel(value_system, [(self.rows, left, right, *share) for share in _shares(self.rows, rank)])
        )
        root = np.linalg.cholesky(total[:-1].T + (1e-13 * total[:-1].trace() + 1e-300) * np.eye(rank))
        values = nnls(root.T, solve_triangular(root, total[-1] - lam, lower=True), maxiter=100 * rank)[0]
        self.left, self.values, self.right = left[:, values > 0], values[values > 0], right[:, values > 0]

    def answer(self) -> Array:
        left, right = (np.diff(own.starts)[:, None] > 0 for own in (self.rows, self.columns))
        return (left * self.left * self.values) @ (right * self.right).T
