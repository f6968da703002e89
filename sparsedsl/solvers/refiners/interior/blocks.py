"""The kinds of rows in a program, each with its `dual` and its share of a Newton step.

The rows are multiplied by a root of the block's curvature: a diagonal one, and then `scaled`. The dual changes by that
root's transpose times `pushed`, the multiplied change of the rows plus `shift`.
Cones use the scaling of Nesterov and Todd (1998).
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ....arrays import EPS, Array, inner, offsets
from ....kernels import cones, kinks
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
        """After `shift`. Return one over the longest step that stays inside."""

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
        self.equalities = np.flatnonzero(table[kinks.UNIT])

    def softness_for(self, misses: Array, level: float) -> Array:
        """At which such misses of the `equalities` would double their duals."""
        duals, units = (self.table[row, self.equalities] for row in (kinks.DUAL, kinks.UNIT))
        return misses / np.maximum(np.abs(duals), units * np.sqrt(level / self.first_level))

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.values, self.roots = values, roots
        kinks.find_roots(self.table, least_softness, float(level), float(self.first_level), roots)

    def shift(self, aim: float, share: float) -> Array:
        kinks.find_shifts(self.table, self.values, self.roots, float(aim), float(share), self.shifts)
        return self.shifts

    def move(self, change: Array, pushed: Array) -> float:
        return kinks.find_inverse_step(self.table, self.roots, pushed)

    def take(self, length: float) -> None:
        self.gap = kinks.take_step(self.table, float(length))


class Balls(Block):
    """Second-order cones: runs of rows, in which the first, the *head*, bounds the length of the others.

    The rows approach `slack`, which stays in the cone, as minus the dual does. With the head minimised out, the
    curvature on the others is f^2 inv(I + 2 a a'), with a the scaling's axis. That is the least of
    f^2 (|r - sqrt(2) a s|^2 + s^2) over s, so with one more unknown for each cone the root is diagonal.

    A head that has a cost and no other use serves for s itself. One that `is_bound` adds the square of a mix of its
    cone's rows, and then s has a row of its own, after all the cones'.
    """

    def __init__(self, counts: Array, sizes: Array, level: float, is_bound: bool) -> None:
        """`sizes` are those of the heads' slacks."""
        self.starts, self.is_bound, self.degree = offsets(counts), is_bound, len(counts)
        self.table = table = np.zeros((cones.HEIGHT, self.starts[-1] + is_bound * len(counts)))
        table[cones.SLACK, self.starts[:-1]], table[cones.DUAL, self.starts[:-1]] = sizes, -level / sizes
        self.dual, self.own_column, self.mixes = table[cones.DUAL], table[cones.OWN_COLUMN], table[cones.MIX]
        self.gap, self.shifts = level * self.degree, np.zeros(table.shape[1])

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.roots = roots
        cones.scale_cones(self.table, self.starts, self.is_bound, values, least_softness, roots)

    def dual_change(self, pushed: Array) -> Array:
        self.move(np.zeros(len(pushed)), pushed)
        return self.table[cones.DUAL_CHANGE].copy()

    def shift(self, aim: float, share: float) -> Array:
        cones.shift_cones(self.table, self.starts, self.is_bound, self.roots, float(aim), float(share), self.shifts)
        return self.shifts

    def move(self, change: Array, pushed: Array) -> float:
        return cones.move_cones(self.table, self.starts, self.is_bound, self.roots, pushed)

    def take(self, length: float) -> None:
        self.table[cones.SLACK : cones.DUAL + 1] += length * self.table[cones.SLACK_CHANGE : cones.DUAL_CHANGE + 1]
        self.gap = -inner(self.table[cones.SLACK], self.dual)


class Matrices(Block):
    """Symmetric matrices of one order that are positive semidefinite.

    Scaling takes both `slack` and minus the dual to `middle`, which is diagonal.
    """

    second: Any = 0.0

    def __init__(self, order: int, sizes: Array, level: float) -> None:
        self.shape = (len(sizes) // order**2, order, order)
        largest = sizes.reshape(-1, order**2).max(axis=1).repeat(order**2)
        self.identity, self.degree = np.broadcast_to(np.eye(order), self.shape).ravel(), len(sizes) // order
        self.slack, self.dual, self.gap = largest * self.identity, -level / largest * self.identity, level * self.degree

    def prepare(self, values: Array, level: float, roots: Array, least_softness: Array) -> None:
        self.residual = values - self.slack
        primal, dual = (np.linalg.cholesky(side.reshape(self.shape)) for side in (self.slack, -self.dual))
        left, self.spectrum, _ = np.linalg.svd(dual.mT @ primal)
        self.root = (dual @ left).mT / np.sqrt(self.spectrum)[:, :, None]
        self.middle = self.identity * self.spectrum.repeat(self.shape[1])

    def scaled(self, matrix: Array) -> Array:
        return (self.root @ matrix.T.reshape(-1, *self.shape) @ self.root.mT).reshape(matrix.shape[::-1]).T

    def dual_change(self, pushed: Array) -> Array:
        return _symmetric(self.root.mT @ pushed.reshape(self.shape) @ self.root)

    def shift(self, aim: float, share: float) -> Array:
        sums = (self.spectrum[:, :, None] + self.spectrum[:, None]).ravel()
        self.wanted = 2 * (aim * self.identity - share * self.second) / sums - self.middle
        return self.scaled(self.residual[:, None])[:, 0] - self.wanted

    def move(self, change: Array, pushed: Array) -> float:
        primal, self.changes = pushed + self.wanted, (change + self.residual, self.dual_change(pushed))
        self.second = _symmetric(primal.reshape(self.shape) @ -pushed.reshape(self.shape))
        roots = np.sqrt(self.spectrum)
        moves = np.reshape([primal, -pushed], (2, *self.shape)) / roots[:, :, None] / roots[:, None]
        return float(-np.linalg.eigvalsh(moves).min())

    def take(self, length: float) -> None:
        self.slack, self.dual = self.slack + length * self.changes[0], self.dual + length * self.changes[1]
        self.gap = -inner(self.slack, self.dual)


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
        eigenvalues, axes = np.linalg.eigh(pushed @ self.basis / self.heat)
        is_curved = eigenvalues > 16 * EPS * max(eigenvalues.max(), 0.0)
        self.root = np.sqrt(np.where(is_curved, eigenvalues, 0.0))[:, None] * axes.T
        self.inverse = self.root / np.where(is_curved, eigenvalues, np.inf)[:, None]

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
        second_order = inner(change, self.curvature.times(change)) / self.heat
        while length > 1e-12:
            ahead = self.z + length * change / (self.heat - length * self.cooling)
            turn = inner(self.loss.gradient(ahead).ravel() - self.dual, change) if np.isfinite(ahead).all() else np.inf
            if length * turn <= 1.5 * length**2 * second_order + max(3, self.z.size / 20) * self.level:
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
        self.room, self.is_barrier, self.second = (
            (level + self.counts) / sizes,
            self.counts <= 1e-9 * self.counts.max(),
            np.zeros(len(sizes)),
        )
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
