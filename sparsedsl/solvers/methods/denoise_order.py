"""A quadratic loss on the identity under chains of an order: isotonic regression."""

import numpy as np

from ...arrays import EPS, Array, for_kernel
from ...certificate.gap import Certificate, Duals, Evaluation
from ...form.form import Form
from ...form.order import Order
from ...kernels.isotonic import order_gap, pool
from ...storage.design import Identity
from ..monitor import Monitor
from .denoise import smooth_curvature, smooth_minimiser


def has_order_prox(form: Form) -> bool:
    """The direct prox may follow the pooling if it moves the entries of a pool alike, and keeps their order."""
    if not (
        isinstance(form.design, Identity) and len(form.couplings) == 1 and isinstance(order := form.couplings[0], Order)
    ):
        return False
    if not form.penalty.has_prox_part:
        return True
    masses, terms = smooth_curvature(form), form.penalty.uniform_terms(order.entries)
    is_even = form.penalty.l1 is None or 0 < masses.min() == masses.max()
    return form.penalty.is_entrywise and terms is not None and is_even


def denoise_in_order(form: Form, monitor: Monitor) -> None:
    order, curvature, penalty = form.couplings[0], smooth_curvature(form), form.penalty
    assert isinstance(order, Order)
    masses = np.broadcast_to(curvature, form.shape).flatten() if curvature.size > 1 else curvature.ravel()
    v = for_kernel(smooth_minimiser(form, curvature)).ravel()
    own, own_masses = v[order.entries], masses[order.entries] if len(masses) > 1 else masses
    pool(own, own_masses, order.ends, pooled := np.empty(len(own)), np.empty((len(own) + 1, 3)))
    monitor.iterations += 1
    x: Array = pooled if isinstance(order.entries, slice) and len(own) == len(v) else v.copy()
    if x is not pooled:
        x[order.entries] = pooled
    x = x.reshape(form.shape)
    objective, gap, size = order_gap(own, own_masses, order.ends, pooled, multipliers := np.empty(len(own)))
    duals = Duals([-np.delete(multipliers, order.ends - 1)[:, None]])
    if not penalty.has_prox_part and penalty.ridge is None and form.offset is None:
        least = 0.0 if form.loss.distance else form.loss.value(v.reshape(form.shape))
        rounding = 16 * EPS * (objective + abs(least) + size)
        if monitor.record(Evaluation(x, x, least + objective, least + objective - gap, rounding, x, x, duals=duals)):
            return
    if penalty.has_prox_part:
        x = penalty.prox(x, 1 / (masses.max() or 1.0))
    monitor.record(Certificate(form, is_close=True).evaluate(x, duals=duals))
