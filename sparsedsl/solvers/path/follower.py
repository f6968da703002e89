"""A path in batches: choose a working set for the next few points, solve them on it, and check them in one pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...kernels import blas, lanes
from ...kernels.path import space as at
from ...kernels.path.grouped import Blocks
from ...kernels.path.loop import follow
from ...kernels.path.losses import Diagonal
from ...kernels.path.multipliers import AIM, LARGEST_RHO, MULTIPLIERS, RHO
from ...kernels.path.space import HISTORY
from ...kernels.threads import serial_blas
from .. import tuning
from ..working_set.screening import has_tall_blocks, least_held
from ..working_set.shortlist import has_costly_passes
from .answers import Answers, Stretch
from .constraints import Constraints
from .dual_newton import DualNewton, may_have_dual_steps
from .free_rows import free_rows
from .held import Held
from .strong_rules import StrongRules
from .terms import NumPyLoss, explained, has_known_conjugate, padded


class Follower:
    """`is_full` says that the support has outgrown the columns that may be held."""

    def __init__(self, stretch: Stretch, loss: Any) -> None:
        blas.link()
        form, multiples, levels, (tol, atol) = stretch.form, stretch.multiples, stretch.levels, stretch.tolerances
        self.stretch, self.form, self.loss, self.multiples, self.tol = stretch, form, loss, multiples, tol
        self.is_full = False
        self.shares = _extrapolating_shares(levels)
        design, penalty, k = form.design, form.penalty, form.shape[1]
        self.state = state = np.zeros(1, at.STATE)[0]
        self.holds_all = _holds_all(form)
        self.widest = _widest_batch(form, len(levels), self.holds_all)
        self.constraints = constraints = Constraints.of(form).scaled(form)
        limits, extra = constraints.limits(form, HISTORY + self.widest), len(constraints.matrix)
        weights, self.loss = _row_weights(form, loss), padded(loss, k, extra)
        is_shared = k == 1 or (form.loss.is_quadratic and form.loss.curvature(np.zeros(form.loss.shape)).is_shared)
        if k > 1 and extra:  # outputs share a Hessian only while their constraints aim alike, with one rho
            limits[LARGEST_RHO], is_shared = (
                limits[RHO if is_shared else LARGEST_RHO],
                is_shared and not np.isnan(limits[AIM]).any(),
            )
        state["samples"], state["outputs"], state["width"] = design.shape[0] + extra, k, 1 if is_shared else k
        self.free_rows = free_rows(form, weights, state["width"])
        self.free, redundant, _ = self.free_rows
        self.is_proven = not isinstance(loss, NumPyLoss) and has_known_conjugate(
            penalty, np.concatenate([self.free, redundant])
        )
        self.strictness = 1.0 if self.is_proven else tuning.UNPROVEN_STRICTNESS
        is_plain = is_shared and isinstance(loss.coupling, Diagonal)
        stride = lanes.padded(int(state["samples"]))
        settings = {
            "free": len(self.free),
            "known": len(self.free),
            "constraints": extra,
            "feasibility": stretch.feasibility,
            "is_quadratic": form.loss.is_quadratic,
            "is_proven": self.is_proven,
            "tol": tol * self.strictness,
            "atol": atol * self.strictness,
            "offset_size": 0.0 if form.offset is None else np.abs(form.offset).max(),
            "most_entries": tuning.MOST_HESSIAN_ENTRIES,
            "has_sparse_gram": design.is_sparse and is_plain,
            "asks_for_loss": isinstance(loss, NumPyLoss),
            "is_exact": design.is_sparse,
            "implicit_room": (k + (not isinstance(loss.coupling, Diagonal))) * stride,
            "stride": stride,
            "product_share": 1.0 if design.is_sparse else tuning.MATRIX_PRODUCT_SHARE,
            "step_work": tuning.STEP_WORK,
            "nearly": tuning.NEARLY_KNOWN,
            "horizon": tuning.HESSIAN_LIFE,
            "patience": tuning.LOOP_PATIENCE,
            "least_rough_pivot": tuning.LEAST_ROUGH_PIVOT,
            "sweeps": 5,
            "damping": 0.01,
            "caution": 1.0,
            "jitter": 1e-13,
            "least_jitter": 1e-13,
            "first_reduction": 0.05,
        }
        for name, value in settings.items():
            state[name] = value
        self.held = Held(form, weights, state, self.widest, constraints.matrix, limits)
        for row in (at.LOWER, at.UPPER, at.ALWAYS) if len(redundant) else ():
            self.held.entries[row - at.L1, redundant] = 0.0
        has_dual = isinstance(loss.coupling, Diagonal) and not extra and may_have_dual_steps(form, state)
        self.dual = DualNewton(self.held) if has_dual else None
        self.reports = np.zeros(HISTORY + self.widest, at.REPORT)
        self.rules = StrongRules(self.held, multiples, constraints.matrix)

    def batches(self, x: Array) -> Iterator[Answers]:
        """They end early once it is full."""
        held, reports, first = self.held, self.reports, 0
        x = self.free_rows.gathered(x)
        wanted = held.entries[at.ALWAYS - at.L1].any(axis=1) | x.any(axis=1) | self.holds_all
        needed = self.constraints.needed(held.space.limits, x) if self.state["constraints"] else np.zeros(0, int)
        wanted[needed] = True
        wanted[0] |= not wanted.any()
        wanted = self.rules.closed(wanted)
        wanted[self.free] = False
        if not self.form.design.can_hold(len(self.free) + int(wanted.sum())):
            return
        held.append(np.concatenate([self.free, np.flatnonzero(wanted)]))
        held.table[at.ALWAYS, 0], held.table[at.ANSWERS + 2 * HISTORY - 2, : len(held.rows)] = 1.0, held.restrict(x)
        if len(held.rows) < self.form.shape[0]:
            self.rules.begin(x)
        reports["loss"][HISTORY - 1], self.state["trusts_start"] = np.inf, self.stretch.trusts_start
        while first < len(self.multiples) and not self.is_full:
            count = self.rules.next_batch(first, self.widest if first or not len(needed) else 1)
            if not count:
                return
            batch = reports[HISTORY : HISTORY + count]
            batch["status"], batch["iterations"], batch["own"] = at.OPEN, 0, 0.0
            batch["most_steps"] = self.stretch.most_steps
            for names, values in (
                (("l1", "groups", "ridge"), self.multiples),
                (("latest", "earlier", "earliest"), self.shares),
            ):
                for name, column in zip(names, values[first : first + count].T, strict=True):
                    batch[name] = column
            self.first, self.state["left"] = first, HISTORY + len(self.multiples) - first
            gaps = self._solve(batch)
            answers = held.table[at.ANSWERS + 2 * HISTORY : at.ANSWERS + 2 * (HISTORY + count) : 2, : len(held.rows)]
            used: Any = answers.any(axis=(0, 2))
            used[: max(len(self.free), 1)] = True
            rows = held.rows[used]
            rows, x = self.free_rows.spread(rows, held.uncentred(rows, answers[:, used]), self.form.intercept)
            fields = "objective", "rounding", "iterations", "violation"
            objectives, roundings, iterations, violations = (batch[name].copy() for name in fields)
            is_solved = (batch["status"] == at.SOLVED) & (gaps <= self.tol * np.abs(objectives) + self.state["atol"])
            multipliers = held.space.limits[MULTIPLIERS + HISTORY :][:count]
            duals = multipliers[:, self.constraints.places] * self.constraints.factors
            found = objectives, gaps, roundings, iterations, is_solved, violations, duals
            yield Answers(first, self.form.shape[0], rows, x, *found)
            first, self.state["trusts_start"] = first + count, False
            self._advance(count)

    def current(self) -> Array:
        """During a pause, the best x of the present point."""
        held, x = self.held, np.zeros(self.form.shape)
        rows = held.rows[held.space.rows]
        x[rows] = held.uncentred(rows, held.table[at.POINT, None, : len(rows)].copy())[0]
        return x

    def predictions(self) -> Array:
        """Of the point last evaluated, which on a path of one point is `current`, or its answer."""
        (n, k), offset = self.form.loss.shape, self.form.offset
        z = self.held.space.samples[at.PREDICTION].reshape(k, -1).T[:n]
        return z.copy() if offset is None else z + offset

    @property
    def iterations(self) -> int:
        """Of the batch's first point."""
        return int(self.reports["iterations"][HISTORY])

    def _advance(self, count: int) -> None:
        """The batch's last points become the history."""
        table = self.held.table[at.ANSWERS : self.state["local"], : len(self.held.rows)]
        table[: 2 * HISTORY], self.reports[:HISTORY] = (
            table[2 * count : 2 * (count + HISTORY)],
            self.reports[count : count + HISTORY],
        )
        multipliers = self.held.space.limits[MULTIPLIERS:]
        multipliers[:HISTORY] = multipliers[count : count + HISTORY]
        self.rules.gradients = {slot - count: own for slot, own in self.rules.gradients.items() if slot >= count}

    def _solve(self, batch: Array) -> Array:
        """Until every point is solved for all the rows, or given up. Return the gaps."""
        held, (count, k), n = self.held, self.form.shape, int(self.state["samples"])
        gaps = np.full(len(batch), np.inf)
        while len(pending := np.flatnonzero(batch["status"] == at.OPEN)):
            is_whole = len(held.rows) == count
            thetas = np.empty((len(batch), 0 if is_whole else k * n))
            self.state["is_rough"] = is_rough = not (self.rules.is_complete or is_whole or self.rules.is_costly)
            self._run(len(batch), thetas)
            own = batch[pending]
            if is_whole:
                gaps[pending] = own["gap"] + own["rounding"]
                break
            thetas = thetas if len(pending) == len(batch) else thetas[pending]
            products = self.rules.products(thetas.reshape(-1, n).T)
            self.rules.gradients |= {
                HISTORY + point: products[:, i * k : (i + 1) * k] for i, point in enumerate(pending.tolist())
            }
            scores, gauges = self.rules.check(products, own, pending)
            # The dual function is concave, so shrinking a dual point moves its bound no faster towards the floor.
            slack = own["objective"] - self.form.loss.floor
            gaps[pending] = own["rounding"] + np.where(gauges > 1, slack - (slack - own["gap"]) / gauges, own["gap"])
            misses = gaps[pending] > self.tol * np.abs(own["objective"]) + self.state["atol"]
            misses = (misses | (not self.is_proven)) & ((gauges > 1) | is_rough)
            again = pending[misses & (own["status"] != at.OUT_OF_STEPS)]
            if not len(again):
                self.rules.passed()
                break
            batch["status"][again] = at.OUT_OF_STEPS
            objective = batch["objective"][again[0]]
            if self.stretch.on_pause(
                self.first + int(again[0]), objective, objective - gaps[again[0]] if self.is_proven else -np.inf
            ):
                again = again[1:]
                if not len(again):
                    break
            if not self.rules.widen(scores, HISTORY + int(again[-1]), self.first + int(again[-1])):
                self.is_full = True
                break
            batch["status"][again], batch["own"][again] = at.OPEN, 1.0
            for name in "latest", "earlier", "earliest":
                batch[name][again] = 0.0
        return gaps if self.is_proven else np.full(len(batch), np.inf)

    def _run(self, count: int, thetas: Array) -> None:
        held, state, reports, penalty = self.held, self.state, self.reports, self.rules.held_penalty()
        state["point"], state["end"], state["phase"] = HISTORY, HISTORY + count, at.STARTING
        state["has_newton"] = type(penalty) is not Blocks
        state["dual_cost"] = self.dual.cost(penalty) if self.dual else np.inf
        held.numbered()
        columns, loss, need = held.store.kind, NumPyLoss.stand_in if state["asks_for_loss"] else self.loss, at.PAUSED
        while need != at.DONE:
            if need != at.LOSS:
                state["pause_at"] = state["work"] + self.stretch.work_between_pauses
            with explained(penalty):
                need = follow(columns, loss, penalty, held.space, state, reports, thetas)
            if need == at.LOSS:
                self.loss.evaluate(held.space.samples, state)
            elif need == at.NO_ROOM:
                held.make_room()
            elif need == at.DUAL_STEP:
                self._step_on_dual(penalty)
            elif need == at.PAUSED and state["phase"] == at.STEPPING and self._gives_up():
                held.table[at.TRIAL] = held.table[at.POINT]
                reports["most_steps"][state["point"]], state["objective"], state["phase"] = 0, np.inf, at.EVALUATING
        held.renumber()

    def _gives_up(self) -> bool:
        objective = self.state["objective"] if self.state["excess"] == 1 else np.nan
        return self.stretch.on_pause(self.first + self.state["point"] - HISTORY, objective, np.nan)

    def _step_on_dual(self, blocks: Blocks) -> None:
        state, report = self.state, self.reports[self.state["point"]]
        assert self.dual is not None
        state["work"] += state["dual_cost"]
        if state["known"] > state["free"] and (steps := self.dual.step()):
            report["iterations"] = min(report["iterations"] + steps, report["most_steps"])
            state["phase"], state["steps"] = at.EVALUATING, state["steps"] + 1
            state["step_cost"] = max(state["step_cost"], 1.5 * state["dual_cost"])  # sweeps only grow dearer
        else:
            state["step_cost"], state["dual_cost"] = 0.0, self.dual.cost(blocks)


