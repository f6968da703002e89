"""FISTA as the driver runs it: with couplings in its prox, and with Newton steps on the face that it finds."""

from collections.abc import Sequence

import numpy as np

from ...arrays import Array
from ...certificate.gap import Duals, Evaluation, ridge_duals
from ...kernels.forests import connect
from ..driver import Engine
from ..refiners.face_newton import face_cost, has_face_step, step_on_face
from ..split import SplitTerm
from .coupled_prox import CoupledProx
from .fista import Fista

_LEAST_STRETCH = 20  # steps, over which progress is judged


def curvature_bound(terms: Sequence[SplitTerm], weights: Sequence[Array], shape: tuple[int, int]) -> Array:
    """For each row of x, a bound on the sum of M' diag(weight) M, by Gershgorin's discs."""
    total = np.zeros(shape[0] * shape[1])
    for term, weight in zip(terms, weights, strict=True):
        assert term.coupling is not None
        sizes = abs(term.coupling.matrix)
        total += sizes.T @ (weight[:, 0] * sizes.sum(axis=1))
    return total.reshape(shape).max(axis=1)


class InexactFista(Fista):
    """Graphs and overlapping groups join the prox, and quadratic couplings join the gradient."""

    rho = 1.0

    def __init__(self, engine: Engine, x: Array, duals: Duals, accelerate: bool) -> None:
        super().__init__(engine.working, engine.monitor, accelerate)
        form, self.engine = self.form, engine
        self.prox = self.coupled = CoupledProx(form, duals.couplings)
        has_squares = any(coupling.is_smooth or coupling.has_matrix for coupling in form.couplings)
        self.squares = [term for term in engine.split.coupled if term.ridge is not None] if has_squares else []
        self.extra = curvature_bound(self.squares, [term.ridge for term in self.squares], form.shape)  # type: ignore[misc]
        self.blocks = form.penalty.block_of.copy()
        for part in (part for part in self.coupled.parts.values() if len(part.members)):
            rows = (part.members // form.shape[1]).astype(np.int64)
            joint = getattr(part, "fusion", None) is not None and part.fusion.graph.joint
            connect(self.blocks, rows.ravel(), np.broadcast_to(rows[0, 0] if joint else rows[0], rows.shape).flatten())
        self.begin(x, form.loss.gradient(form.predictions(x)))
        self.has_face = accelerate and has_face_step(engine.working) and bool(self.coupled.parts or not form.couplings)
        self.least, self.judged_at = np.inf, 0
        self.tried_at, self.tried_with, self.backoff = -np.inf if engine.is_warm else 0.0, np.inf, 0.5

    def _pull(self, x: Array) -> Array | float:
        return sum(term.adjoint(term.ridge * term.argument(x)) for term in self.squares)

    def advance(self, budget: float) -> tuple[Array, Duals]:
        x = self._jump(self.engine.latest) if self.has_face else None
        self.x = x = self._steps(budget) if x is None else x
        found = self.coupled.duals
        return x, Duals([found.get(i, dual) for i, dual in enumerate(ridge_duals(self.form, x))])

    def _steps(self, budget: float) -> Array:
        until, x, moved = self.work + budget, self.x, np.inf
        assert x is not None
        latest, enough = self.engine.latest, None
        # The gap falls about as the gradient mapping does, which says when a check is likely to pass.
        reduction = min(0.2 * self.monitor.target(latest) / latest.error, 0.03) if latest.error > 0 else 0.0
        while self.monitor.steps_left and self.work < until:
            x, moved = self.step(x)
            self.work += self.coupled.work
            if self.coupled.pixels:
                self.coupled.pixels.allowed = moved / self.lipschitz
            if not moved > (enough := reduction**2 * moved if enough is None else enough):
                break
        if self.monitor.iterations < self.judged_at + _LEAST_STRETCH * self.engine.is_lean:
            return x
        self.judged_at = self.monitor.iterations
        if not moved < 0.3 * self.least:  # most likely the prox's error is what holds the steps up
            self.coupled.sharpen()
        self.least = min(self.least, moved)
        return x

    def _jump(self, latest: Evaluation) -> Array | None:
        """A Newton step on the face and one with an exact prox, once the other steps have cost as much."""
        if self.work == self.tried_at or not self.monitor.steps_left:
            return None
        form, start = self.form, self.engine.part(latest)
        cost = face_cost(self.working, start) + self.coupled.exact_work
        if cost == np.inf or self.work - self.tried_at < self.backoff * cost:
            return None
        x = step_on_face(self.working, start, latest.z)
        self.tried_at = self.work
        self.backoff *= 2 if x is None or latest.error > 0.5 * self.tried_with else 1
        self.tried_with = latest.error
        if x is None:
            return None
        self.begin(x, form.loss.gradient(form.predictions(x)))
        with self.coupled.exactly():
            x = self.step(x)[0]
        self.tried_at = self.work
        return x
