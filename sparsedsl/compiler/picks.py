"""Seeing through stacks, signs and factors to the entries that a penalty acts on, so that it gives exact zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..atoms import Bounds, GroupNorms, Magnitudes, Squares
from ..atoms.entrywise import flat
from ..language.expressions import Expression, Variable
from ..language.linear_maps import Entries, Gather, Mix, Stencilled, entries_of, is_simple, mix_of
from .model import Piece


@dataclass(frozen=True)
class Pick:
    """The flat `places` of an expression hold `factors` times these `entries` of a variable."""

    variable: Variable
    places: Array
    entries: Array
    factors: Array


def picks_of(expression: Expression) -> list[Pick] | None:
    """As `entry_per_row`, but None if an entry is in several places."""
    picks = entry_per_row(expression)
    return picks if all(_are_distinct(pick.entries) for pick in picks or ()) else None


def _are_distinct(numbers: Array) -> bool:
    return bool(np.diff(np.sort(numbers)).all())


def entry_per_row(expression: Expression) -> list[Pick] | None:
    """None unless each place of the linear part holds at most one entry."""
    found: dict[Variable, list[Entries]] = {}
    for variable, chain in expression.parts:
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
    return picks if _are_distinct(np.concatenate([np.zeros(0, int), *(pick.places for pick in picks)])) else None


def without_factors(pieces: Sequence[Piece]) -> list[Piece]:
    """The same functions, with the factors of `2 * w`, `-w` or `d * w`, and any repeats, in the atoms themselves."""
    return [new for piece in pieces for new in _without_factors(piece) or [piece]]


def _without_factors(piece: Piece) -> list[Piece] | None:
    atom, expression = piece.function, piece.expression
    if not isinstance(atom, Magnitudes | Squares | Bounds | GroupNorms):
        return None
    steps = [step for _, chain in expression.parts for step in chain]
    is_plain = not any(isinstance(s, Mix) or (isinstance(s, Gather) and len(s.positions) > s.width) for s in steps)
    is_shifted = expression.constant is not None and expression.constant.any()
    if (is_plain and expression.constant is None) or (is_shifted and not isinstance(atom, Bounds)):
        return None
    found = picks_of(expression) if isinstance(atom, GroupNorms) else entry_per_row(expression)
    if not (picks := [pick for pick in found or () if len(pick.places)]):
        return None
    is_empty = np.ones(expression.size, bool)
    for pick in picks:
        is_empty[pick.places] = False
    if is_empty.any() and (isinstance(atom, GroupNorms) or (isinstance(atom, Bounds) and not _holds(piece, is_empty))):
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
    plain = Expression(expression.shape, parts, None, expression.as_formula())
    return [replace(piece, function=replace(atom, weights=sizes[0] * atom.weights), expression=plain)]


def _holds(piece: Piece, rows: Array) -> bool:
    """Of bounds, in rows that have no variable."""
    atom, x = piece.function, piece.expression
    values = 0.0 if x.constant is None else x.constant[rows]
    return bool(np.all((flat(atom.lower, x.shape)[rows] <= values) & (values <= flat(atom.upper, x.shape)[rows])))


def _on_entries(piece: Piece, pick: Pick) -> Piece:
    atom, expression, factors = piece.function, piece.expression, pick.factors

    order = np.argsort(pick.entries, kind="stable")
    firsts = np.flatnonzero(np.diff(pick.entries[order], prepend=-1))

    def joined(operation: np.ufunc, values: Array) -> Array:
        return operation.reduceat(values[order], firsts)

    def own(values: Any) -> Array:
        return flat(values, expression.shape)[pick.places]

    if isinstance(atom, Bounds):
        shift = 0.0 if expression.constant is None else expression.constant[pick.places]
        ends = [(own(side) - shift) / factors for side in (atom.lower, atom.upper)]
        lower, upper = np.minimum(*ends), np.maximum(*ends)

        def inside(end: Array, other: Array) -> Array:
            """Division may have rounded an end outwards."""
            image = factors * end + shift
            return np.where((own(atom.lower) <= image) & (image <= own(atom.upper)), end, np.nextafter(end, other))

        atom = Bounds(joined(np.maximum, inside(lower, upper)), joined(np.minimum, inside(upper, lower)))
    else:
        weights = own(atom.weights) * (np.abs(factors) if isinstance(atom, Magnitudes) else factors**2)
        atom = type(atom)(joined(np.add, weights))
    entries = pick.variable.gathered(pick.entries[order[firsts]].astype(np.int64), expression.as_formula())
    return replace(piece, function=atom, expression=entries)
