"""Dual coordinate ascent with shrinking (Hsieh and others 2008), for a piecewise linear loss under a ridge.

Magnitudes and bounds join by their prox (Shalev-Shwartz and Zhang 2014). A few free rows, such as the intercept, get a
proximal term that is centred again after each pass, as in the method of multipliers.
"""

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...certificate.gap import Duals
from ...form.form import Form
from ...kernels import dual_ascent as at
from ...storage.in_memory import SparseDesign
from .. import tuning
from ..monitor import Monitor
from ..working_set.columns import WorkingSet

_FREE_SHARE = 0.005  # of the samples' curvature, that each free row adds


def dual_ascent_pays(form: Form) -> bool:
    penalty = form.penalty
    if form.couplings or not (form.loss.has("kinks") and penalty.is_entrywise) or penalty.ridge is None:
        return False
    if min(form.design.shape) ** 3 <= tuning.COSTLY_FACTOR * form.design.entries:
        return False
    ridge, is_free = penalty.entries.ridge, penalty.free.all(axis=1)
    if not ((penalty.ridge == ridge[:, None]).all() and ridge[~is_free].all()) or is_free.sum() > tuning.MOST_PROJECTED:
        return False
    kinks, below, above = form.loss.kinks()
    reach = np.mean(above - below) * np.sum(form.effects[~is_free] ** 2 / ridge[~is_free])
    return bool(reach <= tuning.MOST_ASCENT_REACH[penalty.l1 is not None] * (kinks.std() or 1.0))


class DualAscent:
    rho, predictions = 1.0, None

    def __init__(self, working: WorkingSet, x: Array, theta: Array | None, monitor: Monitor) -> None:
        """It starts from `theta`, and from x in the free rows alone."""
        form, self.monitor, self.rng = working.form, monitor, np.random.default_rng(0)
        penalty, (n, k), matrix = form.penalty, form.loss.shape, sp.csr_array(working.columns)
        ridge, self.free = penalty.entries.ridge, np.flatnonzero(penalty.free.all(axis=1))
        squares = np.bincount(matrix.indices, np.square(matrix.data), len(x))
        usual = np.sum(squares / np.where(ridge > 0, ridge, np.inf)) or 1.0
        ridge[self.free] = np.where(squares[self.free] > 0, squares[self.free], 1.0) / (_FREE_SHARE * usual)
        self.roots = roots = np.sqrt(ridge)[:, None]
        matrix = sp.csr_array((matrix.data / roots[matrix.indices, 0], matrix.indices, matrix.indptr), matrix.shape)
        self.matrix, self.rows, self.work = matrix, SparseDesign(matrix.T).compressed, 20.0 * matrix.nnz
        self.samples = samples = np.zeros((k, n, at.SQUARES + 1))
        samples[..., at.KINK : at.SQUARES] = form.loss.kinks().reshape(3, n, k).T
        samples[..., at.KINK] -= 0.0 if form.offset is None else form.offset.T
        samples[..., at.SQUARES] = matrix.power(2).sum(axis=1) + 1e-300
        if theta is not None:
            samples[..., at.THETA] = np.clip(theta.T, samples[..., at.BELOW], samples[..., at.ABOVE])
        self.entries = np.empty((k, 0, 3))
        if penalty.has_prox_part:
            lower, upper = penalty.bounds or (-np.inf, np.inf)
            parts = (0.0 if penalty.l1 is None else penalty.l1) / roots, lower * roots, upper * roots
            self.entries = np.stack([np.broadcast_to(own, x.shape).T for own in parts], axis=2).copy()
        self.penalty, self.centres = penalty, (roots * x)[self.free].T.copy()
        self.margins = np.full(k, np.inf)

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until, thetas, monitor = self.work + budget, self.samples[..., at.THETA], self.monitor
        v = np.ascontiguousarray(-thetas @ self.matrix)  # afresh, so that rounding errors do not add up
        v[:, self.free] += self.centres
        while True:
            for output, own in enumerate(v):
                self._round(output, own)
            monitor.iterations += 1
            if self.work > until or not monitor.steps_left:
                break
        v[:, self.free] = self.centres
        x, penalty = v.T / self.roots, self.penalty
        if penalty.l1 is not None:
            x -= np.clip(x, -penalty.l1 / self.roots**2, penalty.l1 / self.roots**2)
        return penalty.project(x), Duals((), thetas.T.copy())

    def _round(self, output: int, v: Array) -> None:
        """A pass over all the samples, and then some over those that may still move."""
        samples, centres, free = self.samples[output], self.centres[output], self.free
        order, cost, spent = np.arange(len(samples)), 15 + 1.5 * self.matrix.nnz / len(samples), 0
        while len(order) and spent < 3 * len(samples):
            self.rng.shuffle(order)
            kept, largest = at.ascend(self.rows, samples, self.entries[output], v, order, self.margins[output])
            v[free], centres[:] = 2 * v[free] - centres, v[free]
            self.work, spent = self.work + 1e4 + cost * len(order), spent + len(order) + 1e4 / cost
            order, self.margins[output] = order[:kept], largest
