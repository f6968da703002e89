"""The free columns in a basis in which orthogonality can be told from rounding.

A dual point that is orthogonal to each of two nearly equal columns, to within rounding, may be far from orthogonal to
their difference. The difference must then be a column itself.
"""

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..compiler.form import Form
from ..storage.columns import Columns, are_swamped, cheapest, dense, pick_columns, sampled_rows, weighted_gram
from .linear import scaled_cholesky

_FAINT = 1e-5  # the sine of a column's angle to the span of the others
_ROUNDING = 5e-15  # of an entry, as it is after printing fifteen digits
_MOST_COLUMNS, _MOST_MADE_DENSE = 1000, 1 << 24


def clear_columns(form: Form, rows: Array) -> Columns:
    """A column for each of these rows of x, with the same span on the samples in use, and zeros on the others."""
    columns, means = _centred(form, rows)
    places, directions = _faint_directions(columns, means, np.flatnonzero(_is_loose(form, rows)))
    if not len(places):
        return columns
    if not sp.issparse(columns):
        columns[:, places] = directions
        return columns
    picking = sp.eye_array(len(rows), format="csr")[places]
    return sp.csc_array(columns - columns @ picking.T @ picking + sp.csr_array(directions) @ picking)


def are_nearly_dependent(form: Form) -> bool:
    """Whether the free columns span some direction only through their last digits."""
    if form.limits or np.count_nonzero(form.penalty.free.any(axis=1)) < 2:
        return False
    rows = np.flatnonzero(_is_loose(form, np.arange(form.shape[0])))
    if not 1 < len(rows) <= min(_MOST_COLUMNS, form.design.most_held):
        return False
    return bool(_faint_directions(*_centred(form, rows), np.arange(len(rows)))[1].any())


def _is_loose(form: Form, rows: Array) -> Array:
    """Flags for those rows of x on which nothing but the loss depends."""
    flags, k = np.asarray(form.penalty.free[rows].all(axis=1)), form.shape[1]
    for coupling in form.couplings:
        flags &= coupling.transposed.indptr[(rows + 1) * k] == coupling.transposed.indptr[rows * k]
    return flags


def _centred(form: Form, rows: Array) -> tuple[Columns, Array]:
    """Beside an intercept dense columns lose their centres, so that a large mean is not taken for the intercept's."""
    columns, used, means = cheapest(form.design.columns(rows)), form.loss.rows_in_use, np.zeros(len(rows))
    if sp.issparse(columns):
        if used is not None:
            columns.data *= used[columns.indices]
        return columns, means
    is_ones, counted = rows == form.intercept, np.arange(len(columns)) if used is None else np.flatnonzero(used)
    if len(counted) and (form.loss.ignores_shifts or (is_ones.any() and len(rows) > 1)):
        # A median, since the mean of a column with one huge entry would swamp its others.
        middle = sampled_rows(columns, counted)[1]
        means = middle * ~is_ones * ~are_swamped(columns if used is None else columns[counted], middle)
        columns -= means
    if used is not None:
        columns[~used] = 0.0
    return columns, means


def _faint_directions(columns: Columns, means: Array, places: Array) -> tuple[Array, Array]:
    """Those of the `places` whose columns add little to the others', and an orthonormal basis of what they add.

    A column that adds only the rounding of its entries, as they were before centring, gets zeros.
    """
    n, nothing = columns.shape[0], (places[:0], np.zeros((0, 0)))
    if not 1 < len(places) <= _MOST_COLUMNS or (sp.issparse(columns) and n * len(places) > _MOST_MADE_DENSE):
        return nothing
    block = columns if len(places) == columns.shape[1] else pick_columns(columns, places)
    gram = weighted_gram(block, np.ones(n))
    if not np.isfinite(gram).all() or scaled_cholesky(gram)[1].diagonal().min() > _FAINT:
        return nothing
    lengths = np.sqrt(gram.diagonal())
    kept = np.flatnonzero(lengths)
    sizes = np.hypot(1, np.sqrt(n) * means[places[kept]] / lengths[kept])
    close, directions = _beyond_rounding(dense(block)[:, kept] / lengths[kept], sizes)
    return places[kept[close]], directions


def _beyond_rounding(units: Array, sizes: Array) -> tuple[Array, Array]:
    """As `_faint_directions`, for columns of length 1. `sizes` are their lengths before centring."""
    from scipy.linalg import qr, solve_triangular

    basis, upper, order = qr(units, mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > _FAINT)
    plain, close = order[:rank], order[rank:]
    if not len(close):
        return close, basis[:, :0]
    shares = solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    # Found row by row, the remainders have an error that does not grow with the rows, as the factors' does.
    remainders = units[:, close] - units[:, plain] @ shares
    remainders -= basis[:, :rank] @ (basis[:, :rank].T @ remainders)
    remainders /= _ROUNDING * (sizes[close] + sizes[plain] @ np.abs(shares))
    basis, upper, order = qr(remainders, mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > 1)
    return close[order], np.hstack([basis[:, :rank], np.zeros((len(units), len(close) - rank))])
