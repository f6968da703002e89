"""Mehrotra's predictor and corrector. The number of steps hardly depends on the scales of the columns and weights."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....arrays import EPS, Array, inner, offsets
from ....certificate.gap import Duals
from ....linalg.least_squares.rows import Rows
from ... import tuning
from .assembly import Assembly
from .blocks import Kinks

_MOST_STEPS = 120
_REACH = 3.0  # of the fading ridge, in the unknowns' own sizes
_TO_BOUNDARY = 0.98, 0.998  # the least and the greatest share of the way
_BALANCINGS = 2
_DISCORD = 1e-11  # of their terms: equalities that repeat each other but for this do not make their duals run off
_SHORT, _MOST_SHORT = 1e-3, 5  # a step's length, and how many such in a row end the run
# Shares of the loss's curvature in each entry of x. A proximal term gives the system full rank, and a border
# needs a larger one. Normal equations would lose that curvature beside a row that is stiffer than the last.
_PROXIMAL, _PROXIMAL_BESIDE_BORDER, _MOST_CURVATURE = 1e-13, 1e-9, 1e12
_MOST_CAUTION = 1e4  # by which both are loosened when a solve falls short


class CentralPath:
    """It starts at zero and far inside, where every kink is blurred.

    The barriers would push the point far along any direction that costs nothing. A `ridge` that fades holds
    it. `leap` is the end of the last predictor, in which the rows that are at their kinks have twice the digits.
    """

    def __init__(self, assembly: Assembly, x: Array, squares: Array) -> None:
        """x gives only the unknowns' sizes, and `squares` the loss's usual curvature in each row of x."""
        self.assembly, self.method, self.rows, self.spans = assembly, assembly.method, assembly.rows, assembly.spans
        self.point = self.leap = np.zeros(assembly.width)
        self.values, self.roots = assembly.constants.copy(), np.ones(len(assembly.constants))
        self.magnitudes = replace(self.rows, sparse=abs(self.rows.sparse), dense=abs(self.rows.dense))
        sizes = self.magnitudes.times(np.ones(assembly.width)) + np.abs(self.values) + 1e-30
        self.counts = np.diff(self.rows.sparse.indptr)
        self.level = self._first_level(sizes, np.abs(assembly.cost).max())
        self.blocks = assembly.blocks(sizes, self.level)
        if isinstance(first := self.blocks[0], Kinks):  # no step mends a row of fixed entries; its dual would overflow
            empty = first.equalities[self.magnitudes.times(np.ones(assembly.width))[first.equalities] == 0]
            self.values[empty] = assembly.constants[empty] = 0.0
        self.is_smooth = not all(loss.is_quadratic for _, loss in assembly.program.smooth)
        self.degree = sum(block.degree for block in self.blocks)
        self.ridge, self.squares = np.zeros((2, assembly.width))
        self.ridge[: x.size] = (_REACH * np.maximum(assembly.natural_sizes(), np.abs(x).ravel())) ** -2.0
        self.squares[: x.size] = np.repeat(squares, x.shape[1])
        self.least_softness, self.caution = np.zeros(len(sizes)), 1.0
        if not self.method.is_orthogonal:
            softness = np.where(self.squares > 0, 1 / self.squares, 0.0) / _MOST_CURVATURE
            self.least_softness = (self.rows.sparse.power(2) @ softness) * (
                (self.magnitudes.sparse @ (softness > 0)) > 1
            )
            self.least_softness[self.rows.at_dense] = self.rows.dense**2 @ softness[: self.rows.dense.shape[1]]
        self._prepare()
        self.count = sum(block.degree or len(block.dual) for block in self.blocks)

    def _first_level(self, sizes: Array, least: float) -> float:
        """Above what any row could cost, with its slope at most 1 if it has no limit.

        Along a chain of constraints the multipliers add up, and the path creeps if it starts below them.
        """
        program, top, linked = self.assembly.program, 0, 0
        starts, columns = self.rows.pattern
        is_link = self.counts > 1
        is_link[is_link] = columns[starts[1:][is_link] - 1] < self.assembly.size  # and no bound by an extra unknown
        for _, table in program.kinks:
            own, top = sizes[top : top + table.shape[1]], top + table.shape[1]
            is_inequality = (np.isinf(table[0]) != np.isinf(table[1])) & (table[2] == 0)
            linked += int(np.count_nonzero(is_inequality & is_link[top - len(own) : top]))
            slopes = np.abs(np.where(np.isfinite(table[:2]), table[:2], 0.0)).max(axis=0)
            squares = np.minimum(own, 1.0) / np.where(table[2] > 0, table[2], np.inf)
            least = max(least, float(np.max(own * (slopes + squares))))
        for _, table in program.logarithms:
            least = max(least, float(np.abs(table).max()))
        for (_, loss), span in zip(program.smooth[::-1], self.spans[::-1], strict=False):
            least = max(least, sizes[span].max() * loss.curvature(np.zeros(loss.shape)).diagonal.max())
        return (10 * least or 1.0) * min(max(linked, 1), 1e5) ** 2

    def x_of(self, point: Array) -> Array:
        own = self.assembly
        return np.where(own.is_fixed, own.fixed, point[: own.size]).reshape(own.form.shape)

    @property
    def gap(self) -> float:
        return self.level * (self.strain + 1) * self.count

    @property
    def strain(self) -> float:
        """The ridge's share of the gap, over the barriers'. They alone cannot push it past 1."""
        return inner(self.ridge * self.point, self.point) / self.count

    def duals(self) -> tuple[Array, Duals]:
        return self.assembly.duals(np.concatenate([block.dual for block in self.blocks]))

    def balanced_duals(self) -> tuple[Array, Duals]:
        """Without the fading ridge. The change is in the barriers' own metric, so it keeps within their limits."""
        dual = np.concatenate([block.dual for block in self.blocks])
        with contextlib.suppress(np.linalg.LinAlgError):
            self._factor()
            for _ in range(_BALANCINGS):
                gradient = self.assembly.cost + self.rows.transposed_times(dual)
                pushed = self.method.solve(gradient, np.zeros(self.cuts[-1].stop), 0.0)[1]
                change = np.concatenate(
                    [b.dual_change(pushed[cut]) for b, cut in zip(self.blocks, self.cuts, strict=True)]
                )
                dual = dual + change if np.isfinite(change.sum()) else dual
        direct, duals = self.assembly.duals(dual)
        return direct, replace(duals, is_balanced=True)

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
        self._is_factored, softness, first = False, self.least_softness, self.blocks[0]
        if isinstance(first, Kinks) and len(rows := first.equalities):
            terms, softness = self.magnitudes.times(np.abs(self.point))[rows], softness.copy()
            softness[rows] += first.softness_for(_DISCORD * terms, self.level)
        for block, span in zip(self.blocks, self.spans, strict=True):
            block.prepare(self.values[span], self.level, self.roots[span], softness[span])

    def _step(self) -> float:
        """Return its length."""
        self._factor()
        gradient = self.assembly.cost + self.rows.transposed_times(np.concatenate([b.dual for b in self.blocks]))
        direction, _, inverse_step = self._solve(gradient, 0.0, 0.0)
        self.leap, reached = self.point + direction, 1 / max(1.0, inverse_step)
        is_curved = self.is_smooth or bool(self.assembly.program.logarithms)
        aim = self.level * max((1 - reached) ** 3, 0.05 if is_curved else 1e-3)
        # After a short predictor the second-order terms are those of a step that cannot be taken.
        direction, change, inverse_step = self._solve(gradient + aim * self.ridge * self.point, aim, reached)
        safest = self.assembly.safest
        is_affordable = safest and safest.cost < tuning.CHEAP_QR + 30 * self.method.cost
        if self.method.is_lost and safest and safest is not self.method and is_affordable:
            self.method, self.least_softness[:] = safest, 0.0
            self._prepare()
            return self._step()
        if self.method.is_lost and self.caution < _MOST_CAUTION:
            self.caution, self.least_softness = 30 * self.caution, 30 * self.least_softness
            self._prepare()
            return _SHORT  # it stays where it is, so that this point can be tried
        if not np.isfinite(inverse_step):
            return 0.0
        share = _TO_BOUNDARY[0] if is_curved else float(np.clip(1 - aim / self.level, *_TO_BOUNDARY))
        length = share / max(share, inverse_step)
        self.point = self.point + length * direction
        self.values += length * change
        if self.method is safest:
            # Found afresh, the rows would have new rounding errors at each step. Summed, they would keep old ones.
            fresh, noise = (
                self.rows.times(self.point) + self.assembly.constants,
                self.magnitudes.times(np.abs(self.point)),
            )
            np.clip(self.values, fresh - 2 * EPS * noise, fresh + 2 * EPS * noise, out=self.values)
        for block in self.blocks:
            block.take(length)
        gap = sum(block.gap for block in self.blocks)
        self.level = gap / self.degree if self.degree else self.level + length * (aim - self.level)
        if not 0 < self.level < np.inf or not np.isfinite(self.values.sum()):
            return 0.0
        self._prepare()
        return length

    def _factor(self) -> None:
        if self._is_factored:
            return
        rows, expansions = self.rows, self.assembly.expansions
        values = rows.sparse.data.copy() if expansions else rows.sparse.data
        dense = rows.dense.copy() if any(own.changes_dense for own in expansions.values()) else rows.dense
        for number, own in expansions.items():
            own.write(rows, self.blocks[number].own_column, self.blocks[number].mixes, values, dense)  # type: ignore[attr-defined]
        scaled = rows.scaled(self.roots, values, dense)
        self.cuts = self.spans
        if not self.assembly.is_diagonal:
            matrix = scaled.toarray()
            parts = [block.scaled(matrix[span]) for block, span in zip(self.blocks, self.spans, strict=True)]
            matrix, ends = np.vstack(parts), offsets([len(part) for part in parts]).tolist()
            scaled = Rows.of(matrix)
            self.cuts = list(map(slice, ends, ends[1:]))
        share = self.caution * (_PROXIMAL_BESIDE_BORDER if self.method.is_bordered else _PROXIMAL)
        self.method.factor(
            scaled, self.level * self.ridge + share * (self.method is not self.assembly.safest) * self.squares
        )
        self._is_factored = True

    def _solve(self, gradient: Array, aim: float, share: float) -> tuple[Array, Array, float]:
        """The direction, the change of the rows, and one over the longest step that stays inside."""
        shifts = np.concatenate([block.shift(aim, share) for block in self.blocks])
        direction, pushed = self.method.solve(gradient, shifts, 1e-4 * self.level if aim else np.inf)
        if not np.isfinite(direction.sum()):
            raise np.linalg.LinAlgError
        # In a predictor, the other blocks need only what was pushed.
        change = self.rows.times(direction) if aim or self.is_smooth or self.assembly.program.matrices else pushed
        triples = zip(self.blocks, self.spans, self.cuts, strict=True)
        return direction, change, float(np.max([block.move(change[span], pushed[cut]) for block, span, cut in triples]))
