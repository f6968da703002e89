"""The image of TRIAL - BASE under the quadratic model, from which a step reads its slopes.

With an explicit Hessian it is the change of the gradient. Otherwise it is the change of the predictions, which lies in
`Space.implicit` in single precision. Steps only propose points, so no proof rests on it.

`implicit` has stretches of `state.stride` samples: each output's change, their means under a coupled loss, each
output's curvature, and its shares. Under a loss that couples nothing, the change is that of theta, which spares each
slope a product, and the curvature's reciprocal stands in the place of the shares.
"""

from typing import Any

from ...arrays import Array
from ..blocks import index
from ..jit import helper, routine
from ..lanes import LANES, added, fused, read, spread, write
from .columns import nothing, rounded, rounded_span, scaled, unit
from .losses import centre, follows_moves, is_coupled
from .space import BASE, DIAGONAL, GRADIENT, TRIAL

_MOVED, _MEANS, _CURVATURES, _SHARES = range(4)
_TINY = 1e-28  # smaller curvature counts as none, since products below the normal range are slow


@helper
def _starts(state: Any, c: int) -> tuple[Any, Any, Any, Any]:
    k, stride, own = state.outputs, state.stride, c if state.width > 1 else 0
    return index(c * stride), index(k * stride), index((k + 1 + own) * stride), index((2 * k + 1 + own) * stride)


@routine
def round_curvature(coupling: Any, frozen: Array, implicit: Array, state: Any) -> None:
    n, total = state.samples, 1e-300
    for i in range(state.width * n):
        total += frozen[0, i]
    state.curvature_unit, factor = total, 1 / total
    for c in range(state.width):
        starts = _starts(state, c)
        for i in range(n):
            curvature, share = factor * frozen[0, index(c * n + i)], frozen[1, index(c * n + i)]
            implicit[starts[_CURVATURES] + index(i)] = curvature if curvature > _TINY else 0.0
            if follows_moves(coupling):
                implicit[starts[_SHARES] + index(i)] = share if share > _TINY else 0.0
            elif not is_coupled(coupling):
                implicit[starts[_SHARES] + index(i)] = 1 / curvature if curvature > _TINY else 0.0


@helper
def clear(implicit: Array, image: Array, state: Any) -> None:
    for i in range(state.explicit_size):
        image[i] = 0.0
    for i in range(state.implicit_size):
        implicit[i] = 0.0


@helper
def _force(coupling: Any, implicit: Array, starts: Any, i: Any, like: Any) -> Any:
    """The change of theta."""
    moved = read(implicit, starts[_MOVED] + i, like)
    if is_coupled(coupling):
        centred = fused(-1.0, read(implicit, starts[_MEANS] + i, like), moved)
        return fused(read(implicit, starts[_CURVATURES] + i, like), centred, 0.0)
    return fused(1.0, moved, 0.0)


@helper
def _move(coupling: Any, implicit: Array, starts: Any, i: Any, change: Any) -> None:
    moved = read(implicit, starts[_MOVED] + i, change)
    if is_coupled(coupling):
        write(implicit, starts[_MOVED] + i, fused(1.0, change, moved))
    else:
        write(implicit, starts[_MOVED] + i, fused(read(implicit, starts[_CURVATURES] + i, change), change, moved))
    if follows_moves(coupling):
        share, mean = read(implicit, starts[_SHARES] + i, change), read(implicit, starts[_MEANS] + i, change)
        write(implicit, starts[_MEANS] + i, fused(share, change, mean))


@helper
def slope_change(columns: Any, coupling: Any, implicit: Array, image: Array, state: Any, place: int, c: int) -> float:
    """Of one entry's gradient, since BASE."""
    if state.is_explicit:
        return image[index(c * state.known + place)]
    (at, count), total, starts = rounded_span(columns, place), nothing(columns), _starts(state, c)
    for number in range(count):
        i, value = rounded(columns, at, number)
        total = fused(value, _force(coupling, implicit, starts, i, value), total)
    return added(total) * state.slope_unit * unit(columns, place)


@helper
def shift_explicit(hessian: Array, image: Array, state: Any, place: int, c: int, move: float) -> None:
    width, known = state.width, state.known
    for other in range(width):
        row, at = ((place * width + c) * width + other, other * known) if width > 1 else (place, c * known)
        for i in range(known):
            image[index(at + i)] += move * hessian[index(row), i]


