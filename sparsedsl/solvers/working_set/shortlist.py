"""Choosing a working set where a pass over X costs far more than a solve in memory (Qian et al. 2020)."""

import numpy as np

from ...arrays import Array
from ...certificate.gap import Evaluation
from ...form.form import Form
from ...linalg.factors import DENSE_LIMIT
from .. import tuning
from .screening import Screening


def has_costly_passes(form: Form) -> bool:
    return form.design.pass_cost >= tuning.COSTLY_PASS


def fits_gram(form: Form, count: int) -> bool:
    """Whether so many columns can be solved on from their Gram matrix, without being held."""
    is_small = count <= min(DENSE_LIMIT, 2 * form.design.shape[0])
    return is_small and form.loss.is_quadratic and not (form.design.is_sparse or form.design.is_operator)


class Shortlist(Screening):
    """It takes runners-up too, and stays within the columns that can be held for as long as the support does.

    A solver that never drops a row is not `generous`, so that room is left for later rounds.
    """

    def __init__(self, form: Form, generous: bool = True) -> None:
        super().__init__(form)
        self.generous = generous

    def choose(self, evaluation: Evaluation, keep: Array) -> tuple[Array, bool]:
        wanted = self.required(evaluation, keep)
        count = int(wanted.sum())
        limit = self.limit(count)
        complete = self.fill(wanted, evaluation, limit if self.generous else count + max(1, (limit - count) // 2))
        if complete and self.generous:
            self.top_up(wanted, evaluation, limit)
        return self.closed(wanted), complete

    def required(self, evaluation: Evaluation, keep: Array) -> Array:
        wanted = self.support(evaluation) | self.always
        wanted[keep] = True
        return wanted

    def limit(self, count: int) -> int:
        """The size of a working set around so many required rows."""
        size, held = max(min(self.least, tuning.MOST_SHORTLISTED), 3 * count), self.form.design.most_held
        has_gram = not self.form.couplings and fits_gram(self.form, count + count // 50 + 1)
        if count + (count // 4 if has_gram else count // 20) < held:
            return min(size, held)
        return min(size, DENSE_LIMIT, 2 * self.form.design.shape[0]) if has_gram else size

    def fill(self, wanted: Array, evaluation: Evaluation, limit: int, nearly: float = tuning.NEARLY_HELD) -> bool:
        """Flag the worst KKT violators, up to `limit` flags in all. Return whether all of them fit."""
        scores = self.scores(evaluation, nearly)
        candidates, room = np.flatnonzero((scores > 0) & ~wanted), max(limit - int(wanted.sum()), 0)
        own = scores[candidates]
        if len(candidates) > room:  # the rows of a unit tie, and join together or not at all
            chosen = own > np.partition(own, -room - 1)[-room - 1]
            is_stuck = room > 0 and not chosen.any() and nearly >= tuning.NEARLY_HELD
            candidates = candidates[own == own.max() if is_stuck else chosen]
        wanted[candidates] = True
        return len(own) <= room

    def top_up(self, wanted: Array, evaluation: Evaluation, limit: int) -> None:
        """Add runners-up, but never so many that they alone keep the columns from being held."""
        held = self.form.design.most_held
        self.fill(wanted, evaluation, min(limit, held) if wanted.sum() <= held else limit, tuning.POSSIBLY_HELD)

    def closed(self, wanted: Array) -> Array:
        wanted[0] |= not wanted.any()
        return super().closed(wanted)
