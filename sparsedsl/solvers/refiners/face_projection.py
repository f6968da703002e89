"""Making exact the zeros and ties that the couplings' proxes have found."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...arrays import Array
from ...form.form import Form
from ...form.regulariser import Regulariser
from ...structure.forest import Forest
from ...structure.ties import tied_pieces

NOISE = 1e-6  # a share so small that removing it is worth any loss within the tolerance


class FaceProjection:
    """A row with one entry that is zero makes that entry zero, and one with two of equal magnitude ties them."""

    def __init__(self, form: Form, squares: Array | float = 1.0) -> None:
        """A tie is set to the mean of its entries, weighted by their columns' `squares`, to keep the predictions."""
        self.weights = np.broadcast_to(squares, form.shape).ravel()
        self.form, penalty = form, form.penalty
        self.rules = []
        for coupling in form.couplings:
            rows, tails, heads, signs = coupling.pairs()
            keep = (~coupling.penalty.free[:, 0] & (coupling.offset == 0))[rows] & (not coupling.is_smooth)
            self.rules.append((rows[keep], tails[keep], heads[keep], signs[keep] < 0))
        self.can_tie = [len(rule[0]) > 0 for rule in self.rules]
        self.covered = np.broadcast_to(penalty.covered, form.shape).flatten()
        for coupling in form.couplings:
            if (
                coupling.has_matrix
                and coupling.penalty.layers
                and not coupling.offset.any()
                and _mixes(coupling.matrix)
            ):
                self.covered[coupling.reached] = True  # orthonormalised groups, for one, vanish with their entries
        self.bounds = [np.broadcast_to(bound, form.shape).ravel() for bound in penalty.bounds or ()]

    def cleaner(self, x: Array, images: Sequence[Array], unit: float) -> Iterator[tuple[float, Array]]:
        """Other points, boldest first, in which a share of the largest penalised entry counts as zero.

        Where a dual lies on its limit, the prox is slow to show a zero; the objective of these points shows it.
        `unit` is an entry's natural size, which matters when the whole of x is noise.
        """
        reached = self.covered.copy()
        for _, tails, heads, _ in self.rules:
            reached[tails] = reached[heads] = True
        size, plain = max(np.abs(x.ravel()[reached]).max(initial=0), 1e-3 * unit), self(x, images)
        for share in (1e-4, 1e-5, NOISE, 1e-8):
            if np.array_equal(point := self(x, images, share * size), plain):
                return
            yield share, point

    def __call__(self, x: Array, images: Sequence[Array], tiny: float = 0.0) -> Array:
        """`images` are the couplings' proxes. Values up to `tiny` count as zero."""
        is_zero = self.covered & _vanishing(self.form.penalty, x, tiny)
        if not any(self.can_tie):
            x = np.where(is_zero, 0.0, x.ravel()).reshape(x.shape)
            return x if (bounds := self.form.penalty.bounds) is None else np.clip(x, *bounds)
        shape, x, size = x.shape, x.ravel(), x.size
        held = np.flatnonzero(is_zero | (x == self.bounds[0]) | (x == self.bounds[1]) if self.bounds else is_zero)
        ties = []
        for coupling, (rows, tails, heads, opposed), image in zip(self.form.couplings, self.rules, images, strict=True):
            tied = np.flatnonzero(_vanishing(coupling.penalty, image, tiny)[rows]) if len(rows) else rows
            ties.append((tails[tied], heads[tied], opposed[tied]))
        piece, signs = tied_pieces(size, ties)
        levels = np.bincount(piece, signs * x * self.weights / np.bincount(piece, self.weights)[piece], size)
        levels[piece[held]] = signs[held] * x[held]
        levels[piece[is_zero]] = 0.0
        projected = signs * levels[piece]
        return (np.clip(projected, *self.bounds) if self.bounds else projected).reshape(shape)


def _mixes(matrix: Any) -> bool:
    return bool(np.diff(matrix.tocsr().indptr).max(initial=0) > 2)


def _vanishing(penalty: Regulariser, values: Array, tiny: float) -> Array:
    """Flags over the flat entries. A norm has no kink at a small entry unless its whole group is small."""
    small = np.abs(values) <= tiny
    if not tiny or not penalty.layers:
        return small.ravel()
    kinked = (values == 0) | ~penalty.joint | penalty.opaque_entries
    if penalty.l1 is not None:
        kinked |= penalty.l1 > 0
    for forest in (layer.flat.forest for layer in penalty.layers):
        large = Forest(np.where(small.ravel(), -1, forest.owner), forest.parent).sizes()
        kinked |= np.append(large == 0, False)[forest.owner].reshape(values.shape)
    return (small & kinked).ravel()
