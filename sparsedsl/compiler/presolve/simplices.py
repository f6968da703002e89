"""Many columns or rows that are non-negative and add up to 1 become one set with an exact projection."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...atoms import Bounds, Squares
from ...atoms.entrywise import flat
from ...atoms.opaque import Opaque
from ...language.data_term import DataTerm
from ...language.expressions import Variable
from ...language.linear_maps import entries_of, is_simple
from ...penalties.simplex import Simplex
from ..layout import constant_of
from ..model import Piece
from .rewriting import Multipliers, Rewriting, is_bare

_FEW = 64  # sums, which the solvers for a few linear constraints take


def find_simplices(rewriting: Rewriting, variable: Variable) -> None:
    """Only beside smooth losses and squares, since any other penalty would have to share the prox."""
    if variable.ndim != 2 or max(variable.shape) <= _FEW or variable.column_scale is not None:
        return
    others = [own for own in rewriting.uses(variable) if not _is_smooth(own)]
    if len(others) != 2 or not all(isinstance(own.function, Bounds) and own.price is None for own in others):
        return
    signs, sums = others if is_bare(others[0].expression) else others[::-1]
    is_signs = (
        is_bare(signs.expression) and np.all(signs.function.lower == 0) and np.all(signs.function.upper == np.inf)
    )
    if not is_signs or sums.expression.size <= _FEW or (axis := _axis_of_unit_sums(sums, variable)) is None:
        return
    simplices = replace(signs, function=Opaque(Simplex(axis=axis)), expression=variable)

    def of_sums(known: Multipliers) -> Array:
        return known.of(simplices).reshape(variable.shape).max(axis=axis, keepdims=True)

    rewriting.swap(others, [simplices])
    rewriting.recipes[sums] = of_sums
    rewriting.recipes[signs] = lambda known: known.of(simplices).reshape(variable.shape) - of_sums(known)
    rewriting.note("recognise simplices", f"{signs.source} and {sums.source} are one set with an exact projection")


def _is_smooth(piece: Piece) -> bool:
    function = piece.function
    return function.has("gradient") if isinstance(function, DataTerm) else isinstance(function, Squares)


def _axis_of_unit_sums(piece: Piece, variable: Variable) -> int | None:
    x, ((_, chain), *rest) = piece.expression, piece.expression.parts
    sides = (flat(side, x.shape) - constant_of(x).ravel() for side in (piece.function.lower, piece.function.upper))
    if rest or not is_simple(chain) or not all((side == 1).all() for side in sides):
        return None
    rows, entries, values = entries_of(chain, variable.size)
    if not (values == 1).all() or not np.array_equal(np.sort(entries), np.arange(variable.size)):
        return None
    places = np.unravel_index(entries, variable.shape)
    return next((a for a in (0, 1) if x.size == variable.shape[1 - a] and np.array_equal(rows, places[1 - a])), None)
