"""Proximal Newton steps along a stretch of a path, on the held rows.

Each point starts from an extrapolation of the last ones, and of their gradients. A step minimises a quadratic model of
the loss, and an evaluation then checks the objective and the gap.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..jit import borrowed, kernel, routine
from .choice import choose_method, forget
from .columns import pass_cost, times
from .descent import descend
from .gap import duality_gap, penalty_value
from .image import find_diagonal, round_curvature
from .losses import evaluate
from .model import find_gradient, freeze, hessian_rows, mirror, project
from .multipliers import augment, extrapolate_multipliers, set_aside, settle
from .newton import make_exact
from .penalties import admit
from .space import (
    ANSWERS,
    BASE,
    CURVATURE,
    DIAGONAL,
    DONE,
    DUAL_STEP,
    EVALUATED,
    EVALUATING,
    GRADIENT,
    HISTORY,
    LOSS,
    LOWER,
    NO_ROOM,
    OPEN,
    OUT_OF_STEPS,
    PAUSED,
    POINT,
    SOLVED,
    STALLED,
    STARTING,
    STEPPING,
    THETA,
    TRIAL,
    UPPER,
    Space,
)

_FAR = 30.0  # the ratio of lambda_max to lam from which continuation pays
_ROUGH = 0.1  # the reduction of the one step that is taken while more rows are known to be wanted
_OVERFLOWING = 1e100  # a start with such a loss is shrunk, since the squares of its slopes may not be finite


@kernel
def follow(columns: Any, loss: Any, penalty: Any, space: Space, state: Any, reports: Array, thetas: Array) -> int:
    """Solve the open points up to `state.end`. It may return earlier, with what it needs from Python."""
    columns, loss, penalty, space = borrowed((columns, loss, penalty, space))
    table, places, samples, coupling = space.table, space.places, space.samples, loss.coupling
    while state.point < state.end:
        report = reports[state.point]
        if report.status != OPEN:
            state.point += 1
            state.phase = STARTING
            continue
        if state.work > state.pause_at and state.phase < EVALUATING:
            return PAUSED
        if state.phase == STARTING:
            _extrapolate(table, state, reports)
            if state.constraints:
                extrapolate_multipliers(space.limits, state, reports)
        if state.phase < EVALUATING:
            if state.phase == STARTING or state.built >= state.known or not state.is_explicit:
                state.wanted = admit(penalty, columns, space, state, state.nearly)
                if state.known > 2 * state.wanted + 32:
                    forget(table, space.order, state, state.free)
                    admit(penalty, columns, space, state, state.nearly)
            if state.phase == STARTING:
                state.objective += penalty_value(penalty, table, places, state, POINT)
            if state.objective == np.inf:  # no gradient is known yet
                state.phase = EVALUATING
                _backtrack(table, state, 0.0)
                continue
            state.phase, began = STEPPING, state.work
            if state.step_cost > state.dual_cost and not state.idle and report.iterations < report.most_steps:
                return DUAL_STEP
            if not choose_method(columns, table, space.order, state, space.hessian, space.factor):
                return NO_ROOM
            if not state.built and not (state.is_quadratic and state.diagonals):
                freeze(coupling, samples, space.frozen, state)
            if not state.is_explicit:
                if not state.curvature_unit:
                    round_curvature(coupling, space.frozen, space.implicit, state)
                find_diagonal(columns, coupling, table, space.implicit, state, state.diagonals)
                state.diagonals = state.known if state.is_quadratic else 0
            elif state.built < state.known:
                start, stop = state.built, min(state.known, state.built + state.rows_at_once)
                hessian_rows(
                    columns, coupling, space.frozen, 0, space.image, space.panel, state, space.hessian, start, stop
                )
                mirror(table, space.hessian, state, start, stop)
                state.built, state.work = stop, state.work + (stop - start) * state.row_cost
                if stop < state.known:
                    continue
            most = min(state.most_rounds, report.most_steps - report.iterations)
            rounds = descend(columns, coupling, penalty, space, state, state.reduction, most)
            report.iterations += rounds
            state.step_cost += (state.work - began - state.step_cost) / 3
            state.sweeps = state.sweeps if state.has_factor else rounds
            state.phase, state.steps = EVALUATING, state.steps + 1
        if state.phase != EVALUATED:
            times(columns, state.known, table, TRIAL, state.outputs, samples)
            if state.constraints:
                set_aside(samples, space.limits, state)
            if state.asks_for_loss:
                state.phase = EVALUATED
                return LOSS
            evaluate(loss, samples, state)
        state.phase, state.augmented = EVALUATING, 0.0
        if state.constraints:
            augment(samples, space.limits, state)
        state.penalty = penalty_value(penalty, table, places, state, TRIAL)
        if not _accept(columns, table, state):
            continue
        if state.free:
            rows, free = space.by_output, state.free
            hessian_rows(columns, coupling, samples, CURVATURE, space.image, space.panel, state, rows, 0, free)
            project(columns, coupling, space, rows, state)
        find_gradient(columns, table, samples, space.by_output, state)
        if state.is_proven:
            duality_gap(penalty, table, places, state)
        if state.constraints and settle(columns, table, samples, space.limits, state):
            forget(table, space.order, state, state.known)
            state.least_gap, state.slow = np.inf, state.slow // 2
        if _continue(state, reports):
            state.objective = state.loss + penalty_value(penalty, table, places, state, POINT)
        else:
            _judge(table, samples, state, reports, thetas)
    return DONE


@routine
def _extrapolate(table: Array, state: Any, reports: Array) -> None:
    """Set POINT to the nearest answer, and BASE and GRADIENT to the start."""
    report, size = reports[state.point], state.held * state.outputs
    state.l1, state.groups, state.ridge = report.l1, report.groups, report.ridge
    nearest = state.point if report.own else state.point - 1
    for e in range(size):
        table[POINT, e], table[BASE, e], table[GRADIENT, e] = table[ANSWERS + 2 * nearest, e], 0.0, 0.0
    for back, share in enumerate((report.own, report.latest, report.earlier, report.earliest)):
        row = ANSWERS + 2 * (state.point - back)
        for e in range(size if share else 0):
            table[BASE, e] += share * table[row, e]
            table[GRADIENT, e] += share * table[row + 1, e]
    for e in range(state.free * state.outputs):
        table[BASE, e], table[GRADIENT, e] = table[BASE, e] + table[GRADIENT, e], 0.0
    state.objective, state.least_gap, state.digit, state.is_guess = reports[nearest].loss, np.inf, np.inf, True
    state.excess, state.gauge = 1.0, 1.0
    state.steps = state.idle = state.slow = state.failures = 0
    state.reduction = _ROUGH if state.is_rough else state.first_reduction


@routine
def _backtrack(table: Array, state: Any, share: float) -> None:
    for e in range(state.known * state.outputs):
        table[TRIAL, e] = table[POINT, e] + (share * (table[TRIAL, e] - table[POINT, e]) if share else 0.0)


@routine
def _accept(columns: Any, table: Array, state: Any) -> bool:
    """Move to TRIAL, or bring it nearer if the objective has risen there."""
    reading = pass_cost(columns, state.known) + pass_cost(columns, state.held)
    objective, cost = state.loss + state.penalty, state.outputs * (reading + 5 * state.samples + 5 * state.held) + 1000
    state.work += cost
    if state.steps > 1 and state.built and not state.is_quadratic:
        state.hessian_waste += cost + state.sweep_cost
    if not objective <= state.objective + state.rounding and state.objective < np.inf:
        state.failures += 1
        is_lost = state.is_guess or state.failures > 40
        _backtrack(table, state, 0.0 if is_lost else 1 / 3)
        state.objective = np.inf if is_lost else state.objective
        if not (state.is_guess or state.is_quadratic):
            state.damping, state.hessian_waste = min(max(4 * state.damping, 1e-4), 1.0), np.inf
        state.caution *= 2.0 if state.failures == 2 else 1.0
        return False
    if not (objective < _OVERFLOWING or state.is_quadratic or state.steps) and state.failures < 40:
        state.failures += 1
        for e in range(state.known * state.outputs):
            table[POINT, e] = table[TRIAL, e] = min(max(table[TRIAL, e] / 2, table[LOWER, e]), table[UPPER, e])
        return False
    state.damping /= 1.0 if state.failures else 4.0
    state.has_fallen = objective < state.objective - state.rounding
    state.objective, state.is_guess, state.failures, state.moved_cost, estimate = objective, False, 0, 0.0, 0.0
    for e in range(state.known * state.outputs):
        estimate += table[DIAGONAL, e] * abs((table[TRIAL, e] - table[BASE, e]) * table[TRIAL, e])
        table[POINT, e] = table[BASE, e] = table[TRIAL, e]
    state.gap, state.shrink = estimate if state.steps else np.inf, 1.0  # it stands where the loop has no proof
    return True


@routine
def _continue(state: Any, reports: Array) -> bool:
    """From a start far above the point, come down by a step at each of some levels. Return whether the level moved.

    A first step at the point itself would fill the support, and with few samples it is slow to empty again.
    """
    report, before = reports[state.point], state.excess
    is_far = _FAR < state.gauge < np.inf and not (state.steps or state.is_rough)
    if is_far and state.held > state.samples:
        state.excess = min(state.gauge, 1e8)
    has_steps = report.iterations < report.most_steps
    state.excess = max(state.excess / 3, 1.0) if has_steps else 1.0
    if before == state.excess == 1:
        return False
    state.l1, state.groups = state.excess * report.l1, state.excess * report.groups
    state.phase, state.reduction, state.steps = STEPPING if has_steps else EVALUATING, 0.03, 1
    return True


@routine
def _judge(table: Array, samples: Array, state: Any, reports: Array, thetas: Array) -> None:
    """Finish the point, or set the next step's goal."""
    report, gap = reports[state.point], state.gap
    target = state.tol * abs(state.objective - state.augmented) + state.atol
    state.idle = 0 if state.has_fallen or gap < 0.9 * state.least_gap else state.idle + 1
    state.least_gap, state.slow = min(state.least_gap, gap), state.slow + 1
    if state.built and (state.idle or state.slow > 5):
        make_exact(state)
    if gap < 0.1 * state.digit:
        state.digit, state.slow = gap, 0
    if (gap + state.rounding <= target and (state.steps or state.trusts_start)) or (state.is_rough and state.steps):
        report.status = SOLVED
    elif report.iterations >= report.most_steps:
        report.status = OUT_OF_STEPS
    elif state.idle > 3 or state.slow > state.patience or not gap > state.rounding / 8 or not state.objective < np.inf:
        report.status = STALLED if state.steps or not state.objective < np.inf else OPEN
    state.phase = STEPPING
    state.reduction = min(max(0.3 * target / gap, 1e-4 if state.is_quadratic else 0.03), 0.3) if gap < np.inf else 0.1
    if state.is_rough:
        state.reduction = _ROUGH
    elif state.steps == 1:  # the next point's first step should be all that it needs
        state.first_reduction = min(
            max(
                state.first_reduction * min(max(0.3 * target / (gap + 1e-300), 0.5), 1.3),
                1e-6 if state.is_quadratic else 0.03,
            ),
            0.5,
        )
    if report.status != OPEN:
        report.loss, report.objective = state.loss - state.augmented, state.objective - state.augmented
        report.gap, report.violation = gap, state.violation
        report.rounding, report.shrink, row = state.rounding, state.shrink, ANSWERS + 2 * state.point
        for e in range(state.held * state.outputs):
            table[row, e], table[row + 1, e] = table[POINT, e], table[GRADIENT, e]
        for e in range(state.free * state.outputs):
            table[row + 1, e] = table[BASE, e] - table[POINT, e]
        for i in range(thetas.shape[1]):
            thetas[state.point - HISTORY, i] = samples[THETA, i]
