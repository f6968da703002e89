"""Minimising the quadratic model plus the penalty: by sweeps, and by Newton steps once a factor pays."""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blocks import index
from ..jit import borrowed, routine
from .anderson import extrapolate, recall, remember_start
from .gap import penalty_value
from .image import clear, model_value, shift
from .newton import find_face
from .penalties import is_entrywise, newton_step, prepare, sweep
from .space import BASE, L1, LOWER, POINT, TRIAL, UPPER, Space


@routine
def _start_at_base(
    columns: Any, coupling: Any, table: Array, implicit: Array, hessian: Array, image: Array, state: Any
) -> None:
    """An extrapolated BASE may have left the face of POINT. Its zeros stay, and no entry crosses a kink."""
    k = state.outputs
    clear(implicit, image, state)
    for place in range(state.known):
        for c in range(k):
            e = index(place * k + c)
            x, base = table[POINT, e], table[BASE, e]
            stays = place >= state.free and (x == 0.0 or (x * base < 0 and table[L1, e] > 0))
            table[TRIAL, e] = start = min(max(0.0 if stays else base, table[LOWER, e]), table[UPPER, e])
            if start != base:
                shift(columns, coupling, implicit, hessian, image, state, place, c, start - base)


@routine
def descend(columns: Any, coupling: Any, penalty: Any, space: Space, state: Any, reduction: float, most: int) -> int:
    """Lower the KKT residual by the factor `reduction`, in at most so many rounds. Return how many it took."""
    columns, coupling, penalty, space = borrowed((columns, coupling, penalty, space))
    table, places, image, frozen, hessian = space.table, space.places, space.image, space.frozen, space.hessian
    implicit, memory, images, entrywise = space.implicit, space.memory, space.implicit_memory, is_entrywise(penalty)
    state.per_move = (
        np.sqrt(state.curvature_unit) / np.sqrt(abs(state.objective) or 1.0) if state.curvature_unit else 1.0
    )
    state.slope_unit = state.curvature_unit / state.per_move
    reduction = reduction if state.is_explicit else max(reduction, 1e-4)  # as far as single precision goes
    count = prepare(penalty, columns, coupling, space, state)
    _start_at_base(columns, coupling, table, implicit, hessian, image, state)
    rounds, number, enough, lowest, until = 0, 0, -1.0, np.inf, state.work + state.step_work
    while True:
        residual, takes_newton, began = 0.0, state.has_factor, state.work
        if entrywise and takes_newton:
            residual, size, entering = find_face(table, image, state, entrywise)
            enough = reduction**2 * residual if enough < 0 else enough
            if rounds and not residual > enough:
                break
            takes_newton = entering <= 4 + size // 4 or rounds > 2  # a few sweeps thin out a crowd of violators
        if not (entrywise and takes_newton):
            remember_start(table, memory, state, number)
            state.work += state.sweep_cost * count / max(state.listed, 1) if rounds else state.sweep_cost
            state.listed = state.listed if rounds else count
            residual, count = sweep(penalty, columns, coupling, space, state, count)
            enough = reduction**2 * residual if enough < 0 else enough
        rounds += 1
        is_last = rounds >= most or (state.work > until and rounds > 4)
        value = model_value(coupling, table, frozen, implicit, image, state)
        value += penalty_value(penalty, table, places, state, TRIAL)
        if not value <= lowest + state.model_rounding and number:
            recall(table, image, implicit, memory, images, state, number - 1)
            state.caution *= 1.0 if number > 1 else 2.0  # with no mixture to blame, the blocks' steps were too long
            number, value, residual = 0, lowest, np.inf
        lowest = value
        if takes_newton and (entrywise or residual > enough):
            newton_step(penalty, coupling, space, state, lowest + state.rounding)
            state.work += state.sweep_cost
            state.factor_waste += state.work - began if rounds > 1 and state.is_factor_old else 0.0
            number, lowest = 0, np.inf
            if is_last:
                break
        elif is_last or not residual > enough:
            break
        elif not state.has_factor and residual < np.inf:
            extrapolate(table, image, implicit, memory, images, space.small, state, number)
            number += 1
    return rounds
