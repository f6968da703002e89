"""All the variables as one matrix x, and all the losses' predictions as `design @ x + offset`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, Shape, offsets
from ..language.expressions import Expression, Point, Variable
from ..language.linear_maps import (
    Chain,
    Gather,
    Mix,
    Product,
    dense_matrix,
    entries_of,
    full_rows,
    is_small_dense,
    summed,
    through,
)
from ..storage.columns import Columns, join_columns
from ..storage.deferred import Deferred
from ..storage.design import Design, Identity, Ones, tightest
from ..storage.in_memory import DenseDesign, SparseDesign
from ..storage.views import Picks, Repeated, Scaled, SideBySide
from .latent import Parts
from .model import Piece, standardised
from .picks import picks_of
from .stacking import centred

_MOST_JOINED = 20_000_000  # entries
_THIN = 4  # columns


@dataclass(frozen=True)
class Placement:
    """Where an argument's entries lie in x: a run of whole `rows`, or else the flat positions `picked`."""

    shape: Shape
    width: int
    rows: slice | None = None
    picked: Array | None = None

    @cached_property
    def positions(self) -> Array:
        """In the argument's shape."""
        if self.rows is None:
            return np.reshape(self.picked, self.shape)  # type: ignore[arg-type]
        return np.arange(self.rows.start * self.width, self.rows.stop * self.width).reshape(self.shape)

    @property
    def is_aligned(self) -> bool:
        """Whether the argument's rows are rows of x."""
        return self.rows is not None and self.shape[:1] == (self.rows.stop - self.rows.start,)


