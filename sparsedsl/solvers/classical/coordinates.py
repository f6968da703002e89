"""The centred and scaled coordinates in which the stochastic methods step.

Without an intercept, columns whose means are over twice their deviations are nearly parallel. Where there are two or
more, they are centred all the same, and an added intercept is tied to `means @ w`. Each prox then searches for that
constraint's multiplier. Streams do likewise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import EPS, Array
from ...form.form import Form
from ..start import null_fit

Prox = Callable[[Array, Array], Array]

_SLOWING = 5.0  # the factor by which means must shorten the steps before centring pays for a tied intercept
_TIE_TOLERANCE, _MOST_SEARCHES = 1e-6, 50
_LEVELLED = 0.1  # a line search ends once the slope has fallen to this share


@dataclass(frozen=True)
class Coordinates:
    """Columns lose their `means`, which the intercept takes up. Each row of x steps by one over its `metric`.

    Where the model has no intercept, one is added as a last row, and is tied to `means @ x`.
    """

    means: Array
    metric: Array
    intercept: int | None

    @classmethod
    def of(cls, form: Form, means: Array, squares: Array, rarities: Array) -> "Coordinates":
        """`squares` are the columns' mean squares about `means`, and `rarities` lengthen their steps."""
        scales = form.penalty.block_scales
        if form.intercept is not None:
            return cls(means, scales(squares / rarities), form.intercept)
        # A constant column stands in for the intercept, so it must move freely enough to offset all the others.
        varies, plain = squares > 1e-20 * means**2, scales((squares + means**2) / rarities)
        freedom = max(np.sum(means[varies] ** 2 / squares[varies]), 1.0)
        centred = scales(np.where(varies, squares, means**2 / freedom) / rarities)
        if np.count_nonzero(plain > _SLOWING * centred) < 2:  # one such column is nearly parallel to no other
            return cls(np.zeros(len(means)), plain, None)
        return cls(means, np.r_[centred, 1.0], None)

    @cached_property
    def is_tied(self) -> bool:
        return len(self.metric) > len(self.means)

    def padded(self, values: Array) -> Array:
        """With zeros for a tied intercept."""
        return np.concatenate([values, np.zeros_like(values[:1])]) if self.is_tied else values

    def centred(self, x: Array) -> Array:
        centred = np.array(self.padded(x), order="C")
        if self.is_tied or self.intercept is not None:
            centred[-1 if self.intercept is None else self.intercept] += self.means @ x
        return centred

    def original(self, x: Array) -> Array:
        x = np.array(x[: len(self.means)], order="C")
        if self.intercept is not None:
            x[self.intercept] -= self.means @ x
        return x

    def untied(self, slopes: Array) -> Array:
        """A gradient with a tied intercept's part given back to the coefficients."""
        return slopes[:-1] + np.outer(self.means, slopes[-1]) if self.is_tied else slopes

    def started(self, form: Form, x: Array) -> Array:
        """A cold start, with a tied intercept at its best value. Steps that had to get there would scatter the rest."""
        if not self.is_tied or x.any():
            return x
        direction, level = self.means / self.metric[:-1], null_fit(replace(form, ones=0))[0][0]
        trial = form.penalty.project(np.outer(direction / (self.means @ direction), level))
        return min(x, trial, key=lambda own: form.objective(own, form.predictions(own)))

    def prox(self, plain: Prox, ignores_shifts: bool) -> Prox:
        """A penalty's prox, in these coordinates. A loss may ignore a shift that is common to all its outputs."""
        return _TiedProx(plain, self.means, ignores_shifts) if self.is_tied else plain


class _TiedProx:
    """A prox under the constraint that the last row is `means @` the others, up to a shift that the loss ignores.

    The dual has one multiplier an output, and is smooth and strongly concave. BFGS maximises it, and goes on from
    the last call's multipliers and curvature, which are kept in the units of the last row.
    """

    def __init__(self, plain: Prox, means: Array, ignores_shifts: bool) -> None:
        self.plain, self.means, self.ignores_shifts = plain, means, ignores_shifts
        self.shift, self.inverse = np.zeros(0), np.zeros((0, 0))

    def __call__(self, V: Array, steps: Array) -> Array:
        normal = self.means[:, None] * steps[:-1] / steps[-1]
        if not len(self.shift):
            self.shift, self.inverse = np.zeros(V.shape[1]), np.eye(V.shape[1]) / (1 + self.means @ normal)

        def at(shift: Array) -> tuple[Array, Array]:
            """The point, and by how much it misses the constraint: the dual's gradient."""
            x = self.plain(V[:-1] - normal * shift, steps[:-1])
            miss = self.means @ x - V[-1] - shift
            return x, miss - miss.mean() if self.ignores_shifts else miss

        x, miss = at(self.shift)
        rounding = 4 * EPS * np.abs(self.means) @ (np.abs(V[:-1]) + np.abs(normal * self.shift))
        enough = max(_TIE_TOLERANCE * np.abs(miss).max(), rounding.max())
        for _ in range(_MOST_SEARCHES):
            if not np.abs(miss).max() > enough:
                break
            move, x, after = _line_search(at, self.shift, self.inverse @ miss, miss)
            self.shift, change, miss = self.shift + move, miss - after, after
            if (
                not (curvature := move @ change) > 0.5 * move @ move
            ):  # it is at least 1, so the prox's own error prevails
                break
            pushed = self.inverse @ change
            cross = np.outer(move, (1 + change @ pushed / curvature) / 2 * move - pushed) / curvature
            self.inverse += cross + cross.T
        return np.vstack([x, V[-1] + self.shift])


def _line_search(
    at: Callable[[Array], tuple[Array, Array]], start: Array, direction: Array, miss: Array
) -> tuple[Array, Array, Array]:
    """A move to near the dual's greatest value along a direction, and what `at` gives there."""
    first = direction @ miss
    # The ends of a bracket, by whether it still rises there.
    ends: dict[Any, Any] = {True: (0.0, first), False: (2 * first / (direction @ direction), np.nan)}
    length = min(1.0, ends[False][0])
    for _ in range(_MOST_SEARCHES):
        x, miss = at(start + (move := length * direction))
        if not abs(slope := direction @ miss) > _LEVELLED * first:
            break
        # The slope has kinks, so a secant uses two points on the same side of its root, where there are two.
        known, there = ends[slope > 0] if np.isfinite(ends[slope > 0][1]) else ends[True]
        ends[slope > 0] = length, slope
        low, high = ends[True][0], ends[False][0]
        length = length - slope * (length - known) / ((slope - there) or np.inf)
        if not low < length < high:
            length = np.sqrt(low * high) if low else high / 2
        if high - low <= 1e-12 * high:
            break
    return move, x, miss
