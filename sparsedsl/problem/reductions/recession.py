"""Proving that a model with a linear term is unbounded, by a direction along which it falls for ever.

Each term is replaced by its slope at infinity. With a ridge added, that model's optimum is negative just if there is
such a direction.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...errors import Unbounded
from ...form.form import Coupling, Form
from ...form.regulariser import Regulariser
from ...language.linear_maps import Product
from ...solvers.interior import Interior
from ...solvers.monitor import Monitor

_FIRST_LOOK = 40  # iterations without a bound
_ACCURACY = 1e-9


class Recession:
    """Watches a solve that has found no bound, and looks again whenever its iterations have grown fourfold."""

    def __init__(self, form: Form, monitor: Monitor) -> None:
        self.form, self.monitor, self.due = form, monitor, float(monitor.iterations + _FIRST_LOOK)

    def look(self, is_last: bool = False) -> None:
        monitor, form = self.monitor, self.form
        if monitor.bound > -np.inf or self.due == np.inf or not (is_last or monitor.iterations >= self.due):
            return
        self.due = 4 * monitor.iterations
        if form.has_operator or form.design.why_not_copied() or Interior().refusal(far := _at_infinity(form)):
            return
        found = self._solved(far)
        if found.status == "optimal" and found.best.objective < -10 * _ACCURACY:
            if form.couplings and self._solved(form.sets_alone()).best.violation > _ACCURACY:
                return
            raise Unbounded
        self.due = np.inf if found.status == "optimal" else self.due

    def _solved(self, form: Form) -> Monitor:
        monitor = Monitor(_ACCURACY, _ACCURACY, max(500, self.monitor.iterations), self.monitor.deadline)
        Interior().run(form, form.penalty.project(np.zeros(form.shape)), monitor)
        return monitor


def _at_infinity(form: Form) -> Form:
    couplings = [Coupling(c.matrix, np.zeros(len(c.offset)), _far(c.penalty), c.reason) for c in form.couplings]
    tilt = form.penalty.tilt
    assert tilt is not None
    if form.loss.shape[0]:
        lower, upper = (limit.reshape(-1, 1) for limit in form.loss.slope_limits())
        rises, falls = np.isinf(upper), np.isinf(lower)
        lower, upper = (
            np.where(falls, np.where(rises, 0.0, upper), lower),
            np.where(rises, np.where(falls, 0.0, lower), upper),
        )
        bounds = np.where(falls, 0.0, -np.inf), np.where(rises, 0.0, np.inf)
        matrix = Product(form.design, form.shape[1]).after(sp.eye_array(tilt.size, format="csr"))
        penalty = Regulariser(lower.shape, (upper - lower) / 2, bounds=bounds)
        couplings.append(Coupling(sp.csr_array(matrix), np.zeros(len(lower)), penalty, ""))
        tilt = tilt + (matrix.T @ (upper + lower) / 2).reshape(tilt.shape)
    usual = np.median(np.abs(tilt[tilt != 0])) if tilt.any() else 1.0
    ridge: Array = np.square(np.where(tilt != 0, tilt, usual / 100))
    return replace(form.sets_alone(), penalty=replace(_far(form.penalty), ridge=ridge, tilt=tilt), couplings=couplings)


def _far(penalty: Regulariser) -> Regulariser:
    """A term that is no norm and no cone holds its entries at zero, which can only hide a direction."""
    fixed, kept = np.zeros(penalty.shape, bool) | (penalty.ridge is not None and penalty.ridge > 0), []
    for placed in penalty.opaque:
        if (placed.atom.has("dual_norm") or placed.atom.is_cone) and not fixed.flat[placed.positions].any():
            kept.append(placed)
        else:
            fixed.flat[placed.positions] = True
    lower, upper = (np.isfinite(side) | fixed for side in penalty.bounds or (np.inf, np.inf))
    bounds = (np.where(lower, 0.0, -np.inf), np.where(upper, 0.0, np.inf)) if (lower | upper).any() else None
    return Regulariser(penalty.shape, penalty.l1, None, bounds, penalty.layers, kept)
