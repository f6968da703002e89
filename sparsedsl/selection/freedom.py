"""Degrees of freedom: the trace of the Jacobian of the predictions in the data.

Near a fit, the zeros, ties and active constraints hold the variables to a subspace. On it the penalties are smooth,
with a Hessian P beside the loss's H, and the trace is that of pinv(H + P) @ H.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms import Bounds, Differences, GroupNorms, Magnitudes, Squares
from ..atoms.entrywise import flat
from ..compiler.compiled import Compiled
from ..compiler.form import Form
from ..compiler.latent import lowered
from ..compiler.layout import constant_of
from ..compiler.model import Piece, unwrapped
from ..errors import ModelError
from ..language.data_term import DataTerm
from ..language.linear_maps import Gather
from ..problem.fit import Fit
from ..problem.problem import Problem
from ..solvers.linear import unit_scales
from ..solvers.start import null_fit
from ..storage.design import Identity, dense

MOST_FREE = 3000  # each fit costs an eigendecomposition of this many rows


def unknown(reason: str) -> ModelError:
    return ModelError(f"The degrees of freedom are not known: {reason}. Choose the level with cross_validate.")


class Freedom:
    """For the fits of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.compiled = problem, problem._compiled
        form = self.compiled.form(None)
        if self.compiled.model.budgets:
            raise unknown("the model bounds a loss or a penalty")
        if not (form.loss.shape[0] and form.loss.has("curvature")):
            raise unknown(f"{form.loss.name} has no curvature" if form.loss.name else "the model has no loss")
        self.terms = list(_terms(self.compiled))

    def of(self, fit: Fit) -> float:
        origin = fit._solved("select")
        form, values, point = self.compiled.form(origin.values), origin.values, origin.point
        is_exact = not form.couplings and self.problem._solver in ("auto", "coordinate", "proximal", "direct")
        if not is_exact:  # the zeros of a linear map show only as small numbers
            point = (
                self.problem.solve(params=values, tol=1e-12, warm_start=point, progress=False)._solved("select").point
            )
        x, face = self.compiled.layout.pack(point), _Face(math.prod(form.shape))
        typical = 0.0 if is_exact else _typical_size(form, x)
        for piece, atom, shape, matrix, offset in self.terms:
            if (weight := piece.multiplier.evaluate(values)) or piece.is_set:
                noise = abs(matrix) @ (1e-13 * np.abs(x.ravel()) + 1e-6 * typical) + 1e-13 * np.abs(offset)
                face.add(atom, weight, shape, matrix, matrix @ x.ravel() + offset, noise)
        return face.trace(form, form.predictions(x))


def _terms(compiled: Compiled) -> Iterator[tuple[Piece, Any, tuple[int, ...], Any, Array]]:
    """Each penalty and set as an atom of `matrix @ x + offset`."""
    layout = compiled.layout
    plain, on_parts = lowered(compiled.model.pieces, layout.hidden)
    for piece, parts in on_parts:
        positions = layout.placement_of_parts(parts).positions
        matrix = Gather(positions.ravel(), math.prod(layout.shape)).matrix
        yield piece, piece.function, positions.shape, matrix, np.zeros(positions.size)
    for piece in plain:
        atom, expression = piece.function, piece.expression
        if isinstance(atom, Differences):
            atom, expression = unwrapped(atom.composed(expression.shape), expression)
        if isinstance(atom, Magnitudes | Squares | Bounds | GroupNorms):
            yield piece, atom, expression.shape, layout.matrix(expression, piece.sees_scale), constant_of(expression)
        elif not isinstance(atom, DataTerm):
            raise unknown(f"{type(piece.source).__name__} does not say where it is smooth")


def _typical_size(form: Form, x: Array) -> float:
    """Of a coefficient: the largest in x, or in one step of steepest descent, since x may be all noise."""
    z = form.predictions(null_fit(form)[0])
    slope = form.design.transposed_times(form.loss.gradient(z))
    change = form.design.times(slope)
    bend = inner(change, form.loss.curvature(z).times(change))
    step = np.abs(slope).max() * inner(slope, slope) / bend if bend > 0 else 0.0
    return max(step, np.abs(x if form.ones is None else np.delete(x, form.ones, 0)).max(initial=0))


