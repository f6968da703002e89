"""The linear system of a splitting step: the loss's curvature, plus each term's generalised Jacobian."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..form.form import Form
from ..language.data_term import Curvature
from ..linalg.factors import ShortRows, Solve, conjugate_gradients, factorised, fill, sparse_hessian
from ..linalg.fill import MOST_SPARSE_FILL, MOST_SPARSE_FLOPS, factor_size
from ..storage.columns import dense, weighted_gram
from ..storage.design import column_squares
from .working_set.columns import WorkingSet

MOST_DENSE = 3000
_LEAST_SPARSE = 300
MOST_SPARSE = 500_000
_MOST_IMAGES = 10_000_000
_SMALL_MAP = 30_000  # entries, below which SciPy's overhead outweighs what sparsity saves


class System:
    """Weights are over flat entries: a vector for a diagonal, else a sparse matrix.

    Unless it `is_final`, a solve is one step of a method, and conjugate gradients may stop early.
    """

    def __init__(self, working: WorkingSet, is_final: bool = False) -> None:
        self.working, self.form, self.is_final = working, working.form, is_final
        (n, count), k, columns = self.form.design.shape, self.form.shape[1], working.columns
        self.size = size = count * k
        # A long row, as of a sum, makes the system dense, and a long column makes its factor so.
        coupled = sum(max(fill(c.transposed), fill(c.matrix)) for c in self.form.couplings)
        own = fill(columns.T) * k if sp.issparse(columns) else np.inf if n else 0
        loss = self.form.loss
        is_diagonal = not loss.has("curvature") or loss.curvature(np.zeros(loss.shape)).is_diagonal
        is_thin = own + coupled < min(MOST_SPARSE_FILL, 0.1 * size**2) and is_diagonal
        # Costs are in the solvers' unit of work, which is about a nanosecond.
        if not n and size > _LEAST_SPARSE and _has_disjoint_rows(self.form):
            self.kind, self.factor_cost, self.solve_cost = "sparse", 3e6 + 200 * coupled, 8.0 * size
            return
        entries, flops = self._factor_size() if is_thin and _LEAST_SPARSE < size <= MOST_SPARSE else (np.inf, np.inf)
        if flops < (size**3 / 30 if size <= MOST_DENSE else MOST_SPARSE_FLOPS):
            self.kind, self.factor_cost, self.solve_cost = "sparse", 3e6 + 200 * (own + coupled) + flops, 5 * entries
        elif size <= MOST_DENSE and columns is not None:
            per_pair = 30 + (0 if working.is_fixed_quadratic else n / 30)
            self.kind, self.factor_cost, self.solve_cost = "dense", 2e5 + size**3 / 60 + per_pair * size**2, size**2 / 2
        else:
            self.kind, self.factor_cost, self.solve_cost = (
                "iterative",
                np.inf,
                10 * self.form.design.entries * k + 300 * size,
            )

    def _factor_size(self) -> tuple[float, float]:
        form = self.form
        parts = [c.matrix for c in form.couplings]
        if form.design.shape[0]:
            parts.append(sp.kron(self.working.columns, sp.eye_array(form.shape[1])))
        return factor_size(sp.vstack(parts, format="csr"))

    @cached_property
    def _short_rows(self) -> ShortRows:
        return ShortRows([coupling.matrix for coupling in self.form.couplings])

    @cached_property
    def _maps(self) -> list[Any]:
        matrices = [coupling.matrix for coupling in self.form.couplings]
        is_small = self.kind == "dense" and sum(m.shape[0] for m in matrices) * self.size < _SMALL_MAP
        return [matrix.toarray() for matrix in matrices] if is_small else matrices

    def solver(self, loss: Any, direct: Any, coupled: Sequence[Any], is_exact: bool = False) -> Solve:
        """For right sides of x's shape. `loss` is a Curvature or a weight, or None for a quadratic's own."""
        form = self.form
        if loss is None and not (self.kind == "dense" and self.working.is_fixed_quadratic):
            loss = form.loss.curvature(np.zeros(form.loss.shape))
        elif isinstance(loss, np.ndarray):
            loss = Curvature(loss.reshape(form.loss.shape))
        if self.kind == "iterative":
            return self._iterative(loss, direct, coupled)
        is_plain = self.kind == "sparse" and not form.design.shape[0] and not any(map(sp.issparse, (direct, *coupled)))
        if is_plain and _has_disjoint_rows(form) and direct.min() > 0:
            return _by_disjoint_rows(sp.vstack(self._maps, format="csr"), direct, np.concatenate(coupled))
        parts = [m.T @ _weighted(w, m) for m, w in zip(self._maps, coupled, strict=True)]
        if self.kind == "sparse":
            parts.append(direct if sp.issparse(direct) else sp.diags_array(direct))
            solve = factorised(sum(parts, self._sparse(loss)))
        else:
            matrix = sum(map(dense, parts), self._dense(loss))
            if sp.issparse(direct):
                matrix += direct.toarray()
            else:
                matrix.flat[:: self.size + 1] += direct
            can_refine = is_exact and form.loss.shape[0] * form.loss.shape[1] * self.size <= _MOST_IMAGES
            solve = factorised(matrix, in_basis=partial(self._in_basis, loss, direct, coupled) if can_refine else None)
        return lambda right: solve(right.reshape(-1, 1)).reshape(right.shape)

    def _in_basis(self, loss: Any, direct: Any, coupled: Sequence[Any], basis: Array) -> Array:
        form, size = self.form, self.size
        loss = form.loss.curvature(np.zeros(form.loss.shape)) if loss is None else loss
        images = (self.working.columns @ basis.reshape(form.shape[0], -1)).reshape(*form.loss.shape, size)
        flat = images.reshape(-1, size)
        if not isinstance(loss, Curvature):
            pushed = loss @ flat
        elif loss.is_diagonal:
            pushed = loss.diagonal[:, :, None] * images
        else:
            pushed = np.stack([loss.times(images[:, :, j]) for j in range(size)], axis=2)
        pairs = zip([basis, *(m @ basis for m in self._maps)], [direct, *coupled], strict=True)
        return sum((image.T @ _weighted(weight, image) for image, weight in pairs), flat.T @ pushed.reshape(-1, size))

    def _sparse(self, loss: Any) -> Any:
        columns, k = sp.csc_array(self.working.columns), self.form.shape[1]
        if isinstance(loss, Curvature):
            return sparse_hessian(columns, loss.diagonal, k)
        spread = sp.kron(columns, sp.eye_array(k), format="csc")
        return spread.T @ (loss @ spread)

    def _dense(self, loss: Any) -> Array:
        columns, k = self.working.columns, self.form.shape[1]
        if loss is None:
            return np.kron(self.working.gram(), np.eye(k)) if k > 1 else self.working.gram().copy()
        if isinstance(loss, Curvature):
            if k == 1 and loss.is_diagonal:
                return weighted_gram(columns, loss.diagonal[:, 0])
            return loss.on_entries(columns, *divmod(np.arange(self.size), k))
        blocks = [[dense(columns.T @ (loss[c::k, d::k] @ columns)) for d in range(k)] for c in range(k)]
        return np.transpose(blocks, (2, 0, 3, 1)).reshape(self.size, self.size)

    def _iterative(self, loss: Curvature, direct: Array, coupled: Sequence[Array]) -> Solve:
        form, weights = self.form, loss.diagonal.mean(axis=1)
        pairs = list(zip(form.couplings, coupled, strict=True))

        def apply(move: Array) -> Array:
            total = sum((c.transposed @ (w * (c.matrix @ move.ravel())) for c, w in pairs), direct * move.ravel())
            return total.reshape(move.shape) + form.design.transposed_times(loss.times(form.design.times(move)))

        if form.shape[0] <= MOST_DENSE and self.working.columns is not None:  # one factor serves every output
            diagonal = sum((c.transposed.power(2) @ w for c, w in pairs), direct).reshape(form.shape)
            precondition = factorised(weighted_gram(self.working.columns, weights) + np.diag(diagonal.mean(axis=1)))
        else:
            precondition = self._short_rows(
                direct + np.repeat(column_squares(form.design, weights), form.shape[1]), coupled
            )
        return conjugate_gradients(apply, precondition, *((1e-10, 1000) if self.is_final else (0.05, 50)))


def _has_disjoint_rows(form: Form) -> bool:
    """Whether the couplings hold no entry of x twice, as in `L + S == M`."""
    return (
        bool(form.couplings)
        and np.bincount(np.concatenate([own.reached for own in form.couplings]), minlength=1).max() <= 1
    )


def _by_disjoint_rows(matrix: Any, diagonal: Array, weights: Array) -> Solve:
    """Woodbury's identity, whose inner matrix is diagonal."""
    inverse = 1 / diagonal
    pushed = sp.csr_array(matrix.multiply(inverse))
    gains, adjoint = weights / (1 + weights * (matrix.power(2) @ inverse)), pushed.T.tocsr()
    return lambda right: (inverse * right.ravel() - adjoint @ (gains * (pushed @ right.ravel()))).reshape(right.shape)


def _weighted(weight: Any, matrix: Any) -> Any:
    if sp.issparse(weight):
        return weight @ matrix
    return sp.diags_array(weight) @ matrix if sp.issparse(matrix) else weight[:, None] * matrix


def plus_diagonal(weight: Any, diagonal: Array | None, shape: tuple[int, ...]) -> Any:
    if diagonal is None:
        return weight
    values = np.broadcast_to(diagonal, shape).ravel()
    return weight + (sp.diags_array(values) if sp.issparse(weight) else values)
