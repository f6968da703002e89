"""Active-set Newton steps on the face of TRIAL, from a Cholesky factor that follows the face as entries join and leave.

The factor may be of an earlier ridge, or of the groups' earlier curvature. It then serves as a preconditioner.
"""

from typing import Any

import numpy as np

from ...arrays import Array
from ..blas import LOWER_HALF, PLAIN, RIGHT, TRANSPOSED, fortran
from ..blocks import index
from ..jit import helper, routine
from .image import shift_explicit
from .space import DIAGONAL, GRADIENT, L1, LOWER, MEMBER, MOVE, RIDGE, TRIAL, UPPER, WORK


@helper
def _piece(table: Array, state: Any, e: Any, slope: float) -> tuple[float, float, float]:
    """The slope on the linear piece of an entry's penalty along which it would move, and that piece's ends."""
    x, l1, low, high = table[TRIAL, e], state.l1 * table[L1, e], table[LOWER, e], table[UPPER, e]
    if l1 == 0.0:
        return slope, low, high
    if x > 0 or (x == 0 and slope < 0):
        return slope + l1, max(low, 0.0), high
    return slope - l1, low, min(high, 0.0)


@routine
def find_face(table: Array, image: Array, state: Any, is_entrywise: bool) -> tuple[float, int, int]:
    """Turn the groups' slopes in WORK into the loss's and the smooth penalties' together; inf for an entry that cannot
    move. Return the squared KKT residual, the face's size, and how many of its entries are at a kink."""
    k, residual, size, entering = state.outputs, 0.0, 0, 0
    for c in range(k):
        for place in range(state.known):
            e = index(place * k + c)
            x, ridge = table[TRIAL, e], state.ridge * table[RIDGE, e]
            smooth = table[GRADIENT, e] + image[index(c * state.known + place)] + ridge * x
            smooth += 0.0 if is_entrywise else table[WORK, e]
            slope, low, high = _piece(table, state, e, smooth)
            if smooth < np.inf and (low < x or slope < 0) and (x < high or slope > 0):
                residual += slope * slope / (table[DIAGONAL, e] + ridge)
                size += 1
                entering += (x == low) | (x == high)
            else:
                smooth = np.inf
            table[WORK, e] = smooth
    return residual, size, entering


@routine
def remove_member(table: Array, factor: Array, order: Array, state: Any, position: int) -> None:
    """Givens rotations of neighbouring rows mend the factor without this column."""
    size = state.members = state.members - 1
    table[MEMBER, order[1, position]] = 0.0
    for row in range(size + 1):
        for column in range(max(position, row - 1), size):
            factor[row, index(column)] = factor[row, index(column + 1)]
    for row in range(position, size):
        order[1, row] = order[1, row + 1]
        table[MEMBER, order[1, row]] = row + 1
        here, below = index(row), index(row + 1)
        length = np.sqrt(factor[here, here] ** 2 + factor[below, here] ** 2)
        cosine, sine = factor[here, here] / length, factor[below, here] / length
        for column in range(row, size):
            upper, lower = factor[here, index(column)], factor[below, index(column)]
            factor[here, index(column)], factor[below, index(column)] = (
                cosine * upper + sine * lower,
                cosine * lower - sine * upper,
            )
    state.work += 0.3 * size * (size - position)


@helper
def truncate(table: Array, order: Array, state: Any, size: int) -> None:
    """A factor's leading part stands by itself."""
    for position in range(size, state.members):
        table[MEMBER, order[1, position]] = 0.0
    state.members = size


@routine
def gather_face(table: Array, hessian: Array, factor: Array, order: Array, state: Any) -> int:
    """Make the face's entries the members, and write the new ones' columns of the Hessian. Return the first new."""
    k, width, leaving, first = state.outputs, state.width, 0, 0
    if state.factor_waste > state.members**3 / 100 + 1.5 * state.members**2 or state.jitter > state.least_jitter:
        truncate(table, order, state, 0)
    for position in range(state.members - 1, -1, -1):
        if table[WORK, order[1, position]] == np.inf:
            leaving, first = leaving + 1, position
    if leaving > 4 + state.members // 32:  # factoring again is cheaper than so many updates
        truncate(table, order, state, first)
    for position in range(state.members - 1, -1, -1):
        if table[WORK, order[1, position]] == np.inf:
            remove_member(table, factor, order, state, position)
    start = size = state.members
    for e in range(state.known * k):
        if table[WORK, e] < np.inf and table[MEMBER, e] == 0.0:
            order[1, size], table[MEMBER, e] = e, size + 1
            size += 1
    for position in range(size):
        order[2, position], order[3, position] = divmod(order[1, position], k)
    for row in range(size):
        e, place, c = order[1, row], order[2, row], order[3, row]
        for column in range(max(row, start), size):
            other, d = index(order[2, index(column)]), order[3, index(column)]
            value = hessian[index(e * k + d if width > 1 else place), other]
            factor[row, index(column)] = value if width > 1 or c == d else 0.0
        if row >= start:
            factor[row, row] = table[DIAGONAL, e] * (1 + state.jitter) + state.ridge * table[RIDGE, e]
    state.members, state.factor_waste, state.is_factor_old = size, state.factor_waste if start else 0.0, start > 0
    return start


