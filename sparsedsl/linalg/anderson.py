"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from ..arrays import Array, inner


def mixing_weights(steps: Array) -> Array:
    """The weights, with sum 1, under which the rows most nearly cancel."""
    products = np.einsum("ik,jk->ij", steps, steps)
    products.flat[:: len(steps) + 1] += 1e-12 * products.trace() + 1e-300
    weights = np.linalg.solve(products / products.trace(), np.ones(len(steps)))
    return weights / weights.sum()


class Anderson:
    """An extrapolated point is given up if its step is longer than the plain iteration's would have been."""

    def __init__(self, size: int, memory: int) -> None:
        self.points, self.steps = np.empty((2, memory, size))
        self.products = np.zeros((memory, memory))
        self.forget()

    def forget(self) -> None:
        self.count, self.length, self.has_jumped = 0, np.inf, False
        self.last: tuple[Array, Array] | None = None

    def next(self, point: Array, step: Array) -> Array:
        """Where to go, given that the iteration would move from `point` by `step`."""
        plain, length, memory = point + step, inner(step, step), len(self.products)
        if self.has_jumped and self.last is not None and not length <= self.length:
            plain = self.last[0]
            self.forget()
            return plain
        last, self.last, self.length = self.last, (plain, step), length
        if last is None:
            return plain
        slot, self.count = self.count % memory, self.count + 1
        used = min(self.count, memory)
        np.subtract(plain, last[0], out=self.points[slot])
        np.subtract(step, last[1], out=self.steps[slot])
        self.products[slot, :used] = self.products[:used, slot] = self.steps[:used] @ self.steps[slot]
        products = self.products[:used, :used].copy()
        # The second term keeps a steady drift, whose steps do not change, from being extrapolated without end.
        products.flat[:: used + 1] += 1e-10 * products.trace() + 1e-8 * length + 1e-300
        self.has_jumped = bool(np.isfinite(products).all())
        if not self.has_jumped:
            return plain
        return plain - np.linalg.solve(products, self.steps[:used] @ step) @ self.points[:used]
