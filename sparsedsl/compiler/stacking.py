"""Several losses as one: a single sparse design, centred within each task, and a single term where they are alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..form.stacked import Stacked
from ..language.data_term import DataTerm, RowSum


def stacked(terms: Sequence[DataTerm], outputs: int) -> DataTerm:
    if len(terms) == 1 and terms[0].shape[1] == outputs:
        return terms[0]
    runs: list[list[Any]] = []
    for term in terms:
        if runs and isinstance(term, RowSum) and term.is_like(runs[-1][0]):
            runs[-1].append(term)
        else:
            runs.append([term])
    joined = [run[0] if len(run) == 1 else _joined(run) for run in runs]
    whole = joined[0] if len(joined) == 1 and len(terms) > 1 else Stacked(joined)
    whole.tasks = terms
    return whole


def _joined(terms: Sequence[RowSum]) -> RowSum:
    targets = np.concatenate([term.targets for term in terms], axis=None)
    weights = np.concatenate([np.broadcast_to(term.weights, term.shape) for term in terms], axis=None)
    return RowSum(terms[0].loss, targets[:, None], weights[:, None])


def centred(matrix: Any, is_loose: Array, is_used: Array) -> tuple[Any, Any]:
    """A CSC matrix, and the shifts S for which it is `matrix @ (I - S)`.

    An intercept is a loose column of ones on rows that no other intercept has. Each column that is not loose, and fills
    an intercept's rows, loses its mean over those that are used.
    """
    counts, columns = np.diff(matrix.indptr), np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))
    is_intercept = is_loose & (counts > 1) & (np.bincount(columns, matrix.data != 1, len(counts)) == 0)
    own = is_intercept[columns]
    shared = np.bincount(matrix.indices[own], minlength=matrix.shape[0]) > 1
    is_intercept &= np.bincount(columns, shared[matrix.indices], len(counts)) == 0
    own, task = is_intercept[columns], np.full(matrix.shape[0], -1)
    task[matrix.indices[own]] = columns[own]
    entries = np.flatnonzero((task[matrix.indices] >= 0) & ~is_loose[columns])
    if not len(entries):
        return matrix, None
    rows, values = matrix.indices[entries], matrix.data[entries]
    keys = columns[entries] * len(counts) + task[rows]
    firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])  # a task's rows are next to each other
    sizes, (column, intercept) = np.diff(np.r_[firsts, len(keys)]), divmod(keys[firsts], len(counts))
    used = np.add.reduceat(1.0 * is_used[rows], firsts)
    means = np.add.reduceat(np.where(is_used[rows], values, 0.0), firsts) / np.maximum(used, 1)
    least = np.minimum.reduceat(np.where(is_used[rows], np.abs(values), np.inf), firsts)
    means *= (sizes == counts[intercept]) & (1e7 * least > np.abs(means))  # a huge entry's mean would swamp the others
    data = matrix.data.copy()
    data[entries] -= np.repeat(means, sizes)
    shifts = sp.csr_array((means, (intercept, column)), (len(counts),) * 2)
    return sp.csc_array((data, matrix.indices, matrix.indptr), matrix.shape), shifts
