"""The limits, the stopping rule and the record of one solve."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .certificate import Evaluation

DEFAULT_MAX_ITER = 100_000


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
    status: str = "running"
    best: Evaluation = field(init=False)
    _has_best: bool = False

    def target(self, evaluation: Evaluation) -> float:
        """The gap that counts as optimal."""
        atol = max(self.least_atol, 4 * evaluation.rounding) if self.atol is None else self.atol
        return self.tol * abs(evaluation.objective) + atol

    @property
    def gap(self) -> float:
        return max(self.best.objective - self.bound, 0.0) + self.best.rounding

    @property
    def steps_left(self) -> int:
        """0 once the time is up."""
        return 0 if time.perf_counter() >= self.deadline else max(self.max_iter - self.iterations, 0)

    def record(self, evaluation: Evaluation) -> bool:
        """Keep the best point and the best bound. Return whether to stop, and if so set the status."""
        self.bound = max(self.bound, evaluation.bound)
        if not self._has_best or self._is_final(evaluation) or self._rank(evaluation) <= self._rank(self.best):
            self.best, self._has_best = evaluation, True
        interrupted = self.on_record(self)
        if self._is_final(self.best) and (self.trusts_start or self.iterations or not self.steps_left):
            self.status = "optimal" if self.gap <= self.target(self.best) else "converged"
        elif interrupted:
            self.status = "interrupted"
        elif not self.steps_left:
            self.status = "max_iter" if self.iterations >= self.max_iter else "time_limit"
        return self.status != "running"

    def _is_final(self, evaluation: Evaluation) -> bool:
        gap = max(evaluation.objective - self.bound, 0.0) + evaluation.rounding
        return min(gap, evaluation.residual) <= self.target(evaluation) < np.inf and evaluation.violation <= self.tol

    def _rank(self, evaluation: Evaluation) -> tuple[float, float]:
        return max(evaluation.violation, self.tol), evaluation.objective
