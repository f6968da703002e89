"""Making a dual point orthogonal to the free directions.

The move is repeated until each cosine between the dual point and a free column is rounding error. One huge entry, such
as a fill value, would make any cosine small, so in such a column the sum is compared with its own terms. The columns
are first centred on a median, if there is an intercept and that blurs no far smaller entries. Rows with no weight are
left out.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner, offsets
from ..form.form import Form
from ..form.grid import Grid
from ..kernels.threads import serial_blas
from ..language.data_term import Curvature
from ..linalg.factors import (
    DENSE_LIMIT,
    ShortRows,
    Solve,
    conjugate_gradients,
    factorised,
    fill,
    sparse_hessian,
)
from ..linalg.fill import MOST_SPARSE_FILL, MOST_SPARSE_FLOPS, factor_size
from ..linalg.least_squares import choice
from ..linalg.least_squares.rows import Rows
from ..storage.columns import Columns, are_swamped, cheapest, dense, sampled_rows, weighted_gram
from ..storage.design import Design, column_squares
from ..storage.in_memory import held
from ..storage.views import Subset
from .links import Link
from .routing import GridRouting, Routing

# The cosine between the dual point and a free column that counts as rounding.
ORTHOGONAL = 2e-14
_UNEVEN = 1e3  # the ratio of a column's largest entry to its usual one, from which entries are judged one by one
_TINY = 1e7  # the same, to its least entries
_FEW = 300  # entries, whose dense system costs about as much as setting up any other
_MANY = 1000  # entries, from which a sparse factor that fills in costs far more than a dense one

_Move = Callable[[Array, Array, list[Array]], tuple[Array, list[Array]]]
_Metrics = Callable[[], tuple[Curvature, list[Array]]]  # of the loss and the couplings, found only if a move is needed


def _is_uneven(columns: Columns) -> Array:
    """Flags for the columns in which most non-zero entries are small beside the largest, or several are tiny."""
    if sp.issparse(columns):
        sizes, width = np.abs(columns.data), columns.shape[1]
        of, largest = np.repeat(np.arange(width), np.diff(columns.indptr)), np.zeros(width)
        np.maximum.at(largest, of, sizes)
        largest, count = largest[of], partial(np.bincount, of, minlength=width)
    else:
        sizes = np.abs(columns)
        largest, count = sizes.max(axis=0, initial=0), partial(np.count_nonzero, axis=0)
    filled, large, visible = (count(flags) for flags in (sizes > 0, _UNEVEN * sizes > largest, _TINY * sizes > largest))
    return (2 * large < filled) | (visible + 1 < filled)


def centred_columns(form: Form, rows: Array) -> Columns:
    """Beside an intercept dense columns lose their centres, so that a large mean is not taken for the intercept's."""
    columns, used = cheapest(form.design.columns(rows)), form.loss.rows_in_use
    if sp.issparse(columns):
        if used is not None:
            columns.data *= used[columns.indices]
        return columns
    is_ones, counted = rows == form.intercept, np.arange(len(columns)) if used is None else np.flatnonzero(used)
    if len(counted) and (form.loss.ignores_shifts or (is_ones.any() and len(rows) > 1)):
        # A median, since the mean of a column with one huge entry would swamp its others.
        middle = sampled_rows(columns, counted)[1]
        columns -= middle * ~is_ones * ~are_swamped(columns if used is None else columns[counted], middle)
    if used is not None:
        columns[~used] = 0.0
    return columns


