"""The unpenalised rows of x that the loop projects out of each dual point."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...storage.columns import dense
from .. import tuning


class FreeRows(NamedTuple):
    """The loop holds the `redundant` ones at zero: their columns are the `projected` ones' times `sums`."""

    projected: Array
    redundant: Array
    sums: Array

    def gathered(self, x: Array) -> Array:
        """With the same predictions, and zeros in the redundant rows."""
        x = x.copy()
        x[self.projected], x[self.redundant] = x[self.projected] + self.sums @ x[self.redundant], 0.0
        return x

    def spread(self, rows: Array, points: Array, intercept: int | None) -> tuple[Array, Array]:
        """The equivalent points of least norm, which favour no level. Their leading rows are the projected ones."""
        if not len(self.redundant):
            return rows, points
        count, sums = len(self.projected), self.sums * (self.projected != intercept)[:, None]
        moved = np.linalg.solve(np.eye(len(self.redundant)) + sums.T @ sums, sums.T) @ points[:, :count]
        points[:, :count] -= self.sums @ moved
        return np.r_[rows, self.redundant], np.concatenate([points, moved], axis=1)


def free_rows(form: Form, weights: Array, width: int) -> FreeRows:
    """The intercept; and the other free rows, if they are few, and far from dependent but for a factor's last level."""
    ones = np.array([] if form.intercept is None else [form.intercept], np.int64)
    rows, alone = np.flatnonzero(form.penalty.free.all(axis=1)), FreeRows(ones, ones[:0], np.zeros((len(ones), 0)))
    if len(rows) == len(ones) or len(rows) * width > tuning.MOST_PROJECTED or not form.design.can_hold(len(rows)):
        return alone
    others, has_shift = rows[rows != form.intercept], bool(len(ones)) or form.loss.ignores_shifts
    columns = dense(form.design.columns(others))[weights > 0]
    sizes = np.abs(columns).max(axis=0, initial=0)
    # Against their largest entries, so that neither large means nor a few huge entries pass.
    columns /= (sizes := np.where(sizes > 0, sizes, 1.0))
    is_indicator = ((columns == 0) | (columns == 1)).all(axis=0)
    is_redundant, sums = _whole_sums(columns, is_indicator & (not form.couplings), has_shift)
    columns = columns[:, ~is_redundant]
    if has_shift:
        columns -= columns.mean(axis=0)
    is_spread = ((np.abs(columns) > 1e-6).mean(axis=0) > 0.5) | is_indicator[~is_redundant]
    if not (is_spread.all() and np.linalg.eigvalsh(columns.T @ columns).min(initial=np.inf) > 1e-6 * len(columns)):
        return alone
    sums = sums[np.r_[bool(len(ones)), ~is_redundant]][:, is_redundant] * sizes[is_redundant]
    sums[len(ones) :] /= sizes[~is_redundant, None]
    return FreeRows(np.r_[ones, others[~is_redundant]], others[is_redundant], sums)


def _whole_sums(columns: Array, is_tried: Array, has_shift: bool) -> tuple[Array, Array]:
    """Flags for the columns of zeros and ones that are whole multiples of later ones and the constant, added up.

    Those multiples have the constant's in their first row. In whole numbers the check is exact.
    """
    count = len(is_tried)
    is_redundant, sums, kept = np.zeros(count, bool), np.zeros((count + 1, count)), [0] * has_shift
    if not is_tried.any():
        return is_redundant, sums
    totals = columns.sum(axis=0)
    gram = np.block([[np.array(len(columns)), totals], [totals[:, None], columns.T @ columns]])
    for own in 1 + np.flatnonzero(is_tried)[::-1]:
        block, products = gram[np.ix_(kept, kept)], gram[kept, own]
        multiples = np.linalg.lstsq(block, products)[0].round()
        if np.abs(multiples).sum() < 100 and gram[own, own] - multiples @ (2 * products - block @ multiples) == 0:
            is_redundant[own - 1], sums[kept, own - 1] = True, multiples
        else:
            kept.append(own)
    return is_redundant, sums
