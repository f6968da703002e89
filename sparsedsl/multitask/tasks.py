"""The data of several tasks, and the sum of their mean losses as a term of a model."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import Fit, Loss, Variable, solve
from ..arrays import Array
from ..sklearn.base import LossMaker


class Tasks(ABC):
    """Row i of X belongs to the task `codes[i]`, or to all of them. `weights` add up to 1 within each task.

    Beside an intercept a dense X is centred within each task, so that large means slow no step.
    """

    def __init__(self, X: Any, y: Array, weights: Array, count: int, make: LossMaker, has_intercept: bool) -> None:
        self.X, self.y, self.weights, self.count, self.make = X, y, weights, count, make
        self.shift = Variable(count, "intercept") if has_intercept else None
        self.base, self.means = np.zeros(count), np.zeros((count, X.shape[1]))
        self.is_centred = has_intercept and not sp.issparse(X)

    @abstractmethod
    def loss(self, coef: Variable, basis: Array | None = None) -> Loss:
        """With one column of `basis @ coef` a task, and free intercepts."""

    @abstractmethod
    def pairs(self) -> tuple[Array, Array]:
        """The row of X and the task of each entry of the flat y."""

    def offsets(self, fit: Fit) -> Array:
        """The intercepts that go with this X."""
        return self.base if self.shift is None else self.base + fit[self.shift]

    def intercepts(self, fit: Fit, coef: Array) -> Array:
        """Those that go with the X that was given."""
        return self.offsets(fit) - np.einsum("tj,jt->t", self.means, coef)


class SharedDesign(Tasks):
    def __init__(self, X: Any, y: Array, weights: Array, make: LossMaker, has_intercept: bool) -> None:
        super().__init__(X, y, weights / weights.sum(), y.shape[1], make, has_intercept)
        if self.is_centred:
            self.means[:] = self.weights @ X
            self.X = X - self.means[0]

    def loss(self, coef: Variable, basis: Array | None = None) -> Loss:
        z = (self.X if basis is None else self.X @ basis) @ coef
        return self.make(z if self.shift is None else z + self.shift, self.y, sample_weight=self.weights)

    def pairs(self) -> tuple[Array, Array]:
        return np.divmod(np.arange(self.y.size), self.count)


class OwnDesigns(Tasks):
    """One loss on a block design stands for all the tasks, so a step makes no Python call for each."""

    def __init__(self, X: Any, y: Array, weights: Array, codes: Array, make: LossMaker, has_intercept: bool) -> None:
        totals = np.bincount(codes, weights)
        super().__init__(X, y, weights / totals[codes], len(totals), make, has_intercept)
        self.codes, self.members = codes, sp.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        if self.is_centred:
            self.means = self.members.T.multiply(self.weights) @ X
            self.X = X - self.means[codes]
        if self.shift is not None:  # as an offset, it keeps y's means out of the scale of the default atol
            self.base = solve(self._loss_at(self.members @ self.shift), tol=1e-3, progress=False)[self.shift]

    def loss(self, coef: Variable, basis: Array | None = None) -> Loss:
        entries = sp.coo_array(self.X if basis is None else self.X @ basis)
        columns = entries.col.astype(np.int64) * self.count + self.codes[entries.row]
        z = sp.csc_array((entries.data, (entries.row, columns)), (len(self.y), coef.size)) @ coef.reshape(coef.size)
        return self._loss_at(z if self.shift is None else z + self.members @ self.shift + self.base[self.codes])

    def _loss_at(self, z: Any) -> Loss:
        return self.make(z, self.y, sample_weight=self.weights, reduction="sum")

    def pairs(self) -> tuple[Array, Array]:
        return np.arange(len(self.y)), self.codes
