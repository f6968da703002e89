"""A fused signal beside a few unpenalised covariates.

Given the covariates' coefficients, the rest is one exact prox. The objective that is left is a Moreau envelope, which
is smooth in those few coefficients, so a quasi-Newton method needs only a handful of proxes.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Certificate
from ...form.form import Form
from ...linalg.factors import factorised
from ...linalg.line_search import line_search
from ...storage.columns import weighted_gram
from .. import tuning
from ..monitor import Monitor
from .denoise import flow_duals, fused_prox, lone_fusion

_MOST_UNKNOWNS = 2000  # covariates times outputs, over which the inverse Hessian is dense


def covariates_of(form: Form) -> tuple[Array, float] | None:
    """The free rows of x, and the curvature of the others, if that is a multiple of the identity."""
    design, loss, penalty = form.design, form.loss, form.penalty
    if not (form.couplings and loss.is_quadratic and design.is_sparse) or penalty.ridge is not None:
        return None
    if design.entries > (tuning.MOST_COVARIATES + 1) * design.shape[0] or (fusion := lone_fusion(form)) is None:
        return None
    is_free = np.array(penalty.free.all(axis=1))
    is_free[fusion.graph.positions // form.shape[1]] = False
    if not 0 < np.count_nonzero(is_free) <= min(tuning.MOST_COVARIATES, _MOST_UNKNOWNS // form.shape[1]):
        return None
    columns, curvature = design.columns(np.flatnonzero(~is_free)), loss.curvature(np.zeros(loss.shape))
    if (np.diff(columns.indptr) != 1).any() or np.bincount(columns.indices).max() > 1 or not curvature.is_shared:
        return None
    levels = curvature.diagonal[columns.indices, 0] * columns.data**2
    return (np.flatnonzero(is_free), float(levels[0])) if 0 < levels.min() == levels.max() else None


@dataclass
class _Point:
    """x is optimal but for the covariates, whose gradient is `slope`."""

    x: Array
    z: Array
    slope: Array
    flows: Array


class Envelope:
    def __init__(self, form: Form, rows: Array, curvature: float, monitor: Monitor) -> None:
        self.form, self.rows, self.step, self.monitor = form, rows, 1 / curvature, monitor
        self.fusion, self.columns = lone_fusion(form), form.design.columns(rows)
        self.certificate = Certificate(form, is_close=True)

    def solve(self, x: Array) -> bool:
        """Whether the monitor has said to stop. If not, the steps no longer gain."""
        form, monitor = self.form, self.monitor
        graph, weights = self.fusion.graph, form.loss.curvature(np.zeros(form.loss.shape)).diagonal[:, 0]
        # The covariates' own Hessian bounds the envelope's, so the first step is safe.
        inverse = factorised(weighted_gram(self.columns, weights), 1e-10)(np.eye(len(self.rows)))
        inverse = np.kron(inverse, np.eye(form.shape[1]))
        point, misses = self._refitted(x, np.zeros((graph.lanes, len(graph.edges)))), 0
        for _ in range(50 + 10 * len(inverse)):
            move = -inverse @ point.slope
            decrement = -inner(move, point.slope)
            is_settled = not decrement > (0.01 * monitor.tol) ** 2 * form.loss.value(point.z)
            if is_settled or not monitor.steps_left or monitor.is_due:
                if self._record(point, provisional=not is_settled):
                    return True
                misses += is_settled
                if misses > 3 or not decrement > 0:
                    return False
            before, point = point, self._along(point, move, decrement)
            moved, bent = (point.x - before.x)[self.rows].ravel(), point.slope - before.slope
            if (product := inner(moved, bent)) > 0:  # BFGS
                keep = np.eye(len(moved)) - np.outer(moved, bent / product)
                inverse = keep @ inverse @ keep.T + np.outer(moved, moved / product)
        return self._record(point)

    def _record(self, point: _Point, provisional: bool = False) -> bool:
        return self.monitor.record(self.certificate.evaluate(point.x, point.z, flow_duals(point.flows)), provisional)

    def _along(self, start: _Point, move: Array, decrement: float) -> _Point:
        tried = {0.0: start}

        def slope_at(length: float) -> float:
            if not self.monitor.steps_left:
                return 0.0
            x = start.x.copy()
            x[self.rows] += length * move.reshape(len(self.rows), -1)
            tried[length] = self._refitted(x, start.flows.copy())
            # A step that overshoots a little serves as well, and spares a prox.
            slope = inner(tried[length].slope, move)
            return min(slope, 0.0) if slope < 0.7 * decrement else slope

        return tried.get(line_search(slope_at, -decrement), start)

    def _refitted(self, x: Array, flows: Array) -> _Point:
        form = self.form
        v = x - self.step * form.design.transposed_times(form.loss.gradient(form.predictions(x)))
        v[self.rows] = x[self.rows]
        z = form.predictions(x := fused_prox(form, self.fusion, v, self.step, flows))
        self.monitor.iterations += 1
        return _Point(x, z, (self.columns.T @ form.loss.gradient(z)).ravel(), flows)
