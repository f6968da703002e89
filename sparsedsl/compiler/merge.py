"""Merging the atoms that act directly on x into one regulariser, and setting aside those that would spoil its prox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import EPS, Array
from ..atoms import Bounds, GroupNorms, Magnitudes, Squares
from ..atoms.base import Atom
from ..atoms.entrywise import Slopes
from ..atoms.opaque import Opaque
from ..errors import counted
from ..form.regulariser import Placed, Regulariser
from ..language.scalars import Multiplier, Sweep, Values
from .layout import Placement
from .merge_groups import Family, Nested, families, follows, magnitudes, nested
from .weighted import Weighted, combined


@dataclass(frozen=True)
class Direct:
    multiplier: Multiplier
    atom: Any
    placement: Placement
    piece: Any = None  # whose multiplier is wanted


class Merged:
    """A regulariser whose parameters are still unknown. Bounds are given on the original scale."""

    def __init__(
        self, shape: tuple[int, int], terms: Sequence[Direct], scale: Array | None = None, level: Weighted | None = None
    ) -> None:
        self.shape, self.scale = shape, scale
        self.rewrites: list[str] = []
        self.loose_groups: list[tuple[Family, str]] = []  # with the reason why each has no place in the prox
        self.loose_atoms: list[Direct] = []
        self.l1, self.ridge = self._sum(terms, Magnitudes), self._sum(terms, Squares)
        self.bounds = self._intersect(_of_kind(terms, Bounds))
        self.tilt, self.level, self.folded = self._sum(terms, Slopes), level or Weighted(), Weighted()
        self._fold_slopes(_of_kind(terms, Opaque))
        self.nested: list[Nested] = []
        self._merge_groups(_of_kind(terms, GroupNorms))
        self.opaque: list[Direct] = []
        self._place_opaque(_of_kind(terms, Opaque))
        if self.ridge:
            self.rewrites.append("fold ridge: it joins the loss's quadratic, where any weights are exact")
        if len(stages := self._stage_names()) > 1:
            self.rewrites.append(f"compose proxes: {', then '.join(stages)} is one exact prox")

    def _sum(self, terms: Sequence[Direct], kind: type[Atom]) -> Weighted:
        total = Weighted()
        for term in _of_kind(terms, kind):
            total.add_at(term.multiplier, self.shape, term.placement, term.atom.weights)
        return total

    def _intersect(self, terms: Sequence[Direct]) -> tuple[Array, Array] | None:
        if not terms:
            return None
        lower, upper = np.full((self.shape[0], 1), -np.inf), np.full((self.shape[0], 1), np.inf)
        for term in terms:
            lower = combined(np.maximum, lower, term.placement, np.asarray(term.atom.lower))
            upper = combined(np.minimum, upper, term.placement, np.asarray(term.atom.upper))
        if len(terms) > 1:
            self.rewrites.append(f"intersect bounds: {len(terms)} sets, constraints or infinite weights are one box")
        return lower, upper

    def _fold_slopes(self, opaque: Sequence[Direct]) -> None:
        """A slope that rises away from a bound of 0 is a weight of L1, unless others remain anyway."""
        if not self.tilt or self.bounds is None or self.level or opaque:
            return
        lower, upper = self.bounds
        if all(((own == 0) | np.where(own > 0, lower >= 0, upper <= 0)).all() for _, own in self.tilt):
            self.tilt, self.folded = Weighted(), self.tilt
            self._add_l1(self.folded.mapped(np.abs), "linear terms in entries of one sign")

    def _merge_groups(self, terms: Sequence[Direct]) -> None:
        if len(terms) > 1:
            self.rewrites.append(f"merge norms: {len(terms):,} terms over index sets are one family of groups a norm")
        for family in families([(term.multiplier, term.atom, term.placement) for term in terms], self.shape):
            if family.ord == 1:
                self._add_l1(magnitudes(family, self.shape), "1-norms of groups")
            elif (found := nested(family, self.shape)) is None:
                self.loose_groups.append((family, "the groups overlap without nesting"))
            elif obstacle := self._obstacle(found[0]):
                self.loose_groups.append((family, obstacle))
            else:
                self.nested += [found[0]] if len(found[0].forest) else []
                self._add_l1(found[1], "groups of one entry")

    def _add_l1(self, weights: Weighted, what: str) -> None:
        for multiplier, array in weights:
            self.l1.add(multiplier, array)
        if weights:
            self.rewrites.append(f"fold into L1: {what} are weighted magnitudes")

    def _obstacle(self, candidate: Nested) -> str | None:
        if candidate.ord not in (2, np.inf) and (candidate.forest.parent >= 0).any():
            return f"nested {candidate.ord:g}-norms have no exact prox"
        if not all(follows(earlier, candidate) for earlier in self.nested):
            return "different norms overlap, other than inside a 2-norm"
        if self.bounds is not None:
            lower, upper = self.bounds
            signs_only = np.isin(lower, (0, -np.inf)) & np.isin(upper, (0, np.inf))
            if (candidate.skeleton().covered(self.shape[1]) & ~signs_only).any():
                return "bounds other than 0 cut through the groups"
        return None

    def _place_opaque(self, terms: Sequence[Direct]) -> None:
        if not terms:
            return
        taken = np.zeros(self.shape, bool) | self.l1.reach()
        for item in self.nested:
            taken |= item.skeleton().covered(self.shape[1])
        if self.bounds is not None:
            taken |= np.isfinite(self.bounds[0]) | np.isfinite(self.bounds[1])
        for term in terms:
            if taken.flat[term.placement.positions].any():
                self.loose_atoms.append(term)
            else:
                self.opaque.append(term)
                taken.flat[term.placement.positions] = True

    def _stage_names(self) -> list[str]:
        names = ["L1"] * bool(self.l1) + ["bounds"] * (self.bounds is not None)
        return names + [f"{item.ord:g}-norm groups" for item in self.nested]

    def describe(self) -> list[str]:
        lines = [item.describe() for item in self.nested]
        reaches = [("L1 on", self.l1.reach()), ("ridge on", self.ridge.reach()), ("slopes on", self.tilt.reach())]
        if self.bounds is not None:
            reaches.append(("bounds on", np.isfinite(self.bounds[0]) | np.isfinite(self.bounds[1])))
        for name, reach in reaches:
            if count := np.count_nonzero(np.broadcast_to(reach, self.shape)):
                lines.append(f"{name} {counted(count, 'entry', 'entries')}")
        return lines + [term.atom.describe() for term in self.opaque]

    def skeleton(self) -> Regulariser:
        """The regulariser with a weight of 1 wherever some parameter gives a weight: its structure alone."""
        l1, ridge = (1.0 * total.reach() if total else None for total in (self.l1, self.ridge))
        opaque = [Placed(term.atom, term.placement.positions, 1.0) for term in self.opaque]
        layers, tilt = [own.skeleton() for own in self.nested], self._tilt(1.0 * self.tilt.reach())
        return Regulariser(self.shape, l1, ridge, self._scaled_bounds(), layers, opaque, tilt=tilt)

    def _tilt(self, slopes: Any) -> Array | None:
        """A constant, or a multiplier of 0, leaves a tilt of zeros, so that all a model's forms suit one solver."""
        return np.zeros(self.shape) + (0.0 if slopes is None else slopes) if self.tilt or self.level else None

    def regulariser(self, values: Values) -> Regulariser:
        layers = [layer for item in self.nested if (layer := item.layer(values)) is not None]
        weights = [1.0 if term.atom.is_set else term.multiplier.evaluate(values) for term in self.opaque]
        opaque = [Placed(t.atom, t.placement.positions, w) for t, w in zip(self.opaque, weights, strict=True) if w]
        l1, ridge = self.l1.evaluate(values), self.ridge.evaluate(values)
        if not (self.tilt or self.level):
            return Regulariser(self.shape, l1, ridge, self._scaled_bounds(), layers, opaque)
        tilt, level = self._tilt(self.tilt.evaluate(values)), float(self.level.evaluate(values) or 0.0)
        return Regulariser(self.shape, l1, ridge, self._scaled_bounds(), layers, opaque, tilt=tilt, level=level)

    def regulariser_like(self, values: Values, known: Values, base: Regulariser) -> Regulariser:
        """As a multiple of `base`, the regulariser at `known`, if it is one. The same multipliers must be positive."""
        units = [unit for total in (self.l1, *(item.weights for item in self.nested)) for unit, _ in total]
        units += [term.multiplier for term in self.opaque if not term.atom.is_set]
        ratios = [unit.evaluate(values) / was for unit in units if (was := unit.evaluate(known))] or [1.0]
        if base.tilt is not None or max(ratios) > (1 + 4 * EPS) * min(ratios) or not 1e-100 < ratios[0] < 1e100:
            return self.regulariser(values)
        return base.scaled(ratios[0], self.ridge.evaluate(values))

    def multiples(self, sweep: Sweep) -> Array | None:
        """At each level of a stretch, the magnitudes, the groups and the squares over those at its first.

        None if one of the three does not change in proportion.
        """
        if self.tilt or self.level:
            return None
        groups = [unit for item in self.nested for unit, _ in item.weights]
        groups += [term.multiplier for term in self.opaque if not term.atom.is_set]
        multiples = np.ones((len(sweep), 3))
        for column, units in enumerate(([unit for unit, _ in self.l1], groups, [unit for unit, _ in self.ridge])):
            if ratios := [own / own[0] for own in map(sweep.of, units) if own[0]]:
                multiples[:, column] = first = ratios[0]
                if any((np.abs(own - first) > 4 * EPS * first).any() for own in ratios[1:]):
                    return None
        return multiples if multiples.min() > 1e-100 and multiples.max() < 1e100 else None

    def _scaled_bounds(self) -> tuple[Array, Array] | None:
        if self.bounds is None or self.scale is None:
            return self.bounds
        return self.bounds[0] * self.scale, self.bounds[1] * self.scale

    def unscaled(self, x: Array) -> Array:
        """x on the original scale, with the bounds still holding exactly."""
        if self.scale is None:
            return x
        original = x / self.scale
        if self.bounds is not None:
            for bound in self.bounds:
                original = np.where(x == bound * self.scale, bound, original)
            original = np.clip(original, *self.bounds)
        return original


def _of_kind(terms: Sequence[Direct], kind: type[Atom]) -> list[Direct]:
    return [term for term in terms if isinstance(term.atom, kind)]
