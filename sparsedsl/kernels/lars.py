"""Least angle regression with the lasso modification, on a Gram matrix and an updated Cholesky factor.

At the level t the penalty is t times the weighted magnitudes. The `members` move in a straight line as t falls, and
each one's correlation, which is minus the smooth part's gradient, stays at its `side` times t times its weight.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper, kernel
from .pivoting import Entries, add_four, dot, remove_member, solve_forwards

_DEPENDENT = 1e-13  # the squared sine of the angle to the members' span, below which a column lies in it
_TIED = 1e-13  # a share of the level
_MERGED = 1e-11  # knots that only rounding has parted


class Factor(NamedTuple):
    """`upper` is the Cholesky factor of the first `size[0]` members' Gram matrix.

    A member that is zero stays one if it has a sign in `signs`, as it does when it has just joined.
    """

    upper: Array
    members: Array
    signs: Array
    size: Array


@kernel
def follow_path(
    gram: Array,
    factor: Factor,
    own: Entries,
    x: Array,
    correlation: Array,
    level: float,
    target: float,
    noise: float,
    levels: Array,
    points: Array,
) -> tuple[int, int]:
    """From `level`, or from the top if that is infinite, take one step for each row of `points` or until `target`.

    The first row is the start, corrected so that the members' correlations are exact. Each is known to within `noise`
    times its column's length. Return the rows written and the steps taken, some of which may have had no length.
    """
    (upper, members, signs, _), count = factor, len(x)
    side, turn, barred = np.sign(x), np.empty(count), np.zeros(count, np.bool_)
    solved, direction, column = np.zeros((1, len(upper))), np.empty(len(upper)), np.empty((1, len(upper)))
    size = _match(gram, factor, own, x, side, barred, column, direction)
    for place in range(size):
        j = members[place]
        solved[0, place] = correlation[j] - (side[j] * level * own.l1[j] if own.l1[j] else 0.0)
    solve_forwards(upper, size, solved)
    _directions(gram, upper, members, size, solved[0], direction, turn)
    _move(members, size, 1.0, direction, turn, own, side, x, correlation)
    steps = -1 if level == np.inf else 0  # the first entry to join does so at the start
    if level == np.inf:
        level = target
        for j in range(count):
            if own.l1[j] > 0 and (own.upper[j] if correlation[j] > 0 else own.lower[j]) != 0:
                level = max(level, abs(correlation[j]) / own.l1[j])
    for place in range(size):
        solved[0, place] = side[members[place]] * own.l1[members[place]]
    solve_forwards(upper, size, solved)
    floors = np.empty(count)
    for j in range(count):
        floors[j] = noise * np.sqrt(gram[j, j])
    written = _write(0, level, x, levels, points)
    while level > target and max(steps + 1, written) < len(levels):
        _directions(gram, upper, members, size, solved[0], direction, turn)
        while True:
            fall, j, place = _next_event(
                members, size, direction, turn, own, side, barred, floors, x, correlation, level, target
            )
            if j < 0 or place >= 0 or _try_append(gram, upper, members, size, j, own, column):
                break
            barred[j] = True  # its correlation is a fixed multiple of the level, so it crosses no limit
        _move(members, size, fall, direction, turn, own, side, x, correlation)
        level, steps = level - fall if j >= 0 else target, steps + 1
        if place >= 0:
            x[j] = side[j] = 0.0
            size = remove_member(upper, members, size, place, solved[0], direction)
            barred[:] = False
        elif j >= 0:
            side[j] = 1.0 if correlation[j] - (level - target) * turn[j] > 0 else -1.0
            solved[0, size] = (side[j] * own.l1[j] - dot(column[0, :size], solved[0])) / upper[size, size]
            size += 1
        written = _write(written - (fall <= _MERGED * level), level, x, levels, points)
    for place in range(size):
        signs[place] = side[members[place]]
    factor.size[0] = size
    return written, steps


@helper
def _write(row: int, level: float, x: Array, levels: Array, points: Array) -> int:
    levels[row] = level
    for j in range(len(x)):
        points[row, j] = x[j]
    return row + 1


@helper
def _match(
    gram: Array, factor: Factor, own: Entries, x: Array, side: Array, flags: Array, column: Array, spare: Array
) -> int:
    """Make the members those entries that are free or not zero. `flags` is all False, and is left so."""
    upper, members, size = factor.upper, factor.members, factor.size[0]
    for place in range(size - 1, -1, -1):
        j = members[place]
        flags[j] = True
        side[j] = side[j] if x[j] else factor.signs[place]
        if side[j] == 0 and own.l1[j] > 0:
            column[0, :size] = 0.0
            size = remove_member(upper, members, size, place, column[0], spare)
    for j in range(len(x)):
        if not flags[j] and (x[j] != 0 or (own.l1[j] == 0 and own.lower[j] < own.upper[j])):
            size += _try_append(gram, upper, members, size, j, own, column)
        flags[j] = False
    return size


@helper
def _try_append(gram: Array, upper: Array, members: Array, size: int, j: int, own: Entries, column: Array) -> bool:
    for place in range(size):
        column[0, place] = gram[j, members[place]]
    solve_forwards(upper, size, column)
    square = gram[j, j] + own.ridge[j]
    left = square - dot(column[0, :size], column[0])
    if not left > _DEPENDENT * square:
        return False
    for place in range(size):
        upper[place, size] = column[0, place]
    upper[size, size], members[size] = np.sqrt(left), j
    return True


@helper
def _directions(gram: Array, upper: Array, members: Array, size: int, solved: Array, d: Array, turn: Array) -> None:
    """From its forward solve, the members' direction `d`, and how fast the correlations fall along it."""
    for place in range(size - 1, -1, -1):
        d[place] = (solved[place] - dot(upper[place, place + 1 : size], d[place + 1 :])) / upper[place, place]
    turn[:] = 0.0
    for a in range(0, size, 4):
        b, c, e = min(a + 1, size - 1), min(a + 2, size - 1), min(a + 3, size - 1)
        u, v, w = d[b] * (b > a), d[c] * (c > b), d[e] * (e > c)
        add_four(turn, gram, 0, members[a], members[b], members[c], members[e], d[a], u, v, w)


