"""The worst miss of a model's sets, budgets and counts."""

import numpy as np

from ..arrays import Array
from ..form.form import Form
from ..form.misses import Misses
from .compiled import Instance


def violation(instance: Instance, x: Array) -> float:
    """The largest over the sets, the budgets and the counts."""
    form, z = instance.form, instance.form.predictions(x)
    slopes = form.loss.gradient(z) if form.loss.has("gradient") else np.zeros(z.shape)
    misses = Misses(form, x, form.loss.value(z), slopes)
    missed = [misses.of_entries(), *(misses.of_rows(coupling)[0] for coupling in form.couplings if coupling.has_sets)]
    missed += [(limit.count.of(limit.used(x)) - limit.most) / max(limit.most, 1) for limit in form.limits]
    used = np.array([budget.objective(x, z) for budget in instance.budgets])
    return float(np.max([*missed, overspent(instance, x, used - instance.limits)]))


def overspent(instance: Instance, x: Array, excess: Array) -> float:
    """Each budget's excess is over its bound, or for a bound of 0, over its value where nothing in x cancels."""
    worst = 0.0
    for form, limit, own in zip(instance.budgets, instance.limits, excess, strict=True):
        if not own <= 0:
            size = abs(limit) or max(own, _uncancelled(form, x))
            worst = max(worst, float(own / size) if np.isfinite(own) else np.inf)
    return worst


def _uncancelled(form: Form, x: Array) -> float:
    mixed, rows = x.copy(), np.arange(len(x)) != form.ones
    mixed[rows] = np.abs(x[rows]).mean() * np.random.default_rng(0).standard_normal(x[rows].shape)
    value = form.objective(mixed, form.predictions(mixed))
    return value if np.isfinite(value) else 0.0
