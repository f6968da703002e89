"""The prox of the direct penalty together with graphs and overlapping groups, by warm-started dual ascent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...arrays import Array
from ...form.form import Coupling, Form
from ...form.fusion import Fusion
from ...form.grid import Grid
from ...form.order import Order
from ...form.regulariser import Regulariser
from ...kernels.chain import chain_prox
from ...kernels.dual_sweeps import sweep_graph, sweep_groups
from ...kernels.isotonic import pool
from .. import tuning
from .balls import balls_of, has_balls
from .few_rows import FewRows, few_rows
from .pixel_prox import PixelProx

_EDGE_RELAXATION = 1.6
_GROUP_RELAXATION = 1.0


def exact_fusion(
    fusion: Fusion, lanes: Array, step: Array, flows: Array, tolerance: float, is_late: Callable[[], bool] = bool
) -> Array:
    """The prox of an unsigned graph. `lanes` and `flows` have one row a lane, and `flows` receives the dual."""
    graph, places = fusion.graph, fusion.graph.chain_places
    capacities = step[:, None] * np.broadcast_to(fusion.weights, flows.shape[1])
    if places is None:
        scaled = (flows * step[:, None]).ravel()
        x = graph.flow_graph.solve(lanes.ravel(), capacities.ravel(), 1.0, scaled, tolerance, is_late)[0]
        flows[:] = scaled.reshape(flows.shape) / step[:, None]
        return x.reshape(lanes.shape)
    weights = np.zeros(lanes.shape)  # a lane's last link is the seam before the next
    weights[:, :-1][:, places] = capacities
    x = chain_prox(lanes.ravel(), weights.ravel()[:-1], 1.0).reshape(lanes.shape)
    tails, heads = graph.edges.ends
    # The jump holds a flow at its bound in spite of rounding.
    forwards = (np.cumsum(lanes - x, axis=1)[:, :-1] - np.diff(x, axis=1))[:, places]
    flows[:] = np.clip(np.sign(heads - tails) * forwards, -capacities, capacities) / step[:, None]
    return x


class _Edges:
    """`members` are entries of x, and those in one column take one step. `work` is that of one sweep."""

    def __init__(self, fusion: Fusion, dual: Array) -> None:
        self.fusion, graph = fusion, fusion.graph
        self.members, edges = graph.positions, graph.edges
        self.can_be_exact = not graph.is_signed and not graph.joint
        self.is_chain = self.can_be_exact and graph.chain_places is not None and edges.size > tuning.LONGEST_SWEPT_CHAIN
        # With one lane, neighbouring updates overlap only if they share no node.
        self.order = graph.flow_graph.sweep_order if graph.lanes == 1 and not self.is_chain else np.arange(len(edges))
        weights = np.broadcast_to(fusion.weights, len(edges))
        self.edges: tuple[Array, Array, Array, Array] = (
            edges.ends[0][self.order].astype(np.uint32),
            edges.ends[1][self.order].astype(np.uint32),
            edges.signs[self.order],
            weights[self.order],
        )
        self.flows = dual.reshape(len(edges), -1)[self.order]
        self.work = self.flows.size * (3.0 if graph.lanes < 8 else 1.0)

    @property
    def dual(self) -> Array:
        flows = np.empty(self.flows.shape)
        flows[self.order] = self.flows
        return flows.reshape(-1, 1)

    def ascend(self, y: Array, steps: Array, sweeps: int, is_fresh: bool) -> None:
        """Improve the dual, and keep the flat y in step with it. A fresh y has not yet had the dual taken from it."""
        own, step, joint = y[self.members], steps[self.members[0]], self.fusion.graph.joint
        if self.is_chain or (self.can_be_exact and sweeps >= tuning.MOST_SWEEPS):
            if not is_fresh:
                sweep_graph(*self.edges, self.flows, own, -step, np.array([1.0, 0, 0, 0]))
            flows = np.ascontiguousarray(self.dual.reshape(self.flows.shape).T)
            own = exact_fusion(self.fusion, np.ascontiguousarray(own.T), step, flows, 0.0).T
            self.flows[:] = flows.T[self.order]
        else:
            sweep_graph(
                *self.edges, self.flows, own, step, np.array([is_fresh, sweeps, _EDGE_RELAXATION, joint], float)
            )
        y[self.members] = own


class _Groups:
    def __init__(self, coupling: Coupling, dual: Array, screens: bool) -> None:
        self.screens, self.count = screens, coupling.penalty.shape[0]
        self.rows, starts, weights = balls_of(coupling.penalty)
        entries = coupling.matrix.indices[self.rows]
        self.groups = starts, entries.astype(np.uint32), weights
        self.members, self.own, self.work = entries[:, None], dual[self.rows, 0], 2.0 * len(entries)

    @property
    def dual(self) -> Array:
        dual = np.zeros((self.count, 1))
        dual[self.rows, 0] = self.own
        return dual

    def ascend(self, y: Array, steps: Array, sweeps: int, is_fresh: bool) -> None:
        plan = np.array([is_fresh, sweeps, _GROUP_RELAXATION, self.screens], float)
        sweep_groups(*self.groups, self.own, y, float(steps[self.members[0, 0]]), plan)


class _Copy:
    """Any prox, on entries that the direct penalty has too. One call is an exact step in its dual."""

    def __init__(self, coupling: Coupling, dual: Array) -> None:
        self.penalty, self.dual, self.members = coupling.penalty, dual, coupling.matrix.indices[:, None]
        self.work = 10_000 + 10.0 * len(dual)

    def ascend(self, y: Array, steps: Array, sweeps: int, is_fresh: bool) -> None:
        step = float(steps[self.members[0, 0]])
        ahead = y[self.members] + (0.0 if is_fresh else step * self.dual)
        if sweeps:
            self.dual = (ahead - self.penalty.prox(ahead, step)) / step
        y[self.members] = ahead - step * self.dual


class _Chains:
    """An order. Pooling is an exact step in its dual, at any steps."""

    def __init__(self, order: Order, dual: Array) -> None:
        self.order, self.members, self.work = order, np.zeros((0, 1), np.int64), 3.0 * len(dual)
        self.pull = order.adjoint(dual)[order.entries, 0]
        self.pools = np.empty((len(self.pull) + 1, 3))

    @property
    def dual(self) -> Array:
        totals = np.cumsum(self.pull)
        totals -= np.repeat(np.r_[0.0, totals[self.order.ends[:-1] - 1]], np.diff(self.order.ends, prepend=0))
        return np.minimum(-totals[self.order.links, None], 0.0)

    def ascend(self, y: Array, steps: Array, sweeps: int, is_fresh: bool) -> None:
        entries = self.order.entries
        ahead = y[entries] + (0.0 if is_fresh else steps[entries] * self.pull)
        if not sweeps:
            y[entries] = ahead - steps[entries] * self.pull
            return
        pool(ahead, 1 / steps[entries], self.order.ends, pooled := np.empty(len(ahead)), self.pools)
        y[entries], self.pull = pooled, (ahead - pooled) / steps[entries]


class _Pixels:
    """A grid. Alone, it takes in the direct penalty, and `solve` steps until its error is within what is `allowed`."""

    def __init__(self, grid: Grid, penalty: Regulariser, dual: Array) -> None:
        self.grid, self.prox, self.members = grid, PixelProx(grid, penalty, dual), grid.positions[:, None]
        self.allowed, self.count, self.work, self.first = np.inf, 4.0, 4.0 * len(dual), dual
        self.pull = grid.stencil.adjoint(dual)

    @property
    def dual(self) -> Array:
        return self.first if self.prox.is_new else self.prox.dual

    def ascend(self, y: Array, steps: Array, sweeps: int, is_fresh: bool) -> None:
        entries, step = self.grid.entries, float(steps[self.members[0, 0]])
        ahead = y[entries] + (0.0 if is_fresh else step * self.pull)
        if sweeps:
            self.prox.pose(ahead, step)
            if self.prox.is_single:
                self.prox.widen()
            self.prox.advance(np.full(2 * sweeps, min(0.3, 2 / sweeps)))
            self.pull = self.grid.stencil.adjoint(self.prox.dual)
        y[entries] = ahead - step * self.pull

    def solve(self, v: Array, step: float, most: int) -> Array:
        prox, allowed, taken = self.prox, tuning.PIXEL_ERROR * self.allowed * step, 0
        prox.pose(v[self.grid.entries], step)
        if prox.is_single and allowed < prox.noise * step:
            prox.widen()
        while True:
            count = int(max(self.count if not taken else taken / 2, 3))
            gap, taken = (
                prox.advance(np.full(count, tuning.PIXEL_TAU / max(self.count, taken + count)))[1],
                taken + count,
            )
            if gap <= allowed or taken >= min(2 * self.count, most):
                break
        self.count = taken * (0.8 if gap < 0.7 * allowed else 1.0) if taken > 3 else 3.0
        self.work = taken * len(self.grid.offset) / (3 if prox.is_single else 1)
        return prox.answer


def is_copy(coupling: Coupling) -> bool:
    """Whether it is a penalty known by its prox, on some entries of x as they are."""
    if not coupling.opaque or coupling.is_operator or coupling.offset.any():
        return False
    matrix = coupling.matrix
    picks = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    return bool(picks and len(np.unique(matrix.indices)) == matrix.nnz)


def has_sweeps(coupling: Coupling) -> bool:
    """Whether it is a graph, a grid, an order, or 2-norms of disjoint groups of copied entries."""
    if isinstance(coupling, Fusion | Grid | Order):
        return True
    if not coupling.has_matrix or coupling.has_sets:
        return False
    penalty, matrix = coupling.penalty, coupling.matrix
    if not has_balls(penalty) or coupling.offset.any() or (np.diff(matrix.indptr) != 1).any():
        return False
    owner = penalty.layers[0].forest.owner if penalty.layers else np.full(penalty.shape[0], -1)
    pairs = np.sort((owner * matrix.shape[1] + matrix.indices)[owner >= 0])
    return bool((matrix.data == 1).all() and np.diff(pairs).all())


def order_of_proxes(form: Form) -> str:
    """How the direct prox composes with the one coupling's: "after", "before" or "with" it, or "among" them."""
    outside, penalty = few_rows(form), form.penalty
    rough = [coupling for i, coupling in enumerate(form.couplings) if not (coupling.is_smooth or i in outside)]
    if len(rough) != 1 or is_copy(rough[0]) or isinstance(rough[0], Order):
        return "among" if rough else "after"
    if isinstance(rough[0], Grid):
        return "with" if penalty.uniform_terms(rough[0].entries) else "among"
    if isinstance(rough[0], Fusion):
        return "after" if rough[0].precedes(penalty) else "among"
    # A sum of 2-norms only shrinks entries, which changes no subgradient of a magnitude or of a bound at zero.
    return "before" if penalty.bounds_are_signs and penalty.is_entrywise else "among"


