"""Differences and stacks of affine expressions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..arrays import Array, offsets
from ..errors import ModelError
from ..options import is_position
from ..storage.labels import Labels, chained
from .expressions import Expression, Variable, as_expression, call_formula, checked_axis, matched
from .formula import Formula
from .linear_maps import Entries, Gather, Mix, entries_of, extended, is_simple, mix_of


def diff(x: Expression, n: int = 1, *, axis: int = 0) -> Expression:
    """The n-th forward differences along an axis."""
    x = as_expression(x)
    axis, text = checked_axis(x, axis), call_formula("diff" if n == 1 else f"diff{n}", x.text)
    if not is_position(n) or not 0 <= n < x.shape[axis]:
        raise ModelError(f"diff of {x.shape[axis]} entries needs a whole n from 0 to {x.shape[axis] - 1}, not {n!r}.")
    others = [None if own == axis else x.labels_on(own) for own in range(x.ndim)]
    for _ in range(n):
        later, earlier = np.delete(x.positions, 0, axis), np.delete(x.positions, -1, axis)
        matrix = Gather(later.ravel(), x.size).matrix - Gather(earlier.ravel(), x.size).matrix
        x = x.mapped(Mix(matrix), later.shape, text, others)
    return x


def hstack(items: Iterable[Any]) -> Expression:
    """Expressions and constants side by side, as `numpy.hstack`."""
    return stacked(np.hstack, items)


def vstack(items: Iterable[Any]) -> Expression:
    """Expressions and constants one above another, as `numpy.vstack`."""
    return stacked(np.vstack, items)


def stacked(join: Callable[..., Array], items: Iterable[Any], **options: Any) -> Expression:
    """By one of NumPy's functions that join arrays. Labels are matched along the other axes."""
    pieces = [as_expression(item) for item in items]
    layout, labels, claims = _layout(join, pieces, options), list[Labels](), dict[Any, Any]()
    if any(piece.axis_labels or piece.claims for piece in pieces):
        pieces, labels, claims = _matched_beside(pieces, layout)
    starts = offsets([piece.size for piece in pieces])
    places = np.split(np.argsort(layout.ravel()), starts[1:-1])
    listing = Formula(*(", ".join(piece.text[i] for piece in pieces) for i in (0, 1)))  # type: ignore[arg-type, misc]
    text = call_formula(join.__name__, listing)
    constant, parts, simple = None, list[Any](), dict[Variable, list[Entries]]()
    for piece, place in zip(pieces, places, strict=True):
        if piece.constant is not None:
            constant = np.zeros(layout.size) if constant is None else constant
            constant[place] = piece.constant
        for variable, chain in piece.parts:
            if not is_simple(chain):
                parts.append((variable, extended(chain, Mix(Gather(place, layout.size).matrix.T))))
                continue
            rows, columns, values = entries_of(chain, variable.size)
            parts += [] if variable in simple else [(variable, None)]
            simple.setdefault(variable, []).append((place[rows], columns, values))
    parts = [(v, chain or (mix_of(simple[v], (layout.size, v.size)),)) for v, chain in parts]
    return Expression(layout.shape, tuple(parts), constant, text).knowing(labels, claims)


def _layout(join: Callable[..., Array], pieces: list[Expression], options: dict[str, Any]) -> Array:
    """Where each entry comes from, in the flat pieces one after another."""
    starts = offsets([piece.size for piece in pieces])
    try:
        return join([piece.positions + start for piece, start in zip(pieces, starts, strict=False)], **options)
    except ValueError as error:
        raise ModelError(f"Cannot {join.__name__} the shapes {[piece.shape for piece in pieces]}: {error}.") from None


def _matched_beside(pieces: list[Expression], layout: Array) -> tuple[list[Expression], list[Labels], Any]:
    """Each piece takes the shape that it has in the whole, so that all share the axes but one."""
    starts = offsets([piece.size for piece in pieces])
    owners = np.searchsorted(starts, layout, side="right") - 1
    joint = next((axis for axis in range(layout.ndim) if np.diff(owners, axis=axis).any()), 0)
    shape = [-1 if axis == joint else size for axis, size in enumerate(layout.shape)]
    others = [axis - layout.ndim for axis in range(layout.ndim) if axis != joint]
    blocks, labels, claims = matched([piece.reshape(shape) for piece in pieces], others)
    labels = labels or [None] * layout.ndim
    labels[joint] = chained([block.labels_on(joint) for block in blocks])
    return [block.retitled(piece.text) for block, piece in zip(blocks, pieces, strict=True)], labels, claims