def blas_threads_for(form: Form) -> AbstractContextManager[None]:
    """On all but large designs, waking BLAS's threads costs more than they gain."""
    is_large = form.design.entries * form.shape[1] > tuning.SERIAL_DESIGN
    return nullcontext() if is_large else serial_blas()


def _row_weights(form: Form, loss: Any) -> Array:
    """For the columns' means."""
    if isinstance(loss, NumPyLoss):
        used = form.loss.rows_in_use
        return np.ones(form.loss.shape[0]) if used is None else 1.0 * used
    return loss.data[0].reshape(form.shape[1], -1).max(axis=0)


def _holds_all(form: Form) -> bool:
    (n, count), design = form.design.shape, form.design
    is_small = (design.entries + 20 * count) * form.shape[1] <= tuning.SMALL_DESIGN * (3 if count < n else 1)
    is_small &= count < n or not has_tall_blocks(form)  # such a block is swept whole
    return design.can_hold(count) and (is_small or count <= least_held(form))


def _widest_batch(form: Form, points: int, holds_all: bool) -> int:
    (n, count), k = form.design.shape, form.shape[1]
    most = points if holds_all else tuning.WIDEST_BATCH * (1 + has_costly_passes(form))
    return max(1, min(points, most, tuning.MOST_BATCH_ENTRIES // (k * (count + n * (not holds_all)))))


def _extrapolating_shares(levels: Array) -> Array:
    """For each point, the weights on the three before it of the parabola through them, or of a line, or of the last."""
    shares = np.zeros((len(levels), HISTORY))
    shares[:, 0] = 1.0
    if len(levels) > 2:
        here, a, b, c = levels[2:], levels[1:-1], levels[:-2], np.concatenate([[np.nan], levels[:-3]])
        line = (here - a) / (a - b)
        curvature = (here - a) * (here - b) / (a - c)
        ahead, behind = curvature / (a - b), curvature / (b - c)
        line = np.where(np.abs(line) < 3, line, 0.0)
        is_tame = np.abs(ahead) + np.abs(behind) < 6
        ahead, behind = line + np.where(is_tame, ahead, 0.0), np.where(is_tame, behind, 0.0)
        shares[2:, 0], shares[2:, 1], shares[2:, 2] = 1 + ahead, -ahead - behind, behind
    return shares
