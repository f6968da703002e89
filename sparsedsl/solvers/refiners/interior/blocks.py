"""The kinds of rows in a program, each with its `dual` and its share of a Newton step.

`scaled` is a root of a block's curvature. For a change of the rows, the dual changes by the root's transpose times
`scaled(change) + shift`. Cones use the scaling of Nesterov and Todd (1998).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ....arrays import EPS, Array, inner, offsets
from ....language.data_term import DataTerm


@dataclass
class Move:
    """`haste` is one over the longest step that stays inside. `second` is the error of the linearised products."""

    haste: float = 0.0
    second: Any = 0.0
    changes: tuple[Array, ...] = ()


class Block(ABC):
    """`gap` is the sum of `degree` products of a slack and a dual, which the central path keeps equal."""

    dual: Array
    degree, gap = 0, 0.0

    @abstractmethod
    def prepare(self, values: Array, level: float) -> None:
        """For the rows' values, and the mean product."""

    @abstractmethod
    def scaled(self, matrix: Array) -> Array: ...

    @abstractmethod
    def shift(self, aim: float, second: Any) -> Array:
        """For a step that takes each product to `aim`."""

    @abstractmethod
    def move(self, change: Array, pushed: Array) -> Move:
        """After `shift`, for a change of the rows and `scaled(change) + shift`."""

    @abstractmethod
    def take(self, move: Move, length: float) -> None: ...


class Kinks(Block):
    """Each dual lies between two slopes. `room` is its distance from them, and `slack` the row's part on each side."""

    _SIDES = np.array([[1.0], [-1.0]])

    def __init__(self, table: Array, sizes: Array, level: float) -> None:
        lower, upper, self.softness = table
        self.is_limited = np.isfinite(table[:2])
        self.degree, self.unit = int(self.is_limited.sum()), level / sizes
        self.is_equality = ~self.is_limited.any(axis=0) & (self.softness == 0)
        half = np.where(self.is_limited.all(axis=0), (upper - lower) / 2, self.unit)
        self.dual = np.where(self.is_limited[0], lower + half, np.where(self.is_limited[1], upper - half, 0.0))
        self.room = np.where(self.is_limited, half, np.inf)
        self.slack, self.first_level = level / self.room, level
        self.gap = level * self.degree

    def prepare(self, values: Array, level: float) -> None:
        # An equality's dual gets a box that is far wider than any step.
        width = 1e3 * np.maximum(np.abs(self.dual), self.unit * np.sqrt(level / self.first_level))
        self.values = values
        self.root = (self.softness + (self.slack / self.room).sum(axis=0) + self.is_equality * level / width**2) ** -0.5

    def scaled(self, matrix: Array) -> Array:
        return self.root[:, None] * matrix

    def shift(self, aim: float, second: Any) -> Array:
        self.wanted = (aim - second) / self.room
        return self.root * (self.values - self.softness * self.dual + self.wanted[0] - self.wanted[1])

    def move(self, change: Array, pushed: Array) -> Move:
        room = self._SIDES * (self.root * pushed)
        slack = self.wanted - self.slack * (1 + room / self.room)
        haste = max(np.max(-room / self.room), np.max(-slack / np.where(self.is_limited, self.slack, 1.0)))
        return Move(haste, room * slack, (room, slack))

    def take(self, move: Move, length: float) -> None:
        room, slack = move.changes
        self.dual, self.room = self.dual + length * room[0], self.room + length * room
        self.slack = self.slack + length * slack
        self.gap = inner(self.room[self.is_limited], self.slack[self.is_limited])


