"""A path under one concave function of entries or disjoint groups, with each point's reweighting in one kernel."""

import numpy as np

from ...arrays import Array, offsets
from ...atoms import GroupNorms, Magnitudes, Squares
from ...compiler.compiled import Compiled
from ...kernels import blas, concave
from ...kernels.path.losses import OFFSET, EntryLoss
from ...kernels.path.space import STATE
from ...language.expressions import only_picks
from ...language.scalars import Sweep, Values
from ...solvers.start import null_fit
from ...storage.columns import dense
from ..sensitivity.parts import Part, parts_of

_MOST_ENTRIES = 50_000_000  # of X, which is copied
_MOST_HELD = 1500


def _groups(part: Part, size: int) -> tuple[Array, Array] | None:
    """Each entry's group and the groups' weights, if they are disjoint. An entry in none is its own, of weight 0."""
    atom, positions = part.piece.function, part.matrix.indices
    if isinstance(atom, GroupNorms) and atom.ord == 2:
        sets = atom.flattened(np.arange(len(positions)).reshape(part.shape))[0]
        if (sets.parent >= 0).any():
            return None
        positions, holders = positions[sets.members], sets.holder
    elif isinstance(atom, Magnitudes):
        holders = np.arange(len(positions))
    else:
        return None
    if np.bincount(positions).max() > 1:
        return None
    labels = len(part.own_weights) + np.arange(size)
    labels[positions] = holders
    used, labels = np.unique(labels, return_inverse=True)
    return labels, np.r_[part.own_weights, np.zeros(size)][used]


class ConcavePath:
    """`x` is the last point, in the kernel's order and with the columns centred."""

    @classmethod
    def of(cls, compiled: Compiled, sweep: Sweep) -> "ConcavePath | None":
        """None unless the model is a compiled loss on one output, that penalty, and perhaps a ridge."""
        model, form = compiled.solved, compiled.form(sweep[0])
        if len(model.concave) != 1 or form.shape[1] > 1 or compiled.layout.hidden:
            return None
        others = [piece for piece in model.pieces if not (piece.wrap or isinstance(piece.function, Squares))]
        if len(others) != 1 or compiled.budgets or form.couplings or form.design.residence is not None:
            return None
        (piece,), loss = model.concave, form.loss.compiled() if form.loss.shape[0] else None
        is_known = piece.wrap and "compiled_shape" in vars(type(piece.wrap.function)) and only_picks(piece.expression)
        if not (is_known and isinstance(loss, EntryLoss)) or np.ptp(sweep.of(others[0].multiplier)):
            return None
        part = next(part for part in parts_of(compiled) if part.piece.wrap)
        if np.prod(form.design.shape) > _MOST_ENTRIES or not only_picks(part.piece.expression):
            return None
        return None if (groups := _groups(part, form.shape[0])) is None else cls(compiled, sweep[0], loss, *groups)

    def __init__(self, compiled: Compiled, values: Values, loss: EntryLoss, labels: Array, weights: Array) -> None:
        self.compiled, self.loss, self.weights, self.order = compiled, loss, weights, np.argsort(labels, kind="stable")
        self.form = form = compiled.form(values)
        self.wrap, self.has_ridge = compiled.model.concave[0].wrap, compiled.form(None).penalty.ridge is not None
        columns, self.means = np.array(dense(form.design.columns(self.order)).T, order="C"), np.zeros(len(labels))
        loss.data[OFFSET] += 0.0 if form.offset is None else form.offset[:, 0]
        if (used := form.loss.rows_in_use) is not None:
            columns[:, ~used] = 0.0
        if form.intercept is not None:
            self.means = columns.sum(axis=1) / (columns.shape[1] if used is None else used.sum())
            self.means[self.order == form.intercept] = 0.0
            columns -= self.means[:, None] * (1.0 if used is None else used)
        starts, room = offsets(np.bincount(labels)), min(len(labels), _MOST_HELD)
        lengths = np.sqrt(np.add.reduceat(np.einsum("ij,ij->i", columns, columns), starts[:-1]))
        order, groups = np.zeros((2, room), np.int64)
        self.descent = concave.Descent(
            *(columns, starts, lengths, np.zeros(len(weights)), order, groups, np.full(len(weights), -1)),
            *(
                np.zeros(2, np.int64),
                np.empty((room, room)),
                np.empty(columns.shape[1]),
                np.zeros((4, columns.shape[1])),
            ),
            form.loss.is_quadratic,
        )
        self.state, (start, self.least_atol) = np.zeros(1, STATE)[0], null_fit(form)
        self.x, self.ridge = self._centred(start), np.zeros(len(labels))
        blas.link()

    def _centred(self, x: Array) -> Array:
        own = x[self.order, 0]
        own[self.order == self.form.intercept] += self.means @ own
        return own

    def restart(self, x: Array) -> None:
        self.x = self._centred(x)

    @property
    def point(self) -> Array:
        x = np.empty(self.form.shape)
        x[self.order, 0] = self.x
        if self.form.intercept is not None:
            x[self.form.intercept] -= self.means @ self.x
        return x

    def advance(self, values: Values, rival: Array, tol: float, atol: float | None) -> Array:
        """From the last point; and from `rival` if that is better than where this ends. Return the kernel's report."""
        assert self.wrap is not None
        function, a = self.wrap.function, self.wrap.inner.evaluate(values) * self.weights
        shape = concave.Shape(*function.compiled_shape(), float(self.wrap.outer.evaluate(values)))  # type: ignore[attr-defined, call-arg]
        if self.has_ridge:
            ridge = self.compiled.form(values).penalty.ridge
            self.ridge = (
                np.zeros(len(self.x)) if ridge is None else np.broadcast_to(ridge, self.form.shape)[self.order, 0]
            )
        model = self.descent, self.loss, self.state, shape, a, self.ridge
        tolerances, other = [tol, self.least_atol if atol is None else atol, 0.0, 0.0], self._centred(rival)
        concave.descend(*model, self.x, report := np.array(tolerances))
        if not concave.objective_at(*model, other) >= report[concave.OBJECTIVE] * (1 - tol / 10):
            self.x = other
            concave.descend(*model, self.x, report := np.array(tolerances))
        return report
