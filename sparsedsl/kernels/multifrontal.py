"""The Cholesky factor of B' B for a sparse B, by dense fronts (Duff and Reid 1983).

A front holds its own columns first, and then the later ones that they reach. It gathers its rows of B and what its
children have left, eliminates its own columns, and leaves the rest on a stack. Squares are lower halves, by columns.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blas import LOWER_HALF, PLAIN, RIGHT, TRANSPOSED, fortran
from .blocks import index
from .jit import kernel

# In multiply-adds: a front by itself, and handing on one entry where BLAS does the arithmetic, from this size on.
_FRONT_COST, _COPY_COST, _LEAST_FAST = 60, 10, 12
_LEAST_BLAS = 2500  # multiply-adds
_PANEL = 128  # rows of B


class Fronts(NamedTuple):
    """In postorder. Each of the first four says where a front's part starts, and ends with the total."""

    own: Array  # of the ordered columns
    tops: Array  # of `members`
    row_tops: Array  # of `rows`
    panels: Array  # of the factor
    children: Array  # how many each has
    rows: Array
    members: Array
    relative: Array  # beside `members`: the place in the parent's front
    local: Array  # beside B's entries: the place in their row's front


@kernel
def arrange(parents: Array, own: Array, others: Array, ranks: Array) -> int:
    """Merge fronts into parents that are hardly larger, and give each the rank of its merged front in postorder.

    A parent comes after its children, and the last front is the root. Return how many are left.
    """
    count, work = len(parents), np.zeros((3, len(parents)), np.int64)
    is_merged, below, ends = work[0], work[1], work[2]
    for front in range(count - 1):
        parent = parents[front]
        reach, wider = others[front], own[parent] + others[parent]
        wasted = own[front] * ((own[front] + wider) ** 2 - (own[front] + reach) ** 2)
        if parent < count - 1 and wasted <= _FRONT_COST + reach * reach * (_COPY_COST if reach >= _LEAST_FAST else 1):
            is_merged[front], own[parent] = 1, own[parent] + own[front]
        below[parent] += below[front] + 1 - is_merged[front]
    ranks[count - 1] = ends[count - 1] = below[count - 1]
    for front in range(count - 2, -1, -1):
        parent = parents[front]
        ranks[front] = ranks[parent] if is_merged[front] else ends[parent] - 1
        ends[front] = ends[parent] - 1 + is_merged[front]
        ends[parent] -= below[front] + 1 - is_merged[front]
    return below[count - 1] + 1


@kernel
def lay_out(self: Fronts, starts: Array, columns: Array) -> int:
    """Fill in all but `own`, `row_tops`, `children` and `rows`. Return the room that the stack needs."""
    own, tops, row_tops, panels, children, rows, members, relative, local = self
    places, waiting = np.full(own[-1], -1, np.int64), np.empty(len(children), np.int64)
    height = held = most = 0
    for front in range(len(children)):
        top, end, count = tops[front], tops[front], own[front + 1] - own[front]
        for column in range(own[front], own[front + 1]):
            members[end], places[column], end = column, end, end + 1
        for is_child in range(2):
            for item in range(children[front] if is_child else row_tops[front + 1] - row_tops[front]):
                source = waiting[height - 1 - item] if is_child else rows[row_tops[front] + item]
                first = tops[source] + own[source + 1] - own[source] if is_child else starts[source]
                for at in range(first, tops[source + 1] if is_child else starts[source + 1]):
                    column = members[at] if is_child else columns[at]
                    if places[column] < top:
                        members[end], places[column], end = column, end, end + 1
        gap = 1
        while 9 * gap < end - top - count:
            gap = 3 * gap + 1
        while gap:  # Shell's sort
            for at in range(top + count + gap, end):
                column, to = members[at], at
                while to - gap >= top + count and members[to - gap] > column:
                    members[to], to = members[to - gap], to - gap
                members[to] = column
            gap //= 3
        for at in range(top + count, end):
            places[members[at]] = at
        for item in range(row_tops[front], row_tops[front + 1]):
            for at in range(starts[rows[item]], starts[rows[item] + 1]):
                local[at] = places[columns[at]] - top
        for _ in range(children[front]):
            height, child = height - 1, waiting[height - 1]
            first = tops[child] + own[child + 1] - own[child]
            for at in range(first, tops[child + 1]):
                relative[at] = places[members[at]] - top
            held -= (tops[child + 1] - first) ** 2
        waiting[height], height, held = front, height + 1, held + (end - top - count) ** 2
        tops[front + 1], panels[front + 1], most = end, panels[front] + count * (end - top), max(most, held)
    return most


