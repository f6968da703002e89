"""A penalty whose groups tie entries into blocks: block proximal gradient steps."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ..blocks import block_prox, block_value, index
from ..jit import helper
from .image import clear, shift_all, slope_changes
from .penalties import enlist, is_in_use, make_known, shrunk, unit_step
from .space import DIAGONAL, GRADIENT, L1, LOWER, RIDGE, SHARE, TRIAL, UPPER, WORK, Space


class Blocks(NamedTuple):
    """Block b has the penalty's rows `rows[starts[b]:starts[b + 1]]`. `stage` is the prox of its groups."""

    stage: Any
    starts: Array
    rows: Array
    held: Array  # the blocks
    entries: Array  # scratch: a block's entries in the table
    places: Array  # scratch: its rows' places
    values: Array  # scratch

    def admit(self, columns: Any, space: Space, state: Any, nearly: float) -> int:
        table, rows, places = space.table, space.rows, space.places
        k, count, entries, v = state.outputs, 0, self.entries, self.values[0]
        for block in self.held:
            (at, size), is_wanted = find_entries(self, places, k, block), False
            for i in range(size):
                v[i] = unit_step(table, entries[i], nearly * state.l1)
                is_wanted |= is_in_use(table, entries[i])
            if not is_wanted:
                block_prox(self.stage, block, at, size, v, nearly * state.groups)
                for i in range(size):
                    is_wanted |= v[i] != 0.0
            for r in range(self.starts[block], self.starts[block + 1] if is_wanted else 0):
                count += 1
                if places[self.rows[r]] >= state.known:
                    make_known(columns, table, rows, places, state, places[self.rows[r]])
        return count

    def prepare(self, columns: Any, coupling: Any, space: Space, state: Any) -> int:
        """A block's step comes from its largest eigenvalue, whose share of the trace a few power steps find once."""
        table, implicit, hessian, image, order = space.table, space.implicit, space.hessian, space.image, space.order
        places, own, k, width, count, entries = space.places, self.places, state.outputs, state.width, 0, self.entries
        v, lengths, roots, is_short = self.values[0], self.values[1], self.values[3], len(table) > state.local
        probe = 1.0 if state.is_explicit else np.sqrt(state.curvature_unit) / state.per_move  # a move of the usual size
        clear(implicit, image, state)
        for block in self.held:
            if not is_known(self, places, state, block):
                continue
            count = enlist(order, count, block, state)
            if table[SHARE, index(places[self.rows[self.starts[block]]] * k)] > 0:
                continue
            size, height = find_entries(self, places, k, block)[1], self.starts[block + 1] - self.starts[block]
            stride, trace, largest = k // width, 0.0, 0.0  # outputs that share a Hessian need only one
            for i in range(size):
                trace += table[DIAGONAL, entries[i]]
                roots[i], lengths[i] = np.sqrt(table[DIAGONAL, entries[i]]), 0.0
            for i in range(size if is_short else 0):
                lengths[i] = probe / roots[i] if roots[i] > 1e-99 else 0.0  # else the column has no curvature
                shift_all(columns, coupling, implicit, hessian, image, state, own, height, width, lengths)
                slope_changes(columns, coupling, implicit, image, state, own, i // k + 1, width, v)
                for j in range(i + 1):
                    product = 1.0 if i == j else min(max(v[j] / (probe * roots[j]), -1.0), 1.0)
                    table[state.local + i, entries[j]] = table[state.local + j, entries[i]] = product
                clear(implicit, image, state)
                lengths[i] = 0.0
            for i in range(size):
                v[i] = roots[i] * (1.5 + (i * i * 7 % 19 - 9) / 9) * (-1 if i % 5 == 3 else 1)
            length = probe / np.sqrt(trace)
            for _ in range(0 if size == stride else 6 if is_short else 3):
                squares = 1e-300
                for i in range(0, size, stride):
                    squares += v[i] * v[i]
                for i in range(0, size, stride):
                    lengths[i] = v[i] * (length / np.sqrt(squares))
                if is_short:
                    _local_product(table, entries, state, size, self.values)
                else:
                    shift_all(columns, coupling, implicit, hessian, image, state, own, height, width, lengths)
                    slope_changes(columns, coupling, implicit, image, state, own, height, width, v)
                    clear(implicit, image, state)
                largest = 0.0
                for i in range(0, size, stride):
                    v[i] /= length * trace
                    largest += v[i] * v[i]
            table[SHARE, entries[0]] = max(np.sqrt(largest) * (1.0 if is_short else 1.2), 1 / size)
        return count

    def sweep(self, columns: Any, coupling: Any, space: Space, state: Any, count: int) -> tuple[float, int]:
        table, implicit, hessian, image, order = space.table, space.implicit, space.hessian, space.image, space.order
        places, own = space.places, self.places
        k, moved, kept, entries = state.outputs, 0.0, 0, self.entries
        v, changes, slopes = self.values[0], self.values[1], self.values[2]
        # Further steps on a block's own Hessian come near its exact minimiser. They pay where columns are costly.
        has_local = len(table) > state.local and state.caution == 1
        steps = min(1 + int(state.sweep_cost / (state.known * k * 40)), 3) if has_local else 1
        for number in range(count):
            block = order[0, number]
            (at, size), trace, ridge, start = find_entries(self, places, k, block), 0.0, 0.0, self.starts[block]
            for i in range(size):
                trace += table[DIAGONAL, entries[i]]
                ridge = max(ridge, table[RIDGE, entries[i]])
            curvature = min(state.caution * table[SHARE, entries[0]], 1.0) * trace + state.ridge * ridge
            step, height, first = 1 / curvature, self.starts[block + 1] - start, 0.0
            slope_changes(columns, coupling, implicit, image, state, own, height, k, slopes)
            for i in range(size):
                slopes[i], changes[i], v[i] = slopes[i] + table[GRADIENT, entries[i]], 0.0, 0.0
            for attempt in range(steps):
                if attempt:
                    _local_product(table, entries, state, size, self.values)
                for i in range(size):
                    e = entries[i]
                    x = table[TRIAL, e] + changes[i]
                    x -= step * (slopes[i] + v[i] + state.ridge * table[RIDGE, e] * x)
                    v[i] = min(max(shrunk(x, step * state.l1 * table[L1, e]), table[LOWER, e]), table[UPPER, e])
                block_prox(self.stage, block, at, size, v, step * state.groups)
                length = 0.0
                for i in range(size):
                    change = v[i] - table[TRIAL, entries[i]]
                    length, changes[i] = length + (change - changes[i]) ** 2, change
                first = first if attempt else length
                if length <= 0.01 * first:
                    break
            moved += curvature * first
            is_live = False
            for i in range(size):
                is_live |= (v[i] != 0.0) | (changes[i] != 0.0)
                table[TRIAL, entries[i]] = v[i]
            shift_all(columns, coupling, implicit, hessian, image, state, own, height, k, changes)
            order[0, kept] = block
            kept += is_live
        return moved, kept

    def group_value(self, table: Array, places: Array, state: Any, row: int) -> float:
        total, entries, v = 0.0, self.entries, self.values[0]
        for block in self.held:
            if is_known(self, places, state, block):
                at, size = find_entries(self, places, state.outputs, block)
                for i in range(size):
                    v[i] = table[row, entries[i]]
                total += block_value(self.stage, block, at, size, v)
        return total

    def group_gauge(self, table: Array, places: Array, state: Any, floor: float) -> float:
        entries, values = self.entries, self.values
        for block in self.held:
            at, size = find_entries(self, places, state.outputs, block)
            for i in range(size):
                values[1, i], values[2, i] = table[WORK, entries[i]], state.l1 * table[L1, entries[i]]
            floor = block_gauge(self.stage, block, at, size, values, state.groups, floor)
        return floor

    def newton_step(self, coupling: Any, space: Space, state: Any, value: float) -> None:
        pass

    def radius(self, block: int) -> float:
        return 0.0

    def is_entrywise(self) -> bool:
        return False


@helper
def _local_product(table: Array, entries: Array, state: Any, size: int, values: Array) -> None:
    """Write the block's own Hessian times `values[1]` in `values[0]`."""
    for i in range(size):
        values[0, i], values[3, i] = 0.0, np.sqrt(table[DIAGONAL, entries[i]])
    for j in range(size):
        for i in range(size):
            values[0, i] += table[index(state.local + j), entries[i]] * (values[3, j] * values[1, j])
    for i in range(size):
        values[0, i] *= values[3, i]


@helper
def find_entries(blocks: Blocks, places: Array, k: int, block: int) -> tuple[int, int]:
    """List a block's places and entries. Return where it starts in the stage, and its size."""
    start, height = blocks.starts[block], blocks.starts[block + 1] - blocks.starts[block]
    for r in range(height):
        blocks.places[r] = place = places[index(blocks.rows[index(start + r)])]
        for c in range(k):
            blocks.entries[index(r * k + c)] = place * k + c
    return start * k, height * k


@helper
def is_known(blocks: Blocks, places: Array, state: Any, block: int) -> bool:
    return places[index(blocks.rows[index(blocks.starts[block])])] < state.known


@helper
def block_gauge(stage: Any, block: int, at: int, size: int, values: Array, multiple: float, t: float) -> float:
    """The least level from t at which the prox of `values[1]` is zero. `values[2]` has the magnitudes' weights.

    As in `gauge_blocks`, each non-zero prox gives a Newton step towards it from below.
    """
    u, margin = values[0], 1e-15
    while t < np.inf:
        for i in range(size):
            u[i] = shrunk(values[1, i], t * values[2, i])
        block_prox(stage, block, at, size, u, t * multiple)
        product = magnitudes = length = 0.0
        for i in range(size):
            product += u[i] * values[1, i]
            magnitudes += abs(u[i]) * values[2, i]
            length += abs(u[i])
        if length == 0.0:
            break
        ratio = product / (magnitudes + multiple * block_value(stage, block, at, size, u))
        if not ratio > t * (1 + margin):  # only rounding is left
            ratio, margin = t, 4 * margin
        t = ratio * (1 + margin)
    return t
