"""What the loop asks of a kind of penalty. Magnitudes, squares and bounds lie in the table; a kind adds the groups."""

from typing import Any

from ...arrays import Array
from ..blocks import index
from ..jit import dispatched, helper
from .columns import swap_columns
from .space import ALWAYS, BASE, GRADIENT, L1, LOWER, POINT, UPPER, Space


@dispatched
def admit(self: Any, columns: Any, space: Space, state: Any, nearly: float) -> Any:
    """Make known the blocks that are not zero, and those that would violate the KKT conditions under `nearly` times the
    penalty. Return how many known rows are such."""


@dispatched
def prepare(self: Any, columns: Any, coupling: Any, space: Space, state: Any) -> Any:
    """List the known blocks for sweeps, and return their count."""


@dispatched
def sweep(self: Any, columns: Any, coupling: Any, space: Space, state: Any, count: int) -> Any:
    """Take a proximal step on each listed block of TRIAL. Return the squared length of the moves in the steps' metric,
    and how many blocks stay listed: those that are not zero."""


@dispatched
def group_value(self: Any, table: Array, places: Array, state: Any, row: int) -> Any:
    """Of a row of the table, without the multiple."""


@dispatched
def group_gauge(self: Any, table: Array, places: Array, state: Any, floor: float) -> Any:
    """The dual norm of the grouped entries of WORK, or `floor` if that is more."""


@dispatched
def newton_step(self: Any, coupling: Any, space: Space, state: Any, value: float) -> None:
    """Move TRIAL on its face, to where the model is at most `value`."""


@dispatched
def radius(self: Any, block: int) -> Any:
    """Of a Euclidean ball within the block's dual ball; 0 if none is known."""


@dispatched
def is_entrywise(self: Any) -> Any:
    """Whether each entry is a block."""


@helper
def shrunk(v: float, threshold: float) -> float:
    return v - min(max(v, -threshold), threshold)


@helper
def make_known(columns: Any, table: Array, rows: Array, places: Array, state: Any, place: int) -> None:
    k, other = state.outputs, state.known
    state.known += 1
    if place != other:
        swap_columns(columns, place, other)
        rows[place], rows[other] = rows[other], rows[place]
        places[rows[place]], places[rows[other]] = place, other
        for row in range(len(table)):
            for c in range(k):
                here, there = index(place * k + c), index(other * k + c)
                table[row, here], table[row, there] = table[row, there], table[row, here]


@helper
def enlist(order: Array, count: int, block: int, state: Any) -> int:
    """Put a block at a random place in the list, since correlated neighbours make a fixed order slow."""
    state.seed = (state.seed * 1103515245 + 12345) & 0x7FFFFFFF
    other = (state.seed * (count + 1)) >> 31
    order[0, count] = order[0, other]
    order[0, other] = block
    return count + 1


@helper
def unit_step(table: Array, e: Any, threshold: float) -> float:
    """Where a unit step would take an entry that is zero."""
    return min(max(shrunk(-table[GRADIENT, e], threshold * table[L1, e]), table[LOWER, e]), table[UPPER, e])


@helper
def is_in_use(table: Array, e: Any) -> bool:
    return (table[BASE, e] != 0.0) | (table[POINT, e] != 0.0) | (table[ALWAYS, e] != 0.0)
