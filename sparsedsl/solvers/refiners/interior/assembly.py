"""A form as rows over x and some extra unknowns, with a method for their least squares."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from ....arrays import Array, offsets
from ....atoms.program import NotWritable, Program
from ....certificate.gap import Duals
from ....form.form import Form
from ....form.regulariser import Regulariser
from ....linalg.least_squares.choice import cheapest
from ....linalg.least_squares.dense_qr import DenseQR
from ....linalg.least_squares.rows import LeastSquares, Rows
from ....storage.columns import dense
from .blocks import Balls, Block, Kinks, Logarithms, Matrices, Smooth
from .cone_expansion import ConeExpansion

_WIDEST_QR, _LARGEST_QR = 2000, 20_000_000  # unknowns, and entries
_SMALL_QR = 5e5  # a step that costs no more than the Python around it
_MANY_OUTPUTS = 8  # from which a dense design, repeated for each, is held as a sparse one
_LARGEST_DESIGN = 50_000_000  # entries, over all the outputs


class Assembly:
    """The terms' arguments lie end to end: x, each coupling's, then the predictions.

    `rows` are those of the kinks, the norms, the cones, the logarithms, the matrices and the smooth losses, with each
    block's in its `span`. Entries of x that are held at one value, `fixed`, are constants in them.
    """

    def __init__(self, form: Form) -> None:
        self.form, self.size = form, form.shape[0] * form.shape[1]
        heights = [self.size, *(len(c.offset) for c in form.couplings), form.loss.shape[0] * form.loss.shape[1]]
        self.starts, total = offsets(heights), sum(heights)
        self.program = program = Program(total, 3 * total + _WIDEST_QR, 8 * total + _LARGEST_QR // self.size)
        for place, function in enumerate([self._without_fixed(form.penalty), *form.penalties[1:], form.loss]):
            function.write(program, program.arguments[self.starts[place] : self.starts[place + 1]])  # type: ignore[attr-defined]
        self.counts = [
            np.concatenate([own[1] for own in kind]) if kind else None for kind in (program.norms, program.cones)
        ]
        cones: list[Any] = program.cones + ([(program.unknowns(len(self.counts[1])),)] if program.cones else [])  # type: ignore[arg-type]
        singles = program.matrices + program.smooth
        kinds: list[Any] = [program.kinks, program.norms, cones, program.logarithms, *([own] for own in singles)]
        if not (parts := [own[0] for kind in kinds for own in kind]):
            raise NotWritable
        ends = offsets([sum(own[0].shape[0] for own in kind) for kind in kinds if kind]).tolist()
        self.spans = list(map(slice, ends, ends[1:]))
        self.written = sp.vstack(parts, format="csr") if len(parts) > 1 else parts[0].tocsr()
        for kind in (program.kinks, program.norms, program.cones, program.logarithms):
            kind[:] = [(None, *own[1:]) for own in kind]  # type: ignore[misc]  # their rows are now `written`
        self._compose()
        self._expand_cones()
        self.method = self._choose()
        for own in self.expansions.values():
            own.locate(self.rows)
        self.step_cost = 2e5 + 1e5 * len(self.spans) + 60 * ends[-1] + self.method.cost
        if not form.loss.has("gradient"):  # its rows' weights part as they reach their kinks, about half way
            self.step_cost += self.method.fallback_cost / 2

    def _without_fixed(self, penalty: Regulariser) -> Regulariser:
        self.fixed, self.is_fixed = np.zeros(self.size), np.zeros(self.size, bool)
        if penalty.bounds is None or not (flags := np.broadcast_to(np.equal(*penalty.bounds), penalty.shape)).any():
            return penalty
        self.fixed, self.is_fixed = np.where(flags, penalty.bounds[0], 0.0).ravel(), flags.ravel()
        lower, upper = np.where(flags, -np.inf, penalty.bounds[0]), np.where(flags, np.inf, penalty.bounds[1])
        return replace(penalty, bounds=(lower, upper), multiple_of=None)

    def _compose(self) -> None:
        """Write the rows in terms of the unknowns. Those on a dense design, or a full coupling, are dense."""
        form, program, size, k = self.form, self.program, self.size, self.form.shape[1]
        extras, columns = program.used - 1 - self.starts[-1], form.design.columns(np.arange(form.shape[0]))
        is_dense = not sp.issparse(columns) and k < _MANY_OUTPUTS
        if not sp.issparse(columns) and columns.size * k * min(k, _MANY_OUTPUTS) > _LARGEST_DESIGN:
            raise NotWritable
        self.width, self.written = size + extras, _widened(self.written, program.used)
        if k > 1:
            design = np.kron(columns, np.eye(k)) if is_dense else sp.kron(columns, sp.eye_array(k), format="csr")
        else:
            design = columns if is_dense else sp.csr_array(columns)
        maps = [sp.eye_array(size, format="csr"), *(own.held for own in form.couplings), design]
        start = self.fixed.reshape(form.shape)
        constants = [[1.0], self.fixed, *(own.argument(start) for own in form.couplings), form.predictions(start)]
        self.constants = self.written @ np.concatenate([*constants, np.zeros(extras)], axis=None)
        thin = [own if sp.issparse(own) else sp.csr_array(own.shape) for own in (sp.csr_array((1, size)), *maps)]
        thin = [*(_widened(own, self.width) for own in thin), sp.eye_array(extras, self.width, k=size, format="csr")]
        mapping, cost = sp.vstack(thin, format="csr"), program.cost[: program.used]
        mapping.data[np.r_[self.is_fixed, np.zeros(extras, bool)][mapping.indices]] = 0.0
        sparse, self.cost = self.written @ mapping, mapping.T @ cost
        spans = [slice(1 + first, 1 + stop) for first, stop in pairwise(self.starts)]
        picks = [
            (self.written[:, span], own, span) for own, span in zip(maps, spans, strict=True) if not sp.issparse(own)
        ]
        is_full = sum((np.diff(own.indptr) for own, _, _ in picks), np.zeros(len(self.constants))) > 0
        self.of_data, at = np.diff(self.written[:, spans[-1]].indptr) > 0, np.flatnonzero(is_full)
        block = np.zeros((0, 0))
        if len(at):
            own_part, sparse = sparse[at], sp.csr_array(sparse.multiply(~is_full[:, None]))
            sparse.eliminate_zeros()
            block = np.zeros((len(at), max(size, own_part.indices.max(initial=0) + 1)))
            block[:, :size] = sum(own[at] @ matrix for own, matrix, _ in picks) * ~self.is_fixed
            if own_part.nnz:
                block += _widened(own_part, block.shape[1]).toarray()
        self.cost[:size] += sum((cost[span] @ matrix for _, matrix, span in picks), np.zeros(size)) * ~self.is_fixed
        self.rows = Rows(sparse.sorted_indices(), block, at)
        self._largest = dense(abs(columns).max(axis=0)).ravel().repeat(k) if columns.shape[0] else np.zeros(size)

    def _expand_cones(self) -> None:
        """By the number of their block."""
        self.expansions: dict[int, ConeExpansion] = {}
        for is_bound, counts in enumerate(self.counts):
            if counts is not None:
                number, starts = bool(self.program.kinks) + len(self.expansions), self.rows.sparse.indptr
                top, stop = self.spans[number].start, self.spans[number].stop
                own_rows = np.arange(stop - len(counts), stop) if is_bound else top + offsets(counts)[:-1]
                self.expansions[number] = ConeExpansion(
                    top, counts, self.rows.sparse.indices[starts[own_rows]], bool(is_bound)
                )
                self.rows = self.expansions[number].with_room(self.rows)

    def _choose(self) -> LeastSquares:
        program, height = self.program, len(self.constants)
        fits = self.width <= _WIDEST_QR and height * self.width <= _LARGEST_QR
        self.safest = DenseQR(height, self.width) if fits else None
        losses = [loss for _, loss in program.smooth]
        self.is_diagonal = not program.matrices
        self.is_diagonal &= all(loss.curvature(np.zeros(loss.shape)).is_diagonal for loss in losses)
        found = None
        if self.is_diagonal and not (self.safest and self.safest.cost < _SMALL_QR):
            fixed, movable = np.zeros(height, bool), np.ones(height, bool)
            for loss, span in zip(losses[::-1], self.spans[::-1], strict=False):
                fixed[span] = loss.is_quadratic
            for own in self.expansions.values():
                movable[own.span] = False
            found = cheapest(self.rows, fixed, movable, self.of_data & movable)
        if found is None or (self.safest and self.safest.cost < 2 * found[1].cost):
            if self.safest is None:
                raise NotWritable
            return self.safest
        self.rows = found[0]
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
        if (counts := self.counts[0]) is not None:
            blocks.append(Balls(counts, level / np.concatenate([own[2] for own in program.norms]), level, False))
            next(spans)
        if (counts := self.counts[1]) is not None:
            blocks.append(
                Balls(
                    counts, np.maximum.reduceat(sizes[next(spans)][: counts.sum()], offsets(counts)[:-1]), level, True
                )
            )
        if program.logarithms:
            blocks.append(Logarithms(np.hstack([table for _, table in program.logarithms]), sizes[next(spans)], level))
        blocks += [Matrices(order, sizes[next(spans)], level) for _, order in program.matrices]
        matrix = None if self.is_diagonal else self.rows.toarray()
        return blocks + [
            Smooth(loss, None if matrix is None else matrix[next(spans)], level) for _, loss in program.smooth
        ]

    def duals(self, of_rows: Array) -> tuple[Array, Duals]:
        """The direct penalty's, and the others."""
        slopes = self.written.T @ of_rows + self.program.cost[: self.program.used]
        direct, *coupled, theta = np.split(slopes[1 : 1 + self.starts[-1], None], self.starts[1:-1])
        loss = self.form.loss
        return direct.reshape(self.form.shape), Duals(coupled, loss.admitted(theta.reshape(loss.shape)))


def _widened(matrix: Any, width: int) -> Any:
    """With other columns, which are empty, or without them."""
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))
