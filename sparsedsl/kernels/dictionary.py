"""The dictionary's step: block descent on the atoms, from two moments of the codes (Mairal et al. 2010)."""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel
from .pivoting import add_four

BALL, NONNEGATIVE, SIMPLEX = range(3)


@kernel
def add_moments(codes: Array, rows: Array, keep: float, squares: Array, products: Array) -> None:
    """Scale both moments by `keep`, then add codes.T @ codes to `squares` and codes.T @ rows to `products`."""
    count, width = products.shape
    for j in range(count):
        for i in range(count):
            squares[j, i] *= keep
        for i in range(width):
            products[j, i] *= keep
    used, values = np.empty(count + 1, np.uint64), np.empty(count + 1)
    for b in range(len(codes)):
        size = 0
        for j in range(count):
            used[size], values[size] = j, codes[b, j]
            size += codes[b, j] != 0
        for place in range(size):
            j, value = used[place], values[place]
            for other in range(size):
                squares[j, used[other]] += value * values[other]
            for i in range(width):
                products[j, i] += value * rows[b, i]


@kernel
def update_atoms(squares: Array, products: Array, atoms: Array, domain: int) -> float:
    """Minimise over each used atom in turn. Return how much the loss fell, at least."""
    count, width = atoms.shape
    atom, gain = np.empty(width), 0.0
    for j in range(count):
        row = squares[j]
        if not row[j] > 0:
            continue
        for i in range(width):
            atom[i] = products[j, i]
        for k in range(0, count - 3, 4):
            add_four(atom, atoms, 0, k, k + 1, k + 2, k + 3, -row[k], -row[k + 1], -row[k + 2], -row[k + 3])
        for k in range(count - count % 4, count):
            add_four(atom, atoms, 0, k, k, k, k, -row[k], 0.0, 0.0, 0.0)
        for i in range(width):
            atom[i] = atoms[j, i] + atom[i] / row[j]
        _project(atom, domain)
        for i in range(width):
            gain += row[j] * (atom[i] - atoms[j, i]) ** 2 / 2
            atoms[j, i] = atom[i]
    return gain


@kernel
def project_atoms(atoms: Array, domain: int) -> None:
    for j in range(len(atoms)):
        _project(atoms[j], domain)


@helper
def _project(v: Array, domain: int) -> None:
    level, kept = 0.0 if domain == NONNEGATIVE else -np.inf, len(v) + 1
    while domain == SIMPLEX:  # the level only rises, so fewer entries are above it each time
        total, above = -1.0, 0
        for i in range(len(v)):
            total += v[i] if v[i] > level else 0.0
            above += v[i] > level
        if not 0 < above < kept:
            break
        level, kept = total / above, above
    square = 0.0
    for i in range(len(v)):
        v[i] = v[i] if domain == BALL else max(v[i] - level, 0.0)
        square += v[i] * v[i]
    for i in range(len(v) if square > 1 else 0):
        v[i] /= np.sqrt(square)