@helper
def shift(
    columns: Any, coupling: Any, implicit: Array, hessian: Array, image: Array, state: Any, place: int, c: int,
    move: float,
) -> None:  # fmt: skip
    """Bring the image up to date with a move of one entry."""
    if state.is_explicit:
        shift_explicit(hessian, image, state, place, c, move)
    else:
        (at, count), starts = rounded_span(columns, place), _starts(state, c)
        move *= unit(columns, place) * state.per_move
        for number in range(count):
            i, value = rounded(columns, at, number)
            _move(coupling, implicit, starts, i, scaled(columns, value, move))


@helper
def slope_changes(
    columns: Any, coupling: Any, implicit: Array, image: Array, state: Any, places: Array, height: int, outputs: int,
    out: Array,
) -> None:  # fmt: skip
    """Of the first outputs of some places, written by place and output."""
    for r in range(height):
        for c in range(outputs):
            out[index(r * state.outputs + c)] = slope_change(columns, coupling, implicit, image, state, places[r], c)


@helper
def shift_all(
    columns: Any, coupling: Any, implicit: Array, hessian: Array, image: Array, state: Any, places: Array, height: int,
    outputs: int, moves: Array,
) -> None:  # fmt: skip
    """For moves that lie as `slope_changes` writes."""
    for r in range(height):
        for c in range(outputs):
            move = moves[index(r * state.outputs + c)]
            if move != 0.0:
                shift(columns, coupling, implicit, hessian, image, state, places[r], c, move)


@routine
def model_value(coupling: Any, table: Array, frozen: Array, implicit: Array, image: Array, state: Any) -> float:
    """At TRIAL, less that at BASE. It leaves an allowance for its error in `state.model_rounding`."""
    n, k, known, linear, squares = state.samples, state.outputs, state.known, 0.0, 0.0
    if is_coupled(coupling) and not (state.is_explicit or follows_moves(coupling)):
        for i in range(n):
            image[i] = implicit[i]
        centre(coupling, frozen, 0, image, n, k)
        for i in range(n):
            implicit[index(state.stride + i)] = image[index(n + i)]
    for e in range(known * k):
        linear += (table[TRIAL, e] - table[BASE, e]) * table[GRADIENT, e]
    for c in range(k):
        for place in range(known if state.is_explicit else 0):
            e = index(place * k + c)
            squares += (table[TRIAL, e] - table[BASE, e]) * image[index(c * known + place)]
        starts, total = _starts(state, c), spread(0.0)
        for i in range(0, 0 if state.is_explicit else n, LANES):
            moved = read(implicit, starts[_MOVED] + index(i), total)
            if not is_coupled(coupling):
                moved = fused(read(implicit, starts[_SHARES] + index(i), total), moved, 0.0)
            total = fused(_force(coupling, implicit, starts, index(i), total), moved, total)
        squares += added(total) * state.slope_unit / state.per_move
    state.model_rounding = state.rounding + (0.0 if state.is_explicit else 3e-7 * abs(squares))
    return linear + squares / 2


@routine
def find_diagonal(columns: Any, coupling: Any, table: Array, implicit: Array, state: Any, start: int) -> None:
    """Of the implicit model, for the known places from `start`."""
    k = state.outputs
    for place in range(start, state.known):
        (at, count), diagonal = rounded_span(columns, place), 0.0
        for c in range(k):
            if c < state.width:
                total, starts = nothing(columns), _starts(state, c)
                for number in range(count):
                    i, value = rounded(columns, at, number)
                    curvature = read(implicit, starts[_CURVATURES] + i, value)
                    total = fused(fused(value, value, 0.0), _own(coupling, implicit, starts, i, curvature), total)
                diagonal = added(total) * state.curvature_unit * unit(columns, place) ** 2 + 1e-200
            table[DIAGONAL, place * k + c] = diagonal


@helper
def _own(coupling: Any, implicit: Array, starts: Any, i: Any, curvature: Any) -> Any:
    """What the means leave of a curvature, with a margin for rounding."""
    if follows_moves(coupling):
        return fused(curvature, fused(-1.0, read(implicit, starts[_SHARES] + i, curvature), 1 + 1e-6), 0.0)
    return fused(curvature, 1.0, 0.0)
