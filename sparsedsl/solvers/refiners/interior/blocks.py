"""The kinds of rows in a program, each with its `dual` and its share of a Newton step.

The rows are multiplied by a root of the block's curvature: a diagonal one, and then `scaled`. The dual changes by that
root's transpose times `pushed`, the multiplied change of the rows plus `shift`.
Cones use the scaling of Nesterov and Todd (1998).
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ....arrays import EPS, Array, inner, offsets
from ....kernels import kinks
from ....language.data_term import DataTerm


class Block(ABC):
    """`gap` is the sum of `degree` products of a slack and a dual, which the central path keeps equal."""

    dual: Array
    roots: Array
    degree, gap = 0, 0.0

    @abstractmethod
    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        """For the rows' values and the mean product, write the diagonal root."""

    def scaled(self, matrix: Array) -> Array:
        return matrix

    def dual_change(self, pushed: Array) -> Array:
        return self.roots * pushed

    @abstractmethod
    def shift(self, aim: float, share: float) -> Array:
        """For a step that takes each product to `aim`, given a share of the last move's second-order error."""

    @abstractmethod
    def move(self, change: Array, pushed: Array) -> float:
        """After `shift`. Return the *haste*, which is one over the longest step that stays inside."""

    @abstractmethod
    def take(self, length: float) -> None:
        """Of the last move."""


class Kinks(Block):
    """Each dual lies between two slopes. Its *room* is its distance from one, and the *slack* the row's part there."""

    def __init__(self, slopes: Array, sizes: Array, level: float) -> None:
        (lower, upper, softness), is_limited = slopes, np.isfinite(slopes[:2])
        self.degree, unit, self.first_level = int(is_limited.sum()), level / sizes, level
        half = np.where(is_limited.all(axis=0), (upper - lower) / 2, unit)
        self.table = table = np.zeros((kinks.HEIGHT, len(sizes)))
        table[kinks.DUAL] = np.where(is_limited[0], lower + half, np.where(is_limited[1], upper - half, 0.0))
        table[kinks.ROOM : kinks.SLACK] = np.where(is_limited, half, np.inf)
        np.divide(level, table[kinks.ROOM : kinks.SLACK], out=table[kinks.SLACK : kinks.WANTED])
        table[kinks.SOFTNESS], table[kinks.UNIT] = softness, unit * (~is_limited.any(axis=0) & (softness == 0))
        self.dual, self.gap, self.shifts = table[kinks.DUAL], level * self.degree, np.empty(len(sizes))

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.values, self.roots = values, roots
        kinks.find_roots(self.table, least_softness, float(level), float(self.first_level), roots)

    def shift(self, aim: float, share: float) -> Array:
        kinks.find_shifts(self.table, self.values, self.roots, float(aim), float(share), self.shifts)
        return self.shifts

    def move(self, change: Array, pushed: Array) -> float:
        return kinks.find_haste(self.table, self.roots, pushed)

    def take(self, length: float) -> None:
        self.gap = kinks.take_step(self.table, float(length))


class _Cones(Block):
    """The rows approach `slack`, which stays in the cone, as minus the dual does. Scaling takes both to `middle`."""

    middle: Array
    second: Any = 0.0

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

    def shift(self, aim: float, share: float) -> Array:
        self.wanted = self._over_middle(aim * self.identity - share * self.second) - self.middle
        return self._shift()

    def dual_change(self, pushed: Array) -> Array:
        return self._transposed(pushed)

    def _shift(self) -> Array:
        return self.scaled(self.residual[:, None])[:, 0] - self.wanted

    def move(self, change: Array, pushed: Array) -> float:
        return self._moved(change + self.residual, self._transposed(pushed), pushed)

    def _moved(self, slack: Array, dual: Array, pushed: Array) -> float:
        primal, self.changes = pushed + self.wanted, (slack, dual)
        self.second = self._product(primal, -pushed)
        return float(np.max([self._haste(primal), self._haste(-pushed)]))

    def take(self, length: float) -> None:
        self.slack, self.dual = self.slack + length * self.changes[0], self.dual + length * self.changes[1]
        self.gap = -inner(self.slack, self.dual)

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.residual = values - self.slack


