"""The route of concave penalties: convex models whose weights are the slopes at the last point (Zou and Li 2008)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...certificate.gap import Evaluation
from ...compiler.compiled import Compiled
from ...compiler.reweighting import Position, Reweighting
from ...language.expressions import Point
from ...language.scalars import Values
from ...solvers.monitor import Monitor
from ..plan import Plan

_TIGHTER = 0.25  # each convex solve's share of the tolerance
_SLOW, _FARTHEST = 0.3, 20.0  # the rate of convergence from which it extrapolates, and by how many steps at most


class ReweightedRoute:
    """It descends from the best of the unwrapped model's solution and the start that it is given.

    `solved` is that solution, where a path has found it already. `earlier` is the route of the path's last point.
    """

    has_start = False

    def __init__(
        self,
        compiled: Compiled,
        values: Values | None,
        convex_route: Callable[[Compiled, Values | None], Any],
        solved: Point | None = None,
        earlier: "ReweightedRoute | None" = None,
    ) -> None:
        self.compiled, self.values, self.convex_route, self.solved = compiled, values, convex_route, solved
        self.reweighting: Reweighting = earlier.reweighting if earlier else Reweighting(compiled)
        self.position: Position | None = earlier.position if earlier else None
        self.first = convex_route(compiled.unwrapped, values)
        self.name = self.first.name

    def plan(self, formula: str) -> Plan:
        plan, name = self.first.plan(formula), self.compiled.model.concave_name
        rewrite = f"reweight: {name} is concave, so each step minimises the norms with its slopes for their weights"
        return replace(plan, rewrites=[rewrite, *plan.rewrites], method=f"{plan.method}; inside a reweighting")

    def multipliers(self, monitor: Monitor) -> None:
        return None

    def run(self, given: Point, monitor: Monitor, options: Mapping[str, Any]) -> None:
        assert self.values is not None
        self.monitor, self.options, self.objective, self.violation = monitor, options, np.inf, np.inf
        self._start(given)
        gains: list[float] = []
        while not self._record():
            assert self.position is not None
            before, objective = self.position, self.objective
            found, inner, above = self._step(before, before.point)
            target = inner.target(inner.best) / _TIGHTER
            is_proven = above - inner.bound <= target or (
                inner.status != "optimal" and above - inner.least_objective <= target
            )
            if is_proven and self.violation <= monitor.tol and self._has_exact_zeros:
                monitor.status = {"running": "stalled", "optimal": "stationary", "converged": "stationary"}.get(
                    inner.status, inner.status
                )
                return
            if not self._consider(found, inner.best.violation, is_forced=not self._has_exact_zeros):
                if monitor.steps_left:
                    monitor.status = "stalled"
                    return
                continue
            gains.append(objective - self.objective)
            if len(gains) > 1 and min(gains) > 0 and not self.reweighting.has_parts:
                self._extrapolate(before.point, found.point, gains)

    def _start(self, given: Point) -> None:
        last, self._has_exact_zeros, start = self.position, True, self.solved
        if start is None:
            inner = self._solve(self.first, given)
            start, violation = self.compiled.point(inner.best.x), inner.best.violation
        self._consider(self.reweighting.at(start), 0.0 if self.solved else violation, is_forced=True)
        if given and self.monitor.steps_left:  # it may miss the constraints, or have no exact zeros
            position = last or self.reweighting.at({**start, **given})
            model = self.compiled.model
            is_feasible = not any(piece.is_set for piece in model.pieces) and not model.budgets
            if is_feasible and self._consider(position, 0.0):
                self._has_exact_zeros = self.monitor.trusts_start
            elif not is_feasible:
                found, inner, _ = self._step(position, position.point)
                self._consider(found, inner.best.violation)

    def _solve(self, route: Any, start: Point) -> Monitor:
        monitor = self.monitor
        atol = None if monitor.atol is None else _TIGHTER * monitor.atol
        inner = Monitor(_TIGHTER * monitor.tol, atol, monitor.max_iter - monitor.iterations, monitor.deadline)
        inner.trusts_start, inner.prices = False, monitor.prices
        inner.is_bounded = not self.compiled.rewriting.is_tilted
        route.run(start, inner, self.options)
        monitor.iterations += max(inner.iterations, 1)
        monitor.least_atol, monitor.prices = inner.least_atol, inner.prices
        return inner

    def _step(self, position: Position, start: Point) -> tuple[Position, Monitor, float]:
        """The solution of the model that touches at the position, its monitor, and that model's value at the start."""
        assert self.values is not None
        slopes = self.reweighting.slopes(position, self.values)
        convex = self.reweighting.convex(position, slopes, self.values)
        inner = self._solve(self.convex_route(convex, self.values), start)
        return self.reweighting.at(convex.point(inner.best.x), slopes), inner, convex.model.total(start, self.values)

    def _extrapolate(self, before: Point, after: Point, gains: list[float]) -> None:
        """Gains fall with the square of the distance left, so two of them show how far the steps would go on."""
        rate = np.sqrt(gains[-1] / gains[-2])
        if rate > _SLOW and self.monitor.steps_left:
            share = min(rate / (1 - rate), _FARTHEST) if rate < 1 else 2.0
            ahead = {variable: own + share * (own - before[variable]) for variable, own in after.items()}
            found, inner, _ = self._step(self.reweighting.at(ahead), after)
            self._consider(found, inner.best.violation)
            gains.clear()

    def _consider(self, position: Position, violation: float, is_forced: bool = False) -> bool:
        assert self.values is not None
        objective, tol = self.reweighting.objective(position, self.values), self.monitor.tol
        if is_better := is_forced or (max(violation, tol), objective) < (max(self.violation, tol), self.objective):
            self.position, self.objective, self.violation, self._has_exact_zeros = position, objective, violation, True
        return is_better

    def _record(self) -> bool:
        assert self.position is not None
        x = self.compiled.pack(self.position.point)
        self.monitor.best = replace(Evaluation.of(x, x, self.objective, -np.inf), violation=self.violation)
        return self.monitor.record(self.monitor.best)
