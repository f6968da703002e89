"""The entries of the cones' rows that change from step to step. See `Balls`."""

import numpy as np
import scipy.sparse as sp

from ....arrays import Array, offsets
from ....linalg.least_squares.rows import Rows


class ConeExpansion:
    """For the cones that lie one after another from row `top` on, each with an unknown of its own in `columns`.

    If the heads are bounds, each takes in a mix of its tail's rows. Otherwise the heads are those unknowns.
    """

    def __init__(self, top: int, counts: Array, columns: Array, is_bound: bool) -> None:
        self.counts, self.is_bound, self.span = counts, is_bound, slice(top, top + int(counts.sum()))
        self.heads, self.of = top + offsets(counts)[:-1], np.repeat(np.arange(len(counts)), counts)
        is_tail = np.ones(len(self.of), bool)
        is_tail[self.heads - top] = False
        self.tails, self.owners = top + np.flatnonzero(is_tail), self.of[is_tail]
        self.columns = columns[self.owners]

    def _mixing(self, weights: Array, height: int) -> sp.csr_array:
        return sp.csr_array((weights, self.tails, offsets(self.counts - 1)), (len(self.counts), height))

    def with_room(self, rows: Rows) -> Rows:
        """With stored zeros wherever an entry may come to be, and with the long rows among the dense ones."""
        sparse, (height, width) = rows.sparse, rows.sparse.shape
        is_dense = np.zeros(height, bool)
        is_dense[rows.at_dense] = True
        is_sparse, listed = ~is_dense[self.tails], sparse.tocoo()
        places = [(listed.row, listed.col), (self.tails[is_sparse], self.columns[is_sparse])]
        if self.is_bound:
            reached = (self._mixing(np.ones(len(self.tails)), height) @ abs(sparse)).tocoo()
            places.append((self.heads[reached.row], reached.col))
        values = np.r_[listed.data, np.zeros(sum(len(own) for own, _ in places[1:]))]
        wider = sp.csr_array((values, tuple(map(np.concatenate, zip(*places, strict=True)))), sparse.shape)
        is_long = np.zeros(height, bool)
        is_long[self.span] = np.diff(wider.indptr)[self.span] > 30 + 3 * np.sqrt(width)
        if self.is_bound:
            is_long[self.heads[self.owners[(is_long | is_dense)[self.tails]]]] = True
        rows = Rows(wider.sorted_indices(), rows.dense, rows.at_dense).made_dense(is_long, is_thin=False)
        if (is_long | is_dense)[self.tails].any():
            rows = Rows(rows.sparse, np.pad(rows.dense, [(0, 0), (0, width - rows.dense.shape[1])]), rows.at_dense)
        return rows

    def locate(self, rows: Rows) -> None:
        """In the rows as they are finally held."""
        (starts, columns), (height, width) = rows.pattern, rows.sparse.shape
        number = np.full(height, -1)
        number[rows.at_dense] = np.arange(len(rows.at_dense))
        self.is_dense, self.dense_heads = number[self.tails] >= 0, np.flatnonzero(number[self.heads] >= 0)
        self.number, self.slots = number, starts[self.tails[~self.is_dense] + 1] - 1
        self.changes_dense = bool(self.is_dense.any() or len(self.dense_heads))
        if self.is_bound:
            of_entries = np.repeat(np.arange(height), np.diff(starts))
            heads = np.full(height, -1)
            heads[self.tails] = np.where(number[self.heads] < 0, self.heads, -1)[self.owners]
            self.sources = np.flatnonzero((heads[of_entries] >= 0) & (rows.sparse.data != 0))
            self.source_rows, keys = of_entries[self.sources], of_entries * width + columns
            self.targets = np.searchsorted(keys, heads[self.source_rows] * width + columns[self.sources])

    def write(self, rows: Rows, own_column: Array, mixes: Array, values: Array, dense: Array) -> None:
        """Into copies of the entries of `rows`. `own_column` and `mixes` have a value for each of the cones' rows."""
        own = self.tails - self.span.start
        values[self.slots] = own_column[own[~self.is_dense]]
        if self.is_bound and len(self.sources):
            np.add.at(values, self.targets, mixes[self.source_rows - self.span.start] * rows.sparse.data[self.sources])
        if len(self.dense_heads):
            mixing = self._mixing(mixes[own], len(self.number))[self.dense_heads]
            mixed = (mixing @ rows.sparse).toarray()[:, : dense.shape[1]] + mixing[:, rows.at_dense] @ rows.dense
            dense[self.number[self.heads[self.dense_heads]]] += mixed
        if self.is_dense.any():
            dense[self.number[self.tails[self.is_dense]], self.columns[self.is_dense]] = own_column[own[self.is_dense]]
