"""Finding that a model has no minimiser, because its loss falls for ever along a direction that nothing resists.

The point that a solver reached only suggests where to look. The warning rests on a direction that is checked against
every row, so an early stop can hide a separation but cannot invent one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..errors import ConvergenceWarning, warn
from ..form.face import tied_basis
from ..form.form import Form
from ..form.regulariser import Regulariser
from ..language.linear_maps import Gather
from ..storage.columns import dense

# A solver drives every separated margin past this, so the smaller ones are held as they are.
_WIDE_MARGIN = 3.0
# The point's own free part is tried as the direction first. Past either limit, it alone is.
_MOST_DIRECTIONS = 500
_MOST_TABLE = 10_000_000


def warn_if_unattained(form: Form, x: Array, budgets: Sequence[Form] = ()) -> None:
    """`budgets` are the left sides of constraints, which the direction must leave as they are."""
    if form.loss.has_asymptotes and _is_separated(form, x, budgets):
        warn(
            f"The model has no minimiser: a direction that nothing penalises separates the data, and {form.loss.name} "
            "falls for ever along it. The sizes of those coefficients depend on where the solver stopped. Penalise "
            "them, as with a small Ridge(), or drop the feature, or the output with one label or no counts.",
            ConvergenceWarning,
        )


def _is_separated(form: Form, x: Array, budgets: Sequence[Form]) -> bool:
    free = np.logical_and.reduce([_unresisted(own.penalty, x) for own in (form, *budgets)])
    if form.loss.is_deferred and form.couplings:  # they may hold all but the intercept, which spares loading the rows
        tied = _tied_entries(_limits(form, x, budgets)[0], np.flatnonzero(free))[0]
        free = np.diff(tied.indptr).reshape(x.shape) > 0
    rows = np.flatnonzero(free.any(axis=1))
    if not len(rows) or (len(rows) == 1 and rows[0] == form.ones and form.loss.holds_intercepts):
        return False
    rising, level = form.loss.margins(z := form.predictions(x))
    if not (wide := rising @ z.ravel() > _WIDE_MARGIN).any():
        return False
    zero, signed = _limits(form, x, budgets)
    basis, zero = _tied_entries(zero, np.flatnonzero(free))
    bases = [sp.csr_array(basis @ (basis.T @ x.reshape(-1, 1) / abs(basis).sum(axis=0)[:, None]))]
    bases += [basis] * (basis.shape[1] <= min(_MOST_DIRECTIONS, _MOST_TABLE // level.shape[1]))
    level = sp.vstack([level, rising[~wide], *(part for own in budgets for part in own.loss.margins(z))])
    for units, moves, reach in (_unit_moves(form, basis) for basis in bases if basis.nnz):
        gains, kept = (own @ moves / (abs(own) @ reach).clip(min=1)[:, None] for own in (rising[wide], level))
        if _can_rise(gains, _unit_rows(signed, units), np.vstack([kept, _unit_rows(zero, units)])):
            return True
    return False


def _sides(penalty: Regulariser) -> Array:
    """1 where an entry has a lower bound, plus 2 where it has an upper one."""
    lower, upper = penalty.bounds or (-np.inf, np.inf)
    return np.broadcast_to(np.isfinite(lower) + 2 * np.isfinite(upper), penalty.shape)


def _unresisted(penalty: Regulariser, x: Array) -> Array:
    """Entries that can go on for ever at no cost, and do not rest on a bound."""
    flags = penalty.unpenalised
    if penalty.bounds is not None:
        flags = flags & (penalty.bounds[0] < x) & (x < penalty.bounds[1]) & (_sides(penalty) < 3)
    return np.broadcast_to(flags, x.shape)


def _limits(form: Form, x: Array, budgets: Sequence[Form]) -> tuple[Any, Any]:
    """The rows that a direction must make zero, and those that it must not make negative."""
    entries, zero, signed = sp.eye_array(x.size, format="csr"), [], []
    for own in (form, *budgets):
        if own.penalty.tilt is not None:  # a linear term that rises stops the fall
            signed.append(sp.csr_array(-np.broadcast_to(own.penalty.tilt, x.shape).reshape(1, -1)))
        for matrix, penalty, point in [(entries, own.penalty, x)] + [
            (c.matrix, c.penalty, c.argument(x)) for c in own.couplings
        ]:
            free, sides = _unresisted(penalty, point).ravel(), _sides(penalty).ravel()
            zero.append(matrix[:0] if matrix is entries else matrix[~free])
            signed += [matrix[free & (sides == 1)], -matrix[free & (sides == 2)]]
    return sp.vstack(zero, format="csr"), sp.vstack(signed, format="csr")


def _tied_entries(zero: Any, free: Array) -> tuple[Any, Any]:
    """A basis for the free entries under the rows that fix one of them or tie two; and the other rows."""
    basis, others = tied_basis(zero[:, free])
    return sp.csr_array(Gather(free, zero.shape[1]).matrix.T @ basis), zero[others]


def _unit_moves(form: Form, basis: Any) -> tuple[Any, Array, Array]:
    """Each direction, scaled so that its usual effect on z is 1; its effect on the flat z; and the largest on each.

    Scaled by its largest effect, a column with one huge entry would seem to leave the other rows alone.
    """
    (n, p), k, count = form.design.shape, form.shape[1], basis.shape[1]
    by_row = sp.csr_array(basis.reshape((p, k * count)))
    rows, (moves, sizes) = np.flatnonzero(np.diff(by_row.indptr)), np.zeros((2, n, k * count))
    for span, block in form.design.panels(rows):
        moves += dense(block @ by_row[rows[span]])
        sizes += dense(abs(block) @ abs(by_row[rows[span]]))
    sizes = sizes.reshape(n * k, count)
    units = np.array([1 / np.quantile(own[own > 0], 0.25) if own.any() else 1.0 for own in sizes.T])
    return basis @ sp.diags_array(units), moves.reshape(n * k, count) * units, (sizes * units).max(axis=1)


def _unit_rows(matrix: Any, basis: Any) -> Array:
    sizes = (abs(matrix) @ abs(basis)).sum(axis=1)
    return dense(matrix[sizes > 0] @ basis) / sizes[sizes > 0, None]


def _can_rise(gains: Array, signed: Array, held: Array) -> bool:
    """Whether some v has gains @ v >= 0 and not all 0, signed @ v >= 0, and held @ v = 0."""
    squares, vectors = np.linalg.eigh(held.T @ held)
    null = vectors[:, squares <= 1e-12 * max(squares[-1], 1.0)]
    rising = gains @ null
    if np.abs(rising).max(initial=0) < 1e-7:
        return False
    from scipy.optimize import linprog

    limits = np.vstack([rising, signed @ null])
    found = linprog(-rising.sum(axis=0), -limits, np.zeros(len(limits)), bounds=(-1, 1), options={"time_limit": 5.0})
    if found.x is None:
        return False
    gain, errors = (rising @ found.x).max(), np.r_[-limits @ found.x, np.abs(held @ (null @ found.x))]
    return bool(gain > 1e-7 and errors.max() <= 1e-10 * gain)
