"""The penalties that share one exact prox, with every multiplier known."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..arrays import Array, for_kernel, inner, offsets
from ..atoms import Bounds, GroupNorms, Magnitudes, Squares
from ..atoms.base import Conic
from ..atoms.entrywise import Slopes
from ..atoms.opaque import Opaque
from ..atoms.program import Program, Rows
from ..atoms.separable import Separable
from ..kernels.blocks import Grouped, Scalars, gauge_blocks, prox_blocks, value_blocks
from ..kernels.forests import connect
from ..kernels.pivoting import Entries
from ..kernels.stages import Clip, Soft, Then
from .layers import Layer

_STRUCTURE = (
    "opaque_entries",
    "needed",
    "has_groups",
    "joint",
    "covered",
    "free",
    "block_of",
    "heights",
    "blocks",
    "scratch",
)


@dataclass(frozen=True, eq=False)
class Placed:
    """A multiple of an opaque atom, on flat positions of x that no other prox touches."""

    atom: Opaque
    positions: Array
    weight: float

    @property
    def separable(self) -> Separable | None:
        """The atom, if it is a stage of the kernel."""
        return self.atom if isinstance(self.atom, Separable) else None

    def on_rows(self, number: Array, k: int) -> "Placed":
        """`number` is each row's new one, or -1."""
        rows, columns = np.divmod(self.positions, k)
        positions, atom = number[rows] * k + columns, self.separable
        if atom is None:
            return replace(self, positions=positions)
        kept = positions.ravel() >= 0
        return Placed(atom.on_entries(kept), positions.ravel()[kept], self.weight)


