"""Telling when a method has stopped making progress."""

import numpy as np

from ..certificate.gap import Evaluation
from . import tuning


class Stall:
    """`idle` counts the checks since the objective, the gap or the violation last fell.

    Only a point whose violation is within `feasibility` sets a record for the first two.
    """

    def __init__(self, feasibility: float = np.inf) -> None:
        self.feasibility, self.idle = feasibility, 0.0
        self.objective = self.error = self.violation = np.inf  # the least of each

    def note(self, at: Evaluation, least_gain: float = 0.0, count: float = 1.0) -> bool:
        """Return whether there was progress. The objective must fall by `least_gain` beyond its rounding error."""
        is_feasible = at.violation <= self.feasibility
        has_gained = (
            (is_feasible and at.objective + 4 * at.rounding + least_gain < self.objective)
            or at.error < tuning.PROGRESS * self.error
            or at.violation < tuning.PROGRESS * self.violation
        )
        self.idle = 0.0 if has_gained else self.idle + count
        self.violation = min(self.violation, max(at.violation, 0.0))
        if is_feasible:
            self.objective, self.error = min(self.objective, at.objective), min(self.error, at.error)
        return has_gained
