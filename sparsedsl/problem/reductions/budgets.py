"""Bounds on losses and penalties, met by a search on their prices around any solver.

At any prices, a bound on `objective + prices @ used` less `prices @ limits` is a bound on the model's optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...arrays import EPS, Array
from ...certificate.gap import Certificate, Evaluation
from ...compiler.compiled import Instance
from ...compiler.violation import overspent, violation
from ...errors import SolveError
from ...form.form import Form
from ...language.data_term import DataTerm
from ...solvers import tuning
from ...solvers.monitor import Monitor
from ...solvers.refiners.face_projection import NOISE, FaceProjection
from .prices import Prices

Run = Callable[[Form, Array, Monitor], None]

_RISES_BEFORE_DOUBT = 6
_LEAST_STEPS = 5000  # that one priced model may take


@dataclass
class _Aimed(Monitor):
    """For one priced model. `tol` bounds the violation alone; the gap is to lie between `least_atol` and `atol`."""

    scale = np.inf  # a guess at the objective

    def target(self, evaluation: Evaluation) -> float:
        loosest = min(np.inf if self.atol is None else self.atol, 1e-3 * abs(evaluation.objective))
        return max(loosest, self.least_atol, 2 * evaluation.rounding)

    @property
    def tolerances(self) -> tuple[float, float]:
        loosest = min(np.inf if self.atol is None else self.atol, 1e-3 * self.scale)
        return (0.0, max(loosest, self.least_atol)) if loosest < np.inf else (1e-3, 0.0)


class BudgetSearch:
    def __init__(self, instance: Instance, run: Run, monitor: Monitor) -> None:
        self.instance, self.limits, self.run, self.monitor = instance, instance.limits, run, monitor
        self.points: list[Evaluation] = []  # with the model's objective, and the violation of its sets alone
        self.estimate = -np.inf  # the bound, or what stands in for it where a conjugate is unknown
        self.doubts = 0
        self.warm_engines: list[Any] = []
        self._measured: tuple[Array | None, Array] = None, self.limits

    def solve(self, x: Array) -> None:
        monitor, limits = self.monitor, self.limits
        if any(Certificate(form).floor > limit for form, limit in zip(self.instance.budgets, limits, strict=True)):
            raise self._infeasible()
        monitor.bound = self.estimate = Certificate(self.instance.form).floor
        x = self._descended(x)
        self.prices = prices = Prices(self._first_prices(x), limits, self._holds_no_loss())
        current, goal, idle, rises = prices.first, np.inf, 0, 0
        for _ in range(200 + 100 * len(limits)):
            known = self.estimate
            expected = prices.planes(current).min(initial=np.inf)
            point = self._solve_priced(current, x, goal)
            if monitor.status != "running":
                return
            excess, target = self._excess(point), monitor.target(point)
            self.points.append(point)
            wasted = current @ np.abs(excess)  # it falls with the excess, or with a price that was far too high
            is_nearer = wasted < 0.5 * (np.abs(prices.excesses) @ current).min(initial=np.inf)
            is_nearer |= target < wasted < 0.5 * np.abs(prices.excesses * prices.tried).sum(axis=1).min(initial=np.inf)
            is_rising = bool(len(prices.tried)) and ((current >= 0.999 * prices.upper) & (excess > 0)).any()
            is_resisted = is_rising and current @ excess > prices.tried[-1] @ prices.excesses[-1]
            prices.add(current, point.objective, excess)
            learnt = max(expected - point.objective - current @ excess, self.estimate - known)
            idle = 0 if is_nearer or is_resisted or learnt > 0.01 * target else idle + 1
            if self._record(is_patient=idle < tuning.COSTLY_PATIENCE):
                return
            rises += bool(is_rising and monitor.best.violation > 0)
            if rises and is_rising and not rises % _RISES_BEFORE_DOUBT:
                self._refute(current, point.x)
            if idle >= 2 * tuning.COSTLY_PATIENCE or not current.max() < 1e100 * prices.first.max():
                break
            goal = max(0.01 * min(prices.gain, float(wasted)), (1e-3 if self.doubts else 0.1) * target)
            current = prices.next()
            x = self.points[int(np.argmin(prices.planes(current)))].x
        if monitor.best.violation > 0:
            self._refute(prices.centre, monitor.best.x)
        monitor.record(monitor.best)

    def _holds_no_loss(self) -> Array:
        """Only such a budget's price may be 0: a loss that has no weight leaves its intercept adrift, and a linear
        term may fall without end."""
        model = self.instance.compiled.solved
        with_loss = {piece.price for piece in model.pieces if isinstance(piece.function, DataTerm)}
        return np.array([price not in with_loss and not self.instance.form.is_tilted for price in model.budgets])

    def _descended(self, x: Array) -> Array:
        """A set may put the start far up an exponential, where prices of the objective's size would hold it."""
        null, form = 1e12 * self.monitor.least_atol, self.instance.form
        if form.loss.is_quadratic or not form.objective(x, form.predictions(x)) > 1e12 * null > 0:
            return x
        lower = self._solve_priced(self._first_prices(x, null), x, np.inf)
        return lower.x if lower.objective < 1e12 * null else x

    def _first_prices(self, x: Array, level: float = 0.0) -> Array:
        """Those of a warm start; else a share of the objective over the limit, which bounds a norm's price."""
        point = self._at(x, 0.0)
        sizes = np.where(self.limits != 0, np.abs(self.limits), np.abs(self._excess(point)))
        if not point.objective:  # the price then starts low, where the answer is sparse and cheap
            sizes = np.maximum(sizes, self._excess(point) + self.limits)
        guess = 0.25 * (level or abs(point.objective) or 1.0) / np.where(sizes > 0, sizes, 1.0)
        guess, given = np.where(np.isfinite(guess) & (guess > 0), guess, 1.0), self.monitor.prices
        return guess if given is None or given.shape != guess.shape else np.where(given > 0, given, guess)

    def _at(self, x: Array, missed: float, z: Array | None = None) -> Evaluation:
        form = self.instance.form
        z = form.predictions(x) if z is None else z
        objective = form.objective(x, z)
        size = abs(form.loss.value(z)) + form.penalty_size(x) if form.is_tilted else 0.0
        return Evaluation(
            x, z, objective, -np.inf, 4 * EPS * max(abs(objective), size), z, x, violation=missed, size=size
        )

    def _excess(self, point: Evaluation) -> Array:
        if self._measured[0] is not point.x:
            used = np.array([form.objective(point.x, point.z) for form in self.instance.budgets])
            self._measured = point.x, used - self.limits
        return self._measured[1]

    def _run(self, form: Form, x: Array, goal: float, on_record: Callable[[Monitor], bool]) -> Monitor:
        monitor = self.monitor
        steps = min(monitor.max_iter - monitor.iterations, max(_LEAST_STEPS, monitor.iterations))
        inner = _Aimed(monitor.tol / 2, goal, steps, monitor.deadline, on_record, 0.1 * monitor.least_atol)
        inner.trusts_start, before = monitor.trusts_start or bool(self.points), monitor.iterations
        inner.scale = abs(self.points[-1].objective) if self.points else np.inf
        inner.warm_engines = self.warm_engines if goal else None
        if monitor.atol is not None:
            inner.least_atol = 0.1 * monitor.atol
        self.run(form, x, inner)
        monitor.iterations = before + inner.iterations
        return inner

    def _solve_priced(self, prices: Array, x: Array, goal: float) -> Evaluation:
        monitor, before = self.monitor, self.monitor.iterations

        def on_record(inner: Monitor) -> bool:
            if not monitor.is_due:
                return False
            monitor.iterations = before + inner.iterations
            return monitor.record(self._judged(self._point_of(inner, prices)), provisional=True)

        self._priced = self.instance.priced(prices)
        return self._point_of(self._run(self._priced, x, goal, on_record), prices)

    def _point_of(self, inner: Monitor, prices: Array) -> Evaluation:
        """The best point of a priced model, whose bound is taken over too."""
        best, spent = inner.best, float(prices @ self.limits)
        point = self._at(best.x, best.violation, best.z)
        # At high prices the rounding is not the objective's, so it lowers the bound and loosens no tolerance.
        own = min(best.rounding, 1e3 * point.rounding + self.monitor.least_atol)
        bound = inner.bound - (best.rounding - own) - spent - 2 * EPS * abs(spent)
        if bound >= self.monitor.bound or self.monitor.priced is None:
            self.monitor.priced = prices.copy(), best
        self.monitor.bound = max(self.monitor.bound, bound)
        self.estimate = max(self.estimate, self.monitor.bound, best.objective - best.residual - spent)
        return replace(point, rounding=max(point.rounding, own))

    def _judged(self, point: Evaluation) -> Evaluation:
        """With the budgets' violation."""
        missed = overspent(self.instance, point.x, self._excess(point))
        residual = max(point.objective - self.estimate, 0.0) if self.estimate > self.monitor.bound else np.inf
        return replace(point, violation=max(point.violation, missed), residual=residual)

    def _record(self, is_patient: bool) -> bool:
        """The last point if it will do, else the best mixture. Return whether to stop."""
        monitor, prices, point = self.monitor, self.prices, self._judged(self.points[-1])
        monitor.prices, members = prices.centre, np.flatnonzero(prices.shares)
        is_done = self._will_do(point)
        if not is_done:
            point = self._judged(self._mixture(members))
            # A point from distant prices would bring in its own support, however small its share.
            is_clean = prices.planes(prices.centre)[members].max() <= self.estimate + 10 * monitor.target(point)
            is_done = is_clean and self._will_do(point)
        if is_done or (not is_patient and monitor.is_final(point)):
            point, has_spurious = self._cleaned(point)
            self.doubts += has_spurious
            is_done = not has_spurious or self.doubts > tuning.MOST_DOUBTS
        return monitor.record(point, provisional=is_patient and not is_done)

    def _cleaned(self, point: Evaluation) -> tuple[Evaluation, bool]:
        """Remove the spurious non-zeros that mixing, or prices a little off, leave. Say whether some remain."""
        form, monitor, has_spurious = self._priced, self.monitor, False
        images = [coupling.argument(point.x) for coupling in form.couplings]
        has_sets = any(coupling.has_sets for coupling in form.couplings) or form.penalty.has_sets
        for share, x in FaceProjection(form).cleaner(point.x, images, 0.0):
            missed = max(point.violation, violation(self.instance, x) if has_sets else 0.0)
            trial = self._judged(replace(self._at(x, missed), rounding=point.rounding))
            is_cheap = share <= NOISE or trial.objective <= point.objective + 0.1 * monitor.target(point)
            # A spurious non-zero that further rounds have not removed is worth any loss within the tolerance.
            is_stubborn = share < 1e-4 and self.doubts >= tuning.MOST_DOUBTS
            if (is_cheap or is_stubborn) and self._will_do(trial):
                return trial, has_spurious
            has_spurious = share < 1e-4
        return point, has_spurious

    def _will_do(self, point: Evaluation) -> bool:
        """Stricter than the status, under which a miss at a high price could buy a lower objective."""
        monitor, prices, excess = self.monitor, self.prices, np.maximum(self._excess(point), 0.0)
        sizes = np.where(self.limits != 0, np.abs(self.limits), monitor.tol * np.abs(prices.excesses).max(axis=0))
        is_within = (excess <= monitor.tol * sizes).all() and prices.centre @ excess <= 0.3 * monitor.target(point)
        return bool(is_within) and monitor.is_final(point)

    def _mixture(self, members: Array) -> Evaluation:
        """Zeros, ties and bounds that the points share stay exact."""
        points, shares = [self.points[i] for i in members], self.prices.shares[members]
        if len(points) == 1:
            return points[0]
        base = points[int(np.argmax(shares))]
        x = base.x + sum(share * (point.x - base.x) for share, point in zip(shares, points, strict=True))
        if (bounds := self.instance.form.penalty.bounds) is not None:
            x = np.clip(x, *bounds)
        return replace(self._at(x, max(point.violation for point in points)), rounding=base.rounding)

    def _refute(self, prices: Array, x: Array) -> None:
        """Raise an error if every point spends more at these prices than the limits allow."""
        allowed = float(prices @ self.limits + 1e-9 * prices @ np.abs(self.limits))
        form = self.instance.priced(prices, objective=0.0)
        origin = form.penalty.project(np.zeros(form.shape))
        if not form.couplings and form.objective(origin, form.predictions(origin)) <= allowed:
            return

        def is_shown(inner: Monitor) -> bool:
            return inner.bound - 4 * inner.best.rounding > allowed

        def is_decided(inner: Monitor) -> bool:
            return is_shown(inner) or (inner.best.objective <= allowed and inner.best.violation <= inner.tol)

        if is_shown(self._run(form, x, 0.0, is_decided)):
            raise self._infeasible()

    def _infeasible(self) -> SolveError:
        budgets = " and ".join(map(repr, list(self.instance.compiled.budgets.values())[:3]))
        return SolveError(
            f"The model is infeasible: no point within its sets and constraints meets {budgets}"
            f"{' and the other bounds' * (len(self.limits) > 3)}. Raise a bound."
        )
