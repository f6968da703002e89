"""The order of the rewrites."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...atoms.entrywise import Slopes
from ...language.expressions import Variable
from ..model import Model, Piece, whitening_of
from .bases import orthonormalise
from .budgets import budgets_as_cones, unslack_budget, unslack_cones
from .definitions import eliminate, halve
from .residuals import find_loss, square_budgets
from .rewriting import Rewriting
from .simplices import find_simplices
from .slacks import unslack


class Preferences(NamedTuple):
    """The rewrites that suit only some solvers."""

    cones: bool = False  # for budgets, which become cones beside a linear term in any case
    simplices: bool = False


def presolved(model: Model, prefers: Preferences) -> Rewriting:
    rewriting = Rewriting(model)
    for variable in model.variables:
        if variable.is_symmetric:
            halve(rewriting, variable)
    for piece in model.pieces:
        if not piece.is_set and (whitening := whitening_of(piece)) is not None:
            orthonormalise(rewriting, piece, whitening)
    is_linear = any(isinstance(piece.function, Slopes) for piece in model.pieces)
    if is_linear:
        rewriting.collect_slopes()
    if model.counts or model.nonconvex or any(piece.wrap for piece in model.pieces):
        return rewriting
    if len(model.variables) > 1 and (model.constraints or is_linear):
        _apply_to_each(rewriting, eliminate, unslack_budget)
    if rewriting.budgets:
        (budgets_as_cones if rewriting.is_tilted or prefers.cones else square_budgets)(rewriting)
    if len(model.variables) > 1 and (model.constraints or is_linear):
        _apply_to_each(rewriting, unslack_cones, unslack)
    find_loss(rewriting)
    for variable in rewriting.variables if prefers.simplices and model.constraints and not model.data else ():
        find_simplices(rewriting, variable)
    return rewriting


def _apply_to_each(rewriting: Rewriting, *rules: Callable[[Rewriting, Variable, Sequence[Piece]], None]) -> None:
    """A rule takes a variable that it may remove, with the pieces that use it."""
    for rule in rules:
        for variable in list(rewriting.variables)[::-1]:
            if len(rewriting.variables) > 1 and variable.column_scale is None:
                rule(rewriting, variable, rewriting.uses(variable))
