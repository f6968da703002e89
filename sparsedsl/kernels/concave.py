"""Descent to a stationary point of a smooth loss plus concave functions of the 2-norms of disjoint groups.

A round minimises the loss's quadratic model on the held groups: by sweeps with the slopes for weights, which find the
support, and then by a Newton step on it, with the penalty's own curvature if that leaves the model convex.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import EPS, Array
from .blas import solve_positive
from .jit import borrowed, helper, kernel, routine
from .path.losses import evaluate
from .path.space import CURVATURE, PREDICTION, THETA
from .pivoting import dot

MCP, SCAD, LOG_SUM = range(3)
OBJECTIVE, GAP, TARGET, ROUNDS = range(4)
_ORTHOGONAL = 2e-14  # as in the certificate
_LEAST_PIVOT = 1e-10  # of its diagonal entry: below it the columns are too nearly dependent for that test
_MOST_ROUNDS = 150


class Shape(NamedTuple):
    """`outer * f(t, a)`, where f has this kind and constant."""

    kind: int
    constant: float
    outer: float


class Descent(NamedTuple):
    """`columns` has X's by row and by group. Those in `order[: counts[0]]` are held, with the Hessian `gram`."""

    columns: Array
    starts: Array
    lengths: Array  # of each group's columns
    pulls: Array  # the norms of the groups' gradients, when last seen
    order: Array
    groups: Array  # the held ones, of which there are `counts[1]`
    places: Array  # where each group starts in `order`, or -1
    counts: Array
    gram: Array
    curvature: Array  # from which `gram` is made
    samples: Array
    is_quadratic: bool


@helper
def _at(shape: Shape, t: float, a: float) -> tuple[float, float, float]:
    """The value, the slope, and minus the second derivative."""
    kind, c, outer = shape
    if kind == LOG_SUM:
        return outer * a * c * np.log1p(t / c), outer * a * c / (c + t), outer * a * c / (c + t) ** 2
    first = a if kind == SCAD else 0.0
    curvature, size = 1 / (c - (kind == SCAD)), min(t, c * a)
    beyond = max(size - first, 0.0)
    slope = a - curvature * beyond if t < c * a else 0.0
    return (
        outer * (a * size - curvature * beyond * beyond / 2),
        outer * max(slope, 0.0),
        outer * curvature * (first < t < c * a),
    )


@helper
def _norm(values: Array, first: int, stop: int) -> float:
    total = 0.0
    for j in range(first, stop):
        total += values[j] * values[j]
    return np.sqrt(total)


@routine
def objective_at(self: Descent, loss: Any, state: Any, shape: Shape, a: Array, ridge: Array, x: Array) -> float:
    z, total = self.samples[PREDICTION], 0.0
    for i in range(len(z)):
        z[i] = 0.0
    for group in range(len(a)):
        t = _norm(x, self.starts[group], self.starts[group + 1])
        if t:
            total += _at(shape, t, a[group])[0]
            for j in range(self.starts[group], self.starts[group + 1]):
                column, total = self.columns[j], total + ridge[j] * x[j] * x[j] / 2
                for i in range(len(z)):
                    z[i] += x[j] * column[i]
    evaluate(loss, self.samples, state)
    return total + state.loss


@routine
def _hold(self: Descent, group: int, weighted: Array) -> bool:
    """False if there is no room."""
    held, first, stop = self.counts[0], self.starts[group], self.starts[group + 1]
    if held + stop - first > len(self.gram):
        return False
    self.places[group], self.groups[self.counts[1]] = held, group
    self.counts[0], self.counts[1] = held + stop - first, self.counts[1] + 1
    for place in range(held, self.counts[0]):
        self.order[place] = j = first + place - held
        for i in range(len(weighted)):
            weighted[i] = self.curvature[i] * self.columns[j, i]
        for other in range(place + 1):
            self.gram[place, other] = self.gram[other, place] = dot(weighted, self.columns[self.order[other]])
    return True


