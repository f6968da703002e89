"""The alternating direction method of multipliers, with Anderson acceleration and an adaptive penalty parameter."""

import numpy as np

from ...arrays import Array, inner, offsets
from ...certificate.gap import Duals
from ...form.form import Form
from ...linalg.anderson import Anderson
from ..monitor import Monitor
from ..split import Split
from ..system import System, plus_diagonal

_RELAXATION = 1.6
_MEMORY = 8


def _prox_work(form: Form) -> float:
    """A smooth loss's prox takes Newton steps, which are dearer where its entries interact."""
    if not form.loss.has("gradient"):
        return 0.0
    is_diagonal = not form.loss.has("curvature") or form.loss.curvature(np.zeros(form.loss.shape)).is_diagonal
    return 3e5 if is_diagonal else 3e6


class Admm:
    """The state is every term's argument plus its scaled dual, in units in which the iteration contracts."""

    predictions = None
    _read: Array | None = None  # the state that `near` and `duals` are of

    def __init__(self, split: Split, system: System, x: Array, duals: Duals, monitor: Monitor) -> None:
        self.split, self.system, self.monitor, self.x = split, system, monitor, x
        form, self.work, self.rho = split.form, 0.0, 1.0
        self.splits_loss = not form.loss.is_quadratic
        self.terms = split.terms(self.splits_loss)
        self.near, self.duals = [term.argument(x) for term in self.terms], split.duals_at(x, duals, self.splits_loss)
        self.starts = offsets([near.size for near in self.near]).tolist()
        self.anderson = Anderson(self.starts[-1], _MEMORY)
        self.pull = np.zeros(x.shape)  # minus the smooth part's gradient at zero
        if not self.splits_loss:
            self.pull -= form.design.transposed_times(form.loss.gradient(form.predictions(self.pull)))
        for term in split.coupled:
            self.pull -= 0.0 if term.ridge is None else term.adjoint(term.ridge * term.offset)
        self.step_work = 40_000 * len(self.terms) + 40 * self.starts[-1] + system.solve_cost
        self.step_work += self.splits_loss * (form.design.entries + _prox_work(form))
        self.steps, self.adapts_at = 0, 10
        self._factorise()

    def _factorise(self) -> None:
        self.rhos = [self.rho * term.rhos for term in self.terms]
        self.roots = [np.sqrt(rhos) for rhos in self.rhos]
        weights = [
            plus_diagonal(np.broadcast_to(rhos, near.shape).ravel(), term.ridge, near.shape)
            for term, rhos, near in zip(self.terms, self.rhos, self.near, strict=True)
        ]
        loss = weights.pop() if self.splits_loss else None
        self.solve = self.system.solver(loss, weights[0], weights[1:])
        parts = zip(self.near, self.duals, self.roots, strict=True)
        self.state = np.concatenate([(near * root + dual / root).ravel() for near, dual, root in parts])
        self.anderson.forget()
        self.before = list(self.near), list(self.duals)

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until = self.work + budget
        while self.monitor.steps_left:
            self._step()
            if self.steps >= self.adapts_at:
                self._adapt()
            if self.work >= until:
                break
        self._read_state()
        return self.near[0], self.split.offered(self.near[0], self.duals)

    def _read_state(self) -> None:
        if self._read is self.state:
            return
        self._read = self.state
        for i, (term, root, rhos) in enumerate(zip(self.terms, self.roots, self.rhos, strict=True)):
            ahead = self.state[self.starts[i] : self.starts[i + 1]].reshape(self.near[i].shape) / root
            self.near[i] = term.prox(ahead, 1 / rhos)
            self.duals[i] = rhos * (ahead - self.near[i])

    def _step(self) -> None:
        self._read_state()
        parts = list(zip(self.terms, self.rhos, self.near, self.duals, strict=True))
        if self.system.kind == "iterative":  # an inexact solve must start from the last x
            form, x = self.split.form, self.x
            right = 0.0 if self.splits_loss else -form.design.transposed_times(form.loss.gradient(form.predictions(x)))
            for term, rhos, near, dual in parts:
                argument = term.argument(x)
                right -= term.adjoint(
                    rhos * (argument - near) + dual + (0 if term.ridge is None else term.ridge * argument)
                )
            self.x = x + self.solve(right)  # type: ignore[arg-type]
        else:
            self.x = self.solve(sum((t.adjoint(s * (near - t.offset) - dual) for t, s, near, dual in parts), self.pull))
        moves = [
            (root * (t.argument(self.x) - near)).ravel()
            for t, root, near in zip(self.terms, self.roots, self.near, strict=True)
        ]
        self.state = self.anderson.next(self.state, _RELAXATION * np.concatenate(moves))
        self.steps, self.work = self.steps + 1, self.work + self.step_work
        self.monitor.iterations += 1

    def _adapt(self) -> None:
        """Balance how far the arguments and the duals have lately travelled."""
        self._read_state()
        self.adapts_at = max(self.steps + 10, int(1.5 * self.steps))
        primal = dual = 0.0
        for i, root in enumerate(self.roots):
            moved, pushed = root * (self.near[i] - self.before[0][i]), (self.duals[i] - self.before[1][i]) / root
            primal, dual = primal + inner(moved, moved), dual + inner(pushed, pushed)
        factor = float(np.clip((dual / primal if primal else np.inf if dual else 1.0) ** 0.35, 0.05, 20))
        self.before = list(self.near), list(self.duals)
        if not 0.5 < factor < 2 and 1e-8 < self.rho * factor < 1e8:
            self.rho *= factor
            self._factorise()
