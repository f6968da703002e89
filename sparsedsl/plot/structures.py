"""What a fit's penalties say about how to draw it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..atoms import Differences, IndexSets
from ..atoms.latent import LatentNorms
from ..compiler.model import Piece, unwhitened
from ..structure.axis import Axis
from ..structure.forest import Forest, as_forest
from .results import Fit


@dataclass(frozen=True)
class Table:
    """Values as a matrix whose `rows` a structure indexes. `quantity` says what they are."""

    values: Array
    rows: Axis
    columns: Axis
    quantity: str

    @classmethod
    def of(cls, array: Array, labels: Sequence[Any], axis: int | None, quantity: str) -> Self:
        values = array.reshape(len(array) if array.ndim else 1, -1)
        labels = [*labels, None, None] if array.ndim <= 2 else [None, None]
        rows, columns = (Axis(size, names) for size, names in zip(values.shape, labels, strict=False))
        return cls(values.T, columns, rows, quantity) if axis == 1 else cls(values, rows, columns, quantity)

    @property
    def live(self) -> Array:
        """Whether each row has a non-zero."""
        return np.count_nonzero(self.values, axis=1) > 0


def table_of(fit: Fit, piece: Piece | None = None) -> Table:
    """A piece's argument, else `fit.coef`, on the scale that penalties see. A pickled fit has only the original."""
    if fit.origin is None:
        return Table.of(fit.coef, fit.axis_labels, 0, "coefficient")
    model = fit.origin.model
    if piece is None:
        coef, scale = fit.coef, model.default("plot draws fit.coef").column_scale
        return Table.of(coef if scale is None else (coef.T * scale).T, fit.axis_labels, 0, _quantity(scale is not None))
    expression, domain = piece.expression, model.domain(piece.expression)
    scaled = any(variable.column_scale is not None for variable in expression.variables())
    quantity = _quantity(scaled) if expression is model.main else "standardised " * scaled + repr(expression)
    labels = [domain.names(axis) for axis in range(expression.ndim)]
    return Table.of(piece.argument(fit.origin.point), labels, _atom(piece).axis, quantity)


def _quantity(is_standardised: bool) -> str:
    return "standardised " * is_standardised + "coefficient"


def _atom(piece: Piece) -> Any:
    """A count, or a penalty that the compiler knows only by its methods, may still show its groups."""
    return getattr(getattr(piece.function, "penalty", piece.function), "groups", piece.function)


def has_groups(piece: Piece) -> bool:
    return isinstance(getattr(_atom(piece), "sets", None), IndexSets) and _atom(piece).names is not None


def structured_pieces(fit: Fit) -> list[Piece]:
    """Those with named groups or a graph, in the order written. A pickled fit has none."""
    pieces = [] if fit.origin is None else fit.origin.model.pieces
    return [unwhitened(piece) for piece in pieces if has_groups(piece) or isinstance(piece.function, Differences)]


@dataclass(frozen=True)
class Groups:
    """`names` follows `sets`, and `rank` is where the user listed each.

    `forest` is None if two partly overlap, or if latent ones overlap at all: a non-zero then shows no group active.
    """

    piece: Piece
    sets: IndexSets
    names: list[Any]
    rank: Array
    forest: Forest | None
    axis: int

    @classmethod
    def of(cls, piece: Piece) -> Self:
        atom = _atom(piece)
        sets, size = atom.sets, piece.expression.shape[atom.axis]
        rank = np.arange(len(sets)) if atom.order is None else atom.order
        forest = None
        if np.bincount(sets.members).max() == 1:  # as given, so that a node with one child keeps its place
            forest = Forest(np.full(size, -1), sets.parent)
            forest.owner[sets.members] = sets.holder
        elif not isinstance(atom, LatentNorms) and (found := as_forest(sets, size)) is not None:
            forest, first = found[0], np.unique(found[1], return_index=True)[1]
            sets, rank = forest.as_sets(), rank[first]
        return cls(piece, sets, [atom.names[i] for i in rank.tolist()], rank, forest, atom.axis)

    def for_colouring(self, fits: Iterable[Fit]) -> tuple[Array, list[Any], list[Any]]:
        """Each variable's position in the names, or -1; the names, in the user's order; and those of the latent
        groups that are active in one of the fits, but have no variable's largest part."""
        size, order = self.piece.expression.shape[self.axis], np.argsort(self.rank)
        is_shared = np.zeros(len(order), bool)
        if self.forest is not None:
            codes = self._main_branches(self.forest)
        elif isinstance(atom := _atom(self.piece), LatentNorms):
            codes, is_shared = _largest_parts(
                atom, size, (self.piece.argument(f.origin_for("plot").point) for f in fits)
            )
        else:
            codes = self._first_active(size, {name for fit in fits for name in fit.active_groups})
        names = [self.names[i] for i in order]
        return np.append(np.argsort(order), -1)[codes], names, [self.names[i] for i in order[is_shared[order]]]

    def _first_active(self, size: int, active: Collection[Any]) -> Array:
        """Each variable's group, or -1."""
        sets, codes = self.sets.in_full(), np.full(size, -1)
        proper = np.flatnonzero(sets.sizes[sets.holder] < size)
        is_idle, holders = np.array([name not in active for name in self.names]), sets.holder[proper]
        order = proper[np.lexsort((self.rank[holders], is_idle[holders]))]
        members, first = np.unique(sets.members[order], return_index=True)
        codes[members] = sets.holder[order][first]
        return codes

    def _main_branches(self, forest: Forest) -> Array:
        """Each variable's branch at the tree's first fork, or -1."""
        parent, keep = forest.parent, np.zeros(len(forest), bool)
        counts, child = np.bincount(parent + 1, minlength=len(parent) + 1), np.empty(len(parent) + 1, np.int64)
        child[parent + 1], node = np.arange(len(parent)), -1
        while counts[node + 1] == 1:
            keep[node := child[node + 1]] = True
        keep[parent == node] = True
        return np.append(np.flatnonzero(keep), -1)[forest.keeping(keep).owner]


def _largest_parts(atom: LatentNorms, size: int, points: Iterable[Array]) -> tuple[Array, Array]:
    """The set that has each variable's largest part at any point, or -1; and flags for the other sets with a part."""
    (paid, numbers), codes = atom.paid, np.full(size, -1)
    parts, holders = np.zeros(len(paid.members)), numbers[paid.holder]
    for point in points:
        parts = np.maximum(parts, np.abs(atom.parts(point)).max(axis=1))
    order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)]
    free = np.flatnonzero(atom.weights[atom.sets.holder] == 0)
    members, first = np.unique(np.r_[atom.sets.members[free], paid.members[order]], return_index=True)
    codes[members] = np.r_[atom.sets.holder[free], holders[order]][first]
    return codes, np.isin(np.arange(len(atom.sets)), np.setdiff1d(holders[order], codes))
