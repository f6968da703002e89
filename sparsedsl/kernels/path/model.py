"""The quadratic model of the loss on the known rows.

It is *implicit*, as the columns and the frozen curvature, or *explicit*, as a Hessian. That one serves for many steps.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blas import solve_positive
from ..blocks import index
from ..jit import routine
from .columns import rough_products, span, sparse_gram, stored, times, transposed_times
from .losses import centre, hold, is_coupled
from .space import BASE, CURVATURE, DIAGONAL, GRADIENT, POINT, PREDICTION, SIZE, THETA, WORK, Space

_EPS = float(np.finfo(float).eps)


@routine
def freeze(coupling: Any, samples: Array, frozen: Array, state: Any) -> None:
    """Where the loss is steep but flat, some curvature is added that keeps the steps finite."""
    level = (
        0.0 if state.is_quadratic or is_coupled(coupling) else state.damping * state.steepness / (state.size + 1e-300)
    )
    hold(coupling)
    state.curvature_unit = 0.0
    for i in range(frozen.shape[1]):
        frozen[0, i] = max(samples[CURVATURE, i], level * abs(samples[THETA, i]))
        if is_coupled(coupling):
            frozen[1, i] = samples[CURVATURE + 1, i]


@routine
def hessian_rows(
    columns: Any, coupling: Any, curvature: Array, at: int, image: Array, panel: Array, state: Any, out: Array,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows of the places from `start` to `stop`, as far as the column `stop`.

    Those of the free rows alone serve the proof, and are always exact.
    """
    n, width, filled, top = state.samples, state.width, 0, start * state.width**2
    is_plain = width == 1 and stop > state.free and not is_coupled(coupling)
    if is_plain and sparse_gram(columns, curvature, at, start, stop, state.held, out):
        return
    for e in range(start * width, stop * width):
        place, own = e // width, index(e % width * n)
        for i in range(width * n):
            image[i] = 0.0
        first, count = span(columns, place)
        for number in range(count):
            sample, value = stored(columns, first, number)
            image[own + sample] = value
        centre(coupling, curvature, at, image, n, width)
        for c in range(width):
            for i in range(n):
                mean = image[index(width * n + i)] if is_coupled(coupling) else 0.0
                panel[index(filled + c), i] = curvature[index(at), index(c * n + i)] * (image[index(c * n + i)] - mean)
        filled += width
        if filled + width > len(panel) or e == stop * width - 1:
            if state.is_exact or stop == state.free:
                transposed_times(columns, max(place + 1, state.free), panel, 0, filled, out, top)
            else:
                rough_products(columns, max(place + 1, state.free), panel, filled, out, top)
            filled, top = 0, top + filled


@routine
def mirror(table: Array, hessian: Array, state: Any, start: int, stop: int) -> None:
    """Fill in the columns of the places whose rows are new, and their diagonal."""
    width, k = state.width, state.outputs
    for c in range(width):
        for d in range(width):
            for left in range(0, stop, 64):  # in strips that stay in the cache
                for place in range(max(start, left), stop):
                    row = index((place * width + c) * width + d)
                    for other in range(left, min(left + 64, place)):
                        hessian[index((other * width + d) * width + c), index(place)] = hessian[row, index(other)]
    for e in range(start * k, stop * k):
        place = e // k
        table[DIAGONAL, e] = max(hessian[e * k + e % k if width > 1 else place, place], 1e-200)


@routine
def project(columns: Any, coupling: Any, space: Space, rows: Array, state: Any) -> None:
    """Move theta as refitting the free rows would, which makes it orthogonal to their columns. BASE takes that step.

    `rows` has their Hessian. The cost of the move is infinite if it may leave the conjugate's domain.
    """
    table, samples, image, small, panel = space.table, space.samples, space.image, space.small, space.panel
    n, k, free, width = state.samples, state.outputs, state.free, state.width
    size, at = free * width, (free * width) ** 2
    for e in range(size):
        for other in range(size):
            small[e * size + other] = rows[(e % free * width + e // free) * width + other // free, other % free]
        small[e * size + e] = small[e * size + e] * (1 + 1e-13) + 1e-300
    transposed_times(columns, free, samples, THETA * samples.shape[1], k, rows, 0)
    for e in range(free * k):
        small[at + e] = -rows[e // free, e % free]
    cost = 0.0 if solve_positive(small, size, small, at, k // width) else np.inf
    for e in range(free * k):
        table[WORK, e % free * k + e // free] = small[at + e] if cost < np.inf else 0.0
    times(columns, free, table, WORK, k, panel)
    beyond = 0
    for c in range(k):
        for i in range(n):
            image[index(c * n + i)] = move = panel[c, i]
            beyond += (abs(move) > state.room) & (samples[CURVATURE, index(c * n + i)] > 0)
    centre(coupling, samples, CURVATURE, image, n, k)
    for c in range(k):
        for i in range(n):
            own = index(c * n + i)
            change = samples[CURVATURE, own] * (image[own] - (image[index(k * n + i)] if is_coupled(coupling) else 0.0))
            samples[THETA, own] += change
            cost += 2 * change * image[own]
    for e in range(free * k):
        table[BASE, e] += table[WORK, e]
    state.moved_cost = np.inf if beyond else abs(cost)


@routine
def find_gradient(columns: Any, table: Array, samples: Array, by_output: Array, state: Any) -> None:
    """On all the held rows. It also sets the allowance for rounding."""
    k, steepness, squares, terms = state.outputs, 0.0, 0.0, 0.0
    transposed_times(columns, state.held, samples, THETA * samples.shape[1], k, by_output, 0)
    for c in range(k):
        for place in range(state.held):
            table[GRADIENT, index(place * k + c)] = by_output[c, place]
    for i in range(samples.shape[1]):
        steepness += abs(samples[THETA, i])
        squares += abs(samples[THETA, i] * samples[PREDICTION, i])
    for e in range(state.known * k):
        terms += (table[SIZE, e] * table[POINT, e]) ** 2
    reach = state.offset_size + np.sqrt(terms / k)
    state.steepness = steepness
    state.rounding = 8 * _EPS * (state.size + state.penalty + squares + reach * steepness)
