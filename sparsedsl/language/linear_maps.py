"""The three linear maps that affine expressions are made of. They act on arrays flattened in C order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..storage.design import Design


@dataclass(frozen=True, eq=False)
class Gather:
    """x[positions]: indexing, broadcasting and transposing."""

    positions: Array
    width: int

    def apply(self, x: Array) -> Array:
        return x[self.positions]

    def adjoint(self, y: Array) -> Array:
        return np.bincount(self.positions, y, self.width)

    def after(self, matrix: Any) -> Any:
        return matrix.tocsr()[self.positions]

    def to_cvxpy(self, x: Any) -> Any:
        return x[self.positions]

    @property
    def matrix(self) -> Any:
        count = len(self.positions)
        return sp.csr_array((np.ones(count), self.positions, np.arange(count + 1)), shape=(count, self.width))


@dataclass(frozen=True, eq=False)
class Mix:
    """A sparse matrix times x: scaling, sums, differences and stacking."""

    matrix: Any

    def apply(self, x: Array) -> Array:
        return self.matrix @ x

    def adjoint(self, y: Array) -> Array:
        return self.matrix.T @ y

    after = to_cvxpy = apply


@dataclass(frozen=True, eq=False)
class Product:
    """A user's matrix times x, which is taken as a matrix with `outputs` columns."""

    design: Design
    outputs: int

    def apply(self, x: Array) -> Array:
        return self.design.times(x.reshape(-1, self.outputs)).ravel()

    def adjoint(self, y: Array) -> Array:
        return self.design.transposed_times(y.reshape(-1, self.outputs)).ravel()

    def after(self, matrix: Any) -> Any:
        matrix, k = matrix.tocsr(), self.outputs
        used = np.flatnonzero(np.diff(matrix.indptr).reshape(-1, k).any(axis=1))
        self.design.check_copy("Writing an expression in X as a matrix", len(used) * self.design.shape[0])
        columns = sp.csr_array(self.design.columns(used))
        if k > 1:
            columns = sp.kron(columns, sp.eye_array(k), format="csr")
        return columns @ matrix[(used[:, None] * k + np.arange(k)).ravel()]

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        self.design.check_copy("Writing the model in cvxpy")
        p = self.design.shape[1]
        matrix = self.design.columns(np.arange(p))
        if self.outputs == 1:
            return matrix @ x
        return cp.vec(matrix @ cp.reshape(x, (p, self.outputs), order="C"), order="C")


LinearMap = Gather | Mix | Product
Chain = tuple[LinearMap, ...]  # applied first to last


def extended(chain: Chain, step: LinearMap) -> Chain:
    """The chain followed by a step. Neighbouring gathers and mixes fuse."""
    if not chain or isinstance(step, Product) or isinstance(last := chain[-1], Product):
        return (*chain, step)
    if isinstance(last, Gather) and isinstance(step, Gather):
        return (*chain[:-1], Gather(last.positions[step.positions], last.width))
    return (*chain[:-1], Mix(step.after(last.matrix)))


def through(chain: Sequence[LinearMap], method: str, operand: Any) -> Any:
    """Pass an operand through the same method of each map in turn."""
    for step in chain:
        operand = getattr(step, method)(operand)
    return operand