class Layout:
    """x holds standardised values. It has one column an output where one design serves them all, else one column.

    The rows of a variable with `hidden` parts hold those parts.
    """

    def __init__(
        self, variables: Sequence[Variable], losses: Sequence[Piece], hidden: Mapping[Variable, Parts]
    ) -> None:
        self.hidden = hidden
        self.shifts: Any = None  # of the intercepts, by the centring of stacked losses
        uses: dict[Variable, list[tuple[int, Chain]]] = {variable: [] for variable in variables}
        for number, loss in enumerate(losses):
            for variable, chain in loss.expression.parts:
                uses[variable].append((number, chain))
        n, k = losses[0].function.shape if len(losses) == 1 else (0, 1)
        plain = {v: plain_design(use[0][1], n, k) if n and len(use) == 1 else None for v, use in uses.items()}
        if k > 1 and (None in plain.values() or not all(_in_whole_rows(p.sources, k) for p in hidden.values())):
            k, plain = 1, dict.fromkeys(plain)
        starts = offsets([(hidden[v].sources if v in hidden else v).size // k for v in variables]).tolist()
        self.rows = {variable: slice(*starts[i : i + 2]) for i, variable in enumerate(variables)}
        self.shape = (starts[-1], k)
        heights = offsets([loss.expression.size for loss in losses])
        designs = [plain[v] or _design_of(uses[v], heights, v.size) for v in variables]
        if any(isinstance(design, DenseDesign) for design in designs):  # or one short variable would make it all sparse
            designs = [_as_dense(design) for design in designs]
        designs = [Repeated(d, self.rows_of(v)) if v in hidden else d for v, d in zip(uses, designs, strict=True)]
        self._unscaled = designs
        self.ones = next((start for start, d in zip(starts, designs, strict=False) if isinstance(d, Ones)), None)
        designs = [
            d if v.column_scale is None else Scaled(d, 1 / self._scale_of(v))
            for v, d in zip(uses, designs, strict=True)
        ]
        self.design = designs[0] if len(designs) == 1 else SideBySide(designs)
        self.offset: Array | None = None
        if any(loss.expression.constant is not None for loss in losses):
            parts = [constant_of(loss.expression) for loss in losses]
            is_deferred = len(parts) == 1 and isinstance(parts[0], Deferred)
            self.offset = (parts[0] if is_deferred else np.concatenate(parts)).reshape(-1, k)

    def join(self, is_loose: Array, is_used: Array) -> None:
        """Make the stacked losses' designs one centred matrix, if a copy is small."""
        if self.design.residence or self.design.entries > _MOST_JOINED:
            return
        blocks = [design.columns(np.arange(design.shape[1])) for design in self._unscaled]
        matrix, self.shifts = centred(join_columns(blocks, sparse=True).sorted_indices(), is_loose, is_used)
        self.design = SparseDesign(matrix)
        if self.scale is not None:
            self.design = Scaled(self.design, 1 / self.scale[:, 0])
            if self.shifts is not None:
                self.shifts = sp.diags_array(self.scale[:, 0]) @ self.shifts @ sp.diags_array(1 / self.scale[:, 0])

    def uncentred(self, x: Array) -> Array:
        """With the intercepts of the columns as they were given."""
        return x if self.shifts is None else x - self.shifts @ x

    def rows_of(self, variable: Variable) -> Array:
        """The row of a variable that each row of its hidden parts adds to."""
        return self.hidden[variable].sources.ravel()[:: self.shape[1]] // self.shape[1]

    def _scale_of(self, variable: Variable) -> Array:
        count = variable.size // self.shape[1]
        scale = (
            np.ones(count)
            if variable.column_scale is None
            else np.repeat(variable.column_scale, count // variable.shape[0])
        )
        return scale[self.rows_of(variable)] if variable in self.hidden else scale

    @cached_property
    def scale(self) -> Array | None:
        """One column of factors, from original to standardised values; None where nothing is standardised."""
        if all(variable.column_scale is None for variable in self.rows):
            return None
        return np.concatenate([self._scale_of(variable) for variable in self.rows])[:, None]

    def pack(self, point: Point) -> Array:
        """x for some variables' original values, with zeros for the others."""
        x = np.zeros(self.shape)
        for variable, value in point.items():
            value = standardised(variable, value)
            value = self.hidden[variable].cheapest(value) if variable in self.hidden else value
            x[self.rows[variable]] = value.reshape(-1, self.shape[1])
        return x if self.shifts is None else x + self.shifts @ x

    def split(self, x: Array) -> dict[Variable, Array]:
        return {
            v: self.hidden[v].summed(x[rows]) if v in self.hidden else x[rows].reshape(v.shape)
            for v, rows in self.rows.items()
        }

    def placement_of_parts(self, parts: Parts) -> Placement:
        return Placement(parts.sources.shape, self.shape[1], self.rows[parts.variable])

    def placement(self, expression: Expression) -> Placement | None:
        """Where an expression lies, if it only picks distinct entries of the variables."""
        parts, k = expression.parts, self.shape[1]
        if not parts or expression.constant is not None or any(variable in self.hidden for variable, _ in parts):
            return None
        variable, chain = parts[0]
        if len(parts) == 1 and not chain:
            return Placement(expression.shape, k, self.rows[variable])
        if len(parts) == len(chain) == 1 and isinstance(chain[0], Gather):
            positions = chain[0].positions + self.rows[variable].start * k
            ordered = np.sort(positions)
            return None if (ordered[1:] == ordered[:-1]).any() else Placement(expression.shape, k, picked=positions)
        positions = np.full(expression.size, -1)
        for pick in picks_of(expression) or ():
            positions[pick.places] = np.where(pick.factors == 1, pick.entries + self.rows[pick.variable].start * k, -1)
        return None if (positions < 0).any() else Placement(expression.shape, k, picked=positions)

    def adjoint(self, expression: Expression, weights: Array) -> Array:
        """The gradient in x of `weights @ expression`, which sees the original values."""
        out = np.zeros(self.shape)
        for variable, chain in expression.parts:
            own = through(chain[::-1], "adjoint", weights).reshape(variable.shape)
            own = self.hidden[variable].repeated(own) if variable in self.hidden else own
            out[self.rows[variable]] += own.reshape(-1, self.shape[1])
        return out if self.scale is None else out / self.scale

    def operator(self, expression: Expression, sees_scale: bool) -> Any:
        """As `matrix`, for an expression that holds a LinearOperator; else None."""
        steps = (step for _, chain in expression.parts for step in chain)
        if not any(isinstance(step, Product) and step.design.is_operator for step in steps):
            return None
        from scipy.sparse.linalg import LinearOperator

        size, k, parts = math.prod(self.shape), self.shape[1], []
        for variable, chain in expression.parts:
            if variable in self.hidden:
                chain = (Mix(Gather(self.hidden[variable].sources.ravel(), variable.size).matrix.T), *chain)
            parts.append((slice(self.rows[variable].start * k, self.rows[variable].stop * k), chain))
        scale = 1.0 if self.scale is None or sees_scale else np.repeat(self.scale, k)

        def apply(x: Array) -> Array:
            x = x.ravel() / scale
            return sum((through(chain, "apply", x[span]) for span, chain in parts), np.zeros(expression.size))

        def adjoint(y: Array) -> Array:
            out = np.zeros(size)
            for span, chain in parts:
                out[span] += through(chain[::-1], "adjoint", y.ravel())
            return out / scale

        return LinearOperator((expression.size, size), apply, adjoint, dtype=float)

    def _dense_matrix(self, expression: Expression) -> Array | None:
        """Where dense products fill most of it, which spares SciPy's slow products of full sparse matrices."""
        height, size, k = expression.size, math.prod(self.shape), self.shape[1]
        is_dense = [is_small_dense(chain, variable.size, height) for variable, chain in expression.parts]
        widths = [variable.size for variable, _ in expression.parts]
        if self.hidden or 4 * np.dot(is_dense, widths) < size:
            return None
        table = np.zeros((height, size))
        for (variable, chain), flag in zip(expression.parts, is_dense, strict=True):
            own = table[:, self.rows[variable].start * k : self.rows[variable].stop * k]
            if flag:
                own += dense_matrix(chain)
            else:
                rows, columns, values = entries_of(chain, variable.size)
                np.add.at(own, (rows, columns), values)
        return table

    def matrix(self, expression: Expression, sees_scale: bool) -> Any:
        """The sparse matrix that takes the flat x to an expression's linear part."""
        parts, k = [], self.shape[1]
        if (table := self._dense_matrix(expression)) is not None:
            return full_rows(table if self.scale is None or sees_scale else table / np.repeat(self.scale, k))
        for variable, chain in expression.parts:
            if variable in self.hidden:
                chain = (Mix(Gather(self.hidden[variable].sources.ravel(), variable.size).matrix.T), *chain)
            rows, columns, values = entries_of(chain, variable.size)
            columns = columns.astype(np.int64) + self.rows[variable].start * k
            if self.scale is not None and not sees_scale:
                values = values / self.scale[columns // k, 0]
            parts.append((rows, columns, values))
        return summed(parts, (expression.size, math.prod(self.shape)))


def _in_whole_rows(positions: Array, k: int) -> bool:
    if positions.size % k:
        return False
    rows = positions.reshape(-1, k)
    return bool((rows == rows[:, :1] // k * k + np.arange(k)).all())


def constant_of(expression: Expression) -> Array:
    return np.zeros(expression.size) if expression.constant is None else expression.constant


def plain_design(chain: Chain, n: int, k: int) -> Design | None:
    """The design that multiplies a variable, if the same one serves each of the k outputs."""
    if not chain:
        return Identity(n)
    step = chain[0] if len(chain) == 1 else None
    if isinstance(step, Product) and step.outputs == k:
        return step.design
    if isinstance(step, Gather) and step.width == k and (step.positions.reshape(n, k) == np.arange(k)).all():
        return Ones(n)
    return None


def _as_dense(design: Design) -> Design:
    is_thin = isinstance(design, _Chains | Picks) and design.shape[1] <= _THIN and not design.residence
    return DenseDesign(design.times(np.eye(design.shape[1]))) if is_thin else design


def _design_of(uses: Sequence[tuple[int, Chain]], heights: Array, size: int) -> Design:
    """Of a variable in one column of stacked predictions. Small dense products are multiplied out."""
    chains, height = _Chains(uses, heights, size), int(heights[-1])
    if len(heights) > 2 or not uses:
        return chains
    if len(uses) == len(uses[0][1]) == 1 and isinstance(step := uses[0][1][0], Gather):
        return Picks(step.positions, size)
    is_dense = all(is_small_dense(chain, size, height) for _, chain in uses) and height * size <= 2 * chains.entries
    return DenseDesign(sum(dense_matrix(chain) for _, chain in uses)) if is_dense else chains  # type: ignore[arg-type]


class _Chains(Design):
    """A variable's part in the stacked predictions of any number of losses, through any linear maps."""

    is_sparse = True

    def __init__(self, uses: Sequence[tuple[int, Chain]], heights: Array, size: int) -> None:
        self.uses = [(slice(heights[loss], heights[loss + 1]), chain) for loss, chain in uses]
        self.shape = (int(heights[-1]), size)
        self.residence = tightest(step.design for _, chain in uses for step in chain if isinstance(step, Product))

    @property
    def entries(self) -> int:
        products = [step for _, chain in self.uses for step in chain if isinstance(step, Product)]
        return sum(self.shape) + sum(step.design.entries * step.outputs for step in products)

    def times(self, W: Array) -> Array:
        self.add_times(W, out := np.zeros((self.shape[0], W.shape[1])))
        return out

    def add_times(self, W: Array, out: Array) -> None:
        for rows, chain in self.uses:
            for column in range(W.shape[1]):
                out[rows, column] += through(chain, "apply", W[:, column])

    def transposed_times(self, R: Array) -> Array:
        out = np.zeros((self.shape[1], R.shape[1]))
        for rows, chain in self.uses:
            for column in range(R.shape[1]):
                if chain and isinstance(first := chain[0], Gather):  # it may be one of many tasks' slices
                    np.add.at(out[:, column], first.positions, through(chain[:0:-1], "adjoint", R[rows, column]))
                else:
                    out[:, column] += through(chain[::-1], "adjoint", R[rows, column])
        return out

    def columns(self, indices: Array) -> Columns:
        parts, chosen = [], Gather(indices, self.shape[1]).matrix.T.tocsr()
        is_all = len(indices) == self.shape[1] and (np.diff(indices) == 1).all()
        for span, chain in self.uses:
            rows, columns, values = (
                entries_of(chain, len(indices)) if is_all else Mix(through(chain, "after", chosen)).entries()
            )
            parts.append((rows + span.start, columns, values))
        return summed(parts, (self.shape[0], len(indices)), sp.csc_array)