@routine
def _sweep(self: Descent, shape: Shape, a: Array, ridge: Array, own: Array, slope: Array, move: Array) -> bool:
    """`own` and `slope` are x and the model's gradient on the held columns. Return whether the support changed."""
    held, has_changed = self.counts[0], False
    for group in self.groups[: self.counts[1]]:
        first, bound, length = self.places[group], 1e-300, 0.0
        stop = first + self.starts[group + 1] - self.starts[group]
        t = _norm(own, first, stop)
        weight = _at(shape, t, a[group])[1]
        if not t and _norm(slope, first, stop) <= weight:
            continue
        for j in range(first, stop):
            total = ridge[self.order[j]]
            for other in range(first, stop):
                total += abs(self.gram[j, other])
            bound = max(bound, total)
        for j in range(first, stop):
            move[j] = own[j] * bound - slope[j]
            length += move[j] * move[j]
        factor = max(1 - weight / np.sqrt(length), 0.0) / bound if length else 0.0
        has_changed |= (factor > 0) != (t > 0)
        for j in range(first, stop):
            change, own[j], row = factor * move[j] - own[j], factor * move[j], self.gram[j]
            slope[j] += ridge[self.order[j]] * change
            for other in range(held):
                slope[other] += change * row[other]
    return has_changed


@routine
def _newton(self: Descent, shape: Shape, a: Array, ridge: Array, own: Array, slope: Array, move: Array) -> bool:
    """Return whether the support's columns are clearly independent."""
    live, owners, size = np.empty(self.counts[0], np.int64), np.empty(self.counts[1], np.int64), 0
    count = 0
    for group in self.groups[: self.counts[1]]:
        first, width = self.places[group], self.starts[group + 1] - self.starts[group]
        if _norm(own, first, first + width) or not a[group] * shape.outer:
            owners[count], count = group, count + 1
            for j in range(first, first + width):
                live[size], size = j, size + 1
    matrix, step, is_clear = np.empty(size * size), np.empty(size), not size
    for is_curved in (1.0, 0.0):
        if is_clear:
            break
        for j in range(size):
            for other in range(j, size):
                matrix[j * size + other] = self.gram[live[j], live[other]]
            matrix[j * size + j] += ridge[self.order[live[j]]]
        at = 0
        for group in owners[:count]:
            first, width = self.places[group], self.starts[group + 1] - self.starts[group]
            t = _norm(own, first, first + width)
            _, weight, curvature = _at(shape, t, a[group])
            inverse = 1 / t if t else 0.0
            across = weight * inverse * (width > 1)
            for j in range(width):
                step[at + j] = -slope[first + j] - weight * inverse * own[first + j]
                matrix[(at + j) * (size + 1)] += across
                for other in range(j, width):
                    along = own[first + j] * inverse * own[first + other] * inverse
                    matrix[(at + j) * size + at + other] -= (across + is_curved * curvature) * along
            at += width
        is_clear = solve_positive(matrix, size, step, 0, 1)
    if not is_clear:
        return False
    length, blocker, at, gain, bent = 1.0, -1, 0, 0.0, 0.0
    for group in owners[:count]:
        width = self.starts[group + 1] - self.starts[group]
        if width == 1 and a[group] and own[live[at]] * (own[live[at]] + length * step[at]) < 0:
            length, blocker = -own[live[at]] / step[at], at
        at += width
    for j in range(self.counts[0]):
        move[j] = 0.0
    for j in range(size):
        is_clear &= matrix[j * size + j] ** 2 > _LEAST_PIVOT * self.gram[live[j], live[j]]
        row = self.gram[live[j]]
        move[live[j]] += ridge[self.order[live[j]]] * step[j]
        for other in range(self.counts[0]):
            move[other] += step[j] * row[other]
    for j in range(size):
        gain, bent = gain + slope[live[j]] * step[j], bent + move[live[j]] * step[j]
    for _ in range(8):
        change, total, at = length * (gain + length * bent / 2), 0.0, 0
        for group in owners[:count]:
            first, width, square = self.places[group], self.starts[group + 1] - self.starts[group], 0.0
            for j in range(width):
                square += (own[first + j] + length * step[at + j]) ** 2
            before = _at(shape, _norm(own, first, first + width), a[group])[0]
            change, total, at = change + _at(shape, np.sqrt(square), a[group])[0] - before, total + before, at + width
        if change <= 8 * EPS * total:
            for j in range(size):
                own[live[j]] = 0.0 if j == blocker else own[live[j]] + length * step[j]
            for j in range(self.counts[0]):
                slope[j] += length * move[j]
            break
        length, blocker = length / 2, -1
    return is_clear


