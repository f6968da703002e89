"""Making exact the zeros and ties that the couplings' proxes have found."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..compiler.form import Form
from ..compiler.fusion import pairs_of
from ..kernels.forests import connect


class Snap:
    """A row with one entry that is zero makes that entry zero, and one with two of equal magnitude ties them."""

    def __init__(self, form: Form) -> None:
        self.form, penalty = form, form.penalty
        self.rules = []
        for coupling in form.couplings:
            matrix, kinked = coupling.matrix, ~coupling.penalty.free[:, 0] & (coupling.offset == 0)
            singles = np.flatnonzero(np.diff(matrix.indptr) == 1)
            entries = matrix.indices[matrix.indptr[singles]].astype(np.int64)
            # An entry that is tied to minus itself is zero.
            parts = zip(pairs_of(matrix), (singles, entries, entries, np.full(len(singles), -1.0)), strict=True)
            rows, tails, heads, signs = map(np.concatenate, parts)
            keep = kinked[rows] & (matrix.data[matrix.indptr[rows]] != 0) & (not coupling.is_smooth)
            self.rules.append((rows[keep], tails[keep], heads[keep], signs[keep] < 0))
        self.covered = np.broadcast_to(penalty.covered, form.shape).ravel()
        self.bounds = [np.broadcast_to(bound, form.shape).ravel() for bound in penalty.bounds or ()]

    def __call__(self, x: Array, images: Sequence[Array], share: float = 0.0) -> Array:
        """`images` are the couplings' proxes. Values up to `share` of the largest penalised entry count as zero."""
        shape, x, size = x.shape, x.ravel(), x.size
        tiny = 0.0
        if share:
            reached = self.covered.copy()
            for _, tails, heads, _ in self.rules:
                reached[tails] = reached[heads] = True
            tiny = share * np.abs(x[reached]).max(initial=0)
        is_zero = self.covered & (np.abs(x) <= tiny)
        held = np.flatnonzero(is_zero | (x == self.bounds[0]) | (x == self.bounds[1]) if self.bounds else is_zero)
        # Entry j is node j and its negative is node j + size, so that negative edges need no case of their own.
        link = np.arange(2 * size)
        for (rows, tails, heads, opposed), image in zip(self.rules, images, strict=True):
            tied = np.flatnonzero(np.abs(image[rows, 0]) <= tiny)
            tails, heads = tails[tied], heads[tied] + size * opposed[tied]
            connect(link, np.r_[tails, tails + size], np.r_[heads, (heads + size) % (2 * size)])
        piece, signs = np.minimum(link[:size], link[size:]), np.sign(link[size:] - link[:size]).astype(float)
        levels = np.bincount(piece, signs * x, size) / np.maximum(np.bincount(piece, minlength=size), 1)
        levels[piece[held]] = signs[held] * x[held]
        levels[piece[is_zero]] = 0.0
        snapped = signs * levels[piece]
        return (np.clip(snapped, *self.bounds) if self.bounds else snapped).reshape(shape)
