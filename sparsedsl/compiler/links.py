"""Atoms that cannot join the direct prox, as simple atoms of a linear map of x."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..atoms import GroupNorms, IndexSets, Squares
from ..errors import some
from ..form.applied import Applied
from ..form.form import Coupling
from ..language.linear_maps import Gather
from ..language.scalars import Multiplier, Values
from .layout import Placement
from .merge import Direct, Merged
from .merge_groups import Family
from .model import Piece

# Each coupling costs a step as much as all of x does, so more terms of a kind than this share one.
MOST_APART = 16


@dataclass(frozen=True)
class Mapped:
    """`multiplier * atom((matrix @ x + offset).reshape(shape))`."""

    multiplier: Multiplier
    atom: Any
    shape: Shape
    matrix: Any
    offset: Array
    piece: Piece | None = None


class Place(NamedTuple):
    """`read` takes the dual of its owner's coupling to a share of a piece's multiplier."""

    owner: Any
    read: Callable[[Array], Array]


Places = dict[Piece, list[Place]]


@dataclass(frozen=True)
class Link:
    """A coupling whose parameters are still unknown. Its matrix is sparse, or a LinearOperator."""

    matrix: Any
    offset: Array
    merged: Merged
    reason: str

    def coupling(self, values: Values | None) -> Coupling:
        penalty = self.merged.skeleton() if values is None else self.merged.regulariser(values)
        return (Coupling if sp.issparse(self.matrix) else Applied)(self.matrix, self.offset, penalty, self.reason)


def mapped_links(terms: Sequence[Mapped], places: Places) -> list[Link]:
    """Squares are smooth, and sets have duals of another size, so each kind gets a link of its own."""
    kinds: dict[tuple[bool, bool], list[Mapped]] = {}
    for term in terms:
        kinds.setdefault((isinstance(term.atom, Squares), term.atom.is_set), []).append(term)
    links = []
    for own in kinds.values():
        sources = some({id(term.piece.source): term.piece.source for term in own if term.piece}.values(), 2)
        links += stacked_links(own, f"{sources} acts on a linear map of the variables", places)
    return links


def stacked_links(terms: Sequence[Mapped], reason: str, places: Places) -> list[Link]:
    """One link for all the terms, each on its own stretch of the stacked arguments."""
    if not terms:
        return []
    starts = offsets([len(term.offset) for term in terms]).tolist()
    placed = [
        Direct(t.multiplier, t.atom, Placement(t.shape, 1, slice(*starts[i : i + 2]))) for i, t in enumerate(terms)
    ]
    matrix = terms[0].matrix if len(terms) == 1 else sp.vstack([term.matrix for term in terms], format="csr")
    link = Link(matrix, np.concatenate([term.offset for term in terms]), Merged((starts[-1], 1), placed), reason)
    inner = loose_links(link.merged, {})
    outer = [Link(_product(i.matrix, matrix), i.matrix @ link.offset, i.merged, reason) for i in inner]
    for term, span in zip(terms, map(slice, starts, starts[1:]), strict=True):
        if term.piece is not None:
            pulls = (lambda dual, i=i, span=span: (i.matrix.T @ dual)[span] for i in inner)
            places[term.piece] = [Place(link, itemgetter(span)), *map(Place, outer, pulls)]
    return [link, *outer]


def _product(first: Any, second: Any) -> Any:
    from scipy.sparse.linalg import aslinearoperator

    return first @ second if sp.issparse(second) else aslinearoperator(first) @ second


def loose_links(merged: Merged, places: Places) -> list[Link]:
    """Links for what a merge set aside, on copies of the entries."""
    size = merged.shape[0] * merged.shape[1]
    links = [_on_copies(family, merged.shape, reason) for family, reason in merged.loose_groups]
    alike: dict[Any, list[Mapped]] = {}
    for number, term in enumerate(merged.loose_atoms):
        positions = term.placement.positions
        matrix = Gather(positions.ravel(), size).matrix
        key = (term.atom.name, term.atom.is_set) if len(merged.loose_atoms) > MOST_APART else number
        alike.setdefault(key, []).append(
            Mapped(term.multiplier, term.atom, positions.shape, matrix, np.zeros(positions.size), term.piece)
        )
    for copies in alike.values():
        links += stacked_links(copies, f"{copies[0].atom.name} shares entries with another penalty or set", places)
    return links


def _on_copies(family: Family, shape: tuple[int, int], reason: str) -> Link:
    """Each group gets its own copy of its entries, and the groups of copies are disjoint."""
    sets, weights = family.sets.in_full(), family.weights
    if family.row_scales is not None:
        rows = np.flatnonzero(family.row_scales)
        sets, scales = sets.tiled(rows * shape[1] + np.arange(shape[1])[:, None]), family.row_scales[rows]
        weights = weights.mapped(lambda own: np.outer(scales, own).ravel())
    count = len(sets.members)
    copies, whole = IndexSets(sets.starts, np.arange(count), sets.parent), Placement((count,), 1, slice(0, count))
    terms = [Direct(unit, GroupNorms(copies, own, ord=family.ord), whole) for unit, own in weights]
    return Link(Gather(sets.members, shape[0] * shape[1]).matrix, np.zeros(count), Merged((count, 1), terms), reason)
