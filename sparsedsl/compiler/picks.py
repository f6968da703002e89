"""Seeing through stacks, signs and factors to the entries that a penalty acts on, so that it gives exact zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array
from ..atoms import Bounds, GroupNorms, Magnitudes, Squares
from ..atoms.entrywise import flat
from ..language.expressions import Expression, Variable
from ..language.linear_maps import Gather, Mix, Product
from .model import Piece


@dataclass(frozen=True)
class Pick:
    """The flat `places` of an expression hold `factors` times these `entries` of a variable."""

    variable: Variable
    places: Array
    entries: Array
    factors: Array


def picks_of(expression: Expression) -> list[Pick] | None:
    """None unless each place of the linear part holds at most one entry, and each entry is in at most one place."""
    matrices: dict[Variable, Any] = {}
    for variable, chain in expression._parts:
        step = chain[0] if chain else Gather(np.arange(variable.size), variable.size)
        if len(chain) > 1 or isinstance(step, Product) or step.matrix.nnz > expression.size:
            return None
        matrices[variable] = matrices[variable] + step.matrix if variable in matrices else step.matrix
    picks = [Pick(variable, *sp.find(matrix)) for variable, matrix in matrices.items()]
    lists = [np.concatenate([np.zeros(0, int), *(pick.places for pick in picks)]), *(pick.entries for pick in picks)]
    return picks if all(len(np.unique(own)) == len(own) for own in lists) else None


def without_factors(pieces: Sequence[Piece]) -> list[Piece]:
    """The same functions, with the factors of `2 * w`, `-w` or `d * w` moved into the atoms' weights or bounds."""
    return [new for piece in pieces for new in _without_factors(piece) or [piece]]


def _without_factors(piece: Piece) -> list[Piece] | None:
    atom, expression = piece.function, piece.expression
    is_mixed = any(isinstance(step, Mix) for _, chain in expression._parts for step in chain)
    is_shifted = expression._constant is not None and expression._constant.any()
    if not isinstance(atom, Magnitudes | Squares | Bounds | GroupNorms):
        return None
    if not (is_mixed or expression._constant is not None) or (is_shifted and not isinstance(atom, Bounds)):
        return None
    if not (picks := [pick for pick in picks_of(expression) or () if len(pick.places)]):
        return None
    if isinstance(atom, Bounds | GroupNorms) and sum(len(pick.places) for pick in picks) < expression.size:
        return None
    if not isinstance(atom, GroupNorms):
        return [_on_entries(piece, pick) for pick in picks]
    sizes = np.unique(np.abs(np.concatenate([pick.factors for pick in picks])))
    if len(sizes) > 1:
        return None
    signless = [
        sp.csr_array((np.ones(len(p.places)), (p.places, p.entries)), (expression.size, p.variable.size)) for p in picks
    ]
    parts = tuple((pick.variable, (Mix(matrix),)) for pick, matrix in zip(picks, signless, strict=True))
    plain = Expression(expression.shape, parts, None, expression._formula())
    return [replace(piece, function=replace(atom, weights=sizes[0] * atom.weights), expression=plain)]


def _on_entries(piece: Piece, pick: Pick) -> Piece:
    atom, expression, factors = piece.function, piece.expression, pick.factors

    def own(values: Any) -> Array:
        return flat(values, expression.shape)[pick.places]

    if isinstance(atom, Bounds):
        shift = 0.0 if expression._constant is None else expression._constant[pick.places]
        ends = [(own(side) - shift) / factors for side in (atom.lower, atom.upper)]
        lower, upper = np.minimum(*ends), np.maximum(*ends)

        def inside(end: Array, other: Array) -> Array:
            """Division may have rounded an end outwards."""
            image = factors * end + shift
            return np.where((own(atom.lower) <= image) & (image <= own(atom.upper)), end, np.nextafter(end, other))

        atom = Bounds(inside(lower, upper), inside(upper, lower))
    else:
        atom = type(atom)(own(atom.weights) * (np.abs(factors) if isinstance(atom, Magnitudes) else factors**2))
    entries = pick.variable._gathered(pick.entries.astype(np.int64), expression._formula())
    return replace(piece, function=atom, expression=entries)
