"""Finding the grids and the orders in a model, which are applied without a matrix."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..atoms import Bounds, GroupNorms
from ..atoms.entrywise import flat
from ..errors import counted
from ..form.face import pairs_of
from ..form.grid import Grid
from ..form.order import Order
from ..kernels.isotonic import follow_chains
from ..language.expressions import Expression
from ..language.linear_maps import Stencilled
from ..language.scalars import Multiplier, Values
from ..structure.stencils import Gradient, Rises
from .layout import Layout, Placement
from .links import Mapped, Place, Places
from .model import Piece


@dataclass(frozen=True)
class Image:
    """A grid whose multiplier is still unknown."""

    unit: Grid
    multiplier: Multiplier

    def coupling(self, values: Values | None) -> Grid:
        unit, factor = self.unit, 1.0 if values is None else self.multiplier.evaluate(values)
        return Grid(unit.stencil, unit.entries, unit.size, factor * unit.weight)

    def describe(self) -> str:
        stencil = self.unit.stencil
        channels = f", jointly over {stencil.channels} channels" * (stencil.channels > 1)
        return f"isotropic total variation on a grid of {' x '.join(map(str, stencil.pixel_shape))}{channels}"


@dataclass(frozen=True)
class Chains:
    order: Order

    def coupling(self, values: Values | None) -> Order:
        return self.order

    def describe(self) -> str:
        ends = self.order.ends
        return f"an order along {counted(len(ends), 'chain')}, of {counted(int(ends[-1]), 'entry', 'entries')}"


def declared(piece: Piece, multiplier: Multiplier, layout: Layout) -> Image | Chains | None:
    """If the piece is a stencil of entries of x, under the atom that belongs to it."""
    atom, expression = piece.function, piece.expression
    variable, chain = expression.parts[0] if len(expression.parts) == 1 else (None, ())
    if variable is None or expression.constant is not None or not chain or not isinstance(chain[-1], Stencilled):
        return None
    stencil, size = chain[-1].stencil, layout.shape[0] * layout.shape[1]
    placement = layout.placement(
        Expression(stencil.array_shape, ((variable, chain[:-1]),), None, expression.as_formula())
    )
    if placement is None:
        return None
    if isinstance(stencil, Gradient) and isinstance(atom, GroupNorms) and not np.ptp(atom.weights):
        return Image(Grid(stencil, _entries(placement), size, float(atom.weights[0])), multiplier)
    if not (isinstance(stencil, Rises) and isinstance(atom, Bounds)) or variable.column_scale is not None:
        return None
    length, count = stencil.array_shape[stencil.axis], int(np.prod(stencil.array_shape))
    is_in_order = np.prod(stencil.array_shape[stencil.axis :]) == length
    entries = _entries(placement) if is_in_order else np.moveaxis(placement.positions, stencil.axis, -1).ravel()
    return Chains(Order(entries, np.arange(length, count + 1, length), size))


def _entries(placement: Placement) -> Array | slice:
    rows, width = placement.rows, placement.width
    return placement.positions.ravel() if rows is None else slice(rows.start * width, rows.stop * width)


def recognised_order(terms: list[Mapped], size: int, places: Places) -> tuple[Chains | None, list[Mapped]]:
    """The constraints that compare two entries, if together they are chains; and the other terms."""
    found = [(term, _comparisons(term)) for term in terms]
    if not (pairs := [own for _, own in found if own is not None]):
        return None, terms
    earlier, later = map(np.concatenate, zip(*pairs, strict=True))
    following, has_earlier = np.full(size, -1), np.zeros(size, bool)
    following[earlier], has_earlier[later] = later, True
    if not np.count_nonzero(following >= 0) == np.count_nonzero(has_earlier) == len(earlier):
        return None, terms
    firsts = np.flatnonzero((following >= 0) & ~has_earlier)
    entries, ends = np.empty(len(earlier) + len(firsts), np.int64), np.zeros(len(firsts), np.int64)
    follow_chains(following, firsts, entries, ends)
    if not len(ends) or ends[-1] < len(entries):  # there is a cycle
        return None, terms
    chains, link_from = Chains(Order(entries, ends, size)), following  # whose memory serves again
    link_from[entries[chains.order.links]] = np.arange(len(earlier))
    for term, own in found:
        if own is not None:
            rises = np.where(term.matrix.indices[::2] == own[1], term.matrix.data[::2], term.matrix.data[1::2])
            places[term.piece] = [Place(chains, lambda dual, own=own, rises=rises: dual[link_from[own[0]]] / rises)]  # type: ignore[index, misc]
    return chains, [term for term, own in found if own is None]


def _comparisons(term: Mapped) -> tuple[Array, Array] | None:
    """The lesser and the greater entry of each row, if that is all that the term says."""
    if not isinstance(term.atom, Bounds) or term.matrix.nnz != 2 * len(term.offset) or term.offset.any():
        return None
    rows, firsts, seconds, signs = pairs_of(term.matrix)
    lower, upper = flat(term.atom.lower, term.shape), flat(term.atom.upper, term.shape)
    is_above, is_below = (lower == 0) & (upper == np.inf), (lower == -np.inf) & (upper == 0)
    if len(rows) < len(lower) or (signs < 0).any() or not (is_above | is_below).all():
        return None
    is_falling = is_above == (term.matrix.data[::2] > 0)
    return np.where(is_falling, seconds, firsts), np.where(is_falling, firsts, seconds)