@kernel
def factor_fronts(
    self: Fronts, starts: Array, values: Array, ridge: Array, damping: float, factor: Array, square: Array, stack: Array
) -> bool:
    """Of B' B, with a share more of its diagonal, plus a ridge in the columns' order.

    Return whether it is positive definite. `square` has room for the largest front, and `_PANEL` more columns.
    """
    own, tops, row_tops, panels, children, rows, _, relative, local = self
    waiting, height, held = np.empty(len(children), np.int64), 0, 0
    for front in range(len(children)):
        size, count = tops[front + 1] - tops[front], own[front + 1] - own[front]
        rest, area = size - count, size * size
        for j in range(size):
            for i in range(j * size + j, j * size + size):
                square[index(i)] = 0.0
        gathered = 0
        for item in range(row_tops[front], row_tops[front + 1]):
            first, stop = starts[rows[item]], starts[rows[item] + 1]
            if stop - first >= 8 and 6 * (stop - first) >= size:
                for i in range(area + gathered * size, area + (gathered + 1) * size):
                    square[index(i)] = 0.0
                for at in range(first, stop):
                    square[index(area + gathered * size + local[index(at)])] = values[index(at)]
                gathered += 1
            else:
                for one in range(first, stop):
                    j, value = local[index(one)], values[index(one)]
                    for other in range(first, one + 1):
                        i = local[index(other)]
                        square[index(min(i, j) * size + max(i, j))] += value * values[index(other)]
            if gathered == _PANEL or (gathered and item == row_tops[front + 1] - 1):
                fortran("dsyrk", (LOWER_HALF, PLAIN, size, gathered, 1.0, (square, area), size, 1.0, (square, 0), size))
                gathered = 0
        for j in range(size):
            square[index(j * size + j)] *= 1 + damping
        for _ in range(children[front]):
            height, child = height - 1, waiting[height - 1]
            first = tops[child] + own[child + 1] - own[child]
            left = tops[child + 1] - first
            held -= left * left
            for j in range(left):
                to = relative[index(first + j)] * size
                for i in range(j, left):
                    square[index(to + relative[index(first + i)])] += stack[index(held + j * left + i)]
        for j in range(count):
            square[index(j * size + j)] += ridge[index(own[front] + j)]
        if count * area >= 2 * _LEAST_BLAS and count > 1:
            if fortran("dpotrf", (LOWER_HALF, count, (square, 0), size)):
                return False
            if rest:
                below, corner = (square, count), (square, count * size + count)
                fortran(
                    "dtrsm", (RIGHT, LOWER_HALF, TRANSPOSED, PLAIN, rest, count, 1.0, (square, 0), size, below, size)
                )
                fortran("dsyrk", (LOWER_HALF, PLAIN, rest, count, -1.0, below, size, 1.0, corner, size))
        else:
            for j in range(count):
                if not square[index(j * size + j)] > 0:
                    return False
                inverse = 1 / np.sqrt(square[index(j * size + j)])
                for i in range(j * size + j, j * size + size):
                    square[index(i)] *= inverse
                for later in range(j + 1, size):
                    value, step = square[index(j * size + later)], (later - j) * size
                    for i in range(j * size + later, j * size + size):
                        square[index(i + step)] -= value * square[index(i)]
        for j in range(count):
            for i in range(j * size + j + 1, j * size + size):
                factor[index(panels[front] + i)] = square[index(i)]
            factor[index(panels[front] + j * size + j)] = 1 / square[index(j * size + j)]
        for j in range(rest):
            for i in range(j, rest):
                stack[index(held + j * rest + i)] = square[index((count + j) * size + count + i)]
        waiting[height], height, held = front, height + 1, held + rest * rest
    return True


@kernel
def solve_fronts(self: Fronts, factor: Array, x: Array, work: Array) -> None:
    """Multiply in place by the inverse of the whole matrix."""
    own, tops, _, panels, children, _, members, _, _ = self
    for front in range(len(children)):
        top, size = tops[front], tops[front + 1] - tops[front]
        for i in range(size):
            work[i] = x[index(members[index(top + i)])]
        for j in range(own[front + 1] - own[front]):
            at = panels[front] + j * size
            work[j] = known = work[j] * factor[index(at + j)]
            for i in range(j + 1, size):
                work[index(i)] -= known * factor[index(at + i)]
        for i in range(size):
            x[index(members[index(top + i)])] = work[i]
    for front in range(len(children) - 1, -1, -1):
        top, size = tops[front], tops[front + 1] - tops[front]
        for i in range(size):
            work[i] = x[index(members[index(top + i)])]
        for j in range(own[front + 1] - own[front] - 1, -1, -1):
            at, total = panels[front] + j * size, work[index(j)]
            for i in range(j + 1, size):
                total -= work[index(i)] * factor[index(at + i)]
            work[index(j)] = x[index(own[front] + j)] = total * factor[index(at + j)]


@kernel
def divide_fronts(self: Fronts, factor: Array, matrix: Array, is_whole: bool) -> None:
    """Multiply in place by the inverse of the lower factor, and if `is_whole` then by that of its transpose."""
    own, tops, _, panels, children, _, members, _, _ = self
    for front in range(len(children)):
        top, size = tops[front], tops[front + 1] - tops[front]
        for j in range(own[front + 1] - own[front]):
            at, row = panels[front] + j * size, index(own[front] + j)
            for c in range(matrix.shape[1]):
                matrix[row, c] *= factor[index(at + j)]
            for i in range(j + 1, size):
                other, value = index(members[index(top + i)]), factor[index(at + i)]
                for c in range(matrix.shape[1] if value else 0):
                    matrix[other, c] -= value * matrix[row, c]
    for front in range(len(children) - 1 if is_whole else -1, -1, -1):
        top, size = tops[front], tops[front + 1] - tops[front]
        for j in range(own[front + 1] - own[front] - 1, -1, -1):
            at, row = panels[front] + j * size, index(own[front] + j)
            for i in range(j + 1, size):
                other, value = index(members[index(top + i)]), factor[index(at + i)]
                for c in range(matrix.shape[1] if value else 0):
                    matrix[row, c] -= value * matrix[other, c]
            for c in range(matrix.shape[1]):
                matrix[row, c] *= factor[index(at + j)]
