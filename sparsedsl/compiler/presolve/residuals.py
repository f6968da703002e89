"""In a model with no loss, a penalty on a residual becomes one, so that the solvers see its matrix as a design."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from ...atoms import GroupNorms, Magnitudes, Squares
from ...atoms.entrywise import flat
from ...language.data_term import DataTerm, RowSum
from ...language.expressions import Expression
from ...language.scalars import Multiplier
from ...losses.hinge import HingeLoss, SquaredHingeLoss
from ...losses.length import Length
from ...losses.quantile import QuantileLoss
from ...losses.squared import SquaredLoss
from ..layout import constant_of
from ..model import Piece
from .affine import factored, flattened, linear_part, products_in, shifted
from .rewriting import Rewriting, is_bare


def length_weight(piece: Piece) -> float | None:
    """If it is a multiple of one 2-norm of its whole argument."""
    atom = piece.function
    if not isinstance(atom, GroupNorms) or atom.ord != 2 or len(atom.sets) != 1:
        return None
    is_whole = len(atom.sets.members) == piece.expression.size
    return float(atom.weights[0]) if is_whole and atom.weights[0] > 0 else None


def find_loss(rewriting: Rewriting) -> None:
    if rewriting.has_loss:
        return
    ranked = [(rank, piece) for piece in rewriting.pieces if (rank := _rank(piece, rewriting.is_tilted))]
    if not ranked:
        return
    piece = max(ranked, key=lambda pair: (pair[0], pair[1].expression.size))[1]
    atom, (factors, z) = piece.function, factored(piece.expression)
    if (weight := length_weight(piece)) and np.ptp(np.abs(factors)):
        factors, z = np.ones(z.size), piece.expression
    targets, z = -constant_of(z), linear_part(z)
    if weight:
        loss: DataTerm = Length(_as_matrix(z, targets), weight * abs(factors[0]))
        rewriting.note("square a residual's norm", f"{piece.source} is a squared loss at a scale that is searched for")
    else:
        is_squared, weights = isinstance(atom, Squares), flat(atom.weights, z.shape)
        weights = weights * factors**2 if is_squared else 2 * weights * np.abs(factors)
        loss = _loss(SquaredLoss if is_squared else QuantileLoss, z, targets, weights)
        rewriting.note("find the loss", f"{piece.source} is a {loss.name}")
    rewriting.swap([piece], [new := replace(piece, function=loss, expression=z)])
    rewriting.recipes[piece] = lambda known: known.of(new) / factors


def _rank(piece: Piece, is_tilted: bool) -> int:
    """Squares are the best loss, and 0 is none."""
    atom, x = piece.function, piece.expression
    if not isinstance(atom, Squares | Magnitudes | GroupNorms) or not np.any(atom.weights) or not x.parts:
        return 0
    products, is_shifted = products_in(x), x.constant is not None and bool(x.constant.any())
    is_dense = any(not step.design.is_sparse for step in products)
    if isinstance(atom, Squares):
        return 3 if is_dense or is_shifted else 1 * (is_tilted and is_bare(x))
    if piece.price is not None or not is_shifted:
        return 0
    return 2 * bool(length_weight(piece)) if isinstance(atom, GroupNorms) else 1 * is_dense


def _as_matrix(z: Expression, values: Array) -> Array:
    return values.reshape(z.shape if z.ndim == 2 else (-1, 1))


def _loss(kind: Any, z: Expression, targets: Array, weights: Array) -> DataTerm:
    table, loss = _as_matrix(z, weights), kind(None, _as_matrix(z, targets))
    if not np.ptp(weights):
        return loss.data_term().scaled(float(weights[0]))
    return RowSum(loss, loss.encoded_y, table[:, :1] if (table == table[:, :1]).all() else table)


def hinge_of(x: Expression, weights: Array, is_squared: bool) -> tuple[DataTerm, Expression, Array]:
    """`weights @ pos(x)`, or `weights @ pos(x)^2 / 2`, as a loss of z; and the slope of x in z."""
    factors, z = factored(flattened(x))
    labels, loss = -np.sign(factors), (SquaredHingeLoss if is_squared else HingeLoss)(None, [0, 1])
    weights = weights * factors**2 / 2 if is_squared else weights * np.abs(factors)
    return RowSum(loss, labels[:, None], weights[:, None]), shifted(z, labels), factors


def square_budgets(rewriting: Rewriting) -> None:
    """A bound on a residual's 2-norm is one on its squares."""
    if rewriting.has_loss:
        return
    for price, pieces in pieces_by_budget(rewriting).items():
        (piece, *others), budget = pieces, rewriting.budgets[price]
        if others or not (weight := length_weight(piece)) or piece.multiplier.symbol or not budget.bound.factor > 0:
            continue
        if not piece.multiplier.factor or not _rank(replace(piece, price=None), False):
            continue
        weight *= piece.multiplier.factor
        new = replace(piece, function=Squares(weight**2), multiplier=Multiplier())
        rewriting.restate([piece], [new])
        rewriting.square_bound(price)
        rewriting.note("square a bounded norm", f"{piece.source} is bounded through its square")


def pieces_by_budget(rewriting: Rewriting) -> dict[Any, list[Piece]]:
    found: dict[Any, list[Piece]] = {}
    for piece in rewriting.pieces:
        if piece.price in rewriting.budgets:
            found.setdefault(piece.price, []).append(piece)
    return found
