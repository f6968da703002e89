"""A Newton step on the fused pieces that a first-order method has found.

With one unknown a piece, the penalty is linear until two pieces meet, or one reaches zero or a bound. The step ties
them there and goes on. Only a prox can split a piece again.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.form import Form
from ...form.fusion import Fusion
from ...form.ties import pairs_of
from ...kernels.forests import connect
from ...linalg.factors import factorised
from ..working_set.columns import WorkingSet

_MOST_PIECES = 2000
_MOST_MEETINGS = 150


def has_pieces(working: WorkingSet) -> bool:
    """Whether the penalty is graphs, magnitudes, squares and bounds, beside a loss with a Hessian."""
    form = working.form
    is_plain = not (form.penalty.layers or form.penalty.opaque) and form.loss.has("curvature")
    graphs = [isinstance(coupling, Fusion) and not coupling.graph.joint for coupling in form.couplings]
    return is_plain and all(graphs) and working.columns is not None


def piece_cost(working: WorkingSet, x: Array) -> float:
    """In the solvers' unit of work."""
    form, count = working.form, len(np.unique(np.abs(x)))
    size = count if x.shape[1] == 1 else int(np.count_nonzero(x))
    if size > _MOST_PIECES:
        return np.inf
    entries = form.design.entries + 30 * sum(coupling.matrix.nnz for coupling in form.couplings)
    return 3e6 + 2 * entries + count**3 / 50 + size**2 * (20 + form.design.shape[0] / 40 * (not working.prefers_gram))


def step_on_pieces(working: WorkingSet, x: Array, z: Array) -> Array | None:
    """A point with a lower objective, if the step finds one."""
    form, penalty, flat = working.form, working.form.penalty, x.ravel()
    lower, upper = (np.broadcast_to(b, x.shape).ravel() for b in penalty.bounds or (-np.inf, np.inf))
    l1, ridge = (np.broadcast_to(0.0 if w is None else w, x.shape).ravel() for w in (penalty.l1, penalty.ridge))
    basis = _basis(form, flat, (flat == lower) | (flat == upper) | ((flat == 0) & (l1 > 0)))
    if not 0 < basis.shape[1] <= _MOST_PIECES:
        return None
    gradient = form.design.transposed_times(form.loss.gradient(z)).ravel() + l1 * np.sign(flat) + ridge * flat
    # Each kink is a row, turned so that its room, the distance to it, is positive.
    rows = [basis * np.sign(flat * l1)[:, None], basis, -basis]
    rooms = [np.where(l1 > 0, np.abs(flat), np.inf), flat - lower, upper - flat]
    for coupling in form.couplings:
        jumps, weights = coupling.matrix @ flat, coupling.penalty.l1
        if weights is None:  # a graph that costs nothing, as at lam 0
            continue
        gradient += coupling.transposed @ (weights[:, 0] * np.sign(jumps))
        rows.append((coupling.matrix @ basis) * np.sign(jumps)[:, None])
        rooms.append(np.where(weights[:, 0] > 0, np.abs(jumps), np.inf))
    room = np.concatenate(rooms)
    kinks = np.flatnonzero((room > 0) & (room < np.inf))
    hessian = _hessian(working, z, basis) + np.diag(abs(basis).T @ ridge)
    if not np.isfinite(hessian).all():
        return None
    move = basis @ _walk(hessian, basis.T @ gradient, sp.vstack(rows, format="csr")[kinks], room[kinks])
    before = form.objective(x, z)
    for length in (1.0, 0.3, 0.1):
        trial = np.clip(flat + length * move, lower, upper).reshape(x.shape)
        if form.objective(trial, form.predictions(trial)) < before:
            return trial
    return None


def _basis(form: Form, x: Array, is_held: Array) -> Any:
    """One column for each piece that can move, with the signs of its entries."""
    piece = np.arange(len(x))
    for coupling in form.couplings:
        _, tails, heads, signs = pairs_of(coupling.matrix)
        tied = x[tails] == signs * x[heads]
        connect(piece, tails[tied], heads[tied])
    moving = np.flatnonzero(np.bincount(piece, is_held, len(x))[piece] == 0)
    labels, number = np.unique(piece[moving], return_inverse=True)
    return sp.csr_array((np.where(x[moving] < 0, -1.0, 1.0), (moving, number)), shape=(len(x), len(labels)))


def _hessian(working: WorkingSet, z: Array, basis: Any) -> Array:
    k, entries = working.form.shape[1], np.flatnonzero(np.diff(basis.indptr))
    (rows, outputs), own = divmod(entries, k), basis[entries]
    if working.prefers_gram and (k > 1 or len(entries) <= _MOST_PIECES):
        hessian = working.gram()[np.ix_(rows, rows)] * (outputs[:, None] == outputs)
        return own.T @ (own.T @ hessian).T
    used, places = np.unique(rows, return_inverse=True)
    return working.form.loss.curvature(z).on_basis(working.columns[:, used], places, outputs, own, k)


def _walk(hessian: Array, gradient: Array, kinks: Any, room: Array) -> Array:
    """Towards the quadratic's minimiser, keeping `room + kinks @ move` at zero wherever it gets there."""
    solve, move = factorised(hessian, 1e-9), np.zeros(len(gradient))
    direction, met, count = -solve(gradient[:, None])[:, 0], np.empty((_MOST_MEETINGS, len(move))), 0
    for _ in range(_MOST_MEETINGS):
        rates = kinks @ direction
        lengths = np.where(rates < -1e-9 * np.abs(direction).max(), np.maximum(room, 0) / -rates, np.inf)
        if not (length := lengths.min(initial=np.inf)) < 1:
            return move + direction
        first, row = int(lengths.argmin()), np.zeros(len(move))
        move, room, direction = move + length * direction, room + length * rates, (1 - length) * direction
        span, room[first] = slice(*kinks.indptr[first : first + 2]), np.inf
        row[kinks.indices[span]] = kinks.data[span]
        free = solve(row[:, None])[:, 0]
        response = free - (met[:count] @ row) @ met[:count]
        if (give := row @ response) > 1e-13 * (row @ free):  # else the earlier ties imply this one
            met[count], count = response / np.sqrt(give), count + 1
            direction -= response * (row @ direction / give)
    return move
