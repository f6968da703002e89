"""Replacing the many rows of a least-squares loss by a few that have the same means and covariances.

The loss is a quadratic form in the Gram matrix of the ones, the features and the targets. A Cholesky factor of that
matrix has it too, with one row a column, and a reflection turns the factor's first column back into ones.

The least eigenvalue of the Gram matrix bounds the rounding error as a share of the loss at every point, and the gap
includes that share. A path is compressed where the passes that this spares cost more than it does; outside memory,
where the columns cannot be held.
"""

from dataclasses import replace

import numpy as np

from ...arrays import EPS, Array
from ...form.form import Form
from ...kernels.threads import serial_blas, summed
from ...language.data_term import RowSum
from ...storage.design import RowBlocks
from ...storage.in_memory import DenseDesign

_WIDEST = 2000


def compression_pays(form: Form, solves: int) -> bool:
    """Whether the Gram matrix costs less than the passes of so many solves."""
    loss, (n, p), k = form.loss, form.design.shape, form.shape[1]
    if not isinstance(loss, RowSum) or not loss.is_distance:
        return False
    if not all(o.atom.is_set or o.atom.has("dual_norm") for penalty in form.penalties for o in penalty.opaque):
        return False  # a term that may be negative would let the loss's error exceed that share of the objective
    width = p + k
    if width > _WIDEST or k >= p or form.design.is_sparse or form.design.is_operator:
        return False
    if form.design.residence:  # it takes two passes, where a path that cannot hold its columns takes some at each point
        return solves > 1 and n > 2 * width and not form.design.can_hold(p)
    # In nanoseconds. Half of the Gram matrix is not counted, since a long path would build much of it anyway.
    return solves * (n - 2 * width) * (p * (0.15 + k / 10) + 10 * k) > 1e6 + n * width**2 / 100 + width**3 / 20


def compressed(form: Form) -> tuple[Form, float]:
    """A form, and a share of the loss that bounds the difference between the two at every point.

    The share is inf where the columns are dependent, since rounding error then exceeds the least eigenvalue.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    loss, design = form.loss, form.design
    assert isinstance(loss, RowSum)
    features, total = np.delete(np.arange(design.shape[1]), [] if form.ones is None else form.ones), loss.weights.sum()
    if not total > 0 or (blocks := design.row_blocks(features)) is None:
        return form, np.inf
    weights, targets = loss.weights / total, loss.targets if form.offset is None else loss.targets - form.offset
    means = np.r_[design.transposed_times(weights)[features, 0], weights[:, 0] @ targets]
    gram = _centred_gram(blocks, targets, np.sqrt(weights), means)
    lengths, rows = np.sqrt(gram.diagonal()), len(gram)
    with serial_blas():
        factor, failure = dpotrf(gram / np.outer(lengths, lengths), lower=True)
        if failure:
            return form, np.inf
        inverse = np.abs(dtrtri(factor, lower=True)[0])
    # Two bounds on the reciprocal of the least eigenvalue, which magnifies the errors of the products and the means.
    gain = min(np.square(inverse).sum(), inverse.sum(axis=0).max() * inverse.sum(axis=1).max())
    share = 32 * EPS * rows * gain + 4 * EPS * np.sqrt(gain * np.square(means / lengths[1:]).sum())
    if not share < 1:
        return form, np.inf
    columns = _spread(factor[1:] * lengths[1:, None]) + means[:, None]
    X = np.ones((design.shape[1], rows))
    X[features] = columns[: len(features)]
    small = loss.distance_to(np.ascontiguousarray(columns[len(features) :].T), total / rows)
    return replace(form, design=DenseDesign(X.T), offset=None, loss=small), float(share)


def _centred_gram(blocks: RowBlocks, targets: Array, roots: Array, means: Array) -> Array:
    """Of the ones, the features and the targets, in that order."""
    count = len(means) - targets.shape[1]
    others = roots * np.c_[np.ones(len(targets)), targets - means[count:]]

    def products(rows: slice, block: Array) -> Array:
        block -= means[:count]
        block *= roots[rows]
        return np.vstack([block.T @ block, others[rows].T @ block])

    own, cross = np.vsplit(summed(products, blocks), [count])
    order = np.r_[count, :count, count + 1 : len(means) + 1]
    return np.block([[own, cross.T], [cross, others.T @ others]])[np.ix_(order, order)]


def _spread(vectors: Array) -> Array:
    """The rows, under the scaled reflection that takes the first unit vector to the ones."""
    size = vectors.shape[1]
    normal = np.eye(1, size)[0] - 1 / np.sqrt(size)
    return np.sqrt(size) * (vectors - np.outer(vectors @ normal, 2 * normal / (normal @ normal)))
