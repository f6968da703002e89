"""The same model with its huge means left to the intercept.

Sums over such a column cancel, and what rounding leaves of its mean can exceed any penalty's slope. Its entries lie
within a factor of 2 of each other, so one of them is subtracted from the others exactly.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..form.form import Form
from ..storage.columns import dense
from ..storage.views import Replaced

_HUGE = 1e3  # times the spread


class Centring:
    """Of any form with this one's design and structure.

    `magnitudes` are those of the columns as they are, in the first, middle and last rows that count.
    """

    def __init__(self, form: Form) -> None:
        design, used = form.design, form.loss.rows_in_use
        counted = np.flatnonzero(used) if isinstance(used, np.ndarray) else range(design.shape[0])
        self.design, self.magnitudes = design, np.zeros((1, 1))
        self.rows, self.centres = np.zeros(0, int), np.zeros(0)
        if not len(counted):
            return
        seen = np.array([design.magnitudes(np.array([counted[place]])) for place in (0, len(counted) // 2, -1)])
        self.magnitudes, spreads = (least := seen.min(axis=0))[:, None], np.ptp(seen, axis=0)
        rows = np.flatnonzero(least > _HUGE * np.where(spreads > 0, spreads, 1.0))  # counts often agree in three rows
        if not len(rows) or form.is_tilted or (form.intercept is None and not form.loss.ignores_shifts):
            return
        if design.residence or not design.can_hold(len(rows)):
            return
        columns = dense(design.columns(rows))
        centres = columns[counted[0]].copy()
        columns -= centres
        spreads = np.abs(columns if used is None else columns[used]).max(axis=0)
        if (is_huge := _HUGE * spreads < np.abs(centres)).any():
            self.rows, self.centres = rows[is_huge], centres[is_huge]
            self.design = Replaced(design, self.rows, columns[:, is_huge])

    def form(self, form: Form) -> Form:
        return replace(form, design=self.design) if len(self.rows) else form

    def point(self, form: Form, x: Array) -> Array:
        """The one that has the same objective there."""
        if len(self.rows) and form.intercept is not None:
            x = x.copy()
            x[form.intercept] += self.centres @ x[self.rows]
        return x
