"""Reduced-rank regression by ADMM, in the basis of X's singular vectors, where the loss is diagonal."""

import numpy as np

from ...arrays import Array, inner
from ...linalg.anderson import Anderson
from ...linalg.spectrum import thresholded

_FAINTEST = 1e-13  # of the Gram matrix's largest eigenvalue: the others are rounding error
_RELAXATION, _MEMORY, _STEPS = 1.7, 6, 3


class Regression:
    """Of |X W - Y|^2 / 2. With X = U S V', W is V Z, and the loss is |S Z - U' Y|^2 / 2 plus a constant."""

    step_cost = 0.3

    def __init__(self, X: Array, Y: Array) -> None:
        self.X, self.Y, self.is_wide = X, Y, len(X) < X.shape[1]
        squares, vectors = np.linalg.eigh(X @ X.T if self.is_wide else X.T @ X)
        kept = squares > _FAINTEST * squares[-1]
        self.squares, self.vectors = squares[kept, None], vectors[:, kept]
        self.correlations = np.sqrt(self.squares) * (self.vectors.T @ Y) if self.is_wide else self.vectors.T @ (X.T @ Y)
        self.Z, self.dual = np.zeros((2, *self.correlations.shape))
        self.anderson, self.lam, self.level = Anderson(self.correlations.size, _MEMORY), 0.0, inner(Y, Y) / 2

    def _begin(self, lam: float) -> None:
        """The penalty parameter is the curvature of the loss along the directions that carry the answer."""
        if not (rough := thresholded(self.correlations, lam)).any():  # the answer is zero, and the steps will keep it
            self.Z, self.dual, self.lam = rough, self.correlations, lam
        elif not self.Z.any():
            self.Z = rough / (self.squares + self.squares.mean())
        shares = np.square(self.Z).sum(axis=1, keepdims=True) + 1e-300
        self.rho = float(np.exp(inner(shares, np.log(self.squares)) / shares.sum()))
        self.state, self.lam = self.Z + self.dual * (lam / (self.lam or lam) / self.rho), lam
        self.anderson.forget()

    def step(self, lam: float) -> tuple[float, float]:
        """Return the objective and the gap. The prox's own dual is feasible, so the gap is a square."""
        if lam != self.lam:
            self._begin(lam)
        share = _RELAXATION / (self.squares + self.rho)
        for _ in range(_STEPS):
            self.Z = thresholded(self.state, lam / self.rho)
            self.dual = self.rho * (self.state - self.Z)
            self.excess = self.correlations - self.squares * self.Z - self.dual
            self.state = self.anderson.next(self.state.ravel(), (share * self.excess).ravel()).reshape(self.Z.shape)
        objective = self.level + inner(self.Z, self.dual + self.squares / 2 * self.Z - self.correlations)
        return objective, inner(self.excess, self.excess / self.squares) / 2

    def reweigh(self, lam: float) -> None:
        """The prox has done so."""

    def _on_columns(self, Z: Array) -> Array:
        if self.is_wide:
            return self.X.T @ (self.vectors @ (Z / np.sqrt(self.squares)))
        return np.c_[self.X.any(axis=0)] * (self.vectors @ Z)

    def answer(self) -> tuple[Array, Array]:
        """W, and the residuals of a point nearby, which are dual feasible."""
        return self._on_columns(self.Z), self.X @ self._on_columns(self.Z + self.excess / self.squares) - self.Y