class Balls(_Cones):
    """Runs of rows, in which the first bounds the length of the others."""

    def __init__(self, counts: Array, sizes: Array, level: float) -> None:
        self.heads, self.of = offsets(counts)[:-1], np.repeat(np.arange(len(counts)), counts)
        identity = np.zeros(len(self.of))
        identity[self.heads] = 1.0
        self.is_tail, self.first = 1 - identity, self.heads[self.of]
        super().__init__(identity, np.maximum.reduceat(sizes, self.heads)[self.of], level)

    def _tails(self, first: Array, second: Array) -> Array:
        """Each run's inner product without its head, on all its rows."""
        return np.add.reduceat(first * second * self.is_tail, self.heads)[self.of]

    def _depth(self, vector: Array) -> Array:
        head, tail = vector[self.first], np.sqrt(self._tails(vector, vector))
        return np.sqrt((head - tail) * (head + tail))

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        super().prepare(values, level, roots, least_softness)
        primal, dual = self._depth(self.slack), self._depth(self.dual)
        s, z = self.slack / primal, -self.dual / dual
        cosine = s[self.first] * z[self.first] + self._tails(s, z)
        self.axis = (s + (self.identity - self.is_tail) * z) / np.sqrt(2 + 2 * cosine)
        self.factor, self.depth = np.sqrt(dual / primal), np.sqrt(dual * primal)
        self.middle = self._transposed(self.slack)

    def _boosted(self, axis: Array, matrix: Array) -> Array:
        """Under the hyperbolic rotation that takes `axis` to the identity."""
        top, head, axis = axis[self.heads, None], matrix[self.heads], axis[:, None]
        along = np.add.reduceat(axis * self.is_tail[:, None] * matrix, self.heads)
        out = matrix + axis * (along / (1 + top) - head)[self.of]
        out[self.heads] = top * head - along
        return out

    def scaled(self, matrix: Array) -> Array:
        return self.factor[:, None] * self._boosted(self.axis, matrix)

    def _transposed(self, vector: Array) -> Array:
        return self.factor * self._boosted(self.axis, vector[:, None])[:, 0]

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


class Norms(Balls):
    """Balls whose first rows are unknowns that have a cost, and are used nowhere else.

    Those are eliminated, and leave the curvature f^2 inv(I + 2 a a') on the other rows, with a the axis. That is the
    least of f^2 (|r - sqrt(2) a s|^2 + s^2) over s, so the first row's column serves for s and the root is diagonal.
    `bends` are that column's entries.
    """

    def __init__(self, counts: Array, weights: Array, level: float) -> None:
        super().__init__(counts, np.repeat(level / weights, counts), level)

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        super().prepare(values, level, roots, least_softness)
        self.roots, self.softness = roots, least_softness * self.is_tail
        self.back = self.axis * (self.identity - self.is_tail)
        roots[:] = (self.factor**-2 + self.softness) ** -0.5
        self.bends = roots * np.where(self.is_tail, -np.sqrt(2) * self.axis, 1.0)

    def scaled(self, matrix: Array) -> Array:
        return matrix

    def dual_change(self, pushed: Array) -> Array:
        return self.roots * self.is_tail * pushed

    def _unscaled(self, vector: Array) -> Array:
        return self._boosted(self.back, vector[:, None])[:, 0] / self.factor

    def _shift(self) -> Array:
        return self.roots * self.is_tail * (self.residual - self._unscaled(self.wanted))

    def move(self, change: Array, pushed: Array) -> float:
        dual = self.dual_change(pushed)
        pushed = self._unscaled(dual)
        slack = np.where(
            self.is_tail, change + self.residual - self.softness * dual, self._unscaled(pushed + self.wanted)
        )
        return self._moved(slack, dual, pushed)