class _Face:
    """Rows of `held` stay zero. The penalties' Hessian is the sum of `sign * root.T @ root` over `roots`."""

    def __init__(self, size: int) -> None:
        self.held = [sp.csr_array((0, size))]
        self.roots: list[tuple[float, Any]] = []

    def add(self, atom: Any, weight: float, shape: tuple[int, ...], matrix: Any, u: Array, noise: Array) -> None:
        if isinstance(atom, Bounds):
            self.held.append(matrix[(u <= flat(atom.lower, shape) + noise) | (u >= flat(atom.upper, shape) - noise)])
        elif isinstance(atom, Magnitudes):
            self.held.append(matrix[(flat(atom.weights, shape) > 0) & (np.abs(u) <= noise)])
        elif isinstance(atom, Squares):
            self.roots.append((1.0, sp.diags_array(np.sqrt(weight * flat(atom.weights, shape))) @ matrix))
        else:
            sets, weights = atom.flattened(np.arange(len(u)).reshape(shape))
            sets = sets.in_full()
            used = weights[sets.holder] > 0
            members, group = sets.members[used], sets.holder[used]
            self._add_norms(atom.ord, weight * weights, group, matrix[members], u[members], noise[members])

    def _add_norms(self, ord: float, weights: Array, group: Array, matrix: Any, u: Array, noise: Array) -> None:
        """Each entry of u lies in one group."""
        sizes, largest = np.abs(u) * (np.abs(u) > noise), np.zeros(len(weights))
        np.maximum.at(largest, group, sizes)
        live = sizes > 0 if ord < 2 else largest[group] > 0
        self.held.append(matrix[~live])
        matrix, group, sizes = matrix[live], group[live], sizes[live]
        signed = sp.diags_array(np.sign(u[live])) @ matrix
        if ord == np.inf:
            top = np.flatnonzero(sizes >= largest[group] - noise[live])
            neighbours = group[top[1:]] == group[top[:-1]]
            self.held.append(signed[top[1:][neighbours]] - signed[top[:-1][neighbours]])
        elif ord > 1:
            norms = (largest * np.bincount(group, (sizes / largest[group]) ** ord, len(weights)) ** (1 / ord))[group]
            root, ratios = np.sqrt(weights[group] * (ord - 1) / norms), sizes / norms
            slopes = sp.csr_array(
                (root * ratios ** (ord - 1), (group, np.arange(len(group)))), (len(weights), len(group))
            )
            self.roots += [(1.0, sp.diags_array(root * ratios ** (ord / 2 - 1)) @ matrix), (-1.0, slopes @ signed)]

    def trace(self, form: Form, z: Array) -> float:
        basis, rest = _tied_basis(sp.vstack(self.held, format="csr"))
        curvature = form.loss.curvature(z)
        if isinstance(form.design, Identity) and curvature.is_diagonal and not self.roots and not rest.shape[0]:
            return float(np.count_nonzero(abs(basis).T @ flat(curvature.diagonal, z.shape)))
        entries = np.flatnonzero(np.diff(basis.indptr))
        if not len(entries):
            return 0.0
        if (count := basis.shape[1] if form.shape[1] == 1 else len(entries)) > MOST_FREE:
            raise unknown(f"a fit has {count:,} free coefficients, and the limit is {MOST_FREE:,}")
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


def _tied_basis(held: Any) -> tuple[Any, Any]:
    """Sparse columns that span what the rows x[i] = 0 and x[i] = +-x[j] leave; and the other rows, in that basis."""
    from scipy.sparse.csgraph import connected_components

    held.eliminate_zeros()
    size, counts = held.shape[1], np.diff(held.indptr)
    short = np.flatnonzero((counts == 1) | (counts == 2))
    first, last = held.indptr[short], held.indptr[short + 1] - 1
    is_tie = np.abs(held.data[first]) == np.abs(held.data[last])
    first, last = first[is_tie], last[is_tie]
    # Node i stands for x[i] and node i + size for -x[i]. An entry that is joined to its own negative is zero.
    tails, heads = held.indices[first], held.indices[last] + size * (held.data[first] == held.data[last])
    ends = np.r_[tails, tails + size], np.r_[heads, (heads + size) % (2 * size)]
    graph = sp.csr_array((np.ones(len(ends[0])), ends), (2 * size, 2 * size))
    plus, minus = connected_components(graph, directed=False)[1].reshape(2, size)
    free = np.flatnonzero(plus != minus)
    pieces, piece = np.unique(np.minimum(plus, minus)[free], return_inverse=True)
    basis = sp.csr_array((np.sign(plus - minus)[free].astype(float), (free, piece)), (size, len(pieces)))
    others = np.ones(len(counts), bool)
    others[short[is_tie]] = False
    rest = held[others] @ basis
    return basis, rest[abs(rest).sum(axis=1) > 1e-12 * abs(held[others]).sum(axis=1)]


def _loss_hessian(form: Form, curvature: Any, entries: Array, basis: Any) -> Array:
    rows, outputs = divmod(entries, form.shape[1])
    used, rows = np.unique(rows, return_inverse=True)
    columns = form.design.columns(used)
    if form.intercept is not None and not sp.issparse(columns):  # large means would hide the rank
        columns -= columns.mean(axis=0) * (used != form.intercept)
    if form.shape[1] > 1:
        return basis.T @ (basis.T @ curvature.on_entries(columns, rows, outputs)).T
    columns = sp.csc_array(columns @ basis) if sp.issparse(columns) else np.asfortranarray(columns @ basis)
    return curvature.on_entries(columns, np.arange(basis.shape[1]), np.zeros(basis.shape[1], np.int64))
