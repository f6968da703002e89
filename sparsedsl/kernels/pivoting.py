"""An active-set method for a quadratic plus magnitudes and bounds, on a Cholesky factor that it keeps up to date.

An entry is *held* where the penalty has a kink or a bound. The others are `members`, in the order of the factor's
columns, and each moves within the stretch on which its penalty is linear.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

# Added to the diagonal, so that a column in the span of the others gives a long step, which ends by holding one.
_DAMPING = 1e-12


class Entries(NamedTuple):
    l1: Array
    ridge: Array
    lower: Array
    upper: Array


@kernel
def pivot(
    gram: Array,
    factor: Array,
    members: Array,
    size: int,
    x: Array,
    gradient: Array,
    own: Entries,
    slack: float,
    most: int,
) -> tuple[int, int, bool]:
    """Minimise, in at most `most` rounds. Return the number of members, the rounds, and whether x is optimal.

    `factor` is upper triangular, for the first `size` members. `gradient` is the quadratic's, and follows x. A held
    entry stays so while its slope exceeds its weight by less than the share `slack`.
    """
    count, worst = len(x), np.inf
    side, entering, joins = np.zeros(count), np.empty(count, np.int64), 0
    is_member, solved, step = np.zeros(count, np.bool_), np.zeros((1, len(factor))), np.empty(len(factor))
    before = x.copy()
    for place in range(size - 1, -1, -1):
        is_member[members[place]] = True
        if is_held(own, x, members[place]):
            size = remove_member(factor, members, size, place, solved[0], step)
    for j in range(count):
        side[j] = np.sign(x[j])
        if not is_member[j] and not is_held(own, x, j):
            entering[joins] = j
            joins += 1
    for rounds in range(1, most + 1):
        if size + joins > len(factor):
            return size, rounds - 1, False
        size = append_members(gram, factor, members, size, entering[:joins], own)
        for place in range(size):
            j = members[place]
            solved[0, place] = -(gradient[j] + own.ridge[j] * x[j] + side[j] * own.l1[j])
        solve_forwards(factor, size, solved)
        size = walk(factor, members, size, x, side, own, solved[0], step)
        _follow(gram, x, before, gradient, entering)
        last, worst = worst, 0.0
        for place in range(size):
            j = members[place]
            left = abs(gradient[j] + own.ridge[j] * x[j] + side[j] * own.l1[j])
            worst = max(worst, left / np.sqrt(gram[j, j] + own.ridge[j] + 1e-300))
        joins = _choose(gram, x, gradient, own, slack, 4 * worst, side, entering)
        if not joins and (worst > 0.5 * last or _is_stationary(members[:size], x, gradient, side, own, slack)):
            return size, rounds, True
    return size, most, False


@helper
def is_held(own: Entries, x: Array, j: int) -> bool:
    return (x[j] == 0 and own.l1[j] > 0) or x[j] <= own.lower[j] or x[j] >= own.upper[j]


@helper
def _is_stationary(members: Array, x: Array, gradient: Array, side: Array, own: Entries, slack: float) -> bool:
    for j in members:
        if abs(gradient[j] + own.ridge[j] * x[j] + side[j] * own.l1[j]) > slack * own.l1[j] > 0:
            return False
    return True


@helper
def _choose(
    gram: Array, x: Array, gradient: Array, own: Entries, slack: float, noise: float, side: Array, entering: Array
) -> int:
    """List the held entries that want to move, strongest first, less those that an earlier one's move would satisfy."""
    found, strength, moves = 0, np.empty(len(x)), np.empty(len(x))
    for j in range(len(x)):
        if is_held(own, x, j):
            strength[found] = abs(_pull(own, x, j, gradient[j], slack)) / np.sqrt(gram[j, j] + own.ridge[j] + 1e-300)
            entering[found] = j
            found += strength[found] > noise
    joins = 0
    while found > joins:
        best = joins
        for place in range(joins, found):
            best = place if strength[place] > strength[best] else best
        j, slope = entering[best], gradient[entering[best]]
        entering[best], strength[best] = entering[joins], strength[joins]
        for place in range(joins):
            slope += gram[j, entering[place]] * moves[place]
        pull, square = _pull(own, x, j, slope, slack), gram[j, j] + own.ridge[j] + 1e-300
        if abs(pull) > noise * np.sqrt(square) and pull * _pull(own, x, j, gradient[j], slack) > 0:
            entering[joins], moves[joins], side[j] = j, pull / square, np.sign(x[j] if x[j] else pull)
            joins += 1
        else:
            found -= 1
            entering[joins], strength[joins] = entering[found], strength[found]
    return joins


@helper
def _pull(own: Entries, x: Array, j: int, slope: float, slack: float) -> float:
    """Minus the least subgradient, or 0 if that is within the slack."""
    slope, weight = slope + own.ridge[j] * x[j], own.l1[j]
    up, down = -slope - (weight if x[j] >= 0 else -weight), slope - (weight if x[j] <= 0 else -weight)
    if up > slack * weight and x[j] < own.upper[j]:
        return up
    return -down if down > slack * weight and x[j] > own.lower[j] else 0.0


