"""Rewrites that turn any number of sums of norms into forests with one exact prox."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, offsets
from ..atoms import GroupNorms, IndexSets
from ..errors import counted
from ..form.layers import Layer
from ..language.scalars import Multiplier, Values
from ..structure.forest import Forest, as_forest
from .layout import Placement
from .weighted import Weighted

GroupTerm = tuple[Multiplier, GroupNorms, Placement]


@dataclass(frozen=True)
class Family:
    """Weighted sets for one norm: of x's flat entries, or given `row_scales`, of the columns of each row."""

    ord: float
    sets: IndexSets
    weights: Weighted
    row_scales: Array | None


@dataclass(frozen=True)
class Nested:
    """A family that is a forest."""

    ord: float
    forest: Forest
    weights: Weighted
    row_scales: Array | None

    def layer(self, values: Values) -> Layer | None:
        weights = self.weights.evaluate(values)
        return None if weights is None else Layer(self.ord, self.forest, weights, self.row_scales).keeping(weights > 0)

    def skeleton(self) -> Layer:
        return Layer(self.ord, self.forest, np.ones(len(self.forest)), self.row_scales)

    def describe(self) -> str:
        count, depth = len(self.forest), int(self.forest.path_sums(np.ones(len(self.forest))).max())
        what = counted(count, "disjoint group") if depth == 1 else f"a tree of {count:,} nested groups, {depth} deep"
        if self.row_scales is not None:
            whole = count == 1 and (self.forest.owner >= 0).all()
            what = "one group a row" if whole else f"{what}, over the outputs of each row"
        return f"{what} ({self.ord:g}-norms)"


def families(terms: Sequence[GroupTerm], shape: tuple[int, int]) -> list[Family]:
    """Merge the terms by norm. Where all repeat their sets on the same rows, the sets are held once."""
    by_row = [_by_row(atom, placement, shape) for _, atom, placement in terms]
    scales = by_row[0][2] if terms and by_row[0] else None
    if not all(item is not None and np.array_equal(item[2], scales) for item in by_row):  # type: ignore[arg-type]
        scales = None
    merged = []
    for ord in sorted({atom.ord for _, atom, _ in terms}, key=lambda ord: (ord == 2, ord)):
        chosen = [i for i, (_, atom, _) in enumerate(terms) if atom.ord == ord]
        parts = [terms[i][1].flattened(terms[i][2].positions) if scales is None else by_row[i] for i in chosen]
        sets = IndexSets.joined([part[0] for part in parts])  # type: ignore[index]
        weights = stacked_weights([(terms[i][0], part[1]) for i, part in zip(chosen, parts, strict=True)])  # type: ignore[index]
        merged.append(Family(ord, sets, weights, scales))
    return merged


def stacked_weights(parts: Sequence[tuple[Multiplier, Array]]) -> Weighted:
    """The terms' weights, one after another."""
    starts, weights = offsets([len(values) for _, values in parts]), Weighted()
    for i, (multiplier, values) in enumerate(parts):
        if multiplier.key not in weights.terms:
            weights.add(multiplier, np.zeros(starts[-1]))
        weights.terms[multiplier.key][1][starts[i] : starts[i + 1]] = multiplier.factor * values
    return weights


def _by_row(atom: GroupNorms, placement: Placement, shape: tuple[int, int]) -> tuple[IndexSets, Array, Array] | None:
    if not placement.is_aligned or len(placement.shape) != 2 or shape[1] == 1:
        return None
    scales, sets = np.zeros(shape[0]), atom.sets
    if atom.axis == 1 and not atom.joint:
        scales[placement.rows] = 1.0
        return sets, atom.weights, scales
    if atom.axis == 0 and atom.joint and (sets.sizes == 1).all() and len(sets.members) == len(sets):
        scales[placement.rows] = np.bincount(sets.members, atom.weights, placement.shape[0])
        return IndexSets.listed([shape[1]], np.arange(shape[1])), np.ones(1), scales
    return None


def magnitudes(family: Family, shape: tuple[int, int]) -> Weighted:
    """1-norms of any sets are a weighted L1."""
    sets, size = family.sets, shape[1] * (shape[0] if family.row_scales is None else 1)
    listed = Forest(sets.holder, sets.parent)
    return family.weights.mapped(lambda w: _spread(np.bincount(sets.members, listed.path_sums(w), size), family, shape))


def nested(family: Family, shape: tuple[int, int]) -> tuple[Nested, Weighted] | None:
    """The forest, and the L1 weights that its groups of one entry amount to; None if groups partly overlap."""
    found = as_forest(family.sets, shape[1] * (shape[0] if family.row_scales is None else 1))
    if found is None:
        return None
    forest, group = found
    weights = family.weights.mapped(lambda w: np.bincount(group, w, len(forest)))
    single = np.zeros(len(forest), bool)
    single[group] = family.sets.sizes == 1
    l1 = Weighted()
    if single.any():
        l1 = weights.mapped(lambda w: _spread(np.append(w * single, 0)[forest.owner], family, shape))
    keep = ~single & weights.reach()
    return Nested(family.ord, forest.keeping(keep), weights.mapped(lambda w: w[keep]), family.row_scales), l1


def _spread(values: Array, family: Family, shape: tuple[int, int]) -> Array:
    return values.reshape(shape) if family.row_scales is None else np.outer(family.row_scales, values)


def follows(earlier: Nested, later: Nested) -> bool:
    """Whether the later prox after the earlier is the prox of their sum.

    A 2-norm's prox scales its group, which changes no subgradient of a norm inside that group.
    """
    inside = earlier.forest.owner >= 0
    outer = later.forest.owner[inside]
    if later.ord != 2:
        return bool((outer < 0).all())
    roots, seen = earlier.forest.roots()[earlier.forest.owner[inside]], np.zeros(len(earlier.forest), np.int64)
    seen[roots] = outer
    return bool((seen[roots] == outer).all())
