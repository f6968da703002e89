"""Telling when a method has stopped making progress."""

import numpy as np

from ...certificate.gap import Evaluation


class Progress:
    """`idle` counts the checks since the objective or the gap last fell."""

    def __init__(self) -> None:
        self.lowest, self.least_error, self.idle = np.inf, np.inf, 0

    def note(self, evaluation: Evaluation) -> None:
        has_fallen = evaluation.objective < self.lowest - evaluation.rounding
        self.idle = 0 if has_fallen or evaluation.error < 0.99 * self.least_error else self.idle + 1
        self.lowest, self.least_error = min(self.lowest, evaluation.objective), min(self.least_error, evaluation.error)
