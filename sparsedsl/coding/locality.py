"""Locality-constrained linear coding (Wang and others 2010)."""

from typing import Any, Self

import numpy as np
from sklearn.cluster import KMeans

from .. import ModelError
from ..arrays import EPS, Array
from ..errors import counted
from ..options import finite_non_negative, positive, positive_count
from ..storage.labels import column_labels, in_order
from ..storage.reading import as_finite
from .learner import Learner

_ENTRIES_PER_BLOCK = 2_000_000


def locality_encode(
    X: Any, dictionary: Any, *, lam: float = 1e-4, sigma: float | None = None, n_neighbors: int | None = None
) -> Array:
    """For each row x, minimise `|x - c @ dictionary|^2 + lam |d * c|^2` over codes c that sum to 1.

    `d = exp(distance / sigma)`, with the distance from x to each atom. It returns the codes, `(rows, atoms)`.

    Args:
        sigma: by default the root mean square distance of the atoms from their mean. With `inf`, d is 1.
        n_neighbors: use only this many of the nearest atoms, which is sparse and much cheaper. lam may then be 0.
            A weight below 2e-12 of a row's summed squared distances is raised to that.
    """
    dictionary = in_order(dictionary, "dictionary", columns=column_labels(X, "X"))
    X, atoms = as_finite(X, "X"), as_finite(dictionary, "dictionary")
    if X.ndim != 2 or atoms.ndim != 2 or not atoms.size or X.shape[1] != atoms.shape[1]:
        raise ModelError(
            f"X has shape {X.shape} and the dictionary {atoms.shape}. Give matrices of one width: "
            "(rows, features) and (atoms, features)."
        )
    size, width = atoms.shape
    used = size if n_neighbors is None else min(positive_count("n_neighbors", n_neighbors), size)
    lam = positive("lam", lam) if n_neighbors is None else finite_non_negative("lam", lam)
    centre = atoms.mean(axis=0)
    atoms = atoms - centre  # codes that sum to 1 ignore a shift, and distances lose fewer digits
    squares = np.einsum("kf,kf->k", atoms, atoms)
    sigma = (np.sqrt(squares.mean()) or 1.0) if sigma is None else sigma
    sigma = np.inf if sigma == np.inf else positive("sigma", sigma)
    codes, height = np.zeros((len(X), size)), max(1, _ENTRIES_PER_BLOCK // (used * width + size))
    for top in range(0, len(X), height):
        rows, block = X[top : top + height] - centre, codes[top : top + height]
        if used == size:
            block[:] = _affine_codes(atoms - rows[:, None], lam, sigma)
        else:
            nearest = np.argpartition(squares - 2 * rows @ atoms.T, used - 1)[:, :used]
            np.put_along_axis(block, nearest, _affine_codes(atoms[nearest] - rows[:, None], lam, sigma), axis=1)
    return codes


def _affine_codes(offsets: Array, lam: float, sigma: float) -> Array:
    """`offsets` holds the atoms less each row. With Z for a row's, c is along `(Z Z' + lam d^2)^-1 1`.

    The unknown is `c * d / min(d)`, so that far atoms underflow to 0 where d would overflow.
    """
    distances = np.sqrt(np.einsum("nkf,nkf->nk", offsets, offsets))
    least = distances.min(axis=1, keepdims=True)
    nearness = np.exp((least - distances) / sigma)
    Y, right = offsets * nearness[..., None], nearness[..., None]
    trace = np.sum((distances * nearness) ** 2, axis=1)[:, None, None]
    ridge = lam * np.exp(np.minimum(2 * least / sigma, 400))[..., None]
    ridge = np.maximum(ridge, np.where(trace > 0, 1e4 * EPS * trace, 1.0))  # a smaller one is lost in rounding
    Y /= np.sqrt(ridge)
    (_, size, width), transposed = Y.shape, Y.transpose(0, 2, 1)
    if size <= 2 * width:
        solution = np.linalg.solve(Y @ transposed + np.eye(size), right)
    else:  # the residual of a ridge regression, by an orthogonal basis, since normal equations would cancel it away
        basis = np.linalg.qr(np.concatenate([Y, np.broadcast_to(np.eye(width), (len(Y), width, width))], axis=1))[0]
        solution = right - basis[:, :size] @ (basis[:, :size].transpose(0, 2, 1) @ right)
    codes = nearness * solution[..., 0]
    return codes / codes.sum(axis=1, keepdims=True)


class LocalityCoding(Learner):
    """`locality_encode` on a codebook from k-means, which fitting keeps as `components_`."""

    def __init__(
        self,
        n_atoms: int = 256,
        *,
        lam: float = 1e-4,
        sigma: float | None = None,
        n_neighbors: int | None = 5,
        random_state: Any = None,
    ) -> None:
        self.n_atoms, self.lam, self.sigma, self.n_neighbors = n_atoms, lam, sigma, n_neighbors
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the codebook by k-means."""
        size, X = positive_count("n_atoms", self.n_atoms), self._validated(X, reset=True)
        if len(X) < size:
            raise ModelError(f"X has {counted(len(X), 'sample')}, too few for {size} atoms. Lower n_atoms.")
        self._encode(X[:0], X[:1])  # checks the options before the work
        self.components_ = KMeans(size, n_init=1, random_state=self.random_state).fit(X).cluster_centers_
        return self

    def transform(self, X: Any) -> Array:
        """Each row's code, which sums to 1."""
        return self._encode(self._validated(X, reset=False), self.components_)

    def _encode(self, X: Array, atoms: Array) -> Array:
        return locality_encode(X, atoms, lam=self.lam, sigma=self.sigma, n_neighbors=self.n_neighbors)
