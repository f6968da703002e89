"""A Newton step on the face that a first-order method has found, for a penalty that is linear or quadratic there.

With one unknown for each entry of the support, or for each fused piece, the penalty is smooth until two pieces meet, or
one reaches zero or a bound. The step ties them there and goes on. Only a prox can split a piece again.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.face import tied_basis
from ...form.fusion import Fusion
from ...language.linear_maps import Gather
from ...linalg.factors import factorised
from .. import tuning
from ..working_set.columns import WorkingSet

_MOST_MEETINGS = 150


def has_face_step(working: WorkingSet) -> bool:
    """Whether the penalty is graphs, magnitudes, squares and bounds, beside a loss with a Hessian."""
    form = working.form
    is_plain = not (form.penalty.layers or form.penalty.opaque) and form.loss.has("curvature")
    graphs = [isinstance(coupling, Fusion) and not coupling.graph.joint for coupling in form.couplings]
    return is_plain and all(graphs) and (working.columns is not None or (working.prefers_gram and not graphs))


def face_cost(working: WorkingSet, x: Array) -> float:
    """In the solvers' unit of work."""
    form, count = working.form, len(np.unique(np.abs(x)))
    size = count if x.shape[1] == 1 else int(np.count_nonzero(x))
    if size > tuning.MOST_PIECES:
        return np.inf
    entries = form.design.entries + 30 * sum(coupling.matrix.nnz for coupling in form.couplings)
    return 3e6 + 2 * entries + count**3 / 50 + size**2 * (20 + form.design.shape[0] / 40 * (not working.prefers_gram))


def step_on_face(working: WorkingSet, x: Array, z: Array) -> Array | None:
    """A point with a lower objective, if the step finds one."""
    form, penalty, flat = working.form, working.form.penalty, x.ravel()
    lower, upper = (np.broadcast_to(b, x.shape).ravel() for b in penalty.bounds or (-np.inf, np.inf))
    l1, ridge = (np.broadcast_to(0.0 if w is None else w, x.shape).ravel() for w in (penalty.l1, penalty.ridge))
    rests = np.flatnonzero((flat == lower) | (flat == upper) | ((flat == 0) & (l1 > 0)))
    held = [Gather(rests, x.size).matrix]
    held += [coupling.matrix[coupling.matrix @ flat == 0] for coupling in form.couplings]
    basis = tied_basis(sp.vstack(held, format="csr"))[0]
    if not 0 < basis.shape[1] <= tuning.MOST_PIECES:
        return None
    gradient = form.design.transposed_times(form.loss.gradient(z)).ravel() + l1 * np.sign(flat) + ridge * flat
    gradient += 0.0 if penalty.tilt is None else np.broadcast_to(penalty.tilt, x.shape).ravel()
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


def _hessian(working: WorkingSet, z: Array, basis: Any) -> Array:
    k, entries = working.form.shape[1], np.flatnonzero(np.diff(basis.indptr))
    (rows, outputs), own = divmod(entries, k), basis[entries]
    if working.prefers_gram and (k > 1 or len(entries) <= tuning.MOST_PIECES):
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