@helper
def _move(
    members: Array, size: int, length: float, d: Array, turn: Array, own: Entries, side: Array, x: Array, c: Array
) -> None:
    """`c` has the correlations."""
    for j in range(len(x)):
        c[j] -= length * turn[j]
    for place in range(size):
        j, change = members[place], length * d[place]
        c[j] -= own.ridge[j] * change
        has_vanished = own.l1[j] > 0 and side[j] * (x[j] + change) <= _TIED * abs(x[j])
        x[j] = 0.0 if has_vanished else x[j] + change


@helper
def _next_event(
    members: Array,
    size: int,
    d: Array,
    turn: Array,
    own: Entries,
    side: Array,
    barred: Array,
    floors: Array,
    x: Array,
    correlation: Array,
    level: float,
    target: float,
) -> tuple[float, int, int]:
    """How far the level falls until an entry joins or leaves, that entry or -1, and its place if it leaves.

    Among ties the first entry wins, which is Murty's rule against cycling.
    """
    whole, tied = level - target, _TIED * level
    fall, chosen, leaving = whole, -1, -1
    for j in range(len(x)):
        at_target, weight = correlation[j] - whole * turn[j], own.l1[j]
        if abs(at_target) > target * weight + floors[j] and side[j] == 0 and weight > 0 and not barred[j]:
            sign = 1.0 if at_target > 0 else -1.0
            slack = max(level * weight - sign * correlation[j], 0.0)
            own_fall = whole * slack / (slack + abs(at_target) - target * weight)
            own_fall = 0.0 if own_fall <= tied else own_fall
            if own_fall < fall and (own.upper[j] if sign > 0 else own.lower[j]) != 0:
                fall, chosen = own_fall, j
    for place in range(size):
        j = members[place]
        if own.l1[j] > 0 and side[j] * d[place] < 0:
            own_fall = abs(x[j] / d[place])
            own_fall = 0.0 if own_fall <= tied else own_fall
            if own_fall < fall or (own_fall == fall and j < chosen):
                fall, chosen, leaving = own_fall, j, place
    return fall, chosen, leaving
