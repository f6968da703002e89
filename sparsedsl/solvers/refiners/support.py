"""Newton steps on the support that a first-order method has found. They give the last digits at any conditioning."""

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.face import face_at, movable
from ...kernels.triangular import cholesky_solve, walk_in_box
from ...linalg.factors import scaled_cholesky
from ..working_set.columns import WorkingSet

_MOST_ENTRIES = 3000
_MOST_GROUP_TABLE = 30_000_000


def support_cost(working: WorkingSet, x: Array) -> float:
    """In the solvers' unit of work, which is about a nanosecond."""
    form = working.form
    size = np.count_nonzero(movable(form.penalty, x))
    groups = sum(len(layer.forest) * (1 if layer.row_scales is None else len(x)) for layer in form.penalty.layers)
    if form.penalty.uncompiled or form.is_tilted or not form.loss.has("curvature") or not 0 < size <= _MOST_ENTRIES:
        return np.inf
    if groups * size > _MOST_GROUP_TABLE or (working.columns is None and not working.prefers_gram):
        return np.inf
    if any(placed.atom.is_set for placed in form.penalty.opaque):
        return np.inf
    if any(o.separable is not None and o.separable.sizes.max(initial=0) > _MOST_ENTRIES for o in form.penalty.opaque):
        return np.inf  # a group's Hessian is over its zeros too
    n, density = form.design.shape[0], form.design.entries / (form.design.shape[0] * len(x))
    per_pair = 0 if working.prefers_gram else 4 * n * density**2 if form.design.is_sparse else n / 40
    return 150_000 + size**3 / 100 + size**2 * (15 + per_pair) + 20 * groups * size


def step_on_support(working: WorkingSet, x: Array, z: Array) -> Array | None:
    """One damped step, if that does not raise the objective."""
    form = working.form
    slopes = form.design.transposed_times(form.loss.gradient(z))
    face = face_at(form.penalty, x, slopes)
    if not len(face.entries):
        return None
    (rows, outputs), values = divmod(face.entries, x.shape[1]), np.take(x, face.entries)
    gradient = np.take(slopes, face.entries) + face.gradient
    if working.prefers_gram:
        hessian = working.gram()[rows][:, rows]
        if x.shape[1] > 1:
            hessian *= outputs[:, None] == outputs
    else:
        hessian = form.loss.curvature(z).on_entries(working.columns, rows, outputs)
    hessian += face.hessian
    lower, upper = face.lower - values, face.upper - values
    if face.piece.max() + 1 < len(values):
        signs = np.where(values < 0, -1.0, 1.0)
        basis = sp.csr_array((signs, (face.piece, np.arange(len(values)))))
        low, high = np.zeros(basis.shape[0]), np.zeros(basis.shape[0])
        low[face.piece], high[face.piece] = np.where(signs > 0, lower, -upper), np.where(signs > 0, upper, -lower)
        move = basis.T @ boxed_newton(basis @ (basis @ hessian).T, basis @ gradient, low, high)
    else:
        move = boxed_newton(hessian, gradient, lower, upper)
    before = form.objective(x, z)
    for length in 0.3 ** np.arange(8):
        moved = np.where(
            length * move <= lower, face.lower, np.where(length * move >= upper, face.upper, values + length * move)
        )
        # A group that has passed through its origin has most likely no place in the support.
        moved[face.groups[face.groups @ (values * moved) <= 0].any(axis=0)] = 0.0
        trial = x.copy()
        trial.flat[face.entries] = moved
        if form.objective(trial, form.predictions(trial)) <= before + 1e-15 * abs(before):
            return trial
    return None


def boxed_newton(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    if not np.isfinite(hessian).all():
        return np.zeros(len(gradient))
    scales, factor = scaled_cholesky(np.ascontiguousarray(hessian), 1e-11)
    target, step, units = -(gradient * scales)[None], np.zeros(len(scales)), np.where(scales > 0, scales, 1.0)
    cholesky_solve(factor, target)
    low, high = lower / units, upper / units
    walk_in_box(factor, target[0], low, high, step, np.empty((min(len(step), 50 + len(step) // 8), len(step))))
    return np.where(step <= low, lower, np.where(step >= high, upper, step * scales))
