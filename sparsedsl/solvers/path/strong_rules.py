"""Which rows the loop holds: a guess from the gradient's course, and a check of the KKT conditions on the others."""

from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate
from ...kernels.path import space as at
from ...kernels.path.screening import Entries, screen_blocks, screen_entries
from ...kernels.path.space import HISTORY
from ...kernels.threads import serial_blas
from .. import tuning
from ..working_set.screening import has_tall_blocks, least_held, units_of
from ..working_set.shortlist import has_costly_passes
from .held import Held
from .terms import explained, on_whole_blocks, penalty_kind


class StrongRules:
    """`gradients` are of all the rows, by the slot of their point in the loop's reports."""

    def __init__(self, held: Held, multiples: Array, constraints: Array) -> None:
        self.constraints = constraints
        self.held, self.form, self.state, self.multiples = held, held.form, held.state, multiples
        self.is_proven, self.is_costly = bool(held.state["is_proven"]), has_costly_passes(held.form)
        self.is_tall, self.units, self.least = has_tall_blocks(held.form), units_of(held.form), least_held(held.form)
        self.gradients: dict[int, Array] = {}
        self.nearly = tuning.NEARLY_HELD
        self.is_complete = True  # whether all the rows that are likely to move are held

    def begin(self, x: Array) -> None:
        if self.is_costly:  # the storage keeps its last product, which was most likely the certificate's
            gradient = Certificate(self.form).evaluate(x).gradient
        else:
            gradient = self.products(self.form.loss.gradient(self.form.predictions(x)))
        self.gradients[HISTORY - 1] = gradient if np.isfinite(gradient.sum()) else np.zeros(x.shape)

    def products(self, thetas: Array) -> Array:
        """The samples of the constraints may follow the design's."""
        n = self.form.design.shape[0]
        with serial_blas():
            products = self.form.design.transposed_times(thetas[:n])
            return products + self.constraints.T @ thetas[n:] if len(thetas) > n else products

    def passed(self) -> None:
        self.nearly = min(self.nearly + 0.01, 0.97)

    def widen(self, scores: Array, slot: int, point: int) -> bool:
        """Hold the violators, and what nearly moves at the last point that failed. Return whether there is room."""
        self.nearly = max(self.nearly - 0.03, 0.6) if point else self.nearly
        gradient, multiples = self.gradients[slot], self.multiples[point]
        wanted, self.is_complete = self._best(np.maximum(scores, self._scores(gradient, self.nearly * multiples)))
        return self._hold(self._topped_up(wanted, gradient, multiples), may_drop=self.is_tall)

    def _topped_up(self, wanted: Array, gradient: Array, multiples: Array) -> Array:
        if not (self.is_costly and self.is_complete):
            return wanted
        more = wanted | self._best(self._scores(gradient, tuning.POSSIBLY_HELD * multiples))[0]
        return more if self.form.design.can_hold(int((more | self.held.is_held).sum())) else wanted

    def held_penalty(self) -> Any:
        penalty, rows = self.form.penalty, self.held.rows
        if self.is_tall and len(rows) < len(self.held.is_held):
            return penalty_kind(penalty.on_rows(rows))
        return self._kind if penalty.is_entrywise else on_whole_blocks(self._kind, rows)

    @cached_property
    def _kind(self) -> Any:
        return penalty_kind(self.form.penalty)

    @cached_property
    def _whole(self) -> tuple[Any, ...]:
        entries = Entries(*(self.held.entries[row - at.L1].reshape(-1) for row in (at.L1, at.LOWER, at.UPPER)))
        return (entries,) if self.form.penalty.is_entrywise else (self._kind, entries)

    def _screen(self, is_held: Array, gradients: Array, levels: Array, gauges: Array) -> Array:
        scores = np.zeros(self.form.shape[0])
        screen: Any = screen_entries if self.form.penalty.is_entrywise else screen_blocks
        with explained(self._kind):
            screen(*self._whole, is_held, np.ascontiguousarray(gradients), np.ascontiguousarray(levels), scores, gauges)
        return scores

    def check(self, products: Array, reports: Array, points: Array) -> tuple[Array, Array]:
        """The rows' scores, and by how much each dual point must shrink beyond what the held rows asked."""
        held, k = self.held, self.form.shape[1]
        if self.is_tall:  # such a block is held in part, and its groups must hold what their ridge leaves
            table, products = held.table[:, : len(held.rows)], products.copy()
            ridges = reports["ridge"][:, None, None] * table[at.RIDGE] * table[at.ANSWERS + 2 * (HISTORY + points)]
            left = products[held.rows].reshape(len(held.rows), -1, k) + ridges.transpose(1, 0, 2)
            products[held.rows] = (left * table[at.JOINT, :, None]).reshape(len(held.rows), -1)
        shrinks = np.where(reports["shrink"] > 0, reports["shrink"], 1.0)
        gauges = np.full(len(points), 1.0 if self.is_proven or self.form.penalty.is_entrywise else np.inf)
        scores = self._screen(held.is_held, products, np.array([reports["l1"], reports["groups"]]) / shrinks, gauges)
        if not self.is_proven and not self.form.penalty.is_entrywise:
            gauges[:] = 2.0 if scores[~held.is_held].any() else 1.0
        return scores, gauges

    def _scores(self, gradient: Array, multiples: Array) -> Array:
        """Of all the rows. The known ones are kept anyway."""
        return self._screen(np.zeros(len(gradient), bool), gradient, multiples[:2, None], np.full(1, np.inf))

    def closed(self, flags: Array) -> Array:
        """With the whole of each short block."""
        if self.units is None:
            return flags
        return np.bincount(self.units, flags, len(flags))[self.units] > 0

    def _best(self, scores: Array) -> tuple[Array, bool]:
        """Flags for the rows that most violate the KKT conditions, and whether that is all of them."""
        held = self.held
        if self.units is not None:
            scores = np.bincount(self.units, scores, len(scores))[self.units]
        wanted, support = scores > 0, int(np.count_nonzero(held.table[at.POINT, : self.state["known"]].any(axis=1)))
        new, room = scores[wanted & ~held.is_held], max(self.least, support * (1 if self.is_tall else tuning.GROWTH))
        space = self.form.design.most_held - max(self.state["known"], int((wanted & held.is_held).sum()))
        room = min(room * (1 + self.is_costly), max(space, 1))
        if len(new) <= room:
            return wanted, True
        cut = np.partition(new, -room - 1)[-room - 1]  # the rows of a unit tie, and join together or not at all
        return wanted & (held.is_held | (scores > cut) | (scores == new.max())), False

    def next_batch(self, first: int, widest: int) -> int:
        """Hold the rows that are near to moving at its last point. Return its size, or 0 if there is no room."""
        multiples, most = self.multiples, min(widest, len(self.multiples) - first)
        if len(self.held.rows) == self.form.shape[0]:
            return most
        sizes = multiples[np.maximum(np.arange(first - 1, first + most), 0), :2].sum(axis=1)
        count = max(1, int(np.count_nonzero(sizes[1:] >= tuning.REACH ** (1 + self.is_costly) * sizes[0])))
        latest, earlier = self.gradients[HISTORY - 1], self.gradients.get(HISTORY - 2)
        step = 0.0 if earlier is None or first < 2 else sizes[0] - multiples[first - 2, :2].sum()
        while True:
            gradient = (
                latest + min(max((sizes[count] - sizes[0]) / step, 0), 4 * count) * (latest - earlier)
                if step
                else latest
            )
            wanted, self.is_complete = self._best(self._scores(gradient, self.nearly * multiples[first + count - 1]))
            if self.is_complete or count == 1:
                wanted = self._topped_up(wanted, gradient, multiples[first + count - 1])
                return count if self._hold(wanted, may_drop=True) else 0
            count = (count + 1) // 2

    def _hold(self, wanted: Array, may_drop: bool) -> bool:
        """Add the flagged rows, and perhaps drop idle ones. Return whether there is room."""
        held, state, design, count = self.held, self.state, self.form.design, self.form.shape[0]
        if self.is_tall:
            state["known"], state["built"], state["diagonals"], state["members"] = state["free"], 0, 0, 0
            held.table[at.SHARE : at.MEMBER + 1] = 0.0
        if np.count_nonzero(wanted) > 0.7 * count and design.can_hold(count):
            wanted = np.ones(count, bool)  # checks would cost more than they spare
        new = np.flatnonzero(wanted & ~held.is_held)
        if may_drop or not design.can_hold(len(held.rows) + len(new)):
            table = held.table[:, : len(held.rows)]
            slots = [at.ANSWERS + 2 * slot for slot in {HISTORY - 1, *self.gradients}]
            wanted[held.rows[table[[at.ALWAYS, *slots]].any(axis=(0, 2))]] = True
            kept = self.closed(wanted)[held.rows]
            kept[: state["known"]] = True
            if np.count_nonzero(~kept) > tuning.IDLE_SHARE * len(kept) or not design.can_hold(len(kept) + len(new)):
                held.keep(kept)
        if not design.can_hold(len(held.rows) + len(new)):
            return False
        if len(new):
            held.append(new)
            table = held.table[:, len(held.rows) - len(new) : len(held.rows)]
            for slot, gradient in self.gradients.items():
                table[at.ANSWERS + 2 * slot + 1] = gradient[new]
        return True
