"""Seeing through stacks, signs and factors to the entries that a penalty acts on, so that it gives exact zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Bounds, GroupNorms, Magnitudes, Squares
from ..atoms.entrywise import flat
from ..language.expressions import Expression, Variable
from ..language.linear_maps import Entries, Mix, Stencilled, entries_of, is_simple, mix_of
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
    found: dict[Variable, list[Entries]] = {}
    for variable, chain in expression._parts:
        if not is_simple(chain) or (chain and isinstance(chain[0], Stencilled)):
            return None
        if chain and isinstance(chain[0], Mix) and chain[0].matrix.nnz > expression.size:
            return None
        found.setdefault(variable, []).append(entries_of(chain, variable.size))
    picks = []
    for variable, own in found.items():
        places, entries, factors = map(np.concatenate, zip(*own, strict=True))
        kept = np.flatnonzero(factors)
        kept = kept[np.argsort(places[kept], kind="stable")]
        picks.append(Pick(variable, places[kept], entries[kept], factors[kept]))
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
    parts = tuple(
        (p.variable, (mix_of([(p.places, p.entries, np.ones(len(p.places)))], (expression.size, p.variable.size)),))
        for p in picks
    )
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
