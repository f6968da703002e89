"""Variables that are functions of others: one that an equality defines, and a symmetric matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...atoms import Bounds, GroupNorms, Magnitudes, Squares
from ...atoms.entrywise import Slopes, flat
from ...language.data_term import DataTerm
from ...language.expressions import Expression, Point, Variable
from ...language.linear_maps import Gather, Stencilled
from ..model import Piece
from ..picks import picks_of
from .affine import is_permutation, is_standardised, picked, pull, solved_for, substituted
from .rewriting import Multipliers, Rewriting, is_bare

_SPURIOUS = 1e-10  # of a row's terms: what rounding leaves of a zero that is now a sum


def halve(rewriting: Rewriting, matrix: Variable) -> None:
    order = matrix.shape[0]
    upper, numbers = np.triu_indices(order), np.empty(matrix.shape, np.int64)
    half = Variable(len(upper[0]), matrix.name)
    numbers[upper] = numbers[upper[::-1]] = np.arange(half.size)
    value = Expression(matrix.shape, ((half, (Gather(numbers.ravel(), half.size),)),), None, matrix.as_formula())
    rewriting.variables[half] = None
    rewriting.starts[half] = lambda point: (point[matrix] + point[matrix].T)[upper] / 2 if matrix in point else None
    _substitute(rewriting, matrix, value, rewriting.uses(matrix))
    rewriting.remove(matrix, value.value_at)
    rewriting.note("halve symmetric matrices", f"only the upper triangle of {matrix} is solved for")


def eliminate(rewriting: Rewriting, variable: Variable, uses: Sequence[Piece]) -> None:
    """Not along a chain of equalities, such as a system's dynamics, which substituting would make dense."""
    equalities = [piece for piece in uses if _is_equality(piece)]
    if len(equalities) != 1 or is_standardised((equality := equalities[0]).expression):
        return
    found, others = solved_for(equality.expression, variable), [piece for piece in uses if piece is not equality]
    if found is None or not found.rest.parts or not is_permutation(found.entries, variable.size):
        return
    value = picked(
        found.where_it_is(flat(equality.function.lower, equality.expression.shape)), np.argsort(found.entries)
    )
    gives_zeros = any(isinstance(piece.function, Magnitudes | GroupNorms) for piece in others)
    if not all(map(_keeps_its_structure, others)) or (gives_zeros and _is_copy(value)):
        return
    bounds = [piece for piece in others if isinstance(piece.function, Bounds) and is_bare(piece.expression)]

    def value_at(point: Point) -> Array:
        own = value.value_at(point)
        own[np.abs(own) <= (_SPURIOUS * _size_of_terms(value, point) if gives_zeros else 0.0)] = 0.0
        for piece in bounds:
            own = np.clip(own.reshape(piece.expression.shape), piece.function.lower, piece.function.upper)
        return own

    def multiplier(known: Multipliers) -> Array:
        pulls = sum((pull(piece.expression, variable, known.of(piece)) for piece in others), np.zeros(variable.size))
        return -pulls[found.entries] / found.factors

    rewriting.swap([equality], [])
    _substitute(rewriting, variable, value, others)
    rewriting.remove(variable, value_at)
    rewriting.recipes[equality] = multiplier
    rewriting.note("eliminate defined variables", f"an equality gives {variable} in terms of the others")


def _size_of_terms(x: Expression, point: Point) -> Array:
    """In each row, roughly: with random factors they do not cancel."""
    rng = np.random.default_rng(0)
    draws = ({own: point[own] * rng.standard_normal(own.shape) for own in x.variables()} for _ in range(3))
    return np.max([np.abs(x.value_at(draw)) for draw in draws], axis=0)


def _is_equality(piece: Piece) -> bool:
    return isinstance(atom := piece.function, Bounds) and bool(np.all(atom.lower == atom.upper))


def _keeps_its_structure(piece: Piece) -> bool:
    is_plain = isinstance(piece.function, DataTerm | Slopes | Squares | Bounds | Magnitudes | GroupNorms)
    return is_plain and not any(isinstance(step, Stencilled) for _, chain in piece.expression.parts for step in chain)


def _is_copy(value: Expression) -> bool:
    """A variable that is another one, shifted, has exact zeros only for as long as it stays a variable."""
    return picks_of(value) is not None


def _substitute(rewriting: Rewriting, variable: Variable, value: Expression, pieces: Sequence[Piece]) -> None:
    new = [replace(piece, expression=substituted(piece.expression, variable, value)) for piece in pieces]
    rewriting.restate(pieces, new)
    rewriting.collect_slopes(new)
