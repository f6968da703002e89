"""A residual's 2-norm, minimised through its square: |r| is the least of (|r|^2 / s + s) / 2 over the scale s."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...certificate.gap import Certificate, Duals
from ...form.form import Form
from ...losses.length import Length
from ...solvers.monitor import Monitor

Run = Callable[[Form, Array, Monitor], None]

_MOST_ROUNDS = 30
_STEEPEST = 10.0  # by which the scale may fall below the last residual


def with_squares(form: Form, scale: float = 1.0) -> Form:
    """The form itself, unless its loss is a 2-norm."""
    return replace(form, loss=form.loss.squared(scale)) if isinstance(form.loss, Length) else form


def search_scale(form: Form, x: Array, monitor: Monitor, run: Run) -> None:
    """The best scale is its own residual's length, whose square is linear in the scale's on a fixed face."""
    loss, certificate = form.loss, Certificate(form)
    assert isinstance(loss, Length)
    z = form.predictions(x)
    if monitor.record(certificate.evaluate(x, z, Duals(loss=loss.gradient(z)), proves=not form.couplings)):
        return
    scale, low, high, last = loss.length(z), 0.0, np.inf, None
    for _ in range(_MOST_ROUNDS if scale and loss.weight else 0):
        squared, goal = with_squares(form, scale), 0.02 * monitor.target(monitor.best)
        inner = Monitor(0.0 if last else 1e-4, goal, monitor.steps_left, monitor.deadline, trusts_start=False)
        inner.tol = max(inner.tol, 0.02 * monitor.tol)
        run(squared, x, inner)
        best, monitor.iterations = inner.best, monitor.iterations + inner.iterations
        x, z = best.x, squared.predictions(best.x)
        offered = Duals((best.duals or Duals()).couplings, squared.loss.gradient(z))
        if monitor.record(certificate.evaluate(x, z, offered)) or inner.status == "running":
            return
        length = loss.length(z)
        low, high = (length, high) if length > scale else (low, length)
        guess = length
        if (
            last is not None
            and scale != last[0]
            and (slope := (length**2 - last[1] ** 2) / (scale**2 - last[0] ** 2)) < 1
        ):
            guess = np.sqrt(max(length**2 - slope * scale**2, 0.0) / (1 - slope))
        last, scale = (scale, length), float(np.clip(guess, max(low, length / _STEEPEST), max(high, low)))
        if not scale > 0 or scale == last[0]:
            return
