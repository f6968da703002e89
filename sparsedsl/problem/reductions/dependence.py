"""Finding whether some columns of a form are nearly dependent."""

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...form.form import Form
from ...linalg.factors import scaled_cholesky
from ...linalg.span import Span
from ...solvers.workers.remote import fits_client
from ...storage.columns import Columns, are_swamped, cheapest, dense, sampled_rows, weighted_gram
from ...storage.design import Design, Identity
from ...storage.views import Scaled, SideBySide

FAINT = 1e-5  # the sine of a column's angle to the span of the others
MOST_MADE_DENSE = 1 << 24  # entries


def can_be_read(form: Form) -> bool:
    """And is worth it: the columns of an identity are orthogonal, and a count proves no gap."""
    return (
        form.design.shape[0] > 0
        and not (form.limits or form.has_operator or isinstance(form.design, Identity))
        and fits_client(form)
    )


def loose_rows(form: Form) -> Array:
    """Flags for the rows of x on which nothing but the loss depends."""
    flags = np.array(form.penalty.free.all(axis=1))
    for coupling in form.couplings:
        flags[coupling.reached // form.shape[1]] = False
    return flags


def ones_first(form: Form, rows: Array) -> Array:
    return rows[np.argsort(rows != form.ones, kind="stable")]


def counted_rows(form: Form) -> Array:
    used = form.loss.rows_in_use
    return np.arange(form.design.shape[0]) if used is None else np.flatnonzero(used)


def unscaled(design: Design) -> Design:
    """Standardising rounds the entries, which would hide an exact dependence."""
    if isinstance(design, SideBySide):
        return SideBySide([unscaled(part) for part in design.parts])
    return design.base if isinstance(design, Scaled) else design


def scale_factors(design: Design) -> Array:
    """Those that `unscaled` leaves out."""
    if isinstance(design, SideBySide):
        return np.concatenate([scale_factors(part) for part in design.parts])
    return design.factors if isinstance(design, Scaled) else np.ones(design.shape[1])


def span_if_faint(form: Form, rows: Array, columns: Columns, links: Array | None = None) -> Span | None:
    """None unless the columns are nearly dependent, and not just exactly. `links` are further rows for them."""
    counted, has_ones = counted_rows(form), rows[0] == form.intercept
    columns = cheapest(columns if len(counted) == columns.shape[0] else columns[counted])
    if not len(counted):
        return None
    shifts = int(form.loss.ignores_shifts and not has_ones)
    centred = columns
    if not sp.issparse(columns) and (has_ones or shifts):  # every solver copes with a large mean
        middle = sampled_rows(columns, np.arange(len(columns)))[1]
        centred = columns - middle * (rows != form.intercept) * ~are_swamped(columns, middle)
    gram = weighted_gram(centred, np.ones(len(counted))) + (0.0 if links is None else links.T @ links)
    if not np.isfinite(gram).all() or not _is_faint(gram):
        return None
    table = dense(columns) if links is None else np.vstack([dense(columns), links])
    ones = np.broadcast_to((np.arange(len(table)) < len(counted))[:, None], (len(table), shifts))
    span = Span(np.hstack([ones, table]), keeps_first=has_ones or bool(shifts))
    kept = span.kept[shifts:] - shifts
    return span if len(span.blurred) or _is_faint(gram[np.ix_(kept, kept)]) else None


def _is_faint(gram: Array) -> bool:
    from scipy.linalg.lapack import dtrtri

    if len(gram) < 2:
        return False
    # The inverse's columns give each sine to all the other columns. The pivots give those to the earlier ones only.
    return not FAINT * np.linalg.norm(dtrtri(scaled_cholesky(gram)[1], lower=True)[0], axis=0).max() < 1
