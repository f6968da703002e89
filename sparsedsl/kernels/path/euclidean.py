"""Newton steps for nested 2-norms, whose Hessian has a closed form."""

from typing import Any

import numpy as np

from ...arrays import Array
from ..jit import helper, routine
from .gap import penalty_value
from .grouped import Blocks, find_entries, is_known
from .image import model_value
from .newton import extend_factor, find_face, gather_face, move_towards, walk
from .space import JOINT, MEMBER, MOVE, TRIAL, WORK, Space


class EuclideanBlocks(Blocks):
    __slots__ = ()

    def radius(self, block: int) -> float:
        spans = self.stage.spans
        return self.stage.scales[block] * self.stage.weights[spans[block, 0]] if spans[block, 3] else 0.0

    def newton_step(self, coupling: Any, space: Space, state: Any, value: float) -> None:
        table, places, hessian, image = space.table, space.places, space.hessian, space.image
        factor, order = space.factor, space.order
        _euclidean_slopes(self, table, places, state)
        find_face(table, image, state, False)
        start = gather_face(table, hessian, factor, order, state)
        _euclidean_curvature(self, table, places, factor, state, start)
        if not extend_factor(table, factor, order, state, start):
            return
        walk(table, factor, order, space.memory, state)
        _stop_at_origin(self, table, places, state)
        for attempt in range(6):  # from the end of the walk, back to its start
            move_towards(table, hessian, image, space.memory, state, 0.6 if 0 < attempt < 5 else 1.0)
            found = model_value(coupling, table, space.frozen, space.implicit, image, state)
            if found + penalty_value(self, table, places, state, TRIAL) <= value:
                break
            state.factor_waste = np.inf


@routine
def _stop_at_origin(blocks: Blocks, table: Array, places: Array, state: Any) -> None:
    """A move that takes a block far through its origin ends there. The face is too large, and its Hessian singular."""
    share, first, entries = 0.5, -1, blocks.entries
    for block in blocks.held:
        if is_known(blocks, places, state, block):
            length = inwards = 0.0
            for i in range(find_entries(blocks, places, state.outputs, block)[1]):
                x = table[TRIAL, entries[i]] * table[JOINT, entries[i]]
                length, inwards = length + x * x, inwards + x * (x - table[MOVE, entries[i]])
            if 0 < length < share * inwards:
                share, first = length / inwards, block
    if first >= 0:
        for e in range(state.known * state.outputs):
            table[MOVE, e] = table[TRIAL, e] + share * (table[MOVE, e] - table[TRIAL, e])
        for i in range(find_entries(blocks, places, state.outputs, first)[1]):
            table[MOVE, entries[i]] *= 1 - table[JOINT, entries[i]]


@helper
def _curvatures(blocks: Blocks, table: Array, state: Any, block: int, size: int) -> Any:
    """For each group, the sums of weight / norm and of weight / norm^3 over it and those above it. Return the block's
    first owner and first group. The sums lie in `values[1]` and `values[2]`, from that group on."""
    tree, values = blocks.stage, blocks.values
    start, stop, at = np.int64(tree.spans[block, 0]), np.int64(tree.spans[block, 1]), np.int64(tree.spans[block, 2])
    count = stop - start
    for g in range(count + 1):
        values[0, g] = 0.0
    for i in range(size):
        values[0, min(tree.owner[at + i] - start, count)] += table[TRIAL, blocks.entries[i]] ** 2
    for g in range(count):
        values[0, min(tree.parent[start + g] - start, count)] += values[0, g]
    values[1, count] = values[2, count] = 0.0
    for g in range(count - 1, -1, -1):
        parent, weight = min(tree.parent[start + g] - start, count), tree.weights[start + g]
        curvature = state.groups * tree.scales[block] * weight / np.sqrt(values[0, g]) if weight > 0 else 0.0
        values[1, g], values[2, g] = (
            values[1, parent] + curvature,
            values[2, parent] + curvature / (values[0, g] + 1e-300),
        )
    return at, start, count


@routine
def _euclidean_slopes(blocks: Blocks, table: Array, places: Array, state: Any) -> None:
    """Write the groups' gradient at TRIAL in WORK, with inf in a group that is zero."""
    for block in blocks.held:
        if is_known(blocks, places, state, block):
            size = find_entries(blocks, places, state.outputs, block)[1]
            at, start, count = _curvatures(blocks, table, state, block, size)
            for i in range(size):
                e, curvature = blocks.entries[i], blocks.values[1, min(blocks.stage.owner[at + i] - start, count)]
                table[WORK, e] = curvature * table[TRIAL, e] if curvature < 1e100 else np.inf


@routine
def _euclidean_curvature(blocks: Blocks, table: Array, places: Array, factor: Array, state: Any, first: int) -> None:
    """Add the groups' Hessian at TRIAL to the factor's columns from `first`."""
    tree, entries = blocks.stage, blocks.entries
    for block in blocks.held:
        if not is_known(blocks, places, state, block):
            continue
        size = find_entries(blocks, places, state.outputs, block)[1]
        at, start, count = _curvatures(blocks, table, state, block, size)
        for i in range(size):
            column = np.int64(table[MEMBER, entries[i]]) - 1
            if column < first:
                continue
            factor[column, column] += blocks.values[1, min(tree.owner[at + i] - start, count)]
            for j in range(size):
                row = np.int64(table[MEMBER, entries[j]]) - 1
                if 0 <= row <= column:
                    one, other = tree.owner[at + i], tree.owner[at + j]
                    while one != other:  # up to the smallest group that holds both; parents come later
                        one, other = tree.parent[min(one, other)], max(one, other)
                    product = table[TRIAL, entries[i]] * table[TRIAL, entries[j]]
                    factor[row, column] -= product * blocks.values[2, min(one - start, count)]
