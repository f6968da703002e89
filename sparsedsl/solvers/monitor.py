"""The limits, the stopping rule and the record of one solve."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array
from ..certificate.gap import Evaluation, Proof

DEFAULT_MAX_ITER = 100_000
_SECONDS_BETWEEN_RECORDS = 1.0
_FEW_DIGITS = 1e-3
_NOTHING = 1e-9  # a gap that is not worth a warning where a constant response leaves the objective no size


class WarmStart:
    """What a sequence of solves carries from each to the next, between forms of one structure."""

    state: Any = None  # whatever the solver keeps
    low_rank: Any = None  # that solver's own, since it hands over to another


@dataclass
class Monitor:
    """Solvers report each evaluation of the whole problem here, and ask here how long they may go on."""

    tol: float
    atol: float | None
    max_iter: int
    deadline: float
    on_record: Callable[["Monitor"], bool] = lambda monitor: False
    least_atol: float = 0.0  # the default, before rounding error
    trusts_start: bool = True  # a start from elsewhere may be within tolerance and still have no exact zeros
    iterations: int = 0
    bound: float = -np.inf
    proof: Proof | None = None  # the dual point with the best bound, which need not come with the best point
    status: str = "running"
    prices: Array | None = None  # of the budgets: where their search starts, and then where it stands
    priced: tuple[Array, Evaluation] | None = None  # the prices that gave the bound, and their model's answer
    warm: WarmStart | None = None  # where this solve is one of a sequence
    warm_engines: list[Any] | None = None  # left by a solve at other prices, for this one to take and replace
    knots: Any = None  # the levels and points at which the path bends, from a solver that follows it
    has_default_limit: bool = False  # on iterations
    distortion: float = 0.0  # the share of the objective by which the form that is solved may differ from the model
    constant: float = 0.0  # that the model leaves out of the objective. `tol` holds both with it and without
    is_bounded: bool = False  # whether the objective is known to be, though it has linear terms
    is_watched: bool = False  # by a user's callback
    best: Evaluation = field(init=False)
    _recorded_at: float = field(default_factory=time.perf_counter)
    _has_best: bool = False

    def limit_by_default(self, iterations: int) -> None:
        """For a method that seldom ends by itself."""
        if self.has_default_limit:
            self.max_iter = iterations

    def target(self, evaluation: Evaluation) -> float:
        """The gap that counts as optimal."""
        atol = (
            max(self.least_atol, 4 * evaluation.rounding, 1e-12 * evaluation.size) if self.atol is None else self.atol
        )
        size = abs(evaluation.objective)
        return max(self.tol * min(size, abs(evaluation.objective + self.constant)), min(self.tol, 1e-12) * size) + atol

    @property
    def tolerances(self) -> tuple[float, float]:
        """A relative and an absolute one, whose sum is within the target."""
        return self.tol - 3 * self.distortion, self.least_atol if self.atol is None else self.atol

    @property
    def gap(self) -> float:
        return self._gap_of(self.best)

    @property
    def least_objective(self) -> float:
        """Of the feasible points so far."""
        return self.best.objective if self._has_best and self.best.violation <= self.tol else np.inf

    def _gap_of(self, evaluation: Evaluation) -> float:
        distorted = self.distortion and 3 * self.distortion * evaluation.objective
        return max(evaluation.objective - self.bound, 0.0) + evaluation.rounding + distorted

    @property
    def is_blurred(self) -> bool:
        """Whether the gap is met only because rounding error covers the objective's leading digits."""
        nothing = _NOTHING * (1e12 * self.least_atol <= self.gap or abs(self.best.objective) <= self.best.rounding)
        usual = max(self.tol, _FEW_DIGITS) * abs(self.best.objective) + max(
            1e6 * self.least_atol, 1e-6 * self.best.size, nothing
        )
        return self.status == "optimal" and self.atol is None and self.gap > usual

    def is_late(self) -> bool:
        return time.perf_counter() >= self.deadline

    @property
    def steps_left(self) -> int:
        """0 once the time is up."""
        return 0 if self.is_late() else max(self.max_iter - self.iterations, 0)

    @property
    def is_due(self) -> bool:
        """Whether a solve within this one has run for so long that its progress should be shown."""
        return time.perf_counter() > self._recorded_at + _SECONDS_BETWEEN_RECORDS

    def record(self, evaluation: Evaluation, provisional: bool = False) -> bool:
        """Keep the best point and the best bound. Return whether to stop, and if so set the status.

        A `provisional` record ends the solve as optimal only if no steps are left.
        """
        if evaluation.bound > self.bound:
            self.bound, self.proof = evaluation.bound, evaluation.proof
        if not self._has_best or self.rank(evaluation) <= self.rank(self.best) or self._supersedes(evaluation):
            self.best, self._has_best = evaluation, True
        interrupted, self._recorded_at = self.on_record(self), time.perf_counter()
        may_end = not provisional and (self.trusts_start or self.iterations)
        if self.is_final(self.best) and (may_end or not self.steps_left):
            self.status = "optimal" if self.gap <= self.target(self.best) else "converged"
        elif interrupted:
            self.status = "interrupted"
        elif not self.steps_left:
            self.status = "max_iter" if self.iterations >= self.max_iter else "time_limit"
        return self.status != "running"

    def _supersedes(self, evaluation: Evaluation) -> bool:
        """A final point may be a little worse than the best. One that only its own rounding error excuses may not."""
        return self.is_final(evaluation) and evaluation.objective <= self.least_objective + 10 * self.target(self.best)

    def is_final(self, evaluation: Evaluation) -> bool:
        gap = self._gap_of(evaluation)
        return min(gap, evaluation.residual) <= self.target(evaluation) < np.inf and evaluation.violation <= self.tol

    def rank(self, evaluation: Evaluation) -> tuple[float, float]:
        return max(evaluation.violation, self.tol), evaluation.objective
