"""The few columns that a solver works on, with their Gram matrix."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ...certificate.gap import Evaluation
from ...errors import warn
from ...form.form import Form
from ...linalg.factors import DENSE_LIMIT
from ...storage.columns import (
    Columns,
    centre,
    centre_filled,
    centre_sparing_digits,
    dense,
    join_columns,
    pick_columns,
    weighted_gram,
)
from ...storage.design import Design
from ...storage.device import DeviceColumns, device_columns
from ...storage.in_memory import held
from ...storage.views import Subset
from .. import tuning

_PANEL = 256  # columns: enough for BLAS's full speed, and few enough to copy


def _is_frugal(design: Design) -> bool:
    return design.residence is not None or design.pass_cost < tuning.CHEAP_PASS


def room_for(design: Design, count: int) -> int:
    """How many columns to make room for. Spare room takes memory only as it is written, while a move holds them twice.

    So where memory is short, the last move comes early: to all that the budget allows, or beside a narrow type to a
    twelfth of the columns, which in float64 still take less than X does.
    """
    room = count + count // 2 if _is_frugal(design) else 2 * count + count // 2
    last = design.most_held if design.residence else design.shape[1] // 12 if _is_frugal(design) else 0
    return min(max(room, last) if 3 * room > last else room, design.most_held)


class WorkingSet:
    """`form` is the whole problem with all other rows of x held at zero.

    With a free intercept its columns are centred, so that columns with large means do not slow a solver. The
    intercept takes up the difference.
    """

    form: Form

    def __init__(self, whole: Form) -> None:
        self.whole = whole
        self.rows, self.means = np.zeros(0, np.int64), np.zeros(0)
        self.columns: Columns = None  # None while they are too many to copy, or stay on a device
        self._on_device: DeviceColumns | None = None
        self._is_frugal = _is_frugal(whole.design)
        self.prefers_gram = False
        self._store: Array | None = None  # dense columns, one a row, with room for more
        self.padded_gram, self._known = np.zeros((0, 0)), 0  # it has room for more, and is known for the leading rows
        loss = whole.loss
        at_zero = loss.curvature(np.zeros(loss.shape)) if loss.has("curvature") else None
        self.weights = np.ones(loss.shape[0]) if at_zero is None else at_zero.diagonal.mean(axis=1)
        self.is_fixed_quadratic = loss.is_quadratic and at_zero is not None and at_zero.is_shared
        self._centres, self._has_warned = (
            whole.intercept is not None and bool(self.weights.any()),
            whole.design.is_operator,
        )

    def hold(self, wanted: Array) -> bool:
        """Change to the flagged rows, keeping what is known of those that stay. Return whether anything changed."""
        kept, is_new = np.flatnonzero(wanted[self.rows]), wanted.copy()
        is_new[self.rows] = False
        new = np.flatnonzero(is_new)
        if len(kept) == len(self.rows) > 0 and not len(new):
            return False
        design = self.whole.design
        copies = not design.is_operator and design.can_hold(len(kept) + len(new)) and not self._stays_on_device(wanted)
        if design.residence and self.columns is None and copies:
            kept, new = kept[:0], np.flatnonzero(wanted)  # few enough to hold again
        if len(kept) < len(self.rows):
            self._keep(kept)
        restricted: Design
        if copies and (self.columns is not None or not len(kept)):
            means = self._append_sparse(new) if design.is_sparse else self._append_dense(new)
            self.rows, self.means = np.r_[self.rows, new], np.r_[self.means, means]
            restricted = held(self.columns)
        else:
            self.rows, self.columns, self._store = np.r_[self.rows, new], None, None
            self.means = np.r_[self.means, self._means_of(new)]
            is_same = np.array_equal(self.rows, np.arange(len(wanted))) and not self.means.any()
            restricted = design if is_same else Subset(design, self.rows, self.means)
        self._on_device = None if design.is_operator else device_columns(design, self.rows, self.means)
        if self.columns is None and self._on_device:
            restricted, self._has_warned = self._on_device, True  # steps there are cheap
        ones = None if self.whole.intercept is None else int(np.flatnonzero(self.rows == self.whole.intercept)[0])
        self.form = replace(self.whole, design=restricted, ones=ones)
        self._is_whole = np.array_equal(self.rows, np.arange(len(wanted)))
        self.reweigh(self.whole)
        self.prefers_gram = self.gram_pays()
        if (home := design.residence) and self.columns is None and not self.prefers_gram and not self._has_warned:
            self._has_warned = True
            warn(
                f"The solver works on more than the {design.most_held:,} columns that it may hold, so each of its "
                f"steps reads X, which is {home.place}. {home.remedy}."
            )
        return True

    def _stays_on_device(self, wanted: Array) -> bool:
        """Whether their Gram matrix is all that a solver needs of these columns, and a device can compute it."""
        design, rows = self.whole.design, np.flatnonzero(wanted)
        has_gram = self.is_fixed_quadratic and len(rows) <= min(DENSE_LIMIT, 2 * design.shape[0])
        return has_gram and not self.whole.couplings and device_columns(design, rows) is not None

    def _means_of(self, rows: Array) -> Array:
        design = self.whole.design
        if not self._centres or not len(rows):
            return np.zeros(len(rows))
        if design.residence:
            return design.moments(self.weights / self.weights.sum())[0][rows] * (rows != self.whole.intercept)
        return np.concatenate([self._centred(block, rows[span])[1] for span, block in design.panels(rows)])

    def reweigh(self, whole: Form) -> None:
        """Change to a form that differs only in its penalties' positive weights."""
        self.whole, penalty, couplings = whole, whole.penalty, whole.couplings
        if not len(self.rows):
            return
        if not self._is_whole:
            if couplings:
                entries = (self.rows[:, None] * whole.shape[1] + np.arange(whole.shape[1])).ravel()
                couplings = [coupling.on_entries(entries) for coupling in couplings]
            penalty = penalty.on_rows(self.rows)
        self.form = replace(self.form, penalty=penalty, couplings=couplings)

    def _keep(self, kept: Array) -> None:
        if self._store is not None:  # the last columns fill the holes, and the others need not move
            source = np.arange(len(kept))
            holes = np.setdiff1d(source, kept, assume_unique=True)
            source[holes] = kept[len(kept) - len(holes) :]
            self._store[holes], kept = self._store[source[holes]], source
        elif self.columns is not None:
            self.columns = pick_columns(self.columns, kept)
        known, gram = kept[: np.argmax(np.r_[kept >= self._known, True])], self.padded_gram
        moved = np.flatnonzero(known != np.arange(len(known)))
        gram[moved, : self._known] = gram[known[moved], : self._known]
        gram[: len(known), moved] = gram[: len(known), known[moved]]
        self.rows, self.means, self._known = self.rows[kept], self.means[kept], len(known)

    def _append_sparse(self, new: Array) -> Array:
        block, means = self._centred(self.whole.design.columns(new), new)
        self.columns = join_columns([self.columns, block], sparse=True) if len(self.rows) else block
        return means

    def _append_dense(self, new: Array) -> Array:
        design, count, means = self.whole.design, len(self.rows), np.zeros(len(new))
        if self._store is None or len(self._store) < count + len(new):
            old, self._store = self._store, np.empty((room_for(design, count + len(new)), design.shape[0]))
            if old is not None:
                self._store[:count] = old[:count]
        for span, block in design.panels(new):
            block, means[span] = self._centred(block, new[span])
            self._store[count : count + len(new)][span] = block.T
        self.columns = self._store[: count + len(new)].T
        return means

    def _centred(self, block: Columns, rows: Array) -> tuple[Columns, Array]:
        means = np.zeros(len(rows))
        if not self._centres:
            return block, means
        weights, is_feature = self.weights / self.weights.sum(), rows != self.whole.intercept
        # A quadratic's solvers need true means. Other losses may be flat at a huge entry, and depend on the rest.
        centred = centre if self.whole.loss.is_quadratic else centre_sparing_digits
        if not sp.issparse(block):
            means = centred(block, weights) * is_feature
            block[:, ~is_feature] = 1.0
            return block, means
        return centre_filled(block, weights, is_feature, centred)

    def restrict(self, x: Array) -> Array:
        part = x.copy() if self._is_whole else x[self.rows]
        if self._centres:
            part[self.form.ones] += self.means @ part
        return part

    def restricted(self, whole: Evaluation) -> Evaluation:
        """The same point on these rows. The whole problem's bound holds here too."""
        gradient = whole.gradient.take(self.rows, axis=0)
        if self._centres:
            gradient -= np.outer(self.means, gradient[self.form.ones])
        return replace(whole, x=self.restrict(whole.x), gradient=gradient)

    def expand(self, part: Array) -> Array:
        x = np.zeros(self.whole.shape)
        x[slice(None) if self._is_whole else self.rows] = part
        if self._centres:
            x[self.whole.intercept] -= self.means @ part
        return x

    def gram_pays(self) -> bool:
        """Whether the Hessian is one Gram matrix, whose missing part costs less than the passes that it speeds up."""
        (n, count), k, known = self.form.design.shape, self.form.shape[1], self._known
        if self.form.design.is_operator:
            return False
        if not self.is_fixed_quadratic or self.form.design.is_sparse or count > min(DENSE_LIMIT, 2 * n):
            return False
        cost = (count**2 - known**2) * n / 50 + 2 * count**2
        saving = count * (2 * n - count) * (0.2 + k / 70)
        return self.columns is None or cost <= saving * tuning.USUAL_PASSES

    def gram(self) -> Array:
        """Of a fixed quadratic. Only the columns that are new since the last call are multiplied."""
        known, count, weights = self._known, len(self.rows), self.weights
        if count > len(self.padded_gram):
            has_spare = known and not self._is_frugal
            room = min(3 * count, self.whole.shape[0], max(count, DENSE_LIMIT)) if has_spare else count
            self.padded_gram, old = np.empty((room, room)), self.padded_gram
            self.padded_gram[:known, :known] = old[:known, :known]
        gram, self._known = self.padded_gram[:count, :count], count
        if known == count:
            return gram
        if self._on_device:
            gram[known:] = self._on_device.gram(weights, known)
        elif self.columns is None and (blocks := self.form.design.row_blocks(np.arange(count))) is not None:
            gram[known:] = 0.0
            for rows, block in blocks:
                block *= np.sqrt(weights[rows, None])
                gram[known:] += block[:, known:].T @ block
        elif self.columns is None:
            for span, block in self.form.design.panels(np.arange(known, count)):
                gram[known:][span] = self.form.design.transposed_times(weights[:, None] * dense(block)).T
        elif known and not sp.issparse(self.columns):
            for top in range(known, count, _PANEL):
                np.matmul(self.columns.T[top : top + _PANEL] * weights, self.columns, out=gram[top : top + _PANEL])
        else:
            gram[:] = weighted_gram(self.columns, weights)
        gram[:known, known:] = gram[known:, :known].T
        return gram
