"""Choosing the working set: the support, and the rows that most violate the KKT conditions."""

import numpy as np

from ...arrays import Array
from ...certificate.gap import Evaluation
from ...form.form import Form
from .. import tuning


def units_of(form: Form) -> Array | None:
    """For each row, the first of those that join a working set with it; None if each joins alone."""
    penalty = form.penalty
    if len(penalty.heights) == form.shape[0]:
        return None
    block = penalty.block_of
    if not has_tall_blocks(form):
        return block
    return np.where(np.bincount(block)[block] > tuning.SHORT_BLOCK, np.arange(len(block)), block)


def has_tall_blocks(form: Form) -> bool:
    """Whether some block, such as a tree, joins a row at a time."""
    return not form.penalty.has_rigid_groups and int(form.penalty.heights.max()) > tuning.SHORT_BLOCK


def least_held(form: Form) -> int:
    """Over a narrow type a pass costs less, and columns in float64 are large beside X."""
    count, share = form.shape[0], 0.0 if has_tall_blocks(form) else min(form.design.pass_cost, 0.5) / 8
    return max(tuning.LEAST_HELD, int(2 * np.sqrt(count)), int(share * count))


class Screening:
    def __init__(self, form: Form, nearly: float = tuning.NEARLY_HELD) -> None:
        self.form, self.nearly, penalty = form, nearly, form.penalty
        unresisted = ~penalty.covered
        if penalty.bounds is not None:
            unresisted = unresisted & (penalty.bounds[0] != 0) & (penalty.bounds[1] != 0)
        self.always = unresisted.any(axis=1) | penalty.needed
        self.unit, self.least = units_of(form), least_held(form)

    def choose(self, evaluation: Evaluation, keep: Array) -> tuple[Array, bool]:
        """Flags for the rows, among them `keep`; and whether every KKT violator is in."""
        rows = self.form.shape[0]
        if rows <= self.least:
            return np.ones(rows, bool), True
        support = self.support(evaluation)
        wanted = support | self.always
        room = max(self.least, int(support.sum()))
        wanted[keep] = True
        scores = self.scores(evaluation, self.nearly)
        candidates = np.flatnonzero((scores > 0) & ~wanted)
        if len(candidates) > room:
            cut = np.partition(scores[candidates], -room)[-room]
            wanted[candidates[scores[candidates] >= cut]] = True
        else:
            wanted[candidates] = True
        wanted[np.argmax(scores)] = True  # never empty
        return self.closed(wanted), len(candidates) <= room

    def support(self, evaluation: Evaluation) -> Array:
        return self._summed(np.einsum("ik,ik->i", evaluation.x, evaluation.x)) > 0

    def scores(self, evaluation: Evaluation, nearly: float) -> Array:
        """Each row's violation of the KKT conditions, were the penalty `nearly` times as strong."""
        x, gradient = evaluation.x, evaluation.gradient
        # After so short a step the support has hardly moved, and the zeros show the least subgradient.
        step = 1e-6 * max(x.max(), -x.min()) / (max(gradient.max(), -gradient.min()) or 1.0) or 1.0
        moved = gradient * -step
        moved += x
        moved = self.form.penalty.prox(moved, nearly * step)
        return self._summed(np.einsum("ik,ik->i", moved, moved))

    def closed(self, wanted: Array) -> Array:
        return self._summed(wanted) > 0 if self.form.penalty.has_rigid_groups else wanted

    def _summed(self, values: Array) -> Array:
        return values if self.unit is None else np.bincount(self.unit, values, len(values))[self.unit]
