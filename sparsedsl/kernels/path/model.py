"""The quadratic model of the loss on the known rows.

It is *implicit*, as the columns and the frozen curvature, or *explicit*, as a Hessian. That one serves for many steps.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blas import solve_positive
from ..blocks import index
from ..jit import helper, routine
from .columns import rounded, span, sparse_gram, stored, times, transposed_times, unit
from .losses import centre, follows_moves, hold, is_coupled
from .space import BASE, CURVATURE, DIAGONAL, GRADIENT, POINT, PREDICTION, SIZE, THETA, TRIAL, WORK, Space

_EPS = float(np.finfo(float).eps)


@helper
def clear(image: Array, state: Any) -> None:
    for i in range(state.image_size):
        image[i] = 0.0


@helper
def slope_change(columns: Any, coupling: Any, frozen: Array, image: Array, state: Any, place: int, c: int) -> float:
    """Of one entry's gradient, since BASE."""
    if state.is_explicit:
        return image[index(c * state.known + place)]
    (at, count), own, means = span(columns, place), index(c * state.samples), index(state.outputs * state.samples)
    total = 0.0
    for number in range(count):
        i, value = rounded(columns, at, number)
        total += value * frozen[0, own + i] * (image[own + i] - (image[means + i] if is_coupled(coupling) else 0.0))
    return total * unit(columns, place)


@helper
def shift_explicit(hessian: Array, image: Array, state: Any, place: int, c: int, move: float) -> None:
    width, known = state.width, state.known
    for other in range(width):
        row, at = ((place * width + c) * width + other, other * known) if width > 1 else (place, c * known)
        for i in range(known):
            image[index(at + i)] += move * hessian[index(row), i]


@helper
def shift(
    columns: Any,
    coupling: Any,
    frozen: Array,
    hessian: Array,
    image: Array,
    state: Any,
    place: int,
    c: int,
    move: float,
) -> None:
    """Bring the image up to date with a move of one entry."""
    if state.is_explicit:
        shift_explicit(hessian, image, state, place, c, move)
    else:
        (at, count), own, means = span(columns, place), index(c * state.samples), index(state.outputs * state.samples)
        move *= unit(columns, place)
        for number in range(count):
            i, value = rounded(columns, at, number)
            image[own + i] += move * value
            if follows_moves(coupling):
                image[means + i] += move * value * frozen[1, own + i]


@routine
def model_value(coupling: Any, table: Array, frozen: Array, image: Array, state: Any) -> float:
    """At TRIAL, less that at BASE."""
    n, k, known, total = state.samples, state.outputs, state.known, 0.0
    if not (state.is_explicit or follows_moves(coupling)):
        centre(coupling, frozen, 0, image, n, k)
    for e in range(known * k):
        total += (table[TRIAL, e] - table[BASE, e]) * table[GRADIENT, e]
    for c in range(k):
        if state.is_explicit:
            for place in range(known):
                e = index(place * k + c)
                total += (table[TRIAL, e] - table[BASE, e]) * image[index(c * known + place)] / 2
        else:
            for i in range(n):
                u = image[index(c * n + i)]
                total += (
                    frozen[0, index(c * n + i)]
                    * u
                    * (u - (image[index(k * n + i)] if is_coupled(coupling) else 0.0))
                    / 2
                )
    return total


@routine
def freeze(coupling: Any, samples: Array, frozen: Array, state: Any) -> None:
    """Where the loss is steep but flat, some curvature is added that keeps the steps finite."""
    level = (
        0.0 if state.is_quadratic or is_coupled(coupling) else state.damping * state.steepness / (state.size + 1e-300)
    )
    hold(coupling)
    for i in range(frozen.shape[1]):
        frozen[0, i] = max(samples[CURVATURE, i], level * abs(samples[THETA, i]))
        if is_coupled(coupling):
            frozen[1, i] = samples[CURVATURE + 1, i]


@routine
def find_diagonal(columns: Any, coupling: Any, table: Array, frozen: Array, state: Any, start: int) -> None:
    """Of the implicit model, for the known places from `start`."""
    k = state.outputs
    for place in range(start, state.known):
        (at, count), total = span(columns, place), 0.0
        for c in range(k):
            if c < state.width:
                total, own = 1e-200, index(c * state.samples)
                for number in range(count):
                    i, value = stored(columns, at, number)
                    rest = max(1 - frozen[1, own + i], 1e-9) if follows_moves(coupling) else 1.0
                    total += value * value * frozen[0, own + i] * rest
            table[DIAGONAL, place * k + c] = total


@routine
def hessian_rows(
    columns: Any, coupling: Any, curvature: Array, at: int, image: Array, panel: Array, state: Any, out: Array,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows of the places from `start` to `stop`, as far as the column `stop`."""
    n, width, filled, top = state.samples, state.width, 0, start * state.width**2
    is_plain = width == 1 and stop > state.free and not is_coupled(coupling)
    if is_plain and sparse_gram(columns, curvature, at, start, stop, out):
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
            transposed_times(columns, max(place + 1, state.free), panel, 0, filled, out, top)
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
