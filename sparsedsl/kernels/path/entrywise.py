"""A penalty with no groups: coordinate descent, and active-set steps."""

from typing import Any, NamedTuple

from ...arrays import Array
from ..blocks import index
from .image import shift, slope_change
from .newton import extend_factor, gather_face, move_towards, walk
from .penalties import enlist, is_in_use, make_known, shrunk, unit_step
from .space import DIAGONAL, GRADIENT, L1, LOWER, RIDGE, TRIAL, UPPER, Space


class Entrywise(NamedTuple):
    unused: int = 0

    def admit(self, columns: Any, space: Space, state: Any, nearly: float) -> int:
        table, rows, places = space.table, space.rows, space.places
        k, threshold, count = state.outputs, nearly * state.l1, 0
        for place in range(state.held):
            at, is_wanted = index(place), False
            if k == 1 and abs(table[GRADIENT, at]) <= threshold * table[L1, at] and not is_in_use(table, at):
                continue  # the usual case, without a loop's overhead
            for c in range(k):
                e = index(place * k + c)
                is_wanted |= is_in_use(table, e) | (unit_step(table, e, threshold) != 0.0)
            count += is_wanted
            if is_wanted and place >= state.known:
                make_known(columns, table, rows, places, state, place)
        return count

    def prepare(self, columns: Any, coupling: Any, space: Space, state: Any) -> int:
        table, count = space.table, 0
        for e in range(state.known * state.outputs):
            if is_in_use(table, e) | (unit_step(table, e, state.nearly**8 * state.l1) != 0.0):
                count = enlist(space.order, count, e, state)
        return count

    def sweep(self, columns: Any, coupling: Any, space: Space, state: Any, count: int) -> tuple[float, int]:
        table, implicit, hessian, image, order = space.table, space.implicit, space.hessian, space.image, space.order
        k, moved, kept = state.outputs, 0.0, 0
        for number in range(count):
            e = order[0, number]
            place, at = e if k == 1 else e // k, index(e)
            slope = table[GRADIENT, at] + slope_change(columns, coupling, implicit, image, state, place, e - place * k)
            old, l1, curvature = (
                table[TRIAL, at],
                state.l1 * table[L1, at],
                table[DIAGONAL, at] + state.ridge * table[RIDGE, at],
            )
            new = min(
                max(shrunk(table[DIAGONAL, at] * old - slope, l1) / curvature, table[LOWER, at]), table[UPPER, at]
            )
            if new != old:
                table[TRIAL, at] = new
                moved += curvature * (new - old) ** 2
                shift(columns, coupling, implicit, hessian, image, state, place, e - place * k, new - old)
            order[0, kept] = e
            kept += (new != 0.0) | (abs(slope) > state.nearly * l1)
        return moved, kept

    def newton_step(self, coupling: Any, space: Space, state: Any, value: float) -> None:
        """`find_face` has been called. The walk is exact, and needs no search."""
        table, factor, order = space.table, space.factor, space.order
        if extend_factor(table, factor, order, state, gather_face(table, space.hessian, factor, order, state)):
            walk(table, factor, order, space.memory, state)
            move_towards(table, space.hessian, space.image, space.memory, state, 1.0)

    def group_value(self, table: Array, places: Array, state: Any, row: int) -> float:
        return 0.0

    def group_gauge(self, table: Array, places: Array, state: Any, floor: float) -> float:
        return floor

    def is_entrywise(self) -> bool:
        return True
