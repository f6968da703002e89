"""Making a dual point orthogonal to the free directions."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..compiler.form import Form
from ..language.data_term import Curvature
from ..storage.design import Design, Subset, column_squares, dense, weighted_gram
from ..storage.in_memory import held
from .linear import DENSE_LIMIT, Solve, conjugate_gradients, factorised

# The cosine between the dual point and a free column that counts as rounding.
_ORTHOGONAL = 2e-14
_MOST_SPARSE_FILL = 20_000_000


class Orthogonaliser:
    """The nearest dual point that is orthogonal to the columns of the `pinned` entries.

    Nearness is in the metric of the loss's curvature. The move is then the first-order change that refitting those
    entries would make, so it keeps the dual point in the conjugate's domain whenever that refit is small.
    """

    def __init__(self, form: Form, pinned: Array) -> None:
        self.form, self.pinned = form, pinned
        self.rows = np.flatnonzero(pinned.any(axis=1))
        self.mask = np.broadcast_to(pinned[self.rows], (len(self.rows), form.shape[1]))
        self.places = np.nonzero(self.mask)
        self.design: Design = Subset(form.design, self.rows)
        self.columns = form.design.columns(self.rows) if form.design.can_hold(len(self.rows)) else None
        if self.columns is not None:
            self.design = held(self.columns)
        entries = self.rows[self.places[0]] * form.shape[1] + self.places[1]
        self.links = [coupling.transposed[entries] for coupling in form.couplings]
        self.lengths = np.sqrt(column_squares(self.design, np.ones(self.design.shape[0])))[self.places[0]]
        self.link_lengths = [np.sqrt(link.multiply(link).sum(axis=1)) for link in self.links]
        self._solve: Solve | None = None

    def __call__(
        self, theta: Array, duals: Sequence[Array], curvature: Curvature, metrics: Sequence[Array]
    ) -> tuple[Array, list[Array]] | None:
        """None if rounding error is not reached."""
        duals = list(duals)
        if self.links or not self.form.loss.is_quadratic:
            self._solve = None
        for _ in range(6):
            residual = self._pull(theta, duals)
            allowed = self.lengths * np.sqrt(inner(theta, theta))
            for lengths, dual in zip(self.link_lengths, duals, strict=True):
                allowed += lengths * np.sqrt(inner(dual, dual))
            if (np.abs(residual) <= _ORTHOGONAL * allowed).all():
                return theta, duals
            if not np.isfinite(residual).all():
                break
            self._solve = self._solve or self._solver(curvature, metrics)
            change, changes = self._push(self._solve(residual[:, None])[:, 0], curvature, metrics)
            theta, duals = theta - change, [dual - own for dual, own in zip(duals, changes, strict=True)]
        return None

    def _pull(self, theta: Array, duals: Sequence[Array]) -> Array:
        pulled = self.design.transposed_times(theta)[self.places]
        return sum((link @ dual[:, 0] for link, dual in zip(self.links, duals, strict=True)), pulled)

    def _push(self, move: Array, curvature: Curvature, metrics: Sequence[Array]) -> tuple[Array, list[Array]]:
        W = np.zeros(self.mask.shape)
        W[self.places] = move
        changes = [metric * (link.T @ move)[:, None] for link, metric in zip(self.links, metrics, strict=True)]
        return curvature.times(self.design.times(W)), changes

    def _solver(self, curvature: Curvature, metrics: Sequence[Array]) -> Solve:
        columns, (rows, outputs), k = self.columns, self.places, self.mask.shape[1]
        linked = [link.multiply(metric.T) @ link.T for link, metric in zip(self.links, metrics, strict=True)]
        if columns is not None:
            if curvature.is_shared and self.mask.all() and not linked and len(self.rows) <= DENSE_LIMIT // 4:
                solve = factorised(weighted_gram(columns, curvature.diagonal[:, 0]))
                return lambda right: solve(right.reshape(-1, k)).reshape(-1, 1)
            thin = sp.issparse(columns) and np.sum(np.bincount(columns.indices) ** 2.0) * k < _MOST_SPARSE_FILL
            if thin and len(rows) > 300 and curvature.is_diagonal:
                spread = sp.kron(columns, sp.eye_array(k), format="csc")[:, rows * k + outputs]
                weights = np.broadcast_to(curvature.diagonal, (columns.shape[0], k)).reshape(-1, 1)
                return factorised(sum(linked, spread.T @ spread.multiply(weights)))
            if len(rows) <= DENSE_LIMIT:
                return factorised(sum(map(dense, linked), curvature.on_entries(columns, rows, outputs)))
        diagonal = column_squares(self.design, curvature.diagonal.mean(axis=1))[rows] + sum(
            m.diagonal() for m in linked
        )

        def apply(move: Array) -> Array:
            return self._pull(*self._push(move[:, 0], curvature, metrics))[:, None]

        return conjugate_gradients(apply, diagonal[:, None], 1e-8, 200)
