"""Solving for the coordinates of orthonormalised groups, in place of their coefficients."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...atoms import Bounds
from ...language.data_term import DataTerm
from ...language.expressions import Expression, Point, Variable
from ...language.linear_maps import Product
from ...size_limits import check_size
from ...storage.design import Design, Ones
from ...storage.in_memory import held
from ...storage.views import Mixed
from ...structure.whitening import Whitening
from ..model import Piece, whitening_of
from .rewriting import Rewriting, is_bare


def orthonormalise(rewriting: Rewriting, piece: Piece, whitening: Whitening) -> None:
    """If nothing but one loss uses the coefficients too. Otherwise the penalty stays one of a linear map."""
    ((coef, chain),) = piece.expression.parts
    uses = rewriting.uses(coef)
    losses = [own for own in uses if isinstance(own.function, DataTerm)]
    inside = [own for own in uses if whitening_of(own) is whitening]
    fixing = [p for p in uses if p.source is piece.source and isinstance(p.function, Bounds) and is_bare(p.expression)]
    if len(chain) > 1 or not whitening.are_disjoint or len(uses) > len(losses) + len(inside) + len(fixing):
        return
    if len({id(own.source) for own in losses}) != 1:
        return
    z, ignores_shifts = losses[0].expression, losses[0].function.ignores_shifts
    (product,) = next(own for variable, own in z.parts if variable.uid == coef.uid)
    assert isinstance(product, Product)
    shifts = [v for v, own in z.parts if len(own) == 1 and isinstance(getattr(own[0], "design", None), Ones)]
    intercept = next((own for own in shifts if rewriting.uses(own) == losses), None)
    # Without an intercept, a factor's levels can stand in for one.
    constant = np.outer(whitening.constant * (intercept is None and not ignores_shifts), np.ones(product.outputs))
    if whitening.ones.any() and intercept is None and not (ignores_shifts or constant.any()):
        return
    u, level = Variable(whitening.image_shape, coef.name), Variable(coef.shape[1:], "intercept")
    parts = [(v, own) for v, own in z.parts if v.uid != coef.uid and v is not intercept]
    parts.insert(0, (u, (Product(_in_basis(product.design, whitening), product.outputs),)))

    def coordinates(point: Point) -> Array | None:
        return (whitening @ point[coef]).reshape(u.shape) if coef in point else None

    def level_at(point: Point) -> Array | None:
        given = point.get(intercept) if intercept is not None else None
        if (own := coordinates(point)) is None or (given is None and intercept is not None):
            return given
        lost = whitening.means.sum(axis=0) @ (point[coef] - whitening.coefficients(own))
        return np.asarray((0.0 if given is None else given) + lost - whitening.shift(own))

    def shift(point: Point) -> Array:
        return point.get(level, 0.0) + whitening.shift(point[u])

    rewriting.variables[u], rewriting.starts[u] = None, coordinates
    if intercept is not None or constant.any():
        parts.append((level, (Product(Ones(product.design.shape[0]), product.outputs),)))
        rewriting.variables[level], rewriting.starts[level] = None, level_at
    new = [replace(own, expression=Expression(z.shape, tuple(parts), z.constant, z.text)) for own in losses]
    rewriting.swap(fixing, [])
    rewriting.restate(losses + inside, new + [replace(own, expression=u) for own in inside])
    rewriting.remove(
        coef, lambda point: whitening.coefficients(point[u]) + (constant * shift(point)).reshape(coef.shape)
    )
    if intercept is not None:
        rewriting.remove(intercept, shift)
    rewriting.note("orthonormalise groups", f"{coef} is solved for in a basis of each group's columns")


def _in_basis(design: Design, whitening: Whitening) -> Design:
    view = Mixed(design, whitening.basis, whitening.ones)
    if design.is_sparse:
        what, remedy = "Orthonormalising groups of sparse columns", "Use weights='sqrt_size' in its place"
        check_size("memory", 24 * whitening.entries, what, remedy)
    return held(view.columns(np.arange(view.shape[1]))) if design.can_hold(design.shape[1]) else view
