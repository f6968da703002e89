"""The primal-dual hybrid gradient method, reflected and anchored as Halpern's, with restarts (Lu and Yang 2024).

It needs only products with the design and the couplings, and each term's prox. The ratio rho of the dual steps to the
primal ones is set at each restart from how far both have moved (Applegate and others 2021).
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Duals
from ...form.regulariser import block_means
from ...storage.device import DeviceColumns
from ...storage.tensors import to_host
from ..monitor import Monitor
from ..split import Split, SplitTerm
from .device_loss import on_device

_POWER_STEPS = 12
_SUFFICIENT, _NECESSARY, _LONGEST = 0.2, 0.5, 0.3  # shares of the first residual, and of all the steps


class Pdhg:
    """The state is x, and then the dual of each coupling, each ridge and the loss. The last may lie on X's device."""

    predictions = None

    def __init__(self, split: Split, x: Array, duals: Duals, monitor: Monitor) -> None:
        self.split, self.monitor, form = split, monitor, split.form
        own = split.duals_at(x, duals, True)
        squared = [term for term in (split.direct, *split.coupled) if term.ridge is not None]
        self.terms = [*split.coupled, *map(_ridge_of, squared), *[split.loss] * bool(form.loss.shape[0])]
        self.state = [x, *own[1:-1], *(t.ridge * t.argument(x) for t in squared), *own[-1:] * bool(form.loss.shape[0])]
        self.scales = block_means(split.evened, form.penalty.block_of)[:, None]
        self.step_work = (
            40_000 * len(self.terms) + form.design.entries * form.shape[1] + 15 * sum(s.size for s in self.state)
        )
        self.work, self.rho, self.steps, self.near = 0.0, 1.0, 0, self.state
        self.inners, design = [inner] * len(self.terms), form.design
        self.current = design.matrix.current if isinstance(design, DeviceColumns) else nullcontext
        with self.current():
            if isinstance(design, DeviceColumns) and (there := on_device(split.loss, design, form)):
                self.terms[-1], self.state[-1], self.inners[-1] = there, design.matrix.sent(own[-1]), design.inner
            self.norm = 1.1 * self._squared_norm() or 1.0
            self._restart()

    def _adjoint(self, duals: list[Array]) -> Array:
        return sum(
            (term.adjoint(dual) for term, dual in zip(self.terms, duals, strict=True)), np.zeros(self.split.form.shape)
        )

    def _squared_norm(self) -> float:
        """Of the maps, between the metrics of the steps. Where it is too low, a step shows so."""
        x, length = np.random.default_rng(0).standard_normal(self.split.form.shape) / np.sqrt(self.scales), 0.0
        for _ in range(_POWER_STEPS):
            x = self._adjoint([term.rhos * term.linear(x) for term in self.terms]) / self.scales
            if not (length := np.sqrt(inner(x, self.scales * x))) > 0 or self.monitor.is_late():
                break
            x /= length
        return float(length)

    def _restart(self) -> None:
        self.state = self.anchor = self.near
        self.pull = self.anchor_pull = self._adjoint(self.state[1:])
        self.since, self.first, self.last = 0, np.inf, np.inf

    def advance(self, budget: float) -> tuple[Array, Duals]:
        until = self.work + budget
        with self.current():
            while self.monitor.steps_left and self.work < until:
                self._step()
        duals = self.near[: 1 + len(self.split.coupled)]
        if self.split.form.loss.shape[0]:
            duals.append(last if isinstance(last := self.near[-1], np.ndarray) else to_host(last))
        return self.near[0], self.split.offered(self.near[0], duals)

    def _step(self) -> None:
        (x, *duals), steps = self.state, 1 / (self.rho * self.norm * self.scales)
        new = self.split.direct.prox(x - steps * self.pull, steps)
        ahead = 2 * new - x
        self.near = [
            new,
            *(t.multiplier(t.argument(ahead), u, self.rho)[0] for t, u in zip(self.terms, duals, strict=True)),
        ]
        pull, moves = (
            self._adjoint(self.near[1:]),
            [near - own for near, own in zip(self.near, self.state, strict=True)],
        )
        self.steps, self.since, self.work = self.steps + 1, self.since + 1, self.work + self.step_work
        self.monitor.iterations += 1
        primal, dual = self._lengths(moves)
        residual = self.rho * primal + dual / self.rho - 2 * inner(moves[0], pull - self.pull)
        if residual < -1e-6 * (self.rho * primal + dual / self.rho) or residual > 4 * self.first:
            self.norm *= 1.2 if residual < 0 or residual > 1e-20 * inner(new, self.scales * new) else 1.0
            self._restart()
            return
        self.first = residual if self.since == 1 else self.first
        has_gained = residual <= (_NECESSARY if residual > self.last else _SUFFICIENT) ** 2 * self.first
        if has_gained or self.since >= max(_LONGEST * self.steps, 8):
            primal, dual = self._lengths([near - own for near, own in zip(self.near, self.anchor, strict=True)])
            if primal > 0 and dual > 0:
                self.rho = float(np.clip(np.sqrt(self.rho * np.sqrt(dual / primal)), self.rho / 10, self.rho * 10))
            self._restart()
            return
        share, self.last = 1 / (self.since + 1), residual
        triples = zip(self.near, moves, self.anchor, strict=True)
        self.state = [_mixed(move, near, anchor, share) for near, move, anchor in triples]
        self.pull = _mixed(pull - self.pull, pull, self.anchor_pull, share)

    def _lengths(self, moves: list[Array]) -> tuple[float, float]:
        """Squared, of x's move and of the duals', at a rho of 1."""
        triples = zip(self.inners, self.terms, moves[1:], strict=True)
        dual = sum(own(move, move / term.rhos) for own, term, move in triples)
        return self.norm * inner(moves[0], self.scales * moves[0]), dual


def _mixed(move: Array, near: Array, anchor: Array, share: float) -> Array:
    """The reflected point, drawn towards the anchor. The move is overwritten."""
    move += near
    move -= anchor
    move *= 1 - share
    move += anchor
    return move


def _ridge_of(term: SplitTerm) -> SplitTerm:
    ridge = term.ridge
    assert ridge is not None
    rhos = np.maximum(ridge.max(axis=1, keepdims=True), 1e-12 * ridge.max())
    return replace(term, prox=lambda v, steps: v / (1 + steps * ridge), rhos=rhos)
