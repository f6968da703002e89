"""A form as rows over x and some extra unknowns, with a method for their least squares."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ....arrays import Array, offsets
from ....atoms.program import NotWritable, Program
from ....certificate.gap import Duals
from ....form.form import Form
from ....linalg.least_squares.choice import cheapest
from ....linalg.least_squares.dense_qr import DenseQR
from ....linalg.least_squares.rows import LeastSquares, Rows
from ....storage.columns import dense
from .blocks import Balls, Block, Kinks, Logarithms, Matrices, Norms, Smooth

_WIDEST_QR, _LARGEST_QR = 2000, 20_000_000  # unknowns, and entries
_SMALL_QR = 3e6  # a step that costs no more than the Python around it
_LARGEST_DESIGN = 50_000_000  # entries, over all the outputs


class Assembly:
    """The terms' arguments lie end to end: x, each coupling's, then the predictions.

    `rows` are those of the kinks, the norms, the logarithms, the other cones and the smooth losses, with each block's
    in its `span`.
    """

    def __init__(self, form: Form) -> None:
        self.form, self.size = form, form.shape[0] * form.shape[1]
        heights = [self.size, *(len(c.offset) for c in form.couplings), form.loss.shape[0] * form.loss.shape[1]]
        self.starts, total = offsets(heights), sum(heights)
        self.program = program = Program(total, 2 * total + _WIDEST_QR, 8 * total + _LARGEST_QR // self.size)
        for place, function in enumerate([*form.penalties, form.loss]):
            function.write(program, program.arguments[self.starts[place] : self.starts[place + 1]])  # type: ignore[attr-defined]
        singles = program.cones + program.matrices + program.smooth
        kinds: list[Any] = [program.kinks, program.norms, program.logarithms, *([own] for own in singles)]
        if not (parts := [own[0] for kind in kinds for own in kind]):
            raise NotWritable
        ends = offsets([sum(own[0].shape[0] for own in kind) for kind in kinds if kind]).tolist()
        self.spans = list(map(slice, ends, ends[1:]))
        self.written = sp.vstack(parts, format="csr") if len(parts) > 1 else parts[0].tocsr()
        for kind in kinds:
            kind[:] = [(None, *own[1:]) for own in kind]  # their rows are now `written`
        self._compose()
        self.method = self._choose()
        self.step_cost = 3e5 + 2e5 * len(self.spans) + 60 * ends[-1] + self.method.cost

    def _compose(self) -> None:
        """Write the rows in terms of the unknowns. Those on the predictions of a dense design are dense."""
        form, program, size, k = self.form, self.program, self.size, self.form.shape[1]
        extras, on_z = program.used - 1 - self.starts[-1], slice(1 + self.starts[-2], 1 + self.starts[-1])
        self.width, columns = size + extras, form.design.columns(np.arange(form.shape[0]))
        if (is_dense := not sp.issparse(columns)) and columns.size * k * k > _LARGEST_DESIGN:
            raise NotWritable
        design = sp.csr_array((on_z.stop - on_z.start, size)) if is_dense else sp.csr_array(columns)
        design = design if is_dense or k == 1 else sp.kron(design, sp.eye_array(k), format="csr")
        maps = [sp.csr_array((1, size)), sp.eye_array(size, format="csr"), *(c.matrix for c in form.couplings), design]
        maps = [*(_widened(own, self.width) for own in maps), sp.eye_array(extras, self.width, k=size, format="csr")]
        self.written, cost = _widened(self.written, program.used), program.cost[: program.used]
        last = np.zeros(design.shape[0]) if form.offset is None else form.offset.ravel()
        constants = np.concatenate([[1.0], np.zeros(size), *(c.offset for c in form.couplings), last, np.zeros(extras)])
        mapping, self.constants = sp.vstack(maps, format="csr"), self.written @ constants
        sparse, self.cost, picks = self.written @ mapping, mapping.T @ cost, self.written[:, on_z]
        self.of_data = np.diff(picks.indptr) > 0
        at, block = np.flatnonzero(self.of_data & is_dense), np.zeros((0, 0))
        if len(at):
            block = np.ascontiguousarray(picks[at] @ (np.kron(columns, np.eye(k)) if k > 1 else columns))
        self.rows = Rows(self._with_bends(sparse), block, at)
        self._largest = dense(abs(columns).max(axis=0)).ravel().repeat(k) if columns.shape[0] else np.zeros(size)

    def _with_bends(self, sparse: Any) -> Any:
        """With a stored zero in each norm's rows, in its own extra column. `bends` are their places."""
        self.bends = np.zeros(0, np.int64)
        if self.program.norms:
            span, counts = self.spans[bool(self.program.kinks)], np.concatenate([own[1] for own in self.program.norms])
            heads = sparse.indices[sparse.indptr[span][offsets(counts)[:-1]]]
            places = np.arange(span.start, span.stop), np.repeat(heads, counts)
            sparse = sparse + sp.csr_array((np.ones(span.stop - span.start), places), sparse.shape)
        sparse.sort_indices()
        if self.program.norms:
            self.bends = sparse.indptr[span.start + 1 : span.stop + 1] - 1
            sparse.data[self.bends] -= 1.0
        return sparse

    def _choose(self) -> LeastSquares:
        program, height = self.program, len(self.constants)
        fits = self.width <= _WIDEST_QR and height * self.width <= _LARGEST_QR
        self.safest = DenseQR(height, self.width) if fits else None
        losses = [loss for _, loss in program.smooth]
        self.is_diagonal = not (program.cones or program.matrices)
        self.is_diagonal &= all(loss.curvature(np.zeros(loss.shape)).is_diagonal for loss in losses)
        found = None
        if self.is_diagonal and not (self.safest and self.safest.cost < _SMALL_QR):
            fixed, movable = np.zeros(height, bool), np.ones(height, bool)
            for loss, span in zip(losses[::-1], self.spans[::-1], strict=False):
                fixed[span] = loss.is_quadratic
            if program.norms:
                movable[self.spans[bool(program.kinks)]] = False
            ends = self.rows.sparse.indptr
            found = cheapest(self.rows, fixed, movable, self.of_data)
        if found is None or (self.safest and self.safest.cost < 2 * found[1].cost):
            if self.safest is None:
                raise NotWritable
            return self.safest
        self.rows = found[0]
        self.bends = self.rows.sparse.indptr[np.searchsorted(ends, self.bends, "right")] - 1
        return found[1]

    def natural_sizes(self) -> Array:
        """Of x's entries: 1, or more where it takes more to move a prediction by 1."""
        largest, is_free = self._largest, np.broadcast_to(self.form.penalty.free, self.form.shape).ravel()
        cancelled = np.where(is_free & (largest == 1), largest.max(), 1.0)  # an intercept takes up the columns' means
        return cancelled / np.where((largest > 0) & (largest < 1), largest, 1.0)

    def blocks(self, sizes: Array, level: float) -> list[Block]:
        """On the central path at this level, with slacks of these sizes."""
        program, spans = self.program, iter(self.spans)
        blocks: list[Block] = []
        if program.kinks:
            blocks.append(Kinks(np.hstack([table for _, table in program.kinks]), sizes[next(spans)], level))
        if program.norms:
            _, counts, weights = zip(*program.norms, strict=True)
            blocks.append(Norms(np.concatenate(counts), np.concatenate(weights), level))
            next(spans)
        if program.logarithms:
            blocks.append(Logarithms(np.hstack([table for _, table in program.logarithms]), sizes[next(spans)], level))
        blocks += [Balls(counts, sizes[next(spans)], level) for _, counts in program.cones]
        blocks += [Matrices(order, sizes[next(spans)], level) for _, order in program.matrices]
        matrix = None if self.is_diagonal else self.rows.toarray()
        return blocks + [
            Smooth(loss, None if matrix is None else matrix[next(spans)], level) for _, loss in program.smooth
        ]

    def duals(self, of_rows: Array) -> tuple[Array, Duals]:
        """The direct penalty's, and the others."""
        pulls = self.written.T @ of_rows + self.program.cost[: self.program.used]
        direct, *coupled, theta = np.split(pulls[1 : 1 + self.starts[-1], None], self.starts[1:-1])
        loss = self.form.loss
        return direct.reshape(self.form.shape), Duals(coupled, loss.admitted(theta.reshape(loss.shape)))


def _widened(matrix: Any, width: int) -> Any:
    """With other columns, which are empty, or without them."""
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))
