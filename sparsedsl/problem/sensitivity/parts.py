"""Each penalty and set of a compiled model, as an atom of `matrix @ x + offset`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, Shape
from ...atoms import Differences, GroupNorms, Magnitudes, Squares
from ...atoms.entrywise import Slopes, flat
from ...compiler.compiled import Compiled
from ...compiler.latent import lowered
from ...compiler.layout import Layout, constant_of
from ...compiler.model import Piece, unwrapped
from ...language.data_term import DataTerm
from ...language.linear_maps import Gather
from ...language.scalars import Values


@dataclass(frozen=True, eq=False)
class Part:
    """It acts on `positions` of the flat x, if it has them, and else on its piece's expression."""

    piece: Piece
    layout: Layout
    positions: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.piece.expression.shape if self.positions is None else self.positions.shape

    @cached_property
    def matrix(self) -> Any:
        if self.positions is None:
            return self.layout.matrix(self.piece.expression, self.piece.sees_scale)
        return Gather(self.positions.ravel(), math.prod(self.layout.shape)).matrix

    @cached_property
    def offset(self) -> Array:
        return constant_of(self.piece.expression) if self.positions is None else np.zeros(self.positions.size)

    @cached_property
    def own_weights(self) -> Array:
        """One for each norm or square. Any other atom has one in all."""
        if isinstance(atom := self.piece.function, GroupNorms):
            return atom.flattened(np.arange(math.prod(self.shape)).reshape(self.shape))[1]
        return flat(atom.weights, self.shape) if isinstance(atom, Magnitudes | Squares) else np.ones(1)

    def weights(self, values: Values, sizes: Array | None) -> Array:
        """With the multiplier. Under a concave function they are its slopes at the norms' `sizes`."""
        if (wrap := self.piece.wrap) is None or sizes is None:
            return self.piece.multiplier.evaluate(values) * self.own_weights
        return wrap.slopes(sizes, self.own_weights, values)


def parts_of(compiled: Compiled, pieces: Sequence[Piece] | None = None) -> list[Part]:
    """Of its own pieces, or of others on the same variables."""
    layout = compiled.layout
    plain, on_parts = lowered(pieces or compiled.solved.pieces, layout.hidden)
    parts = [Part(piece, layout, layout.placement_of_parts(hidden).positions) for piece, hidden in on_parts]
    for piece in plain:
        if isinstance(atom := piece.function, Differences):
            atom, expression = unwrapped(atom.composed(piece.expression.shape), piece.expression)
            piece = replace(piece, function=atom, expression=expression)
        if not isinstance(atom, DataTerm | Slopes):
            parts.append(Part(piece, layout))
    return parts
