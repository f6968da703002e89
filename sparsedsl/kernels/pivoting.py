"""An active-set method for a quadratic plus magnitudes and bounds, on a Cholesky factor that it keeps up to date.

An entry is *held* where the penalty has a kink or a bound. The others are `members`, in the order of the factor's
columns, and each moves within the stretch on which its penalty is linear.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import helper

# Added to the diagonal, so that a column in the span of the others gives a long step, which ends by holding one.
_DAMPING = 1e-12


class Entries(NamedTuple):
    l1: Array
    ridge: Array
    lower: Array
    upper: Array


@helper
def is_held(own: Entries, x: Array, j: int) -> bool:
    return (x[j] == 0 and own.l1[j] > 0) or x[j] <= own.lower[j] or x[j] >= own.upper[j]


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
