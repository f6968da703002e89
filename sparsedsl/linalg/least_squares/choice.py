"""Choosing a method of least squares by the pattern of the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...arrays import Array
from ..factors import DENSE_LIMIT, Solve
from ..fill import elimination
from .banded import BandedQR
from .bordered import Bordered, DualNormal, border_cost
from .iterative import USUAL_STEPS, Iterative, product_cost
from .normal import DenseCholesky
from .rows import LeastSquares, Rows, Selection
from .sparse import SparseCholesky

_MOST_DENSE_ENTRIES = 50_000_000
_THIN = 0.02  # the share of entries below which a border stays sparse
_LEAST_GAIN = 1.5  # of conjugate gradients, whose count is a guess
_MOST_DUAL = 0.9  # rows for each column
_NARROW = 12  # a band for which no other order or factor is worth a look
_MOST_FULL = 40  # columns beside a band
_MOST_PRODUCTS, _MOST_SPARSE = 500_000_000, 1_000_000  # past these, finding a sparse factor's pattern takes seconds


def cheapest(rows: Rows, fixed: Array, movable: Array, of_data: Array) -> tuple[Rows, LeastSquares] | None:
    """The same rows, and a method for them. None if each would take too much memory.

    The flags are for the rows: those whose weights are `fixed`; those that are `movable` among the dense ones; and
    those of the design, which may be better there all together, or left to conjugate gradients.
    """
    counts, width = np.diff(rows.sparse.indptr), rows.sparse.shape[1]
    is_long = movable & (counts > 30 + 3 * np.sqrt(width))
    count = int(np.count_nonzero(is_long))
    is_blocky = 10 * count > width and 7 * counts[is_long].sum() < count * width  # as a design for many outputs is
    if count * width <= _MOST_DENSE_ENTRIES and not is_blocky:
        rows = rows.made_dense(is_long, is_thin=False)
    found: list[tuple[Rows, LeastSquares]] = [(rows, DenseCholesky(rows, fixed))] if width <= DENSE_LIMIT else []
    may_be_thin, is_crowding = bool(movable[rows.at_dense].all()), (is_long | of_data) & (counts > 2)
    # Short sums that cross, as a table's margins do, fill a factor too.
    choices = [
        rows,
        *_with_borders(rows, [is_crowding, is_crowding | (movable & (counts > _NARROW))], counts, may_be_thin),
    ]
    if may_be_thin and movable[counts > 1].all():
        found += _dual_normal(rows)
    for own in choices:
        count, best = len(own.at_dense), min((method.cost for _, method in found), default=np.inf)
        if count <= DENSE_LIMIT and border_cost(own) < best:
            for core in _cores(own, best):
                found.append((own, Bordered(core, own) if count else core))
    best, (count, used) = min((method.cost for _, method in found), default=np.inf), rows.dense.shape
    # Where the dense rows reach only some of the columns, the others can go first and leave one dense front.
    if count and 2 * used < width and used**2 * (used / 40 + count / 20) < best and may_be_thin:
        whole = rows.made_sparse()
        found += [(whole, core) for core in _cores(whole, np.inf)]
    # A method that keeps its digits is worth twice the time.
    rows, exact = min(found, key=lambda pair: pair[1].cost / (1 + pair[1].is_orthogonal), default=(rows, None))
    is_dense = np.zeros(len(counts), bool)
    is_dense[rows.at_dense] = True
    method = _iterative(rows, of_data & (is_dense | (counts > 2)), exact) or exact
    return None if method is None else (rows, method)


def _with_borders(rows: Rows, borders: list[Array], counts: Array, may_be_thin: bool) -> Iterator[Rows]:
    """With each set of flagged rows, which holds the one before, among the dense ones."""
    last, width = 0, rows.sparse.shape[1]
    for flags in borders:
        if last < (count := int(np.count_nonzero(flags))) < min(width, DENSE_LIMIT):
            is_thin, last = may_be_thin and rows.dense.size + counts[flags].sum() < _THIN * count * width, count
            if is_thin or count * width <= _MOST_DENSE_ENTRIES:
                yield rows.made_dense(flags, is_thin)


def _dual_normal(rows: Rows) -> list[tuple[Rows, LeastSquares]]:
    """If the rows with several entries are sparse, and far fewer than the columns."""
    flags, width = np.diff(rows.sparse.indptr) > 1, rows.sparse.shape[1]
    count, entries = np.count_nonzero(flags) + len(rows.at_dense), rows.sparse.nnz + rows.dense.size
    if not flags.any() or count > _MOST_DUAL * width or entries > 0.1 * count * width:
        return []
    own, every = rows.made_dense(flags, is_thin=True), np.ones(width, bool)
    border = sp.csr_array((own.dense.data, own.dense.indices, own.dense.indptr), (count, width))
    found = cheapest(Rows.of(border.T), ~every, every, ~every)
    return [] if found is None else [(own, DualNormal(BandedQR(own, None, 0), own, *found))]


def _iterative(rows: Rows, flags: Array, exact: LeastSquares | None) -> Iterative | None:
    """None unless it promises to gain."""
    worth = np.inf if exact is None else exact.cost / _LEAST_GAIN
    if not flags.any() or USUAL_STEPS * product_cost(rows) > worth:
        return None
    others, count = ~flags, np.count_nonzero(~flags[rows.at_dense])
    if count > DENSE_LIMIT or count * rows.dense.shape[1] > _MOST_DENSE_ENTRIES:
        return None
    kept = Selection(rows, others, may_be_thin=False)
    for core in _cores(kept.rows, worth):
        first = Bordered(core, kept.rows) if count else core
        if (method := Iterative(Selection(rows, flags, may_be_thin=True), kept, first, exact)).cost < worth:
            return method
    return None


def has_own_columns(matrix: Any) -> bool:
    """Whether each row of a CSR matrix has a column that no later row has, which makes them independent."""
    last = np.full(matrix.shape[1], -1)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    np.maximum.at(last, matrix.indices[matrix.data != 0], rows[matrix.data != 0])
    return bool(np.bincount(last + 1, minlength=matrix.shape[0] + 1)[1:].all())


def least_squares_with(matrix: Any) -> Solve | None:
    """What minimises |matrix @ d - right|, for a sparse matrix of full rank. None unless it has a banded QR."""
    rows = Rows.of(matrix)
    if not (cores := [core for core in _cores(rows, np.inf) if core.is_orthogonal]):
        return None
    cores[0].factor(rows, zeros := np.zeros(matrix.shape[1]))
    return lambda right: cores[0].solve(zeros, -right, 0.0)[0]


def least_preimage(matrix: Any, right: Array) -> Array | None:
    """The shortest u for which matrix.T @ u is `right`, as nearly as may be. None if that costs too much."""
    flags, squares = np.ones(matrix.shape[0], bool), (matrix * matrix).sum(axis=0)
    if (found := cheapest(Rows.of(matrix), flags, flags, ~flags)) is None:
        return None
    (rows, method), u = found, np.zeros(len(flags))
    method.factor(rows, 1e-14 * np.where(squares > 0, squares, 1.0))
    for _ in range(3):
        u += method.solve(matrix.T @ u - right, np.zeros(len(u)), np.inf)[1]
    return u


def _cores(rows: Rows, best: float) -> list[BandedQR | SparseCholesky]:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    (starts, columns), width = rows.pattern, rows.sparse.shape[1]
    is_hub = np.bincount(columns, minlength=width) > 30 + 3 * np.sqrt(len(starts))
    hubs, others = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    cores: list[Any] = []
    if len(hubs) <= _MOST_FULL:
        cores.append(BandedQR(rows, np.r_[others, hubs] if len(hubs) else None, len(hubs)))
        if cores[0].band <= _NARROW:
            return cores
    if (products := np.square(np.diff(starts), dtype=float).sum()) > min(_MOST_PRODUCTS, 4 * best):
        return []
    found = elimination(rows.sparse) if width <= _MOST_SPARSE else None
    if cores and products < _NARROW**2 * len(starts) and (found is None or found.others.max() <= _NARROW):
        ones = sp.csr_array((np.ones(len(columns), np.float32), columns, starts), rows.sparse.shape)
        pattern = sp.csr_array(ones.T @ ones)
        order = others[reverse_cuthill_mckee(pattern[others][:, others] if len(hubs) else pattern, True)]
        if (banded := BandedQR(rows, np.r_[order, hubs], len(hubs))).band <= _NARROW:
            return [banded]
    return [] if found is None else [SparseCholesky(rows, found)]
