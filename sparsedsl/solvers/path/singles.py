"""Products with the known columns in single precision, by the BLAS that the loop uses."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...kernels.path import space as at
from .held import DenseStore, Held

_PANEL = 1024


class SingleColumns:
    """Those that are not free. Each sample is scaled by the root of its curvature, and the free columns are projected
    out."""

    def __init__(self, held: Held) -> None:
        assert isinstance(held.store, DenseStore)
        (values, singles, units), free, known = held.store.arrays, held.state["free"], held.state["known"]
        n, roots, plain = values.shape[1], np.zeros((singles.shape[1], 1)), np.zeros((singles.shape[1], free))
        roots[:n, 0], plain[:n] = np.sqrt(held.space.samples[at.CURVATURE, :n]), values[:free].T
        self.values, self.sizes = singles[free:known], units[free:known, 0] * roots.max()
        self.shares, self.free = roots / roots.max(), plain * roots
        gram = self.free.T @ self.free  # the free columns are far from dependent, unless the curvature has vanished
        gram.flat[:: free + 1] += 1e-13 * gram.diagonal() + 1e-300
        self.fitter = np.linalg.solve(gram, self.free.T)

    def _projected(self, vectors: Array) -> Array:
        return vectors - np.einsum("if,fk->ik", self.free, np.einsum("fi,ik->fk", self.fitter, vectors))

    def times(self, x: Array) -> tuple[Array, Array]:
        """With the move of the free rows that the projection stands for."""
        image = single_product(self.values.T, x * self.sizes[:, None]) * self.shares
        fitted = np.einsum("fi,ik->fk", self.fitter, image)
        return image - np.einsum("if,fk->ik", self.free, fitted), -fitted

    def transposed_times(self, residual: Array) -> Array:
        return single_product(self.values, self._projected(residual) * self.shares) * self.sizes[:, None]

    def sums(self, summing: Any) -> Array:
        """As rows, the combinations of the columns over their sizes that a sparse matrix's rows give."""
        return self._projected((summing @ self.values).T * self.shares).T.astype(np.float32)

    def outer_products(self, multiples: Array) -> Array:
        """Their sum over the columns, times their multiples."""
        from scipy.linalg.blas import ssyrk

        factors, used = (np.sqrt(multiples) * self.sizes).astype(np.float32), np.flatnonzero(multiples)
        half = np.zeros((len(self.shares),) * 2, np.float32, order="F")
        for top in range(0, len(used), _PANEL):
            panel = self.values[used[top : top + _PANEL]]
            panel *= factors[used[top : top + _PANEL], None]
            half = ssyrk(1.0, panel.T, 1.0, half, overwrite_c=True)
        matrix = (half + np.triu(half, 1).T) * self.shares * self.shares.T
        return self._projected(self._projected(matrix).T).astype(np.float32)


def single_product(matrix: Array, other: Array, kind: type = float) -> Array:
    """`matrix` is in single precision. An `other` that is not is scaled into its range."""
    from scipy.linalg.blas import sgemm, sgemv

    size = 1.0 if other.dtype == np.float32 else float(np.abs(other).max()) or 1.0
    other = other if other.dtype == np.float32 else (other / size).astype(np.float32)
    (a, turns_a), (b, turns_b) = ((own, 0) if own.flags.f_contiguous else (own.T, 1) for own in (matrix, other))
    if other.shape[1] == 1:
        product = sgemv(1.0, a, other[:, 0], trans=turns_a)[:, None]
    else:
        product = sgemm(1.0, a, b, trans_a=turns_a, trans_b=turns_b)
    return product.astype(kind, copy=False) * size


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower factor of a matrix in single precision."""
    from scipy.linalg.lapack import spotrf, strtri

    factor, failure = spotrf(matrix, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError
    return strtri(factor, lower=True, overwrite_c=True)[0]
