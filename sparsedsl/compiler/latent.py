"""The rewrite that replaces a variable by the sum of its latent groups' parts.

The parts' groups are disjoint. The cheapest parts have the signs of their sum, so an L1 term or a sign limit on the
variable is the same term on the parts. A latent norm that cannot be rewritten acts through its own prox.

The model keeps its `LatentNorms` pieces either way. As a `GroupNorms` does, one describes a point through `names`,
`order`, `sets.sizes`, `weights` and `norms(piece.argument(point))`, which is the norm of each group's part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..atoms import Bounds, GroupNorms, IndexSets, Magnitudes, Squares
from ..atoms.base import Atom
from ..atoms.latent import LatentNorms
from ..language.data_term import DataTerm
from ..language.expressions import Variable
from ..language.linear_maps import Gather
from .model import Piece


class Parts:
    """A variable's hidden parts: its groups' members in a row along the axis, then the entries that cost nothing.

    `sources` has the parts' shape, and holds the flat position in the variable that each adds to.
    """

    def __init__(self, variable: Variable, atom: LatentNorms) -> None:
        self.variable, self.atom, members = variable, atom, atom.paid[0].members
        self.members = np.r_[members, np.setdiff1d(np.arange(variable.shape[atom.axis]), members)]
        self.sources = self.repeated(np.arange(variable.size).reshape(variable.shape))

    def repeated(self, values: Array) -> Array:
        return np.take(values, self.members, self.atom.axis)

    def summed(self, parts: Array) -> Array:
        total = np.bincount(self.sources.ravel(), parts.ravel(), self.variable.size)
        return total.astype(parts.dtype).reshape(self.variable.shape)

    def cheapest(self, value: Array) -> Array:
        parts, paid = self.repeated(value).astype(float), self.atom.parts(value)
        self.atom.by_slice(parts)[: len(paid)] = paid
        return parts

    def lifted(self, piece: Piece) -> Atom | None:
        """The piece's atom on the parts, where it is the same there."""
        atom, positions = piece.function, _picked(piece)
        if positions is None or piece.expression.parts[0][0].uid != self.variable.uid:
            return None
        if atom is self.atom:
            sets, numbers = atom.paid
            disjoint = IndexSets(sets.starts, np.arange(len(sets.members)), sets.parent)
            return GroupNorms(disjoint, atom.weights[numbers], axis=atom.axis)

        def spread(values: Array, default: float) -> Array:
            whole = np.full(self.variable.shape, default)
            whole.flat[positions] = np.broadcast_to(values, positions.shape)
            return self.repeated(whole)

        if isinstance(atom, Magnitudes):
            return Magnitudes(spread(atom.weights, 0.0))
        if isinstance(atom, Bounds) and all(np.isin(s, (0, -np.inf, np.inf)).all() for s in (atom.lower, atom.upper)):
            return Bounds(spread(atom.lower, -np.inf), spread(atom.upper, np.inf))
        return None


def hidden_parts(pieces: Sequence[Piece]) -> dict[Variable, Parts]:
    """For each variable that gains by the rewrite."""
    found = {}
    for piece in pieces:
        if isinstance(piece.function, LatentNorms) and len(piece.function.paid[0]) and _is_whole(piece):
            parts = Parts(piece.expression.parts[0][0], piece.function)
            others = [p for p in pieces if parts.variable in p.expression.variables()]
            others = [p for p in others if p is not piece and not (p.is_set and p.source is piece.source)]
            if _gains(parts, others):
                found[parts.variable] = parts
    return found


def _gains(parts: Parts, others: Sequence[Piece]) -> bool:
    losses = [piece for piece in others if isinstance(piece.function, DataTerm)]
    direct = [piece for piece in others if piece not in losses and _picked(piece) is not None]
    unlifted = [piece for piece in direct if parts.lifted(piece) is None]
    if any(not isinstance(piece.function, Squares) for piece in unlifted):
        return False  # on a sum of parts, that term would lose its exact zeros, ties or bounds
    # Beside a ridge alone, or in a plain distance, the norm's own prox solves the model as it stands.
    return len(unlifted) < len(direct) or not (unlifted or all(map(_is_whole, losses)))


def _is_whole(piece: Piece) -> bool:
    (variable, chain), *rest = piece.expression.parts
    return not (rest or chain) and piece.expression.constant is None and piece.expression.shape == variable.shape


def _picked(piece: Piece) -> Array | None:
    """The flat positions of the distinct entries of one variable that the argument is, if it is."""
    expression = piece.expression
    (variable, chain), *rest = expression.parts
    if rest or expression.constant is not None or len(chain) > 1:
        return None
    if not chain:
        return np.arange(variable.size).reshape(expression.shape)
    if isinstance(chain[0], Gather) and len(np.unique(chain[0].positions)) == expression.size:
        return chain[0].positions.reshape(expression.shape)
    return None


def lowered(pieces: Sequence[Piece], hidden: Mapping[Variable, Parts]) -> tuple[list[Piece], list[tuple[Piece, Parts]]]:
    """The pieces on the variables, with each latent norm known by its prox; and those that act on hidden parts."""
    plain, on_parts = [], []
    for piece in pieces:
        parts = hidden.get(piece.expression.parts[0][0]) if hidden else None
        if parts is not None and (atom := parts.lifted(piece)) is not None:
            on_parts.append((replace(piece, function=atom), parts))
        elif not isinstance(piece.function, LatentNorms):
            plain.append(piece)
        elif len(piece.function.paid[0]):
            entries, norm = piece.function.on_entries(piece.expression.shape)
            expression = piece.expression.gathered(entries, piece.expression.as_formula())
            plain.append(replace(piece, function=norm, expression=expression))
    return plain, on_parts
