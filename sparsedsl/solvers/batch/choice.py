"""Which method solves a form of one output for many targets."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...atoms.counts import Count
from ...form.form import Form
from ...language.data_term import RowSum
from ..greedy.batch import pursue_each
from ..monitor import Monitor
from .gradient import Gradient
from .outputs import OutputAnswers, Outputs, why_not_apart
from .pivots import as_squares, pivot_all, why_not_pivots


def solve_together(
    new_form: Callable[[], Form], loss: RowSum, offset: Array | None, x: Array, limits: Monitor
) -> OutputAnswers | None:
    """With `loss` and `offset` in place of the form's own, from x, which is overwritten. None if no method applies."""
    form = new_form()
    if why_not_apart(form) or (form.limits and not _can_pursue(form)):
        return None
    outputs = Outputs(form, loss, offset)
    if form.limits:
        return _pursue_all(outputs, form.limits[0].most)
    if form.penalty.bounds is not None:
        np.clip(x, *(bound.T for bound in form.penalty.bounds), out=x)
    if why_not_pivots(form) is None:
        return pivot_all(outputs, form.penalty, x, limits)
    return outputs.solve(x, lambda: Gradient(outputs, new_form().penalty, limits))


def _can_pursue(form: Form) -> bool:
    is_plain = len(form.limits) == 1 and type(form.limits[0].count) is Count
    return is_plain and why_not_pivots(form) is None and bool((form.penalty.free & form.counted).all())


def _pursue_all(outputs: Outputs, most: int) -> OutputAnswers:
    every, rows = slice(0, outputs.loss.shape[1]), outputs.rows
    (weights, centres, _), offset = as_squares(outputs.loss, every), outputs.offset_of(every)
    linear = (weights * (centres - offset)) @ rows
    if len(weights) == 1:
        x = pursue_each(outputs.columns * weights @ rows, linear, most)
    else:
        grams = (outputs.columns[:, own > 0] * own[own > 0] @ rows[own > 0] for own in weights)
        x = np.vstack([pursue_each(gram, own[None], most) for gram, own in zip(grams, linear, strict=True)])
    z, zeros = x @ outputs.columns + offset, np.zeros(len(x))
    return OutputAnswers(x, z, outputs.loss.value_by_output(z.T), zeros + np.inf, zeros, zeros, zeros)
