"""Coordinates in which a group's 2-norm is the root mean square of its centred contribution to the predictions.

Most groups get the singular vectors of their standardised columns. That would fill in a factor's sparse columns, so
columns with no row in common are only scaled, and joined by what they leave of the constant column. Those coordinates
can also stand for a contribution that is not centred, but that has a greater norm and gains nothing on an intercept.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..size_limits import check_size
from ..storage.columns import Columns, are_constant, centre, weighted_gram
from ..storage.design import Design
from .index_sets import IndexSets
from .stencils import LazyMatrix

_MOST_UNGROUPED = 48  # dense columns that get such coordinates too, so that they are independent


class _Block(NamedTuple):
    """For coefficients w and coordinates u: u = root @ w - lift * (means @ w), and w = basis @ u - null * (least @ u).

    The intercept then gains (ones + least) @ u.
    """

    root: Any
    basis: Any
    means: Array
    rank: int
    constant: Array | None  # coefficients that add 1 to every prediction
    lift: Any = 0.0
    ones: Any = 0.0
    least: Any = 0.0
    null: Any = 0.0


def _rotated(columns: Columns, weights: Array, precision: float) -> _Block:
    if sp.issparse(columns):
        means = weights @ columns
        covariance = weighted_gram(columns, weights) - np.outer(means, means)
        deviations, blur = np.sqrt(covariance.diagonal().clip(0)), 3e-7
        live = deviations > blur * np.abs(means)
        squares, vectors = np.linalg.eigh(covariance[np.ix_(live, live)] / np.outer(deviations[live], deviations[live]))
        sizes, directions = np.sqrt(squares.clip(0)), vectors.T
    else:
        means, blur = centre(columns, weights), max(16 * precision, 1e-13)
        columns *= np.sqrt(weights)[:, None]
        triangle = np.asarray(np.linalg.qr(columns, "r"))
        deviations = np.linalg.norm(triangle, axis=0)
        live = ~are_constant(means, deviations, precision)
        _, sizes, directions = np.linalg.svd(triangle[:, live] / deviations[live], full_matrices=False)
    kept = sizes > blur * np.linalg.norm(np.abs(directions) * (1 + np.abs(means[live]) / deviations[live]), axis=1)
    rank = int(kept.sum())
    root, basis = np.zeros((2, max(rank, 1), len(means)))
    root[:rank, live] = sizes[kept, None] * directions[kept] * deviations[live]
    basis[:rank, live] = directions[kept] / sizes[kept, None] / deviations[live]
    null = np.eye(len(means)) - basis.T @ root
    constant = null @ (null.T @ means / np.where(live, deviations, 1.0) ** 2)
    is_spanned = (np.abs(means @ null) > 1e-8 * (np.abs(means) + deviations)).any()
    return _Block(
        _exactly_dependent(root, rank), basis.T, means, rank, constant / (means @ constant) if is_spanned else None
    )


def _exactly_dependent(root: Array, rank: int) -> Array:
    """Where its columns are whole multiples of others added up, as a factor's are, it is rounded to keep them so.

    A certificate cannot tell a dependence that rounding has blurred from a faint direction.
    """
    if not 0 < rank < root.shape[1]:
        return root
    from scipy.linalg import qr

    kept = qr(root, mode="r", pivoting=True)[1][:rank]
    multiples = np.linalg.solve(root[:, kept], root)
    if np.abs(multiples - multiples.round()).max() > 1e-9:
        return root
    own, is_shared = root[:, kept], np.count_nonzero(multiples.round(), axis=1) > 1
    unit = np.exp2(np.frexp(np.abs(own * is_shared).max(axis=1, keepdims=True))[1] - 44)
    return np.where(is_shared, np.round(own / unit) * unit, own) @ multiples.round()


def _apart(columns: Columns, weights: Array) -> _Block | None:
    """None unless they are sparse, several, and no row that counts or is held out has two."""
    if not sp.issparse(columns) or np.bincount(columns.indices).max(initial=0) > 1:
        return None
    means, squares = weights @ columns, weights @ columns.power(2)
    if (count := len(live := np.flatnonzero(squares))) < 2:
        return None
    roots, shares = np.sqrt(squares[live]), np.divide(means, squares, out=np.zeros(len(means)), where=squares > 0)
    rest = float(np.sqrt(weights @ np.square(1 - columns @ shares)))
    root = sp.csr_array((roots, (np.arange(count), live)), (count + (rest > 1e-12), len(means)))
    basis, lift = sp.csr_array((1 / roots, (live, np.arange(count))), (len(means), count)), roots * shares[live]
    if rest > 1e-12:
        basis = sp.hstack([basis, sp.csr_array(-shares[:, None] / rest)])
        return _Block(root, basis, means, count, None, np.r_[lift, rest], np.r_[np.zeros(count), 1 / rest])
    weighted = (squares - means**2) * shares  # by the variances
    least = weighted[live] / roots / (weighted @ shares)
    # Such a level's coefficient is 0 once the others have moved.
    unseen = (squares == 0) & (np.diff(columns.indptr) > 0)
    if unseen.any():
        basis = basis + sp.csr_array(1.0 * unseen[:, None]) @ sp.csr_array(least[None])
    return _Block(root, basis, means, count - 1, shares + unseen, lift, 0.0, least, shares + unseen)


class Whitening(LazyMatrix):
    """From coefficients of this shape, one row a column of the design, to their groups' coordinates.

    `sets` lists each group's. The columns in no group follow, and those of `fixed` groups stay at zero.
    `constant` has coefficients that add 1 to every prediction and cost nothing, or else zeros.
    """

    def __init__(self, design: Design, weights: Array, groups: IndexSets, fixed: Array, shape: Shape) -> None:
        self.array_shape, self.groups, weights, p = shape, groups, weights / weights.sum(), design.shape[1]
        uses, is_fixed = np.bincount(groups.members, minlength=p), np.zeros(p, bool)
        is_fixed[groups.members[fixed[groups.holder]]] = True
        members, rest = np.split(groups.members, groups.starts[1:-1])[: len(groups)], np.flatnonzero(uses == 0)
        self.are_disjoint = uses.max() <= 1
        if not design.is_sparse and 0 < len(rest) <= _MOST_UNGROUPED:
            members, rest = [*members, rest], rest[:0]
        if design.can_hold(p):
            design.prefetch(np.arange(p))
        blocks = [self._block(design, weights, own, is_fixed[own]) for own in members]
        if len(rest):
            deviations = design.deviations(weights)[rest]
            scale = np.where(deviations > 0, deviations, 1.0)
            members.append(rest)
            blocks.append(_Block(sp.diags_array(scale), sp.diags_array(1 / scale), np.zeros(len(rest)), 0, None))
        heights, listed = [block.root.shape[0] for block in blocks], np.concatenate(members)
        placing = sp.csr_array((np.ones(len(listed)), (listed, np.arange(len(listed)))), (p, len(listed)))
        widths = list(map(len, members))

        def by_block(name: str, sizes: Sequence[int]) -> Any:
            parts = [np.broadcast_to(getattr(block, name), size) for block, size in zip(blocks, sizes, strict=True)]
            own = sp.csr_array((np.concatenate(parts), np.arange(sum(sizes)), offsets(sizes)), dtype=float)
            own.eliminate_zeros()
            return own

        self.root = sp.csr_array(sp.block_diag([block.root for block in blocks]) @ placing.T)
        self.basis = sp.csc_array(placing @ sp.block_diag([block.basis for block in blocks]))
        self.lift, self.least = by_block("lift", heights).T, by_block("least", heights)
        self.means, self.null = by_block("means", widths) @ placing.T, placing @ by_block("null", widths).T
        self.ones, self.is_unseen = by_block("ones", heights).sum(axis=0), abs(self.root).sum(axis=0) == 0
        self.sets = IndexSets.listed(heights[: len(groups)], np.arange(sum(heights[: len(groups)])))
        self.ranks, self.constant = np.array([block.rank for block in blocks[: len(groups)]]), np.zeros(p)
        spanning = [
            (own, block.constant) for own, block in zip(members, blocks, strict=True) if block.constant is not None
        ]
        for own, constant in spanning:
            self.constant[own] += constant / len(spanning)
        touched = design.entries / p
        self.entries = sum(
            touched * len(own) if sp.issparse(b.root) else design.shape[0] * len(b.root)
            for b, own in zip(blocks, members, strict=True)
        )

    @staticmethod
    def _block(design: Design, weights: Array, members: Array, is_fixed: Array) -> _Block:
        what = f"Orthonormalising a group of {len(members):,} columns"
        design.check_copy(what, len(members) * design.shape[0])
        columns = design.columns(members)
        if is_fixed.any():
            columns = sp.csc_array(columns.multiply(~is_fixed)) if sp.issparse(columns) else columns * ~is_fixed
        if (block := _apart(columns, weights)) is None:
            check_size("factor_rows", len(members), what, "Use weights='sqrt_size' and standardize=True in its place")
            block = _rotated(columns, weights, design.precision)
        return block

    @property
    def image_shape(self) -> Shape:
        return self.root.shape[0], *self.array_shape[1:]

    def __matmul__(self, x: Array) -> Array:
        x = x.reshape(self.array_shape[0], -1)
        return np.ravel(self.root @ x - self.lift @ (self.means @ x))

    def reached(self, flags: Array) -> Array:
        """Spared columns are in no group."""
        return np.zeros(self.image_shape, bool)

    @cached_property
    def matrix(self) -> Any:
        outputs = sp.eye_array(int(np.prod(self.array_shape[1:])))
        return sp.csr_array(sp.kron(self.root - self.lift @ self.means, outputs))

    def coefficients(self, u: Array) -> Array:
        """Those of least standardised norm."""
        u = u.reshape(len(u), -1)
        return np.where(self.is_unseen[:, None], 0.0, self.basis @ u - self.null @ (self.least @ u)).reshape(
            self.array_shape
        )

    def shift(self, u: Array) -> Array:
        """What the intercept gains beside them."""
        return (self.ones + self.least.sum(axis=0)) @ u
