"""A loss as solvers see it: a function of the predictions z, an n x k matrix, with the data bound in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms.base import Conic
from ..atoms.opaque import call_checked, cvxpy_form
from ..storage.design import Columns, dense, pick_columns, weighted_gram


@dataclass
class Curvature:
    """The Hessian in z: row i has diag(d) - outer(d, s), for row i of `diagonal` and of `shares`.

    A `diagonal` of one column holds for every output.
    """

    diagonal: Array
    shares: Array | None = None

    @property
    def is_diagonal(self) -> bool:
        """If not, `diagonal` still bounds the Hessian from above."""
        return self.shares is None

    @property
    def is_shared(self) -> bool:
        """Whether the outputs are independent and alike, so that one Gram matrix serves them all."""
        return self.is_diagonal and self.diagonal.shape[1] == 1

    def times(self, change: Array) -> Array:
        if self.shares is not None:
            change = change - np.einsum("ik,ik->i", self.shares, change)[:, None]
        return self.diagonal * change

    def on_entries(self, columns: Columns, rows: Array, outputs: Array) -> Array:
        """The Hessian in the coefficients (rows[i], outputs[i]), where row j multiplies `columns[:, j]`."""
        if self.is_shared:
            gram = weighted_gram(columns, self.diagonal[:, 0])
            return gram[np.ix_(rows, rows)] * (outputs[:, None] == outputs)
        hessian = np.zeros((len(rows), len(rows)))
        for output in np.unique(outputs):
            chosen = np.flatnonzero(outputs == output)
            block = pick_columns(columns, rows[chosen])
            hessian[np.ix_(chosen, chosen)] = weighted_gram(block, self.diagonal[:, output])
        if self.shares is not None:
            block = pick_columns(columns, rows)
            root = np.sqrt(self.diagonal * self.shares)
            if sp.issparse(block):
                block.data *= root[block.indices, np.repeat(outputs, np.diff(block.indptr))]
            else:
                block *= root.T[outputs].T
            hessian -= dense(block.T @ block)
        return hessian


class DataTerm(ABC):
    shape: tuple[int, int]
    name: str
    is_quadratic = False
    floor = -np.inf  # a lower bound on the value

    @abstractmethod
    def has(self, method: str) -> bool: ...

    @abstractmethod
    def scaled(self, factor: float) -> "DataTerm": ...

    @abstractmethod
    def value(self, z: Array) -> float: ...

    @abstractmethod
    def gradient(self, z: Array) -> Array: ...

    @abstractmethod
    def curvature(self, z: Array) -> Curvature: ...

    @abstractmethod
    def conjugate(self, theta: Array) -> float:
        """The supremum of <theta, z> - value(z)."""

    @abstractmethod
    def admitted(self, theta: Array) -> Array:
        """A dual point nearby that meets the conjugate's equalities exactly."""

    @abstractmethod
    def to_cvxpy(self, z: Any) -> Conic:
        """`z` is flattened in C order."""

    def prox(self, v: Array, steps: Array) -> Array:
        """The minimiser of value(z) + sum((z - v)^2 / (2 * steps)). `steps` is a column, with one step a row."""
        raise NotImplementedError

    def gauge(self, theta: Array) -> float:
        """What theta must be divided by to lie where the conjugate is finite, if that helps; at least 1."""
        return 1.0

    def metric(self, z: Array, theta: Array) -> Curvature:
        """How freely the dual point may move near theta: not at all across a limit that no shrinking restores."""
        return self.curvature(z) if self.has("curvature") else Curvature(np.abs(theta) / (1 + np.abs(z)))


class RowSum(DataTerm):
    """The sum of `weights * loss.value(z, targets)`. The weights have one column, or one an output."""

    def __init__(self, loss: Any, targets: Array, weights: Array) -> None:
        self.loss, self.targets, self.weights = loss, targets, weights
        self.shape, self.name = (targets.shape[0], targets.shape[1]), type(loss).__name__
        self.is_quadratic, self.floor = loss.is_quadratic, 0.0 if loss.is_nonnegative else -np.inf
        self.all_count = bool(weights.all())

    def has(self, method: str) -> bool:
        return getattr(self.loss, method, None) is not None or (method == "to_cvxpy" and self.is_quadratic)

    def scaled(self, factor: float) -> "RowSum":
        return self if factor == 1 else RowSum(self.loss, self.targets, factor * self.weights)

    def _call(self, method: str, shape: Any, *arguments: Any) -> Array:
        return call_checked(self.loss, method, shape, *arguments)

    def _total(self, method: str, argument: Array) -> float:
        values = self._call(
            method, (self.shape[0],) if self.loss.couples_outputs else self.shape, argument, self.targets
        )
        values = values.reshape(len(values), -1)
        if values.shape != self.weights.shape:
            values = values.sum(axis=1, keepdims=True)
        return inner(self.weights, values if self.all_count else np.where(self.weights > 0, values, 0.0))

    def _weighted(self, values: Array) -> Array:
        return self.weights * (values if self.all_count else np.where(self.weights > 0, values, 0.0))

    def value(self, z: Array) -> float:
        return self._total("value", z)

    def gradient(self, z: Array) -> Array:
        return self._weighted(self._call("gradient", self.shape, z, self.targets))

    def curvature(self, z: Array) -> Curvature:
        if self.loss.couples_outputs:
            diagonal, shares = self.loss.curvature(z, self.targets)
            return Curvature(self._weighted(diagonal), shares)
        return Curvature(self._weighted(self._call("curvature", None, z, self.targets)))

    def conjugate(self, theta: Array) -> float:
        if self.all_count:
            return self._total("conjugate", theta / self.weights)
        counts = self.weights > 0
        if np.any(theta * ~counts):
            return np.inf
        return self._total("conjugate", theta / np.where(counts, self.weights, 1.0))

    def admitted(self, theta: Array) -> Array:
        theta = theta * (self.weights > 0)
        return theta - theta.mean(axis=1, keepdims=True) if self.loss.couples_outputs else theta

    def to_cvxpy(self, z: Any) -> Conic:
        import cvxpy as cp

        if not self.weights.any():
            return 0, []
        if self.is_quadratic:  # one sum of squares reaches the solver as a matrix, not as a cone an entry
            zero = np.zeros(self.shape)
            second = np.broadcast_to(self.curvature(zero).diagonal, self.shape).ravel()
            centre = -self.gradient(zero).ravel() / np.where(second > 0, second, 1.0)
            squares = cp.sum_squares(cp.multiply(np.sqrt(second / 2), z - centre))
            return squares + self.value(centre.reshape(self.shape)), []
        rows = np.flatnonzero(self.weights.any(axis=1))
        values = cvxpy_form(self.loss, cp.reshape(z, self.shape, order="C")[rows], self.targets[rows])
        weights = self.weights[rows, 0] if self.loss.couples_outputs else self.weights[rows]
        return cp.sum(cp.multiply(np.broadcast_to(weights, values.shape), values)), []
