"""Following a path on working sets: several points are solved on one set, and then certified in one pass over X."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from .active_set import ActiveSet, can_pivot
from .certificate import Certificate, Evaluation, evaluate_together
from .linear import DENSE_LIMIT
from .monitor import Monitor
from .rounds import Rounds, StepperFor
from .selection import Selection
from .shortlist import Shortlist, has_costly_passes
from .trail import Trail

_ATTEMPTS = 3  # at one point, before it is left to the plain rounds
_REACH = 0.7  # the least ratio of levels in one batch
_WIDEST_PRODUCT = 12  # up to so many columns, a product costs little more than reading X
_WIDEST_BATCH = 40  # where passes are costly
_FINEST_ANCHORED = 1e-6  # the least tol that checks in single precision can steer to
_MOST_HELD = 4_000_000  # entries of x in one batch


def solve_on_working_sets(
    form: Form, x: Array, monitor: Monitor, stepper_for: StepperFor, *, polishes: bool = True, pivots: bool = False
) -> None:
    """`pivots` lets a path take active-set steps where they apply."""
    trail = monitor.trail
    if trail is None:
        Rounds(form, stepper_for, polishes).solve(form, x, monitor)
    else:
        trail.state = trail.state or Lookahead(trail, Rounds(form, stepper_for, polishes), pivots)
        trail.state.solve(form, x, monitor)


class Lookahead:
    def __init__(self, trail: Trail, rounds: Rounds, pivots: bool) -> None:
        self.trail, self.rounds, self.working = trail, rounds, rounds.working
        pivots = pivots and can_pivot(self.working, trail.form(len(trail.levels) - 1))
        self.active = ActiveSet(self.working) if pivots else None
        self.checked: dict[int, Evaluation] = {}
        self.steps: Counter[int] = Counter()
        self.nearly = 0.9
        design, (count, k) = self.working.whole.design, self.working.whole.shape
        self.widest = 1 if design.is_sparse else max(1, min(_WIDEST_PRODUCT // k, _MOST_HELD // (count * k)))
        self.spares_passes = has_costly_passes(self.working.whole)
        if self.spares_passes:
            room = max(_MOST_HELD, design.most_held * design.shape[0] // 8)
            self.widest = max(1, min(_WIDEST_BATCH, room // (sum(design.shape) * k)))

    def solve(self, form: Form, x: Array, monitor: Monitor) -> None:
        place = self.trail.place
        for attempt in range(_ATTEMPTS if place else 0):
            if (attempt or place not in self.checked) and not self._run_ahead(monitor):
                break
            monitor.iterations, x = self.steps[place], self.checked[place].x
            if monitor.record(self.checked[place]):
                break
        if monitor.status == "running":
            self.rounds.solve(form, x, monitor)
        self.checked[place] = monitor.best
        self.checked.pop(place - 2, None)

    def _run_ahead(self, monitor: Monitor) -> bool:
        """Solve and check the next few places. Return False if too many rows are about to join."""
        trail, working = self.trail, self.working
        if (chosen := self._choose_widely(monitor) if self.spares_passes else self._choose(monitor)) is None:
            return False
        batch, wanted = chosen
        monitors = {place: self._monitor(monitor, place) for place in batch}
        places = [
            p for p in batch if p == trail.place or p not in self.checked or not _passes(monitors[p], self.checked[p])
        ]
        working.reweigh(trail.form(places[0]))
        working.hold(wanted)
        solve: Any = self._pivot if self.active and len(working.rows) <= DENSE_LIMIT else self._descend
        known = solve({place: monitors[place] for place in places})
        certificates = [Certificate(trail.form(place), self.rounds.certificate) for place in places]
        evaluations = evaluate_together(certificates, [trail.points[place] for place in places], known)
        self.checked |= zip(places, evaluations, strict=True)
        self.steps |= Counter({place: monitors[place].iterations for place in places})
        passed = all(_passes(monitors[place], self.checked[place]) for place in places)
        self.nearly = min(self.nearly + 0.01, 0.95) if passed else max(self.nearly - 0.04, 0.6)
        return True

    def _monitor(self, monitor: Monitor, place: int) -> Monitor:
        limits = monitor.tol, monitor.atol, monitor.max_iter, monitor.deadline
        return Monitor(*limits, least_atol=monitor.least_atol, iterations=self.steps[place])

    def _choose(self, monitor: Monitor) -> tuple[range, Array] | None:
        """The places of a batch, and the rows that are near to moving at the last, if the gradient keeps its course."""
        trail, working, first = self.trail, self.working, self.trail.place
        levels = np.abs(trail.levels[first - 1 : first + (self.widest if monitor.deadline == np.inf else 1)])
        count = max(1, int(np.argmin(np.r_[levels[1:] >= _REACH * levels[0], False])))
        latest, earlier = self.checked[first - 1], self.checked.get(first - 2)
        while True:
            last, gradient = first + count - 1, latest.gradient
            if earlier is not None and (step := trail.levels[first - 1] - trail.levels[first - 2]):
                share = np.clip((trail.levels[last] - trail.levels[first - 1]) / step, 0, 4 * count)
                gradient = gradient + share * (gradient - earlier.gradient)
            selection = Selection(trail.form(last), self.nearly)
            wanted, complete = selection.choose(replace(latest, gradient=gradient), working.rows[:0])
            if complete:
                break
            if not (count := count // 2):
                return None
        for place in range(first, last + 1):
            if place in self.checked:
                wanted |= Selection(trail.form(place)).choose(self.checked[place], working.rows[:0])[0]
        is_cheap = self.active is not None and np.count_nonzero(wanted) + len(working.rows) <= DENSE_LIMIT
        if first in self.checked or np.count_nonzero(~wanted[working.rows]) < (0.6 if is_cheap else 0.1) * len(
            working.rows
        ):
            wanted[working.rows] = True
        return range(first, last + 1), wanted

    def _choose_widely(self, monitor: Monitor) -> tuple[range, Array]:
        """As many rows as a shortlist takes, and more places than they are known to serve: a check tells."""
        trail, first = self.trail, self.trail.place
        stop = min(first + (self.widest if monitor.deadline == np.inf else 1), len(trail.levels))
        latest, shortlist = self.checked.get(first) or self.checked[first - 1], Shortlist(trail.form(first))
        wanted = shortlist.required(latest, self.working.rows[:0])
        limit = shortlist.limit(int(wanted.sum()))
        for place in range(first, stop):
            latest, shortlist = self.checked.get(place, latest), Shortlist(trail.form(place))
            if not shortlist.fill(wanted, latest, limit):
                stop = stop if self.active else min(stop, 2 * place - first + 8)  # only pivots come cheap
                break
        else:
            shortlist.top_up(wanted, latest, limit)
        wanted = shortlist.closed(wanted)
        for place in [place for place in self.checked if place > first and self.checked[place].x[~wanted].any()]:
            del self.checked[place]  # its predictions are not those of a point on these rows
        return range(first, stop), wanted

    def _pivot(self, monitors: dict[int, Monitor]) -> list[Array]:
        trail, working, active = self.trail, self.working, self.active
        assert active is not None
        start = self.checked.get(trail.place) or self.checked[trail.place - 1]
        active.restart(working.restrict(start.x), start.theta)
        parts = []
        for place, monitor in monitors.items():
            working.reweigh(trail.form(place))
            parts.append(active.solve(monitor))
            trail.points[place] = working.expand(parts[-1])
        return self._predictions(parts)

    def _predictions(self, parts: list[Array]) -> list[Array]:
        form = self.working.form
        images = np.hsplit(form.design.times(np.hstack(parts)), len(parts))
        return [z.copy() if form.offset is None else z + form.offset for z in images]

    def _descend(self, monitors: dict[int, Monitor]) -> list[Evaluation] | list[Array]:
        trail, working = self.trail, self.working
        reached: dict[int, Evaluation] = {}
        is_exact = self.spares_passes or trail.place in self.checked or monitors[trail.place].tol < _FINEST_ANCHORED
        is_anchored = working.anchor(None if is_exact else self.checked[trail.place - 1])
        for place, monitor in monitors.items():
            working.reweigh(trail.form(place))
            inner = self.rounds.inner(monitor)
            current = self._start(place, reached.get(place - 1) or self.checked[place - 1], inner.certificate)
            goal = 0.5 * monitor.target(current)
            # A point that has taken no step is not accepted, and would cost another pass.
            if current.error > goal or place in self.checked or self.spares_passes:
                current, _ = inner.solve(current, goal)
            trail.points[place], reached[place] = working.expand(current.x), current
        working.anchor(None)
        return self._predictions([part.x for part in reached.values()]) if is_anchored else list(reached.values())

    def _start(self, place: int, last: Evaluation, certificate: Certificate) -> Evaluation:
        """An earlier attempt; else the better of the last point and an extrapolated one."""
        trail, working, form = self.trail, self.working, self.working.form
        if place in self.checked:
            return certificate.evaluate(working.restrict(self.checked[place].x), self.checked[place].z)
        x, shares = working.restrict(trail.points[place - 1]), trail.shares(place, 3)
        if len(shares) > 1:
            points = [x, *(working.restrict(trail.points[place - 1 - back]) for back in range(1, len(shares)))]
            ahead = certificate.evaluate(
                form.penalty.project(extrapolated(form, points, shares, trail.shares(place, 2)))
            )
            if ahead.objective < last.loss + form.penalty_value(x):
                return ahead
        return certificate.evaluate(x, last.z)


def extrapolated(form: Form, points: list[Array], shares: Array, linear: Array) -> Array:
    """Zeros stay, an entry that has just left zero goes on in a straight line, and none crosses a kink."""
    x, penalty = points[0], form.penalty
    ahead = sum(share * point for share, point in zip(shares, points, strict=True))
    if len(points) > 2 and len(linear) == 2:
        ahead = np.where(points[-1] != 0, ahead, linear[0] * x + linear[1] * points[1])
    stays = (x == 0) if penalty.l1 is None else (x == 0) | ((ahead * x < 0) & (penalty.l1 > 0))
    return np.where(stays, 0.0, ahead)


def _passes(monitor: Monitor, evaluation: Evaluation) -> bool:
    return evaluation.error + evaluation.rounding <= monitor.target(evaluation)