@kernel
def descend(
    self: Descent, loss: Any, state: Any, shape: Shape, a: Array, ridge: Array, x: Array, report: Array
) -> None:
    """`report` comes with the relative and the absolute tolerance. Its gap is that of the reweighted model, or inf."""
    self, loss, a, ridge, x = borrowed((self, loss, a, ridge, x))
    tol, atol, theta, starts = report[0], report[1], self.samples[THETA], self.starts
    work, weighted = np.empty((4, len(self.gram))), np.empty(len(theta))
    own, slope, move, before = work[0], work[1], work[2], work[3]
    objective = objective_at(self, loss, state, shape, a, ridge, x)
    is_stale, is_clear, inflation, last, level = not self.counts[0], False, 1.0, np.inf, 0.0
    report[GAP] = np.inf
    for rounds in range(_MOST_ROUNDS):
        report[OBJECTIVE], report[ROUNDS], has_room = objective, rounds, True
        if is_stale:
            self.counts[0] = self.counts[1] = 0
            for i in range(len(theta)):
                self.curvature[i] = inflation * self.samples[CURVATURE, i]
        for group in range(len(a)):
            self.places[group] = -1 if is_stale else self.places[group]
            if self.places[group] < 0 and (
                self.pulls[group] - _at(shape, 0.0, a[group])[1] > level
                or not a[group] * shape.outer
                or _norm(x, starts[group], starts[group + 1])
            ):
                has_room &= _hold(self, group, weighted)
        if not has_room:
            return
        noise = 0.0
        for i in range(len(theta)):
            noise += (_ORTHOGONAL * theta[i]) ** 2 + (
                4 * EPS * self.samples[CURVATURE, i] * self.samples[PREDICTION, i]
            ) ** 2
        shrink, smooth, linear, norms, dropped, worst, level = 1.0, state.loss, 0.0, 0.0, 0.0, 0.0, np.inf
        for is_outside in range(2):  # the others are read only once the held groups are settled
            excess = 0.0
            for group in range(len(a)) if is_outside else range(self.counts[1]):
                group = group if is_outside else self.groups[group]
                if is_outside and self.places[group] >= 0:
                    continue
                pull, t = 0.0, _norm(x, starts[group], starts[group + 1])
                for j in range(starts[group], starts[group + 1]):
                    entry = dot(self.columns[j], theta) + ridge[j] * x[j]
                    pull, linear, smooth = (
                        pull + entry * entry,
                        linear + entry * x[j],
                        smooth + ridge[j] * x[j] ** 2 / 2,
                    )
                    if not is_outside:
                        place = self.places[group] + j - starts[group]
                        own[place] = before[place] = x[j]
                        slope[place] = entry
                self.pulls[group] = pull = np.sqrt(pull)
                weight = _at(shape, t, a[group])[1]
                norms, excess = norms + weight * t, max(excess, pull - weight)
                worst = max(worst, (abs(pull - weight) if t else pull - weight) / (self.lengths[group] + 1e-300))
                if pull - weight > self.lengths[group] * np.sqrt(noise):
                    shrink = min(shrink, weight / pull)
                else:
                    dropped += max(pull - weight, 0.0) * t
            gap = smooth + norms - shrink * (smooth - linear) + dropped + 8 * EPS * (state.size + norms)
            report[TARGET] = tol * (smooth + norms) + atol
            if not (is_clear and gap <= report[TARGET] / 2):
                level = excess / 3 if is_outside else np.inf
                break
            if is_outside:
                report[GAP] = gap
                return
        is_stale = False
        if level < np.inf:
            last = np.inf
            continue
        for _ in range(3 + rounds):
            if not _sweep(self, shape, a, ridge, own, slope, move):
                break
        is_clear = _newton(self, shape, a, ridge, own, slope, move)
        for place in range(self.counts[0]):
            x[self.order[place]] = own[place]
        reached = objective_at(self, loss, state, shape, a, ridge, x)
        if reached <= objective + 16 * EPS * (state.size + objective):
            is_stale, inflation = (
                not self.is_quadratic and (worst > 0.03 * last or inflation > 1),
                max(inflation / 2, 1.0),
            )
            objective, last = reached, np.inf if is_stale else worst
            continue
        for place in range(self.counts[0]):
            x[self.order[place]] = before[place]
        objective, inflation = objective_at(self, loss, state, shape, a, ridge, x), 2 * inflation
        if self.is_quadratic or inflation > 1e6:
            return
        is_stale, is_clear = True, False