class CoupledProx:
    """Inexact, but each call goes on from the last one's duals. Without a composition it is Dykstra's method."""

    def __init__(self, form: Form, duals: Sequence[Array]) -> None:
        self.penalty, self.order, self.sweeps = form.penalty, order_of_proxes(form), 8
        self.outside = few_rows(form)
        self.parts = {
            i: self._part(c, dual)
            for i, (c, dual) in enumerate(zip(form.couplings, duals, strict=True))
            if not (c.is_smooth or i in self.outside)
        }
        chosen = [form.couplings[i] for i in self.outside]
        self.rows = FewRows(form, chosen, [duals[i] for i in self.outside]) if chosen else None
        self.pixels = next(iter(self.parts.values())) if self.order == "with" else None
        self.share = np.zeros(form.shape)  # the direct penalty's dual

    def _part(self, coupling: Coupling, dual: Array) -> Any:
        if isinstance(coupling, Grid):
            return _Pixels(coupling, self.penalty if self.order == "with" else Regulariser(self.penalty.shape), dual)
        if isinstance(coupling, Order):
            return _Chains(coupling, dual)
        if isinstance(coupling, Fusion):
            return _Edges(coupling, dual)
        return _Copy(coupling, dual) if is_copy(coupling) else _Groups(coupling, dual, self.order == "before")

    @property
    def duals(self) -> dict[int, Array]:
        """By the coupling's number."""
        outside = zip(self.outside, self.rows.duals if self.rows else (), strict=True)
        return {i: part.dual for i, part in self.parts.items()} | dict(outside)

    @property
    def work(self) -> float:
        return self.rows.rounds * (self._inner_work + self.rows.work) if self.rows else self._inner_work

    @property
    def _inner_work(self) -> float:
        if self.pixels:
            return self.pixels.work
        rounds = self.sweeps // 3 if self.order == "among" else 1
        return sum(self.sweeps * part.work + 30_000 * rounds for part in self.parts.values())

    @property
    def exact_work(self) -> float:
        return tuning.MOST_SWEEPS * sum(part.work for part in self.parts.values())

    def sharpen(self) -> None:
        self.sweeps = min(2 * self.sweeps, tuning.MOST_SWEEPS)

    @contextmanager
    def exactly(self) -> Iterator[None]:
        """For a while, as exact as it can be."""
        usual, self.sweeps = self.sweeps, tuning.MOST_SWEEPS
        yield
        self.sweeps = usual

    def __call__(self, V: Array, steps: Array) -> Array:
        steps = np.broadcast_to(steps, (len(V), 1))
        return self.rows.around(self._inner, V, steps) if self.rows else self._inner(V, steps)

    def _inner(self, V: Array, steps: Array) -> Array:
        if pixels := self.pixels:
            x = pixels.solve(V.ravel(), float(steps[pixels.members[0, 0] // V.shape[1], 0]), self.sweeps)
            if pixels.grid.is_all_of_x:
                return x.reshape(V.shape)
            y = self.penalty.prox(V, steps)
            y.reshape(-1)[pixels.grid.entries] = x
            return y
        flat_steps = np.broadcast_to(steps, V.shape).flatten()
        if self.order != "among":
            y = self.penalty.prox(V, steps) if self.order == "before" else V
            for part in self.parts.values():
                part.ascend(y.reshape(-1), flat_steps, self.sweeps, True)
            return y if self.order == "before" else self.penalty.prox(y, steps)
        y = V - steps * self.share
        for part in self.parts.values():
            part.ascend(y.reshape(-1), flat_steps, 0, True)
        for _ in range(min(self.sweeps // 3, 20)):
            for part in self.parts.values():
                part.ascend(y.reshape(-1), flat_steps, max(3, self.sweeps // 20), False)
            ahead = y + steps * self.share
            y = self.penalty.prox(ahead, steps)
            self.share = (ahead - y) / steps
        return y
