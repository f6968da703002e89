"""B' B for a sparse B whose rows are sorted, and the size of its Cholesky factor."""

from ..arrays import Array
from .blocks import index
from .jit import kernel


@kernel
def add_to_dense(starts: Array, columns: Array, values: Array, out: Array) -> None:
    """To the lower half."""
    for row in range(len(starts) - 1):
        for one in range(starts[row], starts[row + 1]):
            j, value = index(columns[index(one)]), values[index(one)]
            for other in range(starts[row], one + 1):
                out[j, index(columns[index(other)])] += value * values[index(other)]


@kernel
def add_to_sparse(starts: Array, columns: Array, values: Array, out_starts: Array, places: Array, out: Array) -> None:
    """To the lower half, by sorted rows that have a place for each product."""
    for row in range(len(starts) - 1):
        for one in range(starts[row], starts[row + 1]):
            at, end = out_starts[columns[one]], out_starts[columns[one] + 1]
            for other in range(starts[row], one + 1):
                high, wanted = end - 1, columns[index(other)]
                while places[index(at)] < wanted:
                    middle = (at + high + 1) // 2
                    at, high = (middle, high) if places[index(middle)] <= wanted else (at, middle - 1)
                out[index(at)] += values[index(one)] * values[index(other)]
                at += 1


@kernel
def count_columns(starts: Array, columns: Array, counts: Array, parents: Array, marks: Array, most: int) -> bool:
    """Of the factor of a symmetric pattern, along its elimination tree. Return False past `most` entries."""
    for row in range(len(counts)):
        parents[row], marks[row] = -1, row
        for at in range(starts[row], starts[row + 1]):
            node = columns[at]
            while node < row and marks[node] != row:
                counts[node], marks[node], most = counts[node] + 1, row, most - 1
                parents[node] = row if parents[node] < 0 else parents[node]
                node = parents[node]
        if most < 0:
            return False
    return True


@kernel
def divide_sparse(starts: Array, rows: Array, values: Array, factors: Array, matrix: Array, is_whole: bool) -> None:
    """Multiply in place by the inverse of a unit lower factor, by `factors`, and if `is_whole` by its transpose's."""
    for j in range(len(matrix)):
        for at in range(starts[j], starts[j + 1]):
            other, value = index(rows[at]), values[at]
            for c in range(matrix.shape[1]):
                matrix[other, c] -= value * matrix[j, c]
        for c in range(matrix.shape[1]):
            matrix[j, c] *= factors[j]
    for j in range(len(matrix) - 1 if is_whole else -1, -1, -1):
        for at in range(starts[j], starts[j + 1]):
            other, value = index(rows[at]), values[at]
            for c in range(matrix.shape[1]):
                matrix[index(j), c] -= value * matrix[other, c]
