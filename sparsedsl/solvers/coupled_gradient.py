"""Accelerated proximal gradient on a form with couplings."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..kernels.forests import connect
from .accelerated import Accelerated
from .certificate import Duals, ridge_duals
from .coupled_prox import CoupledProx
from .coupled_rounds import Engine
from .split import Term


def curvature_bound(terms: Sequence[Term], weights: Sequence[Array], shape: tuple[int, int]) -> Array:
    """For each row of x, a bound on the sum of M' diag(weight) M, by Gershgorin's discs."""
    total = np.zeros(shape[0] * shape[1])
    for term, weight in zip(terms, weights, strict=True):
        assert term.coupling is not None
        sizes = abs(term.coupling.matrix)
        total += sizes.T @ (weight[:, 0] * sizes.sum(axis=1))
    return total.reshape(shape).max(axis=1)


class InexactGradient(Accelerated):
    """Graphs and overlapping groups join the prox, and quadratic couplings join the gradient."""

    rho = 1.0

    def __init__(self, engine: Engine, x: Array, duals: Duals, accelerate: bool) -> None:
        super().__init__(engine.working, engine.monitor, accelerate)
        form, self.engine = self.form, engine
        self.prox = self.coupled = CoupledProx(form, duals.couplings)
        self.squares = [term for term in engine.split.coupled if term.ridge is not None]
        self.extra = curvature_bound(self.squares, [term.ridge for term in self.squares], form.shape)  # type: ignore[misc]
        self.blocks = form.penalty.block_of.copy()
        for part in self.coupled.parts.values():
            rows = (part.members // form.shape[1]).astype(np.int64)
            joint = getattr(part, "fusion", None) is not None and part.fusion.graph.joint  # type: ignore[union-attr]
            connect(self.blocks, rows.ravel(), np.broadcast_to(rows[0, 0] if joint else rows[0], rows.shape).flatten())
        self.begin(x, form.loss.gradient(form.predictions(x)))
        self.least = np.inf

    def _pull(self, x: Array) -> Array | float:
        return sum(term.pulled(term.ridge * term.argument(x)) for term in self.squares)

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until, x, moved = self.work + budget, self.x, np.inf
        assert x is not None
        while self.monitor.steps_left and self.work < until:
            x, moved = self.step(x)
            self.work += self.coupled.work
        if not moved < 0.3 * self.least:  # most likely the prox's error is what holds the steps up
            self.coupled.sharpen()
        self.x, self.least = x, min(self.least, moved)
        parts = self.coupled.parts
        return x, Duals([parts[i].dual if i in parts else dual for i, dual in enumerate(ridge_duals(self.form, x))])
