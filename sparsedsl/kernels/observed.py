"""Least squares on the observed entries of a matrix that is a product of two thin factors."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blas import LOWER_HALF, PLAIN, fortran, solve_positive
from .jit import helper, kernel


class Observed(NamedTuple):
    """By rows. The loss is the sum of weights * (z - targets)^2 / 2."""

    starts: Array
    columns: Array
    weights: Array
    targets: Array


@helper
def _row_system(observed: Observed, row: int, other: Array, gathered: Array, gram: Array, right: Array) -> None:
    """The normal equations of a row of one factor, given the other. The Gram matrix has its upper half."""
    starts, columns, weights, targets = observed
    count, rank = starts[row + 1] - starts[row], len(right)
    for a in range(rank):
        right[a] = 0.0
    for place in range(count):
        entry = starts[row] + place
        root, product, column = np.sqrt(weights[entry]), weights[entry] * targets[entry], columns[entry]
        for a in range(rank):
            gathered[place, a] = root * other[column, a]
            right[a] += product * other[column, a]
    fortran("dsyrk", (LOWER_HALF, PLAIN, rank, count, 1.0, (gathered, 0), rank, 0.0, (gram, 0), rank))


@kernel
def ridge_rows(observed: Observed, other: Array, lam: float, first: int, stop: int, out: Array) -> None:
    """The best rows of one factor under a ridge, given the other."""
    rank = other.shape[1]
    gathered, gram = np.empty(other.shape), np.empty(rank * rank)
    for row in range(first, stop):
        _row_system(observed, row, other, gathered, gram, out[row])
        for a in range(rank):
            gram[a * rank + a] += lam + 1e-14 * gram[a * rank + a]
        solve_positive(gram, rank, out[row], 0, 1)


@kernel
def value_system(observed: Observed, left: Array, right: Array, first: int, stop: int) -> Array:
    """The upper half of the normal equations of the components' multiples, and in a last row their right side."""
    rank = left.shape[1]
    gathered, gram = np.empty(right.shape), np.empty(rank * rank)
    product, total = np.empty(rank), np.zeros((rank + 1, rank))
    for row in range(first, stop):
        _row_system(observed, row, right, gathered, gram, product)
        for a in range(rank):
            total[rank, a] += product[a] * left[row, a]
            for b in range(a, rank):
                total[a, b] += gram[a * rank + b] * left[row, a] * left[row, b]
    return total


@kernel
def find_residuals(observed: Observed, left: Array, right: Array, out: Array) -> float:
    """Set the weighted residuals at left @ right.T, and return the loss."""
    starts, columns, weights, targets = observed
    loss = 0.0
    for i in range(len(left)):
        own = left[i]
        for entry in range(starts[i], starts[i + 1]):
            row, residual = right[columns[entry]], targets[entry]
            for a in range(len(row)):
                residual -= own[a] * row[a]
            out[entry] = weights[entry] * residual
            loss += out[entry] * residual / 2
    return loss
