"""The driver of the first-order methods: certify, stop or not, choose the working set, step, and try a refiner."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from ..arrays import Array, inner
from ..certificate.gap import Certificate, Duals, Evaluation, ridge_duals
from ..errors import SolveError
from ..form.form import Form
from . import tuning
from .monitor import Monitor
from .refiners.face_projection import NOISE, FaceProjection
from .refiners.interior.finish import Finish
from .refiners.semismooth import AugmentedLagrangian, newton_cost
from .split import Split, subgradient
from .stall import Stall
from .system import System
from .working_set.columns import WorkingSet
from .working_set.screening import Screening
from .working_set.shortlist import Shortlist, has_costly_passes


class Method(Protocol):
    """`work` counts effort, in units of about a nanosecond. `rho` is the penalty parameter that suits the model."""

    work: float
    rho: float

    @property
    def predictions(self) -> Array | None:
        """Of its last point, if it has them."""

    def advance(self, budget: float) -> tuple[Array, Duals]:
        """A point that the direct prox gave, and the duals, after at least one step and about so much work."""


MethodFor = Callable[["Engine", Array, Duals], Method]


def drive(
    form: Form,
    x: Array,
    monitor: Monitor,
    method_for: MethodFor,
    *,
    selects: bool = False,
    finishes: bool = True,
    interior_leads: float = 0.0,
) -> None:
    """`selects` allows a working set, where the method's cost grows fast with the number of columns.

    The interior-point method goes first if its work is within `interior_leads`.
    """
    warm, (n, count) = monitor.warm, form.design.shape
    earlier, working, duals = (warm and warm.state) or (None, WorkingSet(form), _first_duals(form, x))
    certificate = Certificate(form, earlier)
    working.reweigh(form)
    selection: Screening | None = None
    engine: Engine | None = None
    selects &= not (form.has_operator or form.is_tilted) and all(coupling.has_matrix for coupling in form.couplings)
    if selects and not form.couplings and form.loss.has("gradient"):
        selection = Shortlist(form) if has_costly_passes(form) else Screening(form)
    elif selects and can_spare_passes(form):
        selection = Shortlist(form, generous=False)
    elif selects and count > max(2 * n, 200) and _allows_working_set(form):
        selection = Screening(form)
    # With no duals for the couplings, a first proof would cost much and show little.
    is_cheap = not (form.couplings or form.has_operator) or x.size <= tuning.LEAST_HELD
    proves = selection is not None or earlier is not None or is_cheap
    if monitor.record(current := certificate.evaluate(x, duals=duals, proves=proves)):
        return
    least_error = np.inf
    while True:
        # Dropping rows can cycle, so it needs a falling gap. Under couplings a zero may not be at rest.
        is_at_rest = form.loss.has("gradient") or (engine is not None and engine.interior.has_succeeded)
        may_drop = not form.couplings and is_at_rest and current.error < 0.8 * least_error
        keep, least_error = working.rows[:0] if may_drop else working.rows, min(least_error, current.error)
        wanted, complete = (np.ones(count, bool), True) if selection is None else selection.choose(current, keep)
        if working.hold(wanted) or engine is None:
            engine = Engine(working, monitor, finishes, certificate if wanted.all() else None, interior_leads)
            engine.start(method_for, current, duals, is_warm=earlier is not None)
            if monitor.warm_engines is not None and selection is None:
                for other in monitor.warm_engines:
                    engine.take_over(other)
                monitor.warm_engines[:] = [engine]
        elif engine.has_stalled:
            return
        goal = max(0.5 * monitor.target(current), (0.01 if complete else 0.2) * min(current.error, 1e300))
        if isinstance(selection, Shortlist):
            goal = max(0.5 * monitor.target(current), 0.02 * goal * bool(form.couplings))
        current, duals = engine.advance()
        if monitor.status != "running":
            return
        if not wanted.all():
            while current.error > goal and monitor.steps_left and not engine.has_stalled:
                current, duals = engine.advance()
            current = certificate.evaluate(working.expand(current.x), current.z, duals)
        if warm is not None:
            warm.state = certificate, working, duals
        if monitor.record(current):
            return


def _allows_working_set(form: Form) -> bool:
    """Constraints might have no solution on some of the columns."""
    return not any(coupling.has_sets for coupling in form.couplings)


def can_spare_passes(form: Form) -> bool:
    """Whether a working set can be held in memory, where all the columns cannot and a pass is costly."""
    if not has_costly_passes(form) or form.design.can_hold(form.shape[0]) or not _allows_working_set(form):
        return False
    return form.design.can_hold(2 * int(Screening(form).always.sum()))


def _first_duals(form: Form, x: Array) -> Duals:
    return Duals(
        ridge_duals(form, x), None if form.loss.has("gradient") else subgradient(form.loss, form.predictions(x))
    )


class Engine:
    """A first-order method on one working set, which hands over to Newton steps once it has cost as much as they."""

    def __init__(
        self, working: WorkingSet, monitor: Monitor, finishes: bool, whole: Certificate | None, interior_leads: float
    ) -> None:
        self.working, self.form, self.monitor = working, working.form, monitor
        self.finishes = (
            finishes and not self.form.has_operator and (self.form.loss.has("curvature") or self.form.loss.has("prox"))
        )
        self.certificate = whole or Certificate(working.form)
        self.is_whole, self.has_stalled, self.is_newton_next = whole is not None, False, False
        self.newton: AugmentedLagrangian | None = None
        self.interior, self.newton_work = Finish(self.form, interior_leads), 0.0
        self.backoff, self.stall = 1.0, Stall(monitor.tol)
        self._system: System | None = None
        self._method: Method | None = None
        form = self.form
        self.check_cost = (
            6e5
            + 2 * form.design.entries
            + 60 * sum(c.matrix.nnz if c.has_matrix else len(c.offset) for c in form.couplings)
        )
        # Beside such steps a proof is costly, and the objective alone is not.
        self.is_lean = whole is not None and (form.has_operator or not all(c.has_matrix for c in form.couplings))
        self.proved_at = 0.0

    @property
    def system(self) -> System:
        self._system = self._system or System(self.working)
        return self._system

    def start(self, method_for: MethodFor, latest: Evaluation, duals: Duals, is_warm: bool) -> None:
        """From a point of the whole problem. `is_warm` says that it is the answer to a nearby model."""
        self.latest, self.is_warm = latest if self.is_whole else self.working.restricted(latest), is_warm
        x = self.part(self.latest)
        self.first, self.x, self.duals = x, x, duals
        self.method_for, self._method = method_for, None

    @cached_property
    def split(self) -> Split:
        return Split(self.form, self.first)

    @cached_property
    def projection(self) -> FaceProjection:
        return FaceProjection(self.form, self.split.squares)

    @property
    def method(self) -> Method:
        self._method = self._method or self.method_for(self, self.x, self.duals)
        return self._method

    def part(self, evaluation: Evaluation) -> Array:
        """The point of one of its own evaluations, on the working set."""
        return self.working.restrict(evaluation.x) if self.is_whole else evaluation.x

    def take_over(self, other: "Engine") -> None:
        """From the same rows at other prices. The method that was needed there starts at once."""
        if other.interior.has_succeeded:
            self.interior.wait = 0.0
        elif other.newton is not None and other.latest.violation <= self.monitor.tol:
            theta = other.duals.loss
            self.duals = Duals(other.duals.couplings, None if theta is None else self.form.loss.admitted(theta))
            self._start_newton(other.newton)

    def _start_newton(self, rho: float | AugmentedLagrangian) -> None:
        self.newton = AugmentedLagrangian(self.split, self.system, self.x, self.duals, self.monitor, rho)

    def advance(self) -> tuple[Evaluation, Duals]:
        """The evaluation is of the whole problem if the working set is, and else of the working set's."""
        is_stuck = self.stall.idle >= tuning.PATIENCE - 1 or self.latest.objective == np.inf
        work = 1 + (self._method.work if self._method else 0) + self.newton_work + 2 * tuning.STEP_WORK * is_stuck
        is_due = self.finishes and self.working.columns is not None and self.interior.is_due(work)
        if (is_due and self._has_gained_inside()) or not self.monitor.steps_left or self.monitor.status != "running":
            return self.latest, self.duals
        if self.is_newton_next and newton_cost(self.split, self.system, self.x) < np.inf:
            self.is_newton_next = False
            self._start_newton(self.newton or 100.0)
        method, earlier, before = self.method, self.duals, self.monitor.iterations
        least = max(3e6, tuning.NEWTON_STEPS * self.is_lean * 20 * self.check_cost)
        if self.newton is None and self.finishes and method.work > least * self.backoff:
            cost = tuning.NEWTON_STEPS * newton_cost(self.split, self.system, self.x)
            if method.work > self.backoff * cost:
                self._start_newton(min(10 * method.rho, 1e6))
                self.stall.idle = 0
        budget = min(max(4 * self.check_cost, 0.25 * method.work), tuning.STEP_WORK)
        if is_lean := self.is_lean and self.newton is None:
            budget = min(max(self.check_cost, 0.05 * method.work), tuning.STEP_WORK)
        self.x, self.duals = (self.newton or method).advance(budget)
        self.monitor.iterations = max(self.monitor.iterations, before + 1)  # so that max_iter ends idle rounds too
        if is_lean and self._glances():
            return self.latest, self.duals
        evaluation = self.latest = self.evaluated(self.x, self.duals, None if self.newton else method.rho)
        if self.newton is not None:
            self.newton_work += (1 + self.monitor.iterations - before) * newton_cost(self.split, self.system, self.x)
        if evaluation.violation > self.monitor.tol and evaluation.violation > 0.5 * self.stall.violation:
            self._refuse_if_infeasible(earlier)
        self._watch(evaluation)
        return evaluation, self.duals

    def _glances(self) -> bool:
        """Find the objective alone. Return whether that will do, since a proof would most likely fail."""
        before, work, monitor = self.latest, self.method.work, self.monitor
        x = self.working.expand(self.x)
        self.latest = self.certificate.evaluate(x, self.method.predictions, self.duals, proves=False)
        is_settled = abs(before.objective - self.latest.objective) <= 0.1 * monitor.target(self.latest)
        if monitor.steps_left and work < (
            1.15 * self.proved_at if is_settled else 2 * self.proved_at + 8 * tuning.STEP_WORK
        ):
            return True
        self.proved_at = work
        return False

    def _has_gained_inside(self) -> bool:
        """If the interior point is better but not final, Newton steps go on from it."""
        best, monitor = self.interior.run(self.x, self), self.monitor
        is_better = best is not None and monitor.rank(best) < monitor.rank(self.latest)
        if best is not None and best.violation > monitor.tol:  # a path that has diverged may miss by about as much
            is_better &= best.objective < np.inf and best.violation < 0.1 * self.latest.violation
        if self.interior.leads and not self.interior.has_succeeded and monitor.steps_left and best is not None:
            # It knew nothing of the answer's size, and may do better once another method has shown that.
            is_better &= best.violation <= monitor.tol and best.error <= 1e-3 * abs(best.objective)
            self.interior = Finish(self.form)
        if best is None or not (self.interior.has_succeeded or is_better):
            if best is not None and self.is_whole:
                monitor.bound = max(monitor.bound, best.bound)
            return False
        assert best.duals is not None
        self.latest, self.duals, self.stall.idle = best, best.duals, 0
        self.x, self.is_newton_next = self.part(best), True
        return True

    def shows(self, x: Array, duals: Duals) -> bool:
        return self.is_whole and self.monitor.record(
            self._evaluate(self.form.penalty.project(x), duals), provisional=True
        )

    def projected(self, x: Array, duals: Duals, rho: float | None) -> tuple[Array, list[Array]]:
        """With no `rho`, the proxes are the Newton steps'."""
        terms, images = self.newton.terms[1:] if self.newton and not rho else self.split.coupled, []
        for term, dual, can_tie in zip(terms, duals.couplings, self.projection.can_tie, strict=False):
            argument = term.argument(x) if can_tie else np.zeros((0, 1))
            dual = dual if term.ridge is None or not can_tie else dual - term.ridge * argument
            images.append(term.multiplier(argument, dual, rho or 1.0)[1] if can_tie else argument)
        return self.projection(x, images), images

    def evaluated(self, x: Array, duals: Duals, rho: float | None) -> Evaluation:
        (point, images), monitor = self.projected(x, duals, rho), self.monitor
        best = self._evaluate(point, duals)
        if self.newton is not None and not rho:
            self.newton.tighten(best, self.certificate)
        bound = max(best.bound, monitor.bound)
        if best.objective - bound <= monitor.target(best) and best.violation <= monitor.tol:
            target, unit = monitor.target(best), np.sqrt(abs(best.objective) / self.split.squares.max())
            for share, cleaner in self.projection.cleaner(x, images, unit):
                trial = self._evaluate(cleaner, duals)
                allowed = min(best.objective + (1e-3 if share > NOISE else 1) * target, bound + target - best.rounding)
                if trial.objective <= allowed and trial.violation <= monitor.tol:
                    trial.bound = max(trial.bound, best.bound)
                    return trial
        return best

    def _evaluate(self, x: Array, duals: Duals) -> Evaluation:
        return self.certificate.evaluate(self.working.expand(x) if self.is_whole else x, duals=duals)

    def _watch(self, evaluation: Evaluation) -> None:
        """Newton steps that stop gaining give way to the first-order method; when that stops too, nothing is left."""
        # Without a minimiser no dual point is found, and the objective creeps down for ever.
        is_adrift = -np.inf < evaluation.bound <= self.certificate.floor
        least_gain = is_adrift * 1e-3 * self.monitor.target(evaluation)
        gained = self.stall.note(evaluation, least_gain, 0.25 if self.newton and self.newton.is_adapting else 1)
        if self.newton is not None and self.stall.idle >= tuning.PATIENCE:
            self.newton, self.stall.idle, self.backoff = None, 0, 4 * self.backoff
        self.has_stalled = self.stall.idle >= (
            tuning.PATIENCE if is_adrift and self.backoff > 1 else 3 * tuning.PATIENCE
        )
        # More digits may be asked for than there are.
        is_blurred = max(self.monitor.target(evaluation), evaluation.error / 100) < evaluation.rounding
        self.has_stalled |= is_blurred and not gained

    def _refuse_if_infeasible(self, earlier: Duals) -> None:
        """If the sets share no point, their duals grow along a direction that proves it."""
        if any(coupling.is_operator for coupling in self.form.couplings):
            return
        origin = [np.zeros(self.form.shape), *(coupling.offset[:, None] for coupling in self.form.couplings)]
        if not any(own.excess(point).any() for own, point in zip(self.form.penalties, origin, strict=True)):
            return  # zero is feasible
        triples = zip(self.form.couplings, self.duals.couplings, earlier.couplings, strict=True)
        growth = [now - before for coupling, now, before in triples if coupling.has_sets]
        sets = self.form.sets_alone()
        pulls = [own.adjoint(dual).reshape(self.x.shape) for own, dual in zip(sets.couplings, growth, strict=True)]
        reach = sum(own.magnitudes.T @ np.abs(dual) for own, dual in zip(sets.couplings, growth, strict=True))
        if pulls and np.abs(sum(pulls) * sets.penalty.free).sum() > 0.5 * np.sum(reach):
            return  # in a proof, the pulls on the free entries cancel
        bound = Certificate(sets).evaluate(self.x, duals=Duals(growth, np.zeros((0, self.x.shape[1])))).bound
        sizes = [
            c.magnitudes @ np.abs(self.x).reshape(-1, 1)
            + np.abs(c.penalty.project(c.argument(self.x)))
            + np.abs(c.offset)[:, None]
            for c in sets.couplings
        ]
        if bound > 1e-9 * sum(inner(np.abs(dual), size) for dual, size in zip(growth, sizes, strict=True)):
            raise SolveError("The model is infeasible: no point meets all its constraints and sets. Loosen one.")
