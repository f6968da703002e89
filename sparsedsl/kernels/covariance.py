"""The graphical lasso's dual, a column at a time (Friedman, Hastie and Tibshirani 2008).

W estimates the covariance. Row j of B holds the lasso of variable j on the others, with W for its Gram matrix.
"""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel

_MOST_PASSES, _MOST_ROUNDS = 200, 20


@helper
def _descend(gram: Array, count: int, beta: Array, correlations: Array, weights: Array, tolerance: float) -> None:
    """Coordinate descent on the active set. `correlations` is the negative gradient."""
    for _ in range(_MOST_PASSES):
        largest = 0.0
        for a in range(count):
            row, curvature = gram[a * count : (a + 1) * count], gram[a * count + a]
            ahead = beta[a] * curvature + correlations[a]
            move = (ahead - min(max(ahead, -weights[a]), weights[a])) / curvature - beta[a]
            if move:
                beta[a], largest = beta[a] + move, max(largest, abs(move))
                for b in range(count):
                    correlations[b] -= move * row[b]
        if largest <= tolerance:
            return


@kernel
def sweep_columns(S: Array, weights: Array, W: Array, B: Array, first: int, stop: int, tolerance: float) -> float:
    """For variables of unit variance. Return the largest change in W."""
    size, change = len(S), 0.0
    active, fitted, own, gram = np.empty(size, np.int64), np.empty(size), np.empty((3, size)), np.empty(0)
    for j in range(first, stop):
        coefficients, count = B[j], 0
        for k in range(size):
            if coefficients[k]:
                active[count], count = k, count + 1
        for _ in range(_MOST_ROUNDS):
            if len(gram) < count * count:
                gram = np.empty(2 * count * count)
            for a in range(count):
                k = active[a]
                own[0, a], own[1, a], own[2, a] = coefficients[k], S[j, k], weights[j, k]
                for b in range(count):
                    gram[a * count + b] = W[k, active[b]]
                    own[1, a] -= W[k, active[b]] * coefficients[active[b]]
            _descend(gram, count, own[0], own[1], own[2], tolerance)
            fitted[:], kept = 0.0, 0
            for a in range(count):
                k, beta = active[a], own[0, a]
                coefficients[k] = beta
                if beta:
                    active[kept], kept, row = k, kept + 1, W[k]
                    for i in range(size):
                        fitted[i] += beta * row[i]
            count, worst = kept, 0.0
            for k in range(size):
                if k != j and not coefficients[k]:
                    worst = max(worst, abs(S[j, k] - fitted[k]) - weights[j, k])
            if worst <= tolerance:
                break
            for k in range(size):  # the clearest violators, since they may explain the others
                if k != j and not coefficients[k] and abs(S[j, k] - fitted[k]) - weights[j, k] > 0.3 * worst / (1 + _):
                    active[count], count = k, count + 1
        for k in range(size):
            if k != j:
                change = max(change, abs(fitted[k] - W[j, k]))
                W[j, k] = W[k, j] = fitted[k]
    return change
