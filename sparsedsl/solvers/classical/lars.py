"""The lasso's exact path, knot by knot (Efron, Hastie, Johnstone and Tibshirani 2004)."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate
from ...form.form import Form
from ..base import Solver, missing_loss_method, missing_prox
from ..monitor import Monitor
from .homotopy import Homotopy

_REFINEMENTS = 4


class Lars(Solver):
    name = "lars"
    is_automatic = False

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature") or missing_prox(form):
            return reason
        penalty = form.penalty
        if not (form.loss.is_quadratic and penalty.is_entrywise):
            return "the path is piecewise linear only for a quadratic loss with magnitudes and squares"
        if form.shape[1] > 1:
            return "each output has a path of its own; solve them one at a time"
        if penalty.bounds is None:
            return None
        lower, upper = penalty.bounds
        if not penalty.bounds_are_signs:
            return "it takes no bounds but signs"
        is_signed = (lower < upper) & ((lower == 0) | (upper == 0))
        return "an entry with a sign limit has no L1 weight" if (is_signed & (weights_of(form) == 0)).any() else None

    def method(self, form: Form) -> str:
        return "least angle regression with the lasso modification, from the level at which all is zero"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        warm, weights = monitor.warm, weights_of(form)[:, 0]
        path = warm and warm.state
        if not path or not path.resume(form, weights):
            path = Homotopy(form, weights, keeps_knots=warm is None)
        certificate = path.certificate = Certificate(form, path.certificate)
        if warm is None:
            monitor.knots = path.knots
        else:
            warm.state = path
        target, current, refinements = float(form.penalty.l1 is not None), certificate.evaluate(path.x), 0
        while not monitor.record(current, provisional=path.level > target or not monitor.iterations):
            refinements += path.level <= target
            if refinements > _REFINEMENTS:
                return
            monitor.iterations += path.advance(current, target, monitor.steps_left)
            current = certificate.evaluate(path.x)


def weights_of(form: Form) -> Array:
    """With no magnitudes, the path is that of equal weights, down to the level 0."""
    if form.penalty.l1 is not None:
        return form.penalty.l1
    weights = np.ones(form.shape)
    if form.intercept is not None:
        weights[form.intercept] = 0.0
    return weights
