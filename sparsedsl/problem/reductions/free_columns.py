"""Solving with an orthogonal basis in the place of free columns that are nearly dependent.

A dual point that is orthogonal to each of two nearly equal columns, to within rounding, may be far from orthogonal to
their difference, and its bound is then false. So the difference is made a column itself, for the solver too.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...arrays import EPS, Array
from ...certificate.gap import Certificate, Evaluation
from ...certificate.orthogonal import ORTHOGONAL, centred_columns
from ...compiler.compiled import Instance
from ...compiler.violation import violation
from ...errors import ConvergenceWarning, warn
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...linalg.factors import scaled_cholesky
from ...linalg.span import Span
from ...solvers.monitor import Monitor
from ...solvers.split import subgradient
from ...solvers.workers.remote import fits_client
from ...storage.columns import (
    Columns,
    are_swamped,
    cheapest,
    dense,
    pick_columns,
    sampled_rows,
    weighted_gram,
)
from ...storage.design import Design, Identity
from ...storage.views import Replaced, Scaled, SideBySide

Solve = Callable[[Instance, Array, Monitor], None]

_FAINT = 1e-5  # the sine of a column's angle to the span of the others
_UNSEEN = 1e-11  # the same, from which the certificate's cosines prove too little
_MOST_COLUMNS, _MOST_MADE_DENSE, _MOST_HELD = 1000, 1 << 24, 300
_UNPROVEN = (
    "Some unpenalised columns of X are linearly dependent but for their last digits, so the fit may be short of the "
    "best and no gap is claimed. Drop a column that repeats others, centre a variable before taking its powers, or "
    "add a small Ridge()."
)


class FreeColumns:
    """Of any form with this one's structure. `span` is None if the columns will do as they are."""

    def __init__(self, form: Form) -> None:
        self.span: Span | None = None
        self._has_slack = form.penalty.bounds is not None and (~form.penalty.covered).any(axis=1).sum() > 1
        if np.count_nonzero(form.penalty.free) < 2 or not _can_be_read(form):
            return
        rows = _ones_first(form, np.flatnonzero(_is_loose(form)))
        if len(rows) < 2 or not form.design.can_hold(len(rows)):
            return
        if len(rows) > _MOST_COLUMNS and not form.design.is_sparse:
            return
        self.rows, columns = _fullest(rows, _unscaled(form.design).columns(rows))
        self.span = _span_if_faint(form, self.rows, columns)
        if self.span is not None:
            # Where the loss ignores shifts, the span has a column of ones that x has no row for.
            self.shifts = self.span.lengths.size - len(self.rows)
            basis = np.zeros((len(self.span.basis[1].T), form.design.shape[0]))
            basis[:, _counted(form)] = self.span.basis[0].high.T
            self.design = Replaced(form.design, self.rows, basis[self.shifts :].T)

    def solve(self, instance: Instance, x: Array, monitor: Monitor, solve: Solve) -> None:
        """The monitor holds the answer, on the model's own columns."""
        if self.span is None:
            solve(instance, x, monitor)
            best = monitor.best
        else:
            instance, best = self._solve_in_basis(instance, x, monitor, solve)
        form = instance.form
        if monitor.priced is not None and instance.budgets:  # the bound is that of this model
            form, best = instance.priced(monitor.priced[0]), monitor.priced[1]
        unseen = np.inf if self._is_blurred else _unseen_gain(form, best.x) if monitor.bound > -np.inf else 0.0
        monitor.bound -= unseen
        if unseen and not monitor.gap <= monitor.target(monitor.best):
            floor, best = Certificate(instance.form).floor, monitor.best
            is_at_floor = best.objective - floor + best.rounding <= monitor.target(best)
            if is_at_floor and monitor.status in ("optimal", "converged"):
                monitor.bound, monitor.status = floor, "optimal"  # no direction, seen or not, leads below it
                return
            monitor.bound, monitor.status = -np.inf, monitor.status.replace("optimal", "converged")
            warn(_UNPROVEN, ConvergenceWarning)

    def objective(self, instance: Instance, x: Array) -> float:
        """Without the error that huge coefficients leave where they cancel."""
        if self.span is not None:
            instance, scales = self._in_basis(instance)
            x = self._inward(x, scales)
        return instance.form.objective(x, instance.form.predictions(x))

    @property
    def are_clear(self) -> bool:
        """Whether a form with no couplings needs nothing of this class, whatever its answer."""
        return self.span is None and not self._has_slack

    @property
    def _is_blurred(self) -> bool:
        return self.span is not None and len(self.span.blurred) > 0

    def _in_basis(self, instance: Instance) -> tuple[Instance, Array | float]:
        """With the factors by which standardising has scaled these rows of x."""
        compiled = copy.copy(instance.compiled)
        compiled.layout = copy.copy(compiled.layout)
        compiled.layout.design, scale = self.design, compiled.layout.scale
        return Instance(compiled, instance.values), 1.0 if scale is None else scale[self.rows]

    def _solve_in_basis(
        self, instance: Instance, x: Array, monitor: Monitor, solve: Solve
    ) -> tuple[Instance, Evaluation]:
        clear, scales = self._in_basis(instance)

        def record(provisional: bool) -> bool:
            monitor.iterations, monitor.prices, monitor.priced = inner.iterations, inner.prices, inner.priced
            return monitor.record(self._as_returned(clear, inner, scales), provisional)

        inner = replace(monitor, warm=None, distortion=0.0)
        inner.on_record = lambda _: not inner.is_final(inner.best) and record(provisional=True)
        solve(clear, self._inward(x, scales), inner)
        if monitor.status == "running" and not record(provisional=False) and inner.status == "max_iter":
            monitor.status = inner.status  # a solver may have a limit of its own
        monitor.knots = inner.knots and [self._stretch_outward(stretch, scales) for stretch in inner.knots]
        return clear, inner.best

    def _as_returned(self, clear: Instance, inner: Monitor, scales: Array | float) -> Evaluation:
        """The best point. Its coefficients may be huge and cancel, so it is judged again once they are rounded."""
        best, x = inner.best, self._outward(inner.best.x, scales)
        rounded = self._inward(x, scales)
        z = clear.form.predictions(rounded)
        objective = clear.form.objective(rounded, z)
        error = min(best.residual, inner.gap if self._is_blurred else np.inf) + max(objective - best.objective, 0.0)
        bound = -np.inf if self._is_blurred else inner.bound
        missed = max(best.violation, violation(clear, rounded)) if clear.budgets else best.violation
        return replace(best, x=x, z=z, objective=objective, bound=bound, residual=error, violation=missed)

    def _inward(self, x: Array, scales: Array | float) -> Array:
        assert self.span is not None
        found = self.span.coordinates(np.pad(x[self.rows] / scales, [(self.shifts, 0), (0, 0)]))[self.shifts :]
        x = x.copy()
        x[self.rows] = np.pad(found, [(0, len(self.rows) - len(found)), (0, 0)])
        return x

    def _outward(self, x: Array, scales: Array | float) -> Array:
        assert self.span is not None
        recipes, x = self.span.basis[1][self.shifts :, self.shifts :], x.copy()
        x[self.rows] = recipes @ x[self.rows[: recipes.shape[1]]] * scales
        return x

    def _stretch_outward(self, stretch: tuple[Array, ...], scales: Array | float) -> tuple[Array, ...]:
        """Of a path's knots, which list only the rows in use."""
        levels, rows, points = stretch
        whole, wider = np.zeros((self.design.shape[1], len(levels))), np.union1d(rows, self.rows)
        whole[rows] = points.T
        return levels, wider, self._outward(whole, scales)[wider].T