@helper
def make_exact(state: Any) -> None:
    """Have the next step find the Hessian again, in double precision."""
    if not state.is_exact:
        state.is_exact, state.hessian_waste, state.has_factor = True, np.inf, False


@routine
def extend_factor(table: Array, factor: Array, order: Array, state: Any, start: int) -> bool:
    """Factor the columns from `start`. Return whether they leave the matrix positive definite."""
    stride, count = factor.shape[1], state.members - start
    across, corner = (factor, start), (factor, start * stride + start)
    state.work += (state.members**3 - start**3) / 100 + (1.5 * count + 0.2 * start) * state.members
    if start and count:
        fortran("dtrsm", (RIGHT, LOWER_HALF, TRANSPOSED, PLAIN, count, start, 1.0, (factor, 0), stride, across, stride))
        fortran("dsyrk", (LOWER_HALF, PLAIN, count, start, -1.0, across, stride, 1.0, corner, stride))
    has_failed = count > 0 and fortran("dpotrf", (LOWER_HALF, count, corner, stride)) != 0
    for row in range(start, 0 if state.is_exact else state.members):
        has_failed |= factor[row, row] ** 2 < state.least_rough_pivot * table[DIAGONAL, order[1, row]]
    if has_failed:
        truncate(table, order, state, 0)
        if not state.is_exact:
            make_exact(state)
            return False
        state.jitter *= 1.0 if start else 100.0
        state.has_factor = state.jitter < 1e-2
        return False
    state.least_jitter = state.jitter
    return True


@routine
def walk(table: Array, factor: Array, order: Array, vectors: Array, state: Any) -> None:
    """Follow Newton's direction to the first kink, leave that entry there, and go on. MOVE gets the point reached."""
    stride = factor.shape[1]
    for e in range(state.known * state.outputs):
        table[MOVE, e] = table[TRIAL, e]
    left, until = 1.0, state.work + state.step_work
    while left > 0 and state.members and state.work < until:
        size, length = state.members, 1.0
        for position in range(size):
            e = index(order[1, position])
            vectors[0, position] = -left * _piece(table, state, e, table[WORK, e])[0]
        for side in (PLAIN, TRANSPOSED):
            fortran("dtrsv", (LOWER_HALF, side, PLAIN, size, (factor, 0), stride, (vectors, 0), 1))
        state.work += size * (0.2 * size + 10)
        for position in range(size):
            e, step = index(order[1, position]), vectors[0, position]
            _, low, high = _piece(table, state, e, table[WORK, e])
            vectors[1, position] = end = high if step > 0 else low
            if abs(end - table[MOVE, e]) < length * abs(step):
                length = (end - table[MOVE, e]) / step
        left *= 1 - length
        for position in range(size - 1, -1, -1):
            e, step = index(order[1, position]), vectors[0, position]
            if step != 0.0 and abs(vectors[1, position] - table[MOVE, e]) <= length * (1 + 1e-12) * abs(step):
                table[MOVE, e] = vectors[1, position]
                remove_member(table, factor, order, state, position)
            else:
                table[MOVE, e] += length * step


@routine
def move_towards(table: Array, hessian: Array, image: Array, vectors: Array, state: Any, share: float) -> None:
    """Take TRIAL a share of the way to MOVE, which becomes the point that TRIAL has left."""
    k, known = state.outputs, state.known
    by_half = (
        state.width == 1 and 2 * state.members > known * k
    )  # the Hessian's, which is then less than the face's rows
    for place in range(known):
        for c in range(k):
            e = index(place * k + c)
            old, change = table[TRIAL, e], 0.0
            if table[MOVE, e] != old:
                table[TRIAL, e] = table[MOVE, e] if share == 1 else old + share * (table[MOVE, e] - old)
                table[MOVE, e], change = old if share == 1 else table[MOVE, e], table[TRIAL, e] - old
            vectors[0, index(c * known + place)] = change
            if change != 0.0 and not by_half:
                shift_explicit(hessian, image, state, place, c, change)
    for c in range(k if by_half else 0):
        moves, changes = (vectors, c * known), (image, c * known)
        fortran("dsymv", (LOWER_HALF, known, 1.0, (hessian, 0), hessian.shape[1], moves, 1, 1.0, changes, 1))
