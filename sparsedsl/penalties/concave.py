"""The built-in concave penalties."""

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..kernels import concave
from ..language.concave import Concave
from ..language.terms import Term
from ..options import as_number, positive


class MCP(Concave):
    """The minimax concave penalty: a t - t^2 / (2 gamma) up to t = gamma a, and gamma a^2 / 2 from there on."""

    def __init__(self, term: Term, gamma: float = 3.0) -> None:
        super().__init__(term)
        self._gamma = positive("MCP's gamma", gamma)

    def compiled_shape(self) -> tuple[int, float]:
        return concave.MCP, self._gamma

    def f(self, t: Array, a: Array) -> Array:
        t = np.minimum(t, self._gamma * a)
        return t * (a - t / (2 * self._gamma))

    def slope(self, t: Array, a: Array) -> Array:
        return np.maximum(a - t / self._gamma, 0.0)


class SCAD(Concave):
    """a t up to t = a. Its slope then falls linearly, to 0 at t = gamma a.

    That is (2 gamma a t - t^2 - a^2) / (2 (gamma - 1)) up to t = gamma a, and (gamma + 1) a^2 / 2 from there on.
    """

    def __init__(self, term: Term, gamma: float = 3.7) -> None:
        super().__init__(term)
        self._gamma = positive("SCAD's gamma", gamma)
        if self._gamma <= 1:
            raise ModelError(f"SCAD's gamma must be above 1, not {gamma!r}. The usual choice is 3.7.")

    def compiled_shape(self) -> tuple[int, float]:
        return concave.SCAD, self._gamma

    def f(self, t: Array, a: Array) -> Array:
        t = np.minimum(t, self._gamma * a)
        return a * t - np.square(np.maximum(t - a, 0.0)) / (2 * (self._gamma - 1))

    def slope(self, t: Array, a: Array) -> Array:
        return np.clip((self._gamma * a - t) / (self._gamma - 1), 0.0, a)


class Power(Concave):
    """a t^q, for q between 0 and 1: the bridge penalty. It is infinitely steep at 0, so a zero stays one."""

    def __init__(self, term: Term, q: float) -> None:
        super().__init__(term)
        if (power := as_number(q)) is None or not 0 < power < 1:
            raise ModelError(f"Power's q must be above 0 and below 1, not {q!r}. For 1, leave the wrapper out.")
        self._q = power

    def f(self, t: Array, a: Array) -> Array:
        return a * t**self._q

    def slope(self, t: Array, a: Array) -> Array:
        return a * self._q * t ** (self._q - 1)


class LogSum(Concave):
    """a eps log(1 + t / eps)."""

    def __init__(self, term: Term, eps: float) -> None:
        super().__init__(term)
        self._eps = positive("LogSum's eps", eps)

    def compiled_shape(self) -> tuple[int, float]:
        return concave.LOG_SUM, self._eps

    def f(self, t: Array, a: Array) -> Array:
        return a * self._eps * np.log1p(t / self._eps)

    def slope(self, t: Array, a: Array) -> Array:
        return a / (1 + t / self._eps)
