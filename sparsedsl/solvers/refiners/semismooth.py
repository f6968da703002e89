"""The method of multipliers, with each subproblem solved by semismooth Newton steps (Li, Sun and Toh 2018).

A step sees which entries are zero, tied or at a kink, and solves on that face. It gives the last digits at any
conditioning, and a piecewise linear model's answer in finitely many steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import EPS, Array, inner
from ...certificate.gap import Certificate, Duals, Evaluation
from ...language.data_term import Curvature
from ...linalg.line_search import line_search
from ..monitor import Monitor
from ..split import Split, SplitTerm
from ..system import System, plus_diagonal
from .penalty_parameter import PenaltyParameters
from .prox_jacobian import generalised_jacobian

_MOST_STEPS = 25
_MOST_JACOBIAN_ENTRIES = 50_000_000  # entries of one block's Jacobian, which is dense
_LONGEST = 1e3  # step: rounding can make a flat direction seem stiff
_DIVERGED = 1e50  # times the objective: a step promises so much only once rounding has misled the line search
_RESTART = 30.0  # how much softer than at the end of a nearby model's run
_LARGEST_RHO = 1e6  # beyond it, rounding in the arguments swamps the duals
_SLACKEST = 1e-18  # below it, rounding in the gradient would carry x far along a flat direction


def newton_cost(split: Split, system: System, x: Array) -> float:
    """Of one step, in the solvers' unit of work."""
    terms = split.terms(not split.form.loss.has("curvature"))
    colours = [term.largest_block for term in terms]
    colours[0] = min(colours[0], int(np.count_nonzero(x)) + 1)
    if any(count * term.largest_block > _MOST_JACOBIAN_ENTRIES for count, term in zip(colours, terms, strict=True)):
        return np.inf
    work = sum((count + 6) * (40_000 + 20 * len(term.blocks)) for count, term in zip(colours, terms, strict=True))
    return system.factor_cost + work + 150 * sum(count * len(t.blocks) for count, t in zip(colours, terms, strict=True))