class Matrices(_Cones):
    """Symmetric matrices of one order that are positive semidefinite. `middle` is diagonal."""

    def __init__(self, order: int, sizes: Array, level: float) -> None:
        self.shape = (len(sizes) // order**2, order, order)
        largest = sizes.reshape(-1, order**2).max(axis=1).repeat(order**2)
        super().__init__(np.broadcast_to(np.eye(order), self.shape).ravel(), largest, level)

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        super().prepare(values, level, roots, least_softness)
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

    def __init__(self, loss: DataTerm, matrix: Array | None, level: float) -> None:
        self.loss, at_zero = loss, loss.curvature(np.zeros(loss.shape))
        self.weight = float(at_zero.diagonal.mean() * loss.has_asymptotes) or np.inf
        self.heat = max(1.0, level / self.weight)
        self.basis = None if matrix is None or at_zero.is_diagonal else np.linalg.qr(matrix[:, matrix.any(axis=0)]).Q

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.level, self.z = level, values.reshape(self.loss.shape) / self.heat
        self.dual = self.loss.gradient(self.z).ravel()
        if self.loss.is_quadratic and hasattr(self, "curvature"):
            return
        self.curvature = self.loss.curvature(self.z)
        if self.basis is None:
            roots.reshape(self.z.shape)[:], self.root = np.sqrt(self.curvature.diagonal / self.heat), roots
            return
        pushed = np.array([self.curvature.times(column.reshape(self.z.shape)).ravel() for column in self.basis.T])
        bends, axes = np.linalg.eigh(pushed @ self.basis / self.heat)
        is_bent = bends > 16 * EPS * max(bends.max(), 0.0)
        self.root = np.sqrt(np.where(is_bent, bends, 0.0))[:, None] * axes.T
        self.inverse = self.root / np.where(is_bent, bends, np.inf)[:, None]

    def scaled(self, matrix: Array) -> Array:
        return matrix if self.basis is None else self.root @ (self.basis.T @ matrix)

    def dual_change(self, pushed: Array) -> Array:
        return self.root * pushed if self.basis is None else self.basis @ (pushed @ self.root)

    def shift(self, aim: float, share: float) -> Array:
        self.cooling = self.heat - max(1.0, min(aim / self.weight, self.heat))
        if self.basis is None:
            return self.cooling * self.root * self.z.ravel()
        return self.inverse @ (self.curvature.times(self.z).ravel() @ self.basis) * (self.cooling / self.heat)

    def move(self, change: Array, pushed: Array) -> float:
        """A step may go as far as the gradient turns little more than the curvature foretells."""
        if self.loss.is_quadratic:
            return 0.0
        length, change = 1.0, change.reshape(self.z.shape) + self.cooling * self.z
        bend = inner(change, self.curvature.times(change)) / self.heat
        while length > 1e-12:
            ahead = self.z + length * change / (self.heat - length * self.cooling)
            turn = inner(self.loss.gradient(ahead).ravel() - self.dual, change) if np.isfinite(ahead).all() else np.inf
            if length * turn <= 1.5 * length**2 * bend + max(3, self.z.size / 20) * self.level:
                break
            length /= 2
        return 0.0 if length == 1 else 1 / length

    def take(self, length: float) -> None:
        self.heat -= length * self.cooling


class Logarithms(Block):
    """Positive rows s, with the slopes `linear - counts / s + entropies * log(s)`.

    The barrier adds to the counts, so a logarithm is a kink at 0 whose product of `room` and `slack` stays above them.
    """

    def __init__(self, table: Array, sizes: Array, level: float) -> None:
        (self.linear, self.counts, self.entropies), self.slack = table, sizes.copy()
        self.room, self.is_barrier, self.second = (level + self.counts) / sizes, self.counts == 0, np.zeros(len(sizes))
        self.degree = int(self.is_barrier.sum())
        self._settle()

    def _settle(self) -> None:
        self.dual = self.linear + self.entropies * np.log(self.slack) - self.room
        self.gap = inner(self.slack * self.is_barrier, self.room)

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.residual, self.roots, self.softness = values - self.slack, roots, self.slack / (self.entropies + self.room)
        roots[:] = (self.softness + least_softness) ** -0.5

    def shift(self, aim: float, share: float) -> Array:
        self.wanted = (aim + self.counts - share * self.second) / self.slack - self.room
        return self.roots * (self.residual - self.wanted * self.softness)

    def move(self, change: Array, pushed: Array) -> float:
        slack = (self.roots * pushed + self.wanted) * self.softness
        room = self.wanted - self.room * slack / self.slack
        self.changes, self.second = (slack, room), slack * room
        return -float(np.min([slack / self.slack, room / self.room]))

    def take(self, length: float) -> None:
        self.slack, self.room = self.slack + length * self.changes[0], self.room + length * self.changes[1]
        self._settle()