class _Cones(Block):
    """The rows approach `slack`, which stays in the cone, as minus the dual does. Scaling takes both to `middle`."""

    middle: Array

    def __init__(self, identity: Array, sizes: Array, level: float) -> None:
        self.identity, self.slack, self.dual = identity, sizes * identity, -level / sizes * identity
        self.degree = int(identity.sum())
        self.gap = level * self.degree

    @abstractmethod
    def _transposed(self, vector: Array) -> Array: ...

    @abstractmethod
    def _product(self, first: Array, second: Array) -> Array: ...

    @abstractmethod
    def _over_middle(self, vector: Array) -> Array: ...

    @abstractmethod
    def _haste(self, change: Array) -> float: ...

    def shift(self, aim: float, second: Any) -> Array:
        self.wanted = self._over_middle(aim * self.identity - second) - self.middle
        return self.scaled(self.residual[:, None])[:, 0] - self.wanted

    def move(self, change: Array, pushed: Array) -> Move:
        primal = pushed + self.wanted
        haste = max(self._haste(primal), self._haste(-pushed))
        return Move(haste, self._product(primal, -pushed), (change + self.residual, pushed))

    def take(self, move: Move, length: float) -> None:
        self.slack = self.slack + length * move.changes[0]
        self.dual = self.dual + length * self._transposed(move.changes[1])
        self.gap = -inner(self.slack, self.dual)

    def prepare(self, values: Array, level: float) -> None:
        self.residual = values - self.slack


class Balls(_Cones):
    """Runs of rows, in which the first bounds the length of the others."""

    def __init__(self, counts: Array, sizes: Array, level: float) -> None:
        self.heads, self.of = offsets(counts)[:-1], np.repeat(np.arange(len(counts)), counts)
        identity = np.zeros(len(self.of))
        identity[self.heads] = 1.0
        self.is_tail, self.first = 1 - identity, self.heads[self.of]
        self.adding = sp.csr_array((self.is_tail, (self.of, np.arange(len(self.of)))))
        super().__init__(identity, np.maximum.reduceat(sizes, self.heads)[self.of], level)

    def _tails(self, first: Array, second: Array) -> Array:
        """Each run's inner product without its head, on all its rows."""
        return np.bincount(self.of, first * second * self.is_tail)[self.of]

    def _depth(self, vector: Array) -> Array:
        head, tail = vector[self.first], np.sqrt(self._tails(vector, vector))
        return np.sqrt((head - tail) * (head + tail))

    def prepare(self, values: Array, level: float) -> None:
        super().prepare(values, level)
        primal, dual = self._depth(self.slack), self._depth(self.dual)
        s, z = self.slack / primal, -self.dual / dual
        cosine = s[self.first] * z[self.first] + self._tails(s, z)
        self.axis = (s + (self.identity - self.is_tail) * z) / np.sqrt(2 + 2 * cosine)
        self.factor, self.depth = np.sqrt(dual / primal), np.sqrt(dual * primal)
        self.middle = self._transposed(self.slack)

    def _boosted(self, axis: Array, matrix: Array) -> Array:
        """Under the hyperbolic rotation that takes `axis` to the identity."""
        top, head, axis = axis[self.heads, None], matrix[self.heads], axis[:, None]
        along = self.adding @ (axis * matrix)
        out = matrix + axis * (along / (1 + top) - head)[self.of]
        out[self.heads] = top * head - along
        return out

    def scaled(self, matrix: Array) -> Array:
        return self.factor[:, None] * self._boosted(self.axis, matrix)

    def _transposed(self, vector: Array) -> Array:
        return self.scaled(vector[:, None])[:, 0]

    def _product(self, first: Array, second: Array) -> Array:
        others = np.where(self.is_tail, second[self.first] * first, self._tails(first, second))
        return first[self.first] * second + others

    def _over_middle(self, vector: Array) -> Array:
        top = self.middle[self.first]
        head = (top * vector[self.first] - self._tails(self.middle, vector)) / self.depth**2
        return np.where(self.is_tail, (vector - head * self.middle) / top, head)

    def _haste(self, change: Array) -> float:
        seen = self._boosted(self.middle / self.depth, change[:, None])[:, 0] / self.depth
        return float(np.max(np.sqrt(self._tails(seen, seen)) - seen[self.first]))


