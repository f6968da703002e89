"""Mehrotra's predictor and corrector. The number of steps hardly depends on the scales of the columns and weights.

Each step factorises the scaled rows by QR, since their Gram matrix would lose columns that are close to the others.
"""

from collections.abc import Iterator

import numpy as np

from ....arrays import EPS, Array, offsets
from ....certificate.gap import Duals
from ....kernels.triangular import cholesky_solve
from .assembly import Assembly, independent_columns
from .blocks import Block, Move

_MOST_STEPS = 120
_REACH = 3.0  # of the leash, in the unknowns' own sizes
_TO_BOUNDARY = 0.98
_SHORT, _MOST_SHORT = 1e-3, 5  # a step's length, and how many such in a row end the run


class CentralPath:
    """It starts at zero and far inside, where every kink is blurred."""

    def __init__(self, assembly: Assembly, x: Array) -> None:
        """x gives only the unknowns' sizes."""
        self.assembly, (matrices, constants, cost) = assembly, assembly.linear_parts()
        self.point, self.constants, self.values = np.zeros(len(cost)), constants, list(constants)
        sizes = [np.abs(m).sum(axis=1) + np.abs(own) + 1e-30 for m, own in zip(matrices, constants, strict=True)]
        self.level = self._first_level(sizes, np.abs(cost).max())
        self.blocks = assembly.blocks(matrices, sizes, self.level)
        self.degree = sum(block.degree for block in self.blocks)
        self._prepare()
        count = len(matrices) - len(assembly.program.smooth)
        seen = matrices[:count] + [b.scaled(m) for b, m in zip(self.blocks[count:], matrices[count:], strict=True)]
        self.moving = independent_columns(np.vstack(seen))
        self.leash = np.r_[1 / (_REACH * np.maximum(assembly.natural_sizes(), np.abs(x).ravel())), 0 * cost[x.size :]][
            self.moving
        ]
        self.matrices, self.cost = [matrix[:, self.moving] for matrix in matrices], cost[self.moving]

    def _first_level(self, sizes: list[Array], least: float) -> float:
        """Above what any row could cost, with its slope at most 1 if it has no limit."""
        program = self.assembly.program
        for (_, table), own in zip(program.kinks, sizes, strict=False):
            slopes = np.abs(np.where(np.isfinite(table[:2]), table[:2], 0.0)).max(axis=0)
            squares = np.minimum(own, 1.0) / np.where(table[2] > 0, table[2], np.inf)
            least = max(least, float(np.max(own * (slopes + squares))))
        for (_, loss), own in zip(program.smooth, sizes[len(sizes) - len(program.smooth) :], strict=True):
            least = max(least, own.max() * loss.curvature(np.zeros(loss.shape)).diagonal.max())
        return 10 * least or 1.0

    @property
    def x(self) -> Array:
        return self.point[: self.assembly.size].reshape(self.assembly.form.shape).copy()

    @property
    def gap(self) -> float:
        held = np.square(self.leash * self.point[self.moving]).sum()
        return self.level * (held + sum(block.degree or len(block.dual) for block in self.blocks))

    def duals(self) -> tuple[Array, Duals]:
        return self.assembly.duals(self.blocks)

    def steps(self) -> Iterator[None]:
        """It ends when rounding error or an infeasible model blocks the way."""
        short = 0
        for _ in range(_MOST_STEPS):
            try:
                length = self._step()
            except np.linalg.LinAlgError:
                return
            if (short := (short + 1) * (length < _SHORT)) == _MOST_SHORT or not length:
                return
            yield

    def _prepare(self) -> None:
        for block, values in zip(self.blocks, self.values, strict=True):
            block.prepare(values, self.level)

    def _step(self) -> float:
        """Return its length."""
        system = _System(self.blocks, self.matrices, self.cost, self.point[self.moving], self.leash, self.level)
        _, _, moves = system.solve(0.0, [Move() for _ in self.blocks])
        reached = 1 / max(1.0, *(move.haste for move in moves))
        aim = self.level * max((1 - reached) ** 3, 0.05 if self.assembly.program.smooth else 1e-3)
        # After a short predictor the second-order terms are those of a step that cannot be taken.
        direction, changes, moves = system.solve(aim, [Move(second=reached * move.second) for move in moves])
        if not np.isfinite([move.haste for move in moves]).all():
            return 0.0
        length = _TO_BOUNDARY / max(_TO_BOUNDARY, *(move.haste for move in moves))
        self.point[self.moving] += length * direction
        for place, (block, move, change) in enumerate(zip(self.blocks, moves, changes, strict=True)):
            block.take(move, length)
            # Found afresh, the rows would have new rounding errors at each step. Summed, they would keep old ones.
            matrix, moved = self.matrices[place], self.point[self.moving]
            fresh, noise = matrix @ moved + self.constants[place], 2 * EPS * (np.abs(matrix) @ np.abs(moved))
            self.values[place] = np.clip(self.values[place] + length * change, fresh - noise, fresh + noise)
        gap = sum(block.gap for block in self.blocks)
        self.level = gap / self.degree if self.degree else self.level + length * (aim - self.level)
        if not 0 < self.level < np.inf or not all(np.isfinite(values).all() for values in self.values):
            return 0.0
        self._prepare()
        return length


class _System:
    """The barriers would push the point far along any direction that costs nothing. A ridge that fades holds it."""

    def __init__(
        self, blocks: list[Block], matrices: list[Array], cost: Array, point: Array, leash: Array, level: float
    ) -> None:
        self.blocks, self.matrices, self.pull = blocks, matrices, leash * point / np.sqrt(level)
        parts = [block.scaled(matrix) for block, matrix in zip(blocks, matrices, strict=True)]
        self.rows = np.vstack([*parts, np.diag(np.sqrt(level) * leash)])
        self.cuts = offsets([len(part) for part in parts])[1:]
        self.gradient = sum((block.dual @ matrix for block, matrix in zip(blocks, matrices, strict=True)), cost)
        self.lower = np.array(np.linalg.qr(self.rows, "r"), order="F").T

    def solve(self, aim: float, earlier: list[Move]) -> tuple[Array, list[Array], list[Move]]:
        """The direction, the changes of the blocks' rows, and their moves."""
        shifts = [block.shift(aim, move.second) for block, move in zip(self.blocks, earlier, strict=True)]
        pushed = np.concatenate([*shifts, aim * self.pull])
        direction = np.zeros(len(self.gradient))
        for _ in range(3):
            cholesky_solve(self.lower, refinement := -(self.gradient + pushed @ self.rows)[None])
            direction += refinement[0]
            pushed += self.rows @ refinement[0]
        if not np.isfinite(direction).all():
            raise np.linalg.LinAlgError
        changes, parts = [matrix @ direction for matrix in self.matrices], np.split(pushed, self.cuts)[:-1]
        moves = [block.move(*own) for block, *own in zip(self.blocks, changes, parts, strict=True)]
        return direction, changes, moves
