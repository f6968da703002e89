"""The coordinate solver.

The compiled loop chooses columns by a strong rule, on a gradient that is extrapolated to the end of a batch of points;
a small design is held whole. A point starts from the parabola through the last three answers, and a first point far
below `lambda_max` on wide data is reached by continuation. The loop takes up each of these methods once the one before
would cost as much:

- Block coordinate descent on the columns, in single precision, with Anderson acceleration. A tree or `SortedL1` is one
  block, whose rows join the working set one at a time.
- The same on a Hessian of the working set, found in single precision until that proves too coarse. For other losses
  than the squared, a Hessian serves until the extra steps cost as much as a new one.
- Active-set Newton steps on a Cholesky factor that follows the support, for magnitudes, squares, bounds and nested
  2-norms.
- Newton's method on the dual, with one row a sample, for disjoint 2-norms whose support outnumbers the samples on a
  dense X. A `GroupPenalty` gets it if its prox shows it to be one.

A few linear constraints join as further samples, with the loss of an augmented Lagrangian. Their multipliers are
updated inside the loop, and extrapolated along a path. The loop returns to Python for each value of a user's loss.
It reaches a user's penalty, and other norms, through a pointer, so that these compile little.

The loop proves its own points, if their free entries are few and well conditioned. It writes the gap as a sum of
Fenchel-Young residuals, which do not cancel, and bounds the loss's without its conjugate: by a chi-squared bound on
each row's divergence, or by the row's own loss where its outcome is very unlikely. If columns outside the working set
need the dual point shrunk by a further factor s < 1, concavity gives s times the bound plus 1 - s times the loss's
least value. A linear constraint adds its multiplier times its miss. With more free columns, a user's loss, or a penalty
that is known by its conjugate, the loop only proposes points, and `Certificate` proves them.
"""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate, Duals, Evaluation
from ..form.form import Form, by_coupling
from ..storage.design import Identity
from ..storage.device import device_columns
from . import tuning
from .base import Solver, missing_any_prox, missing_loss_method, needs_columns
from .interior import Interior
from .monitor import Monitor
from .path.answers import Answers, Stretch
from .path.constraints import why_not_samples
from .path.follower import Follower, blas_threads_for
from .path.on_grams import follow_on_grams, has_gram_path
from .path.terms import loss_kind
from .proximal import Proximal
from .working_set.shortlist import has_costly_passes


class Coordinate(Solver):
    name = "coordinate"

    def refusal(self, form: Form) -> str | None:
        if (
            reason := missing_loss_method(form, "gradient", "curvature")
            or needs_columns(form)
            or why_not_samples(form)
            or missing_any_prox(form)
        ):
            return reason
        if form.penalty.uncompiled:
            return f"{form.penalty.uncompiled[0].atom.name} declares no separable structure"
        return None

    def drawback(self, form: Form) -> str | None:
        is_dense = isinstance(form.design, Identity) or not form.penalty.has_prox_part
        if form.couplings and is_dense and form.shape[0] > tuning.MOST_CONSTRAINED_SUPPORT:
            return "the constraints join all of a large support, on which descent is slow"
        return None

    def method(self, form: Form) -> str:
        descent = "block coordinate descent and active-set Newton steps on a working set"
        descent += ", with multipliers for the constraints" * bool(form.couplings)
        return descent if form.loss.is_quadratic else f"proximal Newton steps, each by {descent}"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        if has_costly_passes(form) and monitor.record(Certificate(form).evaluate(x)):
            return
        x, duals = _solve_alone(form, x, monitor)
        if monitor.status == "running":
            self.finish(form, x, duals, monitor)

    def solve_path(self, stretch: Stretch, x: Array) -> Iterator[Answers]:
        done, goes_on, follower = 0, has_gram_path(stretch.form), _follower(stretch)
        for answers in follower.batches(x) if follower else ():
            kept = answers.solved_from(done) if goes_on and follower and follower.is_full else answers
            if kept is not None:
                done, x = kept.stop, kept.point(-1)
                yield kept
        if goes_on and done < len(stretch.levels):
            del follower  # its columns fill the budget
            yield from follow_on_grams(stretch, done, x, _points_of)

    def finish(self, form: Form, x: Array, duals: Array, monitor: Monitor) -> None:
        if not (
            form.couplings
            and monitor.record(Certificate(form).evaluate(x, duals=Duals(by_coupling(form.couplings, duals))))
        ):
            (Interior() if Proximal().refusal(form) else Proximal()).run(form, x, monitor, accelerate=True)


def _follower(stretch: Stretch) -> Follower | None:
    design = stretch.form.design
    if design.residence and device_columns(design, np.arange(design.shape[1])):
        return None  # steps there are cheaper than copies of the columns
    loss = loss_kind(stretch.form)
    return loss and Follower(stretch, loss)


def _points_of(stretch: Stretch, x: Array) -> tuple[Array, Array]:
    """Of a form in memory, well within the tolerance, with their iterations."""
    tol, atol = stretch.tolerances
    stretch = replace(stretch, tolerances=(tol / 10, atol / 10), trusts_start=False)
    points, iterations = np.repeat(x[None], len(stretch.levels), axis=0), np.zeros(len(stretch.levels), int)
    with blas_threads_for(stretch.form):
        for answers in Follower(stretch, loss_kind(stretch.form)).batches(x):
            own = slice(answers.first, answers.stop)
            points[own], iterations[own] = 0.0, answers.iterations
            points[own, answers.rows] = answers.x
    return points, iterations


def _solve_alone(form: Form, x: Array, monitor: Monitor) -> tuple[Array, Array]:
    """A path of one point. The monitor gets its answer if it is proven."""
    before, no_duals = monitor.iterations, np.zeros(sum(len(coupling.offset) for coupling in form.couplings))

    def on_pause(point: int, objective: float, bound: float) -> bool:
        monitor.iterations = before + seen.iterations
        if monitor.is_watched or monitor.is_due or not np.isnan(bound):
            x = seen.current()
            if not form.couplings and (bound > -np.inf or not (monitor.is_watched or np.isnan(objective))):
                found = Evaluation.of(x, seen.predictions(), objective, bound)
            else:
                found = Certificate(form).evaluate(x)
            monitor.record(found, provisional=True)
        return monitor.status != "running" or not monitor.steps_left

    limits = monitor.tolerances, monitor.tol, monitor.steps_left, monitor.trusts_start
    work = 0.0 if monitor.is_watched else tuning.STEP_WORK
    follower = _follower(Stretch(form, np.ones((1, 3)), np.zeros(1), lambda _: form, *limits, on_pause, work))
    if follower is None or not monitor.steps_left:
        return x, no_duals
    seen = weakref.proxy(follower)  # a cycle would keep its columns until the collector runs
    with blas_threads_for(form):
        if (answers := next(follower.batches(x), None)) is None:
            return x, no_duals
    monitor.iterations, x = before + int(answers.iterations[0]), answers.point(0)
    if answers.is_solved[0] and monitor.status == "running":
        objective, gap, rounding = answers.objectives[0], answers.gaps[0], answers.roundings[0]
        found = Evaluation.of(x, follower.predictions(), objective, objective - gap + rounding, rounding)
        monitor.record(
            replace(
                found,
                violation=float(answers.violations[0]),
                duals=Duals(by_coupling(form.couplings, answers.duals[0])),
            )
        )
    return x, answers.duals[0]
