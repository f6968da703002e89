"""Models that are one prox or one linear solve.

A chain's prox is exact and takes linear time. A forest or a general graph gets sweeps of dual ascent, finished by
minimum cuts. On a large graph the cuts stop once the gap meets `tol`. Uneven sample weights go to the cuts alone; nodes
of no weight, as in a fold, take a few proximal steps of them. An order along chains is solved exactly by pooling
adjacent violators. Isotropic total variation takes compiled primal-dual steps on the grid's stencil, in single
precision until the gap needs double, and then ties the flat regions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Certificate, Duals, ridge_duals
from ..form.form import Form
from ..linalg.factors import Solve, factorised
from ..size_limits import limits
from ..storage.columns import dense
from ..storage.design import Identity
from .base import Solver, missing_any_prox, missing_loss_method, needs_columns
from .interior import Interior
from .methods.denoise import (
    denoise,
    denoise_weighted,
    has_weighted_prox,
    lone_fusion,
    smooth_curvature,
    smooth_minimiser,
)
from .methods.denoise_grid import denoise_grid, lone_grid
from .methods.denoise_order import denoise_in_order, has_order_prox
from .monitor import Monitor
from .proximal import Proximal
from .system import MOST_DENSE, MOST_SPARSE, System
from .working_set.columns import WorkingSet

_MOST_REFINEMENTS = 12


class Direct(Solver):
    name = "direct"
    takes_tilt = True

    def refusal(self, form: Form) -> str | None:
        if reason := missing_loss_method(form, "gradient", "curvature") or missing_any_prox(form):
            return reason
        if not form.loss.is_quadratic:
            return f"{form.loss.name} is not quadratic"
        is_weighted = isinstance(form.design, Identity) and form.loss.distance is None
        if is_weighted and not form.loss.curvature(np.zeros(form.shape)).is_diagonal:
            return f"{form.loss.name} couples its outputs"
        if _is_one_prox(form):
            return None
        if reason := needs_columns(form):
            return reason
        if rough := [coupling for coupling in form.couplings if not coupling.is_smooth]:
            return rough[0].reason
        if form.penalty.has_prox_part:
            return "the penalty is not quadratic, and the loss is not a plain distance"
        if _linear_method(form):
            return None
        if form.couplings or form.shape[0] <= limits.factor_rows:
            return "its linear system is too large to hold"
        return f"its linear system would have more than {limits.factor_rows:,.0f} rows (sparsedsl.limits.factor_rows)"

    def drawback(self, form: Form) -> str | None:
        if (
            form.design.is_sparse
            and not form.couplings
            and _prox_curvature(form) is None
            and min(form.design.shape) ** 2 > 50 * form.design.entries + 1e6
        ):
            return "a dense factorisation would waste the design's sparsity"
        return None

    def method(self, form: Form) -> str:
        return "one prox" if _is_one_prox(form) else "one linear solve"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        if has_order_prox(form):
            denoise_in_order(form, monitor)
            return
        if (curvature := _prox_curvature(form)) is not None:
            v = smooth_minimiser(form, curvature)
            monitor.iterations += 1
            if grid := lone_grid(form):
                if not denoise_grid(form, grid, v, float(curvature[0, 0]), monitor):
                    Interior().run(form, monitor.best.x, monitor)
            elif form.couplings:
                denoise(form, lone_fusion(form), v, float(curvature[0, 0]), monitor)
            else:
                monitor.record(Certificate(form).evaluate(form.penalty.prox(v, 1 / curvature)))
            return
        if has_weighted_prox(form):
            denoise_weighted(form, x, monitor)
            if monitor.status == "running":
                Proximal().run(
                    form, monitor.best.x if monitor.least_objective < np.inf else x, monitor, accelerate=True
                )
            return
        certificate = Certificate(form)
        working, method = WorkingSet(form), _linear_method(form)
        working.hold(np.ones(form.shape[0], bool))
        assert method is not None
        centred, solve, part = working.form, method(working), working.restrict(x)
        ridge, z = 0.0 if centred.penalty.ridge is None else centred.penalty.ridge, centred.predictions(part)
        for _ in range(_MOST_REFINEMENTS):
            gradient = centred.design.transposed_times(centred.loss.gradient(z)) + ridge * part
            part = part - solve(form.add_adjoints(gradient, ridge_duals(form, part)))
            z = centred.predictions(part)
            monitor.iterations += 1
            if monitor.record(certificate.evaluate(working.expand(part), z, Duals(ridge_duals(form, part)))):
                return
        if working.columns is not None:  # rounding has defeated the factor, and the driver's refiners may not be
            Proximal().run(form, monitor.best.x, monitor, accelerate=True)


def _is_one_prox(form: Form) -> bool:
    if form.is_tilted and form.couplings:
        return False
    return _prox_curvature(form) is not None or has_weighted_prox(form) or has_order_prox(form)


def _prox_curvature(form: Form) -> Array | None:
    """If the smooth part is a multiple of the squared distance on each block, those multiples, one a row."""
    if not isinstance(form.design, Identity) or len(form.couplings) > 1:
        return None
    if form.couplings and lone_fusion(form) is None and lone_grid(form) is None:
        return None
    penalty, curvature = form.penalty, smooth_curvature(form)
    least = curvature.min()
    if least == curvature.max():
        return curvature[:1, :1] if least > 0 else None
    return (
        curvature[:, :1]
        if least > 0 and not form.couplings and (curvature == curvature[penalty.block_of, :1]).all()
        else None
    )


def _linear_method(form: Form) -> Callable[[WorkingSet], Solve] | None:
    (n, rows), ridge = form.design.shape, form.penalty.ridge
    if form.couplings:
        is_small = rows * form.shape[1] <= MOST_DENSE and form.design.can_hold(rows)
        return (
            _by_system
            if is_small or (isinstance(form.design, Identity) and rows * form.shape[1] <= MOST_SPARSE)
            else None
        )
    if not form.loss.curvature(np.zeros(form.loss.shape)).is_shared or (ridge is not None and ridge.shape[1] > 1):
        return _by_outputs if rows <= limits.factor_rows and form.design.can_hold(rows) else None
    if n < rows and ridge is not None and np.count_nonzero(ridge) == rows - (form.intercept is not None):
        return _by_samples if n <= limits.factor_rows else None
    return _by_features if rows <= limits.factor_rows else None


def _by_system(working: WorkingSet) -> Solve:
    direct, *coupled = (penalty.full_ridge().ravel() for penalty in working.form.penalties)
    return System(working, is_final=True).solver(None, direct, coupled)


def _by_features(working: WorkingSet) -> Solve:
    ridge = working.form.penalty.ridge
    return factorised(working.gram() if ridge is None else working.gram() + np.diag(ridge[:, 0]))


def _by_outputs(working: WorkingSet) -> Solve:
    """Each output has weights or a ridge of its own."""
    form, (count, k) = working.form, working.form.shape
    curvature, ridge = form.loss.curvature(np.zeros(form.loss.shape)), form.penalty.full_ridge()

    def solve_one(right: Array, output: int) -> Array:
        hessian = curvature.on_entries(working.columns, np.arange(count), np.full(count, output))
        return factorised(hessian + np.diag(ridge[:, output]))(right[:, [output]])

    return lambda right: np.hstack([solve_one(right, output) for output in range(k)])


def _by_samples(working: WorkingSet) -> Solve:
    """Woodbury's identity, for ridge regression with more features than samples."""
    form, root = working.form, np.sqrt(working.weights)[:, None]
    assert form.penalty.ridge is not None
    design, penalised = form.design, form.penalty.ridge > 0
    inverse = penalised / np.where(penalised, form.penalty.ridge, 1.0)
    # The intercept is eliminated by centring the kernel, since a sparse design's columns may not be centred.
    unit = root / np.linalg.norm(root) * (form.ones is not None and root.any())
    kernel = np.zeros((design.shape[0],) * 2)
    for span, block in design.panels(np.arange(design.shape[1])):
        scaled = block * np.sqrt(inverse[span, 0])
        kernel += dense(scaled @ scaled.T)
    kernel *= root * root.T
    kernel -= unit @ (unit.T @ kernel)
    kernel -= (kernel @ unit) @ unit.T
    solve_kernel, total = factorised(kernel + np.eye(len(kernel))), working.weights.sum()
    means = design.transposed_times(root * unit) / np.sqrt(total or 1.0)

    def solve(right: Array) -> Array:
        mean_part = 0.0 if form.ones is None else right[form.ones]
        step = inverse * (right - means * mean_part)
        pushed = root * design.times(step)
        solved = solve_kernel(pushed - unit @ (unit.T @ pushed))
        step -= inverse * design.transposed_times(root * (solved - unit @ (unit.T @ solved)))
        if form.ones is not None and total:
            step[form.ones] = mean_part / total - (means * step).sum(axis=0)
        return step

    return solve
