"""A form as dense rows over x and some extra unknowns."""

from functools import cached_property

import numpy as np

from ....arrays import Array, offsets
from ....atoms.program import NotWritable, Program
from ....certificate.gap import Duals
from ....form.form import Form
from ....storage.columns import dense
from .blocks import Balls, Block, Kinks, Matrices, Smooth

_MOST_UNKNOWNS = 2000
_MOST_ENTRIES = 20_000_000
_DEPENDENT = 1e-14  # the sine of a column's angle to the span of the others


class Assembly:
    """The terms' arguments lie end to end: x, each coupling's, then the predictions. `parts` are the blocks' rows."""

    def __init__(self, form: Form) -> None:
        self.form, self.size = form, form.shape[0] * form.shape[1]
        heights = [self.size, *(len(c.offset) for c in form.couplings), form.loss.shape[0] * form.loss.shape[1]]
        if self.size > _MOST_UNKNOWNS or sum(heights) * self.size > _MOST_ENTRIES:
            raise NotWritable
        self.starts = offsets(heights)
        self.program = program = Program(sum(heights), _MOST_UNKNOWNS - self.size, _MOST_ENTRIES // self.size)
        for place, function in enumerate([*form.penalties, form.loss]):
            function.write(program, program.arguments[self.starts[place] : self.starts[place + 1]])  # type: ignore[attr-defined]
        self.parts = [rows for rows, _ in program.kinks + program.cones + program.matrices + program.smooth]
        self.extra = slice(1 + sum(heights), program.used)
        height, width = sum(rows.shape[0] for rows in self.parts), self.size + program.used - self.extra.start
        if not 0 < height * width <= _MOST_ENTRIES:
            raise NotWritable
        self.step_cost = 5e5 + 3e5 * len(self.parts) + height * width * (30 + width / 8)  # about nanoseconds

    @cached_property
    def _maps(self) -> tuple[Array, Array]:
        """From x to the arguments."""
        form, k = self.form, self.form.shape[1]
        design = np.kron(dense(form.design.columns(np.arange(form.shape[0]))), np.eye(k))
        matrix = np.vstack([np.eye(self.size), *(c.matrix.toarray() for c in form.couplings), design])
        last = np.zeros(len(design)) if form.offset is None else form.offset.ravel()
        return matrix, np.concatenate([np.zeros(self.size), *(c.offset for c in form.couplings), last])

    def linear_parts(self) -> tuple[list[Array], list[Array], Array]:
        """The blocks' matrices and constants, and the linear cost."""
        (matrix, offset), own, cost = self._maps, slice(1, self.extra.start), self.program.cost
        matrices = [np.hstack([rows[:, own] @ matrix, rows[:, self.extra].toarray()]) for rows in self.parts]
        constants = [rows[:, : own.stop] @ np.r_[1.0, offset] for rows in self.parts]
        return matrices, constants, np.r_[cost[own] @ matrix, cost[self.extra]]

    def natural_sizes(self) -> Array:
        """Of x's entries: 1, or more where it takes more to move a prediction by 1."""
        largest = np.abs(self._maps[0][self.starts[-2] :]).max(axis=0, initial=0)
        is_free = np.broadcast_to(self.form.penalty.free, self.form.shape).ravel()
        cancelled = np.where(is_free & (largest == 1), largest.max(), 1.0)  # an intercept takes up the columns' means
        return cancelled / np.where((largest > 0) & (largest < 1), largest, 1.0)

    def blocks(self, matrices: list[Array], sizes: list[Array], level: float) -> list[Block]:
        """On the central path at this level, with slacks of these sizes."""
        program, own = self.program, iter(sizes)
        return [
            *(Kinks(table, next(own), level) for _, table in program.kinks),
            *(Balls(counts, next(own), level) for _, counts in program.cones),
            *(Matrices(order, next(own), level) for _, order in program.matrices),
            *(Smooth(loss, matrices[i - len(program.smooth)], level) for i, (_, loss) in enumerate(program.smooth)),
        ]

    def duals(self, blocks: list[Block]) -> tuple[Array, Duals]:
        """The direct penalty's, and the others."""
        pulls = sum((rows.T @ block.dual for rows, block in zip(self.parts, blocks, strict=True)), self.program.cost)
        direct, *coupled, theta = np.split(pulls[1 : self.extra.start, None], self.starts[1:-1])
        return direct.reshape(self.form.shape), Duals(
            coupled, self.form.loss.admitted(theta.reshape(self.form.loss.shape))
        )


def independent_columns(matrix: Array) -> Array:
    """Along the others nothing changes, and rounding would carry the point away."""
    from scipy.linalg import qr

    for _ in range(4):  # rows and columns of any size count alike
        for axis in (0, 1):
            matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=axis, keepdims=True), 1e-150)
    upper, order = qr(matrix, mode="r", pivoting=True)
    pivots = np.abs(upper.diagonal())
    return np.sort(order[: np.count_nonzero(pivots > _DEPENDENT * pivots[0])])
