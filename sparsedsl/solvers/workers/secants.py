"""A quadratic that learns the loss's curvature from its gradients, by limited-memory BFGS.

It stands in for a Hessian that is too large to send. Each gradient costs a pass, and the steps between them cost none.
"""

import numpy as np

from ...arrays import Array, inner
from .smooth import ScaledLoss

_LEAST_PAIRS, _MOST_PAIRS = 3, 12
_PAIR_BYTES = 32  # an entry: the move, the gradient's change, and the two vectors made of them


class Secants(ScaledLoss):
    """It has the loss's `height` and `slopes` at `point`. Its Hessian starts as `scale * curvatures`, with one an
    output, and gains two terms of rank one for each pair of a move and the gradient's change along it."""

    name = "the local quadratic"

    def __init__(self, curvatures: Array, memory: int) -> None:
        self.curvatures = (
            np.maximum(curvatures, 1e-3 * curvatures.mean()) if curvatures.any() else np.ones(curvatures.shape)
        )
        self.memory, self.scale, self.rows = memory, 1.0, np.zeros(0, np.int64)
        self.pairs: list[tuple[Array, Array]] = []

    def cover(self, rows: Array) -> None:
        """Change to these rows of x, in order. What is known of those that stay is kept."""
        stays, self.shape = np.isin(self.rows, rows), (len(rows), self.curvatures.size)
        places = np.searchsorted(rows, self.rows[stays])

        def moved(old: Array) -> Array:
            new = np.zeros(self.shape)
            new[places] = old[stays]
            return new

        self.pairs = [(moved(move), moved(change)) for move, change in self.pairs if not move[~stays].any()]
        self.rows = rows
        self._build()

    def centre(self, point: Array, height: float, slopes: Array) -> None:
        self.point, self.height, self.slopes = point, height, slopes

    def learn(self, point: Array, slopes: Array, is_trusted: bool) -> None:
        """From the gradient at another point. A step that was not to be trusted is followed by a shorter one."""
        move, change, before = point - self.point, slopes - self.slopes, self.scale
        squares = inner(change, change / self.curvatures)
        if 1e-6 * np.sqrt(squares * inner(move, move * self.curvatures)) < (curvature := inner(move, change)) < np.inf:
            if (
                is_trusted or squares / curvature < 100 * before
            ):  # far off, an exponential says nothing of its curvature here
                self.pairs.append((move, change))
                self.scale = np.sqrt(squares / inner(move, move * self.curvatures))
            else:
                self.scale = 10 * before
        elif is_trusted:
            self.scale = before / 4  # the loss is linear along this move
        self.scale = self.scale if is_trusted else max(self.scale, 3 * before)
        self._build()

    def _build(self) -> None:
        size = self.shape[0] * self.shape[1]
        self.pairs = self.pairs[-int(np.clip(self.memory // (_PAIR_BYTES * size), _LEAST_PAIRS, _MOST_PAIRS)) :]
        self._vectors, self._weights = np.zeros((2 * len(self.pairs), size)), np.zeros(2 * len(self.pairs))
        for number, (move, change) in enumerate(self.pairs):
            expected = self._times(move, 2 * number)
            if (curvature := inner(move, expected)) > 0:
                self._vectors[2 * number], self._vectors[2 * number + 1] = expected.ravel(), change.ravel()
                self._weights[2 * number : 2 * number + 2] = -1 / curvature, 1 / inner(move, change)

    def _times(self, move: Array, count: int | None = None) -> Array:
        vectors, weights = self._vectors[:count], self._weights[:count]
        return self.scale * self.curvatures * move + ((weights * (vectors @ move.ravel())) @ vectors).reshape(
            self.shape
        )

    def has(self, method: str) -> bool:
        return method == "gradient"

    def value(self, z: Array) -> float:
        move = z - self.point
        return self.height + inner(move, self.slopes + self._times(move) / 2)

    def gradient(self, z: Array) -> Array:
        return self.slopes + self._times(z - self.point)
