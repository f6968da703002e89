"""Proving that a model with a linear term is unbounded, by a direction along which it falls for ever.

Each term is replaced by its slope at infinity. With a ridge added, that model's optimum is negative just if there is
such a direction.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...arrays import Array, inner
from ...errors import Unbounded
from ...form.form import Coupling, Form
from ...form.regulariser import Regulariser
from ...language.linear_maps import Product
from ...losses.length import Length
from ...solvers.interior import Interior
from ...solvers.monitor import Monitor

_FIRST_LOOK = 40  # iterations without a bound
_ACCURACY = 1e-9
_LEAST_FALL = 1e-7  # of the terms' slopes
_MOST_CHECKED = 4_000_000  # entries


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
        found = self._solved(far, _ACCURACY**2)
        if found.best.violation <= _ACCURACY and _falls_along(far, found.best.x):
            sets = form.sets_alone()  # with a ridge, since far along a ray any miss would look like rounding
            sets = replace(sets, penalty=replace(sets.penalty, ridge=np.ones(form.shape)))
            if form.couplings and self._solved(sets, _ACCURACY).best.violation > _ACCURACY:
                return
            raise Unbounded
        self.due = np.inf if found.status == "optimal" else self.due

    def _solved(self, form: Form, atol: float) -> Monitor:
        monitor = Monitor(_ACCURACY, atol, max(500, self.monitor.iterations), self.monitor.deadline)
        Interior().run(form, form.penalty.project(np.zeros(form.shape)), monitor)
        return monitor


def _falls_along(far: Form, direction: Array) -> bool:
    """A matrix that is only nearly singular gives a direction that meets its rows to a tolerance, and no better."""
    ridged, far = far, replace(far, penalty=replace(far.penalty, ridge=None))
    if not -ridged.objective(direction, z := far.predictions(direction)) > _ACCURACY**2:
        return False
    if not far.objective(direction, z) < -_LEAST_FALL * far.penalty_size(direction):
        return False
    moves = direction.ravel()
    held = [own.matrix[_active_rows(own, direction)] for own in far.couplings if own.penalty.bounds]
    rows = sp.vstack([sp.csr_array((0, len(moves))), *held], format="csr")[:, np.flatnonzero(moves)]
    if not 0 < np.prod(rows.shape) <= _MOST_CHECKED:
        return True
    terms = rows.toarray() * moves[moves != 0]
    terms /= np.abs(terms).max(axis=1, keepdims=True) + 1e-300
    shares = np.linalg.lstsq(terms, terms.sum(axis=1), rcond=1e-14)[0]
    return inner(shares * np.square(moves[moves != 0]), shares) < 0.01 * inner(moves, moves)


def _active_rows(constraint: Coupling, direction: Array) -> Array:
    lower, upper = constraint.penalty.bounds  # type: ignore[misc]
    values, noise = (
        constraint.times(direction),
        10 * _ACCURACY * (constraint.magnitudes @ np.abs(direction).reshape(-1, 1)),
    )
    return np.flatnonzero((values <= lower + noise) | (values >= upper - noise))


def _at_infinity(form: Form) -> Form:
    couplings = [Coupling(c.matrix, np.zeros(len(c.offset)), _far(c.penalty), c.reason) for c in form.couplings]
    tilt = form.penalty.tilt
    assert tilt is not None
    base = form.sets_alone()
    if isinstance(form.loss, Length):
        base = replace(base, design=form.design, loss=Length(np.zeros(form.loss.shape), form.loss.weight))
    elif form.loss.shape[0]:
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
    return replace(base, penalty=replace(_far(form.penalty), ridge=ridge, tilt=tilt), couplings=couplings)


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
