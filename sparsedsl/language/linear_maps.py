"""The three linear maps that affine expressions are made of. They act on arrays flattened in C order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..size_limits import check_size
from ..storage.columns import dense
from ..storage.design import Design
from ..structure.stencils import LazyMatrix

Entries = tuple[Array, Array, Array]  # a sparse matrix's rows, columns and values
_MOST_DENSE = 10_000_000  # entries
_WIDE = 20_000  # columns, past which SciPy's scratch row costs more than a small product does


@dataclass(frozen=True, eq=False)
class Gather:
    """x[positions]: indexing, broadcasting and transposing."""

    positions: Array
    width: int

    def apply(self, x: Array) -> Array:
        return x[self.positions]

    def adjoint(self, y: Array) -> Array:
        return np.bincount(self.positions, y, self.width)

    def entries(self) -> Entries:
        return np.arange(len(self.positions)), self.positions, np.ones(len(self.positions))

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

    def entries(self) -> Entries:
        if self.matrix.format != "csr":
            listed = self.matrix.tocoo()
            return listed.row, listed.col, listed.data
        counts = np.diff(self.matrix.indptr)
        return np.repeat(np.arange(len(counts)), counts), self.matrix.indices, self.matrix.data

    after = to_cvxpy = apply


class Stencilled(Mix):
    """Its matrix is made only if it is asked for."""

    def __init__(self, stencil: LazyMatrix) -> None:
        self.stencil = stencil

    @property
    def matrix(self) -> Any:
        return self.stencil.matrix

    def apply(self, x: Array) -> Array:
        return self.stencil @ x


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
            what = f"Repeating a matrix for each of {k:,} outputs"
            check_size("memory", 16 * columns.nnz * k, what, "Penalise or constrain fewer outputs of the product")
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
    if not chain or isinstance(step, Product | Stencilled) or isinstance(last := chain[-1], Product):
        return (*chain, step)
    if isinstance(last, Gather) and isinstance(step, Gather):
        return (*chain[:-1], Gather(last.positions[step.positions], last.width))
    return (*chain[:-1], Mix(_product(step, last.matrix)))


def _product(step: Gather | Mix, matrix: Any) -> Any:
    """In a time that does not depend on the width of a few rows, which a loop may make for each entry of a variable."""
    if matrix.format != "csr" or matrix.shape[1] < _WIDE + 100 * matrix.nnz:
        return step.after(matrix)
    used, columns = np.unique(matrix.indices, return_inverse=True)
    narrow = sp.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(used)))
    narrow = sp.csr_array(step.after(narrow))
    return sp.csr_array((narrow.data, used[narrow.indices], narrow.indptr), (narrow.shape[0], matrix.shape[1]))


def is_simple(chain: Chain) -> bool:
    """Whether it is at most one sparse matrix."""
    return not chain or (len(chain) == 1 and not isinstance(chain[0], Product))


def entries_of(chain: Chain, width: int) -> Entries:
    """Of a chain's matrix, for a variable of this size."""
    if chain and not isinstance(first := chain[0], Product):
        return first.entries() if len(chain) == 1 else Mix(through(chain[1:], "after", first.matrix)).entries()
    whole = Gather(np.arange(width), width)
    return Mix(through(chain, "after", whole.matrix)).entries() if chain else whole.entries()


def is_small_dense(chain: Chain, width: int, height: int) -> bool:
    """Whether it holds a dense product of one output, and is cheap to write out as a dense matrix."""
    designs = [step.design for step in chain if isinstance(step, Product)]
    if any(design.residence for design in designs) or any(getattr(step, "outputs", 1) > 1 for step in chain):
        return False
    largest = max([height, *(side for design in designs for side in design.shape[:1])]) * width
    is_dense = any(not design.is_sparse and design.entries > height for design in designs)
    return is_dense and max(largest, *(design.shape[0] * design.shape[1] for design in designs)) <= _MOST_DENSE


def dense_matrix(chain: Chain) -> Array:
    first = next(place for place, step in enumerate(chain) if isinstance(step, Product))
    design = chain[first].design  # type: ignore[union-attr]
    matrix = dense(design.columns(np.arange(design.shape[1])))
    for step in chain[:first][::-1]:
        matrix = matrix @ step.matrix  # type: ignore[union-attr]
    for step in chain[first + 1 :]:
        matrix = step.design.times(matrix) if isinstance(step, Product) else step.apply(matrix)
    return matrix


def full_rows(table: Array) -> Any:
    """As a CSR matrix."""
    (height, width), kind = table.shape, np.int32 if table.size < 2**31 else np.int64
    columns, starts = np.tile(np.arange(width, dtype=kind), height), np.arange(0, table.size + 1, width, dtype=kind)
    matrix = sp.csr_array((table.ravel(), columns, starts), table.shape)
    matrix.eliminate_zeros()
    return matrix


def summed(parts: Sequence[Entries], shape: tuple[int, int], kind: Any = sp.csr_array) -> Any:
    """One sparse matrix, in time linear in the entries, where adding them in turn would be quadratic."""
    if not parts:
        return kind(shape)
    rows, columns, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    matrix = kind((values, (rows, columns)), shape)
    matrix.eliminate_zeros()
    return matrix


def mix_of(parts: Sequence[Entries], shape: tuple[int, int]) -> Mix:
    """It is compressed along its shorter side, so that a small variable's share of a long stack stays small."""
    return Mix(summed(parts, shape, sp.csr_array if shape[0] <= shape[1] else sp.csc_array))


def through(chain: Sequence[LinearMap], method: str, operand: Any) -> Any:
    """Pass an operand through the same method of each map in turn."""
    for step in chain:
        operand = getattr(step, method)(operand)
    return operand
