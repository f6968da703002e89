"""Many small weighted least-squares problems with one design and one entrywise penalty, each solved exactly.

A few greedy coordinate steps pick the entries that join, and a Newton step on the support follows. All that they read
is a few rows of the Gram matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import EPS, Array
from .jit import borrowed, helper, kernel
from .pivoting import Entries, add_four, append_members, is_held, solve_forwards, walk

_NOISE = 32 * EPS
_MOST_CANCELLED = 100  # times the target's length. Past it, rounding error could hide a slope that matters
_BURST = 6  # greedy steps between Newton steps
_PLACES = (1 << 16) - 1  # the low bits of a strength, which give way to its place


class Shared(NamedTuple):
    """The design in both orders. The rest is scratch space, and so is `gram` where problems differ in their weights."""

    rows: Array
    columns: Array
    gram: Array
    factor: Array
    shares: Array
    has_own_gram: bool


class Problems(NamedTuple):
    """One row a problem. `weights` and `squares`, the Gram matrix's diagonal, may have one row for all."""

    targets: Array
    linear: Array
    weights: Array
    squares: Array


@kernel
def pivot_each(
    shared: Shared, problems: Problems, own: Entries, X: Array, Z: Array, report: Array, tol: float, most: int, at: int
) -> int:
    """Solve the problems from `at` on, for a fraction of a second, and return the next one.

    Each starts from its row of X, and takes at most `most` rounds. Z gets its predictions, and `report` its
    objective, gap, the part of that gap which no tolerance need cover, and rounds.
    """
    shared, problems, own, X, Z = borrowed((shared, problems, own, X, Z))
    count, gram, factor, slack = X.shape[1], shared.gram, shared.factor, tol / 4
    numbers, places = np.zeros((7, count + 8)), np.zeros((4, max(count, Z.shape[1])), np.int64)
    gradient, up, down, side = numbers[0, :count], numbers[1], numbers[2], numbers[3]
    inverse, step, solved, is_listed = numbers[4], numbers[5], numbers[6:7], np.zeros(count, np.bool_)
    members, entering, listed, observed = places[0], places[1], places[2], places[3]
    has_own_gram, work = shared.has_own_gram, 0
    for j in range(count):
        inverse[j] = 1 / np.sqrt(problems.squares[0, j] + own.ridge[j] + 1e-300)
    for b in range(at, len(X)):
        x, targets, linear = X[b], problems.targets[b], problems.linear[b]
        weights, squares = problems.weights[b * has_own_gram], problems.squares[b * has_own_gram]
        length, seen = 0.0, 0
        for i in range(len(targets)):
            length += weights[i] * targets[i] * targets[i]
        if has_own_gram:
            for i in range(len(targets)):
                observed[seen] = i
                seen += weights[i] > 0
            for j in range(count):
                inverse[j] = 1 / np.sqrt(squares[j] + own.ridge[j] + 1e-300)
        for j in range(count):
            up[j], down[j] = _limits(own, x, j, slack)
        size, joins, known = 0, 0, 0
        for j in range(count):
            is_listed[j] = x[j] != 0 or not is_held(own, x, j)
            if is_listed[j]:
                listed[known] = j
                known += 1
                if has_own_gram:
                    _fill_row(shared, weights, observed, seen, j)
                if not is_held(own, x, j):
                    entering[joins], side[j], up[j], down[j] = j, np.sign(x[j]), np.inf, np.inf
                    joins += 1
        rounds, idle = 0, 0
        while True:
            reach = _refresh(gram, linear, squares, x, listed, known, gradient) + np.sqrt(length)
            moves = joins
            for _ in range(max(_BURST, size // 4) if rounds < most else 0):
                j = _strongest(gradient, up, down, inverse, _NOISE * reach)
                if j < 0:
                    break
                if not is_listed[j]:
                    is_listed[j], listed[known] = True, j
                    known += 1
                    if has_own_gram:
                        _fill_row(shared, weights, observed, seen, j)
                _move(gram, own, x, j, gradient, up, down, inverse, side, slack)
                moves += 1
                if not is_held(own, x, j):
                    entering[joins], up[j], down[j] = j, np.inf, np.inf
                    joins += 1
            if not moves or rounds == most:
                _predict(shared.columns, x, listed, known, Z[b])
                noise = _NOISE * min(reach, _MOST_CANCELLED * np.sqrt(length))
                objective, gap = _certify(own, x, gradient, squares, weights, targets, Z[b], noise)
                idle += 1
                if gap <= tol * objective or idle > 2 or rounds == most:
                    error = _NOISE * reach**2  # the Gram matrix's, which may far exceed the objective's own
                    report[b, 0], report[b, 1] = objective, gap + error
                    report[b, 2], report[b, 3] = min(error, 1e-12 * length / 8), rounds
                    break
            size = append_members(gram, factor, members, size, entering[:joins], own)
            for place in range(size):
                j = members[place]
                solved[0, place] = -(gradient[j] + own.ridge[j] * x[j] + side[j] * own.l1[j])
            solve_forwards(factor, size, solved)
            before, size = size, walk(factor, members, size, x, side, own, solved[0], step)
            if size < before:
                for place in range(known):
                    up[listed[place]], down[listed[place]] = _limits(own, x, listed[place], slack)
                for place in range(size):
                    up[members[place]] = down[members[place]] = np.inf
            rounds, joins, work = rounds + 1, 0, work + known * (count + known * (joins + before - size))
        if work > 200_000_000:
            return b + 1
    return len(X)


@helper
def _limits(own: Entries, x: Array, j: int, slack: float) -> tuple[float, float]:
    """How steeply the loss must fall, upwards and downwards, to move an entry that is held."""
    weight, ridged = own.l1[j], own.ridge[j] * x[j]
    up = ridged + weight * (slack + (1.0 if x[j] >= 0 else -1.0))
    down = weight * (slack + (1.0 if x[j] <= 0 else -1.0)) - ridged
    return up if x[j] < own.upper[j] else np.inf, down if x[j] > own.lower[j] else np.inf


@helper
def _strongest(gradient: Array, up: Array, down: Array, inverse: Array, noise: float) -> int:
    """The held entry with the largest KKT violation, or -1. Floats are compared as integers, which vectorises."""
    best = 0
    for j in range(len(gradient)):
        strength = max(-gradient[j] - up[j], gradient[j] - down[j]) * inverse[j]
        best = max(best, (np.float64(strength).view(np.int64) & ~_PLACES) | j)  # type: ignore[assignment]
    return best & _PLACES if best & ~_PLACES > np.float64(noise).view(np.int64) else -1


@helper
def _move(
    gram: Array,
    own: Entries,
    x: Array,
    j: int,
    gradient: Array,
    up: Array,
    down: Array,
    inverse: Array,
    side: Array,
    slack: float,
) -> None:
    """One coordinate step, which stops where the penalty bends."""
    rise, fall, was = -gradient[j] - up[j], gradient[j] - down[j], x[j]
    pull = (max(rise, fall) + slack * own.l1[j]) * (1.0 if rise > fall else -1.0)
    moved = min(max(was + pull * inverse[j] ** 2, own.lower[j]), own.upper[j])
    x[j] = 0.0 if own.l1[j] > 0 and moved * was < 0 else moved
    side[j], change = np.sign(x[j]), x[j] - was
    up[j], down[j] = _limits(own, x, j, slack)
    for i in range(len(gradient)):
        gradient[i] += change * gram[j, i]


@helper
def _refresh(gram: Array, linear: Array, squares: Array, x: Array, listed: Array, known: int, gradient: Array) -> float:
    """Compute the loss's gradient afresh. Return the sum of the lengths of the columns' contributions."""
    for j in range(len(gradient)):
        gradient[j] = -linear[j]
    _add_rows(gradient, gram, x, listed, known)
    reach = 0.0
    for place in range(known):
        reach += abs(x[listed[place]]) * np.sqrt(squares[listed[place]])
    return reach


@helper
def _predict(columns: Array, x: Array, listed: Array, known: int, z: Array) -> None:
    for i in range(len(z)):
        z[i] = 0.0
    _add_rows(z, columns, x, listed, known)


@helper
def _fill_row(shared: Shared, weights: Array, observed: Array, seen: int, j: int) -> None:
    row, shares = shared.gram[j], shared.shares
    for i in range(len(row)):
        row[i] = 0.0
    for i in range(len(weights)):
        shares[i] = weights[i] * shared.columns[j, i]
    _add_rows(row, shared.rows, shares, observed, seen)


@helper
def _add_rows(out: Array, matrix: Array, shares: Array, rows: Array, count: int) -> None:
    """Add `shares[i] * matrix[i]` for the first `count` of the rows."""
    found, i, j, k = 0, 0, 0, 0
    for place in range(count):
        m = rows[place]
        if shares[m] != 0:
            if found == 3:
                add_four(out, matrix, 0, i, j, k, m, shares[i], shares[j], shares[k], shares[m])
            found, i, j, k = (found + 1) & 3, j, k, m
    if found:
        add_four(out, matrix, 0, i, j, k, k, shares[i] * (found > 2), shares[j] * (found > 1), shares[k], 0.0)


@helper
def _certify(
    own: Entries, x: Array, gradient: Array, squares: Array, weights: Array, targets: Array, z: Array, noise: float
) -> Any:
    """The objective, and the gap at the residual, shrunk until each entry's conjugate is finite.

    A slope that passes its weight by no more than its own rounding error counts as equal to it.
    """
    loss, shrink = 0.0, 1.0
    for i in range(len(z)):
        loss += weights[i] * (z[i] - targets[i]) ** 2 / 2
    for j in range(len(x)):
        size = abs(gradient[j])
        if size > own.l1[j] and own.ridge[j] == 0 and np.isinf(own.lower[j] if gradient[j] > 0 else own.upper[j]):
            shrink = min(shrink, own.l1[j] / size if size > own.l1[j] + noise * np.sqrt(squares[j]) else 1.0)
    penalty, gap = 0.0, (1 - shrink) ** 2 * loss
    for j in range(len(x)):
        if x[j] != 0 or abs(gradient[j]) > own.l1[j]:
            v, weight, ridge = -shrink * gradient[j], own.l1[j], own.ridge[j]
            excess = v - min(max(v, -weight), weight)
            best = min(max(excess / ridge if excess else 0.0, own.lower[j]), own.upper[j])
            best = x[j] if np.isinf(best) else best
            paid = weight * abs(x[j]) + ridge * x[j] ** 2 / 2
            penalty += paid
            gap += paid - weight * abs(best) - ridge * best**2 / 2 + v * (best - x[j])
    return loss + penalty, max(gap, 0.0)