def _can_be_read(form: Form) -> bool:
    """And is worth it: the columns of an identity are orthogonal, and a count proves no gap."""
    return (
        form.design.shape[0] > 0
        and not (form.limits or form.has_operator or isinstance(form.design, Identity))
        and fits_client(form)
    )


def _is_loose(form: Form) -> Array:
    """Flags for the rows of x on which nothing but the loss depends."""
    flags = np.array(form.penalty.free.all(axis=1))
    for coupling in form.couplings:
        flags[coupling.reached // form.shape[1]] = False
    return flags


def _ones_first(form: Form, rows: Array) -> Array:
    return rows[np.argsort(rows != form.ones, kind="stable")]


def _counted(form: Form) -> Array:
    used = form.loss.rows_in_use
    return np.arange(form.design.shape[0]) if used is None else np.flatnonzero(used)


def _unscaled(design: Design) -> Design:
    """Standardising rounds the entries, which would hide an exact dependence."""
    if isinstance(design, SideBySide):
        return SideBySide([_unscaled(part) for part in design.parts])
    return design.base if isinstance(design, Scaled) else design


def _factors(design: Design) -> Array:
    """Those that `_unscaled` leaves out."""
    if isinstance(design, SideBySide):
        return np.concatenate([_factors(part) for part in design.parts])
    return design.factors if isinstance(design, Scaled) else np.ones(design.shape[1])


def _fullest(rows: Array, columns: Columns) -> tuple[Array, Columns]:
    """Among a great many indicators, the measured columns are those that can be nearly dependent."""
    most = min(_MOST_COLUMNS, max(_MOST_MADE_DENSE // columns.shape[0], 16))
    if not sp.issparse(columns) or len(rows) <= most:
        return rows, columns
    chosen = np.sort(np.argsort(-np.diff(columns.indptr), kind="stable")[:most])
    return rows[chosen], pick_columns(columns, chosen)


def _span_if_faint(form: Form, rows: Array, columns: Columns, links: Array | None = None) -> Span | None:
    """None unless the columns are nearly dependent, and not just exactly. `links` are further rows for them."""
    counted, has_ones = _counted(form), rows[0] == form.intercept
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
    return len(gram) > 1 and bool(scaled_cholesky(gram)[1].diagonal().min() <= _FAINT)


def _is_slack(penalty: Regulariser, x: Array) -> Array:
    """Flags for the entries that can move a little at no cost."""
    lower, upper = penalty.bounds or (-np.inf, np.inf)
    return penalty.unpenalised & (lower < x) & (x < upper)


def _unseen_gain(form: Form, x: Array) -> float:
    """What the bound may miss along nearly dependent columns: their products' errors, times how far they can move."""
    if (form.penalty.bounds is None and not form.couplings) or form.design.is_sparse or not _can_be_read(form):
        return 0.0
    if not _hides_a_direction(form, x, np.array(_is_slack(form.penalty, x).all(axis=1))):
        return 0.0
    rows = np.flatnonzero(form.penalty.unpenalised.any(axis=1))
    if form.penalty.bounds is None or form.is_tilted or len(rows) > min(_MOST_HELD, form.design.most_held):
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
    reach = errors[is_boxed] @ (upper - lower)[is_boxed].max(axis=1)
    if (is_signed := is_signed & columns.any(axis=0)).any():
        rays = columns[:, is_signed] * np.where(has_lower, 1.0, -1.0)[is_signed] / errors[is_signed]
        rooms = np.where(has_lower[:, None], x[rows] - lower, upper - x[rows])[is_signed] * errors[is_signed, None]
        shifts = np.isin(np.arange(len(columns)), _counted(form))[:, None] * form.loss.ignores_shifts
        reach += _reach_in_cone(rays, rooms, np.hstack([shifts, columns[:, is_open]]))
    return float(reach) * _steepness(form, x) if reach < np.inf else np.inf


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
    return float(np.linalg.norm(rays @ multiples, axis=0).sum() * length / least) if least > 0 else np.inf


def _hides_a_direction(form: Form, x: Array, flags: Array) -> bool:
    """Whether these unpenalised columns are too nearly dependent, with those that a bound or a coupling reaches."""
    rows = _ones_first(form, np.flatnonzero(flags))
    if not 1 < len(rows) <= min(_MOST_HELD, form.design.most_held) or _is_loose(form)[rows].all():
        return False
    columns = _unscaled(form.design).columns(rows)
    links = _links(form, x, rows, np.linalg.norm(columns, axis=0)) if form.couplings else None
    span = _span_if_faint(form, rows, columns, links)
    return span is not None and (len(span.blurred) > 0 or span.faintness < _UNSEEN)


def _links(form: Form, x: Array, rows: Array, lengths: Array) -> Array:
    """The couplings' rows that resist a move, as further rows for the unscaled columns, which have these lengths.

    Each counts by a power of 2: as much as its slope does beside the loss's, short of outweighing any of its columns.
    """
    flags = [~_is_slack(own.penalty, own.argument(x))[:, 0] for own in form.couplings]
    joined = sp.vstack([own.matrix[resists] for own, resists in zip(form.couplings, flags, strict=True)], format="csr")
    joined = joined[:, rows * form.shape[1]]
    filled = np.flatnonzero(np.diff(joined.indptr))[: _MOST_MADE_DENSE // len(rows)]
    links = joined[filled].toarray() / _factors(form.design)[rows]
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
