"""The model with only its intercept fitted: the cold start, and the scale of the default `atol`."""

import numpy as np

from ..arrays import EPS, Array, inner, offsets
from ..form.form import Form
from ..language.data_term import DataTerm
from .workers.remote import within_reach

_LEAST_VARIATION = 1e-8  # the share of the loss that counts without an intercept, even if y is constant


def null_fit(form: Form) -> tuple[Array, float]:
    """The point, and 1e-12 times its loss, or the loss's rounding error where it is fitted exactly.

    The loss is taken about the best constant without an intercept too, or a level in y would excuse any error.
    """
    form = within_reach(form)
    x, loss = np.zeros(form.shape), form.loss
    if len(loss.tasks) > 1:
        ends = offsets([task.shape[0] * task.shape[1] for task in loss.tasks])
        starts = np.split(np.zeros(loss.shape) if form.offset is None else form.offset, ends[1:-1])
        shifted = (_shifted(task, z.reshape(task.shape), False) for task, z in zip(loss.tasks, starts, strict=True))
        return x, sum(_least_gap(task, z, value) for task, (_, z, value) in zip(loss.tasks, shifted, strict=True))
    if loss.distance is not None and form.offset is None:
        level, targets = loss.distance
        means = targets.sum(axis=0) / len(targets)
        centred, share = targets - means, 1e-12 * _LEAST_VARIATION
        if form.ones is not None:
            x[form.ones], share = means, (16 * EPS) ** 2
        return x, level * max(1e-12 * inner(centred, centred), share * len(targets) * inner(means, means)) / 2
    shift, z, value = _shifted(
        loss, np.zeros(loss.shape) if form.offset is None else form.offset, form.ones is not None
    )
    if form.ones is not None:
        x[form.ones] = shift
    if form.ones is not None and loss.has("gradient") and loss.has("curvature"):
        for _ in range(2 if loss.is_quadratic else 50):
            slope, curvature = loss.gradient(z).sum(axis=0), loss.curvature(z).diagonal.sum(axis=0)
            step = -slope / np.where(curvature > 0, curvature, np.inf)
            while not (trial := loss.value(moved := z + step)) <= value and np.abs(step).max() > 1e-10:
                step = step / 4
            if not trial <= value:
                break
            x[form.ones] += step
            z, gain, value = moved, value - trial, trial
            if gain <= 1e-4 * abs(value):
                break
    return x, _least_gap(loss, z, value)


def _shifted(loss: DataTerm, z: Array, has_intercept: bool) -> tuple[Array, Array, float]:
    """The best constants, z with them, and the loss there."""
    value, shift = loss.value(z), loss.best_shift(z)
    if not (shift.any() and (trial := loss.value(moved := z + shift)) < value):
        return np.zeros(shift.shape), z, value
    return shift, moved, trial if has_intercept else max(abs(trial), _LEAST_VARIATION * abs(value))


def _least_gap(loss: DataTerm, z: Array, value: float) -> float:
    noise = abs(loss.value(z * (1 + 16 * EPS)) - loss.value(z)) if z.any() else 0.0
    return max(1e-12 * abs(value), noise) if np.isfinite(value) else 0.0
