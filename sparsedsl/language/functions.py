"""Differences and stacks of affine expressions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..arrays import Array, offsets
from ..errors import ModelError
from ..options import is_position
from .expressions import Expression, Variable, as_expression, call_formula, checked_axis
from .formula import Formula
from .linear_maps import Entries, Gather, Mix, entries_of, extended, is_simple, mix_of


def diff(x: Expression, n: int = 1, *, axis: int = 0) -> Expression:
    """The n-th forward differences along an axis."""
    x = as_expression(x)
    axis, text = checked_axis(x, axis), call_formula("diff" if n == 1 else f"diff{n}", x._text)
    if not is_position(n) or not 0 <= n < x.shape[axis]:
        raise ModelError(f"diff of {x.shape[axis]} entries needs a whole n from 0 to {x.shape[axis] - 1}, not {n!r}.")
    for _ in range(n):
        later, earlier = np.delete(x._positions, 0, axis), np.delete(x._positions, -1, axis)
        matrix = Gather(later.ravel(), x.size).matrix - Gather(earlier.ravel(), x.size).matrix
        x = x._mapped(Mix(matrix), later.shape, text)
    return x


def hstack(items: Iterable[Any]) -> Expression:
    """Expressions and constants side by side, as `numpy.hstack`."""
    return _stack(np.hstack, items)


def vstack(items: Iterable[Any]) -> Expression:
    """Expressions and constants one above another, as `numpy.vstack`."""
    return _stack(np.vstack, items)


def _stack(join: Callable[[list[Array]], Array], items: Iterable[Any]) -> Expression:
    pieces = [as_expression(item) for item in items]
    starts = offsets([piece.size for piece in pieces])
    try:
        layout = join([piece._positions + start for piece, start in zip(pieces, starts, strict=False)])
    except ValueError as error:
        raise ModelError(f"Cannot {join.__name__} the shapes {[piece.shape for piece in pieces]}: {error}.") from None
    places = np.split(np.argsort(layout.ravel()), starts[1:-1])
    listing = Formula(*(", ".join(piece._text[i] for piece in pieces) for i in (0, 1)))  # type: ignore[arg-type, misc]
    text = call_formula(join.__name__, listing)
    constant, parts, simple = None, list[Any](), dict[Variable, list[Entries]]()
    for piece, place in zip(pieces, places, strict=True):
        if piece._constant is not None:
            constant = np.zeros(layout.size) if constant is None else constant
            constant[place] = piece._constant
        for variable, chain in piece._parts:
            if not is_simple(chain):
                parts.append((variable, extended(chain, Mix(Gather(place, layout.size).matrix.T))))
                continue
            rows, columns, values = entries_of(chain, variable.size)
            parts += [] if variable in simple else [(variable, None)]
            simple.setdefault(variable, []).append((place[rows], columns, values))
    parts = [(v, chain or (mix_of(simple[v], (layout.size, v.size)),)) for v, chain in parts]
    return Expression(layout.shape, tuple(parts), constant, text)