@helper
def append_members(gram: Array, factor: Array, members: Array, size: int, entering: Array, own: Entries) -> int:
    for first in range(0, len(entering), 16):  # a few at a time stay in the cache
        joining, known = entering[first : first + 16], size
        columns = np.empty((len(joining), size + len(joining)))
        for c in range(len(joining)):
            for place in range(known):
                columns[c, place] = gram[joining[c], members[place]]
        solve_forwards(factor, known, columns)
        for c in range(len(joining)):
            j, column = joining[c], columns[c]
            for earlier in range(c):
                at = known + earlier
                column[at] = (gram[j, joining[earlier]] - dot(columns[earlier, :at], column)) / factor[at, at]
            square = gram[j, j] + own.ridge[j]
            column[size] = np.sqrt(max(square - dot(column[:size], column), 0.0) + _DAMPING * square + 1e-300)
            for place in range(size + 1):
                factor[place, size] = column[place]
            members[size] = j
            size += 1
    return size


@helper
def walk(
    factor: Array, members: Array, size: int, x: Array, side: Array, own: Entries, solved: Array, step: Array
) -> int:
    """Newton's step, from its forward solve. A member that meets the end of its stretch is held, and the step turns."""
    while True:
        fraction, blocker, wall = 1.0, -1, 0.0
        for place in range(size - 1, -1, -1):
            known = dot(factor[place, place + 1 : size], step[place + 1 :])
            j, move = members[place], (solved[place] - known) / factor[place, place]
            step[place], end = move, own.upper[j] if move > 0 else own.lower[j]
            if own.l1[j] > 0 and side[j] * move < 0:
                end = min(end, 0.0) if move > 0 else max(end, 0.0)
            if abs(end - x[j]) < fraction * abs(move):
                fraction, blocker, wall = abs((end - x[j]) / move), place, end
                if fraction == 0:
                    break
        for place in range(size if fraction > 0 else 0):
            j = members[place]
            moved = min(max(x[j] + fraction * step[place], own.lower[j]), own.upper[j])
            x[j] = 0.0 if own.l1[j] > 0 and moved * side[j] < 0 else moved
            solved[place] *= 1 - fraction
        if blocker < 0:
            return size
        x[members[blocker]] = wall
        size = remove_member(factor, members, size, blocker, solved, step)


@helper
def remove_member(factor: Array, members: Array, size: int, place: int, solved: Array, spare: Array) -> int:
    """Drop a column, and restore the triangle by plane rotations, which `solved` follows."""
    size -= 1
    for row in range(place):
        own = factor[row, place : size + 1]
        for i in range(size - place):
            own[i] = own[i + 1]
    for i in range(place, size):
        spare[i] = factor[place, i + 1]
    for row in range(place, size):
        carried, below, own = spare[row:size], factor[row + 1, row + 1 :], factor[row, row:]
        length = np.sqrt(carried[0] ** 2 + below[0] ** 2)
        cosine, sine = carried[0] / length, below[0] / length
        for i in range(len(carried)):
            a, b = carried[i], below[i]
            own[i], carried[i] = cosine * a + sine * b, cosine * b - sine * a
        a, b = solved[row], solved[row + 1]
        solved[row], solved[row + 1], members[row] = cosine * a + sine * b, cosine * b - sine * a, members[row + 1]
    return size


@helper
def solve_forwards(factor: Array, size: int, rights: Array) -> None:
    """For each row of `rights`, in place. Four rows of the factor at a time save loads and stores."""
    for top in range(0, size, 4):
        stop = min(top + 4, size)
        for c in range(len(rights)):
            right = rights[c]
            for row in range(top, stop):
                right[row] /= factor[row, row]
                for column in range(row + 1, stop):
                    right[column] -= right[row] * factor[row, column]
            if stop < size:
                a, b, c2, d = -right[top], -right[top + 1], -right[top + 2], -right[top + 3]
                add_four(right[stop:size], factor, stop, top, top + 1, top + 2, top + 3, a, b, c2, d)


@helper
def _follow(gram: Array, x: Array, before: Array, gradient: Array, moved: Array) -> None:
    """Bring the gradient, and `before`, up to x."""
    count = 0
    for j in range(len(x)):
        if x[j] != before[j]:
            moved[count], before[j] = j, x[j] - before[j]
            count += 1
    for first in range(0, count, 4):
        i, j, k, m = (
            moved[first],
            moved[min(first + 1, count - 1)],
            moved[min(first + 2, count - 1)],
            moved[min(first + 3, count - 1)],
        )
        add_four(
            gradient, gram, 0, i, j, k, m, before[i], before[j] * (j > i), before[k] * (k > j), before[m] * (m > k)
        )
    for j in range(len(x)):
        before[j] = x[j]


@helper
def add_four(
    out: Array, matrix: Array, start: int, i: int, j: int, k: int, m: int, a: float, b: float, c: float, d: float
) -> None:
    first, second, third, fourth = matrix[i, start:], matrix[j, start:], matrix[k, start:], matrix[m, start:]
    for place in range(len(out)):
        out[place] += a * first[place] + b * second[place] + c * third[place] + d * fourth[place]


@helper
def dot(a: Array, b: Array) -> float:
    """Over the length of a."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
