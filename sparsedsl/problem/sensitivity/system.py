"""The objective's Hessian on a face, and its inverse."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.face import tied_basis
from ...form.form import Form
from ...language.curvature import Curvature
from ...linalg.factors import unit_scales
from ...size_limits import check_size
from ...storage.columns import dense
from .faces import Purpose


class System:
    """Of `held @ x = 0`, with the loss's curvature plus `sign * root.T @ root` for each of the roots.

    Its coordinates are those in which that Hessian is the identity. Flat directions have none.
    """

    def __init__(self, form: Form, curvature: Curvature, held: Any, roots: Sequence[Any], purpose: Purpose) -> None:
        self.form, self.curvature, self.roots, self.purpose = form, curvature, roots, purpose
        self.held = held
        self.basis, others = tied_basis(held)
        rest = held[others] @ self.basis
        self.rest = rest[abs(rest).sum(axis=1) > 1e-12 * abs(held[others]).sum(axis=1)] if len(others) else rest
        self.entries, self._means = np.flatnonzero(np.diff(self.basis.indptr)), np.zeros(form.shape[0])

    @cached_property
    def _loss(self) -> Array:
        form, purpose, basis = self.form, self.purpose, self.basis[self.entries]
        if not len(self.entries):
            return np.zeros((0, 0))
        purpose.check_free(basis.shape[1] if form.shape[1] == 1 else len(self.entries))
        rows, outputs = divmod(self.entries, form.shape[1])
        used, rows = np.unique(rows, return_inverse=True)
        form.design.check_copy(purpose.task, len(used) * form.design.shape[0])
        columns, counted = form.design.columns(used), self.curvature.diagonal.any(axis=1)
        if form.intercept is not None and not sp.issparse(columns) and counted.any():  # large means would hide the rank
            self._means[used] = columns[counted].mean(axis=0) * (used != form.intercept)
            columns -= self._means[used]
        return self.curvature.on_basis(columns, rows, outputs, basis, form.shape[1])

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """The coordinates' directions and the flat ones, in the columns of `basis`."""
        from scipy.linalg import null_space

        basis, rest = self.basis, self.rest
        what = f"{self.purpose.task} under {rest.shape[0]:,} equalities"
        check_size("memory", 32 * rest.shape[0] * rest.shape[1], what, self.purpose.remedy)
        total = self._loss + sum(sign * dense((own := root @ basis).T @ own) for sign, root in self.roots)
        scales = unit_scales(np.abs(total.diagonal()))
        total, scales = total * scales * scales[:, None], np.where(scales > 0, scales, 1.0)
        if rest.shape[0]:
            rows = rest.toarray() * scales
            inside = null_space(np.linalg.qr(rows / np.abs(rows).max(axis=1, keepdims=True), "r"), 1e-12)
            eigenvalues, directions = np.linalg.eigh(inside.T @ total @ inside)
            directions = inside @ directions
        elif (inverse := _inverse_root(total)) is not None:
            return scales[:, None] * inverse, inverse[:, :0]
        else:
            eigenvalues, directions = np.linalg.eigh(total)
        seen, directions = eigenvalues > 1e-12 * eigenvalues.max(initial=1.0), scales[:, None] * directions
        return directions[:, seen] / np.sqrt(eigenvalues[seen]), directions[:, ~seen]

    @property
    def rank(self) -> int:
        return self._spectrum[0].shape[1]

    @property
    def trace(self) -> float:
        """The share of the loss in the Hessian, summed over the coordinates."""
        return float(np.einsum("ij,ij->", self._spectrum[0], self._loss @ self._spectrum[0]))

    def _in_x(self, directions: Array) -> Array:
        check_size("memory", 8 * self.basis.shape[0] * directions.shape[1], self.purpose.task, self.purpose.remedy)
        moves = (self.basis @ directions).reshape(*self.form.shape, -1)
        if self.form.intercept is not None:
            moves[self.form.intercept] -= np.tensordot(self._means, moves, 1)
        return moves.reshape(self.basis.shape[0], -1)

    def directions(self) -> Array:
        """One column a coordinate, over the flat x."""
        return self._in_x(self._spectrum[0])

    def flat_directions(self) -> Array:
        return self._in_x(self._spectrum[1])

    def images(self) -> Array:
        """The change of the predictions for each coordinate, by row, output and coordinate."""
        (n, k), rank = (self.form.design.shape[0], self.form.shape[1]), self.rank
        check_size("memory", 24 * n * k * rank, self.purpose.task, self.purpose.remedy)
        used = np.unique(self.entries // k)
        moves = (self.basis[(used[:, None] * k + np.arange(k)).ravel()] @ self._spectrum[0]).reshape(
            len(used), k * rank
        )
        return (self.form.design.columns(used) @ moves - self._means[used] @ moves).reshape(n, k, rank)

    def solve(self, right: Array) -> Array:
        """The move on the face that balances each column of pulls."""
        directions, right = self._spectrum[0], right.reshape(*self.form.shape, -1)
        if self.form.intercept is not None:
            right = right - self._means[:, None, None] * right[self.form.intercept]
        return self._in_x(directions @ (directions.T @ (self.basis.T @ right.reshape(self.basis.shape[0], -1))))

    def undetermined(self, read: Callable[[Array], Array]) -> Array:
        """Flags for the entries of a linear function of the flat x that some flat direction changes."""
        flat = self._spectrum[1]
        if not flat.size:
            return np.zeros(1, bool)
        rng = np.random.default_rng(0)
        probes = np.c_[flat @ rng.standard_normal(flat.shape[1]), np.abs(flat).max() * rng.standard_normal(len(flat))]
        moved, usual = (np.abs(read(own)) for own in self._in_x(probes).T)
        return moved > 1e-7 * usual.max()


def _inverse_root(matrix: Array) -> Array | None:
    """The inverse of a unit-diagonal matrix's Cholesky factor, unless it is near singular. Eigenvalues cost more."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    if not len(matrix):
        return None
    factor, failure = dpotrf(matrix)
    inverse = factor if failure else dtrtri(factor)[0]
    return inverse if not failure and len(matrix) * np.square(inverse).sum() < 1e11 else None
