"""The method of multipliers, with each subproblem solved by semismooth Newton steps (Li, Sun and Toh 2018).

A step sees which entries are zero, tied or at a kink, and solves on that face. It gives the last digits at any
conditioning, and a piecewise linear model's answer in finitely many steps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..arrays import Array, inner
from .certificate import Duals
from .line_search import line_search
from .monitor import Monitor
from .split import Split
from .system import System, plus_diagonal

_MOST_STEPS = 25
_MOST_RESISTANCE = 50_000_000  # entries of one block's Jacobian, which is dense
_STIFFEST = 1e6  # beyond it, rounding in the arguments swamps the duals


def newton_cost(split: Split, system: System, x: Array) -> float:
    """Of one step, in the solvers' unit of work."""
    terms = split.terms(not split.form.loss.has("curvature"))
    colours = [term.largest_block for term in terms]
    colours[0] = min(colours[0], int(np.count_nonzero(x)) + 1)
    if any(count * term.largest_block > _MOST_RESISTANCE for count, term in zip(colours, terms, strict=True)):
        return np.inf
    work = sum((count + 6) * (40_000 + 20 * len(term.blocks)) for count, term in zip(colours, terms, strict=True))
    return system.factor_cost + work + 150 * sum(count * len(t.blocks) for count, t in zip(colours, terms, strict=True))


class Multipliers:
    def __init__(self, split: Split, system: System, x: Array, duals: Duals, monitor: Monitor, rho: float) -> None:
        self.split, self.system, self.monitor, self.x, self.rho = split, system, monitor, x, min(rho, _STIFFEST)
        self.splits_loss = not split.form.loss.has("curvature")
        self.terms, self.duals = split.terms(True), split.duals_at(x, duals, True)
        self.work, self.change = 0.0, np.inf

    def advance(self, budget: float) -> tuple[Array, Duals]:
        """One update of the multipliers."""
        split, centre, x, decrement = self.split, self.x, self.x, np.inf
        arguments = [term.argument(x) for term in self.terms]
        flatness = self._flatness(arguments[-1])
        self.rho, squares = min(self.rho, _STIFFEST * flatness), split.squares * flatness
        anchor = squares * flatness / (100 * self.rho)
        for steps in range(_MOST_STEPS + 1):
            duals, slopes = self._slopes(arguments)
            gradient = sum(
                (t.pulled(slope) for t, slope in zip(self.terms, slopes, strict=True)), anchor * (x - centre)
            )
            change = inner(anchor * (x - centre), x - centre) + self._distance(duals)
            is_solved = inner(gradient, gradient / squares) <= 0.01 * change / max(self.rho / flatness, 1) ** 0.5
            if (
                (is_solved and steps)
                or decrement <= 1e-6 * change
                or steps == _MOST_STEPS
                or not self.monitor.steps_left
            ):
                break
            direction = -self._solver(arguments, anchor)(gradient)
            self.monitor.iterations += 1
            if not (decrement := -inner(gradient, direction)) > 0:
                break
            images = [term.linear(direction) for term in self.terms]

            def slope_at(
                length: float,
                x: Array = x,
                move: Array = direction,
                at: list[Array] = arguments,
                along: list[Array] = images,
            ) -> float:
                slopes = self._slopes([a + length * image for a, image in zip(at, along, strict=True)])[1]
                return sum(map(inner, slopes, along)) + inner(anchor * (x + length * move - centre), move)

            length = line_search(slope_at, -decrement)
            x = x + length * direction
            arguments = [term.argument(x) for term in self.terms]
            if length * np.abs(direction).max() <= 1e-14 * np.abs(x).max():
                decrement = 0.0
        near = split.direct.multiplier(x, self.duals[0], self.rho)[1]
        self.x = x
        if steps == _MOST_STEPS:  # the multipliers wait for a subproblem that is easier to solve
            self.rho = max(self.rho / 3, 1e-4 * flatness)
        else:
            if change > 1e-3 * self.change or self.change == np.inf:
                self.rho = min(self.rho * (10 if steps <= 4 else 4 if steps <= 10 else 1.5), _STIFFEST)
            self.duals, self.change = duals, change
        return near, split.offered(near, duals)

    def _flatness(self, z: Array) -> float:
        """Far out on its tail a loss has lost its curvature, and every stiffness must fall with it."""
        loss = self.split.form.loss
        if self.splits_loss or not loss.has_asymptotes:
            return 1.0
        return float(np.clip(1e3 * loss.curvature(z).diagonal.mean() / self.split.loss.stiffness.mean(), 1e-20, 1))

    def _slopes(self, arguments: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The next duals, and the subproblem's gradient in each argument."""
        count = len(self.terms) - (not self.splits_loss)
        duals = [
            t.multiplier(a, u, self.rho)[0] for t, a, u in zip(self.terms[:count], arguments, self.duals, strict=False)
        ]
        duals += [] if self.splits_loss else [self.split.form.loss.gradient(arguments[-1])]
        return duals, [
            u if t.ridge is None else u + t.ridge * a for t, a, u in zip(self.terms, arguments, duals, strict=True)
        ]

    def _distance(self, duals: Sequence[Array]) -> float:
        terms = self.terms if self.splits_loss else self.terms[:-1]
        return (
            sum(inner(u - old, (u - old) / t.stiffness) for t, u, old in zip(terms, duals, self.duals, strict=False))
            / self.rho
        )

    def _solver(self, arguments: Sequence[Array], anchor: Array) -> Callable[[Array], Array]:
        loss, terms = self.split.form.loss, self.terms if self.splits_loss else self.terms[:-1]
        direct, *weights = (
            plus_diagonal(term.resistance(argument, dual, self.rho), term.ridge, argument.shape)
            for term, argument, dual in zip(terms, arguments, self.duals, strict=False)
        )
        own = weights.pop() if self.splits_loss else None if loss.is_quadratic else loss.curvature(arguments[-1])
        return self.system.solver(own, plus_diagonal(direct, anchor, self.x.shape), weights)
