"""Smoothing proximal gradient (Chen, Lin, Kim, Carbonell and Xing 2012).

A coupled penalty is the maximum of <a, C x> over a set. Subtracting mu / 2 times the squared distance of a from a
centre makes it smooth, and the penalties that have an exact prox stay as they are. By default the centre moves to
the last maximiser, so no bias is left, and mu shrinks while the centres are slow to settle. A given `mu` fixes both.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, inner
from ..certificate.gap import Duals
from ..form.form import Form
from ..kernels.smoothed import smoothed_gradient
from ..options import positive_or_none
from .base import Solver, missing_any_prox, missing_loss_method
from .driver import Engine, drive
from .methods.balls import balls_of, has_balls
from .methods.fista import Fista
from .methods.inexact_fista import curvature_bound
from .monitor import Monitor
from .split import SplitTerm

_MOST_STEPS = 20  # about one centre; a smoothed problem that takes longer is too stiff


class Smoothing(Solver):
    name = "smoothing"
    defaults: ClassVar[dict[str, Any]] = {"mu": None}

    def refusal(self, form: Form) -> str | None:
        return missing_loss_method(form, "gradient") or missing_any_prox(form)

    def method(self, form: Form) -> str:
        return "accelerated proximal gradient on smoothed couplings, with the smoothing recentred as it goes"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        mu = positive_or_none("mu", options["mu"])
        drive(form, x, monitor, lambda engine, x, duals: Smoothed(engine, x, duals, mu), finishes=mu is None)


class _Smooth:
    """One smoothed coupling, reached through its prox."""

    def __init__(self, term: SplitTerm, centre: Array) -> None:
        self.term, self.centre, self.dual = term, centre, centre

    def add_gradient(self, x: Array, rho: float, gradient: Array) -> None:
        """It also sets `dual`, the maximiser at x."""
        term, argument = self.term, self.term.argument(x)
        self.dual = term.multiplier(argument, self.centre, rho)[0]
        gradient += term.adjoint(self.dual if term.ridge is None else self.dual + term.ridge * argument)

    def change(self) -> float:
        """The squared distance from the centre to the maximiser."""
        return inner(shift := self.dual - self.centre, shift / self.term.rhos)

    def maximiser(self) -> Array:
        return self.dual


class _SmoothBalls(_Smooth):
    """The same in one kernel, for graphs, trees' nodes and overlapping groups. Duals are in the order of the balls."""

    def __init__(self, term: SplitTerm, centre: Array) -> None:
        assert term.coupling is not None
        self.order, *balls = balls_of(term.coupling.penalty)
        matrix, self.balls, self.size = term.coupling.matrix[self.order], tuple(balls), len(centre)
        indices = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64)
        self.rows = (*indices, matrix.data, term.coupling.offset[self.order])
        super().__init__(replace(term, rhos=term.rhos[self.order, 0]), centre[self.order, 0])

    def add_gradient(self, x: Array, rho: float, gradient: Array) -> None:
        self.dual, rates = np.empty(len(self.order)), rho * self.term.rhos
        smoothed_gradient(self.rows, self.balls, rates, self.centre, x.ravel(), self.dual, gradient.reshape(-1))  # type: ignore[arg-type]

    def maximiser(self) -> Array:
        dual = np.zeros((self.size, 1))
        dual[self.order, 0] = self.dual
        return dual


class Smoothed(Fista):
    def __init__(self, engine: Engine, x: Array, duals: Duals, mu: float | None) -> None:
        super().__init__(engine.working, engine.monitor)
        self.split, self.is_fixed, self.rho = engine.split, mu is not None, 1.0
        self.terms, centres = self.split.coupled, self.split.duals_at(x, duals, False)[1:]
        if mu is not None:
            self.terms = [replace(term, rhos=_squared_radii(term) / mu) for term in self.terms]
            centres = [0 * centre for centre in centres]
        triples = zip(self.terms, centres, self.form.couplings, strict=True)
        self.parts = [(_SmoothBalls if has_balls(c.penalty) else _Smooth)(t, centre) for t, centre, c in triples]
        self.step_work = sum(20_000 + 4 * coupling.matrix.nnz for coupling in self.form.couplings)
        self.change, self.steps = np.inf, 0
        self._scale_rho(1.0)
        self.begin(x, self.form.loss.gradient(self.form.predictions(x)))

    def _scale_rho(self, factor: float) -> None:
        self.rho *= factor
        weights = [
            self.rho * t.rhos * (not c.is_smooth) + (0.0 if t.ridge is None else t.ridge)
            for t, c in zip(self.terms, self.form.couplings, strict=True)
        ]
        self.extra = curvature_bound(self.terms, weights, self.form.shape)

    def _pull(self, x: Array) -> Array | float:
        gradient = np.zeros(x.shape)
        for part in self.parts:
            part.add_gradient(x, self.rho, gradient)
        return gradient

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until, x = self.work + budget, self.x
        assert x is not None
        while self.monitor.steps_left and self.work < until:
            x, moved = self.step(x)
            self.work, self.steps = self.work + self.step_work, self.steps + 1
            if not self.is_fixed and self.steps % 5 == 0:
                self._recentre(moved)
        self.x = x
        self._pull(x)
        return x, self.split.offered(x, [x, *(part.maximiser() for part in self.parts)])

    def _recentre(self, moved: float) -> None:
        """Once the smoothed problem is solved to within the bias that a new centre would remove."""
        change = sum(part.change() for part in self.parts) / self.rho
        # Stiff smoothing shortens every step, so the gradient is measured by the loss's own curvature.
        unsolved = moved * float(np.mean(self.scales / self.split.squares))
        is_overdue = self.steps >= _MOST_STEPS
        if unsolved > change and not is_overdue:
            return
        is_slow = change > 0.3 * self.change and self.steps <= 10 and self.rho < 1e6
        factor = 1.5 if is_slow else 1 / 1.5 if is_overdue and self.rho > 1e-3 else 1.0
        self.change, self.steps = change, 0
        for part in self.parts:
            part.centre = part.dual
        if factor != 1:
            self._scale_rho(factor)
            self.change = np.inf
            self.rescale()


def _squared_radii(term: SplitTerm) -> Array:
    """Each row's weight, squared: it is part of C, so that the set is a product of unit balls."""
    assert term.coupling is not None
    penalty = term.coupling.penalty
    radii = np.zeros(penalty.shape) if penalty.l1 is None else penalty.l1.copy()
    for layer in penalty.layers:
        radii[:, 0] += layer.forest.path_sums(layer.weights)
    largest = penalty.block_maxima(radii[:, 0])
    return np.where(largest > 0, largest, 1.0)[:, None] ** 2
