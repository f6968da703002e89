"""The few columns that a solver works on, with their Gram matrix."""

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..compiler.form import Form
from ..storage.design import Columns, Design, Subset, centre, dense, join_columns, pick_columns, weighted_gram
from ..storage.in_memory import held
from .linear import DENSE_LIMIT


class WorkingSet:
    """`form` is the whole problem with all other rows of x held at zero.

    With a free intercept its columns are centred, so that columns with large means do not slow a solver. The
    intercept takes up the difference.
    """

    form: Form

    def __init__(self, whole: Form) -> None:
        self.whole = whole
        self.rows, self.means = np.zeros(0, np.int64), np.zeros(0)
        self.columns: Columns | None = None  # None while they are too many to copy
        self._gram = np.zeros((0, 0))  # of the leading rows
        loss = whole.loss
        at_zero = loss.curvature(np.zeros(loss.shape)) if loss.has("curvature") else None
        self.weights = np.ones(loss.shape[0]) if at_zero is None else at_zero.diagonal.mean(axis=1)
        self.is_fixed_quadratic = loss.is_quadratic and at_zero is not None and at_zero.is_shared
        self._centres = whole.intercept is not None and bool(self.weights.any())

    def hold(self, wanted: Array) -> bool:
        """Change to the flagged rows, keeping what is known of those that stay. Return whether anything changed."""
        kept, is_new = np.flatnonzero(wanted[self.rows]), wanted.copy()
        is_new[self.rows] = False
        new = np.flatnonzero(is_new)
        if len(kept) == len(self.rows) > 0 and not len(new):
            return False
        design = self.whole.design
        if len(kept) < len(self.rows):
            known = kept[kept < len(self._gram)]
            self.rows, self.means, self._gram = self.rows[kept], self.means[kept], self._gram[known][:, known]
            self.columns = None if self.columns is None else pick_columns(self.columns, kept)
        restricted: Design
        if design.can_hold(len(kept) + len(new)) and (self.columns is not None or not len(kept)):
            block, means = self._centred(design.columns(new), new)
            self.columns = join_columns([self.columns, block], design.is_sparse) if len(kept) else block
            self.rows, self.means = np.r_[self.rows, new], np.r_[self.means, means]
            restricted = held(self.columns)
        else:
            fresh = [self._centred(block, new[span])[1] for span, block in design.panels(new)] if self._centres else []
            self.rows, self.columns = np.r_[self.rows, new], None
            self.means = np.concatenate([self.means, *(fresh or [np.zeros(len(new))])])
            restricted = Subset(design, self.rows, self.means)
        ones = None if self.whole.intercept is None else int(np.flatnonzero(self.rows == self.whole.intercept)[0])
        self.form = Form(
            restricted, self.whole.offset, self.whole.loss, self.whole.penalty.on_rows(self.rows), (), ones
        )
        return True

    def _centred(self, block: Columns, rows: Array) -> tuple[Columns, Array]:
        means = np.zeros(len(rows))
        if not self._centres:
            return block, means
        weights, is_feature = self.weights / self.weights.sum(), rows != self.whole.intercept
        if not sp.issparse(block):
            means = centre(block, weights) * is_feature
            block[:, ~is_feature] = 1.0
            return block, means
        # Only a column that is mostly filled can lie close to the ones, and centring it at most doubles it.
        filled = is_feature & (2 * np.diff(block.indptr) > block.shape[0])
        if not filled.any():
            return block, means
        part = dense(block[:, filled])
        means[filled] = centre(part, weights)
        order = np.argsort(np.argsort(filled, kind="stable"))
        return pick_columns(join_columns([block[:, ~filled], part], sparse=True), order), means

    def restrict(self, x: Array) -> Array:
        part = x[self.rows]
        if self._centres:
            part[self.form.ones] += self.means @ part
        return part

    def expand(self, part: Array) -> Array:
        x = np.zeros(self.whole.shape)
        x[self.rows] = part
        if self._centres:
            x[self.whole.intercept] -= self.means @ part
        return x

    @property
    def prefers_gram(self) -> bool:
        """Whether the Hessian is one fixed Gram matrix, and a product with it is cheaper than with the columns."""
        count = len(self.rows)
        return (
            self.is_fixed_quadratic
            and count <= DENSE_LIMIT
            and not self.form.design.is_sparse
            and (count <= 2 * self.form.design.shape[0])
        )

    def gram(self) -> Array:
        """Of a fixed quadratic. Only the columns that are new since the last call are multiplied."""
        known, count = len(self._gram), len(self.rows)
        if known < count:
            gram = np.empty((count, count))
            gram[:known, :known] = self._gram
            if self.columns is None:
                for span, block in self.form.design.panels(np.arange(known, count)):
                    gram[known:][span] = self.form.design.transposed_times(self.weights[:, None] * dense(block)).T
            else:
                new = self.columns[:, known:]
                gram[known:, known:] = weighted_gram(new, self.weights)
                if known:
                    gram[known:, :known] = dense((new * self.weights[:, None]).T @ self.columns[:, :known])
            gram[:known, known:] = gram[known:, :known].T
            self._gram = gram
        return self._gram
