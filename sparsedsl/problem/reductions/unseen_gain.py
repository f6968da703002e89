"""What a bound may miss along nearly dependent columns that keep their basis, since bounds or couplings reach them."""

import numpy as np
import scipy.sparse as sp

from ...arrays import EPS, Array
from ...certificate.gap import Certificate, Evaluation
from ...certificate.orthogonal import ORTHOGONAL, centred_columns
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...solvers.split import subgradient
from ...storage.columns import dense
from .dependence import (
    FAINT,
    MOST_MADE_DENSE,
    can_be_read,
    counted_rows,
    loose_rows,
    ones_first,
    scale_factors,
    span_if_faint,
    unscaled,
)

_UNSEEN = 1e-11  # the sine from which the certificate's cosines prove too little
_HELD_BY_NOISE = 1e-9  # the cosine of a column and the dual point
_MOST_HELD = 300


def unseen_gain(form: Form, best: Evaluation) -> float:
    """What the bound may miss along nearly dependent columns: their products' errors, times how far they can move."""
    if (form.penalty.bounds is None and not form.couplings) or not can_be_read(form):
        return 0.0
    if not _hides_a_direction(form, x := best.x, _movable_rows(form, best)):
        return 0.0
    rows = np.flatnonzero(form.penalty.unpenalised.any(axis=1))
    if form.penalty.bounds is None or form.is_tilted or len(rows) > _most_held(form):
        return np.inf
    lower, upper = (np.broadcast_to(own, x.shape)[rows] for own in form.penalty.bounds)
    has_lower, has_upper = np.isfinite(lower).all(axis=1), np.isfinite(upper).all(axis=1)
    is_open, is_boxed, is_signed = ~(has_lower | has_upper), has_lower & has_upper, has_lower ^ has_upper
    is_held = np.isin(np.arange(len(x)), rows[~is_open])
    is_linked = any(is_held[own.reached // x.shape[1]].any() for own in form.couplings if not own.is_void)
    if is_linked or _hides_a_direction(form, x, form.penalty.unpenalised.any(axis=1) & ~is_held):
        return np.inf
    columns = dense(centred_columns(form, rows))
    errors = ORTHOGONAL * np.linalg.norm(columns, axis=0) + EPS * np.sqrt(len(columns)) * form.effects[rows]
    if is_open.any():  # they move too, to make up for the others
        lengths = np.linalg.norm(columns[:, is_open], axis=0) + 1e-300
        shares = np.linalg.lstsq(columns[:, is_open] / lengths, columns[:, ~is_open], rcond=None)[0]
        errors[~is_open] += errors[is_open] / lengths @ np.abs(shares)
    reach = errors[is_boxed] @ (upper - lower)[is_boxed].max(axis=1)
    if (is_signed := is_signed & columns.any(axis=0)).any():
        rays = columns[:, is_signed] * np.where(has_lower, 1.0, -1.0)[is_signed] / errors[is_signed]
        rooms = np.where(has_lower[:, None], x[rows] - lower, upper - x[rows])[is_signed] * errors[is_signed, None]
        shifts = np.isin(np.arange(len(columns)), counted_rows(form))[:, None] * form.loss.ignores_shifts
        reach += _reach_in_cone(rays, rooms, np.hstack([shifts, columns[:, is_open]]))
    return float(reach) * _steepness(form, x) if reach < np.inf else np.inf


def _is_slack(penalty: Regulariser, x: Array) -> Array:
    """Flags for the entries that can move a little at no cost."""
    lower, upper = penalty.bounds or (-np.inf, np.inf)
    return penalty.unpenalised & (lower < x) & (x < upper)


def _movable_rows(form: Form, best: Evaluation) -> Array:
    """Flags for those with an entry that is slack, or that only rounding error holds at its bound."""
    penalty, n = form.penalty, form.design.shape[0]
    flags = _is_slack(penalty, best.x)
    if (
        0 < np.count_nonzero(flags.all(axis=1)) + (form.shape[1] > 1) <= _MOST_HELD
        and (penalty.unpenalised & ~flags).any()
    ):
        if best.proof is None:  # the solver has kept no gradient
            best = Certificate(form).evaluate(best.x, duals=best.duals)
        noise = _HELD_BY_NOISE * np.sqrt(n) * form.effects[:, None] * np.linalg.norm(best.theta, axis=0)
        flags = flags | (penalty.unpenalised & (np.abs(best.gradient) < noise))
    # Outputs that use more columns than there are rows between them would show a dependence that none of them has.
    in_any = flags.any(axis=1)
    return np.array(in_any if np.count_nonzero(in_any) <= min(n, _MOST_HELD) else flags.all(axis=1))


def _most_held(form: Form) -> int:
    design = form.design
    return min(_MOST_HELD, MOST_MADE_DENSE // design.shape[0] if design.is_sparse else design.most_held)


def _reach_in_cone(rays: Array, multiples: Array, lines: Array) -> float:
    """The greatest sum of positive multiples of the rays that go as far as these do, beside any of the lines.

    It is finite if all the rays lean one way. The point of their convex hull that is nearest to 0 shows which.
    """
    from scipy.optimize import nnls

    lines, unit = lines[:, lines.any(axis=0)], np.linalg.norm(rays, axis=0).max()
    basis = np.linalg.qr(lines).Q
    rays = (rays - basis @ (basis.T @ rays)) / unit
    system = np.vstack([rays, np.ones(rays.shape[1])])
    nearest = rays @ nnls(system, np.r_[np.zeros(len(rays)), 1.0], maxiter=30 * _MOST_HELD)[0]
    least = (rays.T @ nearest).min() - 16 * EPS * (length := np.linalg.norm(nearest))
    return float(np.linalg.norm(rays @ multiples, axis=0).sum() * length / least) if least > FAINT * length else np.inf


def _hides_a_direction(form: Form, x: Array, flags: Array) -> bool:
    """Whether these unpenalised columns are too nearly dependent, with those that a bound or a coupling reaches."""
    rows = ones_first(form, np.flatnonzero(flags))
    if not 1 < len(rows) <= _most_held(form) or loose_rows(form)[rows].all():
        return False
    columns = dense(unscaled(form.design).columns(rows))
    links = _links(form, x, rows, np.linalg.norm(columns, axis=0)) if form.couplings else None
    span = span_if_faint(form, rows, columns, links)
    return span is not None and (len(span.blurred) > 0 or span.faintness < _UNSEEN)


def _links(form: Form, x: Array, rows: Array, lengths: Array) -> Array:
    """The couplings' rows that resist a move, as further rows for the unscaled columns, which have these lengths.

    Each counts by a power of 2: as much as its slope does beside the loss's, short of outweighing any of its columns.
    """
    flags = [~_is_slack(own.penalty, own.argument(x))[:, 0] for own in form.couplings]
    joined = sp.vstack([own.matrix[resists] for own, resists in zip(form.couplings, flags, strict=True)], format="csr")
    joined = joined[:, rows * form.shape[1]]
    filled = np.flatnonzero(np.diff(joined.indptr))[: MOST_MADE_DENSE // len(rows)]
    links = joined[filled].toarray() / scale_factors(form.design)[rows]
    ratios = np.where((links != 0) & (lengths > 0), lengths / np.linalg.norm(links, axis=0), np.inf)
    if (least := ratios.min(initial=np.inf)) == np.inf:
        return links
    slopes = [own.penalty.slopes() + (np.inf if own.is_constraint else 0.0) for own in form.couplings]
    weights = np.concatenate(slopes)[np.concatenate(flags)][filled] / _steepness(form, x)
    weights = np.fmax(np.minimum(weights, ratios.min(axis=1)), least)
    return links * np.exp2(np.round(np.log2(np.where(weights < np.inf, weights, least))))[:, None]


def _steepness(form: Form, x: Array) -> float:
    has_slopes = form.loss.has("gradient") or form.loss.has("prox")
    return form.loss.steepness(subgradient(form.loss, form.predictions(x))) if has_slopes else np.inf
