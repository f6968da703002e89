"""Choosing the working set: the support, and the rows that most want to join it."""

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from .certificate import Evaluation

# Rows this close to leaving zero are taken too, since one pass over X costs more than some spare columns.
_NEARLY = 0.9
# Blocks up to this height join whole. Taller ones, such as trees, join a row at a time.
_SHORT_BLOCK = 32


class Selection:
    def __init__(self, form: Form, nearly: float = _NEARLY) -> None:
        self.form, self.nearly, penalty = form, nearly, form.penalty
        unresisted = ~penalty.covered
        if penalty.bounds is not None:
            unresisted = unresisted & (penalty.bounds[0] != 0) & (penalty.bounds[1] != 0)
        self.always = unresisted.any(axis=1) | penalty.needed
        self.unit: Array | None = None
        if penalty.heights.max() > 1:
            block = penalty.block_of
            joins_whole = penalty.has_rigid_groups or np.bincount(block)[block] <= _SHORT_BLOCK
            self.unit = np.where(joins_whole, block, np.arange(len(block)))
        # Over a narrow type a pass costs less, and columns in float64 are large beside X.
        share = min(form.design.pass_cost, 0.5) / 8
        self.least = max(64, int(2 * np.sqrt(form.shape[0])), int(share * form.shape[0]))

    def choose(self, evaluation: Evaluation, keep: Array) -> tuple[Array, bool]:
        """Flags for the rows, among them `keep`; and whether every row that wants to move is in."""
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
        """How much each row wants to be non-zero, were the penalty `nearly` times as strong."""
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
