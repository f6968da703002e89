"""Solving with an orthogonal basis in the place of free columns that are nearly dependent.

A dual point that is orthogonal to each of two nearly equal columns, to within rounding, may be far from orthogonal to
their difference, and its bound is then false. So the difference is made a column itself, for the solver too.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...certificate.gap import Certificate, Evaluation
from ...compiler.compiled import Instance
from ...compiler.violation import violation
from ...errors import ConvergenceWarning, warn
from ...form.form import Form
from ...linalg.span import Span
from ...solvers.monitor import Monitor
from ...storage.columns import Columns, pick_columns
from ...storage.views import Replaced
from .dependence import MOST_MADE_DENSE, can_be_read, counted_rows, loose_rows, ones_first, span_if_faint, unscaled
from .unseen_gain import unseen_gain

Solve = Callable[[Instance, Array, Monitor], None]

_MOST_COLUMNS = 1000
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
        if np.count_nonzero(form.penalty.free) < 2 or not can_be_read(form):
            return
        rows = ones_first(form, np.flatnonzero(loose_rows(form)))
        if len(rows) < 2 or not form.design.can_hold(len(rows)):
            return
        if len(rows) > _MOST_COLUMNS and not form.design.is_sparse:
            return
        self.rows, columns = _fullest(rows, unscaled(form.design).columns(rows))
        self.span = span_if_faint(form, self.rows, columns)
        if self.span is not None:
            # Where the loss ignores shifts, the span has a column of ones that x has no row for.
            self.shifts = self.span.lengths.size - len(self.rows)
            basis = np.zeros((len(self.span.basis[1].T), form.design.shape[0]))
            basis[:, counted_rows(form)] = self.span.basis[0].high.T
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
        unseen = np.inf if self._is_blurred else unseen_gain(form, best) if monitor.bound > -np.inf else 0.0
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


def _fullest(rows: Array, columns: Columns) -> tuple[Array, Columns]:
    """Among a great many indicators, the measured columns are those that can be nearly dependent."""
    most = min(_MOST_COLUMNS, max(MOST_MADE_DENSE // columns.shape[0], 16))
    if not sp.issparse(columns) or len(rows) <= most:
        return rows, columns
    chosen = np.sort(np.argsort(-np.diff(columns.indptr), kind="stable")[:most])
    return rows[chosen], pick_columns(columns, chosen)
