"""What is left of feature learning's penalty once the best Omega is put in."""

import numpy as np
from scipy.optimize import brentq

from .. import Penalty
from ..arrays import Array
from ..language.expressions import Expression

_MOST_NEWTON_STEPS = 100


class SquaredNuclearNorm(Penalty):
    """trace((x @ x.T + eps * I)^(1/2))^2. With eps = 0 it is the square of the nuclear norm."""

    def __init__(self, eps: float, x: Expression | None = None) -> None:
        super().__init__(x)
        self.eps = eps

    def value(self, x: Array) -> float:
        return float(np.sqrt(_spectrum(x) ** 2 + self.eps).sum() ** 2)

    def prox(self, v: Array, step: float) -> Array:
        """It shrinks the singular values as the trace alone would, at the level `2 * step * trace`."""
        left, values, right = np.linalg.svd(v, full_matrices=False)
        level = float(np.max(np.cumsum(values) * 2 * step / (1 + 2 * step * np.arange(1, len(values) + 1))))
        shrunk = self._smoothly_shrunk(values, level, step, len(v)) if self.eps else np.maximum(values - level, 0)
        x = (left * shrunk) @ right
        x[~v.any(axis=1)] = 0.0  # the factors leave rounding there
        return x

    def _smoothly_shrunk(self, values: Array, level: float, step: float, rows: int) -> Array:
        """Newton's method on the level, around Newton's method on each value. Both start below their roots."""
        eps, shrunk = self.eps, np.zeros(len(values))
        for _ in range(_MOST_NEWTON_STEPS):
            least = np.maximum(values - level, values / (1 + level / np.sqrt(eps)))
            for _ in range(_MOST_NEWTON_STEPS):
                roots = np.sqrt(shrunk**2 + eps)
                misses, slopes = shrunk + level * shrunk / roots - values, 1 + level * (eps / roots**2) / roots
                if np.abs(misses).max() <= 1e-14 * values[0]:
                    break
                shrunk = np.maximum(shrunk - misses / slopes, least)
            miss = level - 2 * step * (roots.sum() + (rows - len(values)) * np.sqrt(eps))
            change = miss / (1 + 2 * step * np.sum((shrunk / roots) ** 2 / slopes))
            if abs(change) <= 1e-13 * level:
                break
            level -= change
        return shrunk

    def conjugate(self, v: Array) -> float:
        """The least of t^2 / 4 - sqrt(eps) * sum(sqrt(t^2 - values^2)) over t >= values[0].

        Every such t gives an upper bound, so an inexact root can only loosen the gap.
        """
        values, root = _spectrum(v), np.sqrt(self.eps)
        if not root:
            return float(values[0] ** 2 / 4)
        drops = (values[0] - values) * (values[0] + values)
        room = root * brentq(lambda r: np.sum(root / np.sqrt(r * r * self.eps + drops)) - 0.5, 1, 4 * len(values))
        return float((values[0] ** 2 + room**2) / 4 - root * np.sqrt(room**2 + drops).sum())


def _spectrum(x: Array) -> Array:
    """The roots of the eigenvalues of x @ x.T, zeros too, from the largest down."""
    values = np.linalg.svd(x, compute_uv=False)
    return np.r_[values, np.zeros(len(x) - len(values))]
