"""The large singular values of a matrix, without the others."""

from contextlib import nullcontext

import numpy as np

from ..arrays import EPS, Array, inner
from ..kernels.threads import serial_blas

_FAINTEST = 1e-3  # of the matrix's norm: below it, singular values lose too many digits in the Gram matrix
_SMALL = 32  # rows of a Gram matrix whose whole spectrum costs no more than a part
_THREADED = 1000  # and of one that gains more from threads than it loses waiting for NumPy's
_FIRST_SKETCH = 16


def _gram(matrix: Array) -> Array:
    """The smaller one."""
    return matrix.T @ matrix if len(matrix) >= matrix.shape[1] else matrix @ matrix.T


def _eigenpairs(gram: Array, **part: object) -> tuple[Array, Array]:
    from scipy.linalg.lapack import dsyevr

    with serial_blas() if _SMALL < len(gram) < _THREADED else nullcontext():
        squares, vectors, count, _, _ = dsyevr(gram.T, overwrite_a=True, **part)
    return squares[:count], vectors[:, :count]


def thresholded(matrix: Array, level: float) -> Array:
    """With `level` taken from each singular value, down to 0."""
    from scipy.linalg.lapack import dsyevd

    if len(matrix) < matrix.shape[1]:
        return thresholded(matrix.T, level).T
    gram = _gram(matrix)
    if not 1e-200 < (size := gram.trace()) < 1e200 or not level * level > _FAINTEST**2 * size:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        rank = np.count_nonzero(values > level)
        return (left[:, :rank] * (values[:rank] - level)) @ right[:rank]
    if level * level >= size:
        return np.zeros(matrix.shape)
    if len(gram) <= _SMALL:
        squares, vectors, _ = dsyevd(gram.T, overwrite_a=True)
        first = squares.searchsorted(level * level, "right")
        squares, vectors = squares[first:], vectors[:, first:]
    else:
        squares, vectors = _eigenpairs(gram, range="V", vl=level * level, vu=2 * size)
    return matrix @ (vectors * (1 - level / np.sqrt(squares))) @ vectors.T


def largest_value(matrix: Array) -> float:
    if not 1e-200 < (gram := _gram(matrix)).trace() < 1e200:
        return float(np.linalg.norm(matrix, 2)) if np.isfinite(matrix).all() else np.inf
    return float(np.sqrt(_eigenpairs(gram, compute_v=False, range="I", il=len(gram), iu=len(gram))[0][0]))


def sum_of_values(matrix: Array) -> float:
    """A random sketch spans a matrix of low rank, and what it leaves shows that it does."""
    count, size = _FIRST_SKETCH, inner(matrix, matrix)
    if not size and not matrix.any():
        return 0.0
    while 4 * count <= min(matrix.shape) and 1e-200 < size < 1e200:
        basis = np.linalg.qr(matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], count))).Q
        values = np.linalg.svd(core := basis.T @ matrix, compute_uv=False)
        if values[-1] <= 100 * EPS * values[0]:
            rest = matrix - basis @ core
            if inner(rest, rest) <= (30 * EPS) ** 2 * size:
                return float(values.sum())
        count *= 4
    return float(np.linalg.norm(matrix, "nuc"))
