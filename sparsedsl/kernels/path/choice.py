"""Which method a step takes: sweeps on the columns, sweeps on a Hessian, or Newton steps on its factor.

Second-order work is bought as one would buy what one has been renting: once the sweeps that it replaces would cost as
much.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..jit import routine
from .columns import pass_cost, sweep_passes
from .newton import truncate
from .space import BASE, JOINT


@routine
def forget(table: Array, order: Array, state: Any, known: int) -> None:
    """Drop the Hessian, and the rows from `known` on."""
    truncate(table, order, state, 0)
    state.known, state.built, state.diagonals, state.hessian_waste = known, 0, 0, 0.0


@routine
def choose_method(columns: Any, table: Array, order: Array, state: Any, hessian: Array, factor: Array) -> bool:
    """Return whether there is room for it."""
    reading = pass_cost(columns, state.known)
    n, k, width, known, size, rows = state.samples, state.outputs, state.width, state.known, 0, 0
    for place in range(known):
        before = size
        for c in range(k):
            size += table[BASE, place * k + c] != 0.0
        rows += size > before and place >= state.free
    share = (size - state.free * k + k) / (rows * k + k)  # of a live row's entries, which are all that move
    size = max(size, state.wanted * (k if table[JOINT, known * k - 1] else 1))  # with what is about to join the face
    implicit = k * (sweep_passes(columns) * reading + 10 * known + n)
    explicit = k * known * (0.1 * width * known * max(share, 0.2) + 15)
    state.row_cost = width**2 * (0.5 * n + reading * state.product_share / (2 if state.is_exact else 4))
    if state.has_sparse_gram:  # a few passes, and a product for each pair of a sample's entries
        state.row_cost = reading * (6 + 2 * reading / n) / max(known, 1) + known
    state.rows_at_once = 1 + int(state.step_work / state.row_cost)
    factoring, newton = size**3 / 100 + 1.5 * size**2, explicit + size * (0.2 * size + 20)
    # A fixed Hessian serves the rest of the path, and any other a few points.
    lasting = state.left - state.point if state.is_quadratic else min(state.left - state.point, state.horizon)
    sweeping = state.sweeps * min(implicit, explicit if state.is_explicit else np.inf)
    gain = sweeping - 2 * newton
    state.has_factor = state.has_newton and 2 * size**2 < state.most_entries and gain > 0 and state.jitter < 1e-2
    if not state.members:
        state.has_factor &= factoring < gain * min(lasting, state.horizon)
    saving = state.sweeps * implicit - (2 * newton if state.has_factor else state.sweeps * explicit)
    if state.hessian_waste > known * state.row_cost + factoring * state.has_factor:
        forget(table, order, state, known)
    state.is_explicit = (known * width) ** 2 < state.most_entries and saving > 0
    uses = lasting + state.steps if state.is_quadratic else 2 * lasting
    state.is_explicit &= (known - state.built) * state.row_cost < saving * uses
    state.has_factor &= state.is_explicit
    if not state.is_explicit and state.built:
        forget(table, order, state, known)
    elif not state.has_factor:
        truncate(table, order, state, 0)
    state.sweep_cost = explicit if state.is_explicit else implicit
    state.explicit_size, state.implicit_size = (k * known, 0) if state.is_explicit else (0, state.implicit_room)
    # Sweeps stop where their count would change one of these choices.
    dearer = max(newton, factoring if state.is_explicit else known * state.row_cost) / state.sweep_cost
    state.most_rounds = 20 if state.has_factor else int(min(max(2 * dearer, 2 * state.sweeps, 8), 300))
    state.factor_need = known * k if state.has_factor else 0
    return state.factor_need <= len(factor) and not (state.is_explicit and known > hessian.shape[1])
