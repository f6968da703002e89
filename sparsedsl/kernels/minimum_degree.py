"""An order of elimination for B' B, by approximate minimum degree (Amestoy, Davis and Duff 1996).

B' B is never formed. Each row of B is an *element*, a clique of columns. Eliminating a column joins its elements into a
new one, its *front*. Columns with the same elements are merged, and eliminated together.
"""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

_NEXT, _PREVIOUS, _DEGREE = range(3)


@helper
def _link(links: Array, heads: Array, column: int, degree: int) -> None:
    links[column, _NEXT], links[column, _PREVIOUS], links[column, _DEGREE] = heads[degree], -1, degree
    if heads[degree] >= 0:
        links[heads[degree], _PREVIOUS] = column
    heads[degree] = column


@helper
def _unlink(links: Array, heads: Array, column: int) -> None:
    after, before = links[column, _NEXT], links[column, _PREVIOUS]
    if after >= 0:
        links[after, _PREVIOUS] = before
    if before >= 0:
        links[before, _NEXT] = after
    else:
        heads[links[column, _DEGREE]] = after


@kernel
def eliminate(starts: Array, columns: Array, tops: Array, lists: Array, weights: Array, most: float, out: Array) -> int:
    """Return the number of fronts, or -1 past `most` entries in the factor.

    `tops` and `lists` are the pattern by columns, and `weights` is 1 but for columns that are left to the last. Both
    are overwritten. `out` starts as -1, and has a column for each row of B and then each front. Its rows become: the
    front that absorbs an element; each column's front; and each front's counts of own and of other columns.
    """
    height, width = len(starts) - 1, len(weights)
    absorber, front_of, own, others = out[0], out[1], out[2], out[3]
    work = np.zeros((6, height + width), np.int64)
    first, length, size, outside, seen, compared = work[0], work[1], work[2], work[3], work[4], work[5]
    table = np.full((7, width + 1), -1, np.int64)
    counts, marks, merged, heads, buckets, chained, keys = (
        table[0],
        table[1],
        table[2],
        table[3],
        table[4],
        table[5],
        table[6],
    )
    links, pool = np.zeros((width, 3), np.int64), np.empty(2 * len(columns) + 2 * width, np.int64)
    used = left = least = fronts = comparisons = 0
    for element in range(height):
        first[element] = used
        for at in range(starts[element], starts[element + 1]):
            if weights[columns[at]]:
                pool[used], used = columns[at], used + 1
        length[element] = size[element] = used - first[element]
    for column in range(width - 1, -1, -1):
        counts[column], degree = tops[column + 1] - tops[column], 0
        if weights[column]:
            for at in range(tops[column], tops[column + 1]):
                degree += size[lists[at]] - 1
            _link(links, heads, column, min(degree, width))
            left += 1
    while left:
        while heads[least] < 0:
            least += 1
        pivot, new, stamp = heads[least], height + fronts, fronts + 1
        _unlink(links, heads, pivot)
        if used + left > len(pool):
            pool, old = np.empty(2 * len(pool), np.int64), pool
            for at in range(used):
                pool[at] = old[at]
        taken, weights[pivot], front_of[pivot], first[new], total = weights[pivot], 0, fronts, used, 0
        for at in range(tops[pivot], tops[pivot] + counts[pivot]):
            element = lists[at]
            if absorber[element] < 0:
                absorber[element] = fronts
                for place in range(first[element], first[element] + length[element]):
                    column = pool[place]
                    if weights[column] and marks[column] != stamp:
                        marks[column], pool[used], used, total = stamp, column, used + 1, total + weights[column]
                        _unlink(links, heads, column)
        for place in range(first[new], used):  # how much of each element lies outside the front
            column = pool[place]
            for at in range(tops[column], tops[column] + counts[column]):
                element = lists[at]
                outside[element] = (outside[element] if seen[element] == stamp else size[element]) - weights[column]
                seen[element] = stamp
        for place in range(first[new], used):
            column, kept, beyond, key = pool[place], tops[pool[place]], 0, 0
            for at in range(tops[column], tops[column] + counts[column]):
                element = lists[at]
                if absorber[element] < 0 and outside[element]:
                    lists[kept], kept, beyond, key = element, kept + 1, beyond + outside[element], key + element
                elif absorber[element] < 0:
                    absorber[element] = fronts
            if kept == tops[column]:
                front_of[column], taken, total, weights[column] = (
                    fronts,
                    taken + weights[column],
                    total - weights[column],
                    0,
                )
                continue
            lists[kept], counts[column], keys[column] = new, kept + 1 - tops[column], key % width
            links[column, _DEGREE] = min(links[column, _DEGREE], beyond)
            chained[column], buckets[key % width] = buckets[key % width], column
        for place in range(first[new], used):
            column = buckets[keys[pool[place]]] if weights[pool[place]] else -1
            if column >= 0:
                buckets[keys[column]] = -1
            while column >= 0 and chained[column] >= 0:
                other, comparisons = chained[column] if weights[column] else -1, comparisons + 1
                for at in range(tops[column], tops[column] + counts[column] * (other >= 0)):
                    compared[lists[at]] = comparisons
                while other >= 0:
                    is_same = weights[other] > 0 and counts[other] == counts[column]
                    for at in range(tops[other], tops[other] + counts[other] * is_same):
                        is_same &= compared[lists[at]] == comparisons
                    if is_same:
                        weights[column], weights[other], merged[other] = weights[column] + weights[other], 0, column
                    other = chained[other]
                column = chained[column]
        left, stop, used = left - taken, used, first[new]
        for place in range(first[new], stop):
            column = pool[place]
            if weights[column]:
                degree = min(links[column, _DEGREE] + total, left) - weights[column]
                _link(links, heads, column, degree)
                pool[used], used, least = column, used + 1, min(least, degree)
        length[new], size[new], own[fronts], others[fronts] = used - first[new], total, taken, total
        fronts, most = fronts + 1, most - taken * (total + taken / 2)
        if most < 0:
            return -1
    for column in range(width):
        leader = column
        while merged[leader] >= 0:
            leader = merged[leader]
        front_of[column] = front_of[leader]
    return fronts
