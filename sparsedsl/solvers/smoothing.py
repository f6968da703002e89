"""Smoothing proximal gradient (Chen, Lin, Kim, Carbonell and Xing 2012).

A coupled penalty is the maximum of <a, C x> over a set. Subtracting mu / 2 times the squared distance of a from a
centre makes it smooth, and the penalties that have an exact prox stay as they are. By default the centre moves to
the last maximiser and mu shrinks as the gap stops falling, so no bias is left. A given `mu` keeps both fixed.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from ..errors import ModelError
from ..storage.reading import as_number
from .accelerated import Accelerated
from .base import Solver, missing_any_prox, missing_loss_method
from .certificate import Duals
from .coupled_gradient import curvature_bound
from .coupled_rounds import Engine, solve_coupled
from .monitor import Monitor
from .split import Term


class Smoothing(Solver):
    name = "smoothing"
    defaults: ClassVar[dict[str, Any]] = {"mu": None}

    def refusal(self, form: Form) -> str | None:
        return missing_loss_method(form, "gradient") or missing_any_prox(form)

    def method(self, form: Form) -> str:
        return "accelerated proximal gradient on smoothed couplings, with the smoothing recentred as it goes"

    def run(self, form: Form, x: Array, monitor: Monitor, **options: Any) -> None:
        mu = as_number(options["mu"])
        if options["mu"] is not None and not (mu is not None and 0 < mu < np.inf):
            raise ModelError(f"mu must be a positive number, or None to let it adapt, not {options['mu']!r}.")
        solve_coupled(form, x, monitor, lambda engine, x, duals: Smoothed(engine, x, duals, mu), finishes=mu is None)


class Smoothed(Accelerated):
    def __init__(self, engine: Engine, x: Array, duals: Duals, mu: float | None) -> None:
        super().__init__(engine.working, engine.monitor)
        self.split, self.is_fixed, self.rho = engine.split, mu is not None, 1.0
        self.terms, self.centres = self.split.coupled, self.split.duals_at(x, duals, False)[1:]
        if mu is not None:
            self.terms = [replace(term, stiffness=_squared_radii(term) / mu) for term in self.terms]
            self.centres = [0 * centre for centre in self.centres]
        self.step_work = sum(60_000 + 8 * coupling.matrix.nnz for coupling in self.form.couplings)
        self.change, self.steps, self.first = np.inf, 0, np.inf
        self._stiffen(1.0)
        self.begin(x, self.form.loss.gradient(self.form.predictions(x)))

    def _stiffen(self, factor: float) -> None:
        self.rho *= factor
        weights = [
            self.rho * t.stiffness * (not c.is_smooth) + (0.0 if t.ridge is None else t.ridge)
            for t, c in zip(self.terms, self.form.couplings, strict=True)
        ]
        self.extra = curvature_bound(self.terms, weights, self.form.shape)

    def _maximisers(self, x: Array) -> list[Array]:
        return [
            t.multiplier(t.argument(x), centre, self.rho)[0] for t, centre in zip(self.terms, self.centres, strict=True)
        ]

    def _pull(self, x: Array) -> Array | float:
        duals = self.split.offered(x, [x, *self._maximisers(x)]).couplings
        return sum(term.pulled(dual) for term, dual in zip(self.terms, duals, strict=True))

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until, x = self.work + budget, self.x
        assert x is not None
        while self.monitor.steps_left and self.work < until:
            x, moved = self.step(x)
            self.work, self.steps = self.work + self.step_work, self.steps + 1
            if not self.is_fixed and self.steps % 5 == 0:
                self._recentre(x, moved)
        self.x = x
        return x, self.split.offered(x, [x, *self._maximisers(x)])

    def _recentre(self, x: Array, moved: float) -> None:
        """Once the smoothed problem is solved to within the bias that a new centre would remove."""
        centres = self._maximisers(x)
        triples = zip(self.terms, centres, self.centres, strict=True)
        change = sum(float(np.sum((new - old) ** 2 / term.stiffness)) for term, new, old in triples) / self.rho
        if moved / self.stiffness > 0.1 * change:
            return
        is_slow = change > 0.3 * self.change and self.steps <= 10 and self.rho < 1e6
        self.centres, self.change, self.steps = centres, change, 0
        if is_slow:
            self._stiffen(1.5)
            self.change = np.inf
            self.rescale()


def _squared_radii(term: Term) -> Array:
    """Each row's weight, squared: it is part of C, so that the set is a product of unit balls."""
    assert term.coupling is not None
    penalty = term.coupling.penalty
    radii = np.zeros(penalty.shape) if penalty.l1 is None else penalty.l1.copy()
    for layer in penalty.layers:
        radii[:, 0] += layer.forest.path_sums(layer.weights)
    largest = np.zeros(len(radii))
    np.maximum.at(largest, penalty.block_of, radii[:, 0])
    return np.where(largest > 0, largest, 1.0)[penalty.block_of, None] ** 2
