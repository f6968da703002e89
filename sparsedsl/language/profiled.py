"""A smooth loss in which fitted nuisance parameters couple the rows."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from ..arrays import Array, inner
from .data_term import DataTerm

_MOST_STEPS = 40
_SETTLED = 1e-4  # a step in z so short that the quadratic model bounds what is left to gain
_LEAST_SHRINK = 0.999  # below which the supremum may lie far off


class ProfiledTerm(DataTerm):
    """`factor` times a negative log likelihood, whose conjugate is found by Newton's method."""

    has_asymptotes = ignores_shifts = True
    factor: float

    def has(self, method: str) -> bool:
        return method in ("gradient", "curvature", "prox", "conjugate", "to_cvxpy")

    @abstractmethod
    def nuisance(self, z: Array) -> dict[str, Any]:
        """What it has fitted by itself at these predictions, as plain values."""

    def conjugate(self, theta: Array) -> float:
        return self._supremum(theta, np.zeros(self.shape))

    def conjugate_near(self, theta: Array, shrink: float, z: Array) -> float:
        if shrink >= _LEAST_SHRINK:
            return self._supremum(shrink * theta, z)
        return (shrink and shrink * self._supremum(theta, z)) - (1 - shrink) * self.floor  # by convexity

    def _supremum(self, theta: Array, z: Array) -> float:
        """Of <theta, z> - value(z), from above. It is inf unless the steps from z settle."""
        if not theta.any():
            return -self.floor
        used = np.ones(self.shape, bool) if self.rows_in_use is None else self.rows_in_use[:, None]
        if not (self.factor and used.any()) or theta[~used].any() or not np.isfinite(theta.sum() + z[used].sum()):
            return np.inf
        z = np.where(used, z - np.median(z[used]), 0.0)
        best = inner(theta, z) - self.value(z)
        for _ in range(_MOST_STEPS):
            curvature, pull = self.curvature(z), theta - self.gradient(z)
            steps = 1e10 / np.maximum(curvature.diagonal, 1e-100 * self.factor)
            move = curvature.solve_shifted(steps, steps * pull)
            longest, missed = np.abs(move).max(), np.abs(curvature.times(move) - pull).sum()
            if longest < _SETTLED and missed < 1e-10 * np.abs(curvature.diagonal).sum():
                return best + abs(inner(move, pull))
            length = 1.0 if longest < 1 else (1 + np.log(longest)) / longest
            while not (trial := inner(theta, z + length * move) - self.value(z + length * move)) >= best - 1e-14 * abs(
                best
            ):
                if not (length := length / 4) * longest > _SETTLED / 16:
                    return np.inf
            z, best = z + length * move, trial
        return np.inf


class SharedNuisance(ProfiledTerm):
    """Its rows are independent given a few such parameters, so those that some rows fit can score others."""

    nuisance_count: int

    @abstractmethod
    def value_given(self, z: Array, training: Self) -> float:
        """With the parameters that `training` fits at z."""

    @abstractmethod
    def gradient_given(self, z: Array, training: Self) -> Array:
        """Of `value_given`, in which those parameters move with z too."""
