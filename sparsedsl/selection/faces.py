"""The subspace that a fit's zeros, ties and constraints leave, and the penalties' curvature along it."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape
from ..atoms import Bounds, Magnitudes, Squares
from ..atoms.entrywise import flat
from ..atoms.opaque import Opaque
from ..errors import ModelError
from ..form.form import Form
from ..form.ties import tied_basis
from ..language.curvature import Curvature
from ..linalg.factors import unit_scales
from ..size_limits import check_size
from ..storage.columns import dense
from ..storage.design import Identity

_REMEDY = "Choose the level with cross_validate"


def unknown(reason: str) -> ModelError:
    return ModelError(f"The degrees of freedom are not known: {reason}. {_REMEDY}.")


def _check_free(count: int) -> None:
    check_size("factor_rows", count, "The eigendecomposition for a fit's degrees of freedom", _REMEDY)


class Face:
    """Rows of `held` stay zero. The penalties' Hessian is the sum of `sign * root.T @ root` over `roots`."""

    def __init__(self, size: int) -> None:
        self.held = [sp.csr_array((0, size))]
        self.roots: list[tuple[float, Any]] = []

    def add(self, atom: Any, weight: float, shape: Shape, matrix: Any, u: Array, noise: Array) -> Array:
        """It returns the weighted atom's gradient in u, along the face."""
        if isinstance(atom, Bounds):
            self.held.append(matrix[(u <= flat(atom.lower, shape) + noise) | (u >= flat(atom.upper, shape) - noise)])
            return np.zeros(len(u))
        if isinstance(atom, Magnitudes):
            self.held.append(matrix[(flat(atom.weights, shape) > 0) & (np.abs(u) <= noise)])
            return weight * flat(atom.weights, shape) * np.sign(u) * (np.abs(u) > noise)
        if isinstance(atom, Squares):
            self.roots.append((1.0, sp.diags_array(np.sqrt(weight * flat(atom.weights, shape))) @ matrix))
            return weight * flat(atom.weights, shape) * u
        sets, weights = atom.flattened(np.arange(len(u)).reshape(shape))
        sets = sets.in_full()
        used = weights[sets.holder] > 0
        members, group = sets.members[used], sets.holder[used]
        shares = self._add_norms(atom.ord, weight * weights, group, matrix[members], u[members], noise[members])
        return np.bincount(members, weight * weights[group] * shares * np.sign(u[members]), len(u))

    def _add_norms(self, ord: float, weights: Array, group: Array, matrix: Any, u: Array, noise: Array) -> Array:
        """Each entry of u lies in one group. It returns the slope of that group's norm in the entry's magnitude."""
        sizes, largest = np.abs(u) * (np.abs(u) > noise), np.zeros(len(weights))
        np.maximum.at(largest, group, sizes)
        live = sizes > 0 if ord < 2 else largest[group] > 0
        self.held.append(matrix[~live])
        matrix, group, sizes, shares = matrix[live], group[live], sizes[live], 1.0 * live
        signed = sp.diags_array(np.sign(u[live])) @ matrix
        if ord == np.inf:
            is_top = sizes >= largest[group] - noise[live]
            top = np.flatnonzero(is_top)
            neighbours = group[top[1:]] == group[top[:-1]]
            self.held.append(signed[top[1:][neighbours]] - signed[top[:-1][neighbours]])
            shares[live] = is_top / np.bincount(group, is_top)[group]
        elif ord > 1:
            norms = (largest * np.bincount(group, (sizes / largest[group]) ** ord, len(weights)) ** (1 / ord))[group]
            root, ratios = np.sqrt(weights[group] * (ord - 1) / norms), sizes / norms
            shares[live] = ratios ** (ord - 1)
            slopes = sp.csr_array((root * shares[live], (group, np.arange(len(group)))), (len(weights), len(group)))
            self.roots += [(1.0, sp.diags_array(root * ratios ** (ord / 2 - 1)) @ matrix), (-1.0, slopes @ signed)]
        return shares

    def add_by_prox(
        self, atom: Opaque, weight: float, shape: Shape, matrix: Any, u: Array, slope: Array, typical: float
    ) -> None:
        """`u + step * slope` has the prox u, with the Jacobian inv(I + step * P) along the face, and 0 across it."""
        size = max(np.abs(u).max(), typical) or 1.0
        step, nudge = size / (np.abs(slope).max() or 1.0), 1e-7 * size
        v = (u + step * slope).reshape(shape)
        centre = atom.prox(v, step * weight)

        def change(direction: Array) -> Array:
            return (atom.prox(v + nudge * direction.reshape(shape), step * weight) - centre).ravel() / nudge

        moves = change(np.random.default_rng(0).standard_normal(len(u))) != 0
        if not np.any(np.abs(u) > 1e-6 * typical) and atom.has("dual_norm"):  # as at lambda_max, on the prox's kink
            moves[:] = False
        self.held.append(matrix[~moves])
        _check_free(count := int(moves.sum()))
        columns = [change(1.0 * (np.arange(len(u)) == entry))[moves] for entry in np.flatnonzero(moves)]
        jacobian = np.reshape(columns, (count, count))
        rates, directions = np.linalg.eigh((jacobian + jacobian.T) / 2)
        along, rows = rates > 1e-5, sp.csr_array(directions.T) @ matrix[moves]
        self.held.append(rows[~along])
        stiffness = np.where(rates[along] < 1 - 1e-6, 1 / rates[along] - 1, 0.0) / step
        self.roots.append((1.0, sp.csr_array(rows[along].multiply(np.sqrt(stiffness)[:, None]))))

    def trace(self, form: Form, curvature: Curvature) -> float:
        basis, others = tied_basis(held := sp.vstack(self.held, format="csr"))
        rest = held[others] @ basis
        rest = rest[abs(rest).sum(axis=1) > 1e-12 * abs(held[others]).sum(axis=1)]
        if isinstance(form.design, Identity) and curvature.is_diagonal and not self.roots and not rest.shape[0]:
            return float(np.count_nonzero(abs(basis).T @ flat(curvature.diagonal, form.loss.shape)))
        entries = np.flatnonzero(np.diff(basis.indptr))
        if not len(entries):
            return 0.0
        _check_free(basis.shape[1] if form.shape[1] == 1 else len(entries))
        what = f"Counting degrees of freedom under {rest.shape[0]:,} equalities"
        check_size("memory", 32 * rest.shape[0] * rest.shape[1], what, _REMEDY)
        loss = _loss_hessian(form, curvature, entries, basis[entries])
        total = loss + sum(sign * dense((root @ basis).T @ (root @ basis)) for sign, root in self.roots)
        scales = unit_scales(total.diagonal())
        loss, total = (matrix * scales * scales[:, None] for matrix in (loss, total))
        if rest.shape[0]:
            from scipy.linalg import null_space

            rows = rest.toarray() * np.where(scales > 0, scales, 1.0)
            inside = null_space(np.linalg.qr(rows / np.abs(rows).max(axis=1, keepdims=True), "r"), 1e-12)
            loss, total = (inside.T @ matrix @ inside for matrix in (loss, total))
        stiffness, directions = np.linalg.eigh(total)
        seen = stiffness > 1e-12 * stiffness.max(initial=1.0)
        return float(np.sum(np.einsum("ij,ij->j", directions, loss @ directions)[seen] / stiffness[seen]))


def _loss_hessian(form: Form, curvature: Any, entries: Array, basis: Any) -> Array:
    rows, outputs = divmod(entries, form.shape[1])
    used, rows = np.unique(rows, return_inverse=True)
    form.design.check_copy("Counting degrees of freedom", len(used) * form.design.shape[0])
    columns = form.design.columns(used)
    counted = curvature.diagonal.any(axis=1)
    if form.intercept is not None and not sp.issparse(columns) and counted.any():  # large means would hide the rank
        columns -= columns[counted].mean(axis=0) * (used != form.intercept)
    return curvature.on_basis(columns, rows, outputs, basis, form.shape[1])