@dataclass(frozen=True, eq=False)
class Regulariser:
    """Entry arrays have x's rows, and one column or all of them. It holds scratch space, so one thread uses it.

    `prox` leaves the ridge out: solvers add that to their quadratic, where any weights are exact. The linear terms are
    `<tilt, x> + level`, which `prox` and `value` take in and the kernels do not.
    """

    shape: tuple[int, int]
    l1: Array | None = None
    ridge: Array | None = None
    bounds: tuple[Array, Array] | None = None
    layers: Sequence[Layer] = field(default_factory=list)  # in the order of their proxes
    opaque: Sequence[Placed] = field(default_factory=list)
    multiple_of: "tuple[Regulariser, float] | None" = None
    tilt: Array | None = None
    level: float = 0.0
    _last_rows: list[Any] = field(default_factory=list, init=False)  # and the penalty on them

    def scaled(self, factor: float, ridge: Array | None) -> "Regulariser":
        """A positive multiple, with a ridge of its own on the same entries. It shares all that depends on structure."""
        layers = [replace(layer, weights=factor * layer.weights) for layer in self.layers]
        opaque = [o if o.atom.is_set else replace(o, weight=factor * o.weight) for o in self.opaque]
        l1 = None if self.l1 is None else factor * self.l1
        multiple = Regulariser(self.shape, l1, ridge, self.bounds, layers, opaque, (self, factor))
        stages = [
            Soft(factor * stage.weights) if isinstance(stage, Soft) else stage._replace(scales=factor * stage.scales)
            for stage in self._norm_stages
        ]
        own = [stage._replace(scale=factor * stage.scale) for stage in self._own_stages]
        vars(multiple).update({name: getattr(self, name) for name in _STRUCTURE}, _norm_stages=stages, _own_stages=own)
        return multiple

    def on_rows(self, rows: Array) -> "Regulariser":
        """The penalty of these rows when the others are zero. They hold all of `needed`, and cut no rigid group."""
        if self.multiple_of is not None:
            base, factor = self.multiple_of
            return base.on_rows(rows).scaled(factor, None if self.ridge is None else self.ridge[rows])
        if not self._last_rows or self._last_rows[0] is not rows:
            self._last_rows[:] = rows, self._restricted(rows)
        return self._last_rows[1]

    def _restricted(self, rows: Array) -> "Regulariser":
        assert self.tilt is None
        k, opaque = self.shape[1], self.opaque
        if opaque:
            number = np.full(self.shape[0], -1)
            number[rows] = np.arange(len(rows))
            opaque = [placed.on_rows(number, k) for placed in opaque]
        l1, ridge = (None if values is None else values[rows] for values in (self.l1, self.ridge))
        bounds = None if self.bounds is None else (self.bounds[0][rows], self.bounds[1][rows])
        return Regulariser((len(rows), k), l1, ridge, bounds, [layer.on_rows(rows, k) for layer in self.layers], opaque)

    @property
    def has_prox_part(self) -> bool:
        return self.l1 is not None or self.bounds is not None or not self.is_entrywise

    @property
    def is_entrywise(self) -> bool:
        """Whether it has only magnitudes, squares and bounds."""
        return not (self.layers or self.opaque) and self.tilt is None

    @property
    def entries(self) -> Entries:
        """The first column of its magnitudes, squares and bounds."""
        given, defaults = (self.l1, self.ridge, *(self.bounds or (None, None))), (0.0, 0.0, -np.inf, np.inf)
        pairs = zip(given, defaults, strict=True)
        return Entries(
            *(np.full(self.shape[0], default) if own is None else own[:, 0].copy() for own, default in pairs)
        )

    @property
    def has_sets(self) -> bool:
        return self.bounds is not None or any(placed.atom.is_set for placed in self.opaque)

    @property
    def bounds_are_signs(self) -> bool:
        """Whether every bound is 0 or infinite, as it is where there are none."""
        return all((np.isinf(bound) | (bound == 0)).all() for bound in self.bounds or ())

    def uniform_terms(self, entries: Array | slice) -> tuple[float, float, float] | None:
        """The weight of the magnitudes and the two bounds, if they are the same on these flat entries, which no group
        reaches."""
        if not self.is_entrywise and np.broadcast_to(self.joint, self.shape).ravel()[entries].any():
            return None
        found = []
        for values, default in zip((self.l1, *(self.bounds or (None, None))), (0.0, -np.inf, np.inf), strict=True):
            own = np.full(1, default) if values is None else np.broadcast_to(values, self.shape).ravel()[entries]
            if own.min() != own.max():
                return None
            found.append(float(own[0]))
        return found[0], found[1], found[2]

    def sets_alone(self) -> "Regulariser":
        return Regulariser(self.shape, bounds=self.bounds, opaque=[o for o in self.opaque if o.atom.is_set])

    def zero_where(self, fixed: Array) -> "Regulariser":
        """With bounds that hold the flagged entries at 0."""
        lower, upper = self.bounds or (-np.inf, np.inf)
        return replace(self, bounds=(np.where(fixed, 0.0, lower), np.where(fixed, 0.0, upper)), multiple_of=None)

    def excess(self, x: Array) -> Array:
        """How far each entry is from the bounds and sets."""
        return np.abs(x - self.project(x))

    @cached_property
    def opaque_entries(self) -> Array:
        flags = np.zeros(self.shape if self.opaque else (self.shape[0], 1), bool)
        for placed in self.opaque:
            flags.flat[placed.positions] = True
        return flags

    @cached_property
    def needed(self) -> Array:
        """The rows that a working set cannot leave out, even where they are zero."""
        flags = np.zeros(self.shape[0], bool)
        for placed in self.opaque:
            if placed.separable is None or not placed.separable.rests_at_zero:
                flags[placed.positions // self.shape[1]] = True
        return flags

    @property
    def has_rigid_groups(self) -> bool:
        """Whether it has groups that mean nothing without all their entries."""
        return any(placed.separable is not None and placed.separable.is_rigid for placed in self.opaque)

    @property
    def uncompiled(self) -> list[Placed]:
        """The atoms that `kernel` leaves out."""
        return [placed for placed in self.opaque if placed.separable is None]

    @cached_property
    def has_groups(self) -> bool:
        return bool(self.layers) or any(o.separable is None or o.separable.has_groups for o in self.opaque)

    @cached_property
    def joint(self) -> Array:
        """Which entries are penalised together with others."""
        return reduce(np.logical_or, (layer.covered(self.shape[1]) for layer in self.layers), self.opaque_entries)

    @cached_property
    def covered(self) -> Array:
        """Which entries a norm or an opaque atom reaches."""
        return self.joint if self.l1 is None else self.joint | (self.l1 > 0)

    @property
    def unpenalised(self) -> Array:
        """Which entries at most a bound or a linear term reaches."""
        return ~self.covered if self.ridge is None else ~self.covered & (self.ridge == 0)

    @cached_property
    def free(self) -> Array:
        """Which entries nothing penalises or bounds."""
        free = self.unpenalised if self.tilt is None else self.unpenalised & (self.tilt == 0)
        return free if self.bounds is None else free & np.isinf(self.bounds[0]) & np.isinf(self.bounds[1])

    @cached_property
    def block_of(self) -> Array:
        """The first row of each row's block: rows that share a group or an opaque atom are in one block."""
        link, k = np.arange(self.shape[0]), self.shape[1]
        tails, heads = [], []
        for layer in self.layers:
            if layer.row_scales is None:
                grouped = np.flatnonzero(layer.forest.owner >= 0)
                roots, some_row = layer.forest.roots()[layer.forest.owner[grouped]], np.zeros(len(layer.forest), int)
                some_row[roots] = grouped // k
                tails.append(grouped // k)
                heads.append(some_row[roots])
        for placed in self.opaque:
            rows, atom = placed.positions.ravel() // k, placed.separable
            tails.append(rows)
            heads.append(np.full(len(rows), rows[0]) if atom is None else rows[atom.starts[atom.holder]])
        if tails:
            connect(link, np.concatenate(tails), np.concatenate(heads))
        return link

    def block_scales(self, values: Array) -> Array:
        """The blocks' means: one positive value a row, equal within each block, as a prox needs of its steps."""
        means = block_means(values, self.block_of)
        return np.where(means > 0, means, means.max() or 1.0)

    def block_maxima(self, values: Array) -> Array:
        """For each row, the largest of its block's non-negative values."""
        largest = np.zeros(len(values))
        np.maximum.at(largest, self.block_of, values)
        return largest[self.block_of]

    @cached_property
    def heights(self) -> Array:
        """How many rows each block has."""
        if not self.opaque and all(layer.row_scales is not None for layer in self.layers):
            return np.ones(self.shape[0], np.int64)
        counts = np.bincount(self.block_of)
        return counts[counts > 0]

    @cached_property
    def blocks(self) -> Scalars | Grouped:
        rows, k = self.shape
        if k == 1 and not self.has_groups:
            return Scalars(rows)
        return Grouped(len(self.heights), offsets(self.heights), np.argsort(self.block_of, kind="stable"), k)

    @cached_property
    def scratch(self) -> Array:
        return np.zeros((4, 1 if isinstance(self.blocks, Scalars) else self.heights.max(initial=1) * self.shape[1]))

    def _in_block_order(self, values: Array) -> Array:
        if isinstance(self.blocks, Grouped):
            values = values[self.blocks.rows]
        return np.broadcast_to(values, self.shape).flatten()

    @cached_property
    def _norm_stages(self) -> list[Any]:
        if self.l1 is None and not self.layers:
            return []
        # Groups always come after magnitudes, so that groups of one entry need no kernel of their own.
        stages: list[Any] = [Soft(np.zeros(self.shape).ravel() if self.l1 is None else self._in_block_order(self.l1))]
        if self.layers:
            blocks, k = self.blocks, self.shape[1]
            assert isinstance(blocks, Grouped)
            single = blocks.blocks == self.shape[0]
            entries = None if single else (blocks.rows[:, None] * k + np.arange(k)).ravel()
            layers = self.layers if single else [layer.flat for layer in self.layers]
            stages += [layer.stage(entries, blocks.starts * k, self.scratch.shape[1]) for layer in layers]
        return stages

    @cached_property
    def _own_stages(self) -> list[Any]:
        if not (atoms := [(placed, placed.separable) for placed in self.opaque if placed.separable is not None]):
            return []
        blocks, (count, k) = self.blocks, self.shape
        place, starts = np.arange(count), np.arange(count + 1)
        if isinstance(blocks, Grouped):
            place[blocks.rows], starts = np.arange(count), blocks.starts
        stages = []
        for placed, atom in atoms:
            rows, columns = np.divmod(placed.positions.ravel(), k)
            stages.append(atom.stage(place[rows] * k + columns, starts * k)._replace(scale=float(placed.weight)))
        return stages

    @property
    def group_stages(self) -> list[Any]:
        """Those of `kernel` that follow the magnitudes and the bounds."""
        return self._norm_stages[1:] + self._own_stages

    @cached_property
    def kernel(self) -> Any:
        """Soft thresholding, bounds, each layer, then the separable atoms, which have their entries to themselves."""
        stages = list(self._norm_stages)
        if self.bounds is not None:
            stages.insert(1, Clip(*map(self._in_block_order, self.bounds)))
        return reduce(Then, stages + self._own_stages or [Soft(np.zeros(self.shape).ravel())])

    @cached_property
    def norm(self) -> Any:
        """The whole penalty but the ridge, and but bounds other than signs, as a kernel. None unless that is a norm."""
        if not all(placed.separable is not None and placed.atom.has("dual_norm") for placed in self.opaque):
            return None
        if self.bounds_are_signs:
            return self.kernel
        stages = self._norm_stages + self._own_stages
        return reduce(Then, stages) if stages else None

    def prox(self, V: Array, steps: float | Array) -> Array:
        """`steps` is one step, or one a row that is equal within each block."""
        steps = np.array(steps, float).ravel()
        V = V if self.tilt is None else V - steps[:, None] * self.tilt
        out = np.array(V, float, order="C")
        if self._norm_stages or self._own_stages or self.bounds is not None:
            prox_blocks(self.kernel, self.blocks, out, steps, self.scratch[0])
        for placed in self.uncompiled:
            step = steps[placed.positions.flat[0] // self.shape[1] if len(steps) > 1 else 0]
            out.flat[placed.positions] = placed.atom.prox(np.take(V, placed.positions), float(step * placed.weight))
        return out

    def full_ridge(self) -> Array:
        """A new array, with a weight for each entry."""
        return np.zeros(self.shape) + (0.0 if self.ridge is None else self.ridge)

    def project(self, x: Array) -> Array:
        """The nearest point within the bounds and sets."""
        x = x.copy() if self.bounds is None else np.clip(x, *self.bounds)
        for placed in self.opaque:
            if placed.atom.is_set and placed.atom.has("prox"):
                x.flat[placed.positions] = placed.atom.prox(np.take(x, placed.positions), 1.0)
        return x

    def value(self, x: Array, ridge: bool = True) -> float:
        """Sets are left out."""
        total = 0.0 if self.tilt is None else inner(self.tilt, x) + self.level
        if self._norm_stages:
            norm = reduce(Then, self._norm_stages) if self._own_stages else self.kernel
            total += value_blocks(norm, self.blocks, for_kernel(x), self.scratch[0])
        if ridge and self.ridge is not None:
            total += inner(self.ridge * x, x) / 2
        return total + sum(o.weight * o.atom.value(np.take(x, o.positions)) for o in self.opaque if not o.atom.is_set)

    def size(self, x: Array) -> float:
        """The sum of the magnitudes of its terms."""
        if self.tilt is None:
            return abs(self.value(x))
        linear = self.tilt * x
        return abs(self.value(x) - float(linear.sum()) - self.level) + float(np.abs(linear).sum()) + abs(self.level)

    def slopes(self) -> Array:
        """For each row, a bound on the subgradients of the magnitudes and the groups."""
        total = np.zeros(self.shape) + (0.0 if self.l1 is None else self.l1)
        for layer in self.layers:
            sums = layer.forest.path_sums(layer.weights)
            total += sums.reshape(self.shape) if layer.row_scales is None else np.outer(layer.row_scales, sums)
        return total.max(axis=1)

    def dual_norm(self, V: Array, floor: float) -> float:
        """Of the magnitudes and layers, or `floor` if that is more. V must be zero where they do not reach."""
        if not self._norm_stages:
            return floor
        norm = reduce(Then, self._norm_stages)
        return gauge_blocks(norm, self.blocks, for_kernel(V), floor, self.scratch[0], self.scratch[1])

    def write(self, program: Program, x: Rows) -> None:
        def flat(values: Array) -> Array:
            return np.broadcast_to(values, self.shape).ravel()

        if self.tilt is not None:
            program.add_linear(x, flat(self.tilt))
        if self.l1 is not None:
            program.add_kinks(x, -flat(self.l1), flat(self.l1))
        if self.ridge is not None:
            program.add_kinks(x, -np.inf, np.inf, 1 / flat(self.ridge))
        if self.bounds is not None:
            lower, upper = map(flat, self.bounds)
            is_fixed, below, above = lower == upper, np.isfinite(lower), np.isfinite(upper)
            program.add_kinks(x[below] - program.constants(lower[below]), -np.inf, np.where(is_fixed, np.inf, 0)[below])
            program.add_kinks(x[above] - program.constants(upper[above]), 0.0, np.where(is_fixed, 0, np.inf)[above])
        for layer in self.layers:
            program.add_norms(x, layer.flat.forest.as_sets(), layer.flat.weights, layer.ord)
        for placed in self.opaque:
            placed.atom.write(program, x[placed.positions.ravel()], placed.positions.shape, placed.weight)

    def to_cvxpy(self, x: Any) -> Conic:
        atoms: list[Any] = [kind(w) for kind, w in ((Magnitudes, self.l1), (Squares, self.ridge)) if w is not None]
        atoms += [] if self.tilt is None else [Slopes(self.tilt)]
        atoms += [] if self.bounds is None else [Bounds(*self.bounds)]
        atoms += [GroupNorms(f.flat.forest.as_sets(), f.flat.weights, ord=f.ord) for f in self.layers]
        forms = [(1.0, atom.to_cvxpy(x, self.shape)) for atom in atoms]
        forms += [(o.weight, o.atom.to_cvxpy(x[o.positions.ravel()], o.positions.shape)) for o in self.opaque]
        return sum((weight * value for weight, (value, _) in forms), self.level), [
            c for _, (_, cs) in forms for c in cs
        ]


def block_means(values: Array, block: Array) -> Array:
    """For each value, the mean of those with the same label in `block`."""
    return np.bincount(block, values)[block] / np.bincount(block)[block]
