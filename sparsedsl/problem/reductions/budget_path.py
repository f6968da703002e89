"""A path in a budget's bound, from a few paths in its price.

Each bound gets a mixture of the two priced answers that bracket it. The next round's prices are those that the same
interpolation gives, so all the bounds take their secant steps together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import EPS, Array
from ...compiler.compiled import Instance
from ...language.data_term import DataTerm
from ...language.scalars import Sweep
from ...solvers import tuning
from ...solvers.coordinate import Coordinate
from ...solvers.monitor import Monitor
from ...solvers.path.answers import Answers, Stretch
from .free_columns import FreeColumns

_FIRST_RATIO, _LOWEST = 0.85, 1e-5  # of the first round's prices; and its last, over the objective for each unit
_MOST_ROUNDS = 8
_STRICTNESS = 0.01  # of the tolerance, for priced answers


def has_priced_path(instance: Instance, sweep: Sweep) -> bool:
    """Whether the level moves only the bound of one penalty, which the compiled loop takes."""
    model, form = instance.compiled.solved, instance.form
    if len(model.budgets) != 1 or instance.compiled.limits or form.couplings or form.design.residence:
        return False
    if any(piece.price is not None and isinstance(piece.function, DataTerm) for piece in model.pieces):
        return False
    is_fixed = not any(np.ptp(sweep.of(multiplier)) for multiplier in model.multipliers)
    return is_fixed and not form.penalty.opaque and FreeColumns(instance.priced(np.ones(1))).are_clear


class _Priced(NamedTuple):
    """`bound` is on the priced model's optimum, and `values` are x on its `rows`."""

    price: float
    used: float
    bound: float
    iterations: int
    rows: Array
    values: Array


class _Found(NamedTuple):
    rows: Array
    values: Array
    objective: float
    gap: float
    iterations: int


@dataclass
class BudgetPath:
    instance: Instance
    monitor: Monitor
    is_late: Callable[[], bool]

    def solve(self, limits: Array, x: Array) -> Answers | None:
        """From the null fit x. A bound that does not bind, or is not positive, is left unsolved."""
        form, count = self.instance.form, len(limits)
        self.known: list[_Priced] = []
        size, positive = abs(form.objective(x, form.predictions(x))), limits[limits > 0]
        if not len(positive) or not 0 < size < np.inf:
            return None
        top, bottom = size / positive.min(), _LOWEST * size / positive.max()
        self._follow(top * _FIRST_RATIO ** np.arange(np.log(bottom / top) / np.log(_FIRST_RATIO)), x, positive.max())
        found: dict[int, _Found] = {}
        for _ in range(_MOST_ROUNDS):
            self.known.sort(key=lambda own: own.used)
            prices, used, bounds = (np.array([own[field] for own in self.known]) for field in range(3))
            wanted = []
            for place, above in enumerate(np.searchsorted(used, limits, "right")):
                if place in found or not (limits[place] > 0 and 0 < above < len(used)):
                    continue
                limit, pair = limits[place], self.known[above - 1 : above + 1]
                share = (limit - used[above - 1]) / (used[above] - used[above - 1])
                bound = np.max(bounds - prices * limit * (1 + 4 * EPS))
                if answer := self._mixture(pair, share, limit, bound):
                    found[place] = answer
                else:
                    wanted.append(prices[above - 1] + share * (prices[above] - prices[above - 1]))
            if not wanted or self.is_late():
                break
            self._follow(np.unique(wanted)[::-1], x, np.inf)
        return self._answers(found, count)

    def _whole(self, rows: Array, values: Array) -> Array:
        x = np.zeros(self.instance.form.shape)
        x[rows] = values
        return x

    def _follow(self, prices: Array, x: Array, enough: float) -> None:
        """Until an answer uses more than `enough`."""
        instance, monitor = self.instance, self.monitor
        if (multiples := instance.compiled.priced_multiples(instance.values, prices)) is None:
            return
        tolerances = monitor.tolerances[0] * _STRICTNESS, monitor.tolerances[1] * _STRICTNESS
        stretch = Stretch(
            instance.priced(prices[:1]),
            multiples,
            prices,
            lambda point: instance.priced(prices[point : point + 1]),
            tolerances,
            monitor.tol,
            monitor.steps_left,
            False,
            lambda *_: self.is_late(),
            tuning.STEP_WORK,
        )
        for answers in Coordinate().solve_path(stretch, x):
            # The second allowance for rounding is for a mixture's objective.
            bounds = answers.objectives - answers.gaps - answers.roundings
            for number in np.flatnonzero(answers.is_solved).tolist():
                values, bound = answers.x[number], bounds[number]
                used, kept = instance.budgets[0].penalty.value(answers.point(number)), values.any(axis=1)
                price, iterations = prices[answers.first + number], answers.iterations[number]
                self.known.append(_Priced(price, used, bound, iterations, answers.rows[kept], values[kept]))
                if used > enough:
                    return
            if self.is_late():
                return

    def _mixture(self, pair: list[_Priced], share: float, limit: float, bound: float) -> _Found | None:
        """If it is optimal. It keeps the nearer answer's zeros, where the other would leave spurious non-zeros."""
        form, (tol, atol) = self.instance.form, self.monitor.tolerances
        below, above = (self._whole(own.rows, own.values) for own in pair)
        x = below + share * (above - below)
        x[(below if share < 0.5 else above) == 0] = 0.0
        x = form.penalty.project(x)
        if self.instance.budgets[0].penalty.value(x) > limit * (1 + 64 * EPS):
            return None
        rows = np.flatnonzero(x.any(axis=1))
        z = form.predictions(x)
        objective = form.objective(x, z)
        gap = max(objective - bound, 0.0) + 16 * EPS * abs(objective)
        is_optimal = gap <= 0.1 * (tol * abs(objective) + atol)
        return _Found(rows, x[rows], objective, gap, pair[0].iterations + pair[1].iterations) if is_optimal else None

    def _answers(self, found: dict[int, _Found], count: int) -> Answers | None:
        if not found:
            return None
        (height, k), rows = self.instance.form.shape, np.unique(np.concatenate([own.rows for own in found.values()]))
        x, numbers, zeros = np.zeros((count, len(rows), k)), np.zeros((3, count)), np.zeros(count)
        for place, (own, values, *rest) in found.items():
            x[place, np.searchsorted(rows, own)], numbers[:, place] = values, rest
        objectives, gaps, iterations = numbers
        is_solved = np.isin(np.arange(count), list(found))
        return Answers(0, height, rows, x, objectives, gaps, zeros, iterations, is_solved, zeros, np.zeros((count, 0)))