class Orthogonaliser:
    """The nearest dual point that is orthogonal to the columns of the `equalities` entries.

    Nearness is in the metric of the loss's curvature. The move is then the first-order change that refitting those
    entries would make, so it keeps the dual point in the conjugate's domain whenever that refit is small.
    For points that are already close, a cruder move along a spanning forest spares a sparse factorisation.
    """

    def __init__(self, form: Form, equalities: Array, is_close: bool = False) -> None:
        self.form, self.equalities = form, equalities
        self.rows = np.flatnonzero(equalities.any(axis=1))
        self.mask = np.broadcast_to(equalities[self.rows], (len(self.rows), form.shape[1]))
        self.places = np.nonzero(self.mask)
        self.design: Design = Subset(form.design, self.rows)
        self.columns: Any = centred_columns(form, self.rows) if self._may_hold() else None
        if self.columns is not None:
            self.design = held(self.columns)
        entries = self.rows[self.places[0]] * form.shape[1] + self.places[1]
        self.entries, self.links = entries, [Link(coupling, entries) for coupling in form.couplings]
        weights = np.ones(self.design.shape[0]) if (used := form.loss.rows_in_use) is None else 1.0 * used
        self.lengths = np.sqrt(column_squares(self.design, weights))[self.places[0]]
        self.is_uneven = _is_uneven(self.columns)[self.places[0]] if self.columns is not None else np.zeros(0, bool)
        self.magnitudes = abs(self.columns) if self.columns is not None and self.is_uneven.any() else None
        self.is_linked = any(link.lengths.any() for link in self.links)
        self.is_close = is_close
        self._moves: dict[bool, _Move] = {}

    @cached_property
    def is_thin(self) -> bool:
        return sp.issparse(self.columns) and self._is_sparse_system()

    @property
    def factorises(self) -> bool:
        return not self.is_close and self.is_thin

    @cached_property
    def tries_alone(self) -> bool:
        """Moving theta costs the bound a second-order amount, and moving the other duals a first-order one."""
        return not self.is_linked or (len(self.rows) <= self.design.shape[0] and self._is_cheap_alone())

    def _may_hold(self) -> bool:
        design = self.form.design
        return self.rows.tolist() == [self.form.ones] if design.is_operator else design.can_hold(len(self.rows))

    def _is_sparse_system(self) -> bool:
        products, count = fill(self.columns.T) * self.form.shape[1], len(self.places[0])
        is_better_dense = _MANY < count <= DENSE_LIMIT and products > 0.1 * count**2
        if products >= MOST_SPARSE_FILL or is_better_dense:
            return False
        is_diagonal = products == self.columns.nnz * self.form.shape[1]
        return count <= _MANY or is_diagonal or factor_size(self.columns)[1] < MOST_SPARSE_FLOPS

    def _is_cheap_alone(self) -> bool:
        return self.form.loss.has("curvature") and (
            len(self.places[0]) <= _FEW or len(self.rows) <= _FEW or self.factorises
        )

    def __call__(
        self, theta: Array, duals: Sequence[Array], metrics: _Metrics, wanted: Array | None = None
    ) -> tuple[Array, list[Array]] | None:
        """None if rounding error is not reached. `wanted`, of x's shape, has other products than 0 for the columns."""
        self._wanted = 0.0 if wanted is None else wanted.ravel()[self.entries]
        if (
            wanted is not None
            or not self.form.loss.is_quadratic
            or any(coupling.has_sets for coupling in self.form.couplings)
        ):
            self._moves.pop(False, None)
        if not self.form.loss.is_quadratic:
            self._moves.pop(True, None)
        if self.tries_alone:
            found = self._refined(theta, list(duals), metrics, alone=True)
            if found is not None or not self.is_linked:
                return found
            self.tries_alone = not self.form.loss.is_quadratic
        return self._refined(theta, list(duals), metrics, alone=False)

    def _refined(
        self, theta: Array, duals: list[Array], metrics: _Metrics, alone: bool
    ) -> tuple[Array, list[Array]] | None:
        """`alone` moves only theta."""
        size, last = np.sqrt(inner(theta, theta)), np.inf
        for _ in range(8):
            # A conjugate forgives rounding beyond its limits, but a huge entry does not.
            if self.magnitudes is not None:
                theta = self.form.loss.admitted(theta)
            residual = self._adjoint(theta, duals) - self._wanted
            allowed = self.lengths * np.sqrt(inner(theta, theta))
            if self.magnitudes is not None:  # a huge entry, where theta is zero, would excuse any residual
                terms = (self.magnitudes.T @ np.abs(theta))[self.places]
                allowed = np.where(self.is_uneven, np.minimum(allowed, _UNEVEN * terms), allowed)
            for link, dual in zip(self.links, duals, strict=True):
                allowed += link.reach(dual)
            if not np.isfinite(allowed).all():  # a length that has overflowed would excuse any residual
                break
            if (np.abs(residual) <= ORTHOGONAL * allowed).all():
                return theta, duals
            if not (worst := np.abs(residual).max()) < last or (alone and np.abs(theta).max(initial=0) > 1e6 * size):
                break
            if alone not in self._moves:
                curvature, coupled = metrics()
                self._moves[alone] = self._move(curvature, [] if alone else coupled)
            last, (theta, moved) = worst, self._moves[alone](residual, theta, duals)
            # What is left of a dual that has cancelled is noise, and would never be orthogonal to an empty column.
            duals = [new * (inner(new, new) >= 1e-20 * inner(old, old)) for new, old in zip(moved, duals, strict=True)]
        return None

    @cached_property
    def _routing(self) -> Routing | GridRouting:
        couplings = self.form.couplings
        grids = [number for number, own in enumerate(couplings) if isinstance(own, Grid) and not own.is_void]
        if grids:
            return GridRouting(couplings, grids[0], self.entries)
        return Routing(couplings, [link.matrix for link in self.links])

    def _move(self, curvature: Curvature, metrics: Sequence[Array]) -> _Move:
        routing = None
        # A long row, as of a sum, would make the system dense.
        has_grid = any(isinstance(coupling, Grid) for coupling in self.form.couplings)
        if (
            metrics
            and len(self.places[0]) > _FEW
            and not any(coupling.is_operator for coupling in self.form.couplings)
            and (has_grid or not self.factorises or sum(fill(link.matrix) for link in self.links) > MOST_SPARSE_FILL)
        ):
            routing = self._routing
            if routing.basis.shape[1] > _FEW // 4 and (direct := self._by_least_squares(curvature, metrics)):
                return direct
        solve = (
            self._solver(curvature, metrics) if routing is None else self._reduced(curvature, metrics, routing.basis)
        )

        def move(residual: Array, theta: Array, duals: list[Array]) -> tuple[Array, list[Array]]:
            change, changes = self._dual_change(solve(residual[:, None])[:, 0], curvature, metrics)
            theta = theta - change
            duals = [dual - own for dual, own in zip(duals, changes, strict=True)] if metrics else duals
            return theta, duals if routing is None else routing.cancelled(
                self._adjoint(theta, duals) - self._wanted, duals
            )

        return move

    def _by_least_squares(self, curvature: Curvature, metrics: Sequence[Array]) -> _Move | None:
        """For links that are no graph, such as a trend filter's, on which conjugate gradients would crawl."""
        if self.columns is None or self.mask.shape[1] > 1 or not curvature.is_diagonal:
            return None
        n, roots = self.columns.shape[0], np.sqrt(np.vstack([curvature.diagonal, *metrics]))
        is_sparse, count = sp.issparse(self.columns), len(self.rows)
        own = self.columns if is_sparse else sp.csr_array((n, count))
        sparse = sp.csr_array(
            sp.vstack([own, *(link.matrix.T for link in self.links)]).multiply(roots)
        ).sorted_indices()
        block = np.zeros((0, 0)) if is_sparse else np.ascontiguousarray(self.columns * roots[:n])
        flags = np.ones(len(roots), bool)
        if not (
            found := choice.cheapest(
                Rows(sparse, block, np.arange(len(block))), flags, flags, np.arange(len(roots)) < n
            )
        ):
            return None
        if found[1].cost > MOST_SPARSE_FLOPS / 3:
            return None
        (rows, method), squares = found, column_squares(self.design, curvature.diagonal[:, 0])
        with serial_blas():
            method.factor(rows, 1e-10 * np.where(squares > 0, squares, squares.max() or 1.0))
        cuts = offsets([n, *map(len, metrics)])[1:-1]

        def move(residual: Array, theta: Array, duals: list[Array]) -> tuple[Array, list[Array]]:
            with serial_blas():
                pushed = method.solve(-residual, np.zeros(len(roots)), np.inf)[1]
            change, *changes = np.split(roots * pushed[:, None], cuts)
            return theta - change, [dual - own for dual, own in zip(duals, changes, strict=True)]

        return move

    def _adjoint(self, theta: Array, duals: Sequence[Array]) -> Array:
        adjoint = self.design.transposed_times(theta)[self.places]
        return sum((link.adjoint(dual) for link, dual in zip(self.links, duals, strict=False)), adjoint)

    def _dual_change(self, move: Array, curvature: Curvature, metrics: Sequence[Array]) -> tuple[Array, list[Array]]:
        W = np.zeros(self.mask.shape)
        W[self.places] = move
        changes = [metric * link.times(move) for link, metric in zip(self.links, metrics, strict=False)]
        return curvature.times(self.design.times(W)), changes

    def _solver(self, curvature: Curvature, metrics: Sequence[Array]) -> Solve:
        columns, (rows, outputs), k = self.columns, self.places, self.mask.shape[1]
        if metrics and self.form.has_operator:
            return self._reduced(curvature, metrics, sp.eye_array(len(rows), format="csr"))
        linked = [
            link.matrix.multiply(metric.T) @ link.matrix.T for link, metric in zip(self.links, metrics, strict=False)
        ]
        if self.is_thin and len(rows) > _FEW and curvature.is_diagonal:
            return factorised(sum(linked, sparse_hessian(columns, curvature.diagonal, k, rows * k + outputs)))
        if columns is not None:
            if curvature.is_shared and self.mask.all() and not linked and len(self.rows) <= DENSE_LIMIT // 4:
                solve = factorised(weighted_gram(columns, curvature.diagonal[:, 0]))
                return lambda right: solve(right.reshape(-1, k)).reshape(-1, 1)
            if curvature.is_diagonal and not linked and k > 1 and _FEW < len(rows) <= k * DENSE_LIMIT // 4:
                return self._by_output(np.broadcast_to(curvature.diagonal, (columns.shape[0], k)))
            if len(rows) <= (DENSE_LIMIT // 2 if metrics else DENSE_LIMIT):
                return factorised(sum(map(dense, linked), curvature.on_entries(columns, rows, outputs)))
        elif len(rows) <= DENSE_LIMIT // 2 and (own := curvature.without_columns(self.rows[rows], outputs)) is not None:
            return factorised(sum(map(dense, linked), own))
        return self._reduced(curvature, metrics, sp.eye_array(len(rows), format="csr"))

    def _by_output(self, curvatures: Array) -> Solve:
        rows, outputs = self.places
        parts = [(np.flatnonzero(outputs == c), curvatures[:, c]) for c in np.unique(outputs)]
        solves = [(own, factorised(weighted_gram(self.columns[:, rows[own]], weights))) for own, weights in parts]

        def solve(right: Array) -> Array:
            out = np.empty(right.shape)
            for own, of_output in solves:
                out[own] = of_output(right[own])
            return out

        return solve

    def _reduced(self, curvature: Curvature, metrics: Sequence[Array], basis: Any) -> Solve:
        """Within the span of a basis, by products alone."""
        count, transposed = basis.shape[1], basis.T.tocsr()

        def apply(move: Array) -> Array:
            return transposed @ self._adjoint(*self._dual_change(basis @ move[:, 0], curvature, metrics))[:, None]

        if not count:
            return np.zeros_like
        if count <= _FEW // 4:
            solve = factorised(np.hstack([apply(unit[:, None]) for unit in np.eye(count)]))
        else:
            diagonal = abs(transposed) @ column_squares(self.design, curvature.diagonal.mean(axis=1))[self.places[0]]
            pairs = list(zip(self.links, metrics, strict=False))
            for link, metric in (pair for pair in pairs if not pair[0].coupling.has_matrix):
                diagonal += transposed.power(2) @ link.lengths**2 * metric.mean()
            pairs = [pair for pair in pairs if pair[0].coupling.has_matrix]
            short = ShortRows([link.matrix.T @ basis for link, _ in pairs])
            solve = conjugate_gradients(apply, short(diagonal, [metric[:, 0] for _, metric in pairs]), 1e-8, 200)
        return lambda right: basis @ solve(transposed @ right)