class AugmentedLagrangian:
    """`is_adapting` says that the last update raised some rho, or lowered the proximal weight, so it may yet gain."""

    def __init__(
        self,
        split: Split,
        system: System,
        x: Array,
        duals: Duals,
        monitor: Monitor,
        start: "float | AugmentedLagrangian",
    ) -> None:
        """`start` is a multiple of the natural rhos, or a run on a nearby model that has learnt better."""
        self.split, self.system, self.monitor, self.x = split, system, monitor, x
        self.splits_loss = not split.form.loss.has("curvature")
        self.duals = split.duals_at(x, duals, True)
        self.work, self.change, self.is_adapting = 0.0, np.inf, False
        self.rho: float = start.rho / _RESTART if isinstance(start, AugmentedLagrangian) else start
        self.proximal_weight: float = (
            start.proximal_weight * _RESTART if isinstance(start, AugmentedLagrangian) else 1 / (100 * self.rho)
        )
        self.travel, level = np.inf, max(self._level(split.loss.argument(x)), 1e6 * monitor.least_atol)
        self.parameters: list[PenaltyParameters] = []
        for place, (term, dual) in enumerate(zip(split.terms(self.splits_loss), self.duals, strict=False)):
            values = self.rho * term.rhos
            if isinstance(start, AugmentedLagrangian) and np.array_equal(start.terms[place].blocks, term.blocks):
                values = start.terms[place].rhos / _RESTART
            self.parameters.append(PenaltyParameters(replace(term, rhos=values), term.argument(x), dual, level))

    @property
    def terms(self) -> list[SplitTerm]:
        return [own.term for own in self.parameters] + [self.split.loss] * (not self.splits_loss)

    def advance(self, budget: float) -> tuple[Array, Duals]:
        """One update of the multipliers."""
        split, centre, x, decrement = self.split, self.x, self.x, np.inf
        arguments = [term.argument(x) for term in self.terms]
        if not np.isfinite(split.form.loss.value(arguments[-1]) + sum(dual.sum() for dual in self.duals)):
            return x, split.offered(x, self.duals)  # the loss has overflowed
        level = self._level(arguments[-1])
        flatness = self._flatness(arguments[-1], level)
        if self.rho > _LARGEST_RHO * flatness:
            self._scale(_LARGEST_RHO * flatness / self.rho)
        squares = split.squares * flatness
        anchor = np.maximum(squares * flatness * self.proximal_weight, self._least_anchor())
        solve, is_blocked = None, False
        for steps in range(_MOST_STEPS + 1):
            duals, slopes = self._slopes(arguments)
            gradient = sum(
                (t.adjoint(slope) for t, slope in zip(self.terms, slopes, strict=True)), anchor * (x - centre)
            )
            change = inner(anchor * (x - centre), x - centre) + self._distance(duals)
            # The gradient's length misses what lies along nearly dependent columns, and the last Hessian shows that.
            enough = 0.01 * min(change, level)
            is_solved = inner(gradient, gradient / squares) <= enough / max(self.rho / flatness, 1) ** 0.5
            is_solved = solve is not None and is_solved and inner(gradient, solve(gradient)) <= enough
            if is_solved or decrement <= 1e-4 * enough or steps == _MOST_STEPS or not self.monitor.steps_left:
                break
            solve = self._solver(self._weights(arguments), anchor)
            direction = -solve(gradient)
            self.monitor.iterations += 1
            if not (decrement := -inner(gradient, direction)) > 0:
                break
            if decrement > _DIVERGED * level:
                x, is_blocked, decrement = centre, True, 0.0
                arguments = [term.argument(x) for term in self.terms]
                continue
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

            length = line_search(slope_at, -decrement, _LONGEST)
            x = x + length * direction
            arguments = [term.argument(x) for term in self.terms]
            if length * np.abs(direction).max() <= 1e-14 * np.abs(x).max():
                is_blocked, decrement = decrement > 1e-6 * level, 0.0
        near = self.terms[0].multiplier(x, self.duals[0], 1.0)[1]
        if not np.isfinite(near).all():  # the steps have overflowed
            x, near, duals, is_blocked = centre, centre, self.duals, True
        self.x, self.anchor, self.is_adapting = x, anchor, False
        if (
            steps == _MOST_STEPS and decrement > enough
        ) or is_blocked:  # the multipliers wait for a subproblem that is easier to solve
            self._scale(max(1 / 3, 1e-4 * flatness / self.rho))
        else:
            self._adapt(
                arguments,
                steps,
                change,
                inner(anchor * (x - centre), x - centre),
                flatness,
                max(level, 1e6 * self.monitor.least_atol),
            )
            self.duals = duals
        return near, split.offered(near, duals)

    def _least_anchor(self) -> Array:
        """Enough that rounding in the couplings' pulls moves x by a small share of its size."""
        pairs = zip(self.split.form.couplings, self.duals[1:], strict=False)
        pulls = sum(((abs(c.transposed) @ np.abs(u)).reshape(self.x.shape) for c, u in pairs), np.abs(self.duals[0]))
        return 100 * EPS * pulls / (np.abs(self.x).max() or np.inf)

    def _scale(self, factor: float) -> None:
        self.rho, self.proximal_weight = self.rho * factor, self.proximal_weight / factor
        for own in self.parameters:
            own.scale(factor)

    def _adapt(
        self, arguments: Sequence[Array], steps: int, change: float, anchored: float, flatness: float, level: float
    ) -> None:
        """After an easy subproblem, the next may be harder. `anchored` is the anchor's part of `change`."""
        growth = 10.0 if steps <= 4 else 4.0 if steps <= 10 else 1.5
        is_slow = change > 1e-3 * self.change or self.change == np.inf
        common = min(growth, _LARGEST_RHO * flatness / self.rho) if is_slow else 1.0
        for own, argument, dual in zip(self.parameters, arguments, self.duals, strict=False):
            self.is_adapting |= own.adapt(argument, own.term.spread(self.x), dual, common, growth, level)
        travel = anchored / self.proximal_weight
        is_held = anchored > 0.1 * change and travel > 0.04 * self.travel and self.proximal_weight > _SLACKEST
        self.proximal_weight /= growth**2 if is_held else common
        self.is_adapting |= is_held
        self.rho, self.change, self.travel = self.rho * common, change, travel

    def _level(self, z: Array) -> float:
        """The size of the objective."""
        return min(abs(self.split.form.objective(self.x, z)), abs(self.monitor.least_objective)) or np.inf

    def _flatness(self, z: Array, level: float) -> float:
        """Far out on its tail a loss has lost its curvature, and every rho must fall with it."""
        loss = self.split.form.loss
        if self.splits_loss or not loss.has_asymptotes:
            return 1.0
        left = max(loss.curvature(z).diagonal.sum(), level) / self.split.loss.rhos.sum()
        return float(np.clip(1e3 * left, 1e-20, 1))

    def _slopes(self, arguments: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The next duals, and the subproblem's gradient in each argument."""
        count = len(self.terms) - (not self.splits_loss)
        duals = [t.multiplier(a, u, 1.0)[0] for t, a, u in zip(self.terms[:count], arguments, self.duals, strict=False)]
        duals += [] if self.splits_loss else [self.split.form.loss.gradient(arguments[-1])]
        return duals, [
            u if t.ridge is None else u + t.ridge * a for t, a, u in zip(self.terms, arguments, duals, strict=True)
        ]

    def _distance(self, duals: Sequence[Array]) -> float:
        terms = self.terms if self.splits_loss else self.terms[:-1]
        return sum(inner(u - old, (u - old) / t.rhos) for t, u, old in zip(terms, duals, self.duals, strict=False))

    def _weights(self, arguments: Sequence[Array]) -> list[Any]:
        """Each term's Hessian in its argument."""
        loss, terms = self.split.form.loss, self.terms if self.splits_loss else self.terms[:-1]
        weights = [
            plus_diagonal(generalised_jacobian(term, argument, dual), term.ridge, argument.shape)
            for term, argument, dual in zip(terms, arguments, self.duals, strict=False)
        ]
        return weights if self.splits_loss else [*weights, loss.curvature(arguments[-1])]

    def _solver(self, weights: Sequence[Any], anchor: Array) -> Callable[[Array], Array]:
        direct, *coupled, own = weights
        own = None if self.split.form.loss.is_quadratic else own
        return self.system.solver(own, plus_diagonal(direct, anchor, self.x.shape), coupled, is_exact=True)

    def tighten(self, evaluation: Evaluation, certificate: Certificate) -> None:
        """Raise the bound of an evaluation of the last point, if the steps have settled and left its gap open."""
        target = self.monitor.target(evaluation)
        if self.change < 1e-3 * target < 1e-3 * evaluation.error and evaluation.bound > -np.inf:
            other = certificate.evaluate(evaluation.x, evaluation.z, self._balanced_duals())
            evaluation.bound = max(evaluation.bound, other.bound)

    def _balanced_duals(self) -> Duals:
        """The duals after one more Newton step, which x is too coarse to take.

        Rounding x leaves an error in the duals' balance that is eps times rho, or a column's squares.
        Beside a small penalty, that alone can hold the gap open.
        """
        terms = self.terms
        arguments = [term.argument(self.x) for term in terms]
        slopes, weights = self._slopes(arguments)[1], self._weights(arguments)
        solve = self._solver(weights, self.anchor)
        for _ in range(3):
            move = solve(sum((term.adjoint(slope) for term, slope in zip(terms, slopes, strict=True)), 0 * self.x))
            slopes = [s - _times(w, t.linear(move)) for t, s, w in zip(terms, slopes, weights, strict=True)]
        loss = self.split.form.loss
        return Duals(slopes[1:-1], loss.admitted(slopes[-1]))


def _times(weight: Any, change: Array) -> Array:
    if isinstance(weight, Curvature):
        return weight.times(change)
    return (weight @ change.ravel() if sp.issparse(weight) else weight * change.ravel()).reshape(change.shape)
