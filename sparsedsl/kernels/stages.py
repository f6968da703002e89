"""Entrywise stages of a prox, and how stages compose."""

from typing import Any, NamedTuple

from ..arrays import Array
from .blocks import block_prox, block_value, index


class Soft(NamedTuple):
    """Weighted magnitudes."""

    weights: Array

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        for i in range(size):
            threshold = step * self.weights[index(at + i)]
            v[i] -= min(max(v[i], -threshold), threshold)

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        total = 0.0
        for i in range(size):
            total += self.weights[index(at + i)] * abs(v[i])
        return total


class Clip(NamedTuple):
    """Bounds."""

    lower: Array
    upper: Array

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        for i in range(size):
            v[i] = min(max(v[i], self.lower[index(at + i)]), self.upper[index(at + i)])

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        return 0.0


class Then(NamedTuple):
    """The sum of two penalties whose prox is one prox after the other. The compiler decides where that holds."""

    before: Any
    after: Any

    def block_prox(self, block: int, at: int, size: int, v: Array, step: float) -> None:
        block_prox(self.before, block, at, size, v, step)
        block_prox(self.after, block, at, size, v, step)

    def block_value(self, block: int, at: int, size: int, v: Array) -> float:
        return block_value(self.before, block, at, size, v) + block_value(self.after, block, at, size, v)
