"""A slack variable that only bounds affine expressions becomes a hinge, a magnitude or a maximum norm."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays import Array, offsets
from ...atoms import Bounds, GroupNorms, IndexSets, Magnitudes, Squares
from ...atoms.entrywise import Slopes, flat
from ...language.data_term import DataTerm
from ...language.expressions import Expression, Point, Variable, added
from ...language.functions import hstack
from ..layout import constant_of
from ..model import Piece
from .affine import are_opposite, is_permutation, is_standardised, picked, products_in, scaled, shifted, solved_for
from .residuals import hinge_of
from .rewriting import Multipliers, Rewriting, is_bare

_RULE = "remove slacks"
_MOST_PAIRS = 16  # finding the pairs takes time quadratic in their number


class Floor(NamedTuple):
    """A piece that says `slack[entries] >= value`, in which the slack has these factors."""

    piece: Piece
    entries: Array
    factors: Array
    value: Expression

    @property
    def is_zero(self) -> bool:
        return not self.value.parts and self.value.constant is None

    def in_order(self) -> Expression:
        return picked(self.value, np.argsort(self.entries))


def floor_of(piece: Piece, slack: Variable) -> Floor | None:
    if not isinstance(piece.function, Bounds) or is_standardised(piece.expression):
        return None
    if (found := solved_for(piece.expression, slack)) is None:
        return None
    lower, upper = (flat(side, piece.expression.shape) for side in (piece.function.lower, piece.function.upper))
    level, other = np.where(found.factors > 0, lower, upper), np.where(found.factors > 0, upper, lower)
    if not (np.isfinite(level).all() and np.isinf(other).all()):
        return None
    return Floor(piece, found.entries, found.factors, found.where_it_is(level))


def cost_of(slack: Variable, uses: Sequence[Piece], kinds: tuple[type, ...] = (Slopes, Magnitudes)) -> Piece | None:
    """The one piece of the objective that holds the slack, if it grows with each entry."""
    costs = [piece for piece in uses if piece.price is None and not piece.is_set]
    if len(costs) != 1 or type((cost := costs[0]).function) not in kinds or not is_bare(cost.expression):
        return None
    return cost if cost.multiplier.factor > 0 and np.min(cost.function.weights) > 0 else None


def unslack(rewriting: Rewriting, slack: Variable, uses: Sequence[Piece]) -> None:
    if (cost := cost_of(slack, uses, (Slopes, Magnitudes, Squares))) is None:
        return
    found = [floor_of(piece, slack) for piece in uses if piece is not cost]
    floors = sorted(filter(None, found), key=lambda floor: not floor.value.parts)
    if len(floors) < len(found) or not floors or not floors[0].value.parts:
        return
    is_squared = isinstance(cost.function, Squares)
    if all(is_permutation(floor.entries, slack.size) for floor in floors if not floor.is_zero):
        if len(floors) > 1 and not is_squared and _are_mirrored(floors[0].in_order(), floors[1].in_order()):
            if all(floor.is_zero for floor in floors[2:]):
                drop(rewriting, [floor.piece for floor in floors[2:]])
                _as_kink(rewriting, slack, cost, floors[:2])
        elif len(floors) <= 2 and is_permutation(floors[-1].entries, slack.size):
            is_linear = isinstance(cost.function, Slopes)  # the other costs are least at zero, a floor by itself
            if len(floors) == 2 if is_linear else all(floor.is_zero for floor in floors[1:]):
                _as_kink(rewriting, slack, cost, floors)
    elif slack.size == 1 and not is_squared and not all(map(_is_linear, rewriting.pieces)):
        _as_maximum_norm(rewriting, slack, cost, floors)


def _is_linear(piece: Piece) -> bool:
    """A linear program keeps the bound on its largest entry, which the simplex method takes as it is."""
    function = piece.function
    return (
        function.has("kinks") if isinstance(function, DataTerm) else isinstance(function, Bounds | Magnitudes | Slopes)
    )


def _are_mirrored(first: Expression, second: Expression) -> bool:
    return are_opposite(first, second) and np.array_equal(constant_of(first), -constant_of(second))


def drop(rewriting: Rewriting, pieces: Sequence[Piece]) -> None:
    """Constraints that others imply."""
    rewriting.swap(pieces, [])
    for piece in pieces:
        rewriting.recipes[piece] = lambda known, size=piece.expression.size: np.zeros(size)  # type: ignore[misc]


def _as_kink(rewriting: Rewriting, slack: Variable, cost: Piece, floors: Sequence[Floor]) -> None:
    """The slack is the greater of two floors, or of one and zero."""
    is_squared = isinstance(cost.function, Squares)
    first, weights = floors[0].in_order(), flat(cost.function.weights, cost.expression.shape)
    second = floors[1].in_order() if len(floors) > 1 else Expression(first.shape, (), None, first.text)

    def on(atom: object, x: Expression) -> Piece:
        return replace(cost, function=atom, expression=x, source=floors[0].piece.source)

    if not second.parts and products_in(first) and not rewriting.has_loss:
        loss, z, signs = hinge_of(shifted(first, -constant_of(second)), weights, is_squared)
        new, rest, outcome = on(loss, z), second, "a squared hinge" if is_squared else "a hinge"

        def share(known: Multipliers) -> Array:
            return known.of(new) / signs
    elif is_squared:
        return
    else:
        middle = (constant_of(first) + constant_of(second)) / 2
        half, rest = shifted(first, -middle), shifted(Expression(first.shape, (), None, first.text), middle)
        if not are_opposite(first, second):
            half, rest = (scaled(added([first, scaled(second, sign)], first.text), 0.5) for sign in (-1.0, 1.0))
        new, outcome = on(Magnitudes(weights), half), "a magnitude"

        def share(known: Multipliers) -> Array:
            return (known.weight(cost) * weights + known.of(new)) / 2

    def remainder(known: Multipliers) -> Array:
        return np.maximum(known.weight(cost) * weights - share(known), 0.0) * (not is_squared)

    rewriting.swap([cost, *(floor.piece for floor in floors)], [new, linear := on(Slopes(weights), rest)])
    rewriting.collect_slopes([linear])
    rewriting.remove(slack, lambda point: np.maximum(first.value_at(point), second.value_at(point)))
    for floor, multiplier in zip(floors, (share, remainder), strict=False):
        _recall(rewriting, floor, lambda known, own=multiplier, floor=floor: own(known)[floor.entries])  # type: ignore[misc]
    rewriting.note(_RULE, f"{slack} is {outcome}")


def _as_maximum_norm(rewriting: Rewriting, slack: Variable, cost: Piece, floors: Sequence[Floor]) -> None:
    pairs, rest = list[tuple[Floor, Floor]](), [floor for floor in floors if not floor.is_zero]
    while rest:
        floor, *rest = rest
        mirror = next((own for own in rest if _are_mirrored(floor.value, own.value)), None)
        if mirror is None or len(pairs) == _MOST_PAIRS:
            return
        pairs.append((floor, mirror))
        rest = [own for own in rest if own is not mirror]
    x = hstack([floor.value for floor, _ in pairs]) if len(pairs) > 1 else pairs[0][0].value
    norm = GroupNorms(IndexSets.listed([x.size], np.arange(x.size)), np.ravel(cost.function.weights), ord=np.inf)
    new = replace(cost, function=norm, expression=x, source=floors[0].piece.source)
    rewriting.swap([cost, *(floor.piece for floor in floors)], [new])

    def value_at(point: Point) -> Array:
        return np.abs(x.value_at(point)).max()

    def side(known: Multipliers, sign: float) -> Array:
        dual = known.of(new)
        own, price = np.maximum(sign * dual, 0.0), known.weight(cost) * np.sum(cost.function.weights)
        # The multipliers sum to the slack's cost. At a norm of zero the dual may not, and both sides share the rest.
        own[np.abs(dual).argmax()] += max(price - np.abs(dual).sum(), 0.0) / 2
        return own

    rewriting.remove(slack, value_at)
    for floor in floors:
        _recall(rewriting, floor, lambda known, floor=floor: np.zeros(len(floor.entries)))  # type: ignore[misc]
    for pair, start in zip(pairs, offsets([floor.value.size for floor, _ in pairs]), strict=False):
        span = slice(start, start + pair[0].value.size)
        for floor, sign in zip(pair, (1.0, -1.0), strict=True):
            _recall(rewriting, floor, lambda known, span=span, sign=sign: side(known, sign)[span])  # type: ignore[misc]
    rewriting.note(_RULE, f"{slack} is a maximum norm")


def _recall(rewriting: Rewriting, floor: Floor, multiplier: Callable[[Multipliers], Array]) -> None:
    """From the multiplier of `slack >= value`, row by row."""
    rewriting.recipes[floor.piece] = lambda known: -multiplier(known) / floor.factors