class Matrices(_Cones):
    """Symmetric matrices of one order that are positive semidefinite. `middle` is diagonal."""

    def __init__(self, order: int, sizes: Array, level: float) -> None:
        self.shape = (len(sizes) // order**2, order, order)
        largest = sizes.reshape(-1, order**2).max(axis=1).repeat(order**2)
        super().__init__(np.broadcast_to(np.eye(order), self.shape).ravel(), largest, level)

    def prepare(self, values: Array, level: float) -> None:
        super().prepare(values, level)
        primal, dual = (np.linalg.cholesky(side.reshape(self.shape)) for side in (self.slack, -self.dual))
        left, self.spectrum, _ = np.linalg.svd(dual.mT @ primal)
        self.root = (dual @ left).mT / np.sqrt(self.spectrum)[:, :, None]
        self.middle = self.identity * self.spectrum.repeat(self.shape[1])

    def scaled(self, matrix: Array) -> Array:
        return (self.root @ matrix.T.reshape(-1, *self.shape) @ self.root.mT).reshape(matrix.shape[::-1]).T

    def _transposed(self, vector: Array) -> Array:
        return _symmetric(self.root.mT @ vector.reshape(self.shape) @ self.root)

    def _product(self, first: Array, second: Array) -> Array:
        return _symmetric(first.reshape(self.shape) @ second.reshape(self.shape))

    def _over_middle(self, vector: Array) -> Array:
        return 2 * vector / (self.spectrum[:, :, None] + self.spectrum[:, None]).ravel()

    def _haste(self, change: Array) -> float:
        roots = np.sqrt(self.spectrum)
        return float(-np.linalg.eigvalsh(change.reshape(self.shape) / roots[:, :, None] / roots[:, None]).min())


def _symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT).ravel() / 2


class Smooth(Block):
    """A loss with a curvature. Seen from afar an exponential tail is a kink, so it is blurred as the kinks are.

    At the `heat` T it is T * loss(z / T). `basis` is orthonormal, and spans the changes of z.
    """

    def __init__(self, loss: DataTerm, matrix: Array, level: float) -> None:
        self.loss, at_zero = loss, loss.curvature(np.zeros(loss.shape))
        self.weight = float(at_zero.diagonal.mean() * loss.has_asymptotes) or np.inf
        self.heat = max(1.0, level / self.weight)
        self.basis = None if at_zero.is_diagonal else np.linalg.qr(matrix[:, matrix.any(axis=0)]).Q

    def prepare(self, values: Array, level: float) -> None:
        self.level, self.z = level, values.reshape(self.loss.shape) / self.heat
        self.dual, self.curvature = self.loss.gradient(self.z).ravel(), self.loss.curvature(self.z)
        if self.basis is None:
            self.root = np.sqrt(np.broadcast_to(self.curvature.diagonal, self.z.shape).reshape(-1, 1) / self.heat)
            return
        pushed = np.array([self.curvature.times(column.reshape(self.z.shape)).ravel() for column in self.basis.T])
        bends, axes = np.linalg.eigh(pushed @ self.basis / self.heat)
        is_bent = bends > 16 * EPS * max(bends.max(), 0.0)
        self.root = np.sqrt(np.where(is_bent, bends, 0.0))[:, None] * axes.T
        self.inverse = self.root / np.where(is_bent, bends, np.inf)[:, None]

    def scaled(self, matrix: Array) -> Array:
        return self.root * matrix if self.basis is None else self.root @ (self.basis.T @ matrix)

    def shift(self, aim: float, second: Any) -> Array:
        self.cooling = self.heat - max(1.0, min(aim / self.weight, self.heat))
        if self.basis is None:
            return self.cooling * self.root[:, 0] * self.z.ravel()
        return self.inverse @ (self.curvature.times(self.z).ravel() @ self.basis) * (self.cooling / self.heat)

    def move(self, change: Array, pushed: Array) -> Move:
        """A step may go as far as the gradient turns little more than the curvature foretells."""
        length, change = 1.0, change.reshape(self.z.shape) + self.cooling * self.z
        bend = inner(change, self.curvature.times(change)) / self.heat
        while not self.loss.is_quadratic and length > 1e-12:
            ahead = self.z + length * change / (self.heat - length * self.cooling)
            turn = inner(self.loss.gradient(ahead).ravel() - self.dual, change) if np.isfinite(ahead).all() else np.inf
            if length * turn <= 1.5 * length**2 * bend + 3 * self.level:
                break
            length /= 2
        return Move(0.0 if length == 1 else 1 / length)

    def take(self, move: Move, length: float) -> None:
        self.heat -= length * self.cooling
