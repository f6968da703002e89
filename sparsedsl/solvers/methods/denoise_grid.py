"""A plain distance plus isotropic total variation, as one prox with its own duality gap."""

import numpy as np

from ...arrays import EPS, Array, inner
from ...certificate.gap import Evaluation
from ...form.form import Form
from ...form.grid import Grid
from .. import tuning
from ..monitor import Monitor
from .pixel_prox import PixelProx

_MARGINS = 1e-3, 0.03, 0.3  # of a dual from the edge of its ball, for its pixel to count as flat


def lone_grid(form: Form) -> Grid | None:
    """The form's only coupling, if it is a grid whose prox can take in the direct penalty."""
    if len(form.couplings) != 1 or not isinstance(grid := form.couplings[0], Grid) or grid.is_void:
        return None
    return grid if form.penalty.uniform_terms(grid.entries) else None


def denoise_grid(form: Form, grid: Grid, v: Array, curvature: float, monitor: Monitor) -> bool:
    """The smooth part is `curvature * |x - v|^2 / 2` and a constant. Return False if an interior point should go on."""
    prox, steps = PixelProx(grid, form.penalty), 0
    prox.pose(v.ravel()[grid.entries], 1 / curvature)
    x = v if grid.is_all_of_x else form.penalty.prox(v, 1 / curvature)
    plain = form.loss.value(form.predictions(v)) + (
        0.0 if form.penalty.ridge is None else inner(form.penalty.ridge * v, v) / 2
    )

    def evaluation(objective: float, bound: float) -> Evaluation:
        point = x.copy()
        point.reshape(-1)[grid.entries] = prox.answer
        found = curvature * objective + plain if grid.is_all_of_x else form.objective(point, form.predictions(point))
        # The pixels' terms are sums of products that cancel, of the size of a pixel times its dual.
        rounding = 16 * EPS * (abs(found) + len(prox.strides) * grid.weight * float(np.abs(prox.v).sum()))
        return Evaluation(point, point, found, found - curvature * (objective - bound), rounding, point, point)

    while True:
        count = min(max(10, steps // 8), 1 + int(tuning.STEP_WORK / 2 / len(grid.offset)), max(monitor.steps_left, 1))
        objective, gap = prox.advance(2 / np.arange(steps + 1, steps + count + 1))
        steps, monitor.iterations = steps + count, monitor.iterations + count
        target = monitor.target(Evaluation.of(v, v, curvature * objective + plain, -np.inf)) / curvature
        is_over = not monitor.steps_left or (
            steps > tuning.MOST_GRID_STEPS and len(grid.offset) < 10 * tuning.MOST_FACTORED_GRID
        )
        is_met = gap <= max(0.5 * target, prox.noise / curvature)
        if prox.is_single and (is_met or is_over or monitor.is_due or monitor.is_watched):
            prox.widen()
            objective, gap = prox.advance(np.full(1, 2 / (steps + 1)))
            is_met = gap <= 0.5 * target
        if prox.is_single or not (is_met or is_over or monitor.is_due or monitor.is_watched):
            continue
        found = evaluation(objective, objective - gap)
        for margin in _MARGINS if is_met else ():
            if not monitor.is_late() and (tied := prox.tied(margin, objective - gap + 0.9 * target)) is not None:
                found = evaluation(tied, objective - gap)
                break
        if monitor.record(found) or is_over:
            return monitor.status != "running"
