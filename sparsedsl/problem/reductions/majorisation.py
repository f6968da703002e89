"""The route of a loss that is not convex: a sequence of convex models, each above the objective and touching it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from ...certificate.gap import Evaluation
from ...compiler.compiled import Compiled, Instance
from ...compiler.model import Piece
from ...errors import ModelError
from ...language.data_term import DataTerm
from ...language.expressions import Point
from ...language.scalars import Values
from ...solvers.monitor import Monitor
from ..plan import Plan

_LOOSEST = 1e-3  # the relative gap of the roughest step
_NEGLIGIBLE = 0.01  # the share of the tolerance that the last step may gain


class MajorisedRoute:
    """`convex_route` gives a convex model's route. `earlier` is the route of the last point of a path.

    Every point of a path descends from its own first guess, as a lone solve does. The last point's answer would be
    a worse start: a class that it has given up on has no gradient to come back by.
    """

    def __init__(
        self,
        compiled: Compiled,
        values: Values | None,
        convex_route: Callable[[Compiled, Values | None], Any],
        earlier: "MajorisedRoute | None" = None,
    ) -> None:
        self.compiled, self.values, self.convex_route = compiled, values, convex_route
        self.pieces = compiled.model.nonconvex
        if bounded := [piece.function.name for piece in self.pieces if piece.price is not None]:
            raise ModelError(f"{bounded[0]} is not convex, so it cannot be bounded. Put it in the objective.")
        self.first = self._route(lambda piece: piece.function.first_guess())
        self.name, self.has_start = self.first.name, earlier is not None
        self.guess: Point = {} if earlier is None else earlier.guess

    def _route(self, stand_in: Callable[[Piece], DataTerm]) -> Any:
        return self.convex_route(self.compiled.with_losses({p: stand_in(p) for p in self.pieces}), self.values)

    def plan(self, formula: str) -> Plan:
        plan, name = self.first.plan(formula), self.pieces[0].function.name
        rewrite = f"majorise: {name} is not convex, so each step minimises a convex bound that touches it"
        return replace(plan, rewrites=[rewrite, *plan.rewrites], method=f"{plan.method}; inside a majorisation")

    def multipliers(self, monitor: Monitor) -> None:
        return None

    def run(self, given: Point, monitor: Monitor, options: Mapping[str, Any]) -> None:
        """Steps carry momentum. One that would raise the objective is dropped, and the next is taken without."""
        assert self.values is not None
        compiled, instance = self.compiled, Instance(self.compiled, self.values)
        is_tight = all(piece.function.is_own_majoriser for piece in self.pieces)

        def solve(route: Any, start: Point, tol: float, is_trusted: bool) -> tuple[Monitor, Evaluation]:
            inner = Monitor(tol, monitor.atol, monitor.max_iter - monitor.iterations, monitor.deadline)
            inner.trusts_start, inner.prices = is_trusted, monitor.prices
            route.run(start, inner, options)
            monitor.iterations += inner.iterations
            monitor.least_atol, monitor.prices = inner.least_atol, inner.prices
            best, bound = inner.best, inner.bound if is_tight and route is not self.first else -np.inf
            z = instance.form.predictions(best.x)
            return inner, replace(best, z=z, objective=instance.form.objective(best.x, z), bound=bound, residual=np.inf)

        def step(x: Array, tol: float, is_trusted: bool) -> tuple[Monitor, Evaluation]:
            point = compiled.point(x)
            return solve(self._route(lambda p: p.function.majoriser(p.argument(point))), point, tol, is_trusted)

        if given:
            inner, found = step(compiled.pack(given), monitor.tol, monitor.trusts_start)
        else:
            inner, found = solve(self.first, self.guess, monitor.tol, True)
            self.guess = compiled.point(found.x)
        monitor.trusts_start = True
        monitor.record(found)
        # A rough step would miss the constraints by as much as its tolerance.
        is_constrained = bool(instance.budgets) or any(coupling.has_sets for coupling in instance.form.couplings)
        tightest = monitor.tol / 2
        loosest = tightest if is_constrained else max(tightest, _LOOSEST)
        before, streak, tol = found.x, 0, loosest
        while monitor.status == "running":
            best, share = monitor.best, max(streak - 1, 0) / (streak + 2)
            inner, found = step(best.x + share * (best.x - before), tol, not share)
            gain = best.objective - found.objective
            if monitor.record(found if gain >= 0 or best.violation > monitor.tol else replace(best, bound=found.bound)):
                break
            is_progress = gain > _NEGLIGIBLE * monitor.target(best) + best.rounding or best.violation > monitor.tol
            if is_progress and monitor.best is found:
                before, streak = best.x, streak + 1
                tol = min(max(gain / (abs(best.objective) or 1.0), tightest), loosest)
            elif share:
                streak = 0
            elif tol > tightest:
                streak, tol = 0, max(tol / 10, tightest)
            else:
                monitor.status = "stalled" if inner.status == "running" else inner.status
        if monitor.status in ("optimal", "converged"):
            monitor.status = "stationary"
