"""Budgets without a search on their prices: as penalties where a slack is all that they bound, or else as cones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array, offsets
from ...atoms import Bounds, Differences, GroupNorms, IndexSets, Magnitudes, Squares
from ...atoms.cones import Cones
from ...atoms.entrywise import Slopes, flat
from ...language.data_term import DataTerm, RowSum
from ...language.expressions import Expression, Point, Variable, added, constant_expression
from ...language.functions import hstack
from ...language.scalars import Multiplier, Parameter
from ..layout import constant_of
from ..model import Piece, as_seen, unwrapped
from .affine import (
    flattened,
    is_permutation,
    is_standardised,
    picked,
    pull,
    scaled,
    shifted,
    solved_for,
    substituted,
    tidied,
)
from .residuals import pieces_by_budget
from .rewriting import Multipliers, Rewriting
from .slacks import cost_of, drop, floor_of

_RULE = "remove slacks"
_NORMS = Magnitudes, GroupNorms, Differences, Squares


def _is_plain(slack: Variable, cost: Piece, others: Sequence[Piece], is_nonnegative: bool) -> bool:
    """Whether its cost is linear and the other pieces say nothing, given whether what it bounds can be negative."""
    if not is_nonnegative:
        return isinstance(cost.function, Slopes) and not others
    return all((floor := floor_of(piece, slack)) is not None and floor.is_zero for piece in others)


def unslack_budget(rewriting: Rewriting, slack: Variable, uses: Sequence[Piece]) -> None:
    """`f <= t`, where t has a cost and no other use, is a multiple of f in the objective."""
    bounding = [piece for piece in uses if piece.price is not None]
    if slack.size > 1 or len(bounding) != 1 or (cost := cost_of(slack, uses)) is None:
        return
    (own,), floors = bounding, [piece for piece in uses if piece is not cost and piece.price is None]
    price, bound = own.price, rewriting.budgets[own.price].bound  # type: ignore[index]
    pieces = [piece for piece in rewriting.pieces if piece.price is price and piece is not own]
    if not isinstance(own.function, Slopes) or any(m.symbol for m in (bound, *(p.multiplier for p in (own, *pieces)))):
        return
    is_nonnegative = bound.factor <= 0 and all(map(_is_nonnegative, pieces))
    if not (rate := -own.function.weights.item()) > 0 or not _is_plain(slack, cost, floors, is_nonnegative):
        return
    unit = cost.multiplier * Multiplier(float(np.sum(cost.function.weights)) / rate)
    new = [replace(piece, multiplier=piece.multiplier * unit, price=None) for piece in pieces]
    level = Piece(Slopes(-bound.factor), constant_expression(np.ones(()), ()), own.source, unit)
    rewriting.restate(pieces, new)
    rewriting.swap([cost, own], [level])
    rewriting.collect_slopes([level, *new])
    drop(rewriting, floors)
    del rewriting.budgets[price]  # type: ignore[arg-type]

    def value_at(point: Point) -> Any:
        return (sum(p.multiplier.factor * p.function.value(p.argument(point)) for p in pieces) - bound.factor) / rate

    rewriting.remove(slack, value_at)
    rewriting.recipes[price] = lambda known: known.weight(level)  # type: ignore[index]
    rewriting.note(_RULE, f"{slack} is what it bounds")


def _is_nonnegative(piece: Piece) -> bool:
    function = piece.function
    if isinstance(function, Slopes):
        return not piece.expression.parts and function.weights >= 0
    return function.floor >= 0 if isinstance(function, DataTerm) else isinstance(function, _NORMS)


def unslack_cones(rewriting: Rewriting, slack: Variable, uses: Sequence[Piece]) -> None:
    cones = [piece for piece in uses if isinstance(piece.function, Cones)]
    if len(cones) != 1 or (cost := cost_of(slack, uses)) is None or is_standardised((cone := cones[0]).expression):
        return
    atom, floors = cone.function, [piece for piece in uses if piece is not cost and piece is not cone]
    heads, x = (picked(cone.expression, own) for own in np.split(np.arange(cone.expression.size), [len(atom.sizes)]))
    found = solved_for(heads, slack)
    if found is None or found.rest.parts or not is_permutation(found.entries, slack.size) or slack in x.variables():
        return
    shifts = constant_of(found.rest)
    if not x.parts or (found.factors < 0).any() or not _is_plain(slack, cost, floors, bool((shifts <= 0).all())):
        return
    weights = flat(cost.function.weights, slack.shape)[found.entries] / found.factors
    norms = GroupNorms(IndexSets.listed(atom.sizes, np.arange(x.size)), weights, ord=atom.ord)
    new = replace(cost, function=norms, expression=x, source=cone.source)
    level = replace(cost, function=Slopes(-weights), expression=found.rest)
    rewriting.swap([cost, cone], [new, level])
    rewriting.collect_slopes([level])
    drop(rewriting, floors)
    order = np.argsort(found.entries)
    rewriting.remove(slack, lambda point: ((norms.norms(x.value_at(point)) - shifts) / found.factors)[order])
    rewriting.recipes[cone] = lambda known: np.r_[-known.weight(cost) * weights, known.of(new)]
    rewriting.note(_RULE, f"{slack} is a norm" + " in each entry" * (slack.size > 1))


class _Norms(NamedTuple):
    """A piece as the sum of the norms of runs of `x`, or as half its squared length.

    `adjoint` takes a multiplier of x to one of the piece's argument.
    """

    piece: Piece
    x: Expression
    sizes: Array
    ord: float
    is_squared: bool
    adjoint: Any


def _as_norms(piece: Piece) -> _Norms | None:
    atom, shape, factor = piece.function, piece.expression.shape, piece.multiplier.factor
    argument = Variable(shape)
    inner: Expression = argument
    if isinstance(atom, Differences):
        atom, inner = unwrapped(atom.composed(shape), inner)
    ord, is_squared, shift = 1.0, isinstance(atom, Squares | RowSum), np.zeros(1)
    if isinstance(atom, RowSum) and atom.is_quadratic and atom.floor == 0 == atom.value(atom.targets):
        shift, curvatures = -atom.targets.ravel(), flat(atom.curvature(atom.targets).diagonal, atom.shape)
        atom = Squares(curvatures.reshape(shape))
    if isinstance(atom, Magnitudes | Squares):
        weights = factor * flat(atom.weights, inner.shape)
        rows = np.flatnonzero(weights)
        factors, sizes, ord = weights[rows] ** (1 / (1 + is_squared)), np.array([len(rows)]), 1.0 + is_squared
    elif isinstance(atom, GroupNorms) and atom.ord in (1, 2, np.inf):
        sets, weights = atom.flattened(np.arange(inner.size).reshape(inner.shape))
        sets, ord, weights = sets.in_full(), atom.ord, factor * weights
        is_kept = weights[sets.holder] > 0
        rows, factors, sizes = sets.members[is_kept], weights[sets.holder][is_kept], sets.sizes[weights > 0]
    else:
        return None
    if piece.multiplier.symbol or not len(rows):
        return None
    inner = tidied(scaled(picked(shifted(inner, shift), rows), factors))
    outer = as_seen(piece.expression) if piece.sees_scale else flattened(piece.expression)
    return _Norms(piece, substituted(inner, argument, outer), sizes, ord, is_squared, partial(pull, inner, argument))


def budgets_as_cones(rewriting: Rewriting) -> None:
    cones: dict[float, list[_Cone]] = {}
    for price, pieces in pieces_by_budget(rewriting).items():
        linear = [piece for piece in pieces if isinstance(piece.function, Slopes)]
        found = [_as_norms(piece) for piece in pieces if piece not in linear]
        bound, source, norms = rewriting.budgets[price].bound, rewriting.budgets[price], list(filter(None, found))
        if len(norms) < len(found) or any(own.symbol for own in (bound, *(p.multiplier for p in linear))):
            continue
        room = constant_expression(np.array([bound.factor]), ())
        rows = (flat(-piece.function.weights, piece.expression.shape) @ flattened(piece.expression) for piece in linear)
        room = added([room, *rows], source.as_formula())
        rewriting.swap(pieces, [])
        del rewriting.budgets[price]
        is_single = len(norms) == 1 and len(norms[0].sizes) == 1
        for own in norms:
            heads = room if is_single else Variable(len(own.sizes), "norm")
            if isinstance(heads, Variable):
                rewriting.variables[heads], room = None, room - heads.sum()
            cones.setdefault(own.ord, []).append(_Cone.of(own, heads, price if is_single else None, bound.factor))
        if not is_single:
            rewriting.swap([], [row := Piece(Bounds(0.0, np.inf), room, source, Multiplier())])
            rewriting.recipes[price] = lambda known, row=row: -known.of(row).item()  # type: ignore[misc]
        rewriting.note("bound by cones", f"{source} is a set, with no price to search for")
    for ord, own_cones in cones.items():
        _join(rewriting, ord, own_cones)


class _Cone(NamedTuple):
    """`price` is that of a budget which is this cone alone. The `slopes` are those of the head and the last row in the
    bound."""

    norms: _Norms
    heads: Expression
    tails: Expression
    sizes: Array
    price: Parameter | None
    slopes: tuple[float, float]

    @classmethod
    def of(cls, norms: _Norms, bound: Expression, price: Parameter | None, usual: float) -> "_Cone":
        """|x|^2 / 2 <= t says that (x, t / u - u / 2) is no longer than t / u + u / 2."""
        if not norms.is_squared:
            return cls(norms, bound, norms.x, norms.sizes, price, (1.0, 0.0))
        unit = np.sqrt(2 * abs(usual)) or 1.0
        head, last = (shifted(scaled(bound, 1 / unit), sign * unit / 2) for sign in (1, -1))
        return cls(norms, head, hstack([norms.x, last]), norms.sizes + 1, price, (1 / unit, 1 / unit))


def _join(rewriting: Rewriting, ord: float, cones: Sequence[_Cone]) -> None:
    parts = [own.heads for own in cones] + [own.tails for own in cones]
    atom, starts = Cones(np.concatenate([own.sizes for own in cones]), ord), offsets([own.size for own in parts])
    rewriting.swap([], [piece := Piece(atom, hstack(parts), cones[0].norms.piece.source, Multiplier())])
    for cone, head, start, stop in zip(cones, starts, starts[len(cones) :], starts[len(cones) + 1 :], strict=False):

        def multiplier(known: Multipliers, norms: _Norms = cone.norms, start: int = start) -> Array:
            return norms.adjoint(known.of(piece)[start : start + norms.x.size])

        def price(known: Multipliers, cone: _Cone = cone, places: Any = (head, stop - 1)) -> float:
            return -float(np.take(known.of(piece), places) @ cone.slopes)

        rewriting.recipes[cone.norms.piece] = multiplier
        if cone.price is not None:
            rewriting.recipes[cone.price] = price
