"""A model without its penalties, on the zeros and ties that they gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import EPS, Array
from ..atoms import Bounds, Differences, GroupNorms, Magnitudes, Squares
from ..atoms.base import Atom
from ..atoms.convexity import is_users
from ..atoms.opaque import Opaque
from ..atoms.separable import Separable
from ..compiler.model import Model, Piece, as_seen, unwhitened
from ..errors import ModelError
from ..language.constraints import AffineConstraint, Budget, Constraint
from ..language.expressions import Expression, Point, only_picks
from ..language.linear_maps import Gather, through
from ..language.loss import Loss
from ..language.penalty import Penalty
from ..language.scalars import Values
from ..language.terms import Linear, Term, leaves
from ..structure.axis import Domain
from ..structure.ties import Ties, independent

# A linear map of the variables has no exact zeros. An entry counts as one below these shares of the largest entry,
# or of the terms that cancel in it.
_OF_LARGEST, _OF_CANCELLED = 1e-6, 1e-11
# Of the largest entry: how far apart tied magnitudes may lie, and the step that shows a kink between them.
_APART, _STEP = 1e-9, 1e-6
_ZEROS = "[zeros of <x> kept]", r"\left[\text{zeros of } <x> \text{ kept}\right]"


class _Kept(Penalty):
    def __init__(self, atom: Atom, x: Expression, notation: tuple[str, str] | None) -> None:
        super().__init__(x)
        self._atom, self.notation = atom, notation

    def atoms(self, domain: Domain) -> Sequence[Atom]:
        return [self._atom]


def unpenalised(model: Model, point: Point, values: Values) -> tuple[Term, list[Constraint]]:
    """The objective and the constraints. Where only budgets hold losses, those losses are the objective."""
    losses = _losses(model.objective, values)
    bounded = [(own, b.bound.evaluate(values)) for b in model.budgets.values() if (own := _losses(b.term, values))]
    constraints: list[Constraint] = [c for c in model.constraints if isinstance(c, AffineConstraint)]
    constraints += [Budget(_total(own), bound) for own, bound in bounded if losses]
    constraints += [budget for budget in model.budgets.values() if budget.term.is_linear_term]
    terms = losses or [loss for own, _ in bounded for loss in own]
    if not terms:
        raise ModelError("refit() minimises the losses without the penalties, and this model has no loss.")
    terms += [m.evaluate(values) * term for m, term in leaves(model.objective) if isinstance(term, Linear)]
    for piece in model.pieces:
        if piece.is_set and isinstance(source := piece.source, Penalty):
            terms.append(_Kept(piece.function, piece.expression, source.notation if source.is_set else _ZEROS))
    shaping = [p for p in map(unwhitened, model.pieces) if p.is_set or (p.sees_scale and p.multiplier.evaluate(values))]
    zeros = {variable: np.zeros(variable.shape, bool) for variable in model.variables}
    for piece in shaping:
        if (positions := _picked(piece.expression)) is not None:
            forced = (piece.argument(point) == 0) & _can_zero(piece)
            zeros[piece.expression.parts[0][0]].flat[positions[forced]] = True
    terms += [_Kept(Bounds.zero_where(flags), variable, _ZEROS) for variable, flags in zeros.items() if flags.any()]
    rng = np.random.default_rng(0)
    flipped = {variable: value * rng.choice([-1, 1], value.shape) for variable, value in point.items()}
    rows = [(piece, _vanishing(piece, point, zeros, flipped)) for piece in shaping if not piece.is_set]
    constraints += [matrix @ as_seen(piece.expression) == 0 for piece, matrix in rows if matrix.shape[0]]
    return _total(terms), constraints


def _losses(total: Term, values: Values) -> list[Term]:
    return [multiplier.evaluate(values) * term for multiplier, term in leaves(total) if isinstance(term, Loss)]


def _total(terms: list[Term]) -> Term:
    return sum(terms[1:], terms[0])


def _picked(expression: Expression) -> Array | None:
    """Flat positions in one variable, if the expression only picks its entries."""
    if not only_picks(expression):
        return None
    variable = expression.parts[0][0]
    steps: Any = expression.parts[0][1]
    positions = through(steps[1:], "apply", steps[0].positions) if steps else np.arange(variable.size)
    return positions.reshape(expression.shape)


def _can_zero(piece: Piece) -> Any:
    """Flags for the argument's entries where a zero is the piece's doing, and no coincidence."""
    atom, shape = piece.function, piece.expression.shape
    if isinstance(atom, Magnitudes):
        return atom.weights > 0
    if isinstance(atom, Bounds):
        return (atom.lower == 0) | (atom.upper == 0)
    if isinstance(atom, GroupNorms):
        return atom.inside(atom.weights > 0, shape)
    return not isinstance(atom, Squares | Differences)


def _vanishing(piece: Piece, point: Point, zeros: Point, flipped: Point) -> Any:
    """A matrix that is to keep taking a penalty's flat argument to zero. It leaves out what `zeros` sees to.

    `flipped` is the point with random signs, at which nothing cancels.
    """
    x, is_picked = piece.argument(point), only_picks(piece.expression)
    ties: Ties = (np.zeros(0, int),) * 3
    if isinstance(piece.function, Differences):
        ties = independent(x.size, *piece.function.ties(x))
    elif _may_tie(piece.function):
        ties = independent(x.size, *_held_ties(piece.function, x))
    tails, heads, signs = ties
    matrix = Gather(tails, x.size).matrix - sp.diags_array(signs, dtype=float) @ Gather(heads, x.size).matrix
    if is_picked:
        return matrix[np.flatnonzero(abs(matrix) @ (1 - piece.expression.value_at(zeros).ravel()))]
    uncancelled = piece.argument(flipped)
    small = np.abs(x) <= max(_OF_LARGEST * np.abs(x).max(), _OF_CANCELLED * np.abs(uncancelled).max())
    return sp.vstack([matrix, Gather(np.flatnonzero(small & _can_zero(piece)), x.size).matrix], format="csr")


def _may_tie(atom: Atom) -> bool:
    return atom.has_groups if isinstance(atom, Separable) else isinstance(atom, Opaque) and is_users(atom.penalty)


def _held_ties(atom: Atom, x: Array) -> Ties:
    """Equal magnitudes that a penalty holds together: it has a kink where they part, and none where all move."""
    flat, largest = x.ravel(), np.abs(x).max()
    order = np.flatnonzero(np.abs(flat) > _APART * largest)
    order = order[np.argsort(np.abs(flat[order]))]
    runs = np.split(order, 1 + np.flatnonzero(np.diff(np.abs(flat[order])) > _APART * largest))
    held, value = [order[:0]], atom.value(x)

    def has_kink(entries: Array) -> bool:
        """A second difference falls with the step at a kink, and with its square elsewhere."""
        move = np.zeros(x.shape)
        move.flat[entries] = _STEP * largest * np.sign(flat[entries])
        wide, narrow = (atom.value(x + step) + atom.value(x - step) - 2 * value for step in (move, move / 16))
        return narrow > max(wide / 64, 100 * EPS * abs(value))

    held += [run for run in runs if len(run) > 1 and has_kink(run[::2]) and not has_kink(run)]
    tails, heads = np.concatenate([run[:-1] for run in held]), np.concatenate([run[1:] for run in held])
    return tails, heads, np.sign(flat[tails]) * np.sign(flat[heads])
